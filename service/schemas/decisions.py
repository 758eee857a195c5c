"""Losses and the reject option, by which every route turns probabilities into an action."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from estimators.arrays import Floats
from estimators.decisions.risk import Rule, decide
from service.errors import Invalid, listed, shown, suggestion
from service.schemas import arrays
from service.schemas.labels import Label
from service.schemas.values import Column, Number, Strict, check_distinct, must_be
from service.tables.labels import label_key
from service.tables.results import Columns, Picked
from service.tables.table import as_text

REJECT = "reject"
MOST_CLASSES = 1000
Names = Annotated[list[Label], Field(min_length=1, max_length=MOST_CLASSES)]
Loss = Annotated[
    dict[Column, dict[Column, Number]] | list[list[Number]],
    must_be(
        'losses by class and then by action, such as {"sick": {"treat": 0, "wait": 9}, …}, or a '
        "matrix with a row for each class"
    ),
]
Shares = Annotated[
    dict[Column, Number] | list[Number],
    must_be('probabilities by class, such as {"sick": 0.1, "well": 0.9}, or a list of them'),
]
CLASSES = "The classes, in the order of the rows of a `loss` that is a matrix."
_ROUNDING = 0.005  # of a probability that is written with two decimals
_SINGLE = 1e-5  # what single precision may leave


def names_of(key: str, labels: Iterable[Label]) -> tuple[str, ...]:
    names = tuple(as_text(label) or "" for label in labels)
    if not 0 < len(names) <= MOST_CLASSES:
        raise Invalid(f"{key} has {len(names):,} names, but must have 1 to {MOST_CLASSES:,}.")
    check_distinct(names, f"Give each once in {key}.")
    return names


def in_order[Value](
    key: str, given: Mapping[str, Value], names: Sequence[str], what: str = "class"
) -> list[Value]:
    """The value for each name. There must be one for all, and for no other.

    Where no name is spelled just so, `High` stands for `high`, and `1.0` or `true` for `1`.
    """
    found, known = dict(given), set(names)
    for spelled in [spelled for spelled in given if spelled not in known]:
        alike = [name for name in names if label_key(name) == label_key(spelled)]
        if len(alike) != 1 or alike[0] in found:
            advice = suggestion(spelled, known - found.keys()) or f" Known here: {listed(names)}."
            raise Invalid(f"{key} has {shown(spelled)}, which is no {what}.{advice}")
        found[alike[0]] = given[spelled]
    if missing := [name for name in names if name not in found]:
        raise Invalid(f"{key} misses the {what} {listed(missing)}. Give it for every {what}.")
    return [found[name] for name in names]


def checked(probabilities: Floats, classes: Sequence[str], where: str) -> Floats:
    """Rows that add up to one, as these do but for rounding. `where` may hold `{row}`."""
    totals = probabilities.sum(axis=1, keepdims=True)
    slack = min(len(classes), 4) * _ROUNDING - 1e-9
    excess = abs(totals[:, 0] - 1)
    wrong = (probabilities < 0).any(axis=1) | (excess > slack)
    if (rough := excess > _SINGLE).any():
        # Numbers with more decimals leave less to rounding.
        for decimals in range(2, 6):
            finer = (abs(probabilities - probabilities.round(decimals)) > _SINGLE / 10).any(axis=1)
            wrong |= rough & finer & (excess > len(classes) * _ROUNDING * 10.0 ** (1 - decimals))
    if not np.any(wrong):
        return np.asarray(probabilities / totals)
    row = int(wrong.argmax())
    where, total = where.replace("{row}", f"{row + 1:,}"), totals.item(row)
    if (probabilities[row] < 0).any():
        place = int(np.nanargmin(probabilities[row]))
        raise Invalid(
            f"In {where}, {shown(classes[place])} is {probabilities[row, place]:g}, but a "
            "probability cannot be negative. If these are scores, turn them into probabilities."
        )
    remedy = "Is a class missing?" if total < 1 else "Make them add up to 1."
    if abs(total / 100 - 1) <= slack:
        remedy = "Divide percentages by 100."
    raise Invalid(
        f"In {where}, the probabilities of {listed(classes)} add up to {total:.6g}, not 1. {remedy}"
    )


def shares(key: str, given: Shares, classes: Sequence[str], order: Names | None) -> Floats:
    """Probabilities in the order of `classes`. A list is in the `order` that came with it."""
    if isinstance(given, list):
        given = _by_class(key, given, order)
    return checked(np.array([in_order(key, given, classes)], np.float64), classes, key).ravel()


def _by_class[Value](key: str, given: list[Value], order: Names | None) -> dict[str, Value]:
    if order is None:
        raise Invalid(
            f"{key} is a list, so give classes to say which is which, or write it by name."
        )
    if len(given) != len(order):
        raise Invalid(
            f"{key} has {len(given):,} entries, but needs one for each class: {listed(order)}."
        )
    return dict(zip(names_of("classes", order), given, strict=True))


class Policy(NamedTuple):
    """A rule with its names. The last of the `choices` is to reject."""

    classes: tuple[str, ...]
    choices: tuple[str, ...]
    rule: Rule

    @property
    def actions(self) -> tuple[str, ...]:
        return self.choices[:-1]

    def decision(self, probabilities: Floats) -> dict[str, Any]:
        """For one case. All is null if the probabilities are not known."""
        actions, expected = decide(probabilities[None], self.rule)
        return {
            "action": None if math.isnan(probabilities.sum()) else self.choices[actions.item()],
            "probabilities": dict(zip(self.classes, probabilities.tolist(), strict=True)),
            "expected_loss": dict(zip(self.actions, expected[0].tolist(), strict=True)),
        }

    def table(self, probabilities: Floats) -> Columns:
        actions, expected = decide(probabilities, self.rule)
        columns: Columns = {"action": Picked(self.choices, actions)}
        columns.update(zip([f"p_{name}" for name in self.classes], probabilities.T, strict=True))
        columns.update(zip([f"loss_{name}" for name in self.actions], expected.T, strict=True))
        return columns


class LossKeys(Strict):
    loss: Loss | None = Field(
        None,
        description="By true class, and then by action. As a matrix, truth is in rows, and it "
        "needs `classes`. Left out, each class is an action, and a wrong one costs 1.",
    )
    actions: Names | None = Field(
        None, description="The columns of a `loss` that is a matrix, if they are not the classes."
    )
    reject_loss: Number | None = Field(
        None, description="The cost of the action `reject`, which is taken when all cost more."
    )
    reject_below: Number | None = Field(
        None, gt=0, le=1, description="Under 0-1 loss, `reject` when no class is this probable."
    )

    def policy(self, classes: Sequence[str], order: Names | None) -> Policy:
        """For probabilities of `classes`. `order` is that of the rows of a matrix."""
        actions, loss = self._losses(tuple(classes), order)
        if (self.reject_loss, self.reject_below) != (None, None) and REJECT in actions:
            raise Invalid(
                f"One of the actions is called {REJECT!r}, which reject_loss and reject_below "
                "also answer with. Give that action another name in loss."
            )
        if self.reject_below is not None and not _is_zero_one(loss):
            raise Invalid(
                "reject_below is for 0-1 loss only: under this loss, the most probable class "
                "need not be the one to act on. Give reject_loss, the cost of not deciding."
            )
        reject_loss = math.inf if self.reject_loss is None else self.reject_loss
        rule = Rule(loss, reject_loss, self.reject_below or 0.0)
        return Policy(tuple(classes), (*actions, REJECT), rule)

    def _losses(
        self, classes: tuple[str, ...], order: Names | None
    ) -> tuple[tuple[str, ...], Floats]:
        actions = None if self.actions is None else names_of("actions", self.actions)
        if self.loss is None:
            if actions is not None:
                raise Invalid("actions needs a loss, which says what each of them costs.")
            return classes, 1 - np.eye(len(classes))
        if isinstance(self.loss, list):
            rows = _by_class("loss", self.loss, order)
            actions = actions or tuple(rows)
            meaning = (
                f"a row for each class, and a column for each action ({listed(actions)}). If the "
                "actions are not the classes, list them in actions"
            )
            arrays.matrix("loss", self.loss, (len(rows), len(actions)), meaning)
            return actions, np.array(in_order("classes", rows, classes), np.float64)
        inside = {frozenset(own) for own in self.loss.values()}
        if inside == {frozenset(classes)} and self.loss.keys().isdisjoint(classes):
            raise Invalid(
                f"loss is by class and then by action, but has {listed(self.loss)} outside and the "
                f"classes {listed(classes)} inside. Turn it round."
            )
        by_class = in_order("loss", self.loss, classes)
        if actions is None:
            named = dict.fromkeys(name for own in self.loss.values() for name in own)
            actions = names_of("A class's loss", named)
        table = [
            in_order(f"The loss for {shown(name)}", own, actions, "action")
            for name, own in zip(classes, by_class, strict=True)
        ]
        return actions, np.array(table, np.float64)


def _is_zero_one(loss: Floats) -> bool:
    """Whether each class has one action of its own that is free, and all else costs 1."""
    free = loss == 0
    return bool(
        (free | (loss == 1)).all() and (free.sum(0) == 1).all() and (free.sum(1) == 1).all()
    )
