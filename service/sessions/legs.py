"""Replaying a long history on several cores. Its checkpoints let each leg start on its own."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from estimators.filters.protocol import Carry
from service.readings import Readings
from service.sessions.clock import Clock
from service.sessions.engine import Replay
from service.sessions.snapshot import Source
from service.store.view import View

LEG_ROWS = 2**17
# The quarter of the work that holds the GIL leaves no use for more.
_THREADS = min(os.cpu_count() or 1, 4)


def _legs(pieces: Iterable[Readings], clock: Clock) -> Iterator[list[Readings]]:
    """Rows of one instant stay together."""
    leg, rows = list[Readings](), 0
    for piece in pieces:
        if rows >= LEG_ROWS and piece.times.item(0) > clock.latest(leg[-1].times.item(-1)):
            yield leg
            leg, rows = [], 0
        leg.append(piece)
        rows += len(piece)
    yield leg


def in_legs(
    source: Source,
    pieces: Iterable[Readings],
    view: View,
    run: Callable[[Carry, Iterable[Readings]], Replay],
) -> Replay:
    """What `run` keeps of stored rows that follow on from one another. Its carry is the last."""
    pending, kept = deque[Future[Replay]](), []
    with ThreadPoolExecutor(_THREADS) as threads:
        for leg in _legs(pieces, source.engine.clock):
            resume, carry = source.rewind(view, first := leg[0].times.item(0))
            lead = view.readings(source.session.id, resume, first - 1)
            pending.append(threads.submit(run, carry, [*lead, *leg]))
            if len(pending) > _THREADS + 1:
                kept += pending.popleft().result().kept
        rest = [future.result() for future in pending]
    return rest[-1]._replace(kept=kept + [part for own in rest for part in own.kept])
