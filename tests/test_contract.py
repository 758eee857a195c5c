"""What holds for every route: the reference, errors, and no compiling while serving."""

import json
import random
import subprocess
import sys

import pytest

from estimators import compiled
from service.routes.dialects import INFLUX_PATHS
from service.schemas import answers, fleets
from service.schemas.classifiers import answers as classifier_answers
from service.schemas.fits import answers as fit_answers
from tests.calls import CART, LEVEL, S, create, get, ok, post, refused
from tests.server import ROOT


def operations(document):
    return [
        (m.upper(), path, op) for path, item in document["paths"].items() for m, op in item.items()
    ]


def test_every_route_and_schema_is_described_with_an_example(client):
    document = ok(client.get("/openapi.json"))
    for _, path, operation in operations(document):
        assert operation["description"], path
        assert all(parameter["description"] for parameter in operation.get("parameters", [])), path
        assert "application/problem+json" in operation["responses"]["default"]["content"]
    for name, schema in document["components"]["schemas"].items():
        assert schema["description"], name
        assert schema["examples"], name
        assert all("description" in field for field in schema["properties"].values()), name
    assert "//" not in "".join(
        line for line in client.get("/docs").text.splitlines() if "swagger-ui" in line
    )


def test_the_references_examples_work_and_its_shapes_are_true(client):
    create(client, LEVEL | {"channels": ["temp"]}, {"t": "2026-03-04", "temp": 1})
    ok(client.put("/v1/models/s", json=LEVEL | {"channels": ["temp"]}), 201)
    shapes = vars(answers) | vars(fleets) | vars(fit_answers) | vars(classifier_answers)
    for method, path, operation in operations(ok(client.get("/openapi.json"))):
        if method == "DELETE" or path in INFLUX_PATHS or path.endswith(("/events", "/metrics")):
            continue
        body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
        examples = {name: e["value"] for name, e in body.get("examples", {}).items()}
        shape = operation["responses"]["200"]["content"]["application/json"]["schema"]["$ref"]
        for name, example in (examples or {"s": body.get("example")}).items():
            query = {"above": 2, "horizon": "7d"} if path.endswith("crossing") else {}
            item = "mcmc" if "/fits" in path and not examples else name
            item = "lda" if "/classifiers" in path and not examples else item
            response = client.request(method, path.format(name=item), json=example, params=query)
            assert response.is_success, response.text
            shapes[shape.rpartition("/")[2]].model_validate(response.json())


def test_every_route_refuses_unknown_parameters(client):
    create(client, LEVEL)
    for method, path, _ in operations(ok(client.get("/openapi.json"))):
        response = client.request(method, path.format(name="s") + "?colour=red")
        assert "'colour'" in (str(ok(response, 400)) if path in INFLUX_PATHS else refused(response))
    assert "Did you mean 'smoothed'" in refused(client.get(f"{S}/history?smooth=true"))


def test_unknown_routes_and_methods(client):
    assert "/docs" in refused(client.get("/v1/session"), 404)
    response = client.patch(S)
    refused(response, 405)
    assert response.headers["allow"] == "GET, PUT, DELETE"


LEARNERS = [
    {"kind": "trend", "channels": ["y", "u"], "hold": 9, "seasons": [{"period": 7}]},
    {"kind": "gps", "hold": 9},
    {"kind": "regression", "target": "y", "inputs": ["u"], "lags": {"y": [1]}},
]


def test_no_request_compiles(client):
    create(client, CART, [{"y": 1, "u": 2, "y_std": 1}] * 3000)
    post(client, {"t": 5.5, "y": 1})
    post(client, [{"t": 3001, "y": 1}, {"t": 3002, "y": 1}])
    for path in ("history?smoothed=true", "history?every=7&from=9", "forecast", "state?at=9"):
        ok(client.get(f"{S}/{path}"))
    ok(client.get(f"{S}/crossing?above=1e9&horizon=5"))
    rows = [
        {"t": t, "y": t * t % 7, "u": t % 3, "lat": t * t % 5 / 1e5, "lon": 0} for t in range(99)
    ]
    for name, model in enumerate(LEARNERS):
        create(client, model, rows, path := f"{S}{name}")
        post(client, {**rows[0], "t": 200, "y_std": 1}, path)
        for what in (
            "history?smoothed=true&every=9",
            "diagnostics",
            "crossing?above=1e9&horizon=5",
        ):
            ok(client.get(f"{path}/{what}"))
    assert [len(kernel.signatures) for kernel in compiled.ENTRIES] == [1] * len(compiled.ENTRIES)


ODD = [
    None,
    True,
    0,
    -1,
    1.5,
    1e150,
    1e-300,
    1e308,
    10**30,
    9.2e9,
    -9.2e9,
    "",
    " ",
    "x",
    "*",
    "1e999",
]
ODD += [
    "now",
    "now-9999999d",
    "1ns",
    "100000d",
    "2026-01-01",
    "0001-01-01",
    "12:00",
    "\x00",
    "t",
    "y",
]
ODD += [
    [],
    [[]],
    [1, 2],
    [[1, 2], [3]],
    [[1e150, 0], [0, 1]],
    ["y", "y"],
    {},
    {"y": 1},
    {"mean": 1, "std": 0},
]


@pytest.mark.parametrize("seed", range(6))
def test_odd_requests_never_fail_or_spoil_a_session(client, seed):
    rng = random.Random(seed)
    model = [LEVEL, CART, {**CART, "step": "1d"}][seed % 3]
    create(client, model, [{"t": t, "y": t} for t in range(5)])
    routes = [
        op
        for op in operations(ok(client.get("/openapi.json")))
        if op[:2] != ("DELETE", "/v1/sessions/{name}") and not op[1].endswith("/events")
    ]
    keys = [*CART, "derivative", "prior", "step", "time_unit", "process_cov", "outlier_z"]
    for _ in range(500):
        method, path, operation = rng.choice(routes)
        names = [p["name"] for p in operation.get("parameters", []) if p["in"] == "query"]
        params = {name: str(rng.choice(ODD)) for name in names if rng.random() < 0.15}
        cells = ("t", "y", "u", "y_std", "date", "time", "reading_id", "columns")
        rows = [
            {k: rng.choice(ODD) for k in cells if rng.random() < 0.25}
            for _ in range(rng.choice([1, 1, 2]))
        ]
        body = rows * rng.choice([1, 1, 40])
        if method == "PUT":
            body, params = {**model, rng.choice(keys): rng.choice(ODD)}, {"replace": True}
        elif path == "/v1/filter":
            body = {**model, "data": body}
        headers = {"content-type": "application/json"}
        response = client.request(
            method, path.format(name="s"), params=params, content=json.dumps(body), headers=headers
        )
        assert response.status_code < 500
    again = client.post(
        "/v1/filter",
        json={**ok(client.get(S))["model"], "data": {"session": "s"}},
        params={"rows": False},
    )
    assert ok(again)["state"] == get(client, "state")


def test_starting_waits_for_no_library_that_only_fits_need():
    start = "import sys, service.app as app; app.warm_up(app.Settings()); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", start], cwd=ROOT, text=True).split()
    assert "numba" in loaded
    assert not {"sklearn", "scipy.stats"} & set(loaded)
