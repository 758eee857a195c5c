"""Ridge, total and Bayesian linear fits, against dense solves and numerical integration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn.linear_model import Ridge, RidgeCV

from tests.calls import F, fitted, numbers, predicted, refused, table, vector

LINE = {"kind": "linear", "target": "y", "inputs": ["x"]}
WIDE = {"kind": "linear", "target": "y", "inputs": list("abcde"), "method": "ridge"}
BAYES, TOTAL = LINE | {"method": "bayes"}, LINE | {"method": "total"}


def wide(rows=30):
    rng = np.random.default_rng(rows)
    x = rng.normal(3, [1, 2, 0.5, 1, 1], (rows, 5))
    y = x @ [0.5, 0.4, 0.3, 0.2, 0.1] + rng.normal(size=rows)
    return x, y, table(**dict(zip("abcde", x.T, strict=True)), y=y)


def line(rows=12, seed=1):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 3, rows)
    return x, 1 + 2 * x + rng.normal(0, 0.5, rows)


@pytest.mark.parametrize("rows", [4, 30])
@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_is_scikit_learns(client, rows, intercept):
    x, y, data = wide(rows)
    answer = fitted(client, WIDE | {"penalty": 2.5, "intercept": intercept}, data)
    peer = Ridge(2.5, fit_intercept=intercept).fit(x, y)
    assert_allclose(vector(answer, "mean"), [*[peer.intercept_] * intercept, *peer.coef_])


@pytest.mark.parametrize(("penalize", "order"), [("slope", 1), ("curvature", 2), (None, 3)])
def test_tikhonov_on_neighbouring_coefficients(client, penalize, order):
    x, y, data = wide()
    matrix = np.diff(np.eye(5), order, axis=0)
    answer = fitted(client, WIDE | {"penalty": 7, "penalize": penalize or matrix.tolist()}, data)
    terms, matrix = np.c_[np.ones(30), x], np.c_[np.zeros(len(matrix)), matrix]
    inverse = np.linalg.inv(terms.T @ terms + 7 * matrix.T @ matrix)
    mean, spent = inverse @ terms.T @ y, np.trace(inverse @ terms.T @ terms)
    assert_allclose(vector(answer, "mean"), mean)
    assert_allclose(answer["cov"], inverse * np.sum((y - terms @ mean) ** 2) / (30 - spent))


@pytest.mark.parametrize(("penalize", "order"), [("slope", 1), ("curvature", 2)])
def test_tikhonov_on_a_curve(client, penalize, order):
    x, y = line(25)
    spec = LINE | {"degree": 3, "fourier": {"x": {"period": 2}}, "method": "ridge"}
    answer = fitted(client, spec | {"penalty": 0.3, "penalize": penalize}, table(x=x, y=y))

    def terms(k):
        powers = [np.polynomial.Polynomial.basis(p).deriv(k)(x) for p in range(4)]
        return np.c_[*powers, *(np.pi**k * np.sin(np.pi * (x + q / 2)) for q in (k, k + 1))]

    normal = terms(0).T @ terms(0) + 0.3 * terms(order).T @ terms(order) / 25
    assert_allclose(vector(answer, "mean"), np.linalg.solve(normal, terms(0).T @ y), rtol=1e-7)


def test_a_penalty_left_out_is_chosen_by_leave_one_out(client):
    x, y, data = wide()
    best = RidgeCV(np.logspace(-3, 4, 400)).fit(x, y).alpha_
    assert fitted(client, WIDE, data)["penalty"] == pytest.approx(best, rel=0.2)


def test_bishops_bayesian_curve(client, public_data):
    x, y = np.loadtxt(public_data / "prml" / "curvefitting.txt").T
    spec = BAYES | {"degree": 9, "prior": {"mean": 0, "std": 5e-3**-0.5}}
    answer = fitted(client, spec | {"measurement_std": 11.1**-0.5}, table(x=x, y=y))
    terms, grid = np.vander(x, 10, True), np.vander(at := np.linspace(0, 1, 21), 10, True)
    cov = np.linalg.inv(5e-3 * np.eye(10) + 11.1 * terms.T @ terms)
    rows = predicted(client, table(x=at))["rows"]
    assert_allclose(numbers(rows, "y_expected"), 11.1 * grid @ cov @ terms.T @ y, rtol=1e-9)
    variance = 1 / 11.1 + np.sum(grid @ cov * grid, axis=1)
    assert_allclose(numbers(rows, "y_expected_std") ** 2, variance, rtol=1e-9)
    marginal = stats.multivariate_normal(cov=np.eye(10) / 11.1 + terms @ terms.T / 5e-3)
    assert answer["evidence"] == pytest.approx(marginal.logpdf(y))


@pytest.mark.parametrize(
    "cov", [[[4, 1], [1, 2]], [[4, 0], [0, 0]], [[1, 2], [2, 4]], [[0, 0], [0, 0]]]
)
def test_any_normal_prior_with_known_noise(client, cov):
    x, y = line()
    spec = BAYES | {"prior": {"mean": [0.5, 1.5], "cov": cov}, "measurement_std": 0.5}
    answer, terms = fitted(client, spec, table(x=x, y=y)), np.c_[np.ones(12), x]
    marginal = terms @ cov @ terms.T + 0.25 * np.eye(12)
    gain = cov @ terms.T @ np.linalg.inv(marginal)
    assert_allclose(vector(answer, "mean"), [0.5, 1.5] + gain @ (y - terms @ [0.5, 1.5]))
    assert_allclose(answer["cov"], cov - gain @ terms @ cov, atol=1e-12)
    wanted = stats.multivariate_normal(terms @ [0.5, 1.5], marginal).logpdf(y)
    assert answer["evidence"] == pytest.approx(wanted)


def test_a_flat_prior_and_unknown_noise_give_students_t(client):
    x, y = line(7)
    answer, peer = fitted(client, BAYES, table(x=x, y=y)), stats.linregress(x, y)
    slope = stats.t(5, peer.slope, peer.stderr)
    assert_allclose(
        [answer["std"]["x"], *answer["interval"]["x"]], [slope.std(), *slope.interval(0.95)]
    )
    assert answer["median"]["x"] == answer["map"]["x"] == pytest.approx(peer.slope)
    few = fitted(client, BAYES, table(x=x[:4], y=y[:4]))
    assert few["std"]["x"] is None
    assert None not in few["interval"]["x"]
    assert "measurement_std" in refused(
        client.post("/v1/fits", json=BAYES | {"data": table(x=x[:2], y=y[:2])})
    )


@pytest.mark.parametrize("prior", [(0, 1, 1, 0.4), (None, None, 1, 0.25), (0, 0.3, -1, 0.45)])
def test_a_prior_and_unknown_noise_match_a_grid(client, prior):
    x, y = line()
    given = {"intercept": prior[:2], "x": prior[2:]} if prior[1] else {"x": prior[2:]}
    mean, std = ({name: pair[k] for name, pair in given.items()} for k in (0, 1))
    answer = fitted(client, BAYES | {"prior": {"mean": mean, "std": std}}, table(x=x, y=y))
    axis = np.linspace(-7, 11, 1501)
    a, b = np.meshgrid(axis, axis, indexing="ij")
    rss = sum((own - a - b * at) ** 2 for at, own in zip(x, y, strict=True))
    # Integrating σ out by hand leaves rss to the power −n/2.
    density = rss**-6 * stats.norm.pdf(b, *prior[2:])
    density *= stats.norm.pdf(a, *prior[:2]) if prior[1] else 1
    if prior[1]:
        wanted = np.log(density.sum() * 0.012**2 * 120 / 2 / np.pi**6)
        assert answer["evidence"] == pytest.approx(wanted, abs=1e-6)
    density /= density.sum()
    cov = np.cov([a.ravel(), b.ravel()], aweights=density.ravel(), ddof=0)
    assert_allclose(vector(answer, "mean"), [np.sum(density * a), np.sum(density * b)], atol=1e-5)
    assert_allclose(answer["cov"], cov, rtol=1e-3)
    ends = np.interp([0.025, 0.5, 0.975], density.sum(axis=0).cumsum(), axis + 0.006)
    low, high = answer["interval"]["x"]
    assert_allclose([low, answer["median"]["x"], high], ends, atol=1e-3)
    assert_allclose(
        vector(answer, "map"), [a.flat[density.argmax()], b.flat[density.argmax()]], atol=0.02
    )
    row = predicted(client, {"x": 2})["rows"][0]
    below = stats.t.cdf((row["y_low"] - a - 2 * b)[::5, ::5] / np.sqrt(rss[::5, ::5] / 12), 12)
    assert np.average(below, weights=density[::5, ::5]) == pytest.approx(0.025, abs=1e-5)


def test_total_is_the_least_principal_direction(client):
    x, y, data = wide()
    answer = fitted(client, WIDE | {"method": "total"}, data)
    both = np.c_[x, y]
    _, sizes, turn = np.linalg.svd(both - both.mean(axis=0))
    slopes = -turn[-1, :5] / turn[-1, 5]
    assert_allclose(vector(answer, "mean"), [y.mean() - x.mean(axis=0) @ slopes, *slopes])
    assert answer["rss"] == pytest.approx(sizes[-1] ** 2)


@pytest.mark.parametrize("intercept", [True, False])
def test_total_with_each_rows_error_minimises_the_distances(client, intercept):
    (x, y), stds = line(30), np.linspace(0.2, 1, 30)
    spec = TOTAL | {"input_std": 0.2, "intercept": intercept}
    answer = fitted(client, spec, table(x=x, y=y, y_std=stds))

    def distances(p):
        return (y - p[0] * intercept - p[-1] * x) / np.hypot(stds, 0.2 * p[-1])

    peer = optimize.least_squares(distances, [1] * (1 + intercept), ftol=1e-15, xtol=1e-15)
    assert_allclose(vector(answer, "mean"), peer.x, rtol=1e-7)


def test_total_has_honest_errors_where_least_squares_is_biased(client):
    rng, scores = np.random.default_rng(0), []
    for _ in range(300):
        true = rng.normal(size=200)
        data = table(x=true + rng.normal(0, 0.7, 200), y=2 * true + rng.normal(0, 0.7, 200))
        answer = client.post("/v1/fits", json=TOTAL | {"data": data}).json()
        scores.append((answer["mean"]["x"] - 2) / answer["std"]["x"])
    assert abs(np.mean(scores)) < 0.2
    assert np.std(scores) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"penalty": 1}, '"method":"ridge"'),
        ({"method": "ridge", "penalize": [[1, 2, 3]]}, "a column for each"),
        ({"method": "bayes", "prior": {"mean": {"z": 1}, "std": 1}}, "unknown name 'z'"),
        ({"method": "total", "degree": 2}, "no degree"),
        ({"method": "total", "input_std": 1}, "measurement_std"),
        ({"inputs": ["x", "y"]}, "cannot explain itself"),
        ({"inputs": ["xx"]}, "no column 'xx'"),
        ({"terms": ["log(-x)"]}, "no complete row"),
        ({"degre": 2}, "Did you mean 'degree'"),
    ],
)
def test_a_wrong_spec_is_explained(client, keys, message):
    x, y = line()
    assert message in refused(client.put(F, json=LINE | keys | {"data": table(x=x, y=y)}))
