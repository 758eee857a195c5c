"""Spreading one request's work over the cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

# Work, and whether it is heavy: mostly in kernels, which need no GIL. Threads slow any other down.
type Job[Result] = tuple[Callable[[], Result], bool]


def cores() -> int:
    """Those that this process may use."""
    return os.process_cpu_count() or 1


def spread[Result](jobs: Iterable[Job[Result]], take: Callable[[Result], None]) -> None:
    """Take each job's result in order, in this thread. No job outlives the call.

    A job is asked for only shortly before it starts, while earlier ones run.
    """
    count, pending = cores(), deque[Job[Result]]()
    threads = ThreadPoolExecutor(count, "spread")
    try:
        for work, heavy in jobs:
            pending.append((threads.submit(work).result, True) if heavy else (work, False))
            while pending and (len(pending) > 2 * count or not pending[0][1]):
                take(pending.popleft()[0]())
        while pending:
            take(pending.popleft()[0]())
    finally:
        threads.shutdown(cancel_futures=True)
