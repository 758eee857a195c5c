"""`/v1/filter` over HTTP, from the first byte sent to the last received."""

import http.client
import io
import json
import os
from pathlib import Path

import httpx
import numpy as np
import polars as pl

from benchmarks.report import Result, seconds
from benchmarks.steps import problem, statsmodels
from service.cores import cores
from service.tables.formats import ARROW
from tests.server import serving

ROWS, REPEATS = 200_000, 7


def caller(client, model, frame, query=""):
    """The standard library's client, since httpx takes longer over the answer than the service."""
    parts = {
        "spec": (None, json.dumps(model), "application/json"),
        "data": ("table.arrows", frame.write_ipc_stream(None).getvalue(), ARROW),
    }
    request = httpx.Request("POST", client.base_url, files=parts)
    body = request.read()

    def call():
        link = http.client.HTTPConnection(client.base_url.host, client.base_url.port)
        link.request("POST", f"/v1/filter?format=arrow{query}", body, dict(request.headers))
        answer = link.getresponse()
        content = answer.read()
        assert answer.status == 200, content
        return content

    return call


def beside_statsmodels(client, n, m, smooth):
    A, H, Q, R, y = problem(n, m, 0.2, ROWS)
    matrices = {"transition": A, "observation": H, "process_cov": Q, "measurement_cov": R}
    model = {"kind": "linear", "prior": {"mean": 0, "std": 1}}
    model |= {name: matrix.tolist() for name, matrix in matrices.items()}
    frame = pl.DataFrame(y, [f"y{j}" for j in range(m)], nan_to_null=True)
    runs = (
        caller(client, model, frame, "&smoothed=true" * smooth),
        statsmodels(A, H, Q, R, y, smooth),
    )
    means = pl.read_ipc_stream(io.BytesIO(runs[0]()), columns=[f"x{i}" for i in range(n)])
    np.testing.assert_allclose(means.to_numpy(), runs[1](), atol=1e-6)
    rounds = [[seconds(run) for run in runs] for _ in range(2 if smooth else REPEATS)]
    ours, theirs = np.min(rounds, axis=0) * 1e3
    what = f"`/v1/filter{'?smoothed' * smooth}` with Arrow, ({n},{m}), 20% missing"
    return Result(what, f"{ours:,.0f} ms", f"statsmodels {theirs:,.0f} ms", theirs / ours, 2)


def by_device(process, client, what, model, devices, each):
    """On every core, and then with the same server held to one."""
    rng = np.random.default_rng(0)
    y = rng.normal(0, 0.1, (each, devices)).cumsum(axis=0) + rng.normal(size=(each, devices))
    t = 60 * np.arange(each)[:, None] + rng.random((each, devices))
    columns = {"t": t.ravel().round(3), "device": np.tile(np.arange(devices), each), "y": y.ravel()}
    call, times = caller(client, model, pl.DataFrame(columns), "&by=device"), []
    every = os.sched_getaffinity(0)
    for allowed in ({min(every)}, every):
        for thread in Path(f"/proc/{process.pid}/task").iterdir():
            os.sched_setaffinity(int(thread.name), allowed)
        times.append(min(seconds(call) for _ in range(3)))
    what = f"`/v1/filter?by=`, {devices:,} devices of {each:,} rows, {what}"
    one, ours = times
    return Result(what, f"{ours:.2f} s", f"one core {one:.2f} s", one / ours, 0.75 * cores())


def measure(folder):
    with serving(folder / "round_trips.db") as (process, client):
        for smooth in (False, True):
            yield beside_statsmodels(client, 4, 2, smooth)
            yield beside_statsmodels(client, 15, 6, smooth)
        trend = {"kind": "trend", "channels": ["y"]}
        given = trend | {"measurement_std": 1, "process_std": 1e-4}
        yield by_device(process, client, "a learned `trend`", trend, 50, 5000)
        yield by_device(process, client, "a learned `trend`", trend, 300, 200)
        yield by_device(process, client, "a given `trend`", given, 100, 10_000)
        seasons = {"seasons": [{"period": "1d", "harmonics": 3}]}
        seasons["process_std"] = {"y": 1e-4, "y_season": 1e-4}
        yield by_device(process, client, "with seasons", given | seasons, 100, 3000)
