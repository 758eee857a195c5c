"""The moment that `at` or `ahead` names, for any route that looks at one."""

import time
from collections.abc import Callable

from estimators.filters.protocol import Carry
from service.errors import Invalid
from service.schemas.queries import StateQuery
from service.sessions import future, past
from service.sessions.budget import Budget
from service.sessions.registry import Sessions
from service.sessions.snapshot import Source


async def at_moment[Result](
    sessions: Sessions,
    name: str,
    query: StateQuery,
    budget: Budget,
    work: Callable[[Source, Carry, Budget], Result],
) -> Result:
    """Do work in a thread, on the carry at that moment: by default, at the newest row."""
    snapshot, now = await sessions.snapshot(name), time.time_ns()
    if query.at is None:
        ahead = "0" if query.ahead is None else query.ahead
        return await sessions.compute(
            lambda: work(snapshot, future.carry_ahead(snapshot, ahead, now, budget), budget)
        )
    if query.ahead is not None:
        raise Invalid("Give at or ahead, not both.")
    at = query.moment("at", query.at, now)
    if at >= snapshot.newest:
        return await sessions.compute(
            lambda: work(snapshot, future.carry_at(snapshot, snapshot.carry, at, budget), budget)
        )
    return await sessions.read(
        name, lambda source, view, _: work(source, past.carry_at(source, at, view, budget), budget)
    )
