"""Short ways to ask for a decision on a session's state."""

import mpmath
import numpy as np

from tests.calls import S, create, ok

LOPSIDED = {"yes": {"act": 0, "wait": 1e9}, "no": {"act": 1, "wait": 0}}


def ask(client, classes=None, path=S, **keys):
    return client.post(f"{path}/decide", json={"classes": classes, **keys})


def decided(client, condition, path=S, **keys):
    return ok(ask(client, {"yes": condition, "no": "else"}, path, **keys))


def chance(client, condition, exact=True, path=S, **keys):
    answer = decided(client, condition, path, **keys)
    assert answer["exact"] is exact, answer
    return answer["probabilities"]["yes"]


def believing(client, mean, cov, path=S):
    """A session whose states x, y and z have this normal distribution."""
    n = len(mean)
    model = {"kind": "linear", "states": list("xyz"[:n]), "transition": np.eye(n).tolist()}
    model |= {"observation": np.eye(1, n).tolist(), "process_std": 0, "measurement_std": 1}
    prior = {"mean": list(mean), "cov": np.asarray(cov, float).tolist()}
    create(client, model | {"prior": prior}, path=path)


def between(low, high, mean=0, std=1):
    """A normal probability, with digits to spare for any cancellation."""
    with mpmath.workdps(200):
        a, b = ((mpmath.mpf(end) - mean) / std for end in (low, high))
        a, b = (-b, -a) if a > 0 else (a, b)
        return float(mpmath.ncdf(b) - mpmath.ncdf(a))
