"""The command's process: its threads, and how it stops."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

_STOPS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


class Misuse(Exception):
    """The arguments are wrong, whatever the files hold."""


class _Stopped(SystemExit):
    """By a signal. As an exit, it has a database driver cancel the query that it waits for."""


def one_thread_each() -> None:
    """Call before NumPy is imported. Workers inherit it.

    Idle threads of these libraries spin, on the cores that readings need. Their number also
    changes how sums are rounded, and a command must give what the service does.
    """
    for threads in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(threads, "1")


@contextmanager
def stoppable() -> Iterator[None]:
    """A signal unwinds what is inside, which takes unfinished files away, and then exits."""

    def stop(number: int, _: object) -> None:
        raise _Stopped(128 + number)

    # Under nohup, or in a script's background, some are meant to be ignored.
    heeded = [number for number in _STOPS if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, stop) for number in heeded}
    try:
        yield
    except _Stopped as stopped:
        if os.isatty(2):
            # Another thread's progress may still be on the line.
            os.write(2, b"\r\x1b[K")
        # An ordinary exit would wait for threads in compiled code, or unload it under them.
        os._exit(stopped.args[0])
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def aside[Result](work: Callable[[], Result]) -> Result:
    """Do work in a thread. Compiled code heeds no signal, so this one stays free for them."""
    outcome: Future[Result] = Future()

    def working() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    (thread := threading.Thread(target=working, daemon=True)).start()
    while thread.is_alive():
        # The signal may go to another thread, and then ends no wait.
        thread.join(0.1)
    return outcome.result()
