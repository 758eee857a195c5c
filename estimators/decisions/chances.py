"""The probability of each class of states, worked out as finely as the choice of action needs."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple, cast

import numpy as np

from estimators.arrays import Flags, Floats
from estimators.decisions.cells import exactly
from estimators.decisions.distributions import Cloud, Continuous, Normal, Part
from estimators.decisions.risk import Rule, decide
from estimators.decisions.sampling import Bracket, Survey, wilson
from estimators.formulas.conditions import Conditions

# The draws at first, and if those leave the action in doubt.
_DRAWS = 2**14, 2**18
# Rare classes are sought down to this probability, and further under lopsided losses.
_FLOOR = 1e-12
_MOST_PARTS = 4096
_POINTS_AT_ONCE = 4096
_Term = tuple[Part, Conditions]


class UndeterminedError(Exception):
    def __init__(self, states: Flags) -> None:
        super().__init__(states)
        self.states = states


class TooManyPartsError(Exception):
    """The states that modes lack could be taken from other modes in too many ways."""


class Chances(NamedTuple):
    labels: Bracket  # as `Conditions` numbers them
    exact: bool  # nothing was drawn
    doubtful: bool  # within the bracket, another action may be the best
    borrowed: list[tuple[int, Flags]]  # modes, and the states that they had to take from others


def in_doubt(bracket: Bracket, rule: Rule) -> bool:
    """Whether the action changes at any of the corners of the bracket that most favour another."""
    loss = rule.loss
    best, low, high = (own[: len(loss)] for own in bracket)
    action = decide(best[None], rule)[0].item()
    leader = min(action, loss.shape[1] - 1)
    leanings = [loss.T[leader] - loss.T]
    if rule.reject_below or rule.reject_loss < math.inf:
        # `reject_below` comes with losses of 0 and 1, which any number between tells apart.
        excess = loss.T - (0.5 if rule.reject_below else rule.reject_loss)
        leanings += [excess, -excess]
    corners = np.where(np.vstack(leanings) > 0, high, low)
    corners = corners[corners.any(axis=1)]
    return bool((decide(corners / corners.sum(axis=1, keepdims=True), rule)[0] != action).any())


def _completed(part: Part, lacking: Flags, parts: Sequence[Part]) -> Iterator[Part]:
    """A mode takes each state that it lacks from the modes that have it, as its estimate does."""
    holders = np.array([own.held for own in parts], np.bool_)
    if (orphans := lacking & ~holders.any(axis=0)).any():
        raise UndeterminedError(orphans)
    groups = np.unique(holders[:, lacking], axis=1).T
    if math.prod(groups.sum(axis=1).tolist()) * len(parts) > _MOST_PARTS:
        raise TooManyPartsError
    weights = np.array([own.weight for own in parts])
    for lenders in product(*(np.flatnonzero(group).tolist() for group in groups)):
        states, weight = cast(Normal, part.states), part.weight
        for group, lender in zip(groups, lenders, strict=True):
            lent = lacking & (group == holders.T).all(axis=1)
            states = states.borrowing(cast(Normal, parts[lender].states), lent)
            weight *= weights[lender] / weights[group].sum()
        yield Part(states, weight, part.mode)


def _counted(cloud: Cloud, conditions: Conditions, check: Callable[[], None]) -> Bracket:
    weights, shares = cloud.weights / cloud.weights.sum(), np.zeros(conditions.label_count)
    used = conditions.used
    for start in range(0, len(weights), _POINTS_AT_ONCE):
        check()
        some = slice(start, start + _POINTS_AT_ONCE)
        labels = conditions.labels((conditions.lines[:, used] @ cloud.points[used, some]).T)
        shares += np.bincount(labels, weights[some], len(shares))
    # Three standard errors, since more draws cannot be had to settle a doubt.
    return wilson(shares, 1 / float(weights @ weights), 3.0)


def _priorities(rule: Rule) -> tuple[list[int], float]:
    """The labels by what is at stake in each, and the least probability that could matter."""
    stakes = np.ptp(rule.loss, axis=1)
    if rule.reject_loss < math.inf:
        stakes = np.maximum(stakes, abs(rule.loss - rule.reject_loss).max(axis=1))
    ratio = stakes[stakes > 0].min() / stakes.max() if stakes.any() else 1.0
    # The label after the classes is that of no class, which must come to light.
    order = [len(stakes), *np.argsort(-stakes, kind="stable").tolist()]
    return order, max(min(_FLOOR, 1e-4 * float(ratio)), 1e-300)


def _sampled(
    settled: Floats, terms: Sequence[_Term], rule: Rule, check: Callable[[], None]
) -> tuple[Bracket, bool]:
    """With the terms that are `settled`, and whether the action is still in doubt."""
    urgent, floor = _priorities(rule)
    surveys = [
        (part.weight, Survey(own, cast(Continuous, part.states).sampler(own.lines), floor, check))
        for part, own in terms
    ]
    for count in _DRAWS:
        drawn = (weight * np.array(survey.bracket(count, urgent)) for weight, survey in surveys)
        labels = Bracket(*sum(drawn, np.tile(settled, (3, 1))))
        if not in_doubt(labels, rule):
            return labels, False
    return labels, True


@np.errstate(all="ignore")
def weigh(
    parts: Sequence[Part],
    in_mode: Callable[[int | None], Conditions],
    rule: Rule,
    check: Callable[[], None],
) -> Chances:
    """`in_mode` gives the conditions, one for each class. `check` raises when the time is up."""
    parts = [part for part in parts if part.weight > 0]
    terms, borrowed = list[_Term](), list[tuple[int, Flags]]()
    for part in parts:
        check()
        conditions = in_mode(part.mode)
        if part.held is not None and (lacking := conditions.used & ~part.held).any():
            borrowed.append((part.mode or 0, lacking))
            terms += [(own, conditions) for own in _completed(part, lacking, parts)]
        else:
            terms.append((part, conditions))
    unknown = reduce(np.logical_or, (own.used & ~part.states.known for part, own in terms))
    if unknown.any():
        raise UndeterminedError(unknown)
    settled, unsettled = np.zeros(terms[0][1].label_count), list[_Term]()
    for part, conditions in terms:
        check()
        if isinstance(part.states, Cloud):
            # A cloud is never one of several parts.
            labels = _counted(part.states, conditions, check)
            return Chances(labels, True, in_doubt(labels, rule), borrowed)
        scalars = part.states.apart(conditions.lines) if len(conditions.lines) else []
        if scalars is None or (found := exactly(conditions, scalars, check)) is None:
            unsettled.append((part, conditions))
        else:
            settled += part.weight * found
    if not unsettled:
        return Chances(Bracket(settled, settled, settled), True, False, borrowed)
    labels, doubtful = _sampled(settled, unsettled, rule, check)
    return Chances(labels, False, doubtful, borrowed)
