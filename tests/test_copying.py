"""`estimand backup`, `copy` and `key`."""

import os
import pty
import stat
import subprocess
import time
import tracemalloc
from contextlib import ExitStack, closing
from pathlib import Path

import apsw
import pytest
from fastapi.testclient import TestClient

from service.app import create_app
from service.errors import CannotStart
from service.settings import Settings, place_of
from service.store import migrations, sqlite
from service.store.destinations import Replacing
from service.store.keys import keep_key, read_key
from service.store.opening import open_at
from tests.calls import LEVEL, S, create, filtered, get, ok, post, timed
from tests.server import ESTIMAND, ROOT, estimand, failure
from tests.stores import FORMATS, copy, execute, new_database, on_both_stores, on_postgres, restore
from tests.test_store import VERSIONS, assert_whole

in_every_direction = pytest.mark.parametrize(
    ("store", "origin"),
    [(to, origin) for origin in ("sqlite", "postgres") for to in ("sqlite", "postgres")],
    indirect=True,
)


@pytest.fixture
def origin(request, tmp_path):
    """A store of the newest format, with something of every kind and the key "kept"."""
    (folder := tmp_path / "origin").mkdir()
    restore(file := folder / "origin.db", folder, f"{VERSIONS[-1]}.sql")
    keep_key(file, "kept")
    if getattr(request, "param", "sqlite") == "sqlite":
        yield file
    else:
        with new_database() as url:
            copy(file, url)
            yield url


def contents(store, version=VERSIONS[-1]):
    return {
        table: sorted(execute(store, f"SELECT {', '.join(columns)} FROM {table}"))
        for table, columns in migrations.columns_of(version).items()
    }


def is_absent(store):
    if isinstance(store, Path):
        return not list(store.parent.glob(f"*{store.name}*"))
    return not execute(store, "SELECT 1 FROM pg_tables WHERE schemaname = current_schema()")


@pytest.mark.parametrize("version", VERSIONS)
def test_each_format_goes_to_postgres_and_back_and_is_not_changed(serve, store, tmp_path, version):
    restore(old := tmp_path / "old.db", tmp_path, f"{version}.sql")
    execute(old, "PRAGMA journal_mode = wal")
    before = old.read_bytes()
    with new_database() as url:
        copy(old, url)
        copy(url, store)
    assert old.read_bytes() == before
    assert contents(store, version) == contents(old, version)
    with serve() as client:
        assert_whole(client, version)


def test_sessions_that_left_postgres_keep_their_later_readings(serve, store):
    rows = timed([1, 5, 2, 8])
    with new_database() as url:
        with TestClient(create_app(Settings(store=url)), base_url="http://localhost") as client:
            create(client, LEVEL, rows[0])
        copy(url, store)
    for row in rows[1:]:
        with serve() as client:
            state = post(client, row)["state"]
    with serve() as client:
        assert get(client, "measurements")["rows"] == rows
        assert state == filtered(client, LEVEL, rows)["state"]


def test_a_backup_keeps_the_format_of_its_store(tmp_path):
    restore(old := tmp_path / "old.db", tmp_path, "2.sql")
    copy(old, new := tmp_path / "new.db")
    assert execute(new, "PRAGMA user_version; PRAGMA integrity_check") == [(2,), ("ok",)]
    assert contents(new, 2) == contents(old, 2)


@on_postgres
def test_rows_are_migrated_after_they_reach_postgres(store, origin, monkeypatch):
    later = [*migrations.MIGRATIONS, "UPDATE fits SET count = -count"]
    monkeypatch.setattr(migrations, "MIGRATIONS", later)
    copy(origin, store)
    assert execute(store, "SELECT format, count FROM estimand, fits") == [(len(later), -24)]


@in_every_direction
def test_a_copy_has_every_row_and_the_key_even_where_a_service_once_ran(serve, store, origin):
    with serve(read_key="reader"):
        pass
    copy(origin, store)
    assert contents(store) == contents(origin)
    with serve(read_key="reader") as client:
        client.headers["authorization"] = "Bearer kept"
        assert_whole(client, VERSIONS[-1])


@in_every_direction
def test_a_copy_that_is_interrupted_leaves_nothing(store, origin):
    def interrupt(share):
        assert not (isinstance(store, Path) and store.exists())
        if share > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        copy(origin, store, progress=interrupt)
    assert is_absent(store)


@on_both_stores
def test_a_live_store_is_copied_as_it_was_at_one_moment(client, store, tmp_path):
    create(client, LEVEL, timed([1, 2]))
    before, saved = contents(store), tmp_path / "saved.db"
    with pytest.raises(CannotStart, match="--live"):
        copy(store, saved)
    assert is_absent(saved)
    copy(store, saved, live=True, progress=lambda _: post(client, {"y": 3}))
    assert contents(saved) == before
    assert get(client, "state")["count"] > 2


def test_no_write_waits_for_a_long_backup(serve, store, tmp_path, monkeypatch):
    """The log passes the size at which a write would wait two seconds for brief readers."""
    for name, value in (("_LOG_PAGES", 1), ("_TOO_MANY_PAGES", 100), ("_BRIEF", 1)):
        monkeypatch.setattr(sqlite, name, value)

    def write(share):
        if share == 1:
            post(client, {"y": 3})
            time.sleep(1)
            while Path(f"{store}-wal").stat().st_size < 120 * 4096:
                assert client.post(f"{S}/measurements", json={"y": 3}).elapsed.seconds < 2

    with serve() as client:
        create(client, LEVEL, timed([1, 2]))
        copy(store, tmp_path / "saved.db", live=True, progress=write)


@on_postgres
def test_the_pieces_of_an_unfinished_upload_or_fit_do_not_reach_postgres(store, origin):
    whole = contents(origin)
    execute(origin, "INSERT INTO blocks VALUES (-1, 0, 0, '[]', x'00', NULL)")
    execute(origin, "INSERT INTO fit_pieces VALUES (1, 'answer', 0, x'00')")
    copy(origin, store)
    assert contents(store) == whole


@pytest.mark.parametrize("origin", ["sqlite", "postgres"], indirect=True)
def test_a_service_that_starts_during_a_move_fails_it(store, origin):
    def start(share):
        if share == 1:
            with started.enter_context(closing(open_at(place_of(origin), ""))).glance():
                pass

    with ExitStack() as started, pytest.raises(CannotStart, match=r"in use|running on the source"):
        copy(origin, store, progress=start)
    assert is_absent(store)


@on_both_stores
def test_a_destination_that_is_in_use_or_has_data_is_refused(serve, store, origin):
    with serve() as client:
        ok(client.get("/healthz"))
        with pytest.raises(CannotStart, match="service is running"):
            copy(origin, store)
        ok(client.put("/v1/models/m", json=LEVEL), 201)
    before = contents(store)
    with pytest.raises(CannotStart, match="already has data"):
        copy(origin, store)
    assert contents(store) == before


@on_both_stores
def test_a_source_that_is_not_there_is_not_made(store, tmp_path):
    with pytest.raises(CannotStart, match="There is no store"):
        copy(store, other := tmp_path / "other.db")
    assert is_absent(store)
    assert is_absent(other)


def test_files_that_are_in_the_way_stay(store, origin, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("Not a store, but worth keeping." * 9)
    execute(theirs := tmp_path / "theirs.db", "CREATE TABLE theirs (x)")
    Path(f"{store}-wal").write_text("The last commits of a store that was deleted.")
    keep_key(keyed := tmp_path / "keyed.db", "another")
    for destination, message in [
        (notes, "cannot be read as a store"),
        (theirs, "another program"),
        (store, "log of an earlier store"),
        (keyed, "another key"),
        (origin, "the same store"),
        (tmp_path, "is a folder"),
        (tmp_path / "absent" / "new.db", "No such file or directory"),
    ]:
        before = destination.is_file() and destination.read_bytes()
        with pytest.raises(CannotStart, match=message):
            copy(origin, destination, replacing=Replacing.ANY_STORE)
        assert before == (destination.is_file() and destination.read_bytes())


def test_the_log_of_a_crashed_store_is_not_applied_to_its_replacement(store, origin, tmp_path):
    restore(store, tmp_path, "1.sql")
    with closing(apsw.Connection(str(store))) as crashed:
        crashed.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        crashed.execute("PRAGMA journal_mode = wal; DELETE FROM blocks").fetchall()
    assert Path(f"{store}-wal").stat().st_size
    copy(origin, store, replacing=Replacing.ANY_STORE)
    assert contents(store) == contents(origin)


def test_a_large_store_takes_little_memory(store, origin):
    each = "WITH k (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM k WHERE n < 80) SELECT"
    execute(origin, f"INSERT INTO blocks {each} 1, n, n, '[]', zeroblob(1 << 20), NULL FROM k")
    with new_database() as url:
        tracemalloc.start()
        try:
            counts = copy(origin, url), copy(url, store)
            assert tracemalloc.get_traced_memory()[1] < 40 * 2**20
        finally:
            tracemalloc.stop()
    assert counts[0] == counts[1]
    assert store.stat().st_size > 80 * 2**20


@on_both_stores
def test_the_commands_save_and_restore_a_running_service(serve, store, tmp_path):
    saved, restored = tmp_path / "saved.db", tmp_path / "restored.db"
    with serve(read_key="reader") as client:
        key = estimand("key", "--store", store).stdout.strip()
        client.headers["authorization"] = f"Bearer {key}"
        create(client, LEVEL, timed([1, 2]))
        done = estimand("backup", saved, ESTIMAND_STORE=str(store))
        assert (done.returncode, done.stderr) == (0, "")
        assert done.stdout == f"Saved 1 session, 0 models, 0 fits and 0 classifiers in {saved}.\n"
        post(client, {"t": 2, "y": 3})
        assert "--force" in failure(estimand("backup", saved, "--store", store))
        assert estimand("backup", saved, "--store", store, "--force").returncode == 0
    assert estimand("copy", saved, restored).returncode == 0
    assert (contents(restored), read_key(restored)) == (contents(store), key)
    for file in (saved, tmp_path / "saved.db.key"):
        assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_the_key_that_is_printed_is_the_one_in_force(origin, tmp_path):
    assert estimand("key", "--store", origin, ESTIMAND_API_KEY="given").stdout == "given\n"
    execute(keyless := tmp_path / "keyless.db", (FORMATS / "1.sql").read_text())
    assert "has no key" in failure(estimand("key", "--store", keyless))


@pytest.mark.parametrize("command", [["backup"], ["copy", "a.db"]])
def test_a_destination_of_the_wrong_kind_is_a_usage_error(command):
    done = estimand(*command, "mysql://me:hunter2@127.0.0.1/db")
    assert done.returncode == 2
    assert "give a file" in done.stderr
    assert "hunter2" not in done.stderr


def test_a_terminal_shows_progress(store, origin):
    screen, terminal = pty.openpty()
    try:
        subprocess.run([*ESTIMAND, "copy", origin, store], cwd=ROOT, stderr=terminal, check=True)
        assert b"Copying: 100%" in os.read(screen, 4096)
    finally:
        os.close(screen)
        os.close(terminal)
