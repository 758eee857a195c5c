"""Correlations and delays, beside Pearson's formula on each overlap."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.calls import refused
from tests.learners import FIT, body, fitted, in_threads, table  # noqa: F401

pytestmark = pytest.mark.usefixtures("in_threads")
KIND = {"kind": "correlation"}


def overlap(first, second, delay):
    rows = [row for row in range(len(first)) if 0 <= row + delay < len(first)]
    pairs = np.column_stack((first[rows], second[np.add(rows, delay)]))
    pairs = pairs[~np.isnan(pairs).any(axis=1)]
    return np.corrcoef(pairs.T)[0, 1], len(pairs)


def only_pair(client, first, second, **keys):
    answer = fitted(client, KIND | keys, np.column_stack((first, second)))
    return answer["pairs"][0] | {"findings": answer["findings"]}


@pytest.mark.parametrize("gappy", [[], [0], [1], [0, 1, 2]])
def test_each_pair_matches_a_search_of_every_delay(client, gappy):
    rng = np.random.default_rng(0)
    source = np.convolve(rng.normal(size=330), np.ones(4))
    x = np.column_stack((source[20:320] + 1.8e9, -source[13:313], rng.normal(size=300)))
    x += rng.normal(0, 0.5, x.shape)
    x[:, gappy] = np.where(rng.random((300, len(gappy))) < 0.2, np.nan, x[:, gappy])
    x[100:105, gappy] = np.nan

    answer = fitted(client, KIND | {"max_lag": 20}, x)

    empty = np.isnan(x).all(axis=1).sum()
    assert (answer["count"], answer["dropped"]) == (300 - empty, empty)
    assert answer["pairs"][0]["delay"] == 7
    for pair, (a, b) in zip(answer["pairs"], [(0, 1), (0, 2), (1, 2)], strict=True):
        found = {delay: overlap(x[:, a], x[:, b], delay) for delay in range(-20, 21)}
        assert (pair["first"], pair["second"]) == (f"x{a}", f"x{b}")
        assert pair["delay"] == max(found, key=lambda delay: abs(found[delay][0]))
        assert_allclose((pair["r"], pair["count"]), found[0], 1e-6)
        assert_allclose((pair["delayed_r"], pair["delayed_count"]), found[pair["delay"]], 1e-6)
        assert answer["correlation"][b][a] ** 2 == pytest.approx(pair["r2"])
    assert "'x0 and x2', 'x1 and x2', R at the best delay" in answer["findings"][0]


@pytest.mark.parametrize(("period", "noise"), [(20, 0), (20.5, 0), (20, 0.3), (23.7, 0.3)])
@pytest.mark.parametrize("delay", [0, 7, -3])
def test_a_periodic_signal_gives_the_shortest_delay_in_phase(client, period, noise, delay):
    rows, noises = np.arange(600), np.random.default_rng(1).normal(0, noise, (2, 600))
    first, second = np.sin(2 * np.pi * np.array([rows, rows - delay]) / period) + noises

    pair = only_pair(client, first, second)

    # Noise can move the top of so round a peak by a row.
    assert abs(pair["delay"] - delay) <= (noise > 0)
    assert ["other delays fit as well" in finding for finding in pair["findings"]] == [True]


def test_a_tiny_overlap_never_wins(client):
    walks = np.random.default_rng(2).normal(size=(2, 40)).cumsum(axis=1)

    assert only_pair(client, *walks, max_lag=1000)["delayed_count"] >= 20


def test_a_wild_reading_outside_the_overlap_hides_nothing(client):
    source = np.random.default_rng(3).normal(size=105)

    pair = only_pair(client, source[5:], np.append(1e12, source[1:100]))

    assert (pair["delay"], pair["delayed_r"]) == (5, pytest.approx(1))


def test_series_read_on_alternate_rows_have_only_a_delay(client):
    first = np.random.default_rng(4).normal(size=60)
    first[1::2] = np.nan

    pair = only_pair(client, first, np.roll(first, 3))

    assert (pair["r"], pair["count"], pair["delay"]) == (None, 0, 3)


def test_doubtful_answers_are_explained(client):
    rows = np.arange(200.0)
    bump, later = np.exp(-(((rows - [[80], [110]]) / 30) ** 2))

    assert "Raise max_lag" in only_pair(client, bump, later, max_lag=10)["findings"][0]
    assert only_pair(client, bump, later, max_lag=0)["delay"] == 0
    flat = only_pair(client, bump, 0 * rows + 0.1)
    assert (flat["r"], flat["delay"]) == (None, None)
    assert "constant" in flat["findings"][0]


def test_one_input_and_predictions_are_refused(client):
    x = np.random.default_rng(5).normal(size=(9, 2))
    fitted(client, KIND, x)

    assert "compares pairs" in refused(client.post("/v1/fits", json=body(KIND, x[:, :1])))
    assert "nothing to predict" in refused(client.post(f"{FIT}/predict", json=table(x)))
