"""`timeline.append` for thousands of sessions at once: from their heads, to one write.

It takes the sessions whose rows go on the end of the log, and leaves the rest to the timeline.
"""

import io
from typing import NamedTuple

import numpy as np
import orjson

from estimators import sparse
from estimators.arrays import Flags, Ints
from estimators.filters import crowds
from estimators.filters.kalman.crowd import Advanced, Crowd
from estimators.filters.protocol import NEVER, Health
from service.fleets import stepping
from service.fleets.fleet import Batch, Fleet
from service.fleets.outcome import Outcome
from service.readings import LATEST, SECOND, Readings
from service.sessions import heads, retention, timeline
from service.sessions.budget import Budget
from service.sessions.heads import (
    COUNT,
    DATES,
    ESTIMATE,
    FOLDED,
    ID,
    LEARNED,
    LENGTH,
    LESSON,
    OPEN_ROWS,
    REVIEW_AT,
    STAMPED,
    TAIL_FIRST,
    TAIL_NAMES,
    TAIL_SIZE,
    TIME,
    VERSION,
)
from service.sessions.schedule import Plan, Schedule
from service.sessions.slots import Slots
from service.sessions.snapshot import MICROSECOND
from service.store.records import Checkpoint, CrowdWrite
from service.store.view import View
from service.tally import Counts


class Members(NamedTuple):
    """Sessions of a batch, by place, with any new ones first."""

    places: Ints
    fixed: Ints  # by member, its head up to the estimate
    words: Ints  # the heads, in a row
    starts: Ints

    @staticmethod
    def of(fleet: Fleet, new: list[int], known: list[int], stored: bytes) -> Members:
        words = np.append(np.frombuffer(stored, np.int64), fleet.blank)
        starts = sparse.record_starts(words, len(known), LENGTH)
        starts = np.append(np.full(len(new), len(stored) // 8), starts)
        fixed = words[starts[:, None] + np.arange(ESTIMATE)]
        fixed[: len(new), ID] = timeline.new_id() + np.arange(len(new))
        fixed[: len(new), VERSION] = 0
        return Members(np.array(new + known, np.int64), fixed, words, starts)

    def at(self, which: Flags | Ints) -> Members:
        return Members(self.places[which], self.fixed[which], self.words, self.starts[which])


class Extension:
    """The members whose rows go on the end of their logs, ready to run in any thread."""

    def __init__(self, batch: Batch, members: Members, slots: Slots, view: View, now: int) -> None:
        self._batch, self._members, self._view, self._now = batch, members, view, now
        fleet, engine, fixed = batch.fleet, batch.fleet.engine, members.fixed
        self._firsts = firsts = _first_times(batch, members, now)
        if fleet.packed is not None:
            self._filters, self._filter_at = _filters(fleet, members, view)
            ready = self._filter_at >= 0
            # Filters of one size run quicker side by side. The new sessions stay first.
            sizes = np.where(self._filter_at > 0, self._filters[self._filter_at], 0)
            order = np.argsort(sizes, kind="stable")
        else:
            self._engines = stepping.engines(batch, members.places, fixed, slots, view.code)
            ready = np.array([own is not None for own in self._engines], np.bool_)
            order = np.arange(len(fixed))
        takes = (
            ready
            & (batch.rows.ids is None)
            & (engine.clock.instant(firsts) > fixed[:, TIME])
            & (firsts > fixed[:, FOLDED])
            & (np.diff(batch.bounds)[members.places] <= engine.chunk_rows)
            & (fixed[:, LENGTH] > heads.fixed_words(engine))
        )
        self._chosen = order[takes[order]]
        self.places, self.left = members.places[takes], members.places[~takes]

    def run(self, budget: Budget, lenient: bool) -> tuple[Outcome, list[int]]:
        """With the places of those whose rows could not be run."""
        chosen, failed, outcome = self._chosen, list[int](), Outcome(lenient)
        while len(chosen):
            own = self._members.at(chosen)
            taken = _timed(self._batch.only(own.places), self._firsts[chosen], self._now)
            out = self._advance(chosen, own, taken, budget)
            if not out.failed.any():
                write, outcome.due = _write(taken, own, out, self._view, self._now)
                outcome.writes, outcome.created = [write], len(write.created)
                outcome.size = out.carries.nbytes + outcome.created * len(write.fleet.model)
                outcome.counts = Counts(len(taken.rows), outliers=int(out.outlier.sum()))
                outcome.sessions = len(chosen)
                break
            failed += own.places[out.failed].tolist()
            chosen = chosen[~out.failed]
        return outcome, failed

    def _advance(self, chosen: Ints, own: Members, taken: Batch, budget: Budget) -> Advanced:
        engine = taken.fleet.engine
        block, width = engine.block(taken.rows), heads.fixed_words(engine)
        if taken.fleet.packed is None:
            engines = [self._engines[k] or engine for k in chosen.tolist()]
            carries = [own.words[start + width :] for start in own.starts.tolist()]
            return stepping.advance(engines, carries, block, taken.bounds, budget)
        filter_at = self._filter_at[chosen]
        crowd = Crowd(self._filters, filter_at, own.words, own.starts + width, taken.bounds)
        return crowds.advance(engine.filter, crowd, block, len(engine.names.states), width)


def _filters(fleet: Fleet, members: Members, view: View) -> tuple[Ints, Ints]:
    """Packed filters, and where each member's starts: −1 if the store lacks it."""
    assert fleet.packed is not None
    fixed = members.fixed
    taught = np.flatnonzero(fixed[:, LEARNED])
    at = np.where(fixed[:, LEARNED], -1, 0)
    if not len(taught):
        return fleet.packed, at
    found, stored = view.kernels(fixed[taught, ID].tolist(), fleet.tag)
    words, owners = np.frombuffer(stored, np.int64).copy(), taught[found]
    starts = sparse.record_starts(words, len(found), LENGTH)
    fresh = words[starts + LEARNED] == fixed[owners, LEARNED]
    at[owners[fresh]] = starts[fresh] + heads.FILTER + len(fleet.packed)
    return np.append(fleet.packed, words), at


def _first_times(batch: Batch, members: Members, now: int) -> Ints:
    """As `Snapshot.timed` gives them, and `NEVER` where that refuses."""
    clock, fixed = batch.fleet.engine.clock, members.fixed
    sizes = np.diff(batch.bounds)[members.places]
    if batch.timed:
        return batch.rows.times[batch.bounds[members.places]]
    if clock.numbers_rows:
        step, last = clock.step or SECOND, np.where(fixed[:, TIME] == NEVER, 0, fixed[:, TIME])
        return np.where(last + float(step) * (sizes + 1) < LATEST, last + step, NEVER)
    own = np.maximum(now - now % MICROSECOND, fixed[:, STAMPED] + MICROSECOND)
    return np.where(sizes == 1, own, NEVER)


def _timed(batch: Batch, firsts: Ints, now: int) -> Batch:
    rows, engine = batch.rows, batch.fleet.engine
    if not batch.timed:
        sizes = np.diff(batch.bounds)
        ranks = np.arange(len(rows)) - np.repeat(batch.bounds[:-1], sizes)
        rows = rows.at(np.repeat(firsts, sizes) + ranks * (engine.clock.step or SECOND))
    return batch._replace(rows=retention.stamped(rows, now) if engine.retain else rows)


def _pieces(words: Ints, bounds: Ints) -> list[bytes]:
    whole = io.BytesIO(words.tobytes())
    return list(map(whole.read, (8 * np.diff(bounds)).tolist()))


def _blocks(rows: Readings, bounds: Ints) -> list[bytes]:
    """Each member's rows, as `StoredBlock` lays them out."""
    width, sizes, each = len(rows.names), np.diff(bounds), np.arange(len(rows))
    words = np.empty(len(rows) * (width + 1), "<i8")
    words[each + width * np.repeat(bounds[:-1], sizes)] = rows.times
    places = width * each + np.repeat(bounds[1:], sizes)
    words.view("<f8")[places[:, None] + np.arange(width)] = rows.values
    return _pieces(words, bounds * (width + 1))


def _checkpoints(fleet: Fleet, members: Members) -> list[tuple[int, Checkpoint]]:
    """Of the carries as they are stored."""
    width, clock = heads.fixed_words(fleet.engine), fleet.engine.clock
    return [
        (
            fixed[ID],
            Checkpoint(
                clock.latest(fixed[TIME]), sparse.unpack(members.words[start + width :]).tobytes()
            ),
        )
        for fixed, start in zip(members.fixed.tolist(), members.starts.tolist(), strict=True)
    ]


def _write(
    batch: Batch, members: Members, out: Advanced, view: View, now: int
) -> tuple[CrowdWrite, list[str]]:
    fleet, rows, bounds = batch.fleet, batch.rows, batch.bounds
    engine, fixed, sizes = fleet.engine, members.fixed.copy(), np.diff(bounds)
    by_server = not (batch.timed or engine.clock.numbers_rows)
    created = batch.names[: np.count_nonzero(fixed[:, VERSION] == 0)]
    closes = fixed[:, OPEN_ROWS] + sizes > engine.chunk_rows
    names = orjson.dumps(rows.names).decode()
    shape = heads.hashed(names, True)
    joins = (fixed[:, TAIL_SIZE] > 0) & (fixed[:, TAIL_NAMES] == shape) & ~closes
    size = fixed[:, TAIL_SIZE] * joins + 8 * sizes * (len(rows.names) + 1)
    edges = np.append(0, out.ends)

    fixed[:, LENGTH], fixed[:, TIME:] = np.diff(edges), out.marks
    fixed[:, VERSION] += 1
    fixed[fixed[:, DATES] < 0, DATES] = batch.dates or by_server
    if by_server:
        fixed[:, STAMPED] = rows.times
    fixed[:, OPEN_ROWS] = fixed[:, OPEN_ROWS] * ~closes + sizes
    fixed[~joins, TAIL_FIRST] = rows.times[bounds[:-1]][~joins]
    # Here tails share their pages, so that smaller ones do mean less to write.
    fixed[:, TAIL_SIZE], fixed[:, TAIL_NAMES] = size * (size < timeline.TAIL_BYTES // 2), shape
    due = _review(fleet, fixed, out, view)
    whole = np.hstack((fixed, out.estimates.view(np.int64)))
    out.carries[edges[:-1, None] + np.arange(whole.shape[1])] = whole

    write = CrowdWrite(
        fleet.stored,
        created,
        ids=fixed[:, ID].tolist(),
        versions=fixed[:, VERSION].tolist(),
        counts=fixed[:, COUNT].tolist(),
        dates=fixed[:, DATES].tolist(),
        stamped=fixed[:, STAMPED].tolist(),
        lessons=fixed[:, LESSON].tolist(),
        heads=_pieces(out.carries, edges),
        due=min(now + engine.retain, LATEST) if engine.retain else None,
        names=names,
        width=len(rows.names),
        firsts=fixed[:, TAIL_FIRST].tolist(),
        lasts=rows.times[bounds[1:] - 1].tolist(),
        data=_blocks(rows, bounds),
        checkpoints=_checkpoints(fleet, members.at(closes)),
    )
    return write, [batch.names[member] for member in due]


def _review(fleet: Fleet, fixed: Ints, out: Advanced, view: View) -> list[int]:
    """As `learning.due`, in the heads. Returns the members for which it has become due."""
    learners, channels = fleet.engine.learners, fleet.engine.names.channels
    looks = np.flatnonzero((fixed[:, COUNT] >= fixed[:, REVIEW_AT]) & (fixed[:, LESSON] == 0))
    if not learners or not len(looks):
        return []
    schedules, due, again = view.schedules(fixed[looks, ID].tolist()), [], []
    rows = zip(
        looks.tolist(), fixed[looks, COUNT].tolist(), out.health[looks].tolist(), strict=True
    )
    for place, (member, count, numbers) in enumerate(rows):
        health = {
            name: Health(int(readings), int(changes), strain, False)
            for name, (readings, changes, strain) in zip(channels, numbers, strict=True)
            if name in learners
        }
        outcome = Schedule.parse(schedules.get(place)).review(health, count)
        again.append(count if isinstance(outcome, Plan) else count + outcome)
        if isinstance(outcome, Plan):
            due.append(member)
    fixed[looks, REVIEW_AT], fixed[due, LESSON] = again, 1
    return due
