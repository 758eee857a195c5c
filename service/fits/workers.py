"""Where a fit runs: in a thread while it is brief, or else in a process that can be killed."""

import asyncio
import os
import pickle
import subprocess
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from service.errors import Problem, Unavailable
from service.schemas.fits.plan import BENEFIT_OF_DOUBT
from service.sessions.budget import Budget, Overdue
from service.sessions.registry import Sessions

Departure = Callable[[], Awaitable[object]]  # returns when the client has gone

# Work that should take less than this many seconds is tried in a thread, for twice as long.
_BRIEF = 0.1
# One more worker is kept for work under this many seconds, so that long fits never block it.
_SHORT = 1.0
# A worker yields to the service from its first import on.
_START = (
    "import os, sys; hasattr(os, 'nice') and os.nice(19); sys.path[:] = sys.argv[2:]; "
    "from service.fits.worker import main; main()"
)


class _Worker:
    def __init__(self, cache: Path) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, str(cache), *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0 if os.name == "posix" else None,
        )
        self.retirement: asyncio.TimerHandle | None = None

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def call(self, work: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Blocks. A problem is returned, not raised."""
        calls, answers = self._process.stdin, self._process.stdout
        assert calls is not None
        assert answers is not None
        try:
            pickle.dump((work, arguments), calls, pickle.HIGHEST_PROTOCOL)
            calls.flush()
            return pickle.load(answers)
        except OSError, EOFError, pickle.UnpicklingError:
            self.close()
            return Unavailable("The fit's process stopped, perhaps for lack of memory.")

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self.kill()
        with suppress(OSError), self._process:
            pass


class Workers:
    def __init__(self, sessions: Sessions, cache: Path) -> None:
        self._sessions, self._settings, self._cache = sessions, sessions.settings, cache
        # Threads share the interpreter with sensor traffic, so only one fit at a time has one.
        self._thread = asyncio.Lock()
        self._places = asyncio.Semaphore(self._settings.max_workers)
        self._express = asyncio.Semaphore()
        self._idle: list[_Worker] = []

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    async def run[Result](
        self,
        work: Callable[..., Result],
        *arguments: Any,
        seconds: float,
        budget: Budget,
        gone: Departure,
    ) -> Result:
        """Call `work` with the arguments and a budget. `seconds` is an estimate."""
        budget.afford(seconds / BENEFIT_OF_DOUBT)
        if seconds < _BRIEF:
            async with self._thread:
                hurried = Budget(self._settings, min(2 * _BRIEF, budget.left))
                with suppress(Overdue):
                    return await self._sessions.compute(work, *arguments, hurried)
            budget.afford()
        started, places = asyncio.Event(), self._places
        if places.locked() and seconds < _SHORT:
            places = self._express
        call = asyncio.create_task(self._apart(work, (*arguments, budget), places, started))
        departure = asyncio.ensure_future(gone())
        try:
            done, _ = await asyncio.wait(
                (call, departure), timeout=budget.left, return_when=asyncio.FIRST_COMPLETED
            )
        except asyncio.CancelledError:
            raise Unavailable("The service is stopping. Send the fit again shortly.") from None
        finally:
            call.cancel()
            departure.cancel()
        if call in done:
            if isinstance(result := call.result(), Problem):
                raise result
            outcome: Result = result
            return outcome
        if done:
            raise Problem("The client went away before the fit was done.")
        if started.is_set():
            raise budget.overdue()
        beyond = self._settings.beyond("max_workers")
        raise Unavailable(f"The long fits in progress are {beyond}. Try again shortly.")

    async def _apart(
        self,
        work: Callable[..., Any],
        arguments: tuple[Any, ...],
        places: asyncio.Semaphore,
        started: asyncio.Event,
    ) -> Any:
        async with places:
            started.set()
            worker = self._take()
            try:
                result = await asyncio.to_thread(worker.call, work, arguments)
            except BaseException:
                # Its thread then meets the end of the pipe, and clears up.
                worker.kill()
                raise
            self._idle.append(worker)
            loop = asyncio.get_running_loop()
            worker.retirement = loop.call_later(self._settings.idle_seconds, self._retire, worker)
            return result

    def _take(self) -> _Worker:
        while self._idle:
            if (worker := self._idle.pop()).retirement:
                worker.retirement.cancel()
            if worker.alive:
                return worker
            worker.close()
        try:
            return _Worker(self._cache)
        except OSError as error:
            raise Unavailable(f"A process for the fit could not start ({error}).") from None

    def _retire(self, worker: _Worker) -> None:
        if worker in self._idle:
            self._idle.remove(worker)
            worker.close()
