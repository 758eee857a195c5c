"""Small jobs that arrive together take each of their steps together.

The interpreter is half as fast again when it repeats one step as when it goes through all of a
job's, since the processor then still knows that step's code and branches.
"""

import asyncio
from collections.abc import Generator
from typing import Any

# It yields between steps.
type Job[Result] = Generator[None, None, Result]


class Lockstep:
    def __init__(self) -> None:
        self._waiting: list[tuple[Job[Any], asyncio.Future[Any]]] = []

    def run[Result](self, job: Job[Result]) -> asyncio.Future[Result]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._march)
        self._waiting.append((job, outcome := loop.create_future()))
        return outcome

    def _march(self) -> None:
        jobs, self._waiting = [own for own in self._waiting if not own[1].cancelled()], []
        while jobs:
            taken, jobs = jobs, []
            for own in taken:
                try:
                    next(own[0])
                    jobs.append(own)
                except StopIteration as end:
                    own[1].set_result(end.value)
                except Exception as error:
                    own[1].set_exception(error)
