"""Folding old readings into the state."""

import time

import numpy as np
import pytest

from tests.calls import (
    CART,
    LEVEL,
    TREND,
    S,
    column,
    create,
    eventually,
    filtered,
    get,
    ok,
    post,
    refused,
    timed,
)
from tests.stores import on_both_stores

pytestmark = on_both_stores
RNG = np.random.default_rng(0)
ROWS = [
    {"t": t, "y": 9 * (t > 28) + RNG.normal(), "u": RNG.normal(), "lat": 45 + t / 1e5, "lon": 7}
    for t in range(50)
]


def stored(client):
    return get(client, "measurements")["rows"]


def assert_close(state, expected):
    for key in ("mean", "std", "log_likelihood", "count", "t", "last_measured"):
        assert state[key] == pytest.approx(expected[key], abs=1e-7)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    "model",
    [
        LEVEL,
        {**CART, "step": 1, "observation": [[0, 1]]},
        {
            **TREND,
            "channels": ["y", "u"],
            "damping": {"y": 5},
            "seasons": [{"period": 9}],
            "hold": 3,
        },
        {"kind": "gps", "measurement_std": 3, "process_std": 1},
        {"kind": "regression", "target": "y", "lags": {"u": [1, 3]}, "measurement_std": 1},
    ],
)
def test_folding_deletes_rows_and_changes_no_estimate(serve, model):
    with serve() as client:
        before = create(client, {**model, "retain": "50ms"}, ROWS[:30])["state"]
        eventually(lambda: not stored(client))
        assert get(client, "state") == before
    with serve() as client:
        assert_close(get(client, "state"), before)
        ok(client.put(S, json={**model, "retain": "1h"}, params={"replace": True}))
        answer = post(client, ROWS[25:35] + ROWS[36:])
        assert (answer["accepted"], answer["expired"], answer["duplicates"]) == (19, 5, 0)
        assert_close(post(client, ROWS[35])["state"], filtered(client, model, ROWS)["state"])
        assert column(get(client, "history")["rows"], "t") == list(range(30, 50))
        assert "folded" in refused(client.get(f"{S}/state?at=12"))
        assert " arrived" not in stored(client)[0]


def test_a_reading_must_be_old_by_both_arrival_and_time(client):
    now = round(time.time())
    create(client, {**LEVEL, "retain": 1.5}, [*timed([1, 2]), {"t": now + 600, "y": 3}])
    time.sleep(0.9)
    post(client, {"t": 5, "y": 2})
    assert len(stored(client)) == 4
    eventually(lambda: len(stored(client)) < 4)
    assert column(stored(client), "t") == [5, now + 600]
    eventually(lambda: len(stored(client)) == 1)


def test_an_idle_session_is_folded_after_a_restart(serve):
    with serve() as client:
        create(client, {**LEVEL, "retain": 0.3}, ROWS)
    with serve() as client:
        time.sleep(1)
        assert stored(client) == []


def test_another_model_takes_over_the_states_that_it_shares(client):
    before = create(client, {**LEVEL, "retain": 0.01}, ROWS)["state"]
    eventually(lambda: not stored(client))
    state = ok(client.put(S, json=TREND, params={"replace": True}))["state"]
    assert state["mean"] == {"y": before["mean"]["y"], "y_rate": None}
    assert (state["std"]["y"], state["count"]) == (pytest.approx(before["std"]["y"]), 50)
    ok(client.delete(f"{S}/measurements?all=true"), 204)
    answer = post(client, ROWS[0])
    assert (answer["accepted"], answer["state"]["count"]) == (1, 1)


def test_what_was_learned_outlives_its_readings(client):
    create(client, {"kind": "level", "channels": ["y"], "retain": 0.01}, ROWS[:5])
    time.sleep(0.6)
    learned = post(client, ROWS[5:28])["learned"]
    eventually(lambda: not stored(client))
    for row in timed(RNG.normal(size=40).tolist(), start=28):
        post(client, row)
    assert ok(client.get(S))["learned"] == learned
    assert get(client, "state")["count"] == 68
    state = get(client, "state")
    model = {"kind": "level", "channels": ["y"], "retain": "1h"}
    replaced = ok(client.put(S, json=model, params={"replace": True}))
    assert replaced["learned"] == learned
    assert_close(replaced["state"], state)


def test_a_session_keeps_rows_until_it_has_learned(client):
    model = {"kind": "level", "channels": ["y"], "retain": 0.01}
    create(client, model, timed([5] * 3000))
    eventually(lambda: len(stored(client)) == 256)
    for row in timed(RNG.normal(size=20).tolist(), start=3000):
        post(client, row)
    eventually(lambda: not stored(client))
    before = get(client, "state")["mean"]["y"]
    replaced = ok(client.put(S, json={**model, "kind": "trend"}, params={"replace": True}))
    assert replaced["state"]["mean"] == {"y": before, "y_rate": None}
    for row in timed(RNG.normal(size=20).tolist(), start=3020):
        state = post(client, row)["state"]
        time.sleep(0.04)
    assert state["std"]["y"] > 0
