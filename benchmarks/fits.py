"""Linear fits and selection beside statsmodels and scikit-learn, and what fits cost over HTTP."""

import http.client
import io
import json
import statistics
import threading
from contextlib import closing
from functools import partial

import numpy as np
import polars as pl
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression, RidgeCV
from threadpoolctl import ThreadpoolController

from benchmarks.report import Result, seconds
from benchmarks.traffic import TREND
from service.fits.job import Job, perform
from service.schemas.fits.plan import parse_plan
from service.sessions.budget import Budget
from service.settings import Settings
from service.tables.numbers import Numbers
from tests.server import serving

PENALTIES = np.logspace(-3, 4, 50).tolist()
SETTINGS = Settings()
LIBRARIES = ThreadpoolController()


def problem(rows, inputs):
    rng = np.random.default_rng(rows)
    x = rng.normal(rng.uniform(-5, 5, inputs), 1, (rows, inputs))
    return x, x @ rng.normal(size=inputs) + rng.normal(size=rows), [f"x{k}" for k in range(inputs)]


def in_process(spec, names, values):
    """From the spec and an array to the answer's bytes, on one thread as in the service."""
    budget = Budget(SETTINGS)
    plan = parse_plan(dict(spec), SETTINGS, budget.afford)
    with LIBRARIES.limit(limits=1):
        return perform(
            Job(plan, Numbers((*names, "y"), values, (), True, {}, {}), 0.0), None, budget
        ).answer


def send(connection, method, path, body, media="application/json"):
    connection.request(method, path, body, {"Content-Type": media})
    response = connection.getresponse()
    answer = response.read()
    if response.status > 299:
        raise RuntimeError(answer)
    return answer


def as_arrow(spec, names, values):
    file = io.BytesIO()
    pl.DataFrame(values, [*names, "y"], orient="row").write_ipc_stream(file)
    part = '--estimand-benchmark\r\nContent-Disposition: form-data; name="{}"{}\r\n\r\n'
    head = f"{part.format('spec', '')}{json.dumps(spec)}\r\n" + part.format(
        "data", '; filename="a.arrow"'
    )
    body = head.encode() + file.getvalue() + b"\r\n--estimand-benchmark--\r\n"
    return body, "multipart/form-data; boundary=estimand-benchmark"


def uploaded(port, *body):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        send(connection, "POST", "/v1/fits", *body)


def beside(port, what, spec, data, peers):
    """The best of seven runs of each, taken in turn."""
    x, y, names = data
    spec = {"kind": "linear", "target": "y", "inputs": names, **spec}
    values = np.asfortranarray(np.column_stack((x, y)))
    ours = {
        "in process": partial(in_process, spec, names, values),
        "Arrow over HTTP": partial(uploaded, port, *as_arrow(spec, names, values)),
    }
    calls = ours | {name: call for name, (call, _) in peers.items()}
    rounds = [[seconds(call) for call in calls.values()] for _ in range(7)]
    best = dict(zip(calls, np.min(rounds, axis=0) * 1e3, strict=True))
    for way in ours:
        for name, (_, target) in peers.items():
            theirs, size = f"{name} {best[name]:.1f} ms", f"{len(x):,} rows of {len(names)} inputs"
            label = f"{what}, {size}, {way}"
            yield Result(label, f"{best[way]:.1f} ms", theirs, best[name] / best[way], target)


def with_errors(x, y):
    return sm.OLS(y, sm.add_constant(x)).fit().bse


def large(port):
    for size in ((200_000, 20), (20_000, 200), (2_000_000, 3)):
        x, y, _ = data = problem(*size)
        peers = {
            "statsmodels": (partial(with_errors, x, y), 2),
            "scikit-learn, no errors": (partial(LinearRegression().fit, x, y), 1),
        }
        yield from beside(port, "Least squares with errors", {}, data, peers)
    ridge = {"method": "ridge", "select": {"by": "loo", "over": {"penalty": PENALTIES}}}
    for size in ((200_000, 20), (5000, 100), (500, 10)):
        x, y, _ = data = problem(*size)
        peers = {"RidgeCV": (partial(RidgeCV(PENALTIES).fit, x, y), 2)}
        yield from beside(port, "Ridge, choosing among 50 penalties by `loo`", ridge, data, peers)


def small(connection, port):
    x, y, _ = problem(100, 1)
    data = {"columns": {"x": x[:, 0].tolist(), "y": y.tolist()}}
    fit = {"kind": "linear", "target": "y", "inputs": ["x"], "degree": 3, "data": data}
    send(connection, "PUT", "/v1/fits/f", body := json.dumps(fit).encode())
    send(connection, "PUT", "/v1/sessions/s", json.dumps(TREND).encode())
    post, predict = (
        partial(send, connection, "POST", path, row)
        for path, row in (
            ("/v1/sessions/s/measurements", b'{"y":1}'),
            ("/v1/fits/f/predict", b'{"x":1}'),
        )
    )
    fitting = statistics.median(
        seconds(partial(send, connection, "POST", "/v1/fits", body)) for _ in range(500)
    )
    yield Result(
        "Fitting a cubic to 100 rows over HTTP",
        f"{fitting * 1e3:.1f} ms",
        "10 ms",
        0.01 / fitting,
        1,
    )
    ours, posting = (
        np.median([[seconds(predict), seconds(post)] for _ in range(3000)], axis=0) * 1e6
    )
    yield Result(
        "One-row `predict` from a stored fit over HTTP",
        f"{ours:.0f} µs",
        f"a reading's POST {posting:.0f} µs",
        posting / ours,
        1,
    )
    slow = fit | {"method": "bayes", "prior": {"mean": 0, "std": 1}}
    slow["select"] = {"by": "loo", "over": {"degree": list(range(1, 13)) * 5}}
    asker, waits = threading.Thread(target=uploaded, args=(port, json.dumps(slow).encode())), []
    asker.start()
    while asker.is_alive():
        waits.append(seconds(post))
    busy, idle = (np.percentile(own, 99) * 1e3 for own in (waits, [seconds(post) for _ in waits]))
    yield Result(
        "p99 of POSTs during a long fit", f"{busy:.2f} ms", f"idle {idle:.2f} ms", idle / busy, 0.5
    )


def measure(folder):
    with serving(folder / "fits.db") as (_, client):
        port = client.base_url.port
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            yield from small(connection, port)
        yield from large(port)
