"""Reading the store."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import orjson

from service.readings import Readings, join
from service.store.link import Link
from service.store.records import (
    Checkpoint,
    Collection,
    Entry,
    FitPart,
    Receipt,
    Session,
    StoredBlock,
    StoredFit,
    StoredModel,
)

_START_OF_BLOCK = "SELECT max(first) FROM blocks WHERE session = ?1 AND first <= ?2"
_BLOCKS = "SELECT first, last, names, data, ids FROM blocks WHERE session = ?1"
_BEHIND = "followed <> (SELECT version FROM models WHERE id = sessions.fleet)"
_ENTRY = f"{', '.join(Session._fields)}, head, {_BEHIND}"
_OLDEST = "(SELECT min(first) FROM blocks WHERE session = {})"
_NEWEST = "(SELECT last FROM blocks WHERE session = {} ORDER BY first DESC LIMIT 1)"
_NO_LIMIT = 2**62
# Blocks are fetched a few at first, since many readers stop early, and then up to so many bytes.
_FIRST_BLOCKS, _BYTES_A_FETCH = 4, 2**22


ID_RANGE = 2**31  # ids are summed modulo this, so that the sum cannot overflow


class Among(NamedTuple):
    """A fleet's sessions after a name: all of them, or `only` those with these names."""

    fleet: int
    after: str = ""
    only: Sequence[str] | None = None


class Listing(NamedTuple):
    """The names after one, that hold a text."""

    after: str = ""
    limit: int | None = None
    search: str = ""


def _entry(row: Sequence[Any]) -> Entry:
    session = Session._make((*row[:5], None if row[5] is None else bool(row[5]), *row[6:-2]))
    return Entry(session, row[-2], bool(row[-1]))


def _listed(items: Sequence[object]) -> str:
    return orjson.dumps(items).decode()


class View:
    def __init__(self, link: Link, code: str) -> None:
        self._link, self._sessions, self.code = link, link.sessions, code

    def _one(self, query: str, *values: Any) -> Any:
        return next(iter(self._link.rows(query, *values)), None)

    def _joined(self, column: str) -> str:
        """A column's bytes as one value. Each row that is fetched would wait for the GIL."""
        return f"CAST(string_agg({column}, '') AS {self._link.blob})"

    def entry(self, name: str) -> Entry | None:
        row = self._one(f"SELECT {_ENTRY} FROM {self._sessions} WHERE name = ?1", name)
        return None if row is None else _entry(row)

    def _named(self, columns: str) -> str:
        source = f"({self._link.each}) AS j CROSS JOIN {self._sessions}"
        return f"SELECT {columns} FROM {source} WHERE name = j.value"

    def entries(self, names: Sequence[str]) -> dict[int, Entry]:
        """Of those that exist, by place."""
        rows = self._link.rows(self._named(f"j.key, {_ENTRY}"), _listed(names))
        return {row[0]: _entry(row[1:]) for row in rows}

    def heads(self, names: Sequence[str], tag: bytes) -> tuple[list[int], bytes]:
        """The places of the sessions whose heads start with a tag, and those heads in a row."""
        query = self._named(f"string_agg(CAST(j.key AS TEXT), ','), {self._joined('head')}")
        places, heads = self._one(f"{query} AND substr(head, 1, 8) = ?2", _listed(names), tag)
        return orjson.loads(f"[{places or ''}]"), heads or b""

    def _by_id(self, column: str, table: str, condition: str, *values: Any) -> Any:
        query = (
            f"SELECT string_agg(CAST(j.key AS TEXT), ','), {column} FROM ({self._link.each}) AS j "
            f"CROSS JOIN {table} WHERE {condition} = CAST(j.value AS BIGINT)"
        )
        places, found = self._one(query, *values)
        return orjson.loads(f"[{places or ''}]"), found

    def kernels(self, ids: Sequence[int], tag: bytes) -> tuple[list[int], bytes]:
        """As `heads`."""
        condition = "substr(data, 1, 8) = ?2 AND session"
        places, found = self._by_id(self._joined("data"), "kernels", condition, _listed(ids), tag)
        return places, found or b""

    def schedules(self, ids: Sequence[int]) -> dict[int, str]:
        """Of those that have one, by place."""
        column, condition = "string_agg(schedule, '\n')", "schedule IS NOT NULL AND id"
        places, found = self._by_id(column, "sessions", condition, _listed(ids))
        return dict(zip(places, (found or "").split("\n"), strict=False))

    def members(self, fleet: int, after: str, limit: int) -> list[str]:
        query = "SELECT name FROM {} ORDER BY name LIMIT ?3"
        return [name for (name,) in self._among(query, Among(fleet, after), limit)]

    def _among(self, query: str, among: Among, *values: Any) -> list[Any]:
        """In the query, {} is the table and its condition. Its own values start at ?3."""
        source = f"{self._sessions} WHERE"
        if among.only is not None:
            values = *values, _listed(among.only)
            each = self._link.each.replace("?1", f"?{2 + len(values)}")
            source = f"({each}) AS j CROSS JOIN {self._sessions} WHERE name = j.value AND"
        query = query.format(f"{source} fleet = ?1 AND name > ?2")
        return self._link.rows(query, among.fleet, among.after, *values)

    def member_entries(self, among: Among, limit: int) -> list[Entry]:
        query = f"SELECT {_ENTRY} FROM {{}} ORDER BY name LIMIT ?3"
        return list(map(_entry, self._among(query, among, limit)))

    def member_counts(self, among: Among) -> tuple[int, int]:
        """How many they are, and their rows, folded ones included."""
        size, rows = self._among("SELECT count(*), sum(count) FROM {}", among)[0]
        return size, int(rows or 0)

    def member_extent(self, among: Among) -> tuple[int, int] | None:
        """The times of the oldest and the newest row that any of them has."""
        query = f"SELECT min({_OLDEST.format('id')}), max({_NEWEST.format('id')}) FROM {{}}"
        oldest, newest = self._among(query, among)[0]
        return None if oldest is None else (oldest, newest)

    def member_sums(self, fleet: int) -> tuple[int, ...]:
        """Their number, and the sums of their ids and of their versions. Any change moves one."""
        query = f"SELECT count(*), sum(id % {ID_RANGE}), sum(version) FROM {{}}"
        return tuple(int(total or 0) for total in self._among(query, Among(fleet))[0])

    def versions(self, ids: Sequence[int]) -> dict[int, int]:
        """By id, of those that exist and are not behind."""
        column = "string_agg(CAST(version AS TEXT), ',')"
        condition = f"NOT coalesce({_BEHIND}, FALSE) AND id"
        places, found = self._by_id(column, "sessions", condition, _listed(ids))
        return dict(zip((ids[k] for k in places), orjson.loads(f"[{found or ''}]"), strict=True))

    def member_heads(
        self, among: Among, limit: int, tag: bytes, size: int
    ) -> tuple[list[str], bytes]:
        """By name, and so many bytes of each one's head. Those are zeros without the tag."""
        start = (
            "CASE WHEN substr(head, 1, 8) = ?4 THEN substr(head, 1, CAST(?5 AS INT)) ELSE ?6 END"
        )
        query = (
            f"SELECT string_agg(name, '/'), {self._joined('own')} FROM (SELECT name, {start} "
            "AS own FROM {} ORDER BY name LIMIT ?3) AS page"
        )
        names, heads = self._among(query, among, limit, tag, size, bytes(size))[0]
        return (names.split("/"), heads) if names else ([], b"")

    def size_of(self, fleet: int) -> int:
        return int(self._among("SELECT count(*) FROM {}", Among(fleet))[0][0])

    def longest(self, fleet: int) -> int:
        """The most rows that any of its sessions has."""
        return int(self._among("SELECT max(count) FROM {}", Among(fleet))[0][0] or 0)

    def apart_from(self, fleet: StoredModel, limit: int) -> list[str]:
        """Its sessions that have caught up with it, and yet have another model."""
        query = "SELECT name FROM {} AND followed = ?3 AND model <> ?4 ORDER BY name LIMIT ?5"
        found = self._among(query, Among(fleet.id), fleet.version, fleet.model, limit)
        return [name for (name,) in found]

    def model(self, name: str) -> StoredModel | None:
        row = self._one("SELECT * FROM models WHERE name = ?1", name)
        return None if row is None else StoredModel(*row)

    def model_by_id(self, fleet: int | None) -> StoredModel | None:
        row = self._one("SELECT * FROM models WHERE id = ?1", fleet)
        return None if row is None else StoredModel(*row)

    def _catalogue(self, table: str, spec: str, count: str, listing: Listing) -> list[Any]:
        """Names in order, each with its kind and its count."""
        if not listing.search.isprintable():
            return []
        query = (
            f"SELECT name, {self._link.kind.format(spec)}, {count} FROM {table} "
            "WHERE name > ?1 AND lower(name) LIKE ?3 ESCAPE '/' ORDER BY name LIMIT ?2"
        )
        # Both databases lower only ASCII here.
        text = re.sub("[%_/]", r"/\g<0>", listing.search.encode().lower().decode())
        return self._link.rows(query, listing.after, listing.limit or _NO_LIMIT, f"%{text}%")

    def catalogue(self, listing: Listing) -> list[Any]:
        return self._catalogue(self._sessions, "model", "count", listing)

    def models(self, listing: Listing) -> list[Any]:
        members = f"(SELECT count(*) FROM {self._sessions} WHERE fleet = models.id)"
        return self._catalogue("models", "model", members, listing)

    def fits(self, listing: Listing, collection: Collection = "fits") -> list[Any]:
        return self._catalogue(collection, "spec", "count", listing)

    def fit(self, collection: Collection, name: str) -> StoredFit | None:
        row = self._one(f"SELECT * FROM {collection} WHERE name = ?1", name)
        return None if row is None else StoredFit(*row)

    def fit_id(self, collection: Collection, name: str) -> int | None:
        row = self._one(f"SELECT id FROM {collection} WHERE name = ?1", name)
        return None if row is None else int(row[0])

    def fit_part(self, fit: int, part: FitPart) -> bytes:
        query = "SELECT data FROM fit_pieces WHERE fit = ?1 AND part = ?2 ORDER BY start"
        return b"".join([data for (data,) in self._link.rows(query, fit, part)])

    def _blocks(self, session: int, first: int, last: int, backward: bool) -> Iterator[StoredBlock]:
        query = (
            f"{_BLOCKS} AND first BETWEEN coalesce(({_START_OF_BLOCK}), ?2) AND ?3 AND last >= ?2 "
            f"ORDER BY first {'DESC' * backward} LIMIT ?4"
        )
        limit = _FIRST_BLOCKS
        while True:
            blocks = list(
                map(StoredBlock._make, self._link.rows(query, session, first, last, limit))
            )
            yield from blocks
            if len(blocks) < limit:
                return
            first, last = (first, blocks[-1].first - 1) if backward else (blocks[-1].last + 1, last)
            limit = min(4 * limit, 256, _BYTES_A_FETCH // max(b.size for b in blocks) + 1)

    def readings(
        self, session: int, first: int, last: int, backward: bool = False
    ) -> Iterator[Readings]:
        """The rows from `first` to `last` inclusive, a block at a time."""
        for block in self._blocks(session, first, last, backward):
            rows = block.readings()
            if block.first < first or block.last > last:
                rows = rows.between(first, last)
            if len(rows):
                yield rows

    def blocks_at(self, starts: Sequence[tuple[int, int]]) -> dict[int, StoredBlock]:
        """By session, the last block of each to start by its time."""
        key, time = "CAST(substr(j.value, 1, 20) AS BIGINT)", "CAST(substr(j.value, 21) AS BIGINT)"
        query = (
            f"SELECT session, first, last, names, data, ids FROM ({self._link.each}) AS j "
            f"CROSS JOIN blocks WHERE session = {key} "
            f"AND first = ({_START_OF_BLOCK.replace('?1', key).replace('?2', time)})"
        )
        keys = [f"{session:020}{first}" for session, first in starts]
        rows = self._link.rows(query, _listed(keys)) if keys else []
        return {row[0]: StoredBlock(*row[1:]) for row in rows}

    def holding(self, ids: Sequence[int]) -> View:
        """The same view, with the short logs of these sessions fetched in one query."""
        query = (
            f"SELECT session, first, last, names, data, ids FROM ({self._link.each}) AS j "
            "CROSS JOIN blocks WHERE session = CAST(j.value AS BIGINT)"
        )
        logs: dict[int, list[StoredBlock]] = {key: [] for key in ids}
        for row in self._link.rows(query, _listed(ids)) if ids else []:
            logs[row[0]].append(StoredBlock(*row[1:]))
        return _Holding(self._link, self.code, logs)

    def whole_blocks(self, session: int, first: int, last: int) -> tuple[int, int]:
        """Widen a span of time until it cuts no block."""
        query = f"SELECT first, last FROM blocks WHERE session = ?1 AND first = ({_START_OF_BLOCK})"
        low, high = self._one(query, session, first), self._one(query, session, last)
        return low[0] if low and low[1] >= first else first, max(last, high[1]) if high else last

    def extent(self, session: int) -> tuple[int, int] | None:
        """The times of the oldest and the newest row."""
        query = f"SELECT {_OLDEST.format('?1')}, {_NEWEST.format('?1')}"
        oldest, newest = self._one(query, session)
        return None if oldest is None else (oldest, newest)

    def checkpoint_before(self, session: int, time: int) -> Checkpoint | None:
        row = self._one(
            "SELECT through, carry, code FROM checkpoints WHERE session = ?1 AND through < ?2 "
            "ORDER BY through DESC LIMIT 1",
            session,
            time,
        )
        return Checkpoint(row[0], row[1]) if row and row[2] == self.code else None

    def next_checkpoint(self, session: int, time: int) -> int | None:
        query = "SELECT min(through) FROM checkpoints WHERE session = ?1 AND through >= ?2"
        through: int | None = self._one(query, session, time)[0]
        return through

    def fold(self, session: int) -> str | None:
        row = self._one("SELECT state FROM folds WHERE session = ?1", session)
        return None if row is None else str(row[0])

    def due_to_fold(self, now: int, limit: int) -> list[str]:
        query = "SELECT name FROM sessions WHERE due <= ?1 ORDER BY due LIMIT ?2"
        return [str(name) for (name,) in self._link.rows(query, now, limit)]

    def lessons(self, start: int, limit: int) -> list[tuple[int, str]]:
        """The id and name of sessions that have learning to do, from an id on.

        Here and in `due_to_fold` drafts are listed too, since passing over them takes long.
        """
        query = "SELECT id, name FROM sessions WHERE lesson = 1 AND id >= ?1 ORDER BY id LIMIT ?2"
        return self._link.rows(query, start, limit)

    def lesson_count(self) -> int:
        return int(self._one("SELECT count(*) FROM sessions WHERE lesson = 1")[0])

    def receipt(self, owner: int, key: str, now: int) -> Receipt | None:
        row = self._one(
            "SELECT key, request, answer, expires FROM receipts "
            "WHERE session = ?1 AND key = ?2 AND expires > ?3",
            owner,
            key,
            now,
        )
        return None if row is None else Receipt(*row)


class _Holding(View):
    def __init__(self, link: Link, code: str, logs: dict[int, list[StoredBlock]]) -> None:
        super().__init__(link, code)
        self._logs, self._opened = logs, dict[int, Readings]()

    def _log(self, session: int) -> Readings:
        if session not in self._opened:
            self._opened[session] = join([own.readings() for own in sorted(self._logs[session])])
        return self._opened[session]

    def readings(
        self, session: int, first: int, last: int, backward: bool = False
    ) -> Iterator[Readings]:
        if session not in self._logs:
            yield from super().readings(session, first, last, backward)
        elif len(rows := self._log(session).between(first, last)):
            yield rows

    def extent(self, session: int) -> tuple[int, int] | None:
        if session not in self._logs:
            return super().extent(session)
        times = self._log(session).times
        return (times.item(0), times.item(-1)) if len(times) else None

    def checkpoint_before(self, session: int, time: int) -> Checkpoint | None:
        """A short log is sooner replayed from its start."""
        return None if session in self._logs else super().checkpoint_before(session, time)
