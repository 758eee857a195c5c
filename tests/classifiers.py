"""Short ways to fit a classifier and ask it, and rows to do it with."""

import json

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

from estimators.fits import mixture
from service.fits import workers
from service.schemas.classifiers.kinds import CLASSIFIER_KINDS
from tests.calls import ok, table

C = "/v1/classifiers/c"
KINDS = list(CLASSIFIER_KINDS)
RAW = {"calibrate": False, "folds": 2}
_POOLS = ThreadpoolController()


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    """No test waits for a worker to start, and an error shows where it happened."""
    monkeypatch.setattr(workers, "_BRIEF", 100)
    # One thread, as the command sets it. OpenMP's limit holds only in the thread that gives it.
    monkeypatch.setattr(mixture, "fit", _POOLS.wrap(limits=1, user_api="openmp")(mixture.fit))
    with _POOLS.limit(limits=1):
        yield


def inputs(x, **more):
    return table(**{f"x{place}": own for place, own in enumerate(np.transpose(x))}, **more)


def put(client, spec, data, **params):
    body = {"target": "y", **spec, "data": data}
    return client.put(C, json=body, params={"replace": True, **params})


def put_file(client, spec, content, name="a.csv", **params):
    parts = {"spec": (None, json.dumps({"target": "y", **spec})), "data": (name, content)}
    return client.put(C, files=parts, params={"replace": True, **params})


def stored(response):
    assert response.is_success, response.text
    return response.json()


def trained(client, kind, x, y, **keys):
    return stored(put(client, {"kind": kind, **keys}, inputs(x, y=y)))


def classified(client, data, **keys):
    return ok(client.post(f"{C}/classify", json={"data": data, **keys}))


def probabilities(client, x, **keys):
    rows = classified(client, inputs(x), **keys)["rows"]
    return np.array([[p for key, p in row.items() if key[:2] == "p_"] for row in rows], float)


def blobs(rows, width=3, classes=3, seed=0, apart=1.0):
    """Gaussian classes of unlike sizes, means and covariances."""
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % (classes + 1) % classes
    mixing = np.eye(width) + 0.3 * rng.normal(size=(classes, width, width))
    means = apart * rng.normal(size=(classes, width))
    return means[y] + np.einsum("ij,ijk->ik", rng.normal(size=(rows, width)), mixing[y]), y


def log_loss(found, y):
    return -np.log(found[np.arange(len(y)), y]).mean()
