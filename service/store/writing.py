"""The statements that change the store. Those that check a version go first."""

import time
from collections.abc import Sequence
from functools import cache
from typing import Any

from service.errors import Stale
from service.store.link import Link
from service.store.records import (
    AnyWrite,
    CrowdWrite,
    Draft,
    FitWrite,
    FleetReceipt,
    ModelWrite,
    Parked,
    Session,
    Write,
)

Columns = dict[str, Sequence[Any]]
# A session's columns with their types, in the order of its fields; and then a write's.
_COLUMNS = dict(zip((*Session._fields, "lesson", "head"), "iittiiittiiiiib", strict=True))
_KEPT = ("id", "name")
_KEPT_BY_APPENDS = (*_KEPT, "model", "folded", "fleet", "followed")
# An append may fill these, but never empties them.
_FILLED = ("stamped", "learned", "schedule", "due")
_PUT_BLOCKS = (
    "INSERT INTO blocks {} ON CONFLICT (session, first) DO UPDATE SET last = excluded.last, "
    "names = excluded.names, data = excluded.data, ids = excluded.ids"
)
# A block has its times first, and then its values.
_EXTEND_BLOCKS = (
    "INSERT INTO blocks (session, first, last, names, data) {{}} "
    "ON CONFLICT (session, first) DO UPDATE SET last = excluded.last, data = CAST("
    "substr(blocks.data, 1, length(blocks.data) / {width}) || "
    "substr(excluded.data, 1, length(excluded.data) / {width}) || "
    "substr(blocks.data, length(blocks.data) / {width} + 1) || "
    "substr(excluded.data, length(excluded.data) / {width} + 1) AS {blob})"
)
# SQLite writes only the bytes that differ, since each row keeps its size.
_UNPARK = "UPDATE blocks SET session = column1 FROM ({}) AS v WHERE session = column2"
_DROP_SPANS = (
    "DELETE FROM {table} WHERE (session, {time}) IN (SELECT session, {time} FROM ({{}}) AS v "
    "CROSS JOIN {table} WHERE session = column1 AND {time} BETWEEN column2 AND column3)"
)
_DROP_ALL = "DELETE FROM {table} WHERE {key} IN (SELECT column1 FROM ({{}}) AS v)"
_PUT_CHECKPOINTS = (
    "INSERT INTO checkpoints {} ON CONFLICT (session, through) "
    "DO UPDATE SET code = excluded.code, carry = excluded.carry"
)
_PUT_ONE = "INSERT INTO {table} {{}} ON CONFLICT (session) DO UPDATE SET {key} = excluded.{key}"
_PUT_RECEIPTS = (
    "INSERT INTO receipts {} ON CONFLICT (session, key) DO UPDATE "
    "SET request = excluded.request, answer = excluded.answer, expires = excluded.expires"
)
_ENDS = -(2**63), 2**63 - 1


def apply(link: Link, writes: Sequence[AnyWrite], code: str) -> None:
    own = [write for write in writes if isinstance(write, Write)]
    others = [w for w in writes if not isinstance(w, Write)] if len(own) < len(writes) else []
    receipts = {(w.session.id, w.receipt.key): w.receipt[1:] for w in own if w.receipt}
    _sessions(link, own)
    for write in others:
        if isinstance(write, CrowdWrite):
            _crowd(link, write, code)
        elif isinstance(write, Draft):
            _draft(link, write)
        elif isinstance(write, Parked):
            _each(link, _PUT_BLOCKS, "iiitbt", [(write.place, *own) for own in write.blocks])
        elif isinstance(write, ModelWrite):
            _model(link, write)
        elif isinstance(write, FleetReceipt):
            receipts[write.fleet, write.receipt.key] = write.receipt[1:]
        else:
            _fit(link, write)
    _drops(link, own)
    _logs(link, own, code)
    # Only now, since a request that was given up may have its own write in this commit.
    if unwanted := [(w.place,) for w in others if isinstance(w, Parked) and not w.blocks]:
        _each(link, _DROP_ALL.format(table="blocks", key="session"), "i", unwanted)
    if receipts:
        # A few for each new one, so that no commit has a whole day's to clear.
        expired = "SELECT session, key FROM receipts WHERE expires <= ?1 ORDER BY expires LIMIT ?2"
        purge = f"DELETE FROM receipts WHERE (session, key) IN ({expired} {link.unlocked})"
        link.run(purge, time.time_ns(), 4 * len(receipts))
        _each(link, _PUT_RECEIPTS, "itbbi", [key + rest for key, rest in receipts.items()])
    if gone := [(write.session.id,) for write in own if write.delete]:
        _each(link, _DROP_ALL.format(table="sessions", key="id"), "i", gone)
        for table in ("blocks", "checkpoints", "receipts", "folds", "kernels"):
            _each(link, _DROP_ALL.format(table=table, key="session"), "i", gone)


def drop_loose(link: Link) -> None:
    """Delete the pieces of any upload or fit that was never stored whole."""
    link.run("DELETE FROM blocks WHERE session < 0")
    for first, last in link.rows("SELECT first, last FROM drafts"):
        _drop_draft(link, first, last)
    stored = "SELECT id FROM fits UNION ALL SELECT id FROM classifiers"
    link.run(f"DELETE FROM fit_pieces WHERE fit NOT IN ({stored})")


def _each(link: Link, statement: str, types: str, rows: Sequence[tuple[Any, ...]]) -> int:
    return link.many(statement, types, list(zip(*rows, strict=True))) if rows else 0


def _check(changed: int, expected: int) -> None:
    if changed != expected:
        raise Stale


def _insert(link: Link, columns: Columns) -> None:
    types = "".join(map(_COLUMNS.__getitem__, columns))
    link.many(f"INSERT INTO sessions ({', '.join(columns)}) {{}}", types, list(columns.values()))


@cache
def _updating(verb: str, names: tuple[str, ...], appends: bool) -> tuple[str, str]:
    given = {name: f"column{place}" for place, name in enumerate(names, 3)}
    if appends and "due" in given:
        given["due"] = f"coalesce(due, {given['due']})"
    changes = ", ".join(map(" = ".join, given.items()))
    statement = (
        f"{verb} sessions SET {changes} FROM ({{}}) AS v WHERE id = column1 AND version = column2"
    )
    return statement, "ii" + "".join(map(_COLUMNS.__getitem__, names))


def _update(link: Link, expected: Sequence[int], columns: Columns, appends: bool) -> None:
    """Each column that is named costs time, and most of all one that has an index."""
    kept = (*_KEPT_BY_APPENDS, *(n for n in _FILLED if not any(columns.get(n, ()))))
    given = {name: own for name, own in columns.items() if name not in (kept if appends else _KEPT)}
    statement = _updating(link.update, tuple(given), appends)
    _check(link.many(*statement, [columns["id"], expected, *given.values()]), len(expected))


def _columns(writes: Sequence[Write]) -> Columns:
    sessions = zip(*[write.session for write in writes], strict=True)
    columns: Columns = dict(zip(Session._fields, sessions, strict=True))
    columns["dates"] = [None if own is None else +own for own in columns["dates"]]
    columns["head"] = [write.head for write in writes]
    columns["lesson"] = [+write.lesson for write in writes]
    return columns


def _sessions(link: Link, writes: Sequence[Write]) -> None:
    new, last, expected, appends = [], dict[int, Write](), dict[int, int](), True
    for write in writes:
        if write.expected is None:
            new.append(write)
        else:
            # Of several that build on one another, the first knows the stored version.
            expected.setdefault(key := write.session.id, write.expected)
            last[key], appends = write, appends and write.appends
    if new:
        _insert(link, _columns(new))
    if last:
        columns = _columns(list(last.values()))
        if appends and not any(columns["fleet"]):
            del columns["lesson"]
        _update(link, list(expected.values()), columns, appends)


def _drops(link: Link, writes: Sequence[Write]) -> None:
    blocks = [(w.session.id, *w.drop_blocks) for w in writes if w.drop_blocks is not None]
    points: list[tuple[Any, ...]] = [
        (w.session.id, w.drop_checkpoints, _ENDS[1])
        for w in writes
        if w.drop_checkpoints is not None
    ]
    if folds := [write for write in writes if write.fold is not None]:
        points += [(w.session.id, _ENDS[0], w.session.folded) for w in folds if w.fold]
        kept = [(w.session.id, w.fold) for w in folds if w.fold]
        _each(link, _PUT_ONE.format(table="folds", key="state"), "it", kept)
        dropped = [(w.session.id,) for w in folds if not w.fold]
        _each(link, _DROP_ALL.format(table="folds", key="session"), "i", dropped)
    if blocks or points:
        _each(link, _DROP_SPANS.format(table="blocks", time="first"), "iii", blocks)
        _each(link, _DROP_SPANS.format(table="checkpoints", time="through"), "iii", points)


def _logs(link: Link, writes: Sequence[Write], code: str) -> None:
    blocks = {(w.session.id, b.first): (w.session.id, *b) for w in writes for b in w.blocks}
    _each(link, _PUT_BLOCKS, "iiitbt", list(blocks.values()))
    if parked := [(w.session.id, w.parked) for w in writes if w.parked]:
        _each(link, _UNPARK, "ii", parked)
    points = [(w.session.id, code, *point) for w in writes for point in w.checkpoints]
    _each(link, _PUT_CHECKPOINTS, "itib", points)
    if kernels := {w.session.id: w.kernel for w in writes if w.kernel}:
        _each(link, _PUT_ONE.format(table="kernels", key="data"), "ib", list(kernels.items()))


def _crowd(link: Link, write: CrowdWrite, code: str) -> None:
    new, count, fleet = len(write.created), len(write.ids), write.fleet
    columns: Columns = {
        "id": write.ids,
        "version": write.versions,
        "count": write.counts,
        "dates": write.dates,
        "stamped": write.stamped,
        "lesson": write.lessons,
        "head": write.heads,
        "due": [write.due] * count,
    }
    if new:
        alike = {"model": fleet.model, "fleet": fleet.id, "followed": fleet.version}
        created = {name: own[:new] for name, own in columns.items()} | {"name": write.created}
        _insert(link, created | {name: [value] * new for name, value in alike.items()})
    if new < count:
        expected = [version - 1 for version in write.versions[new:]]
        if not any(write.lessons):
            # A crowd only ever sets it.
            del columns["lesson"]
        _update(link, expected, {name: own[new:] for name, own in columns.items()}, True)
    extend = _EXTEND_BLOCKS.format(width=write.width + 1, blob=link.blob)
    names_each = [write.names] * count
    link.many(extend, "iiitb", [write.ids, write.firsts, write.lasts, names_each, write.data])
    _each(link, _PUT_CHECKPOINTS, "itib", [(key, code, *own) for key, own in write.checkpoints])


def _draft(link: Link, write: Draft) -> None:
    if write.step == "open":
        link.run("INSERT INTO drafts VALUES (?1, ?2)", write.first, write.last)
    elif write.step == "publish":
        _check(link.run("DELETE FROM drafts WHERE first = ?1", write.first), 1)
    # After a commit whose outcome is unknown, it may be published already.
    elif link.rows("SELECT 1 FROM drafts WHERE first = ?1", write.first):
        _drop_draft(link, write.first, write.last)


def _drop_draft(link: Link, first: int, last: int) -> None:
    for table, key in (("blocks", "session"), ("sessions", "id"), ("drafts", "first")):
        link.run(f"DELETE FROM {table} WHERE {key} BETWEEN ?1 AND ?2", first, last)


def _model(link: Link, write: ModelWrite) -> None:
    key, version, _, model, keys = write.model
    if write.expected is None:
        _each(link, "INSERT INTO models {}", "iittt", [write.model])
    elif write.delete:
        _check(link.run("DELETE FROM models WHERE id = ?1 AND version = ?2", key, version), 1)
        link.run("DELETE FROM receipts WHERE session = ?1", key)
    else:
        update = (
            "UPDATE models SET version = ?2, model = ?3, keys = ?4 WHERE id = ?1 AND version = ?5"
        )
        _check(link.run(update, key, version, model, keys, write.expected), 1)


def _fit(link: Link, write: FitWrite) -> None:
    if write.drop is not None:
        _check(link.run(f"DELETE FROM {write.collection} WHERE id = ?1", write.drop), 1)
        link.run("DELETE FROM fit_pieces WHERE fit = ?1", write.drop)
    _each(link, f"INSERT INTO {write.collection} {{}}", "itibt", [write.fit] if write.fit else [])
    _each(link, "INSERT INTO fit_pieces {}", "itib", write.pieces)
