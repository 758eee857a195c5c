"""The store: its format, its owner, and its cache of checkpoints."""

import json
import math
from pathlib import Path

import pytest

from service import app
from service.errors import CannotStart, Unavailable
from service.settings import place_of
from service.store import migrations
from service.store.opening import open_at
from service.store.records import Session, Write
from tests.calls import LEVEL, TREND, create, filtered, get, ok, post
from tests.server import estimand, failure
from tests.stores import FORMATS, execute, on_both_stores, on_postgres, restore

VERSIONS = range(1, len(migrations.MIGRATIONS) + 1)
# From format 2 on, a session with these rows has learned from the first 20, and folded them.
TANK = [{"t": t, "y": t + math.sin(t * t)} for t in range(24)]


def assert_whole(client, version):
    assert get(client, "measurements")["rows"] == [
        {"t": t, "y": y, "reading_id": key}
        for t, y, key in [(0, 10, None), (1, 14, "late"), (2, 11, None), (3, 12, None)]
    ]
    assert get(client, "state")["mean"]["y"] == pytest.approx(11.8352941176)
    cart = ok(client.get("/v1/sessions/cart/measurements"))["rows"]
    assert cart == [{"t": "2026-03-04T05:06:07.000000008Z", "y": None, "u": 2, "y_std": 0.5}]
    if version >= 2:
        tank = ok(client.get("/v1/sessions/tank"))
        assert len(ok(client.get("/v1/sessions/tank/measurements"))["rows"]) <= 4
        whole = filtered(client, tank["model"] | tank["learned"], TANK)["state"]
        assert tank["learned"].keys() == {"measurement_std", "process_std"}
        for key in ("mean", "std", "count", "log_likelihood"):
            assert tank["state"][key] == pytest.approx(whole[key])
    if version >= 5:
        wells = ok(client.get("/v1/models/wells"))
        assert (wells["model"]["by"], wells["sessions"]) == (["site", "well"], 3)
        first, *rest = ok(client.get("/v1/models/wells/state"))["rows"]
        assert [row["t"] for row in rest] == [2, 1]
        assert (first["session"], first["t"]) == ("wells:a%2Fb,0", 23)
        assert first["y"] == pytest.approx(TANK[-1]["y"], abs=3 * first["y_std"])
        again = [row | {"site": "a/b", "well": 0} for row in TANK]
        assert post(client, again, "/v1/models/wells")["duplicates"] == 24
        assert ok(client.get("/v1/fits/line"))["count"] == 24
        decided = ok(client.post("/v1/classifiers/half/classify", json={"y": 20}))
        assert decided["rows"][0]["action"] == "b"


@on_both_stores
@pytest.mark.parametrize("version", VERSIONS)
def test_a_store_of_each_format_opens_whole(serve, store, tmp_path, version):
    restore(store, tmp_path, f"{version}.sql")
    with serve() as client:
        assert_whole(client, version)


@on_postgres
@pytest.mark.parametrize("version", VERSIONS[migrations.FIRST_SHARED - 1 :])
def test_a_database_of_each_format_opens_whole(serve, store, version):
    execute(store, (FORMATS / f"{version}-postgres.sql").read_text())
    with serve() as client:
        assert_whole(client, version)


@on_both_stores
def test_stored_fits_of_every_kind_predict_as_when_they_were_stored(serve, store, tmp_path):
    restore(store, tmp_path, "3.sql")
    stored = json.loads((FORMATS / "3.json").read_text())
    with serve() as client:
        for name, wanted in stored["fits"].items():
            assert ok(client.get(f"/v1/fits/{name}"))["count"] >= 11
            found = ok(client.post(f"/v1/fits/{name}/predict", json=stored["rows"]))
            assert found["rows"][-1] == pytest.approx(wanted, rel=1e-8)
        assert len(ok(client.get("/v1/fits/correlation"))["pairs"]) == 1
        state = ok(client.get("/v1/sessions/carried/state"))
        for key in ("mean", "std", "count"):
            assert state[key] == pytest.approx(stored["carried"][key], rel=1e-8)
        ok(client.put("/v1/sessions/again", json={"fit": "lagged"}), 201)


@on_both_stores
def test_stored_posteriors_predict_and_draw_as_when_they_were_stored(serve, store, tmp_path):
    restore(store, tmp_path, "4.sql", "4-posteriors.sql")
    with serve() as client:
        for name, wanted in json.loads((FORMATS / "4-posteriors.json").read_text()).items():
            (row,) = ok(client.post(f"/v1/fits/{name}/predict", json={"x": 2.5}))["rows"]
            (draw,) = ok(client.get(f"/v1/fits/{name}/draws?limit=1"))["rows"]
            assert row | draw == pytest.approx(wanted["row"] | wanted["draw"], rel=1e-8)


@on_both_stores
def test_a_fits_stored_rows_open_whole(serve, store, tmp_path):
    restore(store, tmp_path, "5.sql", "5-excerpt.sql")
    with serve() as client:
        rows = ok(client.get("/v1/fits/excerpt/rows"))["rows"]
    assert [(row["x"], row["y"]) for row in rows] == [(0, 0), (1, 3), (2, 0)]
    assert [row["y_residual"] for row in rows] == pytest.approx([-1, 2, -1])


@on_both_stores
def test_a_draft_that_a_crash_left_is_dropped(serve, store, tmp_path):
    restore(store, tmp_path, "6.sql", "6-draft.sql")
    with serve() as client:
        assert_whole(client, 6)
        assert post(client, {"session": "draft", "t": 0, "y": 0}, "/v1/models/wells")["created"]


@on_both_stores
def test_a_migration_applies_wholly_or_not_at_all(serve, store, monkeypatch):
    with serve() as client:
        before = create(client, LEVEL, {"t": 0, "y": 1})["state"]
    released = migrations.MIGRATIONS
    monkeypatch.setattr(migrations, "MIGRATIONS", [*released, "DELETE FROM blocks; nonsense"])
    with pytest.raises(CannotStart):
        open_at(place_of(store), "")
    monkeypatch.setattr(migrations, "MIGRATIONS", [*released, "CREATE TABLE more (x INT)"])
    with serve() as client:
        assert get(client, "state") == before
    version = "PRAGMA user_version" if isinstance(store, Path) else "SELECT format FROM estimand"
    assert execute(store, version) == [(len(released) + 1,)]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (
            f"PRAGMA application_id = {migrations.APPLICATION_ID}; PRAGMA user_version = 999",
            "newer release",
        ),
        ("CREATE TABLE theirs (x)", "another program"),
    ],
)
def test_a_file_that_is_not_ours_to_open_is_left_alone(tmp_path, script, message):
    execute(path := tmp_path / "other.db", script)
    before = path.read_bytes()
    with pytest.raises(CannotStart, match=message):
        open_at(path, "")
    assert path.read_bytes() == before


@pytest.mark.usefixtures("client")
def test_a_second_process_is_refused_in_one_line(tmp_path):
    (tmp_path / "link.db").symlink_to(tmp_path / "estimand.db")
    refusal = failure(estimand("serve", "--store", tmp_path / "link.db"))
    assert "in use by another Estimand process" in refusal


@on_both_stores
def test_a_stale_version_commits_nothing(store):
    store = open_at(place_of(store), "")
    first = Session(1, 1, "a", "{}")
    store.writer.write([Write(first, None)])
    with pytest.raises(Unavailable):
        store.writer.write(
            [Write(Session(2, 1, "b", "{}"), None), Write(first._replace(version=8), 7)]
        )
    with store.view() as view:
        assert (view.entry("a").session, view.entry("b")) == (first, None)
    store.close()


@pytest.mark.usefixtures("small_chunks")
@on_both_stores
def test_checkpoints_of_other_code_are_rebuilt(serve, store, monkeypatch):
    rows = [{"t": t, "y": t % 7} for t in range(40)]
    with serve() as client:
        create(client, TREND, rows)
    execute(store, "UPDATE checkpoints SET carry = substr(carry, 1, 1)")
    monkeypatch.setattr(app, "fingerprint", lambda: "other")
    with serve() as client:
        assert get(client, "state") == filtered(client, TREND, rows)["state"]
    assert execute(store, "SELECT count(*) FROM checkpoints WHERE code LIKE '%other'") == [(7,)]


@on_both_stores
def test_single_rows_share_blocks(serve, store):
    with serve() as client:
        create(client, LEVEL)
        for t in range(300):
            post(client, {"t": t, "y": 1})
    assert execute(store, "SELECT count(*) FROM blocks") == [(5,)]


@on_postgres
def test_both_databases_have_the_same_tables(store):
    open_at(place_of(store), "").close()
    found = {}
    for table, column, kind in execute(
        store,
        "SELECT table_name, column_name, data_type FROM information_schema.columns "
        "WHERE table_schema = current_schema() AND table_name <> 'estimand'",
    ):
        found.setdefault(table, {})[column] = {"bigint": "i", "text": "t", "bytea": "b"}[kind]
    assert found == migrations.columns_of(VERSIONS[-1])


def test_a_new_store_is_for_its_owner_alone_and_an_old_one_keeps_its_mode(serve, store):
    for mode in (0o600, 0o640):
        with serve() as client:
            ok(client.put(f"/v1/sessions/s{mode}", json=LEVEL), 201)
            files = [store.with_name(store.name + end) for end in ("", "-wal", "-shm")]
            assert {file.stat().st_mode & 0o777 for file in files} == {mode}
        store.chmod(0o640)
