"""The store on PostgreSQL, which any number of processes share."""

import secrets
import selectors
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any

import orjson
import psycopg
from psycopg import errors, pq
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.array import ListBinaryDumper

from service.errors import CannotStart, Stale
from service.store import migrations
from service.store.base import HOLDERS, Holder, Pool, Store, reason
from service.store.link import Link

# A process has at most these connections, its holders, and one for its group commit.
_VIEWS, _GLANCES = 8, 3
_BYTES_A_STATEMENT = 2**24
_TYPES = {"i": "bigint", "t": "text", "b": "bytea"}
# The URL may set each of these otherwise. They find a dead peer within about fifteen seconds.
_DEFAULTS = {
    "application_name": "estimand",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 5,
    "tcp_user_timeout": 15_000,
}
# Every query has its index, and plans that are made while a table is small would not use it.
# The server must notice a dead replica too, or the sessions that it held would stay locked.
_SETTINGS = """
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off;
    SET enable_mergejoin = off; SET jit = off; SET default_transaction_isolation = 'read committed';
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 5;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off';
"""
# PostgreSQL's JSON refuses an escaped NUL, wherever it is.
_JSON = r"CAST(replace({}, '\u0000', '\ufffd') AS json)"
# The group commit must not wait for a session that another process holds.
_IMPATIENT = "SET lock_timeout = '2ms'"


def _pieces(types: str, columns: Sequence[Sequence[Any]]) -> Iterator[slice]:
    sized = [column for kind, column in zip(types, columns, strict=True) if kind != "i"]
    count, total = len(columns[0]), sum(sum(map(len, filter(None, own))) for own in sized)
    step = max(1, count * _BYTES_A_STATEMENT // max(total, 1))
    return (slice(start, start + step) for start in range(0, count, step))


class PostgresLink(Link):
    begin_reading, begin_writing = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "BEGIN"
    blob, unlocked = "BYTEA", "FOR UPDATE SKIP LOCKED"
    each = (
        f"SELECT place - 1 AS key, value FROM json_array_elements_text({_JSON.format('?1')}) "
        "WITH ORDINALITY AS item (value, place)"
    )
    kind = f"{_JSON} ->> 'kind'"

    def __init__(self, url: str, setting: str = "") -> None:
        options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "utf8"}
        self.connection = psycopg.connect(autocommit=True, **options)
        self.connection.execute(_SETTINGS + setting)
        self.connection.adapters.register_dumper(list, ListBinaryDumper)
        self._cursor = psycopg.RawCursor(self.connection)

    @property
    def alive(self) -> bool:
        """A server that has closed the connection leaves something to read."""
        if self.connection.pgconn.transaction_status != pq.TransactionStatus.IDLE:
            return False
        with selectors.DefaultSelector() as selector:
            selector.register(self.connection.fileno(), selectors.EVENT_READ)
            return not selector.select(0)

    def _execute(self, query: str, values: Sequence[Any]) -> psycopg.RawCursor[Any]:
        # Text cannot hold NUL here. No name holds it, or its replacement.
        own = [v.replace("\0", "\ufffd") if isinstance(v, str) else v for v in values]
        return self._cursor.execute(query.replace("?", "$").encode(), own, binary=True)

    def rows(self, query: str, *values: Any) -> list[Any]:
        return self._execute(query, values).fetchall()

    def run(self, statement: str, *values: Any) -> int:
        return self._execute(statement, values).rowcount

    def many(self, statement: str, types: str, columns: Sequence[Sequence[Any]]) -> int:
        arrays = ", ".join(f"CAST(?{k} AS {_TYPES[kind]}[])" for k, kind in enumerate(types, 1))
        names = ", ".join(f"column{k + 1}" for k in range(len(types)))
        query = statement.format(f"SELECT * FROM unnest({arrays}) AS given ({names})")
        return sum(
            self.run(query, *(_array(k, c[own]) for k, c in zip(types, columns, strict=True)))
            for own in _pieces(types, columns)
        )

    def close(self) -> None:
        self.connection.close()


def _array(kind: str, items: Sequence[Any]) -> Any:
    if kind == "i":
        # As text, since the driver would look at each integer several times.
        return f"{{{orjson.dumps(items)[1:-1].decode()}}}"
    # With no item, an array has no type. `unnest` pads a missing one with nulls.
    return None if items.count(None) == len(items) else list(items)


class _Writer(Holder):
    conflicts = (
        Stale,
        errors.UniqueViolation,
        errors.ForeignKeyViolation,
        errors.LockNotAvailable,
        errors.DeadlockDetected,
    )

    def __init__(self, pool: Pool, code: str) -> None:
        super().__init__(code)
        self._pool = pool
        self._link: Link | None = None

    def hold(self, names: Sequence[str]) -> None:
        with self._writing():
            link = self._begun()
            # In one order, so that two holders never wait for each other.
            link.rows(
                f"SELECT count(*) FROM (SELECT id FROM ({link.each}) AS j CROSS JOIN sessions "
                "WHERE name = j.value ORDER BY id FOR NO KEY UPDATE OF sessions) AS held",
                orjson.dumps(names).decode(),
            )

    def _begun(self) -> Link:
        if self._link is None:
            self._link = self._pool.take()
            self._link.run(self._link.begin_writing)
        return self._link

    def _finish(self, statement: str) -> None:
        if (link := self._link) is not None:
            self._link = None
            try:
                link.run(statement)
            finally:
                self._pool.give(link)

    def _end(self) -> None:
        self._finish("COMMIT")

    def _abandon(self, failed: bool) -> None:
        with suppress(psycopg.Error):
            self._finish("ROLLBACK")


class PostgresStore(Store):
    shared = True
    errors = (psycopg.Error,)

    def __init__(self, url: str, code: str) -> None:
        connect = partial(PostgresLink, url)
        super().__init__(code, Pool(connect, _VIEWS), Pool(connect, _GLANCES))
        self._holders, self._own = Pool(connect, HOLDERS), Pool(partial(connect, _IMPATIENT), 1)
        self.writer = _Writer(self._own, code)
        try:
            conninfo_to_dict(url)
        except psycopg.Error:
            # The driver's message would repeat the password.
            raise CannotStart(
                "The store's URL cannot be read. Write postgresql://user:password@host/database, "
                "with any special character of the password percent-encoded."
            ) from None
        try:
            with closing(connect()) as link, link.connection.transaction():
                self.key = _prepare(link.connection)
        except psycopg.Error as error:
            raise CannotStart(f"Cannot open the store on PostgreSQL: {reason(error)}.") from None

    def holder(self) -> Holder:
        return _Writer(self._holders, self.code)

    def close(self) -> None:
        super().close()
        self._holders.close()
        self._own.close()


def _prepare(connection: psycopg.Connection[Any]) -> str:
    """Bring the tables to the newest format. Returns the key that was generated with them."""

    def ask(query: str, *values: Any) -> Any:
        return connection.execute(query.encode(), values).fetchall()[0]

    if ask("SHOW transaction_read_only")[0] == "on":
        raise CannotStart("The database is read-only. Name its primary server in --store.")
    if ask("SHOW server_encoding")[0] not in ("UTF8", "SQL_ASCII"):
        raise CannotStart("The database cannot hold every name. Create it with ENCODING 'UTF8'.")
    # Replicas that start together take turns.
    ask("SELECT pg_advisory_xact_lock(%s)", migrations.APPLICATION_ID)
    found = "SELECT count(*) FROM pg_tables WHERE schemaname = current_schema() AND tablename = %s"
    if not ask(found, "estimand")[0]:
        try:
            connection.execute(migrations.FIRST_SHARED_TABLES)
        except errors.DuplicateTable as error:
            raise CannotStart(
                f"That is another program's database: {reason(error)}. Choose another --store."
            ) from None
        first = migrations.FIRST_SHARED, secrets.token_urlsafe(32)
        connection.execute("INSERT INTO estimand VALUES (%s, %s)", first)
    version, key = ask("SELECT format, key FROM estimand")
    migrations.check_format("The database", version)
    for number, migration in enumerate(migrations.MIGRATIONS[version:], version + 1):
        connection.execute(migration.encode())
        connection.execute("UPDATE estimand SET format = %s", (number,))
    return str(key)
