"""Work on sessions that no post waits for: learning from long histories, and folding."""

import asyncio
import logging
import math
import time
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from service.errors import Invalid, NotFound, Problem, Unavailable
from service.readings import EARLIEST, LATEST
from service.sessions import learning, retention, timeline
from service.sessions.budget import Budget
from service.sessions.log import Log
from service.sessions.schedule import Plan
from service.sessions.slots import Slot
from service.sessions.snapshot import Snapshot
from service.sessions.timeline import Added, Change

if TYPE_CHECKING:
    from service.sessions.registry import Sessions

TICK = 0.25  # seconds between looks for work that the store lists
_FOLDS_AT_ONCE = 64
# Under load, learning again gets this share of the time, after a burst of this many seconds. Of
# one lesson, no more than the last counts: the rest is the filter's, which needs no GIL.
_SHARE, _BURST, _MOST_CHARGED = 0.04, 0.02, 0.01
_log = logging.getLogger("estimand")


class Upkeep:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._tasks: dict[object, asyncio.Task[None]] = {}
        # One at a time, so that learning never has more than a core.
        self._turn = asyncio.Semaphore()
        self._spent_until = -math.inf
        self.start(("folding",), self._keep_folding())
        self.start(("sweeping",), self._keep_sweeping())

    def start(self, name: object, work: Coroutine[Any, Any, None]) -> None:
        """Run work in the background, until the service stops. Sessions go by their names."""
        self._tasks[name] = asyncio.create_task(work)
        self._tasks[name].add_done_callback(lambda _: self._tasks.pop(name))

    @property
    def backlog(self) -> int:
        """The sessions outside fleets that wait to learn."""
        return sum(isinstance(name, str) for name in self._tasks)

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    @contextmanager
    def charged(self, most: float = _MOST_CHARGED) -> Iterator[None]:
        start = time.monotonic()
        yield
        taken = min(time.monotonic() - start, most)
        debt = min(max(self._spent_until - start, -_BURST / _SHARE), _BURST / _SHARE)
        self._spent_until = start + debt + taken / _SHARE

    @property
    def overspent(self) -> bool:
        return self._sessions.crowded and self._spent_until > time.monotonic()

    def waits_for(self, added: Added) -> bool:
        """Whether a small post waits for learning. Among many others, it may leave it for later."""
        new = added.change.snapshot
        if new.engine.learned is not None and self.overspent:
            return False
        return learning.awaited(new, added.accepted) is not None

    def review(self, snapshot: Snapshot) -> None:
        """Start learning in the background, if it is due. A fleet's is listed in the store."""
        name = snapshot.session.name
        if snapshot.session.fleet is None and name not in self._tasks and learning.due(snapshot):
            self.start(name, self.learn_later(name))

    async def learn_later(self, name: str) -> None:
        try:
            async with self._turn:
                while self.overspent:
                    await asyncio.sleep(_MOST_CHARGED)
                with self.charged():
                    await self._learn(name, None)
        except NotFound:
            pass
        except Problem as problem:
            _log.warning("Session %r could not learn, and will try again: %s", name, problem)

    async def learn_now(self, name: str, span: tuple[int, int]) -> Snapshot:
        for _ in range(5):
            if snapshot := await self._learn(name, span):
                return snapshot
        raise Unavailable("The session's model kept changing while it was learning. Try again.")

    async def _learn(self, name: str, span: tuple[int, int] | None) -> Snapshot | None:
        """Study without holding the session, then catch up. None if that has become pointless."""
        sessions, touched, watched = self._sessions, [LATEST], list[Slot]()

        async def begin(slot: Slot) -> Snapshot:
            old = await sessions.settled(slot)
            watched.append(slot)
            slot.watchers.append(touched)
            return old

        async def adopt(slot: Slot) -> Snapshot | None:
            head = await sessions.settled(slot)
            if head.session.basis != old.session.basis:
                return None
            whole = await sessions.consult_on(
                head, lambda *at: learning.catch_up(found, head, touched[0], *at)
            )
            change = Change(*learning.adopt(*timeline.unchanged(head), whole))
            return await sessions.change(slot, change)

        old = await sessions.turn(name, begin)
        try:
            learners = old.engine.learners
            plan = Plan(learners, afresh=True) if span else learning.due(old)
            if plan is None or not learners:
                return old
            found = await sessions.consult(
                lambda view, budget: learning.study(
                    old, plan, Log(view, old.session.id), budget, span or (EARLIEST, LATEST)
                )
            )
            if not found.taught and span not in (None, (EARLIEST, LATEST)):
                raise Invalid(
                    "That span has too little to learn from: it takes about eight readings that "
                    "differ. Widen ?from= and ?to=."
                )
            return await sessions.turn(name, adopt)
        finally:
            watched[0].watchers[:] = [own for own in watched[0].watchers if own is not touched]

    async def _keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(self._sessions.settings.idle_seconds)
            await self._sessions.slots.sweep()

    async def _keep_folding(self) -> None:
        sessions, more = self._sessions, False
        while True:
            await asyncio.sleep(0 if more and not sessions.crowded else TICK)
            try:
                names = await sessions.glance(
                    lambda view: view.due_to_fold(time.time_ns(), _FOLDS_AT_ONCE)
                )
                more, turns = (
                    len(names) == _FOLDS_AT_ONCE,
                    (sessions.turn(n, self._fold) for n in names),
                )
                for outcome in await asyncio.gather(*turns, return_exceptions=True):
                    if isinstance(outcome, Exception) and not isinstance(outcome, NotFound):
                        raise outcome
            except Exception as error:
                _log.warning("Old readings could not be folded, and stay for now: %s", error)
                await asyncio.sleep(40 * TICK)

    async def _fold(self, slot: Slot) -> None:
        sessions, now = self._sessions, time.time_ns()
        old = await sessions.settled(slot)
        if old.session.due is not None and old.session.due <= now and not slot.watchers:
            budget = Budget(sessions.settings, math.inf)
            change = await sessions.consult_on(
                old, lambda view, _: retention.fold(old, now, view, budget)
            )
            await sessions.change(slot, change)
