"""Work that changes nothing stops when its client leaves."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fastapi import Request
from starlette.types import Receive

from service.routes.bodies import sessions_of
from service.sessions.budget import Budget, Overdue
from service.sessions.snapshot import Source
from service.store.view import View


async def hung_up(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class _Attended(Budget):
    def __init__(self, request: Request) -> None:
        super().__init__(sessions_of(request).settings)
        self.leaving = asyncio.create_task(hung_up(request.receive))

    @property
    def left(self) -> float:
        return -math.inf if self.leaving.done() else super().left

    def overdue(self) -> Overdue:
        if self.leaving.done():
            return Overdue("The client went away before the answer was ready.")
        return super().overdue()


@contextmanager
def attended(request: Request) -> Iterator[Budget]:
    """A budget that also runs out when the client leaves. Read any body first."""
    budget = _Attended(request)
    try:
        yield budget
    finally:
        budget.leaving.cancel()


async def read_stored[Result](
    request: Request, name: str, work: Callable[[Source, View, Budget], Result]
) -> Result:
    """Do work on a session's stored rows, for as long as the client waits."""
    with attended(request) as budget:
        return await sessions_of(request).read(
            name, lambda source, view, _: work(source, view, budget)
        )
