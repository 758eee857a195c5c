"""Group commit: whatever is waiting goes to disk together, with one sync and no timer."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from service.errors import Stale, Unavailable
from service.store.base import Writer
from service.store.records import AnyWrite, Write
from service.tally import Tally

# Told, on the event loop, of the error or of None for success.
Outcome = Callable[[Exception | None], None]
Commit = asyncio.Future[Exception | None]
# Told of the writes of each commit, once their requests have been.
Listener = Callable[[Sequence[AnyWrite]], None]
_Request = tuple[Sequence[AnyWrite], Outcome]
_LIGHT_WRITES = 1024


async def committed(commit: Commit) -> None:
    if (failure := await commit) is not None:
        raise Stale if isinstance(failure, Stale) else Unavailable(str(failure))


class Committer:
    """A writer that is `near` is in this process, and stages small writes in microseconds."""

    def __init__(self, writer: Writer, near: bool, tally: Tally, listeners: set[Listener]) -> None:
        self._writer, self.near, self._tally, self._listeners = writer, near, tally, listeners
        self._thread = ThreadPoolExecutor(1, "commit")
        self._waiting: list[_Request] = []
        self._task: asyncio.Task[None] | None = None

    @property
    def busy(self) -> bool:
        return self._task is not None

    def submit(self, writes: Sequence[AnyWrite], outcome: Outcome) -> None:
        """These are stored together or not at all."""
        self._waiting.append((writes, outcome))
        if self._task is None:
            self._task = asyncio.create_task(self._drain())

    async def write(self, writes: Sequence[AnyWrite]) -> None:
        commit: Commit = asyncio.get_running_loop().create_future()
        self.submit(writes, lambda failure: None if commit.done() else commit.set_result(failure))
        await committed(commit)

    async def in_thread(self, work: Callable[..., None], *arguments: Any) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    async def _drain(self) -> None:
        while self._waiting:
            batches, self._waiting = [self._waiting], []
            while batches:
                await self._settle(batches.pop(), batches)
            if self._writer.untidy:
                await self.in_thread(self._writer.tidy)
        self._task = None

    async def _settle(self, batch: list[_Request], later: list[list[_Request]]) -> None:
        """`later` is a stack of the batches that follow."""
        writes, tally = [write for own, _ in batch for write in own], self._tally
        failure: Exception | None = None
        start = time.perf_counter()
        try:
            await self._commit(writes)
            tally.commits, tally.writable = tally.commits + 1, True
        except Stale as error:
            if half := len(batch) // 2:
                # Nothing builds on a write that can be stale, so the others go on without it.
                later += batch[half:], batch[:half]
                return
            failure, tally.conflicts = error, tally.conflicts + 1
        except Exception as error:
            # Writes that are waiting may build on those that failed.
            failure, tally.failures, tally.writable = error, tally.failures + 1, False
            batch = [request for own in (batch, *later[::-1], self._waiting) for request in own]
            later.clear()
            self._waiting = []
        finally:
            tally.commit_seconds += time.perf_counter() - start
        for _, outcome in batch:
            outcome(failure)
        for listener in () if failure else self._listeners:
            listener(writes)

    async def _commit(self, writes: list[AnyWrite]) -> None:
        # A thread and a busy event loop fight over the GIL at every statement, which costs more
        # than small statements do. The wait for the disk is always the thread's.
        few = self.near and len(writes) <= _LIGHT_WRITES
        if few and all(isinstance(write, Write) and write.light for write in writes):
            self._writer.stage(writes)
            await self.in_thread(self._writer.commit)
        else:
            await self.in_thread(self._writer.write, writes)

    async def close(self, last: Callable[[], None] = lambda: None) -> None:
        """Finish what is waiting, and then call `last` in the writer's thread."""
        if self._task is not None:
            await self._task
        await self.in_thread(last)
        self._thread.shutdown(wait=False)
