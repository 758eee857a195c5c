"""Taking turns at what others may change too.

The store's version check alone keeps every change right. Claims keep work from being overtaken
again and again: by a queue within a process, and between processes by holding the sessions' rows.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress

from service.errors import Stale
from service.sessions.committer import Committer, Listener
from service.store.base import HOLDERS, Store
from service.tally import Tally

_ATTEMPTS = 12


class Claims:
    def __init__(self, store: Store, tally: Tally) -> None:
        self._store, self._tally, self.listeners = store, tally, set[Listener]()
        self.committer = Committer(store.writer, not store.shared, tally, self.listeners)
        self._queue: dict[asyncio.Event, frozenset[str]] = {}
        self._holders = asyncio.Semaphore(HOLDERS)

    def __len__(self) -> int:
        return len(self._queue)

    async def settle[Result](
        self,
        names: Collection[str],
        work: Callable[[Committer], Awaitable[Result]],
        long: bool = False,
    ) -> Result:
        """In turn for these sessions, do work that reads and commits, until it is not stale."""
        done, own = asyncio.Event(), frozenset(names)
        earlier = [event for event, other in self._queue.items() if not own.isdisjoint(other)]
        self._queue[done] = own
        try:
            for event in earlier:
                await event.wait()
            for attempt in range(_ATTEMPTS):
                with suppress(Stale):
                    if not (self._store.shared and (long or attempt)):
                        return await work(self.committer)
                    async with self._holding(own) as committer:
                        return await work(committer)
            raise Stale
        finally:
            del self._queue[done]
            done.set()

    @asynccontextmanager
    async def _holding(self, names: Collection[str]) -> AsyncIterator[Committer]:
        async with self._holders:
            holder = self._store.holder()
            committer = Committer(holder, False, self._tally, self.listeners)
            try:
                await committer.in_thread(holder.hold, list(names))
                yield committer
            finally:
                await asyncio.shield(committer.close(holder.release))
