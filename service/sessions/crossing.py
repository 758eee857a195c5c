"""Whether and when a state reaches a level, and whether the model can be trusted that far ahead."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from estimators import crossing
from estimators.filters.protocol import NEVER, TIME, Carry, Draw, OverdueError, RowError
from service.errors import Invalid, listed, shown, suggestion
from service.readings import SECOND
from service.schemas.queries import CrossingQuery
from service.sessions.budget import Budget
from service.sessions.clock import check_reach
from service.sessions.diagnostics import waiting
from service.sessions.engine import Engine
from service.sessions.future import onward, placed
from service.sessions.past import newest_span
from service.sessions.snapshot import Snapshot, time_json
from service.store.view import View

# Past forecasts that are tried: how many, over how many horizons, and from at most how many rows.
_TRIALS, _HORIZONS, _MOST_ROWS = 32, 16, 200_000
_SHORTER = "Ask about a shorter horizon"


MOMENTS = ("median", "low", "high")


class Passage(NamedTuple):
    probability: float  # NaN if it is undetermined
    times: list[int]  # of `MOMENTS`, and `NEVER` past the horizon
    findings: list[str]


def _asked(engine: Engine, query: CrossingQuery) -> tuple[int, float, float]:
    """The place of the state or class, the level, and the sign that makes the crossing a rise."""
    names = engine.names
    states, known = names.states, names.states + names.classes
    if (name := query.state or known[0 if states else -1]) not in known:
        advice = suggestion(name, known) or f" The states are {listed(known)}."
        raise Invalid(f"?state= is {shown(name)}, which is no state of this model.{advice}")
    if name in names.classes and query.above is None and query.below is None:
        return len(states) + names.classes.index(name), 0.5, 1.0
    if name not in states:
        raise Invalid(f"{shown(name)} is entered, and has no level. Leave out ?above= and ?below=.")
    if query.above is not None and query.below is None:
        return states.index(name), query.above, 1.0
    if query.below is not None and query.above is None:
        return states.index(name), query.below, -1.0
    raise Invalid("Give one of ?above= and ?below=.")


def _horizon(engine: Engine, query: CrossingQuery) -> int:
    if (horizon := engine.clock.length("horizon", query.horizon)) == 0:
        raise Invalid("?horizon= must be more than zero.")
    return horizon


def checked(engine: Engine, query: CrossingQuery) -> CrossingQuery:
    """With its state named. Refuses what no session of the model could answer."""
    known, place = engine.names.states + engine.names.classes, _asked(engine, query)[0]
    check_reach(_horizon(engine, query))
    return query.model_copy(update={"state": known[place]})


def predict_crossing(
    snapshot: Snapshot, query: CrossingQuery, now: int, view: View, budget: Budget
) -> Any:
    probability, times, findings = find_passage(snapshot, query, now, view, budget)
    moments = {name: time_json(t, snapshot.dates) for name, t in zip(MOMENTS, times, strict=True)}
    return {"probability": probability, **moments, "findings": findings}


def find_passage(
    snapshot: Snapshot, query: CrossingQuery, now: int, view: View, budget: Budget
) -> Passage:
    engine, clock = snapshot.engine, snapshot.engine.clock
    (place, level, sign), horizon = _asked(engine, query), _horizon(engine, query)
    carry = placed(snapshot, now)
    start, estimate = carry.marks.item(TIME), engine.filter.describe(carry)

    def answer(probability: float, passages: list[float], findings: list[str]) -> Passage:
        times = [start + round(after) if after < math.inf else NEVER for after in passages]
        return Passage(probability, times, findings)

    numeric = place < len(estimate.mean)
    if numeric and sign * (estimate.mean[place] - level) >= 0:
        return answer(1.0, [0.0] * 3, [])
    check_reach(start + horizon)
    unit = (clock.step or SECOND) if clock.discrete else clock.unit
    # Where a state stays known once it is, a look far ahead may cost more than the answer.
    ahead = estimate
    if numeric and not engine.spec.stays_known:
        ahead = engine.filter.describe(onward(engine, carry, horizon, 1, budget).carry)
    if numeric and math.isnan(estimate.std[place] + ahead.std[place]):
        reason = f"The readings do not determine this state so far ahead. {_SHORTER}, or post more."
        return answer(math.nan, [math.inf] * 3, waiting(snapshot) or [reason])
    weights, rng = (
        sign * np.eye(len(estimate.mean) + len(engine.names.classes))[place],
        np.random.default_rng(0),
    )
    times = crossing.moments(horizon / unit, engine.filter.pace * unit, clock.discrete)

    def draws() -> Iterator[Draw]:
        for draw in engine.filter.sample(carry, weights, np.diff(times), crossing.PATHS, rng):
            budget.afford()
            yield draw

    try:
        with np.errstate(all="ignore"):
            passed = crossing.first_passages(draws(), times, sign * level, clock.discrete, rng)
    except RowError as error:
        raise Invalid(f"On some of the possible futures, {error.reason}.") from None
    except OverdueError:
        raise budget.overdue() from None
    shares = np.array([0.5, (1 - query.level) / 2, (1 + query.level) / 2])
    passages = passed[np.minimum(shares * len(passed), len(passed) - 1).astype(int)] * unit
    # What is all but sure to happen early does not depend on the model any later.
    reach = int(min(horizon, max(passages[2], unit if clock.discrete else 1)))
    probability = float(np.isfinite(passed).mean())
    findings: list[str] = []
    if numeric:
        misses, horizons = _past_misses(snapshot, place, reach, view, budget)
        findings += _doubts(misses, horizons, probability, engine.spec.remedies().horizon)
    if any(channel.doubted for channel in engine.filter.health(carry)):
        findings.append(
            "The newest reading was an outlier, and plays no part here. Ask again after two more, "
            "which will show whether it was real."
        )
    if 3 * horizon * engine.filter.pace > 4 * crossing.MOST_STEPS:
        findings.append(
            "The horizon is so long beside the model's fastest change that brief crossings may be "
            f"missed. {_SHORTER}."
        )
    return answer(probability, passages.tolist(), findings)


def _past_misses(
    snapshot: Snapshot, place: int, reach: int, view: View, budget: Budget
) -> tuple[list[float], float]:
    """How far off earlier forecasts were, in their own std, and how many horizons they span."""
    engine, key, newest = snapshot.engine, snapshot.session.id, snapshot.newest
    if (extent := view.extent(key)) is None or engine.clock.counts_rows:
        return [], snapshot.session.count * SECOND / reach if extent else 0.0
    oldest = max(
        newest_span(snapshot, view, _MOST_ROWS).first, extent[0], newest - _HORIZONS * reach
    )
    stride = max(1, min(_TRIALS * reach // max(newest - oldest, 1), _TRIALS))
    ends = [newest - reach * back // stride for back in range(_TRIALS + stride, -1, -1)]
    ends = [engine.clock.latest(end) for end in ends if end >= min(oldest, newest)]
    (resume, carry), carries, misses = snapshot.rewind(view, ends[0]), list[Carry](), []
    for end in ends:
        carry = engine.replay(carry, view.readings(key, resume, end), budget).carry
        carries.append(carry)
        resume = end + 1
    for before, after in zip(carries, carries[stride:], strict=False):
        if NEVER < (then := before.marks.item(TIME)) < (later := after.marks.item(TIME)):
            said = engine.filter.describe(onward(engine, before, later - then, 1, budget).carry)
            found = engine.filter.describe(after)
            # A forecast and a later estimate differ by what the readings between them taught.
            taught, left = said.std[place] ** 2 - found.std[place] ** 2, found.std[place] ** 2
            miss = found.mean[place] - said.mean[place]
            if taught > left or miss**2 > 25 * max(taught, left) > 0:
                misses.append(min(abs(miss) / math.sqrt(max(taught, left)), 1e100))
    return misses, (newest - oldest) / reach


def _doubts(misses: list[float], horizons: float, probability: float, remedy: str) -> Iterator[str]:
    if horizons < 2:
        yield (
            "The readings cover too short a time to check the model over such a horizon, so this "
            f"assumes that things go on as they have. {_SHORTER}, or wait for more readings."
        )
    elif len(misses) >= 4 or max(misses, default=0) > 8:
        size = float(np.sqrt(np.mean(np.square(misses))))
        # Few independent horizons leave the size uncertain.
        slack = 1.5 + 3 / horizons
        if size > slack or (size < 1 / slack and probability > 0.01):
            wrong = "likely" if size < 1 else "unlikely"
            yield (
                f"The model does not fit such a horizon: its past forecasts this far ahead missed "
                f"by {size:,.1f} times what it allowed for, so it makes a distant level look too "
                f"{wrong}. {_SHORTER}. {remedy}"
            ).rstrip()
