"""The short ways through long sessions and tables give what the plain ways do."""

import asyncio
import random
import time
from collections import Counter
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from service.readings import SECOND, Readings
from service.sessions import duplicates, legs, past
from service.tables.cells import read_identifiers
from service.tables.intake import Layout
from service.tables.times import read_times, time_series
from tests.calls import CART, LEVEL, TREND, S, column, create, get, paged, refused, timed, upload


@pytest.mark.parametrize("size", [3, 1000])
@pytest.mark.parametrize("times", [4, 60, 400])
def test_a_retry_adds_only_the_copies_that_are_not_stored(monkeypatch, size, times):
    monkeypatch.setattr(duplicates, "_SLICE", size)
    rng = random.Random(times)

    def drawn():
        rows = [(rng.randrange(times), rng.choice([1.0, 2.0]), rng.choice("ab")) for _ in range(99)]
        t, y, ids = zip(*sorted(rows, key=lambda row: row[0]), strict=True)
        return Readings(np.array(t), ("y",), np.array(y)[:, None], np.array(ids, object))

    def counted(rows):
        return Counter(zip(rows.times, rows.values[:, 0], rows.ids, strict=True))

    posted, stored = drawn(), drawn()
    fresh = duplicates.unseen(posted, stored, Layout(("y",), (), ()))
    assert counted(fresh) == counted(posted) - counted(stored)
    assert (np.diff(fresh.times) >= 0).all()


@pytest.mark.parametrize("model", [TREND, CART, CART | {"step": 2}])
def test_a_sparse_grid_has_the_states_of_its_moments(client, small_chunks, monkeypatch, model):
    rng, calls, replayed = random.Random(0), [], legs.replayed
    monkeypatch.setattr(legs, "replayed", lambda *given: calls.append(1) or replayed(*given))
    create(client, model, [{"t": rng.randrange(600) / 2, "y": rng.random()} for _ in range(400)])
    rows = get(client, "history", every=20)["rows"]
    assert calls
    assert rows == paged(client, "history", every=20, limit=4)
    for row in rows:
        state = get(client, "state", at=row["t"])
        assert {name: row[name] for name in state["names"]} == state["mean"]
    monkeypatch.setattr(past, "_CHUNKS_APART", 10**9)
    assert column(rows, "t") == column(get(client, "history", every=20)["rows"], "t")


def test_smoothed_pages_are_long_unless_a_limit_is_given(client):
    create(client, LEVEL, timed([0] * 10_001))
    assert get(client, "history")["next"]
    assert get(client, "history", smoothed=True)["next"] is None
    assert len(get(client, "history", smoothed=True, limit=10_000)["rows"]) == 10_000


@pytest.mark.parametrize(
    "asked",
    [
        "history",
        "forecast",
        "diagnostics",
        "crossing?above=9&horizon=9",
        "state?ahead=9",
        "state?at=1",
    ],
)
def test_work_stops_when_its_client_leaves(client, monkeypatch, asked):
    create(client, LEVEL, timed([1, 2, 3]))
    path, _, query = asked.partition("?")
    engine = client.app_state["sessions"].slots.published("s").engine
    working, sent, chunks = [], [], engine.chunks

    def endless(pieces):
        working.append(deadline := time.monotonic() + 20)
        for chunk in chunks(pieces):
            while time.monotonic() < deadline:
                yield chunk

    async def receive():
        while not working:
            await asyncio.sleep(0.001)
        return {"type": "http.disconnect"}

    async def send(message):
        sent.append(message)

    monkeypatch.setattr(engine, "chunks", endless)
    scope = {"type": "http", "method": "GET", "path": f"{S}/{path}", "query_string": query.encode()}
    scope |= {"headers": [], "state": client.app_state}
    client.portal.call(client.app, scope, receive, send)
    assert b"went away" in sent[-1]["body"]


@pytest.mark.parametrize("digits", [0, 3, 6, 7])
@pytest.mark.parametrize("size", [1, 1.7e9, 2**33 - 1, 9e9])
def test_float_seconds_stand_for_their_shortest_decimals(size, digits):
    texts = [f"{size * x:.{digits}f}" for x in np.random.default_rng(0).uniform(-1, 1, 500)]
    floats = pl.Series(map(float, texts))
    times = read_times(floats, "t", SECOND, None)[0]
    assert times.tolist() == [round(Decimal(repr(x)) * SECOND) for x in floats]
    exact = np.array([int(Decimal(text) * SECOND) for text in texts])
    assert [Decimal(str(x)) for x in time_series(exact, False)] == list(map(Decimal, texts))


def test_a_column_of_ids_reads_as_its_cells_do():
    cells = ["7", " 7", "a", "", None, " NA ", "unknown", "'=1", "'-x", "'7", "'a"]
    wanted = ["7", " 7", "a", None, None, None, None, "=1", "-x", "'7", "'a"]
    assert read_identifiers(pl.Series(cells * 300)).tolist() == wanted * 300
    assert read_identifiers(pl.Series([-7, None])).tolist() == ["-7", None]
    assert read_identifiers(pl.Series([7.0, 0.5, np.nan])).tolist() == ["7", "0.5", None]


def test_one_deep_line_among_flat_ones_is_refused(client):
    create(client, LEVEL)
    body = '{"t":1,"y":1}\n' * 50 + '{"t":2,"x":' + "[" * 32 + "]" * 32 + "}\n"
    assert "Line 51 has JSON nesting" in refused(upload(client, body, "application/x-ndjson"))
