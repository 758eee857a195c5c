"""NIST's reference problems: the nonlinear suite's speed beside lmfit, and tables of accuracy.

`python -m benchmarks nist` times the suite, and `python -m benchmarks.nist` prints the tables of
docs/nist.md. PUBLIC_DATA names a folder with NIST's files in `nist/linear` and `nist/nonlinear`.
"""

import http.client
import json
import os
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

import lmfit
import numpy as np
import statsmodels.api as sm
from scipy import linalg, optimize

from benchmarks.fits import send
from benchmarks.report import Result, seconds
from estimators.fits.sample import Sample
from service.schemas.fits.kinds import parse_fit
from service.settings import Settings
from tests import nist
from tests.server import serving

REPEATS = 7
TARGET = 2
SMALL_FIT_SECONDS = 0.01
SPREADS, DRAWS = (0.1, 0.5, 1.0), 10
_FUNCTIONS = {"exp": np.exp, "sin": np.sin, "cos": np.cos, "atan": np.arctan, "pi": np.pi}


def problems(data, kind):
    names = nist.LINEAR if kind == "linear" else nist.NONLINEAR
    return {
        name: nist.certified(Path(data, "nist", kind) / f"{name}.dat") for name in names.split()
    }


def as_python(spec):
    """The formula as a peer's user would write it, with its x and y."""
    columns = {name: np.array(column) for name, column in spec["data"]["columns"].items()}
    y, names = columns.pop("y"), ", ".join(spec["parameters"])
    x = np.squeeze(list(columns.values()))
    formula = spec["formula"].replace("x1", "x[0]").replace("x2", "x[1]")
    return eval(f"lambda x, {names}: {formula}", dict(_FUNCTIONS)), x, y


def in_process(spec, settings):
    columns = {name: np.array(column) for name, column in spec["data"]["columns"].items()}
    document = {key: value for key, value in spec.items() if key != "data"}

    def run():
        own = parse_fit(document)
        own.check(settings)
        sample = Sample(np.column_stack([columns[name] for name in own.columns]), columns["y"])
        model = own.fit(sample, lambda: None)
        return own.report(model, sample) | own.criteria(model, sample)

    return run


def by_lmfit(spec):
    function, x, y = as_python(spec)
    # By default it gives up at the first overflow, and would be timed on less work.
    finite = partial(lmfit.Model, nan_policy="propagate")
    return lambda: finite(function).fit(y, x=x, **spec["parameters"])


def measure(folder):
    if not (data := os.environ.get("PUBLIC_DATA")):
        return
    nonlinear = problems(data, "nonlinear").values()
    specs = [nist.nonlinear_spec(problem, start) for problem in nonlinear for start in (0, 1)]
    settings = Settings()
    with (
        serving(folder / "nist.db") as (_, client),
        closing(http.client.HTTPConnection("127.0.0.1", client.base_url.port)) as connection,
        np.errstate(all="ignore"),
    ):
        post = partial(send, connection, "POST", "/v1/fits")
        runs = [
            (in_process(spec, settings), partial(post, json.dumps(spec).encode()), by_lmfit(spec))
            for spec in specs
        ]
        times = [[[seconds(run) for run in own] for own in runs] for _ in range(REPEATS)]
    ours, served, theirs = np.min(times, axis=0).sum(axis=0)
    what, peer = f"NIST's {len(specs)} nonlinear fits", f"lmfit {theirs * 1e3:,.0f} ms"
    yield Result(f"{what}, in process", f"{ours * 1e3:,.0f} ms", peer, theirs / ours, TARGET)
    yield Result(f"{what}, over HTTP", f"{served * 1e3:,.0f} ms", peer, theirs / served, TARGET)
    small = np.median(times, axis=0)[0, 1]
    limit, ratio = f"{SMALL_FIT_SECONDS * 1e3:g} ms", SMALL_FIT_SECONDS / small
    yield Result("A small nonlinear fit over HTTP", f"{small * 1e3:.1f} ms", limit, ratio, 1)


def cell(problem, found):
    """The digits of the parameters and of their errors."""
    if found is None:
        return "fails"
    pairs = zip(found, problem.numbers[:, -2:].T, strict=True)
    return " / ".join(f"{np.floor(10 * nist.digits(*pair)) / 10:.1f}" for pair in pairs)


def by_estimand(client, spec):
    answer = client.post("/v1/fits", json=spec).json()
    return [list(answer[key].values()) for key in ("mean", "std")] if "mean" in answer else None


def by_curve_fit(spec):
    try:
        mean, cov = optimize.curve_fit(*as_python(spec), list(spec["parameters"].values()))
    except RuntimeError:
        return None
    return mean, np.sqrt(cov.diagonal())


def linear_rows(client, data):
    for name, problem in problems(data, "linear").items():
        spec, y = nist.linear_spec(problem), np.array(problem.columns["y"])
        terms = [np.ones(len(y))] * spec["intercept"]
        for power in range(1, spec["degree"] + 1):
            terms += [np.array(problem.columns[name]) ** power for name in spec["inputs"]]
        design = np.column_stack(terms)
        ols, lstsq = sm.OLS(y, design).fit(), linalg.lstsq(design, y)[0]
        found = by_estimand(client, spec), (lstsq, lstsq), (ols.params, ols.bse)
        ours, scipy, statsmodels = (cell(problem, own) for own in found)
        yield name, ours, scipy.split(" / ")[0], statsmodels


def nonlinear_rows(client, data):
    for name, problem in problems(data, "nonlinear").items():
        specs = [nist.nonlinear_spec(problem, start) for start in (0, 1)]
        solvers = partial(by_estimand, client), by_curve_fit
        yield name, *(cell(problem, solver(spec)) for solver in solvers for spec in specs)


def outcome(spec, certified, answer):
    """Judged by the sum of squares, since terms that swap places make the same curve."""
    if answer is None:
        return "refused"
    function, x, y = as_python(spec)
    points = np.array(answer, float), certified
    found, least = (np.sum((function(x, *point) - y) ** 2) for point in points)
    return "best" if found <= least * (1 + 1e-4) + 1e-16 * (y @ y) else "other"


def perturbed_rows(client, data):
    """Each start is multiplied by exp(spread · z), with a standard normal z for each parameter."""
    solvers = {"Estimand": partial(by_estimand, client), "`curve_fit`": by_curve_fit}
    for spread in SPREADS:
        rng, counts = np.random.default_rng(0), {solver: Counter() for solver in solvers}
        for problem in problems(data, "nonlinear").values():
            for start in (0, 1) * DRAWS:
                spec = nist.nonlinear_spec(problem, start)
                for name in problem.names:
                    spec["parameters"][name] *= float(np.exp(spread * rng.normal()))
                for name, solver in solvers.items():
                    found = solver(spec)
                    counts[name][outcome(spec, problem.numbers[:, 2], found and found[0])] += 1
        for name, own in counts.items():
            shares = (f"{own[key] / own.total():.1%}" for key in ("best", "other", "refused"))
            yield f"{spread:g}", name, *shares


def main(data):
    tables = {
        "Set | Estimand | `scipy.linalg.lstsq` | statsmodels' `OLS`": linear_rows,
        "Set | Estimand, start 1 | Start 2 | `curve_fit`, start 1 | Start 2": nonlinear_rows,
        "Spread | Solver | Certified minimum | Another answer | Refused": perturbed_rows,
    }
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder) / "s.db") as (_, client):
        for heading, rows in tables.items():
            print(f"\n| {heading} |\n{'|---' * (heading.count('|') + 1)}|")
            for row in rows(client, data):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main(os.environ.get("PUBLIC_DATA") or sys.exit("Set PUBLIC_DATA to the folder above nist."))
