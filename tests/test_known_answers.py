"""Published figures, and small cases that other filters get wrong, through HTTP."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.calls import LEVEL, S, column, create, filtered, get, ok, post, refused, upload

PAIR = {"kind": "linear", "transition": [[1, 0], [0, 1]], "process_std": 0}


def assert_state(state, mean, cov, rtol=1e-10):
    assert_allclose(list(state["mean"].values()), mean, rtol=rtol, atol=1e-300)
    assert_allclose(state["cov"], cov, rtol=rtol)


def test_nile(client, public_data):
    """Durbin and Koopman, Time Series Analysis by State Space Methods, chapter 2."""
    noise = {"measurement_cov": 15099, "process_cov": 1469.1}
    create(client, {"kind": "level", "channels": ["volume"], **noise})

    state = ok(upload(client, (public_data / "nile.csv").read_bytes(), time="year"))["state"]

    assert state["mean"]["volume"] == pytest.approx(798.3703, abs=5e-5)
    assert state["log_likelihood"] == pytest.approx(-632.5456, abs=5e-5)
    assert get(client, "state", at=1971)["cov"] == [[pytest.approx(5501.258, abs=5e-4)]]


def test_a_wide_prior_and_a_sharp_sensor(client):
    model = {"kind": "trend", "channels": ["y"], "process_std": 0, "measurement_cov": 1e-8}
    rows = {"columns": {"t": [0, 1, 2, 3], "y": [2, 5, 8, 11]}}
    state = create(client, {**model, "prior": {"mean": 0, "std": 1e5}}, rows)["state"]
    assert_state(state, [11, 3], [[7e-9, 3e-9], [3e-9, 2e-9]])


def test_a_missing_channel_leaves_the_others(client):
    prior = {"mean": [10, 20], "cov": [[4, 2], [2, 3]]}
    model = {**PAIR, "observation": [[1, 0], [0, 1]], "measurement_std": 1, "prior": prior}
    assert_state(
        create(client, model, {"y": [13, None]})["state"], [12.4, 21.2], [[0.8, 0.4], [0.4, 2.2]]
    )


@pytest.mark.parametrize("restart", [False, True])
def test_a_late_reading_takes_its_place(serve, restart):
    with serve() as client:
        create(client, LEVEL)
        for t, y in [(0, 10), (2, 11), (3, 12)] + [(1, 14)] * (not restart):
            post(client, {"t": t, "y": y})
    with serve() as client:
        assert post(client, {"t": 1, "y": 14})["late"] == restart
        assert_state(get(client, "state"), [11.8352941176], [[0.5058823529]])


def test_a_resent_reading_counts_once(client):
    create(client, {**LEVEL, "prior": {"mean": 20, "cov": 4}})
    answers = [post(client, {"t": 5, "y": 22}) for _ in range(5)]
    assert column(answers, "duplicates") == [0, 1, 1, 1, 1]
    assert_state(answers[-1]["state"], [21.6], [[0.8]])


@pytest.mark.parametrize("rows", [None, {"t": 0}])
def test_a_long_gap(client, rows):
    model = {"kind": "linear", "derivative": -0.5, "observation": 1, "process_cov": 2}
    create(client, {**model, "measurement_std": 1, "prior": {"mean": 8, "std": 0}}, rows)
    assert_state(get(client, "state", ahead=1), [4.8522452777], [[1.2642411177]])
    assert_state(get(client, "state", ahead="1h"), [0], [[2]])


def test_the_score_is_from_before_the_update(client):
    answer = filtered(client, {**LEVEL, "prior": {"mean": 0, "cov": 3}}, {"y": 6})
    assert answer["rows"][0]["y_z"] == pytest.approx(3)
    assert answer["state"]["log_likelihood"] == pytest.approx(-6.1120857138)


def test_an_exact_sensor(client):
    prior = {"mean": 0, "cov": [[4, 2], [2, 3]]}
    create(client, {**PAIR, "observation": [[1, 0]], "measurement_std": 0, "prior": prior})
    answers = [post(client, {"y0": y}) for y in (6, 6, 7)]
    assert column(answers, "outliers") == [0, 0, 1]
    for answer in answers:
        assert_state(answer["state"], [6, 3], [[0, 0], [0, 2]])


def test_one_number_is_no_covariance_of_two_states(client):
    model = {"kind": "linear", "transition": np.eye(2).tolist(), "observation": [[1, 0]]}
    detail = refused(client.put(S, json={**model, "measurement_std": 1, "process_cov": 0.2}))
    assert "process_std" in detail
    assert "matrix" in detail
