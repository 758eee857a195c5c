"""The `estimand` command. Each part imports what it needs, so that none waits for the others'."""

import argparse
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import SecretStr, ValidationError

from service import logs
from service.errors import CannotStart
from service.settings import Settings, place_of

_STORE = "a SQLite file, or a postgresql:// URL"
_COUNTED = ("session", "model", "fit", "classifier")


def _place(text: str) -> object:
    try:
        return place_of(text)
    except ValueError as error:
        # For any other error, argparse would repeat the text, and so a password.
        raise argparse.ArgumentTypeError(error) from None


def _file(text: str) -> Path:
    if "://" in text:
        raise argparse.ArgumentTypeError("give a file. To fill a database, use estimand copy")
    return Path(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="estimand", description="A streaming estimation service.")
    parser.add_argument("--version", action="version", version=version("estimand"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[..., None], summary: str) -> argparse.ArgumentParser:
        own = commands.add_parser(
            name, help=summary, description=run.__doc__, argument_default=argparse.SUPPRESS
        )
        own.set_defaults(run=run)
        return own

    serve = command("serve", _serve, "run the HTTP service")
    serve.add_argument("--host", help="address to listen on (127.0.0.1); any other needs a key")
    serve.add_argument("--port", type=int, help="port to listen on (8000)")
    serve.add_argument("--workers", type=int, metavar="N", help="processes (1); needs PostgreSQL")
    backup = command("backup", _backup, "save a store as a file, while the service runs")
    backup.add_argument("destination", type=_file, metavar="DEST", help="the file to make")
    backup.add_argument("--force", action="store_true", help="replace an earlier backup at DEST")
    copy = command("copy", _copy, "copy a store into an empty one, to move or restore it")
    copy.add_argument("source", type=_place, metavar="SOURCE", help=_STORE)
    copy.add_argument("destination", type=_place, metavar="DEST", help=f"{_STORE}, with no data")
    copy.add_argument("--live", action="store_true", help="copy even if a service runs on SOURCE")
    key = command("key", _key, "print the key that requests need")
    for own in (serve, backup, key):
        own.add_argument("--store", help=f"{_STORE} (ESTIMAND_STORE, or else estimand.db)")
    return parser


def _serve(**options: Any) -> None:
    """Run the HTTP service. Keys and limits are ESTIMAND_* environment variables."""
    settings = Settings(**options)
    if settings.workers > 1 and isinstance(settings.store, Path):
        raise CannotStart(
            "One process owns a SQLite store. For --workers, use --store postgresql://… instead."
        )
    logs.start(settings)
    # Idle threads of these libraries spin, on the cores that readings need. Workers inherit this.
    for threads in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(threads, "1")
    # Arrow would reserve 1 GiB at once, which counts against `ulimit -d`.
    os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "32MiB")
    from service.serving import serve

    serve(settings)


def _backup(destination: Path, force: bool = False, **options: Any) -> None:
    """Save a store of either kind as a SQLite store, as it is at this moment. The service may
    keep running. A generated key is saved beside it, in DEST.key."""
    from service.store.copying import copy_store
    from service.store.destinations import Replacing

    store, replacing = (
        Settings(**options).store,
        Replacing.ANY_STORE if force else Replacing.NOTHING,
    )
    with _copying() as progress:
        counts = copy_store(store, destination, live=True, replacing=replacing, progress=progress)
    print(f"Saved {_listed(counts)} in {destination}.")


def _copy(source: Path | SecretStr, destination: Path | SecretStr, live: bool = False) -> None:
    """Copy a store, with its generated key, wholly or not at all. SOURCE is not changed.
    To keep a password off the command line, put it in PGPASSWORD."""
    from service.store.copying import copy_store

    with _copying() as progress:
        counts = copy_store(source, destination, live=live, progress=progress)
    print(f"Copied {_listed(counts)}.")


def _key(**options: Any) -> None:
    """Print the key that allows everything: ESTIMAND_API_KEY if it is set, or else the one
    that was generated for the store."""
    from service.store.sources import reading

    if (settings := Settings(**options)).api_key:
        print(settings.api_key.get_secret_value())
        return
    with reading(settings.store, live=True) as source:
        if source.key is None:
            raise CannotStart("This store has no key. The service makes one when it needs one.")
        print(source.key)


@contextmanager
def _copying() -> Iterator[Callable[[float], None]]:
    """Yields what shows progress, on a terminal."""
    # Stopping by an exception takes the unfinished copy away.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))

    def show(text: str) -> None:
        if sys.stderr.isatty():
            print(f"{text:<14}\r", end="", file=sys.stderr, flush=True)

    try:
        yield lambda share: show(f"Copying: {share:.0%}")
    finally:
        show("")


def _listed(counts: dict[str, int]) -> str:
    found = [(counts.get(f"{noun}s", 0), noun) for noun in _COUNTED]
    *others, last = (f"{count:,} {noun}{'s' * (count != 1)}" for count, noun in found)
    return f"{', '.join(others)} and {last}"


def main() -> None:
    options = vars(_parser().parse_args())
    try:
        options.pop("run")(**options)
    except ValidationError as error:
        wrong = error.errors()[0]
        sys.exit(f"estimand: setting {wrong['loc'][0]}: {wrong['msg']}.")
    except CannotStart as error:
        sys.exit(f"estimand: {logs.redacted(str(error))}")
    except KeyboardInterrupt:
        sys.exit(130)
