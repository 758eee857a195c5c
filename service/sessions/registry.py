"""The order of things for one session: compute, commit, then publish and answer."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import time_ns
from typing import Any

from service.errors import Conflict, NotFound, Stale, shown
from service.readings import EARLIEST
from service.sessions import heads, learning, timeline
from service.sessions.budget import Budget, Overdue
from service.sessions.claims import Claims
from service.sessions.committer import Commit, Committer, committed
from service.sessions.engine import Engine, Engines
from service.sessions.loading import Loaded, Loader, same
from service.sessions.lockstep import Job, Lockstep
from service.sessions.parking import parking
from service.sessions.posting import Post, Posted
from service.sessions.slots import Slot, Slots
from service.sessions.snapshot import Snapshot, Source, missing
from service.sessions.timeline import Added, Change
from service.sessions.upkeep import Upkeep
from service.settings import Settings
from service.store.base import Store
from service.store.records import Entry, Session, StoredModel
from service.store.view import View
from service.tables.intake import Intake
from service.tally import Tally

# Work under this many seconds stays on the event loop, where it costs less than a thread would.
_QUICK = 20e-6
# A long gap can make one row slow. It then starts again in a thread, after this many seconds.
_PATIENCE = 2e-3
_THREADS = 32


def _found(name: str, view: View) -> Entry:
    if (entry := view.entry(name)) is None:
        raise missing(name)
    return entry


class Sessions:
    def __init__(self, store: Store, settings: Settings) -> None:
        self.store, self.settings, self.engines = store, settings, Engines(settings)
        self.tally, self.slots = Tally(), Slots(settings.session_bytes)
        self.claims = Claims(store, self.tally)
        self.loader = Loader(self.engines, self.slots, settings)
        self._threads = ThreadPoolExecutor(_THREADS, "compute")
        # Brief queries have threads of their own, so that they wait for no computation.
        self._glancing = ThreadPoolExecutor(3, "glance") if store.shared else None
        self._lockstep, self.upkeep = Lockstep(), Upkeep(self)

    async def close(self) -> None:
        await self.upkeep.close()
        await self.claims.committer.close()
        for threads in filter(None, (self._threads, self._glancing)):
            threads.shutdown(cancel_futures=True)

    @property
    def crowded(self) -> bool:
        """Whether other changes are on their way to disk."""
        return self.claims.committer.busy or len(self.claims) > 1

    def shares(self, session: Session) -> bool:
        """Whether it may change without its slot: by another process, or with its fleet."""
        return self.store.shared or session.fleet is not None

    async def compute[Result](self, work: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    async def consult[Result](self, work: Callable[[View, Budget], Result]) -> Result:
        """Do work in a thread, with a view of the store and the limits of a computation."""

        def viewing() -> Result:
            with self.store.view() as view:
                return work(view, Budget(self.settings))

        return await self.compute(viewing)

    async def consult_on[Result](
        self, old: Snapshot, work: Callable[[View, Budget], Result]
    ) -> Result:
        """The same, for work that needs the view to agree with a snapshot."""

        def agreeing(view: View, budget: Budget) -> Result:
            if self.shares(old.session) and not same(old.session, view.entry(old.session.name)):
                raise Stale
            return work(view, budget)

        return await self.consult(agreeing)

    async def glance[Result](self, query: Callable[[View], Result]) -> Result:
        """Make one brief query."""

        def glancing() -> Result:
            with self.store.glance() as view:
                return query(view)

        if self._glancing is None:
            return glancing()
        return await asyncio.get_running_loop().run_in_executor(self._glancing, glancing)

    async def snapshot(self, name: str) -> Snapshot:
        """No older than any change that has been answered, by any process."""
        held = self.slots.published(name)
        if held is not None and not self.shares(held.session):
            return held
        entry = await self.glance(partial(_found, name))
        if held is not None and same(held.session, entry) and not entry.behind:
            return held
        if not entry.behind and heads.current(entry, self.store.code) is not None:
            # This waits for no turn, and so for no upload to its fleet.
            new, write = await self.consult(lambda view, _: self._load(name, view))
            if write is None:
                self.remember(new)
                return new
        return await self.turn(name, self.settled)

    def remember(self, snapshot: Snapshot) -> None:
        """Keep a snapshot that is checked against the store before each use."""
        if self.shares(snapshot.session) and (slot := self.slots.get(snapshot.session.name)).idle:
            slot.head = None
            self.slots.publish(slot, snapshot)

    def _load(self, name: str, view: View) -> Loaded:
        if (entry := _found(name, view)).behind:
            return Loaded(*self.loader.caught_up(entry, view))
        return next(self.loader.load([entry], view))

    async def read[Result](
        self, name: str, work: Callable[[Source, View, Budget], Result]
    ) -> Result:
        """Do work on a session's stored rows, with the model that they had at that moment."""
        await self.snapshot(name)
        return await self.consult(
            lambda view, budget: work(self.loader.source(_found(name, view).session), view, budget)
        )

    async def turn[Result](
        self, name: str, work: Callable[[Slot], Awaitable[Result]], long: bool = False
    ) -> Result:
        """Do work that may change a session. It starts again if another process does so first."""
        async with self.slots.get(name) as slot:
            return await self._claimed(slot, work, long)

    async def _claimed[Result](
        self, slot: Slot, work: Callable[[Slot], Awaitable[Result]], long: bool
    ) -> Result:
        async def attempt(committer: Committer) -> Result:
            slot.committer = committer
            if slot.head is not None and self.shares(slot.head.session):
                slot.head = None
            try:
                return await work(slot)
            finally:
                slot.committer = None

        return await self.claims.settle([slot.name], attempt, long)

    async def put(
        self, name: str, engine: Engine, fleet: StoredModel | None, replace: bool
    ) -> tuple[Snapshot, bool]:
        """The session, and whether it is new. With a `fleet`, the engine is that one's."""

        async def putting(slot: Slot) -> tuple[Snapshot, bool]:
            if fleet and not await self.glance(lambda view: view.model_by_id(fleet.id)):
                raise Conflict(f"Model {shown(fleet.name)} has just been deleted.")
            try:
                old = await self.settled(slot)
            except NotFound:
                new = timeline.create(name, engine, fleet, timeline.new_id())
                return await self.change(slot, new), True
            alike = old.engine.spec.meaning() == engine.spec.meaning()
            if alike and old.session.fleet == (fleet and fleet.id):
                return old, False
            if not replace:
                raise Conflict(
                    f"Session {shown(name)} has another model. Add ?replace=true to keep its "
                    "readings and re-run them under this one."
                )
            if alike and (fleet is None or old.session.model == fleet.model):
                return await self.change(slot, timeline.follow(old, fleet)), False
            replaced = partial(timeline.replace_model, old, engine, fleet, time_ns())
            return await self._revise(slot, old, replaced), False

        return await self.turn(name, putting)

    async def delete(self, name: str) -> None:
        async def deleting(slot: Slot) -> None:
            old, write = timeline.unchanged(await self.settled(slot))
            await self.change(slot, Change(old, write._replace(delete=True)))

        await self.turn(name, deleting)

    async def remove(self, name: str, first: int, last: int) -> None:
        async def removing(slot: Slot) -> None:
            old = await self.settled(slot)
            await self._revise(slot, old, partial(timeline.remove, old, first, last))

        await self.turn(name, removing)

    async def _revise(
        self, slot: Slot, old: Snapshot, work: Callable[[View, Budget], Change]
    ) -> Snapshot:
        self.upkeep.review(new := await self.change(slot, await self.consult_on(old, work)))
        return new

    async def post(self, name: str, post: Post) -> bytes:
        """Answer once the rows are on disk.

        If nothing else can change the session, the turn ends earlier, so that posts share a sync.
        """
        async with self.slots.get(name) as slot:
            if slot.head is None or self.shares(slot.head.session):
                return await self._claimed(slot, partial(self._post, post), post.long)
            if post.key is not None and (answer := await self._repeated(slot, post)):
                return answer
            posted = await self._advance(slot, post)
            if len(posted.change.write.blocks) > 1:
                await self.change(slot, posted.change)
                return self._answer(posted)
            commit = self._submit(slot, posted.change)
        await committed(commit)
        return self._answer(posted)

    async def _post(self, post: Post, slot: Slot) -> bytes:
        if post.key is not None and (answer := await self._repeated(slot, post)):
            return answer
        posted = await self._advance(slot, post)
        await self.change(slot, posted.change)
        return self._answer(posted)

    def _answer(self, posted: Posted) -> bytes:
        self.tally.add(posted.counts)
        self.upkeep.review(posted.change.snapshot)
        return posted.answer

    async def _repeated(self, slot: Slot, post: Post) -> bytes | None:
        owner = (await self.settled(slot)).session.id
        if post.upload.small:
            return await self.glance(lambda view: post.earlier_answer(owner, view, self.settings))
        return await self.consult(lambda view, _: post.earlier_answer(owner, view, self.settings))

    async def _advance(self, slot: Slot, post: Post) -> Posted:
        head, settings = slot.head or await self.settled(slot), self.settings
        if post.upload.small:
            intake, added, posted = await self._lockstep.run(self._at_once(post, head))
            # Meanwhile the commit that it builds on may have failed, or learning's time run out.
            if added and posted and slot.head is head and not self.upkeep.waits_for(added):
                return posted
            if added and not self.store.shared and learning.is_brief(added.change.snapshot):
                old = await self.settled(slot)
                with self.upkeep.charged(), self.store.view() as view:
                    return post.apply(intake, old, view, Budget(settings))
        else:
            intake = await self.compute(post.read, head.engine, settings)
        old = await self.settled(slot)
        return await self.consult_on(old, lambda *at: post.apply(intake, old, *at))

    def _at_once(
        self, post: Post, head: Snapshot
    ) -> Job[tuple[Intake, Added | None, Posted | None]]:
        """Take a small post as far as it goes with no store, no learning and no long work."""
        intake = post.read(head.engine, self.settings)
        if len(intake.readings) * head.engine.filter.row_cost >= _QUICK or post.rows:
            return intake, None, None
        yield
        hurried = Budget(self.settings, _PATIENCE)
        arrival = post.arrival(intake, head, hurried)
        try:
            added = timeline.append(head, arrival, hurried)
        except Overdue:
            added = None
        if added is None:
            return intake, None, None
        yield
        return intake, added, post.answered(intake, head, len(arrival.rows), added, self.settings)

    async def settled(self, slot: Slot) -> Snapshot:
        """The session once nothing of it is queued, so that the store agrees with it."""
        if slot.commit is not None:
            await asyncio.shield(slot.commit)
        if slot.head is not None:
            return slot.head
        held = slot.published
        try:
            entry = await self.glance(partial(_found, slot.name))
            if held is not None and same(held.session, entry) and not entry.behind:
                slot.head = held
                return held
            loaded = await self.consult(lambda view, _: self._load(slot.name, view))
        except NotFound:
            self.slots.publish(slot, None)
            raise
        slot.touch(EARLIEST)
        if (write := loaded.write) is not None and write.session.version != write.expected:
            return await self.change(slot, loaded.change)
        if write is not None:
            # It is only a cache, so the snapshot stands even if the disk is full.
            await asyncio.shield(self._submit(slot, loaded.change))
        slot.head = loaded.snapshot
        self.slots.publish(slot, loaded.snapshot)
        return loaded.snapshot

    def _submit(self, slot: Slot, change: Change) -> Commit:
        commit: Commit = asyncio.get_running_loop().create_future()
        snapshot, write = change

        def finish(failure: Exception | None) -> None:
            if failure is not None or write.delete:
                # A failed commit may or may not have reached the disk. The store decides.
                slot.head = None
            self.slots.publish(slot, None if failure or write.delete else snapshot)
            if slot.commit is commit:
                slot.commit = None
            if not commit.cancelled():
                commit.set_result(failure)

        if self.shares(snapshot.session):
            write = heads.sealed(change, self.store.code)
        slot.head, slot.commit = snapshot, commit
        if slot.watchers:
            slot.touch(write.touched)
        (slot.committer or self.claims.committer).submit((write,), finish)
        return commit

    async def change(self, slot: Slot, change: Change) -> Snapshot:
        async with parking(slot.committer or self.claims.committer, [change.write]) as (write,):
            await committed(asyncio.shield(self._submit(slot, Change(change.snapshot, write))))
        return change.snapshot
