"""The key that a service generates. Beside a SQLite store, it has a file of its own."""

import os
import secrets
import tempfile
from pathlib import Path


def new_key() -> str:
    return secrets.token_urlsafe(32)


def key_file(store: Path) -> Path:
    return store.with_name(f"{store.name}.key")


def read_key(store: Path) -> str | None:
    try:
        return key_file(store).read_text().strip() or None
    except FileNotFoundError:
        return None


def keep_key(store: Path, key: str) -> None:
    """Whole or not at all, and for its owner alone."""
    descriptor, draft = tempfile.mkstemp(".partial", f".{store.name}.key.", store.parent)
    try:
        with os.fdopen(descriptor, "w") as file:
            file.write(f"{key}\n")
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(key_file(store))
    finally:
        Path(draft).unlink(missing_ok=True)
    sync_folder(store.parent)


def sync_folder(folder: Path) -> None:
    """Make the names in it last through a power cut. Windows has no call for that."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
