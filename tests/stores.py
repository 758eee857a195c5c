"""Running a test on both databases. TEST_POSTGRES is the URL of a database that tests may fill."""

import os
import secrets
from contextlib import closing, contextmanager
from pathlib import Path

import apsw
import psycopg
import pytest

from service.settings import place_of
from service.store.copying import copy_store

FORMATS = Path(__file__).parent / "formats"
on_both_stores = pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
on_postgres = pytest.mark.parametrize("store", ["postgres"], indirect=True)


@contextmanager
def new_database():
    """The URL of an empty schema."""
    if not (url := os.environ.get("TEST_POSTGRES")):
        pytest.skip("TEST_POSTGRES is not set")
    schema = f"test_{secrets.token_hex(8)}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
        try:
            yield f"{url}{'&' if '?' in url else '?'}options=-csearch_path%3D{schema}"
        finally:
            connection.execute(f"DROP SCHEMA {schema} CASCADE")


def execute(store, script):
    """Run SQL on a store of either kind, behind the service's back."""
    if isinstance(store, Path):
        with closing(apsw.Connection(str(store))) as connection:
            return connection.execute(script).fetchall()
    with psycopg.connect(store) as connection:
        cursor = connection.execute(script)
        return cursor.fetchall() if cursor.description else []


def copy(source, destination, **options):
    return copy_store(place_of(source), place_of(destination), **options)


def restore(store, folder, *dumps):
    """Fill a store of either kind from frozen SQLite dumps."""
    file = store if isinstance(store, Path) else folder / "frozen.db"
    for dump in dumps:
        execute(file, (FORMATS / dump).read_text())
    if file != store:
        copy(file, store)
