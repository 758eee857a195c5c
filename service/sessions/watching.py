"""Following what changes, for event streams. Any number of streams share one watch.

A watch keeps only the newest, so a slow reader costs no memory. This process's commits wake it at
once. Those of others are found by polling, since LISTEN and NOTIFY would serialise every commit.
"""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import NamedTuple

import orjson

from service.errors import NotFound, Problem
from service.sessions.registry import Sessions
from service.sessions.snapshot import Snapshot
from service.store.records import AnyWrite, CrowdWrite, ModelWrite, Write

POLL = 0.1  # the least seconds between looks at a shared store
_REST = 4  # after a look, rest this many times as long as it took
_RETRY = 0.5  # seconds after a failure
_LOADS = 4  # sessions that are read from the store at once
_log = logging.getLogger("estimand")


class Pace:
    """Keeps one kind of look to its share of the time."""

    def __init__(self) -> None:
        self._rest = POLL

    def rest_after(self, start: float) -> float:
        # One look that the store held up must not hold up the next as well.
        self._rest = _REST * min(time.monotonic() - start, max(self._rest, POLL))
        return self._rest


class Events(NamedTuple):
    """Of one type, which is None for a state. Each is a line of JSON."""

    lines: bytes
    type: str | None = None


Feed = AsyncGenerator[Events]


class Watch(ABC):
    def __init__(self) -> None:
        self.readers, self.deleted = 0, False
        self.woken, self._news = asyncio.Event(), asyncio.Event()

    @abstractmethod
    async def _look(self) -> None:
        """Wait for a reason to look, and look. Raises `NotFound` once there is nothing to watch."""

    async def run(self) -> None:
        while self.readers and not self.deleted:
            try:
                await self._look()
            except NotFound:
                self.deleted = True
                self._tell()
            except Exception as error:
                # The store has logged its own failures. Streams outlast them.
                if not isinstance(error, Problem):
                    _log.exception("A change could not be read for an event stream")
                await asyncio.sleep(_RETRY)
                self.woken.set()

    def _tell(self) -> None:
        self._news.set()
        self._news = asyncio.Event()

    async def news(self) -> None:
        await self._news.wait()


class Watches[AnyWatch: Watch](ABC):
    """By id. Commits are listened to only while there are any."""

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._watches: dict[int, AnyWatch] = {}

    @abstractmethod
    def _notice(self, writes: Sequence[AnyWrite]) -> None: ...

    @contextmanager
    def _reading(self, key: int, new: Callable[[], AnyWatch]) -> Iterator[AnyWatch]:
        listeners = self._sessions.claims.listeners
        if (watch := self._watches.get(key)) is None:
            watch = self._watches[key] = new()
            self._sessions.upkeep.start(watch, watch.run())
            listeners.add(self._notice)
        watch.readers += 1
        try:
            yield watch
        finally:
            watch.readers -= 1
            if not watch.readers:
                # It is left to end by itself, since it may be in the midst of a commit.
                self._watches.pop(key).woken.set()
            if not self._watches:
                listeners.discard(self._notice)


class _SessionWatch(Watch):
    def __init__(self, sessions: Sessions, first: Snapshot, loads: asyncio.Semaphore) -> None:
        super().__init__()
        self._sessions, self._loads = sessions, loads
        self.session, self.state = first.session, first.state
        # It may have changed since that was read.
        self.woken.set()

    def offer(self, snapshot: Snapshot) -> None:
        if snapshot.session.version > self.session.version:
            self.session, self.state = snapshot.session, snapshot.state
            self._tell()

    async def _look(self) -> None:
        await self.woken.wait()
        async with self._loads:
            self.woken.clear()
            if self.readers:
                snapshot = await self._sessions.snapshot(self.session.name)
                if snapshot.session.id != self.session.id:
                    raise NotFound
                self.offer(snapshot)

    async def feed(self) -> Feed:
        sent = None
        while self.state != sent or not self.deleted:
            if self.state == sent:
                await self.news()
            else:
                yield Events(sent := self.state)
        yield Events(orjson.dumps({"session": self.session.name}), "deleted")


class SessionWatches(Watches[_SessionWatch]):
    def __init__(self, sessions: Sessions) -> None:
        super().__init__(sessions)
        self._loads, self._wanted = asyncio.Semaphore(_LOADS), asyncio.Event()
        if sessions.store.shared:
            sessions.upkeep.start(self, self._keep_polling())

    @asynccontextmanager
    async def follow(self, name: str) -> AsyncIterator[Feed]:
        """The state as it is now, and then whenever it differs."""
        first = await self._sessions.snapshot(name)
        with self._reading(
            first.session.id, lambda: _SessionWatch(self._sessions, first, self._loads)
        ) as watch:
            watch.offer(first)
            self._wanted.set()
            yield watch.feed()

    def _notice(self, writes: Sequence[AnyWrite]) -> None:
        watches = self._watches
        for write in writes:
            keys: Sequence[int] = ()
            if isinstance(write, Write):
                keys = (write.session.id,)
            elif isinstance(write, CrowdWrite):
                keys = write.ids
            elif isinstance(write, ModelWrite):
                keys = [key for key, own in watches.items() if own.session.fleet == write.model.id]
            for key in watches.keys() & keys:
                watches[key].woken.set()

    async def _keep_polling(self) -> None:
        pace = Pace()
        while await self._wanted.wait():
            start = time.monotonic()
            try:
                await self._poll()
            except Problem:
                await asyncio.sleep(_RETRY)
            else:
                await asyncio.sleep(max(POLL, pace.rest_after(start)))
            if not self._watches:
                self._wanted.clear()

    async def _poll(self) -> None:
        watches = self._watches.copy()
        versions = await self._sessions.glance(lambda view: view.versions(list(watches)))
        for key, watch in watches.items():
            if versions.get(key) != watch.session.version:
                watch.woken.set()
