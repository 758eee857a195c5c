"""Making a store from the rows of another, wholly or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from enum import Enum, auto
from pathlib import Path

import apsw
import filelock

from service.errors import CannotStart
from service.store import migrations, postgres
from service.store.keys import keep_key, key_file, read_key, sync_folder
from service.store.link import Link
from service.store.sources import Place, Source
from service.store.sqlite import SqliteLink, owning
from service.store.writing import drop_loose

_NAMED = ("sessions", "models", "fits", "classifiers")  # the other tables belong to rows of these


class Replacing(Enum):
    """Which file may give way to the new one."""

    NOTHING = auto()
    EMPTY = auto()
    ANY_STORE = auto()


def filling(place: Place, source: Source, replacing: Replacing) -> AbstractContextManager[Link]:
    """Empty tables for the source's rows. They become the store when the block ends well."""
    if isinstance(place, Path):
        return _file(place, source, replacing)
    return _database(place.get_secret_value(), source)


def _has_rows(link: Link, version: int) -> bool:
    tables = (name for name in migrations.columns_of(version) if name in _NAMED)
    return any(link.rows(f"SELECT 1 FROM {table} LIMIT 1") for table in tables)


@contextmanager
def _file(given: Path, source: Source, replacing: Replacing) -> Iterator[Link]:
    """It keeps the source's format, so that the release which wrote that can open it."""
    path = given.resolve()
    try:
        with ExitStack() as held:
            if replaces := _check_room(path, replacing):
                held.enter_context(owning(path))
                _check_old(path, replacing)
            elif source.key and read_key(given) not in (None, source.key):
                raise CannotStart(f"{key_file(given)} holds another key. Move it away first.")
            descriptor, name = tempfile.mkstemp(".partial", f".{path.name}.", path.parent)
            held.callback((draft := Path(name)).unlink, missing_ok=True)
            os.close(descriptor)
            with closing(SqliteLink(draft, writes=True)) as link:
                # A draft that fails is thrown away, so it needs no journal.
                link.connection.pragma("journal_mode", "off")
                link.connection.pragma("synchronous", "full")
                link.connection.pragma("fullfsync", True)
                link.run(link.begin_writing)
                migrations.migrate(link.connection, 0, source.format)
                yield link
                link.run("COMMIT")
            # The key goes first, so that the store is never there without it.
            if source.key:
                keep_key(given, source.key)
            if replaces:
                _replace(draft, path)
            else:
                _add(draft, path)
            sync_folder(path.parent)
    except filelock.Timeout:
        raise CannotStart(f"A service is running on {given}. Stop it first.") from None
    except OSError as error:
        raise CannotStart(f"Cannot write {given}: {error.strerror}.") from None


def _check_room(path: Path, replacing: Replacing) -> bool:
    """Whether something is there."""
    if path.is_dir():
        raise CannotStart(f"{path} is a folder. Name a file in it.")
    if not path.exists():
        if (log := Path(f"{path}-wal")).exists() and log.stat().st_size:
            # SQLite would apply it to the new file.
            raise CannotStart(f"{log} is the log of an earlier store. Move it away first.")
        return False
    if replacing is Replacing.NOTHING:
        raise CannotStart(f"{path} exists. Choose another name, or add --force to replace it.")
    return True


def _check_old(path: Path, replacing: Replacing) -> None:
    try:
        with closing(SqliteLink(path)) as link:
            version = migrations.stored_format(link.connection)
            if replacing is Replacing.EMPTY and _has_rows(link, version):
                raise CannotStart(f"{path} already has data. Move it away, or choose another.")
    except apsw.Error as error:
        raise CannotStart(f"{path} cannot be read as a store, so it stays: {error}.") from None


def _replace(draft: Path, path: Path) -> None:
    # This takes the old file's log into it, so that none is left to be applied to the new.
    with closing(SqliteLink(path, writes=True)) as old:
        old.connection.pragma("journal_mode", "delete")
    draft.replace(path)


def _add(draft: Path, path: Path) -> None:
    """Unlike a rename, a link never takes the place of a file that has appeared meanwhile."""
    try:
        path.hardlink_to(draft)
    except OSError:
        # Some file systems have no links.
        _check_room(path, Replacing.NOTHING)
        draft.rename(path)


@contextmanager
def _database(url: str, source: Source) -> Iterator[Link]:
    # The migrations before this only added tables and optional columns, so older rows fit it.
    version = max(source.format, migrations.FIRST_SHARED)
    with postgres.connected(url) as link, link.connection.transaction():
        postgres.reserve(link)
        postgres.require_stopped(link, "A service is running on the destination. Stop it first.")
        if not (found := postgres.stored_format(link)):
            postgres.create_tables(link)
        elif _has_rows(link, found):
            raise CannotStart("The destination already has data. Choose an empty database.")
        elif found > version:
            raise CannotStart("The destination has tables of a later format. Drop them first.")
        postgres.migrate(link, version)
        yield link
        postgres.migrate(link)
        drop_loose(link)
        link.run("UPDATE estimand SET key = coalesce(?1, key)", source.key)
