"""The commands on a store: `serve`, `backup`, `copy` and `key`."""

import os
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from service import logs
from service.cli.process import Misuse, one_thread_each, stoppable
from service.cli.terminal import shares
from service.errors import CannotStart
from service.settings import Settings

_COUNTED = ("session", "model", "fit", "classifier")


def serve_command(demo: bool = False, **options: Any) -> None:
    if demo and options.keys() & {"store", "workers"}:
        raise Misuse("--demo has a throwaway store of its own. Leave out --store and --workers")
    settings = Settings(**options)
    if settings.workers > 1 and isinstance(settings.store, Path) and not demo:
        raise CannotStart(
            "One process owns a SQLite store. For --workers, use --store postgresql://… instead."
        )
    logs.start(settings)
    one_thread_each()
    # Arrow would reserve 1 GiB at once, which counts against `ulimit -d`.
    os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "32MiB")
    if demo:
        from service.demo.running import serve_demo as serve
    else:
        from service.serving import serve

    serve(settings)


def backup_command(destination: Path, force: bool = False, **options: Any) -> None:
    from service.store.copying import copy_store
    from service.store.destinations import Replacing

    store, replacing = (
        Settings(**options).store,
        Replacing.ANY_STORE if force else Replacing.NOTHING,
    )
    with stoppable(), shares("Copying") as progress:
        counts = copy_store(store, destination, live=True, replacing=replacing, progress=progress)
    print(f"Saved {_listed(counts)} in {destination}.")


def copy_command(
    source: Path | SecretStr, destination: Path | SecretStr, live: bool = False
) -> None:
    from service.store.copying import copy_store

    with stoppable(), shares("Copying") as progress:
        counts = copy_store(source, destination, live=live, progress=progress)
    print(f"Copied {_listed(counts)}.")


def key_command(**options: Any) -> None:
    from service.store.sources import reading

    if (settings := Settings(**options)).api_key:
        print(settings.api_key.get_secret_value())
        return
    with reading(settings.store, live=True) as source:
        if source.key is None:
            raise CannotStart("This store has no key. The service makes one when it needs one.")
        print(source.key)


def _listed(counts: dict[str, int]) -> str:
    found = [(counts.get(f"{noun}s", 0), noun) for noun in _COUNTED]
    *others, last = (f"{count:,} {noun}{'s' * (count != 1)}" for count, noun in found)
    return f"{', '.join(others)} and {last}"
