"""Storing a large upload a piece at a time, so that a store's only writer serves others between.

Nobody sees the pieces until the request's own commit, which is still all or nothing: blocks belong
to no session, and new sessions are drafts.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import cast

from service.sessions.committer import Committer
from service.store.records import AnyWrite, CrowdWrite, Draft, Parked, StoredBlock, Write

# In bytes: the least that is parked of one session, the least of a request, and a commit's worth.
_SESSION, _REQUEST, _PIECE = 2**15, 2**22, 2**21
# In new sessions: the least that are drafted of a request, and a commit's worth.
_DRAFTED, _DRAFT = 8192, 1024
_RETRY = 5  # seconds


def _size(write: AnyWrite) -> int:
    # Its blocks lie in the span that it drops, and so replace none.
    if not isinstance(write, Write) or write.drop_blocks is None:
        return 0
    return size if (size := sum(block.size for block in write.blocks)) >= _SESSION else 0


def _commits(parked: Sequence[Parked]) -> Iterator[list[AnyWrite]]:
    pieces, size = dict[int, list[StoredBlock]](), 0
    for place, blocks in parked:
        for block in blocks:
            pieces.setdefault(place, []).append(block)
            if (size := size + block.size) >= _PIECE:
                yield [Parked(key, tuple(own)) for key, own in pieces.items()]
                pieces, size = {}, 0
    if pieces:
        yield [Parked(key, tuple(own)) for key, own in pieces.items()]


class _Plan:
    """The commits that go first, the writes of the last, and those that undo the first."""

    def __init__(self, writes: Sequence[AnyWrite]) -> None:
        self.first, self.last, self.undo = list[list[AnyWrite]](), list(writes), list[AnyWrite]()

    def park_blocks(self) -> None:
        sizes, parked = list(map(_size, self.last)), []
        if sum(sizes) < _REQUEST:
            return
        for k, write in enumerate(self.last):
            if sizes[k] and isinstance(write, Write):
                parked.append(Parked(-1 - secrets.randbits(62), write.blocks))
                self.last[k] = write._replace(blocks=(), parked=parked[-1].place)
        self.first += _commits(parked)
        self.undo += [Parked(place, ()) for place, _ in parked]

    def draft_sessions(self) -> None:
        crowds = [(k, own) for k, own in enumerate(self.last) if isinstance(own, CrowdWrite)]
        if sum(len(crowd.created) for _, crowd in crowds) < _DRAFTED:
            return
        for k, crowd in crowds:
            new = len(crowd.created)
            for start in range(0, new, _DRAFT):
                part = crowd.part(start, min(start + _DRAFT, new))
                draft = Draft(crowd.fleet.id, part.ids[0], part.ids[-1])
                self.first.append([draft, part])
                self.last.append(draft._replace(step="publish"))
                self.undo.append(draft._replace(step="drop"))
            self.last[k] = crowd.part(new, len(crowd.ids))


def _clear(committer: Committer, undo: list[AnyWrite]) -> None:
    """Until it works, since drafts hold their names. A start clears whatever is left."""

    def check(failure: Exception | None) -> None:
        if failure is not None:
            asyncio.get_running_loop().call_later(_RETRY, _clear, committer, undo)

    committer.submit(undo, check)


@asynccontextmanager
async def parking[Own: AnyWrite](
    committer: Committer, writes: Sequence[Own]
) -> AsyncIterator[list[Own]]:
    """The writes to commit in place of these."""
    plan = _Plan(writes)
    if committer.near:
        plan.park_blocks()
        plan.draft_sessions()
    try:
        for commit in plan.first:
            await committer.write(commit)
        yield cast(list[Own], plan.last)
    except BaseException:
        if plan.undo:
            _clear(committer, plan.undo)
        raise
