"""Changes to a session's log. Each returns the next snapshot and its write, and commits nothing.

Rows in order go on the end of the last block. Everything else is one operation: rewind to
a checkpoint, put other rows in place of a span of blocks, and replay.
"""

import secrets
from itertools import chain
from typing import NamedTuple

from estimators.filters.protocol import COUNT, Carry
from service.readings import EARLIEST, LATEST, Readings, join
from service.sessions.budget import Budget
from service.sessions.duplicates import unseen
from service.sessions.engine import Engine, Replay
from service.sessions.snapshot import Snapshot, Source
from service.store.records import Session, StoredBlock, Write
from service.store.view import View

# The disk writes whole pages, so growing a block this small costs no more than adding another.
_TAIL_BYTES = 1024


class Change(NamedTuple):
    snapshot: Snapshot
    write: Write


class Arrival(NamedTuple):
    """Posted rows, in order of time and tagged."""

    rows: Readings
    dates: bool = False
    stamped: int = 0  # the time that the server's clock gave, if it did
    record: bool = False  # whether their history rows are wanted


class Added(NamedTuple):
    change: Change
    accepted: int = 0
    late: int = 0
    replay: Replay | None = None


def create(name: str, engine: Engine) -> Change:
    session = Session(secrets.randbits(62), 1, name, engine.text)
    return Change(Snapshot(session, engine, engine.filter.start()), Write(session, None))


def reopen(source: Source, view: View, budget: Budget) -> Change:
    """Recover the newest carry. The write has any checkpoints that the store was missing."""
    session = source.session
    resume, carry = source.rewind(view, LATEST)
    pieces = view.readings(session.id, resume, LATEST)
    replay = source.engine.replay(carry, pieces, budget)
    write = Write(session, session.version, (), replay.checkpoints, drop_checkpoints=resume)
    return Change(Snapshot(session, source.engine, replay.carry, replay.open_rows), write)


def replace_model(old: Snapshot, engine: Engine, view: View, budget: Budget) -> Change:
    budget.afford(old.session.count * engine.filter.row_cost)
    pieces = view.readings(old.session.id, EARLIEST, LATEST)
    replay = engine.replay(engine.filter.start(), pieces, budget)
    session = old.session._replace(version=old.session.version + 1, model=engine.text)
    write = Write(session, old.session.version, (), replay.checkpoints, drop_checkpoints=EARLIEST)
    return Change(Snapshot(session, engine, replay.carry, replay.open_rows), write)


def unchanged(old: Snapshot) -> Change:
    return Change(old, Write(old.session, old.session.version))


def _next(old: Snapshot, carry: Carry, arrival: Arrival) -> Session:
    session, count = old.session, carry.marks.item(COUNT)
    form = None if count == 0 else arrival.dates if session.dates is None else session.dates
    stamped = max(arrival.stamped, session.stamped)
    return Session(
        session.id, session.version + 1, session.name, session.model, count, form, stamped
    )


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
    tail = block if block.size < _TAIL_BYTES else None
    new = Snapshot(session, engine, replay.carry, old.open_rows + len(rows), tail)
    write = Write(session, old.session.version, (block,))
    return Added(Change(new, write), len(rows), 0, replay)


def insert(old: Snapshot, arrival: Arrival, view: View, budget: Budget) -> Added:
    """Add rows wherever they belong."""
    key, engine, rows = old.session.id, old.engine, arrival.rows
    if not arrival.stamped:
        rivals = join(list(view.readings(key, rows.times.item(0), rows.times.item(-1))))
        rows = unseen(rows, rivals, engine.layout.names)
        if not len(rows):
            return Added(unchanged(old))
    budget.afford(len(rows) * engine.filter.row_cost)
    resume, carry = old.rewind(view, rows.times.item(0))
    # Rewriting from checkpoint to checkpoint also merges the small blocks between them.
    until = view.next_checkpoint(key, rows.times.item(-1))
    span = view.whole_blocks(key, resume, LATEST if until is None else until)
    merged = join([*view.readings(key, *span), rows]).by_time()
    change, replay = _splice(old, resume, carry, span, arrival._replace(rows=merged), view, budget)
    late = int(engine.clock.instant(rows.times).searchsorted(old.newest))
    return Added(change, len(rows), late, replay)


def remove(old: Snapshot, first: int, last: int, view: View, budget: Budget) -> Change:
    key = old.session.id
    if (doomed := next(view.readings(key, first, last), None)) is None:
        return unchanged(old)
    first = doomed.times.item(0)
    resume, carry = old.rewind(view, first)
    span = view.whole_blocks(key, resume, last)
    rest = join([*view.readings(key, span[0], first - 1), *view.readings(key, last + 1, span[1])])
    return _splice(old, resume, carry, span, Arrival(rest), view, budget)[0]


def _splice(
    old: Snapshot,
    resume: int,
    carry: Carry,
    span: tuple[int, int],
    arrival: Arrival,
    view: View,
    budget: Budget,
) -> tuple[Change, Replay]:
    """Put rows in place of the blocks in `span`, and replay from `resume` on."""
    engine, rows = old.engine, arrival.rows
    after = view.readings(old.session.id, span[1] + 1, LATEST)
    replay = engine.replay(
        carry, chain([rows.between(resume, LATEST)], after), budget, arrival.record
    )
    session = _next(old, replay.carry, arrival)
    blocks = tuple(map(StoredBlock.of, engine.chunks([rows])))
    write = Write(session, old.session.version, blocks, replay.checkpoints, span, resume)
    return Change(Snapshot(session, engine, replay.carry, replay.open_rows), write), replay
