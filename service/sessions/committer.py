"""Group commit: whatever is waiting goes to disk together, with one sync and no timer."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from service.store.records import FitWrite, Write
from service.store.sqlite import Store

# Told, on the event loop, of the error or of None for success.
Outcome = Callable[[Exception | None], None]


class Committer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._thread = ThreadPoolExecutor(1, "commit")
        self._waiting: list[tuple[Write | FitWrite, Outcome]] = []
        self._task: asyncio.Task[None] | None = None

    @property
    def busy(self) -> bool:
        return self._task is not None

    def submit(self, write: Write | FitWrite, outcome: Outcome) -> None:
        self._waiting.append((write, outcome))
        if self._task is None:
            self._task = asyncio.create_task(self._drain())

    async def _drain(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            failure = None
            try:
                await self._commit([write for write, _ in batch])
            except Exception as error:
                # Writes that are waiting may build on those that failed.
                failure, batch, self._waiting = error, batch + self._waiting, []
            for _, outcome in batch:
                outcome(failure)
        self._task = None

    async def _commit(self, writes: list[Write | FitWrite]) -> None:
        loop = asyncio.get_running_loop()
        # A thread and a busy event loop fight over the GIL at every statement, which costs more
        # than small statements do. The wait for the disk is always the thread's.
        if all(write.light for write in writes):
            self._store.stage(writes)
        else:
            await loop.run_in_executor(self._thread, self._store.stage, writes)
        await loop.run_in_executor(self._thread, self._store.commit)

    async def close(self) -> None:
        if self._task is not None:
            await self._task
        self._thread.shutdown()
