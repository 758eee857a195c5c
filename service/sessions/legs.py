"""Replaying a long history in legs. Each starts from a checkpoint, so they run on several cores,
and rows that are not wanted can be passed over."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from estimators.arrays import Ints
from estimators.filters.protocol import Carry
from service.cores import cores
from service.readings import EARLIEST, Readings
from service.sessions.engine import Replay
from service.sessions.snapshot import Source
from service.store.view import View

LEG_ROWS = 2**17
# The quarter of the work that holds the GIL leaves no use for more.
_THREADS = min(cores(), 4)

Leg = list[Readings]  # stored rows that follow on from one another


def throughout(pieces: Iterable[Readings]) -> Iterator[Leg]:
    leg, rows = Leg(), 0
    for piece in pieces:
        if rows >= LEG_ROWS:
            yield leg
            leg, rows = [], 0
        leg.append(piece)
        rows += len(piece)
    yield leg


def reaching(pieces: Iterable[Readings], picks: Ints) -> Iterator[Leg]:
    """As far into each piece as the last of the picks. Only those are tagged, by number."""
    start = 0
    for piece in pieces:
        own = picks[slice(*picks.searchsorted((start, start + len(piece))))]
        if len(own):
            tags = np.full(len(piece), -1)
            tags[own - start] = own
            yield [piece.tagged(tags).between(EARLIEST, piece.times.item(own[-1] - start))]
        start += len(piece)


def replayed(
    source: Source,
    legs: Iterable[Leg],
    view: View,
    run: Callable[[Carry, Iterable[Readings]], Replay],
) -> Replay:
    """What `run` keeps of one leg or more, and the carry after the last."""
    pending, kept, key = deque[Future[Replay]](), [], source.session.id
    with ThreadPoolExecutor(_THREADS) as threads:
        for leg in legs:
            first, last = leg[0].times.item(0), leg[-1].times.item(-1)
            resume, carry = source.rewind(view, first)
            before = view.readings(key, resume, first - 1) if resume < first else ()
            # A row is judged with the others of its instant.
            end = source.engine.clock.latest(last)
            after = view.readings(key, last + 1, end) if last < end else ()
            pending.append(threads.submit(run, carry, [*before, *leg, *after]))
            if len(pending) > 2 * _THREADS:
                kept += pending.popleft().result().kept
        rest = [future.result() for future in pending]
    return rest[-1]._replace(kept=kept + [part for own in rest for part in own.kept])
