"""Filters from formulas beside dynamax, FilterPy and particles.

Estimand keeps each row's mean, covariance, expected readings and the likelihood, and applies its
outlier flag. The peers get Jacobians by hand or from JAX, and keep that much or less.
"""

import json
import math
from typing import NamedTuple

import jax
import numpy as np
import particles
from dynamax import nonlinear_gaussian_ssm as dynamax
from fastapi.testclient import TestClient
from filterpy import kalman
from particles import distributions, state_space_models

from benchmarks.report import Result, seconds
from estimators.filters.protocol import Block, Record
from service.app import create_app
from service.schemas.models import parse_spec
from service.settings import Settings

ROWS, FILTERPY_ROWS, REPEATS, DT = 20_000, 1_000, 7, 0.05


class Problem(NamedTuple):
    """`f` and `h` take the module that has the mathematics, and then the states."""

    transition: dict
    observation: dict
    f: object
    h: object
    f_slopes: object
    h_slopes: object
    start: list
    process: list
    sensors: list
    targets: tuple = (5, 50)


def turn_slopes(px, py, v, a, w):
    s, c = math.sin(a + w * DT) - math.sin(a), math.cos(a) - math.cos(a + w * DT)
    by_x = [1, 0, s / w, -v * c / w, v * (DT * math.cos(a + w * DT) - s / w) / w]
    by_y = [0, 1, c / w, v * s / w, v * (DT * math.sin(a + w * DT) - c / w) / w]
    return [by_x, by_y, [0, 0, 1, 0, 0], [0, 0, 0, 1, DT], [0, 0, 0, 0, 1]]


def radar_slopes(px, py, v, a, _):
    r, s, c = math.hypot(px, py), math.sin(a), math.cos(a)
    along, across = (px * c + py * s) / r, (py * c - px * s) / r
    by_rate = [v * across * py / r**2, -v * across * px / r**2, along, v * across, 0]
    return [[px / r, py / r, 0, 0, 0], [-py / r**2, px / r**2, 0, 0, 0], by_rate]


RING = 20


def ring(_, *x):
    """A step of Lorenz's 1996 model of weather round a circle of latitude."""
    return [x[i] + 0.01 * ((x[i + 1 - RING] - x[i - 2]) * x[i - 1] - x[i] + 8) for i in range(RING)]


def ring_slopes(*x):
    x, eye = np.array(x), np.eye(RING)
    ahead, behind, far = (np.roll(eye, shift, 1) for shift in (1, -1, -2))
    return 0.99 * eye + 0.01 * (
        (behind @ x)[:, None] * (ahead - far) + ((ahead - far) @ x)[:, None] * behind
    )


PROBLEMS = {
    "pendulum": Problem(
        {"a": "a + w*0.05", "w": "w - 0.05*(9.81*sin(a) + w)"},
        {"y": "sin(a)"},
        lambda _, a, w: [a + w * DT, w - DT * (9.81 * _.sin(a) + w)],
        lambda _, a, w: [_.sin(a)],
        lambda a, w: [[1, DT], [-DT * 9.81 * math.cos(a), 1 - DT]],
        lambda a, w: [[math.cos(a), 0]],
        [1, 0],
        [0.005, 0.1],
        [0.1],
    ),
    "tracker": Problem(
        {
            "px": "px + v/w*(sin(a + w*0.05) - sin(a))",
            "py": "py + v/w*(cos(a) - cos(a + w*0.05))",
            "v": "v",
            "a": "a + w*0.05",
            "w": "w",
        },
        {
            "range": "hypot(px, py)",
            "bearing": "atan2(py, px)",
            "closing": "v*(px*cos(a) + py*sin(a))/hypot(px, py)",
        },
        lambda _, px, py, v, a, w: [
            px + v / w * (_.sin(a + w * DT) - _.sin(a)),
            py + v / w * (_.cos(a) - _.cos(a + w * DT)),
            v,
            a + w * DT,
            w,
        ],
        lambda _, px, py, v, a, w: [
            _.hypot(px, py),
            _.atan2(py, px),
            v * (px * _.cos(a) + py * _.sin(a)) / _.hypot(px, py),
        ],
        turn_slopes,
        radar_slopes,
        [100, 0, 5, 0, 0.5],
        [0.01, 0.01, 0.01, 0.002, 0.0005],
        [0.3, 0.01, 0.3],
    ),
    "Lorenz's ring": Problem(
        {
            f"x{i}": f"x{i} + 0.01*((x{(i + 1) % RING} - x{(i - 2) % RING})*x{(i - 1) % RING} - "
            f"x{i} + 8)"
            for i in range(RING)
        },
        {f"y{i}": f"x{i}" for i in range(0, RING, 2)},
        ring,
        lambda _, *x: x[::2],
        ring_slopes,
        lambda *x: np.eye(RING)[::2],
        [*range(RING // 2)] * 2,
        [0.02] * RING,
        [0.2] * (RING // 2),
        (2, 2),
    ),
}


def simulated(problem):
    rng, x, y = np.random.default_rng(1), problem.start, []
    for _ in range(ROWS):
        x = rng.normal(problem.f(math, *x), problem.process)
        y.append(rng.normal(problem.h(math, *x), problem.sensors))
    return np.array(y)


def model_of(problem, method):
    return {
        "kind": "nonlinear",
        "method": method,
        "states": list(problem.transition),
        "transition": problem.transition,
        "observation": problem.observation,
        "prior": {"mean": problem.start, "std": 0.05},
        "process_std": problem.process,
        "measurement_std": problem.sensors,
    }


def estimand(model, y, record):
    built, rows = parse_spec(model).build(), len(y)
    block = Block(np.arange(rows), y, y[:0], np.empty((rows, 0)))
    return lambda: built.run(built.start(), block, record)


def with_dynamax(problem, method, y):
    jnp, n = jax.numpy, len(problem.start)
    Q, R = np.diag(problem.process) ** 2, np.diag(problem.sensors) ** 2
    A = np.array(problem.f_slopes(*problem.start))
    parameters = dynamax.ParamsNLGSSM(
        jnp.array(problem.f(math, *problem.start)),
        jnp.array(0.05**2 * A @ A.T + Q),
        lambda x: jnp.array(problem.f(jnp, *x)),
        jnp.array(Q),
        lambda x: jnp.array(problem.h(jnp, *x)),
        jnp.array(R),
    )
    fields = ["filtered_means", "filtered_covariances"]
    points = dynamax.UKFHyperParams(alpha=1.0, beta=0, kappa=3 - n)
    if method == "ekf":
        run = jax.jit(lambda y: dynamax.extended_kalman_filter(parameters, y, output_fields=fields))
    else:
        run = jax.jit(
            lambda y: dynamax.unscented_kalman_filter(parameters, y, points, output_fields=fields)
        )
    readings = jnp.asarray(y)
    return lambda: np.asarray(jax.block_until_ready(run(readings)).filtered_means)


def with_filterpy(problem, method, y):
    n, m = len(problem.start), len(problem.sensors)

    def f(x, _=None):
        return np.array(problem.f(math, *x.tolist()))

    def h(x):
        return np.array(problem.h(math, *x.tolist()))

    class Extended(kalman.ExtendedKalmanFilter):
        def predict_x(self, u=0):
            self.x = f(self.x)

    def run():
        points = kalman.JulierSigmaPoints(n, 3 - n)
        peer = (
            Extended(n, m)
            if method == "ekf"
            else kalman.UnscentedKalmanFilter(n, m, DT, h, f, points)
        )
        peer.x, peer.P = np.array(problem.start, float), 0.05**2 * np.eye(n)
        peer.Q, peer.R, means = np.diag(problem.process) ** 2, np.diag(problem.sensors) ** 2, []
        for z in y[:FILTERPY_ROWS]:
            if method == "ekf":
                peer.F = np.array(problem.f_slopes(*peer.x.tolist()))
                peer.predict()
                peer.update(z, lambda x: np.array(problem.h_slopes(*x.tolist())), h)
            else:
                peer.predict()
                peer.update(z)
            means.append(peer.x)
        return np.array(means)

    return run


def quickest(*runs, repeats=REPEATS):
    return np.min([[seconds(run) for run in runs] for _ in range(repeats)], axis=0)


def gaussian_steps():
    jax.config.update("jax_enable_x64", True)
    for name, problem in PROBLEMS.items():
        y = simulated(problem)
        for method in ("ekf", "ukf"):
            ours = estimand(model_of(problem, method), y, Record.COVARIANCES)
            peers, trace = (
                (with_dynamax(problem, method, y), with_filterpy(problem, method, y)),
                ours()[1],
            )
            for means in (peer() for peer in peers):
                # The unscented filters differ in their higher terms, and dynamax adds jitter.
                assert (
                    abs(means - trace.mean[: len(means)]) / trace.std[: len(means)]
                ).mean() < 0.05
            cost, *theirs = quickest(ours, *peers) / [ROWS, ROWS, FILTERPY_ROWS] * 1e9
            for peer, taken, target in zip(
                ("dynamax", "FilterPy"), theirs, problem.targets, strict=True
            ):
                yield Result(
                    f"`{method}` step, {name}, {len(problem.start)} states",
                    f"{cost:,.0f} ns",
                    f"{peer} {taken:,.0f} ns",
                    taken / cost,
                    target,
                )


class Walk(state_space_models.StateSpaceModel):
    def PX0(self):
        return distributions.Normal(scale=1.81**0.5)

    def PX(self, t, xp):
        return distributions.Normal(0.9 * xp)

    def PY(self, t, xp, x):
        return distributions.Normal(x, 1.0)


class Volatility(Walk):
    def PY(self, t, xp, x):
        return distributions.Normal(scale=np.exp(x / 2))


WALK = {"kind": "nonlinear", "method": "particle", "states": ["x"], "transition": {"x": "0.9*x"}}
WALK |= {"prior": {"mean": 0, "std": 1}, "process_std": 1}
SAMPLED = {
    Walk: WALK | {"observation": {"y": "x"}, "measurement_std": 1},
    Volatility: WALK | {"log_likelihood": {"y": "-(y^2*exp(-x) + x + 1.8378770664093453)/2"}},
}


def particle_steps():
    np.random.seed(1)
    for peer, model in SAMPLED.items():
        for count, rows in ((1_000, 2_000), (100_000, 50)):
            y = np.array(peer().simulate(rows)[1])
            ours = estimand(model | {"particles": count}, y, Record.ROWS)

            def theirs(peer=peer, y=y, count=count):
                smc = particles.SMC(state_space_models.Bootstrap(peer(), y), count, collect="off")
                smc.run()
                return smc.logLt

            score = (
                parse_spec(model | {"particles": count}).build().describe(ours()[0]).log_likelihood
            )
            np.testing.assert_allclose(score, theirs(), 5e-3)
            cost, taken = quickest(ours, theirs, repeats=5) / rows / count * 1e9
            what = f"One particle's step, {peer.__name__.lower()} model, {count:,} particles"
            yield Result(what, f"{cost:.1f} ns", f"particles {taken:.1f} ns", taken / cost, 2)


def through_http(folder):
    with TestClient(
        create_app(Settings(store=folder / "formulas.db")), base_url="http://localhost"
    ) as client:
        for method in ("ukf", "particle"):
            taken = []
            for k in range(20):
                # A model that the service has never seen.
                model = model_of(PROBLEMS["tracker"], method) | {"constants": {"unused": k}}
                path = f"/v1/sessions/{method}{k}"
                taken.append(
                    seconds(
                        lambda path=path, model=model: client.put(
                            path, json=model
                        ).raise_for_status()
                    )
                )
            yield Result(
                f"Creating a session from a tracker's formulas, `{method}`, worst of 20",
                f"{max(taken) * 1e3:.1f} ms",
                "50 ms",
                0.05 / max(taken),
                1,
            )
        problem = PROBLEMS["tracker"]
        y = simulated(problem)
        table = "\n".join([",".join(problem.observation), *(f"{a},{b},{c}" for a, b, c in y)])
        for method in ("ekf", "ukf"):
            files = {
                "spec": (None, json.dumps(model_of(problem, method))),
                "data": ("a.csv", table),
            }

            def call(files=files):
                client.post("/v1/filter?format=csv", files=files).raise_for_status()

            cost, taken = (
                quickest(call, with_filterpy(problem, method, y)) / [ROWS, FILTERPY_ROWS] * 1e9
            )
            what = f"`{method}` row through `/v1/filter`, CSV in and out, tracker"
            yield Result(
                what, f"{cost:,.0f} ns", f"FilterPy in memory {taken:,.0f} ns", taken / cost, 2
            )


def measure(folder):
    yield from gaussian_steps()
    yield from particle_steps()
    yield from through_http(folder)
