"""Tables that lead a careless fit to a confident wrong answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from estimators.fits import process
from tests.calls import fitted, numbers, predicted, refused, table, vector
from tests.learners import in_threads  # noqa: F401

pytestmark = pytest.mark.usefixtures("in_threads")
ON_X = {"target": "y", "inputs": ["x"]}
LINE, RIDGE = ON_X | {"kind": "linear"}, ON_X | {"kind": "linear", "method": "ridge"}


def formula(text, names, **starts):
    parameters = dict.fromkeys(names, 1) | starts
    return {"kind": "nonlinear", "target": "y", "formula": text, "parameters": parameters}


def covered(rows, y):
    return np.mean((numbers(rows, "y_low") < y) & (y < numbers(rows, "y_high")))


def test_a_ridge_that_chose_its_penalty_has_honest_intervals(client):
    rng, hits = np.random.default_rng(0), 0
    for _ in range(100):
        x = rng.normal(size=30)
        answer = fitted(client, RIDGE, table(x=x, y=0.3 * x + rng.normal(size=30)))
        hits += answer["interval"]["x"][0] < 0.3 < answer["interval"]["x"][1]
    assert hits >= 87


@pytest.mark.parametrize("keys", [{}, {"penalty": 0.001}])
def test_a_ridge_with_more_inputs_than_rows_has_bands_of_the_right_size(client, keys):
    rng, names, shares = np.random.default_rng(1), [f"x{k}" for k in range(60)], []
    for _ in range(12):
        x = rng.normal(size=(130, 60))
        y = x @ rng.normal(0, 0.3, 60) + rng.normal(size=130)
        fitted(
            client,
            RIDGE | {"inputs": names} | keys,
            table(**dict(zip(names, x[:30].T, strict=True)), y=y[:30]),
        )
        rows = predicted(client, table(**dict(zip(names, x[30:].T, strict=True))))["rows"]
        assert numbers(rows, "y_high").max() < 30
        shares.append(covered(rows, y[30:]))
    assert 0.9 < np.mean(shares) < 0.99


def test_a_term_for_one_row_does_not_stop_a_choice(client):
    x = np.arange(40.0)
    data = table(x=x, y=5 * np.sin(x / 4) + np.random.default_rng(2).normal(0, 0.1, 40))
    keys = {"degree": 7, "terms": ["x > 38.5"]}
    assert fitted(client, RIDGE | keys | {"penalize": "curvature"}, data)["r2"] > 0.99
    scores = []
    for select in ({"by": "loo"}, {"by": "cv", "folds": 40}):
        answer = fitted(
            client, LINE | keys | {"select": select | {"over": {"degree": [0, 7]}}}, data
        )
        assert answer["selected"] == {"degree": 7}
        scores.append(numbers(answer["candidates"], "score"))
    assert_allclose(*scores)


@pytest.mark.parametrize("start", [0, 1990])
@pytest.mark.parametrize(
    ("harmonics", "unknown"),
    [(6, {"t_sin6"}), (7, {"t_sin5", "t_cos5", "t_sin6", "t_sin7", "t_cos7"})],
)
def test_waves_that_the_rows_cannot_see_are_null(client, start, harmonics, unknown):
    spec = LINE | {"inputs": [], "fourier": {"t": {"period": 1, "harmonics": harmonics}}}
    y = np.random.default_rng(3).normal(size=120)
    answer = fitted(client, spec, table(t=start + np.arange(120) / 12, y=y))
    assert {name for name, value in answer["mean"].items() if value is None} == unknown
    rows = predicted(client, table(t=start + np.array([10 + 1 / 12, 0.04])))["rows"]
    assert_allclose(numbers(rows, "y_expected"), [y[1::12].mean(), np.nan])


def test_a_decay_in_unix_time_is_refused_with_its_remedy(client):
    data = table(x=1.79e9 + 600 * np.arange(7), y=20 + 50 * np.exp(-np.arange(7) / 1.5))
    spec = formula("a*exp(-x/b) + c", "", a=50, b=800, c=20) | {"data": data}
    assert "write (x-1790000000)" in refused(client.post("/v1/fits", json=spec))
    spec["formula"] = "a*exp(-(x-1790000000)/b) + c"
    assert_allclose(vector(fitted(client, spec, data), "mean"), [50, 900, 20])


@pytest.mark.parametrize("period", [10, 12, 17, 24, 29, 36, 40])
def test_a_wave_from_a_lazy_start_is_right_or_in_doubt(client, period):
    def wave(x):
        return 10 + 2 * np.sin(2 * np.pi * x / period)

    x, spec = np.arange(120), formula("a*sin(2*pi*x/P + p) + c", "aPpc")
    response = client.put("/v1/fits/f", json=spec | {"data": table(x=x, y=wave(x).round(1))})
    if not response.is_success:
        assert "did not converge" in refused(response)
    elif not response.json()["findings"]:
        rows = predicted(client, table(x=x + 0.3))["rows"]
        assert_allclose(numbers(rows, "y_expected"), wave(x + 0.3), atol=0.1)


@pytest.mark.parametrize(("place", "width"), [(60, 8), (35, 3), (85, 5), (50, 15)])
@pytest.mark.parametrize("height", [1, {"start": 1, "min": 0}])
def test_a_peak_is_found_from_a_lazy_start(client, place, width, height):
    x, spec = np.arange(101), formula("a*exp(-(x-m)^2/(2*s^2)) + c", "amsc", a=height)
    y = 1 + 10 * np.exp(-((x - place) ** 2) / (2 * width**2))
    assert_allclose(
        abs(vector(fitted(client, spec, table(x=x, y=y.round(1))), "mean")),
        [10, place, width, 1],
        0.02,
    )


def test_formulas_that_are_compared_take_the_parameters_that_they_use(client):
    x, spec = np.arange(30), formula("a", "abc", b=0.1)
    spec["select"] = {"by": "bic", "over": {"formula": ["a*x", "a*exp(-b*x)", "a*exp(-b*x) + c"]}}
    answer = fitted(client, spec, table(x=x, y=5 * np.exp(-x / 9) + 0.01 * (-1) ** x))
    assert answer["spec"]["parameters"].keys() == {"a", "b"}


@pytest.mark.parametrize("spike", [20, -1e6])
def test_support_vectors_ignore_wild_readings(client, spike):
    x = np.linspace(0, 10, 100)
    y = np.sin(x) + np.random.default_rng(4).normal(0, 0.05, 100)
    y[[20, 50]] += spike
    fitted(client, ON_X | {"kind": "svm"}, table(x=x, y=y))
    assert_allclose(
        numbers(predicted(client, table(x=x))["rows"], "y_expected"), np.sin(x), atol=0.1
    )


@pytest.mark.parametrize("kind", ["gp", "svm"])
def test_rows_sent_three_times_give_no_false_certainty(client, kind):
    rng = np.random.default_rng(5)
    x = rng.uniform(0, 10, 550)
    y = np.sin(x) + rng.normal(0, 0.3, 550)
    fitted(client, ON_X | {"kind": kind}, table(x=np.tile(x[:50], 3), y=np.tile(y[:50], 3)))
    assert covered(predicted(client, table(x=x[50:]))["rows"], y[50:]) > 0.87


def test_a_process_finds_detail_that_only_neighbouring_rows_show(client, monkeypatch):
    # The same shortfall as a year of hours has at full size.
    for name, rows in {"SEARCH_ROWS": 60, "EXACT_ROWS": 120, "_CLUMP": 60}.items():
        monkeypatch.setattr(process, name, rows)
    monkeypatch.setattr(process, "landmarks_for", lambda _: 600)
    x = np.arange(1500)
    y = 10 * np.sin(x / 240) + 4 * np.sin(x / 4) + np.random.default_rng(6).normal(0, 0.5, 1500)
    assert fitted(client, ON_X | {"kind": "gp"}, table(x=x, y=y))["residual_std"] < 0.6


def test_groups_far_apart_keep_their_own_widths(client):
    groups = np.random.default_rng(7).normal([0, 2e4], [1.2, 50], (200, 2))
    spec = {"kind": "mixture", "inputs": ["x"], "components": 2}
    answer = fitted(client, spec, data := table(x=groups.ravel(), z=np.arange(400)))
    assert_allclose([own["std"]["x"] for own in answer["components"]], groups.std(axis=0), 1e-4)
    assert answer["findings"] == []
    spec |= {"inputs": ["x", "z"], "select": {"over": {"inputs": "subsets"}}, "data": data}
    assert "do not compare" in refused(client.post("/v1/fits", json=spec))


def test_delays_that_mean_little_are_flagged(client):
    spec, rng = {"kind": "correlation", "inputs": ["a", "b"]}, np.random.default_rng(8)
    walks = [table(a=a, b=b) for a, b in rng.normal(size=(40, 2, 300)).cumsum(axis=2)]
    assert sum("chance" in str(fitted(client, spec, own)["findings"]) for own in walks) >= 37
    a = np.sin(np.arange(200) * np.pi / 12)
    assert "other delays fit as well" in str(fitted(client, spec, table(a=a, b=-a))["findings"])
