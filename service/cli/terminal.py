"""Messages and progress. Both go to standard error, and progress only to a terminal."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

_TICK = 0.2  # seconds
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left"
_SKIPPED = {
    "ignored_rows": "Left out {} row(s) of totals or remarks.",
    "bad_values": "Took {} bad value(s) as not measured.",
    "dropped": "Left out {} incomplete row(s).",
    "expired": "Left out {} row(s) that are older than what the session retains.",
}

# Its own lock is a semaphore between processes, which an abrupt exit would leak.
tqdm.set_lock(_LOCK := threading.RLock())


def say(message: str) -> None:
    tqdm.write(f"estimand: {message}", file=sys.stderr)


def say_skipped(counts: Mapping[str, Any]) -> None:
    for key, message in _SKIPPED.items():
        if counts.get(key):
            say(message.format(f"{counts[key]:,}"))


@contextmanager
def progress(doing: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Yields what any thread may tell of more that is done. With no total, only time is shown."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    # A terminal that does not know its size gives zeros.
    columns, lines = os.get_terminal_size(sys.stderr.fileno())
    form, ended = _BAR if total else "{desc}… {elapsed}", threading.Event()
    bar = tqdm(
        desc=doing,
        total=total,
        bar_format=form,
        leave=False,
        ncols=min(columns or 80, 100) - 1,
        nrows=lines or 24,
    )

    def tick() -> None:
        while not ended.wait(_TICK):
            bar.refresh()

    def advance(more: float) -> None:
        with _LOCK:
            bar.n = min(bar.n + more, total or 0)

    (ticker := threading.Thread(target=tick, daemon=True)).start()
    try:
        yield advance
        bar.refresh()
    finally:
        ended.set()
        ticker.join()
        bar.close()


@contextmanager
def shares(doing: str) -> Iterator[Callable[[float], None]]:
    """The same, for work that tells what share of it is done."""
    done = 0.0

    def reach(share: float) -> None:
        nonlocal done
        advance(share - done)
        done = share

    with progress(doing, 1) as advance:
        yield reach
