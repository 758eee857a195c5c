"""Finding, many at a time, the sessions that have all their rows already. They need no filter."""

from contextlib import suppress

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
        spans = np.column_stack((fixed[own, ID], first[own], last[own])).tolist()
        stored, posted = _stored(spans, view), batch.only(members.places[own])
        fresh = _owned(posted.rows, np.diff(posted.bounds))
        # Only one session's rows can be grounds for a refusal, so that is the timeline's to give.
        with suppress(Invalid):
            rivals = _owned(join(stored), np.array(list(map(len, stored))))
            fresh = unseen(fresh, rivals, batch.fleet.engine.layout)
        found[own[fresh.values[:, -1].astype(np.int64)]] = False
    return found


def _stored(spans: list[list[int]], view: View) -> list[Readings]:
    """For each session and its span of time."""
    early = view.blocks_at([(key, first) for key, first, _ in spans])
    late = view.blocks_at([(k, end) for k, _, end in spans if k in early and early[k].last < end])
    found = []
    for key, first, last in spans:
        blocks = dict.fromkeys(filter(None, (early.get(key), late.get(key))))
        found.append(join([own.readings() for own in blocks]).between(first, last))
    return found


def _owned(rows: Readings, sizes: Ints) -> Readings:
    """Sessions' rows in order of time, with a column that tells one's from another's."""
    values = np.column_stack((rows.values, np.repeat(np.arange(len(sizes), dtype=float), sizes)))
    return Readings(rows.times, (*rows.names, _OWNER), values, rows.ids).by_time()
