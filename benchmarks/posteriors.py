"""Effective draws a second on NIST's models beside emcee, and the coverage of intervals.

PUBLIC_DATA names a folder with NIST's files in `nist/nonlinear`.
"""

import io
import os
import time

import emcee
import numpy as np
import polars as pl

from benchmarks.nist import as_python, problems
from benchmarks.report import Result
from tests import nist
from tests.server import serving
from tests.test_posteriors import coverage

MODELS = "Misra1a Chwirut2 Kirby2 Gauss1 Thurber MGH10 Bennett5"
REPEATS, TARGET = 5, 10
WALKERS, BURN_IN, STEPS = 32, 2000, 10_000
RUNS = 1000


def effective(chain):
    """The fewest of any parameter, by emcee's own measure, from steps × walkers × parameters."""
    return chain[..., 0].size / emcee.autocorr.integrated_time(chain, tol=0).max()


def emcee_rate(spec, certified):
    """The better of two moves, vectorised, from the certified answer, and with burn-in free."""
    function, x, y = as_python(spec)

    def log_density(points):
        rss = ((function(x, *points.T[..., None]) - y) ** 2).sum(axis=1)
        return np.nan_to_num(-len(y) / 2 * np.log(rss), nan=-np.inf, neginf=-np.inf)

    rates, rng = [], np.random.default_rng(0)
    for move in (emcee.moves.StretchMove(), emcee.moves.DEMove()):
        start = certified[:, 2] + 1e-3 * certified[:, 3] * rng.normal(
            size=(WALKERS, len(certified))
        )
        sampler = emcee.EnsembleSampler(*start.shape, log_density, moves=move, vectorize=True)
        with np.errstate(all="ignore"):
            state = sampler.run_mcmc(start, BURN_IN, store=False)
            began = time.perf_counter()
            sampler.run_mcmc(state, STEPS)
        rates.append(1 / (time.perf_counter() - began) * effective(sampler.get_chain()))
    return max(rates)


def our_rate(client, spec):
    """The whole request, from NIST's second start, with the fit stored: the median over seeds."""
    rates = []
    for seed in range(REPEATS):
        began = time.perf_counter()
        client.put("/v1/fits/f?replace=true", json=spec | {"seed": seed}).raise_for_status()
        took = time.perf_counter() - began
        draws = pl.read_parquet(io.BytesIO(client.get("/v1/fits/f/draws?format=parquet").content))
        chains = draws[list(spec["parameters"])].to_numpy().reshape(4, draws.height // 4, -1)
        rates.append(effective(chains.swapaxes(0, 1)) / took)
    return np.median(rates)


def measure(folder):
    with serving(folder / "posteriors.db") as (_, client):
        if data := os.environ.get("PUBLIC_DATA"):
            known = problems(data, "nonlinear")
            for name in MODELS.split():
                spec = nist.nonlinear_spec(known[name], 1) | {"method": "mcmc"}
                ours, theirs = our_rate(client, spec), emcee_rate(spec, known[name].numbers)
                what = f"`mcmc` on NIST's {name}, effective draws a second"
                yield Result(what, f"{ours:,.0f}", f"emcee {theirs:,.0f}", ours / theirs, TARGET)
        for method in ("mcmc", "hierarchical"):
            found = coverage(client, method, RUNS)
            shares = ", ".join(f"{own:.1%}" for own in found)
            what = f"`{method}`: how often three 90% intervals hold the truth, in {RUNS:,} runs"
            yield Result(what, shares, "90%", 1 - abs(found / 0.9 - 1).max(), 0.97)
