"""The store's file: its format, its owner, and its cache of checkpoints."""

import json
import math
import subprocess
from pathlib import Path

import apsw
import pytest

from service import app
from service.errors import CannotStart, Unavailable
from service.store import migrations
from service.store.records import Session, Write
from service.store.sqlite import SqliteStore as Store
from tests.calls import LEVEL, TREND, create, filtered, get, ok, post
from tests.server import ROOT, SERVE

FORMATS = Path(__file__).parent / "formats"
# From format 2 on, a session with these rows has learned from the first 20, and folded them.
TANK = [{"t": t, "y": t + math.sin(t * t)} for t in range(24)]


def execute(path, script):
    connection = apsw.Connection(str(path))
    rows = connection.execute(script).fetchall()
    connection.close()
    return rows


@pytest.mark.parametrize("version", range(1, len(migrations.MIGRATIONS) + 1))
def test_a_store_of_each_format_opens_whole(serve, tmp_path, version):
    execute(tmp_path / "estimand.db", (FORMATS / f"{version}.sql").read_text())
    with serve() as client:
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


def test_stored_fits_of_every_kind_predict_as_when_they_were_stored(serve, tmp_path):
    execute(tmp_path / "estimand.db", (FORMATS / "3.sql").read_text())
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


def test_stored_posteriors_predict_and_draw_as_when_they_were_stored(serve, tmp_path):
    for dump in ("4.sql", "4-posteriors.sql"):
        execute(tmp_path / "estimand.db", (FORMATS / dump).read_text())
    with serve() as client:
        for name, wanted in json.loads((FORMATS / "4-posteriors.json").read_text()).items():
            (row,) = ok(client.post(f"/v1/fits/{name}/predict", json={"x": 2.5}))["rows"]
            (draw,) = ok(client.get(f"/v1/fits/{name}/draws?limit=1"))["rows"]
            assert row | draw == pytest.approx(wanted["row"] | wanted["draw"], rel=1e-8)


def test_a_migration_applies_wholly_or_not_at_all(serve, tmp_path, monkeypatch):
    with serve() as client:
        before = create(client, LEVEL, {"t": 0, "y": 1})["state"]
    path, released = tmp_path / "estimand.db", migrations.MIGRATIONS
    monkeypatch.setattr(migrations, "MIGRATIONS", [*released, "DELETE FROM blocks; nonsense"])
    with pytest.raises(CannotStart):
        Store(path, "")
    monkeypatch.setattr(migrations, "MIGRATIONS", [*released, "CREATE TABLE more (x)"])
    with serve() as client:
        assert get(client, "state") == before
    assert execute(path, "PRAGMA user_version") == [(len(released) + 1,)]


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
        Store(path, "")
    assert path.read_bytes() == before


@pytest.mark.usefixtures("client")
def test_a_second_process_is_refused_in_one_line(tmp_path):
    (tmp_path / "link.db").symlink_to(tmp_path / "estimand.db")
    command = [*SERVE, "--store", str(tmp_path / "link.db")]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert "in use by another Estimand process" in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_a_stale_version_commits_nothing(tmp_path):
    store = Store(tmp_path / "s.db", "")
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
def test_checkpoints_of_other_code_are_rebuilt(serve, tmp_path, monkeypatch):
    rows, path = [{"t": t, "y": t % 7} for t in range(40)], tmp_path / "estimand.db"
    with serve() as client:
        create(client, TREND, rows)
    execute(path, "UPDATE checkpoints SET carry = x'00'")
    monkeypatch.setattr(app, "fingerprint", lambda: "other")
    with serve() as client:
        assert get(client, "state") == filtered(client, TREND, rows)["state"]
    assert execute(path, "SELECT count(*) FROM checkpoints WHERE code LIKE '%other'") == [(7,)]


def test_single_rows_share_blocks(serve, tmp_path):
    with serve() as client:
        create(client, LEVEL)
        for t in range(300):
            post(client, {"t": t, "y": 1})
    assert execute(tmp_path / "estimand.db", "SELECT count(*) FROM blocks") == [(5,)]
