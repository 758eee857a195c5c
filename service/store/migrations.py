"""The store's format. To change it, append a migration; never edit one that is released."""

from contextlib import closing

import apsw

from service.errors import CannotStart

APPLICATION_ID = int.from_bytes(b"ESTI")

# Migration k turns format k into format k + 1. An empty file has format 0.
MIGRATIONS = [
    """
    CREATE TABLE sessions (
        id INTEGER PRIMARY KEY,
        version INTEGER NOT NULL,
        name TEXT NOT NULL UNIQUE,
        model TEXT NOT NULL,
        count INTEGER NOT NULL,
        dates INTEGER,
        stamped INTEGER NOT NULL
    );
    CREATE TABLE blocks (
        session INTEGER NOT NULL,
        first INTEGER NOT NULL,
        last INTEGER NOT NULL,
        names TEXT NOT NULL,
        data BLOB NOT NULL,
        ids TEXT,
        PRIMARY KEY (session, first)
    );
    CREATE TABLE checkpoints (
        session INTEGER NOT NULL,
        code TEXT NOT NULL,
        through INTEGER NOT NULL,
        carry BLOB NOT NULL,
        PRIMARY KEY (session, through)
    );
    CREATE TABLE receipts (
        session INTEGER NOT NULL,
        key TEXT NOT NULL,
        request BLOB NOT NULL,
        answer BLOB NOT NULL,
        expires INTEGER NOT NULL,
        PRIMARY KEY (session, key)
    );
    CREATE INDEX receipts_by_age ON receipts (expires);
    """,
    """
    ALTER TABLE sessions ADD COLUMN learned TEXT;
    ALTER TABLE sessions ADD COLUMN schedule TEXT;
    ALTER TABLE sessions ADD COLUMN folded INTEGER;
    ALTER TABLE sessions ADD COLUMN due INTEGER;
    CREATE INDEX sessions_by_due ON sessions (due) WHERE due IS NOT NULL;
    CREATE TABLE folds (session INTEGER PRIMARY KEY, state TEXT NOT NULL);
    """,
    """
    CREATE TABLE fits (
        id INTEGER PRIMARY KEY,
        name TEXT NOT NULL UNIQUE,
        count INTEGER NOT NULL,
        digest BLOB NOT NULL,
        spec TEXT NOT NULL
    );
    CREATE TABLE fit_pieces (
        fit INTEGER NOT NULL,
        part TEXT NOT NULL,
        start INTEGER NOT NULL,
        data BLOB NOT NULL,
        PRIMARY KEY (fit, part, start)
    );
    """,
    # A classifier's pieces are in fit_pieces too.
    """
    CREATE TABLE classifiers (
        id INTEGER PRIMARY KEY,
        name TEXT NOT NULL UNIQUE,
        count INTEGER NOT NULL,
        digest BLOB NOT NULL,
        spec TEXT NOT NULL
    );
    """,
    # A model's receipts are in receipts too, under its id.
    """
    CREATE TABLE models (
        id INTEGER PRIMARY KEY,
        version INTEGER NOT NULL,
        name TEXT NOT NULL UNIQUE,
        model TEXT NOT NULL,
        keys TEXT NOT NULL
    );
    ALTER TABLE sessions ADD COLUMN fleet INTEGER REFERENCES models (id);
    ALTER TABLE sessions ADD COLUMN followed INTEGER;
    ALTER TABLE sessions ADD COLUMN lesson INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE sessions ADD COLUMN head BLOB;
    CREATE INDEX sessions_by_fleet ON sessions (fleet, name) WHERE fleet IS NOT NULL;
    CREATE INDEX sessions_by_lesson ON sessions (id) WHERE lesson = 1;
    CREATE TABLE kernels (session INTEGER PRIMARY KEY, data BLOB NOT NULL);
    """,
    # The spans of ids whose sessions are not there yet. INT8 has 64 bits in both databases.
    "CREATE TABLE drafts (first INT8 PRIMARY KEY, last INT8 NOT NULL)",
]

# PostgreSQL's stores start at this format. Both databases take each later migration.
FIRST_SHARED = 5
# Room left in a page lets a row be replaced without touching its indexes.
FIRST_SHARED_TABLES = """
    CREATE TABLE estimand (format BIGINT NOT NULL, key TEXT NOT NULL);
    CREATE TABLE models (
        id BIGINT PRIMARY KEY,
        version BIGINT NOT NULL,
        name TEXT COLLATE "C" NOT NULL UNIQUE,
        model TEXT NOT NULL,
        keys TEXT NOT NULL
    );
    CREATE TABLE sessions (
        id BIGINT PRIMARY KEY,
        version BIGINT NOT NULL,
        name TEXT COLLATE "C" NOT NULL UNIQUE,
        model TEXT NOT NULL,
        count BIGINT NOT NULL,
        dates BIGINT,
        stamped BIGINT NOT NULL,
        learned TEXT,
        schedule TEXT,
        folded BIGINT,
        due BIGINT,
        fleet BIGINT REFERENCES models (id),
        followed BIGINT,
        lesson BIGINT NOT NULL DEFAULT 0,
        head BYTEA
    ) WITH (fillfactor = 45);
    CREATE INDEX sessions_by_due ON sessions (due) WHERE due IS NOT NULL;
    CREATE INDEX sessions_by_fleet ON sessions (fleet, name) WHERE fleet IS NOT NULL;
    CREATE INDEX sessions_by_lesson ON sessions (id) WHERE lesson = 1;
    CREATE TABLE blocks (
        session BIGINT NOT NULL,
        first BIGINT NOT NULL,
        last BIGINT NOT NULL,
        names TEXT NOT NULL,
        data BYTEA NOT NULL,
        ids TEXT,
        PRIMARY KEY (session, first)
    ) WITH (fillfactor = 70);
    ALTER TABLE blocks ALTER COLUMN data SET STORAGE EXTERNAL;
    CREATE TABLE checkpoints (
        session BIGINT NOT NULL,
        code TEXT NOT NULL,
        through BIGINT NOT NULL,
        carry BYTEA NOT NULL,
        PRIMARY KEY (session, through)
    );
    CREATE TABLE receipts (
        session BIGINT NOT NULL,
        key TEXT NOT NULL,
        request BYTEA NOT NULL,
        answer BYTEA NOT NULL,
        expires BIGINT NOT NULL,
        PRIMARY KEY (session, key)
    );
    CREATE INDEX receipts_by_age ON receipts (expires);
    CREATE TABLE folds (session BIGINT PRIMARY KEY, state TEXT NOT NULL);
    CREATE TABLE kernels (session BIGINT PRIMARY KEY, data BYTEA NOT NULL);
    CREATE TABLE fits (
        id BIGINT PRIMARY KEY,
        name TEXT COLLATE "C" NOT NULL UNIQUE,
        count BIGINT NOT NULL,
        digest BYTEA NOT NULL,
        spec TEXT NOT NULL
    );
    CREATE TABLE classifiers (LIKE fits INCLUDING ALL);
    CREATE TABLE fit_pieces (
        fit BIGINT NOT NULL,
        part TEXT NOT NULL,
        start BIGINT NOT NULL,
        data BYTEA NOT NULL,
        PRIMARY KEY (fit, part, start)
    );
"""


def check_format(place: str, version: int) -> None:
    if version > len(MIGRATIONS):
        raise CannotStart(
            f"{place} is from a newer release of Estimand: it has format {version}, and this "
            f"release reads up to {len(MIGRATIONS)}. Upgrade Estimand. The store is unchanged."
        )


def stored_format(connection: apsw.Connection) -> int:
    """The file's format, if this release can open it. Changes nothing."""
    path, version = connection.filename, int(connection.pragma("user_version"))
    used = version or connection.execute("SELECT count(*) FROM sqlite_schema").get
    if used and connection.pragma("application_id") != APPLICATION_ID:
        raise CannotStart(f"{path} is another program's database. Choose another.")
    check_format(path, version)
    return version


def migrate(connection: apsw.Connection, version: int, last: int | None = None) -> None:
    """Bring the file to the newest format, or else to `last`, wholly or not at all."""
    if steps := MIGRATIONS[version:last]:
        with connection:
            for migration in steps:
                connection.execute(migration).fetchall()
            connection.pragma("application_id", APPLICATION_ID)
            connection.pragma("user_version", version + len(steps))


def columns_of(version: int) -> dict[str, dict[str, str]]:
    """A format's tables, and each column's type as `Link.many` spells it."""
    with closing(apsw.Connection(":memory:")) as connection:
        migrate(connection, 0, version)
        tables = connection.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")
        columns = "SELECT name, lower(substr(type, 1, 1)) FROM pragma_table_info(?)"
        return {name: dict(connection.execute(columns, (name,))) for (name,) in tables}
