"""Choosing the database."""

from pathlib import Path

from pydantic import SecretStr

from service.store.base import Store
from service.store.sqlite import SqliteStore


def open_at(place: Path | SecretStr, code: str) -> Store:
    if isinstance(place, Path):
        return SqliteStore(place, code)
    # Imported here so that a start on SQLite does not wait for the driver.
    from service.store.postgres import PostgresStore

    return PostgresStore(place.get_secret_value(), code)
