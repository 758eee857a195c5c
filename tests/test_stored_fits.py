"""Fits as things in the service: storing, tables in and out, access, and long fits."""

import gzip
import io
import json
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from service.errors import Unavailable
from service.fits import registry, workers
from service.store.base import Writer
from tests.calls import (
    LEVEL,
    F,
    S,
    column,
    create,
    eventually,
    fitted,
    ok,
    post,
    predicted,
    refused,
    table,
    upload,
)
from tests.server import serving
from tests.stores import execute, on_both_stores

LINE = {"kind": "linear", "target": "y", "inputs": ["x"]}
DATA = table(x=[0, 1, 2, 3, 4], y=[1.5, 2.5, 5.25, 7, 9])
CSV = "x,y\n0,1.5\n1,2.5\n2,5.25\n3,7\n4,9\n"
# A refit for each row of each candidate: a minute or more.
LONG = LINE | {"method": "bayes", "prior": {"mean": 0, "std": 1}}
LONG |= {"select": {"by": "loo", "over": {"degree": list(range(1, 21))}}}
LONG |= {"data": table(x=np.linspace(0, 1, 2000), y=np.sin(np.arange(2000)))}


def with_file(client, spec, name, content, method="POST", path="/v1/fits", **params):
    parts = {"spec": (None, json.dumps(spec)), "data": (name, content)}
    return client.request(method, path, files=parts, params=params)


@on_both_stores
def test_a_fit_is_stored_once_and_outlasts_a_restart(serve):
    with serve() as client:
        first = ok(client.put(F, json=LINE | {"data": DATA}), 201)
        assert ok(with_file(client, LINE | {"degree": 1}, "a.csv", CSV, "PUT", F)) == first
        other = LINE | {"data": table(x=[0, 1, 2], y=[0, 1, 3])}
        assert "replace=true" in refused(client.put(F, json=other), 409)
        before = predicted(client, {"x": 2.5})
        ok(client.put(f"{F}2", json=other), 201)
    with serve() as client:
        assert (ok(client.get(F)), predicted(client, {"x": 2.5})) == (first, before)
        page = ok(client.get("/v1/fits?limit=1"))
        assert page["rows"] == [{"name": "f", "kind": "linear", "count": 5}]
        assert column(ok(client.get(page["next"]))["rows"], "name") == ["f2"]
        ok(client.put(F, json=other, params={"replace": True}))
        assert predicted(client, {"x": 1})["rows"][0]["y_expected"] == pytest.approx(4 / 3)
        ok(client.delete(F), 204)
        for response in (client.get(F), client.delete(F), client.post(f"{F}/predict", json={})):
            refused(response, 404)


@on_both_stores
def test_a_refused_fit_leaves_the_old_one(client):
    first = fitted(client, LINE, DATA)
    assert "Row 1" in refused(
        client.put(f"{F}?replace=true", json=LINE | {"data": {"x": "a", "y": 1}})
    )
    assert ok(client.get(F)) == first


@on_both_stores
def test_a_fit_in_many_commits_is_stored_whole_or_not_at_all(serve, store, monkeypatch):
    monkeypatch.setattr(registry, "_PIECE", 500)
    stage, count = Writer.stage, "SELECT count(DISTINCT fit) FROM fit_pieces"

    def failing(store, writes):
        if writes[0].fit:
            raise Unavailable("The disk is full.")
        stage(store, writes)

    with serve() as client:
        fitted(client, LINE | {"degree": 2}, DATA)
        first = fitted(client, LINE, DATA)
        monkeypatch.setattr(Writer, "stage", failing)
        refused(client.put(f"{F}?replace=true", json=LINE | {"degree": 0, "data": DATA}), 503)
    with serve() as client:
        assert ok(client.get(F)) == first
        assert predicted(client, {"x": 0})["rows"][0]["y_expected"] == pytest.approx(1.15)
    assert execute(store, count) == [(1,)]


@on_both_stores
def test_only_one_of_rival_puts_wins(client):
    def put(degree):
        return client.put(F, json=LINE | {"degree": degree, "data": DATA}).status_code

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(put, range(4))) == [201, 409, 409, 409]


@on_both_stores
def test_fits_leave_memory_and_come_back(client, monkeypatch):
    monkeypatch.setattr(registry, "_ROOM", 1)
    for level in (1, 2):
        ok(client.put(f"{F}{level}", json=LINE | {"degree": 0, "data": {"y": level}}), 201)
    for level in (1, 2, 1):
        assert ok(client.post(f"{F}{level}/predict", json={}))["rows"][0]["y_expected"] == level


@pytest.mark.parametrize(
    "text",
    [
        "Calibration run\n\nX (mm);Y [V]\n0;1,5\n1;2,5\n2;5,25\n3;7\n4;9\nTotal;25,25\n",
        "\ufeffy\tx\tnote\r\n1.5\t0\ta\r\n2.5\t1\t\r\n\r\n5.25\t2\t\r\n7\t3\t\r\n9\t4\t\r\n",
        "item,x,y\na,0,1.5\nb,1,2.5\nc,2,5.25\nd,3,7\nmax,4,9\n",
        "item,x,y\na,0,1.5\nb,1,2.5\nc,2,5.25\nd,3,7\ne,4,9\nTotal,10,25.25\nMean,2,5.05\n",
        "time,x,y\n1,0,1.5\n2,1,2.5\n,,\n\n3,2,5.25\n4,3,7\n5,4,9\n",
    ],
)
def test_a_saved_file_gives_the_clean_files_fit(client, text):
    clean, saved = (ok(with_file(client, LINE, "a.csv", own)) for own in (CSV, text))
    assert [saved[key] for key in ("mean", "cov", "dropped")] == [clean["mean"], clean["cov"], 0]


@pytest.mark.parametrize(
    "days",
    [
        ["2026-03-12", "2026-03-13", "2026-03-15"],
        ["20260312", "20260313", "20260315"],
        ["12/03/2026", "13/03/2026", "15/03/2026"],
        ["12 Mar 2026", "13 Mar 2026", "15 Mar 2026"],
    ],
)
def test_dates_count_as_seconds(client, days):
    text = "Date,y\n" + "".join(f"{day},{y}\n" for day, y in zip(days, (0, 1, 3), strict=True))
    ok(with_file(client, LINE | {"inputs": ["date"]}, "a.csv", text, "PUT", F), 201)
    rows = predicted(client, [{"date": "2026-03-14T12:00:00Z"}])["rows"]
    assert rows[0]["y_expected"] == pytest.approx(2.5)
    assert "date_order" in refused(client.post(f"{F}/predict", json={"date": "01/02/2026"}))
    assert "held dates" in refused(client.post(f"{F}/predict", json={"date": 46095}))
    assert predicted(client, {"date": 1773489600})["rows"] == rows


def test_a_fit_of_local_times_takes_none_as_utc_unasked(client):
    hours = {"columns": {"at": [f"2026-07-01 0{hour}:00" for hour in range(3)], "y": [0, 1, 2]}}
    spec, zone = LINE | {"inputs": ["at"], "data": hours}, "?timezone=Europe/Paris"
    ok(client.put(F + zone, json=spec), 201)

    def asked(at, query=""):
        return client.post(f"{F}/predict{query}", json={"at": at})

    assert zone in refused(asked("2026-07-01 01:00"))
    alike = ("2026-07-01 01:00", zone), ("2026-06-30 23:00", "?timezone=UTC")
    for way in *alike, ["2026-06-30T23:00Z"], [1782860400]:
        assert ok(asked(*way))["rows"][0]["y_expected"] == pytest.approx(1)


@pytest.mark.parametrize("packed", [bytes, gzip.compress])
def test_a_multipart_body_must_be_whole(client, packed):
    head = '--b\r\nContent-Disposition: form-data; name="{}"\r\n\r\n'.format
    body = f"{head('data')}{CSV}\r\n{head('spec')}{json.dumps(LINE)}\r\n--b--\r\n".encode()
    media = "multipart/form-data; boundary=b"
    assert ok(upload(client, packed(body), media, "/v1/fits"))["count"] == 5
    for cut in range(0, len(body) - 2, 7):
        assert "cannot be read" in refused(upload(client, packed(body[:cut]), media, "/v1/fits"))
    assert "boundary" in refused(upload(client, body, "multipart/form-data", "/v1/fits"))


def test_cells_and_columns_are_read_as_elsewhere(client):
    text = CSV.replace("x,", "Probe,") + "5,oops\n6,\n"
    assert "Row 6, column 'y'" in refused(with_file(client, LINE, "a.csv", text, rename="Probe:x"))
    answer = ok(with_file(client, LINE, "a.csv", text, rename="Probe:x", bad_values="skip"))
    assert [answer[key] for key in ("count", "dropped", "bad_values")] == [5, 2, 1]


@pytest.mark.parametrize("count", [0, 3, 9000])
def test_predictions_keep_their_rows_in_every_format(client, count):
    answer, x = (
        fitted(client, LINE, DATA),
        np.where(np.arange(count) == 1, np.nan, np.arange(count)),
    )
    wanted = answer["mean"]["intercept"] + answer["mean"]["x"] * x
    sent = io.BytesIO()
    pl.DataFrame({"x": x, "other": x}).write_parquet(sent)
    for name, read in {"csv": pl.read_csv, "arrow": pl.read_ipc_stream}.items():
        reply = upload(client, sent.getvalue(), "application/parquet", f"{F}/predict", format=name)
        found = read(reply.content).get_column("y_expected").cast(pl.Float64).to_numpy()
        assert found == pytest.approx(wanted, nan_ok=True)
    page = predicted(client, table(x=x, other=x))
    assert page["ignored_columns"] == ["other"]
    assert np.array(column(page["rows"], "y_expected"), float) == pytest.approx(wanted, nan_ok=True)


def test_a_read_key_fits_and_predicts_but_stores_nothing(serve):
    with serve(api_key="full", read_key="read") as client:
        client.headers["authorization"] = "Bearer full"
        fitted(client, LINE, DATA)
        client.headers["authorization"] = "Bearer read"
        ok(client.post("/v1/fits", json=LINE | {"data": DATA}))
        predicted(client, {"x": 1})
        refused(client.put(f"{F}2", json=LINE | {"data": DATA}), 403)
        refused(client.delete(F), 403)


def test_a_worker_gives_the_same_answers_and_errors(client, monkeypatch):
    body = LINE | {"data": DATA}
    brief = ok(client.post("/v1/fits", json=body))
    monkeypatch.setattr(workers, "_BRIEF", -1)
    assert ok(client.post("/v1/fits", json=body)) == brief
    assert "no rows" in refused(client.post("/v1/fits", json=LINE | {"data": []}))
    assert fitted(client, LINE, DATA)["mean"] == brief["mean"]
    assert predicted(client, {"x": 0})["rows"][0]["y_expected"] == pytest.approx(1.15)


def test_a_fit_stops_at_the_time_limit(serve):
    with serve(max_seconds=1) as client:
        start = time.monotonic()
        assert "ESTIMAND_MAX_SECONDS" in refused(client.put(F, json=LONG))
        assert time.monotonic() - start < 10
        refused(client.get(F), 404)


def test_a_short_job_passes_a_long_fit(serve):
    many = table(x=np.arange(80_000) / 7, y=np.arange(80_000) / 3.5)
    with serve(max_workers=1, max_seconds=60) as client:
        places = client.app_state["fits"]._workers._places
        client.portal.call(places.acquire)
        assert fitted(client, LINE, many)["mean"]["x"] == pytest.approx(2)


def children(process):
    listing = subprocess.check_output(["ps", "-A", "-o", "ppid=,pid=,stat="], text=True)
    rows = [line.split() for line in listing.splitlines()]
    return {pid for parent, pid, state in rows if parent == str(process.pid) and state[0] != "Z"}


@pytest.mark.skipif(not shutil.which("ps"), reason="needs ps")
def test_a_long_fit_lets_readings_through_and_stops_when_its_client_leaves(tmp_path):
    body = json.dumps(LONG).encode()
    head = "PUT /v1/fits/f HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    with serving(tmp_path / "s.db") as (process, client):
        create(client, LEVEL)
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as asker:
            asker.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            eventually(lambda: children(process))
            for t in range(50):
                post(client, {"t": t, "y": 1}, S)
            assert children(process)
        eventually(lambda: not children(process), 5)
        refused(client.get(F), 404)
