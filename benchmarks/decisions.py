"""The time of a decision on live state over HTTP, beside that of the state itself."""

from functools import partial

import numpy as np

from benchmarks.report import Result, seconds
from tests.calls import TREND, S, create, timed
from tests.server import serving

CALLS = 300
QUESTIONS = {
    "a threshold": "y > 2",
    "a band, by `abs`": "abs(y - 1) > 2",
    "two states at once": "y > 2 and y_rate > 0",
    "two states at once, with a very rare class": "y > 55 and y_rate > 0",
}


def measure(folder):
    with serving(folder / "decisions.db") as (_, client):
        create(client, TREND, timed([1.0] * 20))

        def median(call):
            call().raise_for_status()
            return np.median([seconds(call) for _ in range(CALLS)])

        state = median(partial(client.get, f"{S}/state?ahead=10"))
        for what, condition in QUESTIONS.items():
            body = {"classes": {"high": condition, "fine": "else"}, "ahead": 10}
            took = median(partial(client.post, f"{S}/decide", json=body))
            times = f"{took * 1e3:.2f} ms", f"`state?ahead=` {state * 1e3:.2f} ms"
            yield Result(f"A session's `decide` over HTTP, on {what}", *times, state / took, 0)
