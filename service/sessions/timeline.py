"""Changes to a session's log. Each returns the next snapshot and its write, and commits nothing.

Rows in order go on the end of the last block. Everything else is one operation: rewind to
a checkpoint, put other rows in place of a span of blocks, and replay.
"""

import secrets
from dataclasses import replace
from typing import Any, NamedTuple

from estimators.filters.protocol import COUNT, Carry
from service.readings import EARLIEST, LATEST, Readings, join
from service.sessions import learning
from service.sessions.budget import Budget
from service.sessions.duplicates import unseen
from service.sessions.engine import Engine, Replay
from service.sessions.log import Log
from service.sessions.schedule import Plan, Schedule
from service.sessions.snapshot import Snapshot, Source
from service.store.records import Session, StoredBlock, StoredModel, Write
from service.store.view import View

# The disk writes whole pages, so growing a block this small costs no more than adding another.
TAIL_BYTES = 1024


class Change(NamedTuple):
    snapshot: Snapshot
    write: Write


class Arrival(NamedTuple):
    """Posted rows, in order of time and tagged."""

    rows: Readings
    dates: bool = False
    stamped: int = 0  # the time that the server's clock gave, if it did
    record: bool = False  # whether their history rows are wanted
    now: int = 0


class Added(NamedTuple):
    change: Change
    accepted: int = 0
    late: int = 0
    replay: Replay | None = None
    log: Log | None = None  # as it is with them


def new_id() -> int:
    """Sessions that are created together count on from one, and so lie together in the store."""
    return secrets.randbits(62)


def _following(fleet: StoredModel | None) -> dict[str, Any]:
    return {"fleet": fleet and fleet.id, "followed": fleet and fleet.version}


def create(name: str, engine: Engine, fleet: StoredModel | None, key: int) -> Change:
    session = Session(key, 1, name, engine.text, **_following(fleet))
    return Change(Snapshot(session, engine, engine.filter.start()), Write(session, None))


def reopen(source: Source, view: View, budget: Budget) -> Change:
    """Recover the newest carry. The write has any checkpoints that the store was missing."""
    session = source.session
    resume, carry = source.rewind(view, LATEST)
    pieces = view.readings(session.id, resume, LATEST)
    replay = source.engine.replay(carry, pieces, budget)
    write = Write(session, session.version, (), replay.checkpoints, drop_checkpoints=resume)
    return Change(Snapshot(session, source.engine, replay.carry, replay.open_rows), write)


def follow(old: Snapshot, fleet: StoredModel | None) -> Change:
    """Join or leave a fleet, and keep the model."""
    session = old.session._replace(version=old.session.version + 1, **_following(fleet))
    return Change(replace(old, session=session), Write(session, old.session.version))


def replace_model(
    old: Source, engine: Engine, fleet: StoredModel | None, now: int, view: View, budget: Budget
) -> Change:
    budget.afford(old.session.count * engine.filter.row_cost)
    # The readings that taught the old values may be gone, so they stay if they still apply.
    inherits = old.session.folded is not None and engine.spec.learns_as(old.engine.spec)
    engine = engine.knowing(old.engine.learned) if inherits else engine
    session = old.session._replace(
        version=old.session.version + 1,
        model=engine.text,
        learned=engine.learned_text,
        schedule=old.session.schedule if inherits else None,
        due=min(now + engine.retain, LATEST) if engine.retain else None,
        **_following(fleet),
    )
    log = Log(view, session.id)
    replay = engine.replay(Source(session, engine).origin(view)[1], log.pieces(), budget)
    write = Write(session, old.session.version, (), replay.checkpoints, drop_checkpoints=EARLIEST)
    new = Snapshot(session, engine, replay.carry, replay.open_rows)
    return with_learning(Added(Change(new, write), session.count, 0, replay, log), budget).change


def first_upload(old: Snapshot, arrival: Arrival, view: View, budget: Budget) -> Added:
    """Fill an empty session. Learning comes first, so that the rows are filtered only once."""
    course = learning.Course(Log(None, 0, arrival.rows))
    engine, taught = learning.teach(old.engine.knowing(None), course, budget)
    added = insert(Snapshot(old.session, engine, engine.filter.start()), arrival, view, budget)
    new, write = added.change
    plan, lengths = Plan(engine.learners), dict.fromkeys(taught, added.accepted)
    schedule = Schedule({}).after(plan, new.health(), lengths, added.accepted)
    return added._replace(
        change=Change(*learning.adopt(new, write, learning.Study(engine, schedule)))
    )


def with_learning(added: Added, budget: Budget, record: bool = False) -> Added:
    """The same change, with any learning that is due and quick enough to wait for."""
    new, write = added.change
    if added.log is None or (plan := learning.awaited(new, added.accepted)) is None:
        return added
    found = learning.study(new, plan, added.log, budget, record=record)
    change = Change(*learning.adopt(new, write, found))
    return added._replace(change=change, replay=found.replay or added.replay)


def unchanged(old: Snapshot) -> Change:
    return Change(old, Write(old.session, old.session.version))


def _next(old: Snapshot, carry: Carry, arrival: Arrival) -> Session:
    session, count = old.session, carry.marks.item(COUNT)
    form = None if count == 0 else arrival.dates if session.dates is None else session.dates
    stamped = max(arrival.stamped, session.stamped)
    key, version, name, model, _, _, _, learned, schedule, folded, due, *fleet = session
    if due is None and old.engine.retain and arrival.now:
        due = min(arrival.now + old.engine.retain, LATEST)
    return Session(
        key, version + 1, name, model, count, form, stamped, learned, schedule, folded, due, *fleet
    )


def add(old: Snapshot, arrival: Arrival, view: View, budget: Budget, learns: bool = True) -> Added:
    """Add rows in the cheapest way that applies. Unless it `learns`, that is left for later."""
    added = append(old, arrival, budget)
    if added is None and old.session.count == 0 and old.engine.learners and learns:
        added = first_upload(old, arrival, view, budget)
    elif added is None:
        added = insert(old, arrival, view, budget)
    elif added.accepted:
        rows, start = arrival.rows, arrival.rows.times.item(0)
        added = added._replace(log=Log(view, old.session.id, rows, (start, LATEST)))
    return with_learning(added, budget, arrival.record) if learns else added


def append(old: Snapshot, arrival: Arrival, budget: Budget) -> Added | None:
    """Add rows to the end, if that needs nothing from the store."""
    engine, rows = old.engine, arrival.rows
    if not len(rows):
        return Added(unchanged(old))
    if (
        engine.clock.instant(rows.times.item(0)) <= old.newest
        or old.open_rows + len(rows) > engine.chunk_rows
    ):
        return None
    replay = engine.replay(old.carry, [rows], budget, arrival.record)
    session = _next(old, replay.carry, arrival)
    block = StoredBlock.of(rows) if old.tail is None else old.tail.followed_by(rows)
    tail = block if block.size < TAIL_BYTES else None
    new = Snapshot(session, engine, replay.carry, old.open_rows + len(rows), tail, old.review_at)
    write = Write(session, old.session.version, (block,))
    return Added(Change(new, write), len(rows), 0, replay)


def unstored(rows: Readings, session: int, engine: Engine, view: View) -> Readings:
    rivals = join(list(view.readings(session, rows.times.item(0), rows.times.item(-1))))
    return unseen(rows, rivals, engine.layout)


def insert(old: Snapshot, arrival: Arrival, view: View, budget: Budget) -> Added:
    """Add rows wherever they belong."""
    key, engine, rows = old.session.id, old.engine, arrival.rows
    if not arrival.stamped:
        rows = unstored(rows, key, engine, view)
        if not len(rows):
            return Added(unchanged(old))
    budget.afford(len(rows) * engine.filter.row_cost)
    resume, carry = old.rewind(view, rows.times.item(0))
    # Rewriting from checkpoint to checkpoint also merges the small blocks between them.
    until = view.next_checkpoint(key, rows.times.item(-1))
    span = view.whole_blocks(key, resume, LATEST if until is None else until)
    merged = join([*view.readings(key, *span), rows]).by_time()
    added = _splice(old, resume, carry, span, arrival._replace(rows=merged), view, budget)
    late = int(engine.clock.instant(rows.times).searchsorted(old.newest))
    return added._replace(accepted=len(rows), late=late)


def remove(old: Snapshot, first: int, last: int, view: View, budget: Budget) -> Change:
    """The fold goes too if the span covers all of its time."""
    key, folded = old.session.id, old.session.folded
    unfolds = folded is not None and first == EARLIEST and last >= folded
    if unfolds:
        old = replace(old, session=old.session._replace(folded=None))
    elif (doomed := next(view.readings(key, first, last), None)) is None:
        return unchanged(old)
    else:
        first = doomed.times.item(0)
    resume, carry = old.rewind(view, first)
    span = view.whole_blocks(key, resume, last)
    rest = join([*view.readings(key, span[0], first - 1), *view.readings(key, last + 1, span[1])])
    added = _splice(old, resume, carry, span, Arrival(rest), view, budget)
    new, write = added.change
    if new.session.count == 0:
        engine, session = (
            old.engine.knowing(None),
            new.session._replace(learned=None, schedule=None),
        )
        new = Snapshot(session, engine, engine.filter.start())
    elif new.session.schedule is not None:
        schedule = Schedule.parse(new.session.schedule).voided(new.session.count)
        new = replace(new, session=new.session._replace(schedule=schedule.text()))
    write = write._replace(session=new.session, fold="" if unfolds else None)
    return with_learning(added._replace(change=Change(new, write)), budget).change


def _splice(
    old: Snapshot,
    resume: int,
    carry: Carry,
    span: tuple[int, int],
    arrival: Arrival,
    view: View,
    budget: Budget,
) -> Added:
    """Put rows in place of the blocks in `span`, and replay from `resume` on."""
    engine, rows = old.engine, arrival.rows
    log = Log(view, old.session.id, rows, span)
    replay = engine.replay(carry, log.pieces(resume), budget, arrival.record)
    session = _next(old, replay.carry, arrival)
    blocks = tuple(map(StoredBlock.of, engine.chunks([rows])))
    write = Write(session, old.session.version, blocks, replay.checkpoints, span, resume)
    new = Snapshot(session, engine, replay.carry, replay.open_rows)
    return Added(Change(new, write), replay=replay, log=log)
