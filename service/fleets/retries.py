"""Finding, many at a time, the sessions that have all their rows already. They need no filter."""

from contextlib import suppress
from itertools import count

import numpy as np

from estimators.arrays import Flags, Ints
from service.errors import Invalid
from service.fleets.crowd import Members
from service.fleets.fleet import Batch
from service.readings import Readings, join
from service.sessions.budget import Budget
from service.sessions.duplicates import unseen
from service.sessions.heads import FOLDED, ID, TIME
from service.store.view import View
from service.tables.pacing import in_turns

_SESSIONS = 256  # whose blocks are in memory at once
# No model can read this column, since a name has no space at its ends.
_OWNER = " owner"


def retried(batch: Batch, members: Members, view: View, budget: Budget) -> Flags:
    """By member. It looks only in the blocks of each one's first and last row.

    So it misses a long retry, which the timeline then finds.
    """
    fixed, times = members.fixed, batch.rows.times
    first, last = times[batch.bounds[members.places]], times[batch.bounds[members.places + 1] - 1]
    past = batch.fleet.engine.clock.instant(last) <= fixed[:, TIME]
    found: Flags = past & (first > fixed[:, FOLDED]) & batch.timed
    suspects = np.flatnonzero(found)
    for start in range(0, len(suspects), _SESSIONS):
        budget.afford()
        own = suspects[start : start + _SESSIONS]
        posted = batch.only(members.places[own])
        fresh = _owned(posted.rows, np.repeat(np.arange(len(own)), np.diff(posted.bounds)))
        stored = _stored(fixed[own, ID].tolist(), first[own], last[own], view)
        # Only one session's rows can be grounds for a refusal, so that is the timeline's to give.
        with suppress(Invalid):
            fresh = unseen(fresh, stored, batch.fleet.engine.layout)
        found[own[fresh.values[:, -1].astype(np.int64)]] = False
    return found


def _stored(ids: list[int], first: Ints, last: Ints, view: View) -> Readings:
    """Of each session, in its span of time."""
    early = view.blocks_at(list(zip(ids, first.tolist(), strict=True)))
    ends = zip(ids, last.tolist(), strict=True)
    late = view.blocks_at([(k, end) for k, end in ends if k in early and early[k].last < end])
    blocks = [*early.items(), *((k, own) for k, own in late.items() if own != early[k])]
    pieces, places = [own.readings() for _, own in in_turns(blocks, 32)], dict(zip(ids, count()))
    rows = join(pieces)
    owners = np.array([places[k] for k, _ in blocks], np.int64).repeat(list(map(len, pieces)))
    within = (rows.times >= first[owners]) & (rows.times <= last[owners])
    return _owned(rows[within], owners[within])


def _owned(rows: Readings, owners: Ints) -> Readings:
    """Sessions' rows in order of time, with a column that tells one's from another's."""
    values = np.column_stack((rows.values, owners.astype(np.float64)))
    return Readings(rows.times, (*rows.names, _OWNER), values, rows.ids).by_time()
