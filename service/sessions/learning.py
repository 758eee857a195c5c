"""Learning from a log: choosing the readings, and re-running the rest under what they teach."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats
from estimators.filters.protocol import COUNT, Carry, OverdueError, RowError
from estimators.learning.search import WINDOW
from service.errors import Invalid
from service.readings import EARLIEST, LATEST, Readings, join
from service.schemas.spec import Lesson
from service.sessions.budget import Budget
from service.sessions.columns import z_scores
from service.sessions.engine import BadRow, Engine, Replay
from service.sessions.log import Log
from service.sessions.schedule import Mark, Plan, Schedule
from service.sessions.snapshot import Snapshot, Source
from service.store.records import Session, Write
from service.store.view import View
from service.tables.intake import Layout

# How far back to look for the readings of a channel that seldom reports.
_MOST_ROWS = 16 * WINDOW
# The filter's cost over a history that is learned from while its post waits, in seconds; and
# over one that is learned from on the event loop.
_SHORT, _BRIEF = 7e-5, 1e-5
_SELDOM = 0.1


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
    return Readings(window.times, window.names, values, tags=window.tags)[oldest:]


def _without_copies(rows: Readings, layout: Layout) -> Readings:
    """A channel whose readings of one time hardly ever differ was copied, not measured again.

    Taken at their word, its copies would show a sensor with no noise at all.
    """
    if (rows.times[1:] > rows.times[:-1]).all():
        return rows
    rows, inputs = replace(rows, values=rows.values.copy()), rows.select(layout.inputs)
    thinned = np.zeros(len(rows), np.bool_)
    for column in compress(rows.values.T, np.isin(rows.names, layout.channels)):
        places = np.flatnonzero(~np.isnan(column))
        again = np.flatnonzero(np.diff(rows.times[places]) == 0)
        first, then = places[again], places[again + 1]
        differs = (column[then] != column[first]) | (abs(inputs[then] - inputs[first]) > 0).any(1)
        if len(np.unique(rows.times[then[differs]])) < _SELDOM * len(np.unique(rows.times[then])):
            column[then[~differs]], thinned[then[~differs]] = np.nan, True
    # A row with nothing measured would end a hold.
    return rows[~(thinned & np.isnan(rows.select(layout.channels)).all(axis=1))]


class Course(NamedTuple):
    """Readings to learn from."""

    log: Log
    span: tuple[int, int] = (EARLIEST, LATEST)
    session: Session | None = None  # if they may follow a fold

    def origin(self, engine: Engine) -> Carry:
        if self.session is None:
            return engine.filter.start()
        return Source(self.session, engine).origin(self.log.view)[1]

    def window(self, engine: Engine, quotas: dict[str, int]) -> Readings:
        rows = _newest(engine, self.log.pieces(*self.span, backward=True), quotas)
        if (most := engine.window) is None or not len(rows):
            return rows
        return rows.between(engine.clock.earliest(rows[-most:].times.item(0)), LATEST)

    def before(self, engine: Engine, rows: Readings, budget: Budget) -> Carry:
        """The carry before a window if the model needs that, and otherwise the start."""
        if engine.window is None or not len(rows):
            return engine.filter.start()
        earlier = self.log.pieces(EARLIEST, engine.clock.earliest(rows.times.item(0)) - 1)
        return engine.replay(self.origin(engine), earlier, budget).carry

    def opening(self, rows: int) -> Course | None:
        """The oldest rows, if there are more than so many."""
        for piece in self.log.pieces(EARLIEST, self.span[1]):
            if len(piece) > rows:
                return self._replace(span=(EARLIEST, piece.times.item(rows) - 1))
            rows -= len(piece)
        return None


def teach(
    engine: Engine,
    course: Course,
    budget: Budget,
    quotas: dict[str, int] | None = None,
    asked: frozenset[str] | None = None,
    contested: frozenset[str] = frozenset(),
    live: bool = False,
) -> tuple[Engine, frozenset[str]]:
    """The engine with what the newest readings teach, and the channels that taught it."""
    if not engine.learners:
        return engine, frozenset()
    guide, most = engine, engine.window
    if most and engine.learned is None and (opening := course.opening(most)):
        # Getting to the newest readings takes some noise, which the oldest can give.
        guide = teach(engine, opening, budget)[0]
    quotas = dict.fromkeys(engine.layout.channels, WINDOW) if quotas is None else quotas
    rows = _without_copies(course.window(engine, quotas), engine.layout)
    carry = course.before(guide, rows, budget)
    saved = guide.filter.save(carry) if carry.marks.item(COUNT) else None
    block, asked = engine.block(rows, patience=budget.left), asked or engine.learners
    try:
        learned, taught = engine.spec.learn(
            Lesson(block, budget.afford, engine.learned or {}, asked, contested, live, saved)
        )
    except (RowError, OverdueError) as error:
        raise engine.refusal(error, rows, budget) from None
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
    return due(snapshot) if is_short(snapshot) else None


def is_short(snapshot: Snapshot) -> bool:
    return snapshot.session.count * snapshot.engine.filter.row_cost < _SHORT


def is_brief(snapshot: Snapshot) -> bool:
    """Whether learning takes a few milliseconds at most, and so less than a thread would cost."""
    engine = snapshot.engine
    return (
        len(engine.learners) * snapshot.session.count * engine.filter.row_cost < _BRIEF
        and len(engine.learners) <= 4
        and engine.window is None
    )


def _misfit_length(z: Floats, least: int) -> int:
    """How many of the newest innovations are likeliest to have another variance than one."""
    squares = z[~np.isnan(z)][::-1].clip(-5, 5) ** 2
    lengths = np.arange(1, len(squares) + 1)
    means = np.cumsum(squares) / lengths + 1e-6
    return max(int(np.argmax(np.append(0, lengths * (means - 1 - np.log(means))))), least)


def _quotas(
    snapshot: Snapshot, plan: Plan, schedule: Schedule, course: Course, budget: Budget
) -> dict[str, int]:
    engine, quotas = snapshot.engine, {}
    for name, (readings, *_) in snapshot.health().items():
        mark = schedule.marks.get(name) or Mark()
        recent = mark.since and not plan.afresh and readings >= mark.readings
        quotas[name] = min(readings - mark.since, WINDOW) if recent else WINDOW * (readings > 0)
    if plan.misfits:
        rows = course.window(engine, quotas).tagged()
        replay = engine.replay(course.before(engine, rows, budget), [rows], budget, True)
        run = snapshot.run(replay)
        z = z_scores(run.measured, run.expected, run.expected_std)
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
        course = Course(log, span, session)
        quotas = _quotas(snapshot, plan, schedule, course, budget)
        engine, taught = teach(
            snapshot.engine, course, budget, quotas, plan.channels, contested, plan.live
        )
        lengths = {name: quotas[name] for name in taught}
        if engine.learned != snapshot.engine.learned:
            replay = engine.replay(course.origin(engine), log.pieces(), budget, record)
    except Invalid as error:
        # Formulas first run when their noise is learned, and their faults must be heard then.
        untried = snapshot.engine.learned is None and snapshot.engine.window
        if plan.afresh or (untried and isinstance(error, BadRow)):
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
