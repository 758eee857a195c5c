"""Fitting arrays through the API. Their columns are called x0, x1… and y."""

import numpy as np
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from service.fits import workers
from tests.calls import numbers, ok

FIT = "/v1/fits/f"


@pytest.fixture
def in_threads(monkeypatch):
    """A worker process would take longer to start than these fits take."""
    monkeypatch.setattr(workers, "_BRIEF", 60)
    with threadpool_limits(1):
        yield


def table(x, **others):
    columns = {f"x{place}": column for place, column in enumerate(np.transpose(x))} | others
    return {"columns": {name: np.asarray(column).tolist() for name, column in columns.items()}}


def body(spec, x, y=None, **others):
    """NaN goes as null."""
    inputs = [f"x{place}" for place in range(np.shape(x)[1])]
    x, given = np.where(np.isnan(x), None, x), {} if y is None else {"y": y}
    target = {} if y is None else {"target": "y"}
    return {"inputs": inputs, **target, **spec, "data": table(x, **given, **others)}


def fitted(client, spec, x, y=None, path=FIT, **others):
    response = client.put(path, json=body(spec, x, y, **others), params={"replace": True})
    assert response.is_success, response.text
    return response.json()


def predicted(client, x, path=FIT, **others):
    rows = ok(client.post(f"{path}/predict", json=table(x, **others)))["rows"]
    return {name: numbers(rows, name) for name in rows[0]}


def values(by_name):
    return np.array(list(by_name.values()))


def standardised(regressor):
    pipeline = make_pipeline(StandardScaler(), regressor)
    return TransformedTargetRegressor(pipeline, transformer=StandardScaler())


def surface(rows, seed, noise=0.1):
    """Three inputs in unlike units, of which the last is idle."""
    rng = np.random.default_rng(seed)
    z = rng.uniform(-2, 2, (rows, 3))
    y = np.sin(2 * z[:, 0]) + z[:, 1] ** 2 / 2 + rng.normal(0, noise, rows)
    return z * [1, 30, 0.1] + [0, 500, 2], 10 * y + 70


def wave(rows, seed, noise=0.1, cycles=3):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, cycles * 2 * np.pi, (rows, 1))
    return x, np.sin(x[:, 0]) + rng.normal(0, noise, rows)
