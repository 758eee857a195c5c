"""The routes for looking around: searching, the newest rows, a table's columns and a fit's rows."""

import numpy as np
import pytest
import statsmodels.api as sm

from service.sessions import legs
from tests.calls import (
    LEVEL,
    TREND,
    F,
    column,
    create,
    filtered,
    fitted,
    get,
    numbers,
    ok,
    paged,
    post,
    table,
    timed,
    upload,
)
from tests.stores import execute, on_both_stores

NAMES = ["50% off", "Küche", "a\\b", "a_b", "axb", "hall", "HALL:2", "shall", "Émile"]


@on_both_stores
def test_a_search_finds_the_names_that_hold_its_text(client):
    for name in NAMES:
        create(client, LEVEL, path=f"/v1/sessions/{name.replace('%', '%25')}")
    for text in ("", "hall", "Ll:", "%", "_", "\\", "/", "kü", "Ém", "'", "\0", "absent"):
        page, found = ok(client.get("/v1/sessions", params={"search": text, "limit": 2})), []
        while found.extend(column(page["rows"], "name")) or page["next"]:
            page = ok(client.get(page["next"]))
        assert found == sorted(name for name in NAMES if text.lower() in name.lower())


@pytest.mark.usefixtures("small_chunks")
def test_last_gives_the_newest_rows_of_a_span(client):
    create(client, TREND)
    for row in [*timed(np.sin(np.arange(40)).tolist()), {"t": 30, "y": 2}]:
        post(client, row)
    whole = get(client, "history")["rows"]
    assert get(client, "history", last=3)["rows"] == whole[-3:]
    assert get(client, "history", last=10)["rows"] == whole[-11:]
    assert get(client, "history", last=3, to=9.5)["rows"] == whole[7:10]
    assert get(client, "history", last=99, from_=38)["rows"] == whole[-2:]
    assert paged(client, "history", last=7, limit=2) == whole[-7:]
    assert get(client, "history", last=20, max_points=6)["count"] == 20
    assert get(client, "history", from_=99, max_points=6)["count"] == 0
    page = get(client, "history", last=4, limit=2)
    post(client, timed([0] * 5, start=50))
    assert ok(client.get(page["next"]))["rows"] == whole[-2:]


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("step", [None, 3])
def test_a_history_replayed_in_legs_is_that_of_one_pass(client, monkeypatch, step):
    monkeypatch.setattr(legs, "LEG_ROWS", 7)
    rng = np.random.default_rng(3)
    model = TREND
    if step:
        model = LEVEL | {"kind": "linear", "transition": 1, "observation": 1, "step": step}
        model |= {"outliers": "reject"}
    times = np.cumsum(rng.integers(1, 3, 150)).tolist()
    rows = [{"t": t, "y": rng.normal() + 30 * (rng.random() < 0.2)} for t in times]
    create(client, model)
    for row in rows:
        post(client, row)
    whole = filtered(client, model, rows)["rows"]
    assert get(client, "history")["rows"] == whole
    assert get(client, "history", from_=100)["rows"] == [row for row in whole if row["t"] >= 100]
    thinned = filtered(client, model, rows, max_points=30)["rows"]
    assert get(client, "history", max_points=30)["rows"] == thinned
    # Ten stretches of 15 rows, each with its lowest and its highest reading.
    y, starts = numbers(rows, "y").reshape(10, 15), np.arange(0, 150, 15)
    places = sorted({0, 149, *(starts + y.argmin(axis=1)), *(starts + y.argmax(axis=1))})
    for smoothed in (False, True):
        whole = filtered(client, model, rows, smoothed=smoothed)["rows"]
        found = get(client, "history", max_points=22, extremes="readings", smoothed=smoothed)
        assert found["rows"] == [whole[place] for place in places]


def test_the_columns_of_a_saved_file(client):
    text = "Export\n\nDate;Time;No.;Temp (°C);Room;Spare\n"
    text += "".join(f"14.03.2026;05:0{k};{k + 1};2{k % 2},5;hall;NA\n" for k in range(4))
    answer = ok(upload(client, text, path="/v1/columns"))
    assert answer["count"] == 4
    assert [tuple(row.values()) for row in answer["rows"]] == [
        ("Date", "Date", "dates", True, False, False, 1, "14.03.2026"),
        ("Time", "Time", "dates", True, False, False, 4, "05:00"),
        ("No.", "No.", "numbers", False, False, True, 4, "1"),
        ("Temp (°C)", "temp", "numbers", False, True, False, 2, "20,5"),
        ("Room", "Room", "text", False, False, False, 1, "hall"),
        ("Spare", "Spare", "nothing", False, False, False, 0, None),
    ]
    two = [{"start": "2026-03-04", "end": "2026-03-05", "t (a)": 1, "t (b)": 2}]
    rows = ok(client.post("/v1/columns", json=two))["rows"]
    assert [(row["name"], row["is_time"]) for row in rows] == [(name, False) for name in two[0]]


def test_empty_rows_and_cells_count_for_nothing_among_the_columns(client):
    text = 't,y,room\n1,"",hall\n,,\n2,NA, hall \n  \n3,5,attic\n'
    answer = ok(upload(client, text, path="/v1/columns"))
    assert (answer["count"], column(answer["rows"], "distinct")) == (3, [3, 1, 2])
    assert ok(upload(client, "y,z\n1,2\n,\n3,4\n", path="/v1/columns"))["count"] == 3


def test_a_fit_keeps_a_sample_of_its_rows_with_their_residuals(client):
    rng = np.random.default_rng(0)
    x = np.arange(3000.0) % 97 + np.arange(3000) / 1e4
    y = np.where(np.arange(3000) == 5, np.nan, np.roll(x, 1) + rng.normal(size=3000))
    fitted(client, {"kind": "linear", "target": "y", "lags": {"x": [1]}}, table(x=x, y=y))
    used = np.flatnonzero(~np.isnan(y))[1:]
    theirs = sm.OLS(y[used], sm.add_constant(x[used - 1])).fit()

    rows = ok(client.get(f"{F}/rows", params={"level": 0.8}))["rows"]

    places = [x[used].tolist().index(value) for value in column(rows, "x")]
    assert len(set(places)) == 1000
    assert places == sorted(places)
    assert numbers(rows, "y_residual") == pytest.approx(theirs.resid[places])
    low = theirs.get_prediction().conf_int(obs=True, alpha=0.2)[places, 0]
    assert numbers(rows, "y_low") == pytest.approx(low)


def test_a_fit_stored_without_rows_still_gives_its_ranges(serve, store):
    data = [{"day": f"2026-01-0{day}", "y": day * day} for day in (1, 2, 4)]
    with serve() as client:
        fitted(client, {"kind": "linear", "target": "y", "inputs": ["day"]}, data)
    execute(store, "DELETE FROM fit_pieces WHERE part = 'excerpt'")
    with serve() as client:
        ranges = {"day": [1767225600, 1767484800]}
        assert ok(client.get(f"{F}/rows")) == {"ranges": ranges, "dated": ["day"], "rows": []}
