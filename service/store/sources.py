"""Reading a whole store from outside its service, without making, migrating or changing it."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import apsw
import filelock
from pydantic import SecretStr

from service.errors import CannotStart
from service.store import migrations, postgres
from service.store.keys import read_key
from service.store.link import Link
from service.store.sqlite import SqliteLink, owning

Place = Path | SecretStr
_IN_USE = (
    "A service is running on the source, and what it takes from now on would be left behind. "
    "Stop it first, or add --live."
)


class Source(NamedTuple):
    link: Link  # which sees the store as it was at one moment
    format: int
    key: str | None
    confirm: Callable[[], None]  # raises if a service that should not be running has started


def reading(place: Place, live: bool) -> AbstractContextManager[Source]:
    """Unless it is `live`, no service may be running on it."""
    if isinstance(place, Path):
        return _file(place, live)
    return _database(place.get_secret_value(), live)


@contextmanager
def _file(path: Path, live: bool) -> Iterator[Source]:
    absent = CannotStart(f"There is no store at {path}.")
    with ExitStack() as opened:
        try:
            if not path.is_file():
                raise absent
            link = opened.enter_context(closing(SqliteLink(path)))
            # Without this, a mistyped source would be left with a lock file beside it.
            migrations.stored_format(link.connection)
            # No service can run on a file that cannot be written, such as a backup's.
            if not live and os.access(path, os.W_OK):
                opened.enter_context(owning(path))
            link.run(link.begin_reading)
            if not (version := migrations.stored_format(link.connection)):
                raise absent
            source = Source(link, version, read_key(path), lambda: None)
        except filelock.Timeout:
            raise CannotStart(_IN_USE) from None
        except (apsw.Error, OSError) as error:
            raise CannotStart(f"Cannot read the store {path}: {error}.") from None
        yield source


@contextmanager
def _database(url: str, live: bool) -> Iterator[Source]:
    def confirm() -> None:
        if not live:
            postgres.require_stopped(link, _IN_USE)

    with postgres.connected(url) as link:
        confirm()
        link.run(link.begin_reading)
        if not (version := postgres.stored_format(link)):
            raise CannotStart("There is no store in that database.")
        yield Source(link, version, postgres.stored_key(link), confirm)
