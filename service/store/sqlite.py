"""The store on one SQLite file, which one process owns and one connection writes."""

import logging
import queue
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import apsw
import filelock

from service.errors import CannotStart, Unavailable
from service.store.migrations import migrate, stored_format
from service.store.records import FitWrite, Session, Write
from service.store.view import View

_ROWS_A_STATEMENT = 64
_UPDATE = (
    "UPDATE sessions SET version = column2, model = column4, count = column5, dates = column6, "
    "stamped = column7, learned = column8, schedule = column9, folded = column10, due = column11 "
    "FROM ({}) WHERE id = column1 AND version = column12"
)
_PUT_BLOCKS = (
    "INSERT INTO blocks {} ON CONFLICT (session, first) DO UPDATE SET last = excluded.last, "
    "names = excluded.names, data = excluded.data, ids = excluded.ids"
)
_DROP_FIT = "DELETE FROM {} WHERE id = ?; DELETE FROM fit_pieces WHERE fit = ?"
_log = logging.getLogger("estimand")


class Store:
    """`code` names the filters' code. A checkpoint that other code wrote is ignored."""

    def __init__(self, path: Path, code: str) -> None:
        self.path, self._code = path.resolve(), code
        self._readers: queue.SimpleQueue[apsw.Connection] = queue.SimpleQueue()
        try:
            with ExitStack() as opened:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                opened.enter_context(filelock.FileLock(f"{self.path}.lock", 0, thread_local=False))
                self._writer = apsw.Connection(str(self.path), statementcachesize=512)
                opened.callback(self._writer.close)
                self._prepare()
                self._opened = opened.pop_all()
        except filelock.Timeout:
            raise CannotStart(
                f"{self.path} is in use by another Estimand process. "
                "Stop that one, or choose another --store."
            ) from None
        except (apsw.Error, OSError) as error:
            raise CannotStart(f"Cannot open the store {self.path}: {error}.") from None

    def _prepare(self) -> None:
        self._writer.set_busy_timeout(5000)
        version = stored_format(self._writer)
        if self._writer.readonly("main") or self._writer.pragma("journal_mode", "wal") != "wal":
            raise CannotStart(f"{self.path} must be writable, and on a local disk.")
        self._writer.pragma("synchronous", "full")
        self._writer.pragma("fullfsync", True)
        self._writer.pragma("temp_store", "memory")
        self._writer.pragma("cache_size", -32 * 1024)
        # Copying the log into the file stalls a commit, so let it reach 64 MiB first.
        self._writer.pragma("wal_autocheckpoint", 16_384)
        self._writer.pragma("journal_size_limit", 80 * 2**20)
        migrate(self._writer, version)
        # These are of a fit that was never stored whole.
        self._writer.execute(
            "DELETE FROM fit_pieces "
            "WHERE fit NOT IN (SELECT id FROM fits UNION ALL SELECT id FROM classifiers)"
        )
        # From here on, only giving room back after a failure ever waits, and for a reader.
        self._writer.set_busy_timeout(100)

    def close(self) -> None:
        while not self._readers.empty():
            self._readers.get().close()
        self._opened.close()

    @contextmanager
    def view(self) -> Iterator[View]:
        """Any thread may read, and waits for no write."""
        try:
            try:
                connection = self._readers.get_nowait()
            except queue.Empty:
                connection = apsw.Connection(str(self.path), flags=apsw.SQLITE_OPEN_READONLY)
                connection.set_busy_timeout(5000)
            view = View(connection, self._code)
            connection.execute("BEGIN")
            try:
                yield view
            finally:
                view.close()
                connection.execute("ROLLBACK")
                self._readers.put(connection)
        except apsw.Error as error:
            _log.error("The store could not be read: %s", error)
            raise Unavailable(f"The store could not be read ({error}). Try again.") from None

    def stage(self, writes: Sequence[Write | FitWrite]) -> None:
        """Make the changes in memory. Nothing else may write until `commit`."""
        with self._writing():
            self._writer.execute("BEGIN IMMEDIATE")
            self._apply([write for write in writes if isinstance(write, Write)])
            for table, pieces, drop, fit in (own for own in writes if isinstance(own, FitWrite)):
                self._writer.execute(_DROP_FIT.format(table), (drop, drop))
                self._many("INSERT INTO fit_pieces {}", pieces)
                self._many(f"INSERT INTO {table} {{}}", [fit] if fit else [])

    def commit(self) -> None:
        """Put all that is staged on disk with one sync, or none of it."""
        with self._writing():
            self._writer.execute("COMMIT")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            _log.error("The store could not be written: %s", error)
            with suppress(apsw.Error):
                self._writer.execute("ROLLBACK")
            # On a full disk, give back the room that the failed write took in the log.
            with suppress(apsw.Error):
                self._writer.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_PASSIVE)
                self._writer.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
            raise Unavailable(
                f"The store could not be written ({error}). Send the request again shortly."
            ) from None

    def _apply(self, writes: Sequence[Write]) -> None:
        execute = self._writer.execute
        changed: dict[int, tuple[Session, int]] = {}
        for write in writes:
            key = write.session.id
            if write.expected is None:
                self._many("INSERT INTO sessions {}", [write.session])
            else:
                changed[key] = write.session, changed.get(key, (None, write.expected))[1]
            if write.drop_blocks is not None:
                query = "DELETE FROM blocks WHERE session = ? AND first BETWEEN ? AND ?"
                execute(query, (key, *write.drop_blocks))
            if write.drop_checkpoints is not None:
                query = "DELETE FROM checkpoints WHERE session = ? AND through >= ?"
                execute(query, (key, write.drop_checkpoints))
            if write.fold:
                query = "DELETE FROM checkpoints WHERE session = ? AND through <= ?"
                execute(query, (key, write.session.folded))
                execute("REPLACE INTO folds VALUES (?, ?)", (key, write.fold))
            elif write.fold is not None:
                execute("DELETE FROM folds WHERE session = ?", (key,))
        if self._many(_UPDATE, [(*new, old) for new, old in changed.values()]) != len(changed):
            raise apsw.ConstraintError("a session changed underneath this process")
        blocks = {(w.session.id, b.first): (w.session.id, *b) for w in writes for b in w.blocks}
        self._many(_PUT_BLOCKS, list(blocks.values()))
        checkpoints = [(w.session.id, self._code, *c) for w in writes for c in w.checkpoints]
        self._many("INSERT INTO checkpoints {}", checkpoints)
        if receipts := [(w.session.id, *w.receipt) for w in writes if w.receipt]:
            # A few for each new one, so that no commit has a whole day's to clear.
            expired = "SELECT rowid FROM receipts WHERE expires <= ? LIMIT ?"
            execute(
                f"DELETE FROM receipts WHERE rowid IN ({expired})",
                (time.time_ns(), 4 * len(receipts)),
            )
            self._many("REPLACE INTO receipts {}", receipts)
        for key in [write.session.id for write in writes if write.delete]:
            execute("DELETE FROM sessions WHERE id = ?", (key,))
            for table in ("blocks", "checkpoints", "receipts", "folds"):
                execute(f"DELETE FROM {table} WHERE session = ?", (key,))

    def _many(self, statement: str, rows: Sequence[tuple[Any, ...]]) -> int:
        """Many rows to a statement, since each statement hands over the GIL and waits for it."""
        changes = 0
        for start in range(0, len(rows), _ROWS_A_STATEMENT):
            some = rows[start : start + _ROWS_A_STATEMENT]
            places = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
            self._writer.execute(statement.format(f"VALUES {places}"), tuple(chain(*some)))
            changes += self._writer.changes()
        return changes
