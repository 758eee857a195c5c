"""Least squares, against NIST, statsmodels, Bishop's table and 80-digit arithmetic."""

import time

import mpmath
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from tests import nist
from tests.calls import F, fitted, numbers, ok, predicted, refused, table, vector

LINE = {"kind": "linear", "target": "y", "inputs": ["x"]}
PLANE = {"kind": "linear", "target": "y", "inputs": ["a", "b"]}


def plane(seed, rows=40):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(5, 2, rows), rng.normal(-30, 0.1, rows)
    return a, b, 1 + 2 * a - 3 * b + rng.normal(size=rows)


@pytest.mark.parametrize("name", nist.LINEAR.split())
def test_nist_to_seven_digits(client, public_data, name):
    problem = nist.certified(public_data / "nist" / "linear" / f"{name}.dat")
    answer = ok(client.post("/v1/fits", json=nist.linear_spec(problem)))
    assert nist.digits(vector(answer, "mean"), problem.numbers[:, 0]) >= 7
    assert nist.digits(vector(answer, "std"), problem.numbers[:, 1]) >= 7


@pytest.mark.parametrize(
    ("degree", "wanted"),
    [
        (0, [0.19]),
        (1, [0.82, -1.27]),
        (3, [0.31, 7.99, -25.43, 17.37]),
        (9, [0.35, 232.37, -5321.83, 48568.31, -231639.30, 640042.26, -1061800.52, 1042400.18]),
    ],
)
def test_bishops_table(client, public_data, degree, wanted):
    x, y = np.loadtxt(public_data / "prml" / "curvefitting.txt").T
    answer = fitted(client, LINE | {"degree": degree}, table(x=x, y=y))
    # The file rounds x to six decimals, which the ninth degree feels in the fifth digit.
    assert_allclose(vector(answer, "mean")[: len(wanted)], wanted, rtol=2e-5, atol=0.005)
    assert any("too many terms" in finding for finding in answer["findings"]) == (degree == 9)
    assert (answer["std"]["intercept"] is None) == (degree == 9)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("degree", [1, 2])
def test_every_figure_is_that_of_statsmodels(client, intercept, degree):
    a, b, y = plane(degree)
    b += 29

    def terms(a, b):
        products = [a * a, a * b, b * b] * (degree - 1)
        return np.column_stack([*[np.ones_like(a)] * intercept, a, b, *products])

    answer = fitted(
        client, PLANE | {"intercept": intercept, "degree": degree}, table(a=a, b=b, y=y)
    )
    peer = sm.OLS(y, terms(a, b)).fit()
    assert answer["names"][intercept:] == ["a", "b", "a^2", "a*b", "b^2"][: 3 * degree - 1]
    assert_allclose(vector(answer, "mean"), peer.params, rtol=1e-8)
    assert_allclose(answer["cov"], peer.cov_params(), rtol=1e-8)
    assert_allclose(vector(answer, "interval"), peer.conf_int(), rtol=1e-8)
    keys = ["r2", "rss", "residual_std", "residual_std_ml", "log_likelihood", "aic", "bic"]
    noises = np.sqrt([peer.scale, peer.ssr / 40])
    wanted = [peer.rsquared, peer.ssr, *noises, peer.llf, peer.aic, peer.bic]
    assert_allclose([answer[key] for key in keys], wanted, rtol=1e-9)
    rows = predicted(client, table(a=a[:5] + 1, b=b[:5]), level=0.9)["rows"]
    theirs = peer.get_prediction(terms(a[:5] + 1, b[:5]))
    assert_allclose(numbers(rows, "y_curve_std"), theirs.se_mean, rtol=1e-8)
    assert_allclose(numbers(rows, "y_expected_std"), theirs.se_obs, rtol=1e-8)
    band = np.column_stack((numbers(rows, "y_low"), numbers(rows, "y_high")))
    assert_allclose(band, theirs.conf_int(obs=True, alpha=0.1), rtol=1e-8)


def test_a_column_of_ones_counts_as_an_intercept(client):
    a, _, y = plane(0)
    answer = fitted(client, PLANE | {"intercept": False}, table(a=a, b=np.ones(40), y=y))
    peer = sm.OLS(y, np.column_stack((a, np.ones(40)))).fit()
    assert_allclose([*vector(answer, "mean"), answer["r2"]], [*peer.params, peer.rsquared])


def test_known_errors_weigh_rows_and_are_not_rescaled(client):
    a, b, y = plane(3)
    stds = np.linspace(0.5, 2, 40)
    answer = fitted(client, PLANE, table(a=a, b=b, y=y, y_std=stds))
    peer = sm.WLS(y, sm.add_constant(np.c_[a, b]), stds**-2).fit(cov_type="fixed scale")
    assert_allclose(vector(answer, "mean"), peer.params, rtol=1e-9)
    assert_allclose(vector(answer, "interval"), peer.conf_int(), rtol=1e-8)
    assert_allclose([answer["r2"], answer["chi2"]], [peer.rsquared, peer.ssr])
    wanted = -np.sum(np.log(2 * np.pi * stds**2) + (peer.resid / stds) ** 2) / 2
    assert answer["log_likelihood"] == pytest.approx(wanted)
    row = predicted(client, {"a": 5, "b": -30, "y_std": 3})["rows"][0]
    assert row["y_expected_std"] == pytest.approx(np.hypot(3, row["y_curve_std"]))
    small = fitted(client, PLANE | {"measurement_std": 0.01}, table(a=a, b=b, y=y))
    assert "times the given errors" in small["findings"][0]


def test_a_row_with_no_error_is_met(client):
    fitted(client, LINE, table(x=[0, 1, 2, 3], y=[5, 1, 2, 3], y_std=[0, 1, 1, 1]))
    rows = predicted(client, [{"x": 0}, {"x": 1}])["rows"]
    assert_allclose(numbers(rows, "y_expected"), [5, 5 - (4 + 6 + 6) / 14], rtol=1e-9)


@pytest.mark.parametrize("dates", [False, True])
def test_a_polynomial_in_unix_time_keeps_its_precision(client, dates):
    def times(u):
        seconds = 1_800_000_000 + np.array(u)
        return seconds.astype("datetime64[s]").astype(str) if dates else seconds

    u = np.arange(0, 70, 10)
    spec = LINE | {"inputs": ["when"], "degree": 2}
    answer = fitted(client, spec, table(when=times(u), y=4 + 0.5 * u + 0.02 * u * u))
    assert_allclose(vector(answer, "mean"), [6.47999991e16, -71999999.5, 0.02], rtol=1e-12)
    ahead = predicted(client, table(when=times([30, 100])))
    assert_allclose(numbers(ahead["rows"], "y_expected"), [37, 254], rtol=1e-12)
    assert [row["extrapolated"] for row in ahead["rows"]] == [False, True]
    assert "extrapolates in 1 row" in ahead["findings"][0]


@pytest.mark.parametrize("seed", range(8))
def test_any_origin_and_unit_match_exact_arithmetic(client, seed):
    rng = np.random.default_rng(seed)
    degree, intercept = int(rng.integers(1, 7)), seed % 2 == 0
    x = 10.0 ** rng.uniform(-9, 9) * (10.0 ** rng.uniform(-2, 7) + rng.uniform(-1, 1, 30))
    y = rng.normal(size=30) * 10.0 ** rng.uniform(-9, 9)
    answer = fitted(client, LINE | {"degree": degree, "intercept": intercept}, table(x=x, y=y))
    with mpmath.workdps(300):
        powers = range(not intercept, degree + 1)
        terms = mpmath.matrix([[mpmath.mpf(v) ** k for k in powers] for v in x])
        inverse = (terms.T * terms) ** -1
        exact = inverse * terms.T * mpmath.matrix(y)
        curve = np.array((terms * exact).tolist(), float)[:, 0]
        stds = [float(mpmath.sqrt(inverse[k, k])) for k in range(len(powers))]
    stds = np.array(stds) * np.sqrt(np.sum((y - curve) ** 2) / (30 - len(stds)))
    assert_allclose(vector(answer, "std"), stds, rtol=1e-9)
    assert (abs(vector(answer, "mean") - np.array(exact.tolist(), float)[:, 0]) < 1e-9 * stds).all()
    rows = predicted(client, table(x=x))["rows"]
    assert_allclose(numbers(rows, "y_expected"), curve, atol=1e-10 * y.std())


def test_fourier_lagged_and_formula_terms(client):
    rng = np.random.default_rng(4)
    x, y = rng.uniform(1, 30, 60), rng.normal(size=60)
    x[20] = np.nan
    spec = LINE | {"fourier": {"x": {"period": 12}}, "lags": {"y": [2]}, "terms": ["log(x)"]}
    answer = fitted(client, spec, table(x=x, y=y))
    turn = 2 * np.pi * x / 12
    terms = np.c_[
        np.ones(60), x, np.sin(turn), np.cos(turn), np.r_[np.nan, np.nan, y[:-2]], np.log(x)
    ]
    peer = sm.OLS(y, terms, missing="drop").fit()
    assert answer["names"] == ["intercept", "x", "x_sin1", "x_cos1", "y_lag2", "log(x)"]
    assert (answer["count"], answer["dropped"]) == (57, 3)
    assert_allclose(vector(answer, "mean"), peer.params, rtol=1e-9)
    again = predicted(client, table(x=x, y=y))
    assert_allclose(numbers(again["rows"], "y_expected"), terms @ peer.params, atol=1e-12)
    assert "begin it 2 row(s) earlier" in again["findings"][0]


def test_each_target_has_its_own_rows(client):
    a, b, y = plane(5)
    b[:4] = np.nan
    answer = fitted(client, LINE | {"inputs": ["a"], "target": ["y", "b"]}, table(a=a, b=b, y=y))
    row = predicted(client, {"a": 2})["rows"][0]
    for name, values in {"y": y, "b": b}.items():
        peer = sm.OLS(values, sm.add_constant(a), missing="drop").fit()
        assert_allclose(vector(answer["targets"][name], "std"), peer.bse)
        assert row[f"{name}_expected"] == pytest.approx(peer.params @ [1, 2])
    assert answer["targets"]["b"]["dropped"] == 4


@pytest.mark.parametrize(
    ("copy", "unknown"),
    [
        (lambda a: 2 * a, ["a", "c"]),
        (lambda a: 1.8 * a + 32, ["intercept", "a", "c"]),
        (lambda a: a / 3 + 1.8e9, ["intercept", "a", "c"]),
        (lambda a: np.array([float(f"{v:.15g}") for v in a / 7]), ["a", "c"]),
        (lambda a: 0 * a + 0.1, ["intercept", "c"]),
        (lambda a: 0 * a, ["c"]),
    ],
)
def test_collinear_inputs_are_null_and_the_rest_is_still_known(client, copy, unknown):
    a, b, y = plane(6)
    answer = fitted(client, PLANE | {"inputs": ["a", "b", "c"]}, table(a=a, b=b, c=copy(a), y=y))
    peer = sm.OLS(y, sm.add_constant(np.c_[a, b])).fit()
    assert [name for name, value in answer["mean"].items() if value is None] == unknown
    assert all(repr(name) in answer["findings"][0] for name in unknown)
    assert_allclose([answer["mean"]["b"], answer["std"]["b"]], [peer.params[2], peer.bse[2]], 1e-6)
    assert answer["aic"] == pytest.approx(peer.aic)
    assert answer["cov"][3] == [None] * 4
    new = np.array([4.0, 6.0, 6.0])
    ahead = predicted(client, table(a=new, b=[-30] * 3, c=copy(new) + np.array([0, 0, 0.01])))
    wanted = peer.predict([[1, 4, -30], [1, 6, -30], [1, np.nan, 0]])
    assert_allclose(numbers(ahead["rows"], "y_expected"), wanted, rtol=1e-6)
    assert "does not determine 'y' in 1 row" in ahead["findings"][-1]


def test_more_terms_than_rows_predicts_only_those_rows(client):
    answer = fitted(client, LINE | {"degree": 5}, table(x=[0, 1, 2], y=[3, 1, 4]))
    assert list(answer["mean"].values()) == [pytest.approx(3)] + [None] * 5
    rows = predicted(client, table(x=[1, 1.5]))["rows"]
    assert_allclose(numbers(rows, "y_expected"), [1, np.nan])


def test_nearly_collinear_inputs_are_named(client):
    a, b, y = plane(7)
    answer = fitted(client, PLANE, table(a=a, b=a + b / 100, y=y))
    assert "'a', 'b' are all but collinear" in answer["findings"][0]
    assert fitted(client, PLANE, table(a=a, b=b, y=y))["findings"] == []


def test_millions_of_terms_are_refused_at_once_with_the_count(client):
    spec, start = LINE | {"inputs": [f"x{k}" for k in range(20)], "degree": 10}, time.monotonic()
    assert "30,045,015 terms" in refused(client.put(F, json=spec | {"data": []}))
    assert "ESTIMAND_MAX_TERMS" in refused(
        client.put(F, json=spec | {"degree": 10**18, "data": []})
    )
    assert time.monotonic() - start < 5
