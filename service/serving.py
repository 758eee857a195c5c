"""Running the service: in this process, or in several workers on one port."""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from service import logs
from service.app import create_app, open_store
from service.errors import CannotStart
from service.settings import Settings
from service.warmup import cache_folder, warm_up
from service.wire import Http

_log = logging.getLogger("estimand")


def serve(settings: Settings) -> None:
    """Returns once it has been told to stop, and has finished the requests in progress."""
    # A store that cannot be used is refused now, in one line, and not after compiling.
    open_store(settings).close()
    if settings.workers == 1:
        uvicorn.run(ready_app(settings), **server_options(settings))
    else:
        _supervise(settings)


def server_options(settings: Settings) -> dict[str, Any]:
    return {
        "host": settings.host,
        "port": settings.port,
        # Left out, it would be taken from WEB_CONCURRENCY.
        "workers": settings.workers,
        "access_log": False,
        "log_config": None,
        "server_header": False,
        "http": Http,
        "ws": "none",
        "timeout_graceful_shutdown": 8,
        # A worker is silent while it loads its libraries, which takes a while on a busy machine.
        "timeout_worker_healthcheck": 60,
    }


def ready_app(settings: Settings, warm: Callable[[Settings], None] = warm_up) -> ASGIApp:
    app = create_app(settings, warm)
    warm(settings)
    # The libraries' objects live for ever. Scanning them would stall requests, as would
    # scanning, again and again, those of the requests that wait for a commit.
    gc.freeze()
    gc.set_threshold(20_000)
    return app


def _supervise(settings: Settings) -> None:
    # The workers then find the kernels compiled.
    warm_up(settings)
    shared = settings.model_copy(update={"cache": cache_folder(settings.cache)})
    # Settings reach the workers through a pipe, so no command line shows the store's URL.
    config = uvicorn.Config(partial(_worker_app, shared), factory=True, **server_options(settings))
    supervisor = Multiprocess(config, [config.bind_socket()])
    supervisor.run()
    if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
        sys.exit(STARTUP_FAILURE)


def _worker_app(settings: Settings) -> ASGIApp:
    logs.start(settings)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        return ready_app(settings)
    except CannotStart as error:
        _log.error("%s", error)
        sys.exit(STARTUP_FAILURE)


def _stop_with_parent() -> None:
    """The workers of a supervisor that was killed would keep the port from the next one."""
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
