"""What learning and regression cost, beside statsmodels and River."""

import json
import warnings
from functools import partial
from statistics import median

import numpy as np
import polars as pl
from river.linear_model import BayesianLinearRegression
from statsmodels.tsa.statespace.structural import UnobservedComponents

from benchmarks import signals, traffic
from benchmarks.report import Result, seconds
from benchmarks.signals import LEVEL, TREND
from benchmarks.volume import MILLION, START, arrow, send
from service.readings import Readings
from service.schemas.models import parse_spec
from service.sessions.budget import Budget
from service.sessions.engine import Engine
from service.sessions.learning import Course, teach
from service.sessions.log import Log
from service.settings import Settings
from service.tables.formats import ARROW, CSV
from tests.server import serving


def uploading(client, model, body, media, repeats):
    """The median time to upload into a new session, and that session's last description."""
    times = []
    for _ in range(repeats):
        client.delete("/v1/sessions/s")
        client.put("/v1/sessions/s", json=model).raise_for_status()
        times.append(seconds(partial(send, client, "s", body, media)))
    return median(times), client.get("/v1/sessions/s").json()


def maximum_likelihood(client):
    rng, t = np.random.default_rng(11), np.arange(10_000.0)
    for what, signal, theirs in [
        ("level", signals.level(rng, t), "local level"),
        ("trend", signals.ramp(rng, t), "smooth trend"),
    ]:
        body = arrow(pl.DataFrame({"t": t, "y": signal.y}))
        taken, session = uploading(client, signal.model, body, ARROW, 15)
        peer, fits = UnobservedComponents(signal.y, theirs), []
        with warnings.catch_warnings(action="ignore"):
            fit = partial(peer.fit, disp=False, return_params=True)
            its = median(seconds(lambda: fits.append(fit())) for _ in range(3))  # noqa: B023
        ours = [session["learned"][key]["y"] ** 2 for key in ("measurement_std", "process_std")]
        if what == "trend":
            # Its trend has all of a step's noise in the rate, which is this model in other terms.
            ours[0] -= ours[1] / 6
        gain = peer.loglike(ours) - peer.loglike(fits[-1])
        yield Result(
            f"Learning a `{what}` from 10,000 rows",
            f"{taken * 1e3:.1f} ms, log-likelihood {gain:+.1e}",
            f"statsmodels {its * 1e3:.0f} ms",
            its / taken,
            10,
        )


def uploads(client):
    rng = np.random.default_rng(12)
    for model, make in [(LEVEL, signals.level), (TREND, signals.ramp), (TREND, signals.level)]:
        for uneven in (False, True):
            signal = signals.with_spikes(rng, make(rng, signals.times(rng, MILLION, uneven)))
            frame = pl.DataFrame({"t": (START + signal.t).round(3), "y": signal.y.round(3)})
            taken, session = uploading(client, model, frame.write_csv().encode(), CSV, 3)
            what = "damped " * ("damping" in session["learned"]) + f"`{model['kind']}`"
            what = f"A million rows of CSV, learning a {what}, {'un' * uneven}even times"
            yield Result(what, f"{taken:.2f} s", "2 s", 2 / taken, 1)


def regression(client):
    rng, rows = np.random.default_rng(13), MILLION
    inputs = pl.DataFrame(rng.normal(size=(rows, 8)), [f"x{k}" for k in range(8)])
    y = inputs.to_numpy() @ rng.normal(size=8) + rng.normal(size=rows)
    peer, pairs = BayesianLinearRegression(), list(zip(inputs[:20_000].to_dicts(), y, strict=False))
    its = seconds(lambda: [peer.learn_one(*pair) for pair in pairs]) / len(pairs)
    model = {"kind": "regression", "target": "y", "inputs": inputs.columns}
    body = arrow(inputs.with_columns(y=y))
    parts = {"spec": (None, json.dumps(model)), "data": ("data.arrow", body, ARROW)}
    filtering = partial(client.post, "/v1/filter?rows=false", files=parts)
    engine = Engine(parse_spec(model))
    readings = Readings(np.arange(rows), (*inputs.columns, "y"), np.column_stack((inputs, y)))

    def in_memory():
        budget = Budget(Settings())
        taught = teach(engine, Course(Log(None, 0, readings)), budget)[0]
        taught.replay(taught.filter.start(), [readings], budget)

    for what, taken in [
        ("in memory, as River", median(seconds(in_memory) for _ in range(3))),
        ("`/v1/filter`", median(seconds(lambda: filtering().raise_for_status()) for _ in range(3))),
        ("a session, on disk", uploading(client, model, body, ARROW, 3)[0]),
    ]:
        ours, theirs = f"{taken / rows * 1e9:.0f} ns a row", f"River {its * 1e9:,.0f} ns"
        yield Result(f"`regression` on 8 inputs: {what}", ours, theirs, its * rows / taken, 20)


def request_rates(folder):
    """Two servers take turns, so that both meet the machine in the same mood."""
    with serving(folder / "a.db") as (_, learns), serving(folder / "b.db") as (_, given):
        traffic.create(learns, TREND)
        traffic.create(given, {**traffic.TREND, "outliers": "keep"})
        rates = np.array(
            [[traffic.load(c, "POST", 10)[0] for c in (learns, given)] for _ in range(6)]
        )
    for what, (ours, theirs) in [("first 10 s", rates[0]), ("next 50 s", rates[1:].mean(axis=0))]:
        what = f"POSTs with learning and `reject`: 1,000 new sessions' {what}"
        yield Result(what, f"{ours:,.0f}/s", f"given noise {theirs:,.0f}/s", ours / theirs, 0.8)


def measure(folder):
    with serving(folder / "learning.db") as (_, client):
        for part in (maximum_likelihood, uploads, regression):
            yield from part(client)
    yield from request_rates(folder)
