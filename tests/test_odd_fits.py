"""Odd specs and tables for every kind of fit: an answer or a clear refusal, and never a 500."""

import random

import numpy as np
import pytest

from service.schemas.fits.kinds import FIT_KINDS, POSTERIORS
from tests.calls import F, S, ok, table
from tests.test_contract import ODD

SPECS = FIT_KINDS | {f"{kind} posterior": spec for kind, spec in POSTERIORS.items()}
METHODS = ["ridge", "bayes", "total", "gradient_descent", "annealing"]
SIZES, GAMMAS = (1e-150, 1, 1e150), ("gamma", "inverse_gamma")
LIKELY = {
    "method": METHODS,
    "degree": [0, 2, 7, 40],
    "intercept": [False],
    "inputs": [["x"], ["x", "z"]],
    "target": ["y", ["y"]],
    "measurement_std": [0, 1e-300, 1e-150, 1, 1e150],
    "penalty": [0, 1e-300, 1, 1e150],
    "penalize": ["slope", "curvature"],
    "input_std": [0, 1, 1e150],
    "prior": [{"mean": mean, "std": std} for mean in (0, 1e150) for std in (0, 1e-150, 1, 1e150)],
    "lags": [{"y": [1]}, {"x": [30]}],
    "fourier": [{"x": {"period": 2}}],
    "terms": [["exp(x)"], ["1"]],
    "components": [1, 2, 5],
    "kernel": ["rbf", "linear"],
    "max_lag": [1, 50],
    "noise_prior": [{"shape": shape, "scale": scale} for shape in (1e-6, 1e9) for scale in SIZES],
    "coefficient_prior": [{"shape": a, "scale": b} for a in (1e-6, 1, 1e6) for b in (*SIZES, None)],
    "draws": [1001],
    "parameters": [
        {"a": a, "b": b}
        for a in (0, {"min": -1e150, "max": 1e150}, {"prior": {"mean": 1e9, "std": 1e-150}})
        for b in (
            {"start": 0, "min": 0},
            *(
                {"prior": {"kind": kind, "shape": 1e-3, "scale": s}}
                for kind in GAMMAS
                for s in SIZES
            ),
        )
    ],
}
NEEDS = {"penalty": "ridge", "penalize": "ridge", "prior": "bayes", "input_std": "total"}


def odd_table(rng):
    rows, normal = rng.choice([1, 2, 3, 5, 20]), np.random.default_rng(rng.randrange(999)).normal

    def column():
        size = rng.choice([1, 1, 1, 1, 0, 1e-300, 1e-100, 1e100, 1e149])
        values = rng.choice([0, 0, 1, 1.8e9]) + size * rng.choice(
            [normal(size=rows), np.arange(rows) % 2]
        )
        return np.where(normal(size=rows) > rng.choice([9, 9, 1]), np.nan, values)

    columns = {"x": column(), "y": column(), "z": column()}
    columns |= rng.choice(
        [{}, {}, {"z": columns["x"]}, {"y": columns["x"]}, {"y_std": abs(column())}]
    )
    return table(**columns)


def odd_spec(rng, kind):
    fields, spec = SPECS[kind].model_fields, SPECS[kind].model_json_schema()["examples"][0]
    for key in rng.sample(sorted(fields), rng.choice([0, 1, 2, 3])):
        spec[key] = rng.choice(LIKELY.get(key, ODD) if rng.random() < 0.9 else ODD)
        spec |= {"method": NEEDS[key]} if key in NEEDS and kind == "linear" else {}
    if kind == "nonlinear posterior":
        spec["method"] = rng.choice(["laplace", "mcmc", "importance", "variational"])
    if rng.random() < 0.3 and (keys := sorted(fields.keys() & LIKELY.keys())):
        by, key = rng.choice(["cv", "loo", "holdout", "aic", "dic", "evidence"]), rng.choice(keys)
        spec["select"] = {"by": by, "over": {key: LIKELY[key][:3]}}
    return spec


@pytest.mark.parametrize("kind", SPECS)
def test_odd_fits_never_fail(serve, no_workers, kind):
    rng, fits = random.Random(0), 0
    with serve(max_seconds=0.3) as client:
        for _ in range(300 if kind == "linear" else 60):
            body = odd_spec(rng, kind) | {"data": odd_table(rng)}
            print(body)
            response = client.put(F, json=body, params={"replace": True})
            assert response.status_code in (200, 201, 422)
            if not response.is_success:
                continue
            fits += 1
            assert client.post(f"{F}/predict", json=odd_table(rng)).status_code in (200, 422)
            assert client.get(f"{F}/draws?limit=1").status_code in (200, 422)
            if client.put(S, json={"fit": "f"}).status_code != 422:
                assert client.post(f"{S}/measurements", json=odd_table(rng)).status_code < 500
                ok(client.delete(S), 204)
    assert fits > 0
