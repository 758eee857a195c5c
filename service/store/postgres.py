"""The store on PostgreSQL, which any number of processes share."""

import selectors
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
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
from service.store.keys import new_key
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
# Nor may a holder wait for ever, as it would for a process that is frozen and still connected.
_PATIENT = "SET lock_timeout = '10s'"
# A copy or a migration takes as long as it takes, whatever limits the server sets.
_UNHURRIED = "SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0"
# Advisory locks, by schema. One is for making tables. A service's links share the other.
_MAKING, _SERVING = (f"{migrations.APPLICATION_ID + k}, hashtext(current_schema())" for k in (0, 1))
_OLDER_RUNNING = (
    "This release changes the store's format, and an older one is running on it. "
    "Stop every replica first. The store is unchanged."
)


def _pieces(types: str, columns: Sequence[Sequence[Any]]) -> Iterator[slice]:
    sized = [column for kind, column in zip(types, columns, strict=True) if kind != "i"]
    count, total = len(columns[0]), sum(sum(map(len, filter(None, own))) for own in sized)
    step = max(1, count * _BYTES_A_STATEMENT // max(total, 1))
    return (slice(start, start + step) for start in range(0, count, step))


class PostgresLink(Link):
    begin_reading, begin_writing = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "BEGIN"
    blob, update, unlocked = "BYTEA", "UPDATE", "FOR UPDATE SKIP LOCKED"
    each = (
        f"SELECT place - 1 AS key, value FROM json_array_elements_text({_JSON.format('?1')}) "
        "WITH ORDINALITY AS item (value, place)"
    )
    kind = f"{_JSON} ->> 'kind'"
    sessions = "sessions"  # an upload has a connection of its own, and so needs no drafts

    def __init__(self, url: str, setting: str = "") -> None:
        options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "utf8"}
        self.connection = psycopg.connect(autocommit=True, **options)
        self.connection.execute(_SETTINGS + setting)
        self.connection.adapters.register_dumper(list, ListBinaryDumper)
        self._cursor, self._turn = psycopg.RawCursor(self.connection), threading.Lock()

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
        with self._turn:
            return self._execute(query, values).fetchall()

    def stream(self, query: str) -> Generator[Any]:
        yield from self.connection.cursor().stream(query.encode(), binary=True)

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
        def pool(most: int, setting: str = "") -> Pool:
            serving = f"SELECT pg_advisory_lock_shared({_SERVING}); {setting}"
            return Pool(partial(PostgresLink, url, serving), most)

        super().__init__(code, pool(_VIEWS), pool(_GLANCES))
        self._holders, self._own = pool(HOLDERS, _PATIENT), pool(1, _IMPATIENT)
        self.writer = _Writer(self._own, code)
        with connected(url) as link, link.connection.transaction():
            reserve(link)
            if not (version := stored_format(link)):
                create_tables(link)
            elif version < len(migrations.MIGRATIONS):
                require_stopped(link, _OLDER_RUNNING)
            migrate(link)
            self.key = stored_key(link)

    def holder(self) -> Holder:
        return _Writer(self._holders, self.code)

    def close(self) -> None:
        super().close()
        self._holders.close()
        self._own.close()


def _readable(url: str) -> bool:
    try:
        given = {key: str(value) for key, value in conninfo_to_dict(url).items()}
    except psycopg.Error:
        return False
    # After a bare @ or / in a password, the rest of it is taken for one of these.
    host, port, database = (given.get(key, "") for key in ("host", "port", "dbname"))
    return "@" not in host[1:] + database and not port.strip("0123456789,")


@contextmanager
def connected(url: str) -> Iterator[PostgresLink]:
    """A link for work outside requests, whose failure is told in one line."""
    if not _readable(url):
        # The driver's message would repeat the password.
        raise CannotStart(
            "The store's URL cannot be read. Write postgresql://user:password@host/database, "
            "with any special character of the password percent-encoded."
        )
    try:
        with closing(PostgresLink(url, _UNHURRIED)) as link:
            yield link
    except psycopg.Error as error:
        raise CannotStart(f"Cannot use the store on PostgreSQL: {reason(error)}.") from None


def reserve(link: PostgresLink) -> None:
    """Keep others from making or migrating the tables, until this transaction ends."""
    if link.rows("SHOW transaction_read_only") == [("on",)]:
        raise CannotStart("The database is read-only. Name its primary server in the URL.")
    if link.rows("SHOW server_encoding")[0][0] not in ("UTF8", "SQL_ASCII"):
        raise CannotStart("The database cannot hold every name. Create it with ENCODING 'UTF8'.")
    link.run(f"SELECT pg_advisory_xact_lock({_MAKING})")


def require_stopped(link: PostgresLink, refusal: str) -> None:
    """Raise if a service is running on this store."""
    served = (
        f"SELECT CASE WHEN pg_try_advisory_lock({_SERVING}) "
        f"THEN NOT pg_advisory_unlock({_SERVING}) ELSE current_schema() IS NOT NULL END"
    )
    # The connections of one that has just stopped take a moment to go.
    deadline = time.monotonic() + 1
    while link.rows(served) == [(True,)]:
        if time.monotonic() > deadline:
            raise CannotStart(refusal)
        time.sleep(0.05)


def stored_format(link: PostgresLink) -> int:
    """The store's format, if this release can open it, or 0 if there is none. Changes nothing."""
    columns = link.rows(
        "SELECT CAST(attname AS TEXT) FROM pg_attribute JOIN pg_class c ON c.oid = attrelid "
        "JOIN pg_namespace n ON n.oid = relnamespace "
        "WHERE relname = 'estimand' AND nspname = current_schema()"
    )
    if ("format",) not in columns:
        return 0
    ((version,),) = link.rows("SELECT format FROM estimand")
    migrations.check_format("The database", version)
    return int(version)


def stored_key(link: PostgresLink) -> str:
    return str(link.rows("SELECT key FROM estimand")[0][0])


def create_tables(link: PostgresLink) -> None:
    """Of the first format that PostgreSQL had, and with a new key."""
    try:
        link.connection.execute(migrations.FIRST_SHARED_TABLES)
    except errors.DuplicateTable as error:
        raise CannotStart(
            f"That is another program's database: {reason(error)}. Choose another."
        ) from None
    link.run("INSERT INTO estimand VALUES (?1, ?2)", migrations.FIRST_SHARED, new_key())


def migrate(link: PostgresLink, last: int | None = None) -> None:
    """Bring the tables to a later format: the newest, unless `last` is given."""
    version = stored_format(link)
    for number, migration in enumerate(migrations.MIGRATIONS[version:last], version + 1):
        link.connection.execute(migration.encode())
        link.run("UPDATE estimand SET format = ?1", number)
