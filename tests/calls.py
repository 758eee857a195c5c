"""Short ways to call the API and check its answer."""

import io
import json
import time

import numpy as np
import polars as pl

LEVEL = {"kind": "level", "channels": ["y"], "measurement_std": 1, "process_cov": 0.5}
TREND = {"kind": "trend", "channels": ["y"], "measurement_std": 1, "process_std": 0.3}
CART = {
    "kind": "linear",
    "states": ["x", "v"],
    "channels": ["y"],
    "inputs": ["u"],
    "transition": [[1, 1], [0, 0.9]],
    "control": [[0], [1]],
    "observation": [[1, 0]],
    "process_std": 0.2,
    "measurement_std": 1,
}
S, F = "/v1/sessions/s", "/v1/fits/f"


def ok(response, status=200):
    assert response.status_code == status, response.text
    return response.json() if response.content else None


def refused(response, status=422):
    """The detail of a well-formed error."""
    body = ok(response, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert body["status"] == status
    return body["detail"]


def create(client, model, rows=None, path=S):
    ok(client.put(path, json=model), 201)
    return None if rows is None else post(client, rows, path)


def post(client, table, path=S, **params):
    return ok(client.post(f"{path}/measurements", json=table, params=params))


def upload(client, body, media="text/csv", path=f"{S}/measurements", **params):
    return client.post(path, content=body, headers={"content-type": media}, params=params)


def get(client, what, **params):
    params = {name.rstrip("_"): value for name, value in params.items()}
    return ok(client.get(f"{S}/{what}", params=params))


def paged(client, what, **params):
    page = get(client, what, **params)
    rows = page["rows"]
    while page["next"]:
        page = ok(client.get(page["next"]))
        rows += page["rows"]
    return rows


def filtered(client, model, data, **params):
    return ok(client.post("/v1/filter", json={**model, "data": data}, params=params))


def column(rows, name):
    return [row[name] for row in rows]


def timed(values, gap=1, start=0, name="y"):
    return [{"t": start + gap * place, name: value} for place, value in enumerate(values)]


def numbers(rows, name):
    """With NaN for null."""
    return np.array(column(rows, name), float)


def filtered_file(client, model, path, **params):
    parts = {"spec": (None, json.dumps(model)), "data": (path.name, path.read_bytes())}
    return ok(client.post("/v1/filter", files=parts, params=params))


def table(**columns):
    """With null for NaN."""
    cells = {name: np.asarray(values).tolist() for name, values in columns.items()}
    return {"columns": {name: [v if v == v else None for v in own] for name, own in cells.items()}}


def fitted(client, spec, data, **params):
    """Store a fit, in place of any other."""
    response = client.put(F, json={**spec, "data": data}, params={"replace": True, **params})
    assert response.is_success, response.text
    return response.json()


def predicted(client, data, **params):
    return ok(client.post(f"{F}/predict", json=data, params=params))


def draws(client, **params):
    response = client.get(f"{F}/draws", params={"format": "parquet", **params})
    return pl.read_parquet(io.BytesIO(response.content))


def vector(answer, key):
    return np.array(list(answer[key].values()), float)


def eventually(check, seconds=20):
    """Wait for work that the service does in the background."""
    deadline = time.monotonic() + seconds
    while not check():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
