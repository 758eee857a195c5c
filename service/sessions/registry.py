"""The sessions in memory, and the order of things: compute, commit, then publish and answer."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import orjson

from service.errors import Conflict, NotFound, Unavailable, shown
from service.sessions import learning, timeline
from service.sessions.budget import Budget, Overdue
from service.sessions.committer import Committer
from service.sessions.engine import Engine, Engines
from service.sessions.posting import Post
from service.sessions.snapshot import Snapshot, Source, missing
from service.sessions.timeline import Added, Change
from service.sessions.upkeep import Upkeep
from service.settings import Settings
from service.store.sqlite import Store
from service.store.view import View

Result = TypeVar("Result")
Commit = asyncio.Future[Exception | None]

# Work under this many seconds stays on the event loop, where it costs less than a thread would.
_QUICK = 20e-6
# A long gap can make one row slow. It then starts again in a thread, after this many seconds.
_PATIENCE = 2e-3
_THREADS = 32
_FOLDS_A_TICK = 64


class Slot:
    """One name. Holding the slot (`async with`) is the turn to change it."""

    __slots__ = ("commit", "head", "lock", "published", "used", "users", "watchers")

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.published: Snapshot | None = None  # on disk, and so fit to be read
        self.head: Snapshot | None = None  # what the next change builds on, perhaps still queued
        self.commit: Commit | None = None  # of the head, while it is queued
        self.users, self.used = 0, True
        # For each study under way, the earliest time whose readings have changed since it began.
        self.watchers: list[list[int]] = []

    async def __aenter__(self) -> "Slot":
        self.users += 1
        self.used = True
        await self.lock.acquire()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.lock.release()
        self.users -= 1


class Sessions:
    def __init__(self, store: Store, settings: Settings) -> None:
        self.settings, self.engines = settings, Engines(settings)
        self._store, self.committer = store, Committer(store)
        self._threads = ThreadPoolExecutor(_THREADS, "compute")
        self._slots: dict[str, Slot] = {}
        self._sweeper = asyncio.create_task(self._sweep())
        self.upkeep = Upkeep(self)

    async def close(self) -> None:
        await self.upkeep.close()
        self._sweeper.cancel()
        await self.committer.close()
        self._threads.shutdown(cancel_futures=True)

    @property
    def crowded(self) -> bool:
        """Whether other changes are on their way to disk."""
        return self.committer.busy

    async def compute(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    async def consult(self, work: Callable[[View, Budget], Result]) -> Result:
        """Do work in a thread, with a view of the store and the limits of a computation."""

        def viewing() -> Result:
            with self._store.view() as view:
                return work(view, Budget(self.settings))

        return await self.compute(viewing)

    async def snapshot(self, name: str) -> Snapshot:
        slot = self._slots.get(name)
        if slot is not None and slot.published is not None:
            slot.used = True
            return slot.published
        async with self.slot(name) as slot:
            return await self.settled(slot, name)

    async def read(self, name: str, work: Callable[[Source, View, Budget], Result]) -> Result:
        """Do work on a session's stored rows, with the model that they had at that moment."""
        await self.snapshot(name)
        return await self.consult(lambda view, budget: work(self._source(name, view), view, budget))

    async def put(self, name: str, engine: Engine, replace: bool) -> tuple[Snapshot, bool]:
        """The session, and whether it is new."""
        async with self.slot(name, creating=True) as slot:
            try:
                old = await self.settled(slot, name)
            except NotFound:
                return await self.change(slot, timeline.create(name, engine)), True
            if old.engine.spec.meaning() == engine.spec.meaning():
                return old, False
            if not replace:
                raise Conflict(
                    f"Session {shown(name)} has another model. Add ?replace=true to keep its "
                    "readings and re-run them under this one."
                )
            replaced = partial(timeline.replace_model, old, engine, time.time_ns())
            return await self._revise(slot, replaced), False

    async def delete(self, name: str) -> None:
        async with self.slot(name) as slot:
            old, write = timeline.unchanged(await self.settled(slot, name))
            await self.change(slot, Change(old, write._replace(delete=True)))

    async def remove(self, name: str, first: int, last: int) -> None:
        async with self.slot(name) as slot:
            old = await self.settled(slot, name)
            await self._revise(slot, partial(timeline.remove, old, first, last))

    async def _revise(self, slot: Slot, work: Callable[[View, Budget], Added]) -> Snapshot:
        added = await self.consult(
            lambda view, budget: timeline.with_learning(work(view, budget), budget)
        )
        self.upkeep.review(new := await self.change(slot, added.change))
        return new

    def due_to_fold(self, now: int) -> list[str]:
        with self._store.view() as view:
            return view.due_to_fold(now, _FOLDS_A_TICK)

    async def post(self, name: str, post: Post) -> bytes:
        """Answer once the rows are on disk. The turn ends earlier, so that posts share a sync."""
        async with self.slot(name) as slot:
            if post.key is not None and (answer := await self._repeated(slot, name, post)):
                return answer
            change, answer = await self._advance(slot, name, post)
            commit = self._submit(slot, change)
        self.upkeep.review(change.snapshot)
        await _outcome(commit)
        return answer

    async def _repeated(self, slot: Slot, name: str, post: Post) -> bytes | None:
        old = await self.settled(slot, name)
        if not post.upload.small:
            return await self.consult(lambda view, _: post.earlier_answer(old, view, self.settings))
        with self._store.view() as view:
            return post.earlier_answer(old, view, self.settings)

    async def _advance(self, slot: Slot, name: str, post: Post) -> tuple[Change, bytes]:
        head, settings = slot.head or await self.settled(slot, name), self.settings
        if post.upload.small:
            intake = post.read(head.engine, settings)
            if len(intake.readings) * head.engine.filter.row_cost < _QUICK and not post.query.rows:
                hurried, added = Budget(settings, _PATIENCE), None
                arrival = post.arrival(intake, head, hurried)
                with suppress(Overdue):
                    added = timeline.append(head, arrival, hurried)
                if added and not self.upkeep.waits_for(added):
                    return post.answered(intake, head, len(arrival.rows), added, settings)
                if added and learning.is_brief(added.change.snapshot):
                    old = await self.settled(slot, name)
                    with self.upkeep.charged(), self._store.view() as view:
                        return post.apply(intake, old, view, Budget(settings))
        else:
            intake = await self.compute(post.read, head.engine, settings)
        old = await self.settled(slot, name)
        return await self.consult(lambda *at: post.apply(intake, old, *at))

    def slot(self, name: str, creating: bool = False) -> Slot:
        slot = self._slots.get(name)
        if slot is None:
            # Asking for names that do not exist must take no memory.
            if not creating:
                with self._store.view() as view:
                    if view.session(name) is None:
                        raise missing(name)
            slot = self._slots[name] = Slot()
        return slot

    def _source(self, name: str, view: View) -> Source:
        if (session := view.session(name)) is None:
            raise missing(name)
        held = (slot := self._slots.get(name)) and slot.published
        if held and held.session.basis == session.basis:
            return Source(session, held.engine)
        learned = orjson.loads(session.learned or "null")
        return Source(session, self.engines.stored(session.model).knowing(learned))

    async def settled(self, slot: Slot, name: str) -> Snapshot:
        """The session once nothing of it is queued, so that the store agrees with it."""
        if slot.commit is not None:
            await asyncio.shield(slot.commit)
        if slot.head is not None:
            return slot.head
        # What is stored opens however long its replay takes.
        budget = Budget(self.settings, math.inf)
        change = await self.consult(
            lambda view, _: timeline.reopen(self._source(name, view), view, budget)
        )
        if change.write.checkpoints:
            # They are only a cache, so the snapshot stands even if the disk is full.
            await asyncio.shield(self._submit(slot, change))
        slot.head = slot.published = change.snapshot
        return change.snapshot

    def _submit(self, slot: Slot, change: Change) -> Commit:
        commit: Commit = asyncio.get_running_loop().create_future()

        def finish(failure: Exception | None) -> None:
            if failure is not None or change.write.delete:
                # A failed commit may or may not have reached the disk. The store decides.
                slot.head = slot.published = None
            else:
                slot.published = change.snapshot
            if slot.commit is commit:
                slot.commit = None
            if not commit.cancelled():
                commit.set_result(failure)

        slot.head, slot.commit = change.snapshot, commit
        for touched in slot.watchers:
            touched[0] = min(touched[0], change.write.touched)
        self.committer.submit(change.write, finish)
        return commit

    async def change(self, slot: Slot, change: Change) -> Snapshot:
        await _outcome(self._submit(slot, change))
        return change.snapshot

    async def _sweep(self) -> None:
        """Let go of sessions that nobody has used since the last sweep."""
        while True:
            await asyncio.sleep(self.settings.idle_seconds)
            for name, slot in list(self._slots.items()):
                if not (slot.used or slot.users or slot.commit or slot.watchers):
                    del self._slots[name]
                slot.used = False


async def _outcome(commit: Commit) -> None:
    if (failure := await commit) is not None:
        raise Unavailable(str(failure))
