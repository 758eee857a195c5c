"""Rates, shares and averages, against batch formulas and SciPy's distributions."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from tests.calls import S, column, create, filtered, get, numbers, ok, post, refused, timed

RATE = {"kind": "rate", "channels": ["y"]}
SHARES = {"kind": "categories", "channels": ["a", "b", "c"]}
AVERAGE = {"kind": "gaussian", "channels": ["y"]}


def assert_posterior(state, name, law):
    assert (state["mean"][name], state["std"][name]) == pytest.approx((law.mean(), law.std()))
    assert state["interval"][name] == pytest.approx(law.interval(0.95))


def assert_next(row, name, law, level=0.95):
    found = [row[f"{name}_{end}"] for end in ("expected", "expected_std", "low", "high")]
    assert found == pytest.approx([law.mean(), law.std(), *law.interval(level)])


def table(values, names="abc"):
    return {
        "columns": {"t": [*range(len(values))], **dict(zip(names, values.T.tolist(), strict=False))}
    }


def test_a_rate_matches_integration_over_the_rate(client):
    times, counts = [0, 30, 120, 130, 400], [9, 2, 0, 1, 14]
    model = RATE | {"time_unit": "1m", "prior": {"mean": 3, "std": 2}}
    state = create(client, model, {"columns": {"t": times, "y": counts}})["state"]
    minutes, prior = np.diff(times) / 60, stats.gamma(9 / 4, scale=4 / 3)
    evidence = integrate.quad(
        lambda rate: prior.pdf(rate) * stats.poisson.pmf(counts[1:], rate * minutes).prod(), 0, 20
    )[0]
    a, b = 9 / 4 + 17, 3 / 4 + minutes.sum()
    assert state["log_likelihood"] == pytest.approx(np.log(evidence))
    assert_posterior(state, "y_rate", stats.gamma(a, scale=1 / b))
    for every in (0.1, 10, 6000):
        for row in get(client, "forecast", steps=2, every=f"{every}m", level=0.9)["rows"]:
            assert_next(row, "y", stats.nbinom(a, b / (b + every)), 0.9)
            assert row["y_rate_interval_high"] == pytest.approx(stats.gamma.ppf(0.95, a) / b)
    answer = get(client, "crossing", above=3, horizon="1h")
    assert answer["probability"] == pytest.approx(stats.gamma.sf(3 * b, a), abs=0.025)


@pytest.mark.parametrize(
    ("keys", "rows", "events", "exposure"),
    [
        ({}, timed([7, 0, 0], 5), 0, 10),
        ({"step": 5}, [{"y": 7}, {"y": 1}], 8, 10),
        ({}, timed([None, 3, None, 4], 5), 7, 10),
        ({"range": {"y": [0, 99]}}, timed([None, 3, -1, 4], 5), 7, 10),
        ({}, [{"t": 0}, {"t": 5, "y": 1}, {"t": 5, "y": 2}, {"t": 5}], 3, 5),
        ({"exposure": "km"}, [{"t": 0, "y": y, "km": y * 2} for y in (0, 1, 3)], 4, 8),
    ],
)
def test_what_a_count_covers(client, keys, rows, events, exposure):
    state = filtered(client, RATE | keys, rows)["state"]
    assert_posterior(state, "y_rate", stats.gamma(events + 0.5, scale=1 / exposure))


def test_exposure_can_be_predicted_for(client):
    create(client, RATE | {"exposure": "km"}, {"y": 4, "km": 100})
    (row,) = ok(client.post(f"{S}/predict", json={"km": 300}))["rows"]
    assert_next(row, "y", stats.nbinom(4.5, 0.25))


def test_a_likelihood_keeps_its_digits_after_huge_counts(client):
    state = filtered(client, RATE | {"exposure": "e"}, timed([1e14], name="y")[0] | {"e": 1e12})
    rows = [{"t": 0, "y": 1e14, "e": 1e12}, {"t": 1, "y": 93, "e": 1}]
    found = filtered(client, RATE | {"exposure": "e"}, rows)["state"]["log_likelihood"]
    with mpmath.workdps(50):
        a, p = mpmath.mpf(1e14) + 0.5, 1 / (mpmath.mpf(1e12) + 1)
        exact = mpmath.log(mpmath.binomial(a + 92, 93) * (1 - p) ** a * p**93)
    assert (state["state"]["log_likelihood"], found) == pytest.approx((0, float(exact)), abs=1e-10)


@pytest.mark.parametrize("size", [40, 10**6])
def test_shares_match_the_dirichlet(client, size):
    counts = np.random.default_rng(0).multinomial(size, [0.8, 0.19997, 0.00003], 6)
    model = SHARES | {"prior": {"mean": [0.5, 0.3, 0.2], "weight": 4}}
    state, alpha = create(client, model, table(counts))["state"], np.array([2, 1.2, 0.8])
    before = alpha + counts.cumsum(axis=0) - counts
    likelihood = stats.dirichlet_multinomial.logpmf(counts, before, size).sum()
    assert state["log_likelihood"] == pytest.approx(likelihood, abs=1e-6)
    alpha += counts.sum(axis=0)
    assert_allclose(state["cov"], stats.dirichlet.cov(alpha))
    (row,) = get(client, "forecast", steps=1)["rows"]
    for name, own in zip("abc", alpha, strict=True):
        assert_posterior(state, name, stats.beta(own, alpha.sum() - own))
        law = stats.betabinom(size, own, alpha.sum() - own)
        ends = law.pmf(np.arange(size + 1)).cumsum().searchsorted([0.025, 0.975])
        assert [row[f"{name}_low"], row[f"{name}_high"]] == pytest.approx(ends, abs=size > 5000)
        assert row[f"{name}_expected_std"] == pytest.approx(law.std())


def test_a_category_left_out_had_no_items_and_a_wild_row_is_dropped_whole(client):
    rows = [{"t": 0, "a": 5}, {"t": 1, "b": 1}, {"t": 2, "a": -9, "b": 50}]
    answer = create(client, SHARES | {"range": {"a": [0, None]}}, rows)
    assert answer["outliers"] == 1
    assert_posterior(answer["state"], "a", stats.beta(5 + 1 / 3, 1 + 2 / 3))


def test_an_average_matches_the_normal_inverse_wishart(client):
    y = np.random.default_rng(1).normal(size=(12, 3)) @ [[2, 1, 0], [0, 1, -1], [0, 0, 1]] + 5
    mean, cov, weight, n = np.array([4, 5, 7]), np.array([[4, 1, 0], [1, 2, 0], [0, 0, 1]]), 2, 12
    prior = {"mean": mean.tolist(), "cov": cov.tolist(), "weight": weight}
    state = create(client, AVERAGE | {"channels": [*"abc"], "prior": prior}, table(y))["state"]
    # Murphy, Conjugate Bayesian analysis of the Gaussian distribution, §9.
    nu, kappa, miss = weight + 4, weight + n, y.mean(axis=0) - mean
    psi = weight * cov + (n - 1) * np.cov(y.T) + weight * n / kappa * np.outer(miss, miss)
    evidence = special.multigammaln((nu + n) / 2, 3) - special.multigammaln(nu / 2, 3)
    evidence += (
        nu / 2 * np.linalg.slogdet(weight * cov)[1] - (nu + n) / 2 * np.linalg.slogdet(psi)[1]
    )
    evidence += 1.5 * np.log(weight / kappa) - 1.5 * n * np.log(np.pi)
    assert state["log_likelihood"] == pytest.approx(evidence, rel=1e-12)
    assert_allclose(state["cov"], psi / kappa / (nu + n - 4))
    (row,), freedom = get(client, "forecast", steps=1)["rows"], nu + n - 2
    for name, centre, squares in zip("abc", mean + n / kappa * miss, psi.diagonal(), strict=True):
        scale = np.sqrt(squares / kappa / freedom)
        assert_posterior(state, name, stats.t(freedom, centre, scale))
        assert_next(row, name, stats.t(freedom, centre, scale * np.sqrt(kappa + 1)))


def test_each_channel_uses_all_its_readings_when_others_are_missing(client):
    rng = np.random.default_rng(2)
    y = rng.multivariate_normal([0, 9], [[1, 1.6], [1.6, 4]], 4000)
    y[rng.random(y.shape) < 0.3] = np.nan
    data = table(np.where(np.isnan(y), None, y))
    state = filtered(client, AVERAGE | {"channels": ["a", "b"]}, data, rows=False)["state"]
    for name, own in zip("ab", y.T, strict=True):
        own = own[~np.isnan(own)]
        assert_posterior(state, name, stats.t(len(own) - 1, own.mean(), stats.sem(own)))
    given = ~np.isnan(y)
    shared = 1.6 * given.all(axis=1).sum() / given.sum(axis=0).prod()
    assert state["cov"][0][1] == pytest.approx(shared, rel=0.08)


def test_a_large_mean_with_a_small_scatter_keeps_its_digits(client):
    y = 1e9 + np.random.default_rng(3).normal(0, 1e-3, 200_000)
    state = filtered(client, AVERAGE, {"columns": {"y": y.tolist()}}, rows=False)["state"]
    assert state["mean"]["y"] == 1e9 + (y - 1e9).mean()
    assert state["std"]["y"] == pytest.approx(
        stats.t(len(y) - 1, 0, stats.sem(y - 1e9)).std(), 1e-9
    )


def test_what_is_not_determined_is_null(client):
    for model in (RATE, SHARES, AVERAGE):
        state = ok(client.put(S, json=model, params={"replace": True}), 201 - (model != RATE))[
            "state"
        ]
        assert {*state["mean"].values(), *state["std"].values()} == {None}
        row = get(client, "forecast", steps=1)["rows"][0]
        assert {value for key, value in row.items() if key != "t"} == {None}
    rows = filtered(client, AVERAGE, timed([2, 2, 5, 3]))["rows"]
    assert column(rows, "y") == [2, 2, 3, 3]
    assert np.isnan(numbers(rows, "y_std")).tolist() == [True, True, True, False]
    assert filtered(client, AVERAGE, timed([2] * 9))["state"]["interval"]["y"] == [None, None]
    faded = filtered(client, RATE | {"half_life": 1}, timed([1, 5] + [None] * 30))["state"]
    assert faded["mean"]["y_rate"] is None


def weighted_law(kind, times, y, weights):
    """The posterior from weighted readings, under the priors of FADING."""
    if kind == "rate":
        return stats.gamma(4 + weights[1:] @ y[1:], scale=1 / (2 + weights[1:] @ np.diff(times)))
    if kind == "categories":
        return stats.beta(2 + weights @ y, 2 + weights.sum() * 3)
    kappa = 4 + weights.sum()
    mean = (4 * 2 + weights @ y) / kappa
    squares = 4 + 4 * (2 - mean) ** 2 + weights @ (y - mean) ** 2
    return stats.t(kappa + 2, mean, np.sqrt(squares / kappa / (kappa + 2)))


FADING = [
    RATE | {"prior": {"mean": 2, "std": 1}},
    SHARES | {"channels": ["y", "z"], "prior": {"weight": 4}},
    AVERAGE | {"prior": {"mean": 2, "std": 1, "weight": 4}},
]


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("model", FADING, ids=lambda model: model["kind"])
def test_forgetting_weighs_readings_by_their_distance_in_time(client, model):
    rng = np.random.default_rng(4)
    times, y = np.cumsum(rng.integers(1, 6, 23)), rng.poisson(6, 23)
    columns = {"t": times.tolist(), "y": y.tolist(), "z": [3] * 23}
    (name, *_) = create(client, model | {"half_life": 10}, {"columns": columns})["state"]["names"]

    def law(t, smoothed=False):
        weights = 0.5 ** (abs(times - t) / 10) * (smoothed | (times <= t))
        return weighted_law(model["kind"], times, y, weights)

    for smoothed in (False, True):
        stored = get(client, "history", smoothed=smoothed)["rows"]
        grid = get(client, "history", smoothed=smoothed, every=1)["rows"]
        for row in stored + grid[::3]:
            exact = law(row["t"], smoothed)
            assert (row[name], row[f"{name}_std"]) == pytest.approx((exact.mean(), exact.std()))
    assert_posterior(get(client, "state", ahead=25), name, law(times[-1] + 25))
    assert_posterior(get(client, "state", ahead="9000d"), name, law(1e9))
    fine = get(client, "forecast", steps=50, every=0.5)["rows"][-1]
    assert fine[name] == get(client, "state", ahead=25)["mean"][name]
    level = law(1e9).ppf(0.1)
    chance = max(law(times[-1] + ahead).cdf(level) for ahead in range(0, 300, 10))
    answer = get(client, "crossing", below=level, horizon=300)
    assert answer["probability"] == pytest.approx(chance, abs=0.02)


def test_intervals_cover_the_truth_as_often_as_they_say(client):
    rng, groups, each = np.random.default_rng(5), 1500, 5
    rates, shares = rng.gamma(4, 1 / 2, groups), rng.beta(2, 2, groups)
    hits = rng.binomial(9, shares.repeat(each))
    cases = [
        (FADING[0], {"y": rng.poisson(rates.repeat(each))}, rates),
        (FADING[1], {"y": hits, "z": 9 - hits}, shares),
        (AVERAGE, {"y": rng.normal(rates.repeat(each), 3)}, rates),
    ]
    for model, columns, truths in cases:
        columns["group"] = np.arange(groups).repeat(each)
        data = {"columns": {name: cells.tolist() for name, cells in columns.items()}}
        states = filtered(client, model, data, by="group", rows=False)["state"].values()
        low, high = np.array([state["interval"][state["names"][0]] for state in states]).T
        assert np.mean((low < truths) & (truths < high)) == pytest.approx(0.95, abs=0.017)


def test_a_rare_event_is_no_outlier_but_a_burst_is(client):
    counts = np.random.default_rng(6).poisson(0.03, 2000).tolist()
    assert create(client, RATE, timed(counts))["outliers"] == 0
    assert get(client, "diagnostics")["findings"] == []
    assert post(client, {"t": 2000, "y": 9})["outliers"] == 1


@pytest.mark.parametrize(
    ("model", "row", "words"),
    [
        (RATE, {"y": -1}, "'y' is -1, but a count is a whole number"),
        (RATE, {"y": 1e16}, "from 0 to 1e15"),
        (SHARES, {"a": 1, "b": 0.5}, "'b' is 0.5"),
        (RATE | {"exposure": "km"}, {"y": 1}, "exposure is missing"),
        (RATE | {"exposure": "km"}, {"y": 1, "km": 0}, "exposure is 0"),
        (RATE | {"exposure": "km"}, {"km": -2}, "exposure is -2"),
    ],
)
def test_a_bad_count_is_refused_by_row(client, model, row, words):
    create(client, model)
    detail = refused(client.post(f"{S}/measurements", json=[{"t": 1}, {"t": 2, **row}]))
    assert "At row 2" in detail
    assert words in detail
    assert get(client, "state")["count"] == 0


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (RATE | {"prior": {"mean": 0, "std": 1}}, "above zero"),
        (RATE | {"prior": {"mean": 1, "std": 0}}, "above zero"),
        (RATE | {"channels": ["y", "y"]}, "two columns"),
        (SHARES | {"channels": ["a"]}, "two or more columns"),
        (SHARES | {"prior": {"mean": {"a": 1}}}, "a share above zero for 'b', 'c'"),
        (SHARES | {"prior": {"mean": [1, 2, 3]}}, "add up to 6"),
        (SHARES | {"channels": {"y": [*range(257)]}}, "ESTIMAND_MAX_STATES"),
        (AVERAGE | {"prior": {"mean": 0, "std": 1e150, "weight": 1e15}}, "too large"),
        (AVERAGE | {"half_life": 0}, "at least a nanosecond"),
    ],
)
def test_a_wrong_model_is_explained(client, model, words):
    assert words in refused(client.put(S, json=model))


def test_an_accuracy_that_would_not_be_used_is_named(client):
    assert create(client, AVERAGE, {"y": 1, "y_std": 2})["ignored_columns"] == ["y_std"]
