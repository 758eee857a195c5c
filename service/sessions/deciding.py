"""The action to take on a session's state, and what to know before taking it."""

from collections.abc import Iterator
from itertools import compress

import numpy as np
import orjson

from estimators.arrays import Flags, Floats
from estimators.decisions.chances import Chances, TooManyPartsError, UndeterminedError, weigh
from estimators.decisions.distributions import CancelledError
from estimators.filters.protocol import TIME, Carry
from service.errors import Invalid, listed, shown
from service.schemas.conditions import ELSE, LiveDecideSpec
from service.schemas.decisions import Policy
from service.schemas.spec import Names
from service.sessions.budget import Budget
from service.sessions.diagnostics import waiting
from service.sessions.snapshot import Snapshot, Source, time_json

# A probability that is put down to rounding, or to a tail that no one meant a formula to cover.
_NEGLIGIBLE = 1e-12


def decide(
    spec: LiveDecideSpec, newest: Snapshot, source: Source, carry: Carry, budget: Budget
) -> bytes:
    engine, names = source.engine, source.engine.names
    classes, policy = spec.question(names.states, names.classes, budget.settings)

    def answer(probabilities: Floats, exact: bool | None, findings: list[str]) -> bytes:
        time = time_json(carry.marks.item(TIME), source.dates)
        around = {"t": time, "exact": exact, "findings": findings}
        return orjson.dumps(policy.decision(probabilities) | around)

    if classes is None:
        return answer(engine.filter.describe(carry).extra[: len(names.classes)], True, [])
    budget.advise("Use fewer or simpler conditions.")
    try:
        with np.errstate(all="ignore"):
            parts = engine.filter.distribution(carry)
        chances = weigh(parts, classes.in_mode, policy.rule, budget.afford)
    except UndeterminedError as error:
        unknown = np.full(len(policy.classes), np.nan)
        return answer(unknown, None, _undetermined(error.states, names, newest))
    except CancelledError:
        raise Invalid(
            "A condition adds up terms that cancel beyond all precision, as powers of a Unix time "
            "do. For the curve at some inputs, use predict, or count them from a nearer origin."
        ) from None
    except TooManyPartsError:
        raise Invalid(
            "The conditions use too many states that only some modes have. Name the modes that "
            f"each is meant for, as in {shown(names.classes[-1] + ' and …')}."
        ) from None
    probabilities, findings = _placed(chances, policy), list(_doubts(chances, policy, names))
    if any(channel.doubted for channel in engine.filter.health(carry)):
        findings.append(
            "The newest reading was an outlier. It has widened the estimate, but not moved it. Ask "
            "again after two more, which will show whether it was real."
        )
    return answer(probabilities, chances.exact, findings)


def _undetermined(states: Flags, names: Names, newest: Snapshot) -> list[str]:
    return [
        f"The readings do not determine {listed(compress(names.states, states))} at that time, so "
        "there is nothing to decide on. Post more readings, or give the model a prior.",
        *waiting(newest),
    ]


def _placed(chances: Chances, policy: Policy) -> Floats:
    """The classes' probabilities, if those are all there is."""
    count, best = len(policy.classes), chances.labels.best
    placed, unmatched, undefined = best[:count], best.item(count), best[count + 1 :]
    if undefined.sum() > _NEGLIGIBLE:
        raise Invalid(
            f"The condition of {shown(policy.classes[undefined.argmax()])} has no value with "
            f"probability {undefined.max():.3g}, as for the log or root of a negative number. Test "
            "for that first, as in 'x > 0 and log(x) > 1'."
        )
    if unmatched > (0.0 if chances.exact else _NEGLIGIBLE):
        raise Invalid(
            f"With probability {unmatched:.3g}, the state is in none of the classes "
            f'{listed(policy.classes)}. Close the gap, or end with a class such as "other": '
            f'"{ELSE}".'
        )
    return np.asarray(placed / placed.sum())


def _doubts(chances: Chances, policy: Policy, names: Names) -> Iterator[str]:
    for mode, states in chances.borrowed:
        yield (
            f"The mode {shown(names.classes[mode])} has no {listed(compress(names.states, states))}"
            ", which is taken there as it is in the other modes. To treat that mode apart, use its "
            f"name in a condition, as in {shown(f'not {names.classes[mode]} and …')}."
        )
    if chances.doubtful:
        _, low, high = (own[: len(policy.classes)] for own in chances.labels)
        place = int(((high - low) * np.ptp(policy.rule.loss, axis=1)).argmax())
        cause, remedy = (
            ("The particles are too few", 'Give the model more particles, or "method":"ukf".')
            if chances.exact
            else ("Sampling was not enough", "A condition on one weighted sum of states is exact.")
        )
        yield (
            f"{cause} to settle the action: the probability of {shown(policy.classes[place])} may "
            f"be anywhere from {low[place]:.3g} to {high[place]:.3g}, and another action may be "
            f"the best. {remedy}"
        )
