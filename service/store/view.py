"""Reading the store."""

from collections.abc import Iterator
from typing import Any

import apsw

from service.readings import Readings
from service.store.records import (
    Checkpoint,
    Collection,
    FitPart,
    Receipt,
    Session,
    StoredBlock,
    StoredFit,
)

_START_OF_BLOCK = "SELECT max(first) FROM blocks WHERE session = ?1 AND first <= ?2"


class View:
    """The store as it was at one moment, whatever is committed meanwhile."""

    def __init__(self, connection: apsw.Connection, code: str) -> None:
        self._connection, self._code = connection, code
        self._cursors: list[apsw.Cursor] = []

    def close(self) -> None:
        for cursor in self._cursors:
            cursor.close(force=True)

    def _one(self, query: str, *values: Any) -> Any:
        return next(iter(self._connection.execute(query, values).fetchall()), None)

    def session(self, name: str) -> Session | None:
        if (row := self._one("SELECT * FROM sessions WHERE name = ?", name)) is None:
            return None
        session = Session(*row)
        return session if session.dates is None else session._replace(dates=bool(session.dates))

    def catalogue(self, after: str, limit: int | None) -> list[Any]:
        """The name, kind and row count of sessions, by name."""
        query = (
            "SELECT name, model ->> 'kind', count FROM sessions "
            "WHERE name > ? ORDER BY name LIMIT ?"
        )
        return self._connection.execute(query, (after, limit or -1)).fetchall()

    def fit(self, collection: Collection, name: str) -> StoredFit | None:
        row = self._one(f"SELECT * FROM {collection} WHERE name = ?", name)
        return None if row is None else StoredFit(*row)

    def fit_part(self, fit: int, part: FitPart) -> bytes:
        query = "SELECT data FROM fit_pieces WHERE fit = ? AND part = ? ORDER BY start"
        rows: list[Any] = self._connection.execute(query, (fit, part)).fetchall()
        return b"".join([data for (data,) in rows])

    def fits(self, after: str, limit: int | None, collection: Collection = "fits") -> list[Any]:
        """The name, kind and row count of fits or classifiers, by name."""
        query = (
            f"SELECT name, spec ->> 'kind', count FROM {collection} "
            "WHERE name > ? ORDER BY name LIMIT ?"
        )
        return self._connection.execute(query, (after, limit or -1)).fetchall()

    def readings(
        self, session: int, first: int, last: int, backward: bool = False
    ) -> Iterator[Readings]:
        """The rows from `first` to `last` inclusive, a block at a time."""
        cursor: Any = self._connection.execute(
            "SELECT first, last, names, data, ids FROM blocks WHERE session = ?1 "
            f"AND first BETWEEN coalesce(({_START_OF_BLOCK}), ?2) AND ?3 AND last >= ?2 "
            f"ORDER BY first {'DESC' * backward}",
            (session, first, last),
        )
        self._cursors.append(cursor)
        for block in map(StoredBlock._make, cursor):
            rows = block.readings()
            if block.first < first or block.last > last:
                rows = rows.between(first, last)
            if len(rows):
                yield rows

    def whole_blocks(self, session: int, first: int, last: int) -> tuple[int, int]:
        """Widen a span of time until it cuts no block."""
        query = f"SELECT first, last FROM blocks WHERE session = ?1 AND first = ({_START_OF_BLOCK})"
        low, high = self._one(query, session, first), self._one(query, session, last)
        return low[0] if low and low[1] >= first else first, max(last, high[1]) if high else last

    def extent(self, session: int) -> tuple[int, int] | None:
        """The times of the oldest and the newest row."""
        oldest, newest = self._one(
            "SELECT (SELECT min(first) FROM blocks WHERE session = ?1), "
            "(SELECT last FROM blocks WHERE session = ?1 ORDER BY first DESC LIMIT 1)",
            session,
        )
        return None if oldest is None else (oldest, newest)

    def checkpoint_before(self, session: int, time: int) -> Checkpoint | None:
        row = self._one(
            "SELECT through, carry, code FROM checkpoints WHERE session = ? AND through < ? "
            "ORDER BY through DESC LIMIT 1",
            session,
            time,
        )
        return Checkpoint(row[0], row[1]) if row and row[2] == self._code else None

    def next_checkpoint(self, session: int, time: int) -> int | None:
        query = "SELECT min(through) FROM checkpoints WHERE session = ? AND through >= ?"
        through: int | None = self._one(query, session, time)[0]
        return through

    def fold(self, session: int) -> str | None:
        row = self._one("SELECT state FROM folds WHERE session = ?", session)
        return None if row is None else str(row[0])

    def due_to_fold(self, now: int, limit: int) -> list[str]:
        query = "SELECT name FROM sessions WHERE due <= ? ORDER BY due LIMIT ?"
        return [str(name) for (name,) in self._connection.execute(query, (now, limit)).fetchall()]

    def receipt(self, session: int, key: str, now: int) -> Receipt | None:
        row = self._one(
            "SELECT key, request, answer, expires FROM receipts "
            "WHERE session = ? AND key = ? AND expires > ?",
            session,
            key,
            now,
        )
        return None if row is None else Receipt(*row)
