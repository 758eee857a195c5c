"""Several apps on one database, and databases that are not fit to be a store."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from service import app
from service.errors import CannotStart
from service.store import migrations, postgres
from service.store.postgres import PostgresStore
from tests.calls import (
    LEVEL,
    TREND,
    F,
    S,
    column,
    create,
    filtered,
    fitted,
    get,
    ok,
    post,
    refused,
    timed,
)
from tests.server import estimand, failure, free_port
from tests.stores import execute, on_postgres

pytestmark = on_postgres
M, C = "/v1/models/m", "/v1/classifiers/c"
ROWS = timed([1, 3, 2, 5, 4, 7])


@pytest.fixture
def pair(serve):
    with serve() as one, serve() as other:
        yield one, other


def test_a_session_that_one_changes_is_at_once_right_on_the_other(pair):
    one, other = pair
    assert create(one, LEVEL, ROWS)["state"] == get(other, "state")
    ok(one.put(f"{S}?replace=true", json=TREND))
    assert get(other, "history")["rows"] == filtered(one, TREND, ROWS)["rows"]
    ok(one.delete(f"{S}/measurements?from=4"), 204)
    assert post(other, ROWS[5])["state"] == filtered(one, TREND, ROWS[:4] + ROWS[5:])["state"]
    ok(one.delete(S), 204)
    refused(other.post(f"{S}/measurements", json={"t": 9, "y": 1}), 404)
    refused(other.get(f"{S}/state"), 404)


def test_a_new_session_of_the_same_name_and_version_is_not_taken_for_the_old(pair):
    one, other = pair
    create(other, LEVEL, ROWS[0])
    ok(one.delete(S), 204)
    create(one, LEVEL, ROWS[1])
    assert post(other, ROWS[2])["state"] == filtered(one, LEVEL, ROWS[1:3])["state"]


def test_a_model_that_one_changes_is_at_once_right_on_the_other(pair):
    one, other = pair
    rows, member = [row | {"session": "a"} for row in ROWS], "/v1/sessions/m:a"
    create(other, LEVEL, rows[:-1], M)
    assert ok(other.get(member))["model"] == LEVEL
    ok(one.put(f"{M}?replace=true", json=TREND))
    assert ok(other.get(member))["state"] == filtered(one, TREND, ROWS[:-1])["state"]
    post(other, rows[-1], M)
    (row,) = ok(one.get(f"{M}/state"))["rows"]
    assert row["y_rate"] == filtered(one, TREND, ROWS)["state"]["mean"]["y_rate"]
    for path in (member, M):
        ok(one.delete(path), 204)
    refused(other.post(f"{M}/measurements", json=rows), 404)
    refused(other.put(S, json={"model": "m"}), 404)


def test_a_fit_that_one_changes_is_at_once_right_on_the_other(pair):
    one, other = pair
    for slope in (2, 3):
        line = [{"x": x, "y": slope * x} for x in range(5)]
        fitted(one, {"kind": "linear", "target": "y", "inputs": ["x"]}, line)
        (row,) = ok(other.post(f"{F}/predict", json={"x": 10}))["rows"]
        assert row["y_expected"] == pytest.approx(10 * slope)
    ok(one.delete(F), 204)
    refused(other.post(f"{F}/predict", json={"x": 10}), 404)


@pytest.mark.usefixtures("no_workers")
def test_a_classifier_that_one_changes_is_at_once_right_on_the_other(pair):
    one, other = pair
    for labels in ("ab", "ba"):
        data = [{"x": x, "label": labels[x // 10]} for x in range(20)]
        spec = {"kind": "lda", "target": "label", "data": data}
        assert one.put(f"{C}?replace=true", json=spec).is_success
        assert ok(other.post(f"{C}/classify", json={"x": 0}))["rows"][0]["action"] == labels[0]
    ok(one.delete(C), 204)
    refused(other.post(f"{C}/classify", json={"x": 0}), 404)


def test_only_one_of_rival_puts_creates(pair):
    with ThreadPoolExecutor(2) as threads:
        for path in [f"/v1/{kind}/{k}" for kind in ("sessions", "models") for k in range(5)]:
            answers = threads.map(lambda client, path=path: client.put(path, json=LEVEL), pair)
            assert sorted(answer.status_code for answer in answers) == [200, 201]


@pytest.mark.usefixtures("small_chunks")
def test_two_releases_take_turns_at_the_same_sessions(serve, monkeypatch):
    rows = timed([t % 7 for t in range(40)])
    rows.append(rows.pop(12))
    with serve() as old:
        monkeypatch.setattr(app, "fingerprint", lambda: "other")
        with serve() as new:
            create(old, TREND)
            create(old, TREND, path=M)
            for row, client in zip(rows, [old, new] * 20, strict=True):
                post(client, row)
                post(client, row | {"session": "a"}, M)
            for client in (old, new):
                member = ok(client.get("/v1/sessions/m:a/state"))
                assert get(client, "state") == member == filtered(old, TREND, rows)["state"]


def test_a_session_that_a_frozen_replica_holds_is_a_503_and_the_others_go_on(
    serve, store, monkeypatch
):
    monkeypatch.setattr(postgres, "_PATIENT", "SET lock_timeout = '20ms'")
    with serve() as client, closing(PostgresStore(store, "")) as frozen:
        create(client, LEVEL)
        (holder := frozen.holder()).hold(["s"])
        refused(client.post(f"{S}/measurements", json=ROWS), 503)
        assert get(client, "state")["count"] == 0
        assert create(client, LEVEL, ROWS, "/v1/sessions/other")["accepted"] == len(ROWS)
        holder.release()
        assert post(client, ROWS)["accepted"] == len(ROWS)


@pytest.mark.parametrize("path", [S, M])
def test_a_commit_whose_answer_is_lost_counts_once(pair, monkeypatch, path):
    one, other = pair
    create(one, LEVEL, path=path)
    end, row = postgres._Writer._end, {"session": "a", "y": 1}

    def unanswered(writer):
        end(writer)
        raise psycopg.OperationalError("the connection is lost")

    def send(client, key):
        return client.post(f"{path}/measurements", json=row, headers={"Idempotency-Key": key})

    with monkeypatch.context() as patch:
        patch.setattr(postgres._Writer, "_end", unanswered)
        refused(send(one, "first"), 503)
    assert ok(send(one, "first")) == ok(send(other, "first"))
    ok(send(one, "second"))
    assert column(ok(other.get("/v1/sessions"))["rows"], "count") == [2]


def test_replicas_that_start_together_make_one_store_with_one_key(store):
    together = threading.Barrier(6)

    def start(_):
        together.wait()
        with closing(PostgresStore(store, "")) as own:
            return own.key

    with ThreadPoolExecutor(6) as threads:
        (key,) = set(threads.map(start, range(6)))
    assert execute(store, "SELECT format, key FROM estimand") == [(len(migrations.MIGRATIONS), key)]


def test_replicas_accept_one_key_and_their_log_says_how_to_get_it(serve, store, caplog):
    caplog.set_level("INFO", "estimand")
    with serve(read_key="reader") as one, serve(read_key="reader") as other:
        ((key,),) = execute(store, "SELECT key FROM estimand")
        for client, status in ((one, 201), (other, 200)):
            refused(client.put(S, json=LEVEL), 401)
            ok(client.put(S, json=LEVEL, headers={"authorization": f"Bearer {key}"}), status)
    assert "estimand key" in caplog.text
    assert key not in caplog.text


def test_a_newer_format_is_refused(store):
    PostgresStore(store, "").close()
    execute(store, "UPDATE estimand SET format = 999")
    with pytest.raises(CannotStart, match="newer release"):
        PostgresStore(store, "")
    assert execute(store, "SELECT format FROM estimand") == [(999,)]


def test_the_format_does_not_change_under_a_running_replica(client, store, monkeypatch):
    create(client, LEVEL)
    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, "DROP TABLE blocks"])
    with pytest.raises(CannotStart, match="Stop every replica"):
        PostgresStore(store, "")
    assert post(client, ROWS)["accepted"] == len(ROWS)


@pytest.mark.parametrize("table", ["sessions", "estimand"])
def test_tables_of_another_program_are_refused(store, table):
    execute(store, f"CREATE TABLE {table} (x INT)")
    with pytest.raises(CannotStart, match="another program"):
        PostgresStore(store, "")
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    assert execute(store, tables) == [(table,)]


def test_a_read_only_database_is_refused(store):
    with pytest.raises(CannotStart, match="read-only"):
        PostgresStore(f"{store}%20-cdefault_transaction_read_only%3Don", "")


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql://me:hunter2@127.0.0.1:{closed}/db", "Connection refused"),
        ("postgresql://127.0.0.1:{closed}/db?password=hunter2", "Connection refused"),
        ("postgresql://me:hunter2@127.0.0.1:{closed}/db?nonsense=1", "cannot be read"),
        ("postgresql://me:hunter2%@127.0.0.1:{closed}/db", "percent-encoded"),
        ("postgresql://me:a@hunter2@127.0.0.1:{closed}/db", "percent-encoded"),
        ("postgresql://localhost:hunter2/a@127.0.0.1:{closed}/db", "percent-encoded"),
        ("postgresql://localhost:{closed}/hunter2@127.0.0.1/db", "percent-encoded"),
    ],
)
@pytest.mark.usefixtures("store")
def test_a_wrong_url_is_explained_without_its_password(url, message):
    with pytest.raises(CannotStart, match=message) as caught:
        PostgresStore(url.format(closed=free_port()), "")
    assert "hunter2" not in str(caught.value)


def test_the_command_refuses_a_wrong_url_in_one_line(store):
    given = psycopg.conninfo.conninfo_to_dict(store)
    for url, message in [
        (f"{store}&password={given.get('password', 'hunter2')}&dbname=absent", "does not exist"),
        ("mysql://me:hunter2@127.0.0.1/db", "starts with postgresql://"),
    ]:
        line = failure(estimand("serve", "--store", url))
        assert message in line
        assert "hunter2" not in line
