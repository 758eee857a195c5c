"""The `estimand` command."""

import argparse
import gc
import os
import sys
from importlib.metadata import version

import uvicorn
from pydantic import ValidationError

from service import logs
from service.errors import CannotStart
from service.settings import Settings


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="estimand", description="A streaming estimation service.")
    parser.add_argument("--version", action="version", version=version("estimand"))
    serve = parser.add_subparsers(required=True, metavar="COMMAND").add_parser(
        "serve",
        help="run the HTTP service",
        description="Run the HTTP service. Keys and limits are ESTIMAND_* environment variables.",
        argument_default=argparse.SUPPRESS,
    )
    serve.add_argument("--host", help="address to listen on (127.0.0.1); any other needs a key")
    serve.add_argument("--port", type=int, help="port to listen on (8000)")
    serve.add_argument("--store", help="SQLite file that holds the sessions (estimand.db)")
    return parser


def _serve(settings: Settings) -> None:
    logs.start(settings)
    # Idle threads of these libraries spin, on the cores that readings need. Workers inherit this.
    for threads in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(threads, "1")
    # Imported here so that --help does not wait for NumPy, Numba and Polars.
    from service.app import create_app, open_store
    from service.warmup import warm_up

    # A store that cannot be used is refused now, in one line, and not after compiling.
    open_store(settings).close()
    app = create_app(settings)
    warm_up(settings)
    # The libraries' objects live for ever. Scanning them would stall requests, as would
    # scanning, again and again, those of the requests that wait for a commit.
    gc.freeze()
    gc.set_threshold(20_000)
    uvicorn.run(
        app,
        host=settings.host,
        port=settings.port,
        access_log=False,
        log_config=None,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=8,
    )


def main() -> None:
    options = vars(_parser().parse_args())
    try:
        _serve(Settings(**options))
    except ValidationError as error:
        wrong = error.errors()[0]
        sys.exit(f"estimand: setting {wrong['loc'][0]}: {wrong['msg']}.")
    except CannotStart as error:
        sys.exit(f"estimand: {logs.redacted(str(error))}")
    except KeyboardInterrupt:
        sys.exit(130)
