"""Storing a large upload a piece at a time, so that a store's only writer serves others between.

The pieces belong to no session until the request's own commit, which is still all or nothing.
"""

import secrets
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar

from service.sessions.committer import Committer
from service.store.records import AnyWrite, Parked, StoredBlock, Write

Own = TypeVar("Own", Write, AnyWrite)
# In bytes: the least that is parked of one session, the least of a request, and a commit's worth.
_SESSION, _REQUEST, _PIECE = 2**15, 2**22, 2**21


def _size(write: AnyWrite) -> int:
    # Its blocks lie in the span that it drops, and so replace none.
    if not isinstance(write, Write) or write.drop_blocks is None:
        return 0
    return size if (size := sum(block.size for block in write.blocks)) >= _SESSION else 0


def _commits(parked: Sequence[Parked]) -> Iterator[list[Parked]]:
    pieces, size = dict[int, list[StoredBlock]](), 0
    for place, blocks in parked:
        for block in blocks:
            pieces.setdefault(place, []).append(block)
            if (size := size + block.size) >= _PIECE:
                yield [Parked(key, tuple(own)) for key, own in pieces.items()]
                pieces, size = {}, 0
    yield [Parked(key, tuple(own)) for key, own in pieces.items()]


@asynccontextmanager
async def parking(committer: Committer, writes: Sequence[Own]) -> AsyncIterator[list[Own]]:
    """The writes to commit in place of these."""
    sizes, rest, parked = list(map(_size, writes)), list(writes), []
    if committer.near and sum(sizes) >= _REQUEST:
        for k, write in enumerate(writes):
            if sizes[k] and isinstance(write, Write):
                parked.append(Parked(-1 - secrets.randbits(62), write.blocks))
                rest[k] = write._replace(blocks=(), parked=parked[-1].place)
    try:
        for commit in _commits(parked) if parked else ():
            await committer.write(commit)
        yield rest
    except Exception:
        if parked:
            committer.submit([Parked(place, ()) for place, _ in parked], lambda _: None)
        raise
