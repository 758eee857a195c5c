"""Work on a fleet's sessions that changes no reading: learning, and catching up.

A session is behind if its stored model has been replaced, or if other code wrote its head.
"""

import asyncio
import logging
import math
import time
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from service.cores import Job, spread
from service.errors import Problem, Unavailable
from service.fleets.fleet import Fleet
from service.fleets.singly import is_heavy
from service.sessions import heads, learning
from service.sessions.budget import Budget
from service.sessions.committer import Committer
from service.sessions.log import Log
from service.sessions.registry import Sessions
from service.sessions.timeline import Change
from service.sessions.upkeep import TICK
from service.store.records import Entry, Write
from service.store.view import View

# A round holds this many sessions, and takes no more once it has worked for these seconds.
_ROUND, _SECONDS = 64, 0.025
# While changes wait, work in the background rests this many times as long as it has worked.
_REST = 4
_log = logging.getLogger("estimand")


class _Round(NamedTuple):
    writes: list[Write]
    done: int  # how many of the names it got through
    long: list[str]  # these have too much to learn from while they are held


class Tending:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        sessions.upkeep.start(("teaching",), self._keep_teaching())

    def _work(self, names: Sequence[str], teaches: bool, view: View, budget: Budget) -> _Round:
        end, done = time.monotonic() + _SECONDS, len(names)
        writes, long = list[Write](), list[str]()
        # An engine lasts only while something holds it.
        engines = cache(self._sessions.engines.stored)

        def jobs() -> Iterator[Job[Write | str | None]]:
            nonlocal done
            for place, entry in sorted(view.entries(names).items()):
                if writes and time.monotonic() > end:
                    done = place
                    return
                if (session := entry.session).fleet is not None:
                    engine = engines(session.model)
                    learns = bool(engine.learners) and (teaches or entry.behind)
                    heavy = is_heavy(session.count * engine.filter.row_cost, learns)
                    yield partial(self._tend, entry, teaches, view, budget), heavy

        def take(found: Write | str | None) -> None:
            if isinstance(found, str):
                long.append(found)
            elif found is not None:
                writes.append(found)

        spread(jobs(), take)
        return _Round(writes, done, long)

    def _tend(self, entry: Entry, teaches: bool, view: View, budget: Budget) -> Write | str | None:
        """The session's write, if it needs one; or its name, if it has too much to learn from."""
        loader = self._sessions.loader
        if entry.behind:
            change = loader.caught_up(entry, view)
        elif teaches or heads.current(entry, view.code) is None:
            change = old, write = next(loader.load([entry], view)).change
            if teaches and (plan := learning.due(old)):
                if not learning.is_short(old):
                    return old.session.name
                found = learning.study(old, plan, Log(view, old.session.id), budget)
                change = Change(*learning.adopt(old, write, found))
        else:
            return None
        return heads.sealed(change, view.code, with_kernel=True)

    async def _round(self, names: Sequence[str], teaches: bool) -> _Round:
        sessions, names = self._sessions, names[:_ROUND]

        async def attempt(committer: Committer) -> _Round:
            found = await sessions.consult(lambda *at: self._work(names, teaches, *at))
            if found.writes:
                await committer.write(found.writes)
            return found

        return await sessions.claims.settle(names, attempt, long=True)

    async def teach(self, names: Sequence[str]) -> None:
        """One round, so that a small fleet has learned by the time its post is answered."""
        if names and not self._sessions.upkeep.overspent:
            try:
                with self._sessions.upkeep.charged():
                    await self._round(names, True)
            except Problem as problem:
                _log.warning("Sessions could not learn, and will try again: %s", problem)

    async def catch_up(self, names: Sequence[str], budget: Budget, rests: bool = False) -> None:
        done = 0
        while done < len(names):
            if budget.left < 0:
                raise Unavailable(
                    f"At least {len(names) - done:,} sessions have yet to run again under their "
                    "model, which has been replaced or upgraded. Try again shortly."
                )
            start = time.monotonic()
            done += (await self._round(names[done : done + _ROUND], False)).done
            if rests:
                await self._rest(start)

    async def _rest(self, start: float) -> None:
        if len(self._sessions.claims) or self._sessions.crowded:
            await asyncio.sleep(_REST * min(time.monotonic() - start, 1))

    def follow(self, fleet: Fleet) -> None:
        """Have every session catch up, in the background. Any that is used does so at once."""
        self._sessions.upkeep.start(fleet, self._follow(fleet))

    async def _follow(self, fleet: Fleet) -> None:
        sessions, names = self._sessions, [""]
        try:
            while names := await sessions.glance(
                lambda view: view.members(fleet.stored.id, names[-1], 16 * _ROUND)
            ):
                await self.catch_up(names, Budget(sessions.settings, math.inf), rests=True)
        except Problem as problem:
            _log.warning("Sessions of %r will catch up when they are used: %s", fleet.name, problem)

    async def _keep_teaching(self) -> None:
        after = 0
        while True:
            try:
                after = await self._teach_from(after)
            except Exception as error:
                _log.warning("Sessions could not learn, and will try again: %s", error)
                after += _ROUND
                await asyncio.sleep(8 * TICK)

    async def _teach_from(self, after: int) -> int:
        """One round of the lessons that the store lists. Returns the id to go on from."""
        sessions, start = self._sessions, time.monotonic()
        listed = await sessions.glance(lambda view: view.lessons(after, _ROUND))
        if not listed:
            await asyncio.sleep(TICK)
            return 0
        found = await self._round([name for _, name in listed], True)
        for name in found.long:
            await sessions.upkeep.learn_later(name)
        await self._rest(start)
        return listed[found.done - 1][0] + 1
