"""Keys, foreign web pages and limits."""

import gzip
import io
import json
import stat

import numpy as np
import polars as pl
import pytest
from fastapi import FastAPI
from fastapi.routing import iter_route_contexts

from service.routes.dialects import INFLUX_PATHS
from tests.calls import LEVEL, S, create, get, ok, refused, upload


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def operations(client):
    """From the app itself, so with the routes that the reference leaves out."""
    app = client.app
    while not isinstance(app, FastAPI):
        app = app._app
    for route in iter_route_contexts(app.routes):
        for method in route.methods or ["GET"]:
            # A stream that opened would never end, so its session does not exist.
            name = "absent" if route.path.endswith("/events") else "s"
            yield method, route.path.replace("{name}", name)


def test_a_key_that_is_set_guards_every_route(serve):
    with serve(api_key="secret") as client:
        keyless = set()
        for method, path in operations(client):
            for headers in ({}, bearer("wrong"), bearer(""), {"Authorization": "Token "}):
                response = client.request(method, path, headers=headers)
                if response.status_code != 401:
                    keyless.add(path)
                    continue
                assert path in INFLUX_PATHS or "Bearer" in refused(response, 401)
                assert response.headers["www-authenticate"] == "Bearer"
        assert keyless == {"/healthz", "/", "/docs", "/openapi.json"}
        for path in ("/", "/dashboard/main.js", "/docs", "/static-offline-docs/swagger-ui.css"):
            assert client.get(path).status_code == 200
        ok(client.put(S, json=LEVEL, headers={**bearer("secret"), "host": "tanks.example"}), 201)


def test_the_read_key_reads_and_computes_but_changes_nothing(serve):
    with serve(api_key="secret", read_key="reader") as client:
        ok(client.put(S, json=LEVEL, headers=bearer("secret")), 201)
        client.headers.update(bearer("reader"))
        barred = {op for op in operations(client) if client.request(*op).status_code == 403}
        changes = {
            ("PUT", S),
            ("DELETE", S),
            ("POST", f"{S}/measurements"),
            ("DELETE", f"{S}/measurements"),
            ("POST", f"{S}/learn"),
            ("PUT", "/v1/models/s"),
            ("DELETE", "/v1/models/s"),
            ("POST", "/v1/models/s/measurements"),
            ("PUT", "/v1/fits/s"),
            ("DELETE", "/v1/fits/s"),
            ("PUT", "/v1/classifiers/s"),
            ("DELETE", "/v1/classifiers/s"),
            ("POST", "/api/v2/write"),
            ("POST", "/write"),
            ("POST", "/query"),
        }
        assert barred == changes
        ok(client.post(f"{S}/predict", json={"t": 1}))


@pytest.mark.parametrize("settings", [{"host": "0.0.0.0"}, {"read_key": "reader"}])
def test_a_key_is_generated_and_kept_when_one_is_needed(serve, tmp_path, settings):
    """The app runs in this process, and listens on no address."""
    with serve(**settings) as client:
        refused(client.get("/v1/sessions"), 401)
    file = tmp_path / "estimand.db.key"
    key = file.read_text().strip()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    with serve(**settings) as client:
        ok(client.get("/v1/sessions", headers=bearer(key)))


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://other.example"}, 403),
        ({"origin": "http://localhost:3000"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"host": "rebound.example", "origin": "http://rebound.example"}, 403),
        ({"host": "127.0.0.1.example"}, 403),
        ({"origin": "http://localhost", "sec-fetch-site": "same-origin"}, 200),
        ({"host": "[::1]:8000"}, 200),
    ],
)
def test_without_a_key_foreign_pages_are_refused(client, headers, status):
    create(client, LEVEL)
    ok(client.post(f"{S}/measurements", json={"y": 1}, headers=headers), status)
    assert get(client, "state")["count"] == (status == 200)


def test_listed_origins_get_cors(serve):
    origin = {"origin": "http://localhost:3000"}
    with serve(cors_origins="https://a.example, http://localhost:3000/") as client:
        preflight = client.options(S, headers={**origin, "access-control-request-method": "PUT"})
        for response, status in ((preflight, 200), (client.get(S, headers=origin), 404)):
            assert response.status_code == status
            assert response.headers["access-control-allow-origin"] == origin["origin"]


def test_bodies_are_limited_before_and_after_unpacking(serve):
    text = b"t,y\n" + b"1,1\n" * 1000
    with serve(max_body_bytes=1000) as client:
        create(client, LEVEL)
        for body in (text, iter([text]), gzip.compress(text)):
            assert "ESTIMAND_MAX_BODY_BYTES" in refused(upload(client, body), 413)


def test_nesting_is_limited_but_brackets_in_text_are_not(client):
    create(client, LEVEL)
    ok(
        client.post(
            f"{S}/measurements",
            json={"y": 1, "note": '\\"[{' * 99, "x": json.loads("[" * 31 + "]" * 31)},
        )
    )
    for depth in (32, 10**6):
        body = '{"y": 1, "x": ' + "[" * depth + "]" * depth + "}"
        assert "ESTIMAND_MAX_JSON_DEPTH" in refused(upload(client, body, "application/json"))


def test_small_bodies_cannot_ask_for_huge_tables(serve):
    packed = io.BytesIO()
    pl.select(t=pl.repeat(1, 10**6), y=pl.repeat(1, 10**6)).write_parquet(packed)
    with serve(max_cells=10**5) as client:
        create(client, LEVEL, {"t": 0, "y": 1})
        sparse = json.dumps([{f"c{k}": 1} for k in range(1000)])
        for body, media in (
            (packed.getvalue(), "application/parquet"),
            (sparse, "application/json"),
        ):
            assert "ESTIMAND_MAX_CELLS" in refused(upload(client, body, media), 413)
        assert "ESTIMAND_MAX_COLUMNS" in refused(upload(client, "," * 5000 + "y\n1"), 413)
        assert "ESTIMAND_MAX_CELLS" in refused(client.get(f"{S}/forecast?steps=100000"))
        for path in ("forecast?steps=10000001", "history?every=1ns&to=1"):
            assert "ESTIMAND_MAX_GENERATED_ROWS" in refused(client.get(f"{S}/{path}"))
        assert "2260" in refused(client.get(f"{S}/forecast?every=90000d"))


def test_a_computation_past_its_time_changes_nothing(serve):
    with serve(max_seconds=1e-6) as client:
        create(client, {**LEVEL, "step": 1})
        assert "ESTIMAND_MAX_SECONDS" in refused(upload(client, "y\n" + "1\n" * 1000))
        assert get(client, "state")["count"] == 0


def test_uneven_gaps_in_a_large_stiff_model_count_against_the_time(serve):
    model = {"kind": "linear", "derivative": (np.eye(60, k=1) - 1e100 * np.eye(60)).tolist()}
    model |= {"observation": [[1] * 60], "process_std": 1, "measurement_std": 1}
    with serve(max_seconds=0.5) as client:
        create(client, model)
        rows = "t,y0\n" + "".join(f"{t * t},1\n" for t in range(100))
        assert "ESTIMAND_MAX_SECONDS" in refused(upload(client, rows))


def test_overload_is_a_503(serve):
    with serve(max_requests=2, max_buffered_bytes=100) as client:
        create(client, LEVEL)
        load = client.app_state["load"]
        for load.requests, load.bytes in ((2, 0), (1, 99)):
            response = client.post(f"{S}/measurements", json={"y": 1})
            assert "in progress" in refused(response, 503)
            assert response.headers["retry-after"] == "1"
        assert (load.requests, load.bytes) == (1, 99)
