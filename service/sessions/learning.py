"""Learning from a log: choosing the readings, and re-running the rest under what they teach."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats
from estimators.filters.protocol import Record
from estimators.learning.search import WINDOW
from service.errors import Invalid
from service.readings import EARLIEST, LATEST, Readings, join
from service.schemas.spec import Lesson
from service.sessions.budget import Budget
from service.sessions.columns import z_scores
from service.sessions.engine import Engine, Replay
from service.sessions.log import Log
from service.sessions.schedule import Mark, Plan, Schedule
from service.sessions.snapshot import Snapshot, Source
from service.store.records import Write
from service.store.view import View

# How far back to look for the readings of a channel that seldom reports.
_MOST_ROWS = 16 * WINDOW
# The filter's cost over a history that is learned from while its post waits, in seconds; and
# over one that is learned from on the event loop.
_SHORT, _BRIEF = 7e-5, 1e-5


def _newest(engine: Engine, backward: Iterable[Readings], quotas: dict[str, int]) -> Readings:
    """The newest rows, in order, with at most its quota of readings from each channel."""
    channels = engine.layout.channels
    wanted = np.array([quotas.get(name, 0) for name in channels])
    pieces, rows, found = [], 0, 0 * wanted
    for piece in backward:
        pieces.append(piece)
        rows += len(piece)
        if rows > wanted.min():
            found += np.count_nonzero(~np.isnan(piece.select(channels)), axis=0)
        if rows > _MOST_ROWS or (found > wanted).all():
            break
    window = engine.in_order(join(pieces[::-1]))[-_MOST_ROWS:]
    if len(window) <= wanted.min():
        return window
    values, oldest = window.values.copy(), len(window)
    for name, quota in zip(channels, wanted.tolist(), strict=True):
        if name in window.names:
            column = values[:, window.names.index(name)]
            places = np.flatnonzero(~np.isnan(column))
            column[places[: max(len(places) - quota, 0)]] = np.nan
            oldest = min(oldest, places[-quota:][0] if quota and len(places) else oldest)
    return Readings(window.times, window.names, values)[oldest:]


def teach(
    engine: Engine,
    backward: Iterable[Readings],
    budget: Budget,
    quotas: dict[str, int] | None = None,
    asked: frozenset[str] | None = None,
    contested: frozenset[str] = frozenset(),
    live: bool = False,
) -> tuple[Engine, frozenset[str]]:
    """The engine with what the newest readings teach, and the channels that taught it."""
    if not engine.learners:
        return engine, frozenset()
    quotas = dict.fromkeys(engine.layout.channels, WINDOW) if quotas is None else quotas
    block = engine.block(_newest(engine, backward, quotas))
    lesson = Lesson(
        block, budget.afford, engine.learned or {}, asked or engine.learners, contested, live
    )
    learned, taught = engine.spec.learn(lesson)
    return engine.knowing(learned) if taught else engine, taught


def due(snapshot: Snapshot) -> Plan | None:
    """What the session should learn now. Looks only every few rows."""
    count = snapshot.session.count
    if count < snapshot.review_at or not snapshot.engine.learners:
        return None
    outcome = Schedule.parse(snapshot.session.schedule).review(snapshot.health(), count)
    if isinstance(outcome, Plan):
        return outcome
    snapshot.review_at = count + outcome
    return None


def awaited(snapshot: Snapshot, added: int) -> Plan | None:
    """What a change should learn before it is answered, if the history is short or mostly new."""
    count = snapshot.session.count
    if 2 * added >= count:
        return (plan := due(snapshot)) and plan._replace(live=False)
    return due(snapshot) if count * snapshot.engine.filter.row_cost < _SHORT else None


def is_brief(snapshot: Snapshot) -> bool:
    """Whether learning takes a few milliseconds at most, and so less than a thread would cost."""
    engine = snapshot.engine
    return (
        len(engine.learners) * snapshot.session.count * engine.filter.row_cost < _BRIEF
        and len(engine.learners) <= 4
    )


def _misfit_length(z: Floats, least: int) -> int:
    """How many of the newest innovations are likeliest to have another variance than one."""
    squares = z[~np.isnan(z)][::-1].clip(-5, 5) ** 2
    lengths = np.arange(1, len(squares) + 1)
    means = np.cumsum(squares) / lengths + 1e-6
    return max(int(np.argmax(np.append(0, lengths * (means - 1 - np.log(means))))), least)


def _quotas(snapshot: Snapshot, plan: Plan, schedule: Schedule, log: Log) -> dict[str, int]:
    engine, quotas = snapshot.engine, {}
    for name, (readings, *_) in snapshot.health().items():
        mark = schedule.marks.get(name) or Mark()
        recent = mark.since and not plan.afresh and readings >= mark.readings
        quotas[name] = min(readings - mark.since, WINDOW) if recent else WINDOW * (readings > 0)
    if plan.misfits:
        block = engine.block(_newest(engine, log.pieces(backward=True), quotas))
        trace = engine.filter.run(engine.filter.start(), block, Record.ROWS)[1]
        z = z_scores(block.values, trace.expected, trace.expected_std)
        for name in plan.misfits:
            quotas[name] = _misfit_length(z[:, engine.layout.channels.index(name)], 48)
    return quotas


class Study(NamedTuple):
    """The outcome of learning, yet to be stored."""

    engine: Engine
    schedule: Schedule
    replay: Replay | None = None  # of the whole log, if the values changed
    taught: bool = False


def study(
    snapshot: Snapshot,
    plan: Plan,
    log: Log,
    budget: Budget,
    span: tuple[int, int] = (EARLIEST, LATEST),
    record: bool = False,
) -> Study:
    """Learn from a span of the log that the snapshot describes."""
    session, schedule = snapshot.session, Schedule.parse(snapshot.session.schedule)
    contested = plan.misfits
    if session.folded is not None and not plan.afresh:
        # What is left of the readings may be far fewer than those that taught the present values.
        contested |= {name for name, mark in schedule.marks.items() if mark.known}
    replay, lengths = None, {}
    try:
        quotas = _quotas(snapshot, plan, schedule, log)
        pieces = log.pieces(*span, backward=True)
        engine, taught = teach(
            snapshot.engine, pieces, budget, quotas, plan.channels, contested, plan.live
        )
        lengths = {name: quotas[name] for name in taught}
        if engine.learned != snapshot.engine.learned:
            carry = Source(session, engine).origin(log.view)[1]
            replay = engine.replay(carry, log.pieces(), budget, record)
    except Invalid:
        if plan.afresh:
            raise
        # Nobody asked for this, so a limit must not cost them their readings.
        engine, lengths = snapshot.engine, {}
    replayed = session.count if replay else 0
    return Study(
        engine, schedule.after(plan, snapshot.health(), lengths, replayed), replay, bool(lengths)
    )


def adopt(snapshot: Snapshot, write: Write, found: Study) -> tuple[Snapshot, Write]:
    """A change, with what was learned from its outcome."""
    engine, replay = found.engine, found.replay
    session = snapshot.session._replace(
        version=(write.expected or 0) + 1,
        learned=engine.learned_text,
        schedule=found.schedule.text(),
    )
    if replay is None:
        new = Snapshot(session, snapshot.engine, snapshot.carry, snapshot.open_rows, snapshot.tail)
        return new, write._replace(session=session)
    new = Snapshot(session, engine, replay.carry, replay.open_rows, snapshot.tail)
    # With none to drop, the write stays light.
    drop = EARLIEST if snapshot.open_rows < session.count else write.drop_checkpoints
    return new, write._replace(
        session=session, checkpoints=replay.checkpoints, drop_checkpoints=drop
    )


def catch_up(found: Study, head: Snapshot, touched: int, view: View, budget: Budget) -> Study:
    """Redo the end of a study's replay, since rows from `touched` on have changed meanwhile."""
    if found.replay is None:
        return found
    engine = found.engine
    edge = engine.clock.earliest(touched)
    kept = tuple(point for point in found.replay.checkpoints if point.through < edge)
    resume, carry = Source(head.session, engine).origin(view)
    if kept:
        resume, carry = kept[-1].through + 1, carry.restored(kept[-1].carry)
    rest = engine.replay(carry, view.readings(head.session.id, resume, LATEST), budget)
    return found._replace(replay=rest._replace(checkpoints=kept + rest.checkpoints))
