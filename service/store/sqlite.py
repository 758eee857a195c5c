"""The store on one SQLite file, which one process owns and one connection writes."""

import threading
import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import apsw
import filelock

from service.errors import CannotStart, Stale
from service.store.base import Pool, Store, Writer
from service.store.link import Link
from service.store.migrations import migrate, stored_format
from service.store.records import AnyWrite, Draft, FitWrite, Parked
from service.store.writing import drop_loose

# Statements take any number of rows up to the first, or else the second, so that few are compiled.
_FEW, _MANY = 64, 512
_READERS = 64
# Copying the log into the file stalls a commit, so it reaches 64 MiB first. At 256 MiB, writes wait
# for the readers, unless one of those has taken more than a few seconds already.
_LOG_PAGES, _TOO_MANY_PAGES, _BRIEF = 16_384, 65_536, 2
_IMPATIENT = 100  # milliseconds


@lru_cache(maxsize=1024)
def _with_values(statement: str, width: int, count: int) -> str:
    return statement.format("VALUES " + ",".join([f"({','.join('?' * width)})"] * count))


class SqliteLink(Link):
    begin_reading, begin_writing = "BEGIN", "BEGIN IMMEDIATE"
    blob, each = "BLOB", "SELECT key, value FROM json_each(?1)"
    kind, unlocked = "{} ->> 'kind'", ""
    # Otherwise it would copy each page that it changes, to be able to undo this one statement.
    update = "UPDATE OR FAIL"
    sessions = (
        "(SELECT * FROM sessions WHERE NOT EXISTS (SELECT 1 FROM drafts) OR id > coalesce("
        "(SELECT last FROM drafts WHERE first <= id ORDER BY first DESC LIMIT 1), -1)) AS sessions"
    )
    alive = True

    def __init__(self, path: Path, writes: bool = False) -> None:
        flags = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE
        self.connection = apsw.Connection(
            str(path), flags if writes else apsw.SQLITE_OPEN_READONLY, statementcachesize=512
        )
        self.connection.set_busy_timeout(5000)
        self._turn = threading.Lock()

    def rows(self, query: str, *values: Any) -> list[Any]:
        with self._turn:
            return self.connection.execute(query, values).fetchall()

    def stream(self, query: str) -> Generator[Any]:
        yield from self.connection.execute(query)

    def run(self, statement: str, *values: Any) -> int:
        self.connection.execute(statement, values)
        return self.connection.changes()

    def many(self, statement: str, types: str, columns: Sequence[Sequence[Any]]) -> int:
        """Many rows to a statement, since each statement hands over the GIL and waits for it."""
        changes, start, count, width = 0, 0, len(columns[0]), len(types)
        while start < count:
            size = _MANY if count - start >= _MANY else min(count - start, _FEW)
            values = [None] * (size * width)
            for place, column in enumerate(columns):
                values[place::width] = column[start : start + size]
            self.connection.execute(_with_values(statement, width, size), values)
            changes, start = changes + self.connection.changes(), start + size
        return changes

    def close(self) -> None:
        self.connection.close()


class _Writer(Writer):
    conflicts = (Stale, apsw.ConstraintError)

    def __init__(self, link: SqliteLink, readers: Pool, code: str) -> None:
        super().__init__(code)
        self._link, self._readers, self._pages, self._too_many = link, readers, 0, _TOO_MANY_PAGES
        self._copied, self._copied_at, self._piecemeal = 0, 0.0, False
        link.connection.set_wal_hook(self._note)

    def _note(self, _: apsw.Connection, __: str, pages: int) -> int:
        self._pages = pages
        return apsw.SQLITE_OK

    def write(self, writes: Sequence[AnyWrite]) -> None:
        super().write(writes)
        # More pieces follow, and copying them all at once would be one long stall.
        self._piecemeal = any(isinstance(write, Draft | Parked | FitWrite) for write in writes)

    @property
    def untidy(self) -> bool:
        return self._piecemeal or self._pages >= _LOG_PAGES

    def tidy(self) -> None:
        self._piecemeal = False
        with suppress(apsw.Error):
            self._empty_log()

    def _begun(self) -> Link:
        self._link.run(self._link.begin_writing)
        return self._link

    def _end(self) -> None:
        self._link.run("COMMIT")

    def _empty_log(self) -> None:
        """The log starts afresh only at a moment when nobody reads, which may never come."""
        connection, pages, self._pages = self._link.connection, self._pages, 0
        _, copied = connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_PASSIVE)
        if copied != self._copied:
            self._copied, self._copied_at = copied, time.monotonic()
        # A reader in another process, such as a backup, shows only by holding the copying up.
        longest = max(self._readers.longest_use(), time.monotonic() - self._copied_at)
        if pages < _TOO_MANY_PAGES:
            self._too_many = _TOO_MANY_PAGES
        elif pages >= self._too_many and longest < _BRIEF:
            self._too_many = pages + _LOG_PAGES
            connection.set_busy_timeout(2000 * _BRIEF)
            try:
                connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_RESTART)
                self._too_many = _TOO_MANY_PAGES
            finally:
                connection.set_busy_timeout(_IMPATIENT)

    def _abandon(self, failed: bool) -> None:
        with suppress(apsw.Error):
            self._link.run("ROLLBACK")
        if failed:
            # On a full disk, give back the room that the failed write took in the log.
            with suppress(apsw.Error):
                self._link.connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_PASSIVE)
                self._link.connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)


def owning(path: Path) -> filelock.BaseFileLock:
    """The lock of the one process that may change a store. It waits for no other."""
    return filelock.FileLock(f"{path.resolve()}.lock", 0, thread_local=False)


class SqliteStore(Store):
    shared = False
    errors = (apsw.Error,)

    def __init__(self, path: Path, code: str) -> None:
        self.path = path.resolve()
        readers = Pool(partial(SqliteLink, self.path), _READERS)
        super().__init__(code, readers, readers)
        try:
            with ExitStack() as opened:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                opened.enter_context(owning(self.path))
                with suppress(FileExistsError):
                    # SQLite gives its log the same mode.
                    self.path.touch(0o600, exist_ok=False)
                link = SqliteLink(self.path, writes=True)
                opened.callback(link.close)
                self._prepare(link)
                self.writer, self._opened = _Writer(link, readers, code), opened.pop_all()
        except filelock.Timeout:
            raise CannotStart(
                f"{self.path} is in use by another Estimand process. "
                "Stop that one, or choose another --store."
            ) from None
        except (apsw.Error, OSError) as error:
            raise CannotStart(f"Cannot open the store {self.path}: {error}.") from None

    def _prepare(self, link: SqliteLink) -> None:
        writer = link.connection
        version = stored_format(writer)
        if writer.readonly("main") or writer.pragma("journal_mode", "wal") != "wal":
            raise CannotStart(f"{self.path} must be writable, and on a local disk.")
        writer.pragma("synchronous", "full")
        writer.pragma("fullfsync", True)
        writer.pragma("foreign_keys", True)
        writer.pragma("temp_store", "memory")
        writer.pragma("cache_size", -32 * 1024)
        writer.pragma("journal_size_limit", 80 * 2**20)
        migrate(writer, version)
        with writer:
            drop_loose(link)
        # From here on, only giving room back ever waits, and for a reader.
        writer.set_busy_timeout(_IMPATIENT)

    def close(self) -> None:
        super().close()
        self._opened.close()
