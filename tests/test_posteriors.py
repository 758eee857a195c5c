"""Posteriors against closed forms, numerical integration and simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from tests.calls import draws, fitted, predicted, table, vector
from tests.integration import Grid, noise_integrated

pytestmark = pytest.mark.usefixtures("no_workers")
SAMPLERS, BELLS = ["mcmc", "importance"], ["laplace", "variational"]
X = np.linspace(0, 3, 12)
DESIGN = np.vander(X, 2, increasing=True)
Y = 1 + 0.5 * X + 0.4 * np.random.default_rng(1).normal(size=12)
LINE = {"kind": "nonlinear", "target": "y", "formula": "a + b*x", "parameters": {"a": 0, "b": 0}}
PRIORS = {"a": {"prior": {"mean": 0, "std": 0.5}}, "b": {"prior": {"mean": 1, "std": 0.2}}}
SHARES = np.array([0.025, 0.5, 0.975])


def quantiles(answer):
    """By parameter, at SHARES."""
    low, high = vector(answer, "interval").T
    return np.column_stack((low, vector(answer, "median"), high))


def check(answer, mean, std, below, exact=False):
    """Within four of its own stated errors. `below` gives the true probabilities of quantiles."""
    assert answer["findings"] == []
    errors = vector(answer, "mean_error")
    assert (errors < 0.03 * std).all()
    if "ess" not in answer:
        errors += 1e-6 * std if exact else 0.003 * std
    assert (abs(vector(answer, "mean") - mean) <= 4 * errors).all()
    assert_allclose(vector(answer, "std"), std, rtol=1e-5 if exact else 0.05)
    count = min(answer.get("tail_ess", answer.get("ess", {"": 4000})).values())
    slack = 1e-5 if exact else 4 * np.sqrt(SHARES * (1 - SHARES) / count)
    assert (abs(below(quantiles(answer)) - SHARES) <= slack).all()


def normal_posterior(prior_mean, prior_std, noise):
    cov = np.linalg.inv(DESIGN.T @ DESIGN / noise**2 + np.diag(prior_std**-2.0))
    return cov @ (DESIGN.T @ Y / noise**2 + prior_mean / prior_std**2), cov


@pytest.mark.parametrize("method", [*SAMPLERS, *BELLS, "hierarchical"])
def test_a_conjugate_normal_posterior(client, method):
    centre, width = np.array([0.0, 1.0]), np.array([0.5, 0.2])
    spec = LINE | {"parameters": PRIORS}
    if method == "hierarchical":
        # So large a shape fixes the variances.
        centre, prior = 0 * centre, {"shape": 1e6, "scale": (1e6 * width**2).tolist()}
        spec = {"kind": "linear", "target": "y", "inputs": ["x"], "coefficient_prior": prior}
    answer = fitted(client, spec | {"method": method, "measurement_std": 0.4}, table(x=X, y=Y))
    mean, cov = normal_posterior(centre, width, 0.4)
    std = np.sqrt(cov.diagonal())
    check(answer, mean, std, stats.norm(mean[:, None], std[:, None]).cdf, method in BELLS)
    assert_allclose(vector(answer, "map"), mean, atol=1e-4)
    assert_allclose(answer["cov"], cov, rtol=0.08)
    spent = np.trace(DESIGN @ cov @ DESIGN.T) / 0.4**2
    deviance = -2 * stats.norm(DESIGN @ mean, 0.4).logpdf(Y).sum()
    assert answer["dic"] == pytest.approx(deviance + 2 * spent, abs=0.35)
    if method != "hierarchical":
        marginal = DESIGN * width**2 @ DESIGN.T + 0.4**2 * np.eye(12)
        evidence = stats.multivariate_normal(DESIGN @ centre, marginal).logpdf(Y)
        assert answer["evidence"] == pytest.approx(evidence, abs=0.02)
    (row,) = predicted(client, {"x": 9}, under=9, over=1)["rows"]
    curve = np.sqrt([1, 9] @ cov @ [1, 9])
    reading = stats.norm(mean @ [1, 9], np.hypot(curve, 0.4))
    found = [row[f"y_{end}"] for end in ("expected", "low", "high", "decision")]
    assert_allclose(found, reading.ppf([0.5, 0.025, 0.975, 0.9]), atol=0.12 * reading.std())
    assert_allclose([row["y_curve_std"], row["y_expected_std"]], [curve, reading.std()], rtol=0.04)


@pytest.mark.parametrize("method", SAMPLERS + BELLS)
@pytest.mark.parametrize("noise_prior", [None, {"shape": 3, "scale": 2}])
def test_an_unknown_noise_gives_students_t(client, method, noise_prior):
    answer = fitted(client, LINE | {"method": method, "noise_prior": noise_prior}, table(x=X, y=Y))
    shape, scale = noise_prior.values() if noise_prior else (0, 0)
    mean, (rss,), *_ = np.linalg.lstsq(DESIGN, Y)
    dof = 10 + 2 * shape
    variance, inverse = (rss + 2 * scale) / dof, np.linalg.inv(DESIGN.T @ DESIGN)
    law = stats.t(dof, mean[:, None], np.sqrt(variance * inverse.diagonal())[:, None])
    check(answer, mean, law.std()[:, 0], law.cdf, method == "laplace")
    noise = np.sqrt(stats.invgamma(dof / 2, scale=dof * variance / 2).ppf(SHARES))
    low, high = answer["noise"]["interval"]
    assert_allclose([low, answer["noise"]["median"], high], noise, rtol=0.04)
    for x in (1.5, 30):
        (row,) = predicted(client, {"x": x}, level=0.99)["rows"]
        reading = stats.t(dof, mean @ [1, x], np.sqrt(variance * (1 + [1, x] @ inverse @ [1, x])))
        assert_allclose(reading.cdf([row["y_low"], row["y_high"]]), [0.005, 0.995], atol=0.003)
        assert row["y_expected_std"] == pytest.approx(reading.std(), rel=0.05)


@pytest.mark.parametrize("prior", [None, {"mean": [0, 1], "std": [0.5, 0.2]}])
@pytest.mark.parametrize("noise", [None, 0.4])
def test_exact_bayes_has_draws_and_a_dic(client, prior, noise):
    spec = {"kind": "linear", "method": "bayes", "target": "y", "inputs": ["x"], "prior": prior}
    answer = fitted(client, spec | {"measurement_std": noise}, table(x=X, y=Y))
    points, stds = np.hsplit(draws(client)["intercept", "x", "measurement_std"].to_numpy(), [2])
    assert_allclose(points.mean(axis=0), vector(answer, "mean"), atol=0.01)
    assert_allclose(np.cov(points.T), answer["cov"], rtol=0.08)
    curves = points @ DESIGN.T
    mean = -2 * stats.norm(curves, stds).logpdf(Y).sum(axis=1).mean()
    plugged = -2 * stats.norm(curves.mean(axis=0), np.mean(stds**-2) ** -0.5).logpdf(Y).sum()
    assert answer["dic"] == pytest.approx(2 * mean - plugged, abs=0.25)


LAWS = [
    ({"mean": 3, "std": 2}, stats.norm(3, 2)),
    ({"kind": "uniform", "low": -1, "high": 7}, stats.uniform(-1, 8)),
    ({"kind": "log_normal", "median": 3, "log_std": 0.4}, stats.lognorm(0.4, scale=3)),
    ({"kind": "gamma", "shape": 0.5, "rate": 4}, stats.gamma(0.5, scale=0.25)),
    ({"kind": "gamma", "shape": 3, "scale": 4}, stats.gamma(3, scale=4)),
    ({"kind": "inverse_gamma", "shape": 12, "scale": 4}, stats.invgamma(12, scale=4)),
]


@pytest.mark.parametrize("method", SAMPLERS)
@pytest.mark.parametrize(("prior", "law"), LAWS)
def test_rows_that_say_nothing_leave_each_prior_as_it_is(client, method, prior, law):
    spec = {"kind": "nonlinear", "method": method, "target": "y", "formula": "a*x", "draws": 20_000}
    forms = [prior]
    if prior.get("kind") != "uniform":
        forms.append({"kind": prior.get("kind", "normal"), "mean": law.mean(), "std": law.std()})
    for form in forms:
        keys = {"parameters": {"a": {"prior": form}}, "measurement_std": 1}
        answer = fitted(client, spec | keys, {"x": 0, "y": 0.3})
        check(answer, law.mean(), law.std(), law.cdf)
        assert answer["evidence"] == pytest.approx(stats.norm.logpdf(0.3), abs=0.02)


@pytest.mark.parametrize("method", SAMPLERS)
@pytest.mark.parametrize("noise", [None, 0.5])
def test_a_skewed_posterior_matches_integration(client, method, noise):
    x = np.array([0.2, 0.5, 1, 1.5, 2.5, 4])
    y = np.array([2.9, 1.6, 1.5, 0.3, 0.6, -0.2])

    def rss(a, b):
        return ((a[..., None] * np.exp(-b[..., None] * x) - y) ** 2).sum(axis=-1)

    def log_density(a, b):
        prior = stats.lognorm(0.7, scale=2).logpdf(a) + stats.gamma(2).logpdf(b)
        prior -= np.log(stats.gamma(2).cdf(6))
        if noise:
            return prior - rss(a, b) / (2 * noise**2) - 3 * np.log(2 * np.pi * noise**2)
        return prior + noise_integrated(rss(a, b), 6, 2, 0.5)

    parameters = {
        "a": {"prior": {"kind": "log_normal", "median": 2, "log_std": 0.7}},
        "b": {"max": 6, "prior": {"kind": "gamma", "shape": 2, "rate": 1}},
    }
    spec = LINE | {"method": method, "formula": "a*exp(-b*x)", "parameters": parameters}
    spec |= {"measurement_std": noise} if noise else {"noise_prior": {"shape": 2, "scale": 0.5}}
    answer = fitted(client, spec | {"draws": 40_000}, table(x=x, y=y))
    grid = Grid.of(log_density, (0, 20), (0, 6))
    assert grid.mean[1] - grid.mode[1] > 0.3 * grid.std[1]
    check(answer, grid.mean, grid.std, lambda q: [grid.below(k, q[k]) for k in (0, 1)])
    assert_allclose(vector(answer, "map"), grid.mode, atol=0.025)
    assert answer["evidence"] == pytest.approx(grid.evidence, abs=0.02)
    if noise:
        (row,) = predicted(client, {"x": 0})["rows"]
        for end, share in (("y_low", 0.025), ("y_high", 0.975)):
            below = special.ndtr((row[end] - grid.points[0]) / noise)
            assert (below * grid.shares).sum() == pytest.approx(share, abs=0.005)


@pytest.mark.parametrize(("shape", "scale"), [(1, 0.02), (0.5, 1e-4), (3, 1)])
def test_hierarchical_matches_integration(client, shape, scale):
    rng = np.random.default_rng(4)
    x, z = rng.normal(size=(2, 9))
    z, y = z + x, 5 + 0.6 * x + 0.5 * rng.normal(size=9)

    def log_density(a, b):
        misses = a[..., None] * x + b[..., None] * z - y
        prior = stats.t(2 * shape, scale=np.sqrt(scale / shape)).logpdf
        # The flat intercept takes one row.
        return prior(a) + prior(b) + noise_integrated(9 * misses.var(axis=-1), 8, 1, 0.3)

    spec = {"kind": "linear", "method": "hierarchical", "target": "y", "inputs": ["x", "z"]}
    spec |= {"coefficient_prior": {"shape": shape, "scale": {"x": scale, "z": scale}}}
    spec |= {"noise_prior": {"shape": 1, "scale": 0.3}, "draws": 40_000}
    answer = fitted(client, spec, table(x=x, z=z, y=y))
    grid = Grid.of(log_density, (-2.5, 3), (-2.5, 2.5), 1101)
    intercept = y.mean() - grid.mean @ [x.mean(), z.mean()]
    assert answer["mean"]["intercept"] == pytest.approx(intercept, abs=0.01)
    for key in ("mean", "std", "median", "interval", "mean_error"):
        del answer[key]["intercept"]
    check(answer, grid.mean, grid.std, lambda q: [grid.below(k, q[k]) for k in (0, 1)])
    assert_allclose(vector(answer, "map")[1:], grid.mode, atol=0.02)


def simulated(method, rng):
    """A spec, and rows from parameters that are drawn from its priors."""
    x, variance = np.linspace(0.2, 3, 8), 0.2 / rng.gamma(3)
    spec = {"target": "y", "method": method, "noise_prior": {"shape": 3, "scale": 0.2}}
    if method == "hierarchical":
        truth = rng.normal(size=2) * np.sqrt(0.3 / rng.gamma(1.5, size=2))
        curve, names = truth[0] + truth[1] * x, ["intercept", "x"]
        spec |= {"kind": "linear", "inputs": ["x"]}
        spec["coefficient_prior"] = {"shape": 1.5, "scale": 0.3}
    else:
        truth = rng.normal(2, 1), rng.gamma(3) / 3
        curve, names = truth[0] * np.exp(-truth[1] * x), ["a", "b"]
        priors = {"mean": 2, "std": 1}, {"kind": "gamma", "shape": 3, "rate": 3}
        parameters = {name: {"prior": own} for name, own in zip(names, priors, strict=True)}
        spec |= {"kind": "nonlinear", "formula": "a*exp(-b*x)", "parameters": parameters}
    data = table(x=x, y=curve + np.sqrt(variance) * rng.normal(size=8))
    return spec, data, dict(zip([*names, "measurement_std"], [*truth, variance**0.5], strict=True))


def coverage(client, method, runs, **keys):
    """By parameter, the share of runs whose 90% interval holds the truth."""
    rng, inside = np.random.default_rng(0), []
    for seed in range(runs):
        spec, data, truth = simulated(method, rng)
        fitted(client, spec | {"seed": seed} | keys, data)
        found = draws(client)
        inside.append([0.05 < (found[name] < own).mean() < 0.95 for name, own in truth.items()])
    return np.mean(inside, axis=0)


@pytest.mark.parametrize("method", ["mcmc", "hierarchical"])
def test_intervals_cover_parameters_that_are_drawn_from_the_prior(client, method):
    found = coverage(client, method, 100, draws=1000)
    assert_allclose(found, 0.9, atol=3 * np.sqrt(0.09 / 100))
