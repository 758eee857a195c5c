"""A process that does long fits for the service, one at a time, until its input closes."""

import os
import pickle
import queue
import sys
import threading
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from estimators import compiled
from service.errors import Problem
from service.fits import job  # noqa: F401


def _listen(calls: queue.SimpleQueue[Any]) -> None:
    """If the service is killed, its workers stop too, even in the middle of a fit."""
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            calls.put(pickle.load(sys.stdin.buffer))
    os._exit(0)


def _outcome(work: Any, arguments: tuple[Any, ...]) -> Any:
    try:
        return work(*arguments)
    except Problem as problem:
        return problem


def main() -> None:
    # Whatever a library prints must not get among the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    compiled.cache_in(Path(sys.argv[1]))
    calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(calls,), daemon=True).start()
    while True:
        pickle.dump(_outcome(*calls.get()), answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
