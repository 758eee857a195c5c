"""A fleet's history, forecast, crossing and metrics, against each session's own routes."""

import asyncio
import io
import random
import shutil
import subprocess
import threading
import time
from unittest.mock import Mock

import polars as pl
import pytest
from prometheus_client.parser import text_string_to_metric_families

from service.errors import Invalid
from service.fleets import gauges, tables, tending, walking
from service.fleets.fleet import Fleet
from service.schemas.models import parse_spec
from service.sessions import timeline
from tests.calls import CART, LEVEL, TREND, column, filtered, ok, post, refused
from tests.stores import on_both_stores
from tests.test_families import MODELS, readings
from tests.test_fleets import LEARNING, M, fleet, member, noisy, states

CROSSING = {"above": 3, "horizon": 20}
TABLES = {"state": {}, "history": {}, "forecast": {}, "crossing": CROSSING}


def pages(client, what, **params):
    found = [ok(client.get(f"{M}/{what}", params=params))]
    while found[-1]["next"]:
        found.append(ok(client.get(found[-1]["next"])))
    return [page["rows"] for page in found]


def rows_of(client, what, **params):
    return [row for page in pages(client, what, **params) for row in page]


def one_by_one(client, what, names, **params):
    rows = []
    for name in names:
        own = ok(client.get(f"/v1/sessions/{name}/{what}", params=params))
        flat = own["rows"] if "rows" in own else [own | {"findings": " ".join(own["findings"])}]
        rows += [{"session": name, **row} for row in flat]
    return rows


def some(client, model=TREND, counts=(7, 1, 12, 5)):
    rows = [row for k, count in enumerate(counts) for row in noisy(count, k, session=k)]
    fleet(client, model, rows)
    return sorted(f"m:{k}" for k in range(len(counts)))


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_every_kind_gives_what_its_sessions_give(client, model):
    rng, names, spec = random.Random(2), ["m:a", "m:b", "m:c", "m:d"], parse_spec(model)
    rows = [row | {"session": value} for value in "ad" for row in readings(rng, model)[:20]]
    fleet(client, model, [*rows, rows[0] | {"session": "b"}])
    ok(client.put("/v1/sessions/m:c", json={"model": "m"}), 201)
    for params in ({}, {"every": 7, "smoothed": spec.smooths}):
        mine = rows_of(client, "history", limit=15, **params)
        assert mine == one_by_one(client, "history", names, **params)
    # With no readings, a forecast starts at the moment of asking.
    mine = rows_of(client, "forecast", steps=3, level=0.8)
    assert column(mine, "session") == sorted(names * 3)
    names.remove("m:c")
    assert mine[:6] + mine[9:] == one_by_one(client, "forecast", names, steps=3, level=0.8)
    params = {"horizon": 3} | ({"above": 3} if spec.names().states else {})
    mine = rows_of(client, "crossing", session=["a", "b"], **params)
    assert mine == one_by_one(client, "crossing", names[:2], **params)


@on_both_stores
@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("short", [0, 20])
def test_following_next_gives_every_row_once(client, monkeypatch, short):
    monkeypatch.setattr(walking, "_FIRST", 1)
    monkeypatch.setattr(walking, "_SHORT_CELLS", short)
    monkeypatch.setattr(tables, "_ROWS_A_FRAME", 6)
    names = some(client)
    post(client, [{"session": 2, "t": 4, "y": y} for y in (8, 9)], M)
    for params in (
        {"smoothed": True},
        {"from": 2, "to": 9},
        {"every": 1.5, "from": -1, "to": 8},
        {"max_points": 4},
    ):
        wanted = one_by_one(client, "history", names, **params)
        for limit in (2, 7, 1000):
            found = pages(client, "history", limit=limit, **params)
            # A page of a grid starts from other rows than the whole does, and so rounds otherwise.
            assert [row for page in found for row in page] == [pytest.approx(r) for r in wanted]
            assert max(map(len, found)) <= limit + 3
        whole = client.get(f"{M}/history", params=params | {"format": "parquet", "limit": 1})
        assert pl.read_parquet(io.BytesIO(whole.content)).to_dicts() == wanted
    found = pages(client, "forecast", steps=2, limit=5)
    assert list(map(len, found)) == [4, 4]
    assert found[0] + found[1] == one_by_one(client, "forecast", names, steps=2)


def test_pages_keep_their_span_and_their_place_while_the_fleet_changes(client):
    now = round(time.time())
    fleet(client, LEVEL, [{"session": v, "t": now - t, "y": t} for v in "bd" for t in range(1, 6)])
    params = {"from": "now-4s", "to": "now", "every": "1s", "limit": 3}
    first = ok(client.get(f"{M}/history", params=params))
    post(client, {"session": "a", "t": now, "y": 1}, M)
    second = ok(client.get(first["next"]))["rows"]
    assert column(second, "session") == ["m:b", "m:b", "m:d"]
    assert second[2]["t"] == first["rows"][0]["t"]
    ok(client.delete("/v1/sessions/m:b"), 204)
    assert column(ok(client.get(first["next"]))["rows"], "t") == column(first["rows"], "t")


def test_pages_of_crossings_end_by_the_clock(client, monkeypatch):
    names = some(client)
    monkeypatch.setattr(tables, "_CROSSING_PAGE_SECONDS", 0)
    wanted = one_by_one(client, "crossing", names, **CROSSING)
    assert pages(client, "crossing", **CROSSING) == [[row] for row in wanted]
    assert client.get(f"{M}/crossing", params=CROSSING | {"format": "csv"}).text.count("\n") == 5


@on_both_stores
def test_sessions_are_chosen_by_name_or_value(client):
    fleet(client, LEVEL, [{"session": v, "t": 1, "y": 1} for v in ("a", "b/1", "c,2", "d", "m:a")])
    ok(client.put("/v1/sessions/z", json={"model": "m"}), 201)
    ok(client.put("/v1/sessions/m:own", json=LEVEL), 201)
    for name in ("z", "m:own"):
        post(client, {"t": 1, "y": 1}, f"/v1/sessions/{name}")
    given = ["z", "m:a", "b/1", "c%2C2", "own", "absent", "a", "\0"]
    for what, params in (TABLES | {"forecast": {"steps": 1}}).items():
        rows = rows_of(client, what, session=given, limit=1, **params)
        assert column(rows, "session") == ["m:a", "m:b%2F1", "m:c%2C2", "z"]
    assert client.get(f"{M}/metrics?session=d").text.count("session=") == 3


def test_an_empty_fleet_has_its_columns_and_refuses_a_wrong_query(client):
    fleet(client, CART)
    ok(client.put("/v1/sessions/s", json=CART), 201)
    for what in ("history?", "history?every=2&", "forecast?"):
        heading = client.get(f"/v1/sessions/s/{what}format=csv").text.splitlines()[0]
        assert client.get(f"{M}/{what}format=csv").text == f"session,{heading}\n"
    text = client.get(f"{M}/crossing?above=1&horizon=2&format=csv").text
    assert text == "session,probability,median,low,high,findings\n"
    assert (rows_of(client, "history"), client.get(f"{M}/metrics").text) == ([], "")
    for what in ("history?every=1m", "forecast?every=0", "crossing?horizon=2&state=w&above=1"):
        own = refused(client.get(f"/v1/sessions/s/{what}"))
        assert refused(client.get(f"{M}/{what}")) == own
    assert "needs ?after=" in refused(client.get(f"{M}/history?resume=1"))
    refused(client.get("/v1/models/other/history"), 404)


def test_times_are_dates_unless_every_session_counts_in_seconds(client):
    fleet(client, LEVEL, {"session": "a", "t": "1700000000.000000001", "y": 5})
    assert '"t":1700000001.000000001,' in client.get(f"{M}/forecast").text
    assert '"low":1700000000.000000001,' in client.get(f"{M}/crossing", params=CROSSING).text
    post(client, {"session": "b", "t": "2026-01-02T03:04:05Z", "y": 5}, M)
    wanted = ["2023-11-14T22:13:20.000000001Z", "2026-01-02T03:04:05Z"]
    assert column(rows_of(client, "history"), "t") == wanted
    assert column(rows_of(client, "crossing", **CROSSING), "median") == wanted


@on_both_stores
def test_sessions_catch_up_with_a_replaced_model_first(client, monkeypatch):
    monkeypatch.setattr(tending.Tending, "follow", lambda *_: None)
    names = some(client, LEVEL, (30, 3))
    ok(client.put(f"{M}?replace=true", json=LEARNING))
    wanted = filtered(client, LEARNING, noisy(30, 0))["rows"]
    assert rows_of(client, "history")[:30] == [{"session": "m:0", **row} for row in wanted]
    ok(client.put(f"{M}?replace=true", json=TREND))
    assert rows_of(client, "forecast") == one_by_one(client, "forecast", names)


def test_a_table_starts_again_if_the_model_is_replaced_on_the_way(client, monkeypatch):
    names, catch_up = some(client, LEVEL), tending.Tending.catch_up

    async def replacing(*arguments, **options):
        await client.app_state["fleets"].put("m", dict(TREND), True)
        await catch_up(*arguments, **options)

    monkeypatch.setattr(walking, "_FIRST", 1)
    monkeypatch.setattr(tending.Tending, "catch_up", replacing)
    rows = rows_of(client, "forecast")
    assert "y_rate" in rows[0]
    assert rows == one_by_one(client, "forecast", names)


def test_a_member_that_kept_an_earlier_model_fills_the_columns_that_it_shares(client):
    rows = [{"session": v, "t": 1, "y": y, "z": 1} for v, y in zip("abc", (2, -1, 3), strict=True)]
    fleet(client, TREND | {"channels": ["y", "z"]}, rows)
    ok(client.put(f"{M}?replace=true", json={"kind": "rate", "channels": ["y"]}))
    post(client, [row | {"t": 2, "y": 1} for row in rows], M)
    names = ["m:a", "m:b", "m:c"]
    for what in ("history", "forecast"):
        wanted = one_by_one(client, what, names)
        assert rows_of(client, what) == [{key: row.get(key) for key in wanted[0]} for row in wanted]
    # The state to watch is the stored model's first, which is the earlier model's second.
    wanted = one_by_one(client, "crossing", names, state="y_rate", **CROSSING)
    assert rows_of(client, "crossing", **CROSSING) == wanted


@pytest.fixture
def stubborn(monkeypatch):
    """No session's readings can run under another model."""
    monkeypatch.setattr(timeline, "replace_model", Mock(side_effect=Invalid))


@pytest.mark.usefixtures("stubborn")
def test_a_member_that_cannot_answer_is_named(client):
    some(client, LEVEL, [3])
    ok(client.put(f"{M}?replace=true", json=CART))
    (row,) = rows_of(client, "crossing", **CROSSING)
    own = client.get("/v1/sessions/m:0/crossing", params=CROSSING | {"state": "x"})
    assert (row["probability"], row["median"], row["findings"]) == (None, None, refused(own))
    assert "At session 'm:0'" in refused(client.get(f"{M}/forecast?every=5000000000&steps=2"))


@pytest.mark.usefixtures("stubborn")
def test_the_likeliest_state_of_an_earlier_model_keeps_its_name(client):
    emissions = {"y": {"mean": [9, 5, -1], "std": 1}}
    hidden = {"kind": "hmm", "states": ["x", "z", "low"], "transition": [[1 / 3] * 3] * 3}
    fleet(client, hidden | {"emissions": emissions}, {"session": "a", "t": 1, "y": -1})
    counting = {"states": ["low", "high"], "transition": [[0.5] * 2] * 2}
    counting |= {"emissions": {"y": {"rate": [1, 5]}}}
    ok(client.put(f"{M}?replace=true", json=hidden | counting))
    assert member(client, "a")["model"]["states"] == hidden["states"]
    assert "low" in states(client)[0].values()


@on_both_stores
def test_the_limits_count_every_session(serve):
    with serve() as client:
        some(client, LEVEL, [40] * 10)
    with serve(max_generated_rows=300, max_cells=3000) as client:
        for what in ("forecast?steps=31", "history?every=1", "history?every=1&max_points=4"):
            assert "GENERATED_ROWS" in refused(client.get(f"{M}/{what}"))
            ok(client.get(f"{M}/{what}&session=1&session=2"))
        assert "MAX_CELLS" in refused(client.get(f"{M}/history?format=csv"))
        assert len(rows_of(client, "history", limit=100)) == 400
        for what in ("from=10", "from=10&every=1"):
            assert client.get(f"{M}/history?format=csv&{what}").text.count("\n") == 301


def test_a_table_that_would_take_too_long_is_refused_early_and_its_pages_are_not(serve):
    with serve(max_seconds=8) as client:
        some(client, TREND, [3] * 3000)
        start, params = time.monotonic(), {"above": 1e6, "horizon": 50}
        response = client.get(f"{M}/crossing", params=params | {"format": "csv"})
        assert "MAX_SECONDS" in refused(response)
        assert time.monotonic() - start < 6
        assert ok(client.get(f"{M}/crossing", params=params))["next"]
        assert len(rows_of(client, "forecast", steps=1)) == len(rows_of(client, "history")) / 3
        assert len(client.app_state["sessions"].slots) == 0


def scraped(client, path=M):
    text = client.get(f"{path}/metrics").text
    if shutil.which("promtool"):
        subprocess.run(["promtool", "check", "metrics"], input=text.encode(), check=True)
    return {
        (sample.name.removeprefix("estimand_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_metrics_are_the_sessions_states(client, monkeypatch):
    monkeypatch.setattr(gauges, "_LINES_A_PIECE", 4)
    model, y, path = 'm "\\', 'y"} 1\\', "/v1/models/m%20%22%5C"
    ok(client.put(path, json=TREND | {"channels": [y]}), 201)
    counts, now = {'é"\\n': 3, "one": 1, "tiny": 2}, time.time()
    rows = [{"session": v, "t": now - t, y: 1e-30 * t} for v in counts for t in range(counts[v])]
    post(client, [*rows, {"session": "silent", "t": now}], path)
    wanted = {}
    for name in (f"{model}:{value}" for value in counts):
        state = ok(client.get(f"/v1/sessions/{name}/state"))
        wanted["age_seconds", model, name] = pytest.approx(time.time() - now, abs=5)
        for gauge, key in (("estimate", "mean"), ("estimate_std", "std")):
            wanted |= {(gauge, model, name, s): v for s, v in state[key].items() if v is not None}
    assert len(wanted) == 13
    assert scraped(client, path) == wanted
    for accepted, given in (("gzip", "gzip"), ("br, gzip;q=0", None), ("", None)):
        response = client.get(f"{path}/metrics", headers={"Accept-Encoding": accepted})
        assert response.headers.get("Content-Encoding") == given


@pytest.mark.parametrize("kind", ["hmm", "switching"])
def test_metrics_have_class_probabilities(client, kind):
    rows = readings(random.Random(0), MODELS[kind])
    fleet(client, MODELS[kind], [row | {"session": "a"} for row in rows])
    found = {key[-1]: p for key, p in scraped(client).items() if key[0] == "probability"}
    assert found == member(client, "a", "/state")["probabilities"]


@pytest.mark.parametrize("path", ["state", "metrics", "history", "forecast", "crossing"])
def test_work_stops_when_its_client_leaves(client, monkeypatch, path):
    fleet(client, TREND, [{"session": key, "t": 1, "y": 1} for key in "ab"])
    gone, sent, as_in = threading.Event(), [], Fleet.as_in

    async def receive():
        asyncio.get_running_loop().call_soon(gone.set)
        return {"type": "http.disconnect"}

    async def send(message):
        sent.append(message)

    monkeypatch.setattr(Fleet, "as_in", lambda *given: gone.wait(5) and as_in(*given))
    query = b"state=y&above=9&horizon=9" * (path == "crossing")
    scope = {"type": "http", "method": "GET", "path": f"{M}/{path}", "query_string": query}
    scope |= {"headers": [], "state": client.app_state}
    client.portal.call(client.app, scope, receive, send)
    assert b"went away" in sent[-1]["body"]
