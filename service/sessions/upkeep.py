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
from service.sessions.snapshot import Snapshot
from service.sessions.timeline import Added, Change

if TYPE_CHECKING:
    from service.sessions.registry import Sessions

_TICK = 0.25  # seconds between looks for sessions to fold
# Under load, learning again gets this share of the time, after a burst of this many seconds. Of
# one lesson, no more than the last counts: the rest is the filter's, which needs no GIL.
_SHARE, _BURST, _MOST_CHARGED = 0.04, 0.02, 0.01
_log = logging.getLogger("estimand")


class Upkeep:
    def __init__(self, sessions: "Sessions") -> None:
        self._sessions = sessions
        self._tasks: dict[str | None, asyncio.Task[None]] = {}
        # One at a time, so that learning never has more than a core.
        self._turn = asyncio.Semaphore()
        self._spent_until = -math.inf
        self._start(None, self._keep_folding())

    def _start(self, name: str | None, work: Coroutine[Any, Any, None]) -> None:
        self._tasks[name] = asyncio.create_task(work)
        self._tasks[name].add_done_callback(lambda _: self._tasks.pop(name))

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    @contextmanager
    def charged(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        taken = min(time.monotonic() - start, _MOST_CHARGED)
        debt = min(max(self._spent_until - start, -_BURST / _SHARE), _BURST / _SHARE)
        self._spent_until = start + debt + taken / _SHARE

    @property
    def _overspent(self) -> bool:
        return self._sessions.crowded and self._spent_until > time.monotonic()

    def waits_for(self, added: Added) -> bool:
        """Whether a small post waits for learning. Among many others, it may leave it for later."""
        new = added.change.snapshot
        if new.engine.learned is not None and self._overspent:
            return False
        return learning.awaited(new, added.accepted) is not None

    def review(self, snapshot: Snapshot) -> None:
        """Start learning in the background, if it is due."""
        name = snapshot.session.name
        if name not in self._tasks and learning.due(snapshot):
            self._start(name, self._learn_later(name))

    async def _learn_later(self, name: str) -> None:
        try:
            async with self._turn:
                while self._overspent:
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
        sessions = self._sessions
        async with sessions.slot(name) as slot:
            old = await sessions.settled(slot, name)
            learners = old.engine.learners
            plan = Plan(learners, afresh=True) if span else learning.due(old)
            if plan is None or not learners:
                return old
            touched = [LATEST]
            slot.watchers.append(touched)
        try:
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
            async with slot:
                head = await sessions.settled(slot, name)
                if head.session.basis != old.session.basis:
                    return None
                found = await sessions.consult(
                    lambda *at: learning.catch_up(found, head, touched[0], *at)
                )
                change = Change(*learning.adopt(*timeline.unchanged(head), found))
                return await sessions.change(slot, change)
        finally:
            slot.watchers[:] = [other for other in slot.watchers if other is not touched]

    async def _keep_folding(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            try:
                names = self._sessions.due_to_fold(time.time_ns())
                for outcome in await asyncio.gather(
                    *map(self._fold, names), return_exceptions=True
                ):
                    if isinstance(outcome, Exception) and not isinstance(outcome, NotFound):
                        raise outcome
            except Exception as error:
                _log.warning("Old readings could not be folded, and stay for now: %s", error)
                await asyncio.sleep(40 * _TICK)

    async def _fold(self, name: str) -> None:
        sessions, now = self._sessions, time.time_ns()
        async with sessions.slot(name) as slot:
            old = await sessions.settled(slot, name)
            if old.session.due is not None and old.session.due <= now and not slot.watchers:
                budget = Budget(sessions.settings, math.inf)
                change = await sessions.consult(
                    lambda view, _: retention.fold(old, now, view, budget)
                )
                await sessions.change(slot, change)
