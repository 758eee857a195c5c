"""Folding old readings into the state, for models with `retain`."""

import numpy as np
import orjson

from service.readings import ARRIVED, EARLIEST, LATEST, SECOND, Readings, join
from service.sessions.budget import Budget
from service.sessions.past import newest_span
from service.sessions.snapshot import Snapshot
from service.sessions.timeline import Change
from service.store.records import StoredBlock, Write
from service.store.view import View

# A session folds at most this many times in one `retain`.
_ROUNDS = 16
# A session that has yet to learn keeps this many rows to learn from.
_TO_LEARN_FROM = 256


def stamped(rows: Readings, now: int) -> Readings:
    """With a column that says when they arrived."""
    values = np.column_stack((rows.values, np.full(len(rows), now / SECOND)))
    return Readings(rows.times, (*rows.names, ARRIVED), values, rows.ids, rows.tags)


def _old_enough(old: Snapshot, now: int, view: View) -> tuple[int | None, int | None]:
    """The last time to fold, and when the row after it will be old enough. Either may be none."""
    retain, clock, through = old.engine.retain, old.engine.clock, None
    for piece in view.readings(old.session.id, EARLIEST, LATEST):
        # Rows from before the model had `retain` have no arrival. The first fold waits for them.
        born = np.fmax(piece.times, piece.select((ARRIVED,))[:, 0] * SECOND)
        young = np.flatnonzero(born > now - retain)
        if not len(young):
            through = piece.times.item(-1)
            continue
        edge = clock.earliest(piece.times.item(young[0]))
        before = int(piece.times.searchsorted(edge))
        if before or through is not None:
            through = piece.times.item(before - 1) if before else min(through or 0, edge - 1)
        return through, int(born[young[0]]) + retain
    return through, None


def fold(old: Snapshot, now: int, view: View, budget: Budget) -> Change:
    engine, key, version = old.engine, old.session.id, old.session.version
    through, due = _old_enough(old, now, view)
    if through is not None and old.unlearned():
        # The next post sets another look.
        edge = engine.clock.earliest(newest_span(old, view, _TO_LEARN_FROM).first)
        if through >= edge:
            through, due = (
                edge - 1 if next(view.readings(key, EARLIEST, edge - 1), None) else None,
                None,
            )
    due = due and min(max(due, now + engine.retain // _ROUNDS), LATEST)
    session = old.session._replace(version=version + 1, due=due)
    write = Write(session, version)
    if through is not None:
        through = engine.clock.latest(through)
        resume, carry = old.rewind(view, through + 1)
        carry = engine.replay(carry, view.readings(key, resume, through), budget).carry
        span = view.whole_blocks(key, EARLIEST, through)
        rest = join(list(view.readings(key, through + 1, span[1])))
        write = write._replace(
            session=session._replace(folded=through),
            blocks=(StoredBlock.of(rest),) if len(rest) else (),
            drop_blocks=span,
            fold=orjson.dumps(engine.filter.save(carry)).decode(),
        )
    new = Snapshot(write.session, engine, old.carry, old.open_rows, None, old.review_at)
    return Change(new, write)
