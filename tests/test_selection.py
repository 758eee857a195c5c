"""`select`, against scikit-learn's cross-validation and statsmodels' criteria."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import integrate, stats
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.model_selection import KFold, LeaveOneOut, TimeSeriesSplit, cross_val_score

from tests.calls import F, column, fitted, numbers, predicted, refused, table

LINE = {"kind": "linear", "target": "y", "inputs": ["x"]}
DEGREES = {"degree": [0, 1, 2, 3, 4]}
RNG = np.random.default_rng(3)
X = RNG.uniform(-2, 2, 40)
Y = 1 + X - 2 * X**2 + RNG.normal(0, 0.4, 40)
DATA = table(x=X, y=Y)


def scores(client, select, spec=LINE, data=DATA):
    return numbers(fitted(client, spec | {"select": select}, data)["candidates"], "score")


@pytest.mark.parametrize(
    ("select", "splits"),
    [
        ({"by": "cv", "folds": 4, "split": "blocks"}, KFold(4)),
        ({"by": "cv", "split": "forward"}, TimeSeriesSplit(5)),
        ({"by": "cv", "folds": 40}, LeaveOneOut()),
        ({"by": "loo"}, LeaveOneOut()),
        ({"by": "holdout", "split": "blocks"}, [(np.arange(30), np.arange(30, 40))]),
    ],
)
def test_held_out_scores_are_mean_squared_errors(client, select, splits):
    peer, keys = LinearRegression(), {"scoring": "neg_mean_squared_error", "cv": splits}
    wanted = [-cross_val_score(peer, np.vander(X, d + 1), Y, **keys).mean() for d in range(5)]
    assert_allclose(scores(client, select | {"over": DEGREES}), wanted, rtol=1e-8)


@pytest.mark.parametrize("by", ["aic", "bic"])
def test_candidates_are_compared_on_the_same_rows(client, by):
    lagged = np.c_[np.ones(37), Y[2:-1], Y[1:-2], Y[:-3]]
    wanted = [getattr(sm.OLS(Y[3:], lagged[:, : k + 1]).fit(), by) for k in (1, 2, 3)]
    select = {"by": by, "over": {"lags.y": [[1], [1, 2], [1, 2, 3]]}}
    spec = {"kind": "linear", "target": "y", "lags": {}, "select": select}
    answer = fitted(client, spec, DATA)
    assert_allclose(numbers(answer["candidates"], "score"), wanted)
    assert answer["count"] == 40 - len(answer["selected"]["lags.y"])


@pytest.mark.parametrize("by", ["cv", "loo", "holdout", "aic", "bic", "evidence"])
def test_the_answer_is_the_winners_whatever_the_units(client, by):
    select = {"by": by, "over": {"degree": [0, 1, 2, 9]}}
    for unit in (1e-6, 1e6):
        data = table(x=X * unit, y=Y / unit)
        plain, answer = (
            fitted(client, LINE | k, data) for k in ({"degree": 2}, {"select": select})
        )
        assert answer.pop("selected") == {"degree": 2}
        assert column(answer.pop("candidates"), "degree") == [0, 1, 2, 9]
        assert answer == plain
        assert predicted(client, {"x": 0})["rows"][0]["y_expected"] == pytest.approx(1 / unit, 0.3)


def test_many_penalties_by_leave_one_out(client):
    x, penalties = np.vander(X, 8)[:, :-1], [0, *np.logspace(-12, 12, 49).tolist()]
    spec = LINE | {"degree": 7, "method": "ridge"}
    found = scores(client, {"by": "loo", "over": {"penalty": penalties}}, spec)
    peer = RidgeCV([1e-14, *penalties[1:]], gcv_mode="svd", store_cv_results=True).fit(x, Y)
    assert_allclose(found, peer.cv_results_.mean(axis=0), rtol=1e-6)


@pytest.mark.parametrize("keys", [{}, {"intercept": False}, {"method": "ridge", "penalty": 3}])
def test_the_shortcut_for_leave_one_out_is_that_of_refitting(client, keys):
    data, weights = table(x=X, y=Y, y_std=(stds := np.linspace(0.2, 1, 40))), stds**-2
    terms = np.vander(X, 3)[:, : 2 + keys.get("intercept", True)]
    penalty, misses = np.diag([1, 1, 0][: terms.shape[1]]) * keys.get("penalty", 0), []
    for row in range(40):
        kept = terms.T * weights * (np.arange(40) != row)
        misses.append(Y[row] - terms[row] @ np.linalg.solve(kept @ terms + penalty, kept @ Y))
    found = scores(client, {"by": "loo", "over": {"degree": [2]}}, LINE | keys, data)
    assert_allclose(found, np.mean(np.square(misses) * weights))


def test_the_evidence_of_a_ridge_is_that_of_its_prior(client):
    spec = LINE | {"method": "ridge", "intercept": False, "degree": 2}
    terms = np.c_[X, X**2]
    shape = np.eye(40) + terms @ terms.T / 0.7
    (found,) = scores(client, {"by": "evidence", "over": {"penalty": [0.7]}}, spec)

    def density(log_std):
        return np.exp(stats.multivariate_normal.logpdf(Y, cov=shape * np.exp(2 * log_std)) - found)

    assert integrate.quad(density, -3, 2)[0] == pytest.approx(1)


def test_subsets_of_inputs(client):
    x = np.random.default_rng(0).normal(size=(80, 4))
    data = table(**dict(zip("abcd", x.T, strict=True)), y=x[:, 1] - x[:, 3] + np.sin(np.arange(80)))
    select = {"by": "bic", "over": {"inputs": "subsets"}}
    answer = fitted(client, LINE | {"inputs": list("abcd"), "select": select}, data)
    y, subsets = data["columns"]["y"], column(answer["candidates"], "inputs")
    terms = [np.c_[np.ones(80), x[:, ["abcd".index(name) for name in own]]] for own in subsets]
    wanted = [sm.OLS(y, own).fit().bic for own in terms]
    assert len(set(map(tuple, subsets))) == 16
    assert_allclose(numbers(answer["candidates"], "score"), wanted)
    assert answer["selected"] == {"inputs": subsets[np.argmin(wanted)]}
    assert predicted(client, dict.fromkeys("abcd", 0))["ignored_columns"] == ["c"]


def test_several_keys_and_targets(client):
    spec = {
        "kind": "linear",
        "target": ["y", "z"],
        "inputs": ["x"],
        "fourier": {"x": {"period": 1}},
    }
    select = {"by": "bic", "over": {"degree": [1, 2], "fourier.x.harmonics": [1, 2, 3]}}
    data = table(x=X, y=Y, z=1e-9 * (np.sin(4 * np.pi * X) + RNG.normal(0, 0.1, 40)))
    answer = fitted(client, spec | {"select": select}, data)
    assert answer["selected"] == {"degree": 2, "fourier.x.harmonics": 2}
    best = min(column(answer["candidates"], "score"))
    assert best == pytest.approx(sum(own["bic"] for own in answer["targets"].values()))


def test_the_seed_decides_the_shuffle(client):
    first, again, other = (scores(client, {"over": DEGREES, "seed": s}) for s in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


@pytest.mark.parametrize("by", ["cv", "loo", "aic", "bic", "evidence"])
def test_a_curve_that_could_meet_any_rows_never_wins(client, by):
    select = {"by": by, "over": {"degree": [2, 7, 12]}}
    answer = fitted(client, LINE | {"select": select}, table(x=X[:8], y=Y[:8]))
    assert answer["selected"] == {"degree": 2}
    assert [own["score"] for own in answer["candidates"][1:]] == [None, None]
    assert "too many terms" in answer["candidates"][1]["reason"]


@pytest.mark.parametrize(
    ("select", "message"),
    [
        ({"over": {"degre": [1]}}, "Did you mean 'degree'"),
        ({"over": {"degree": []}}, "a list of values"),
        ({"over": {"degree": "subsets"}}, "for the key inputs"),
        ({"over": {"target": ["x"]}}, "do not compare"),
        ({"over": DEGREES, "by": "aic", "folds": 3}, "does not apply"),
        ({"over": DEGREES, "folds": 41}, "fewer folds"),
        ({"over": {"degree": list(range(200)), "penalty": list(range(200))}}, "40,000 candidates"),
        ({"over": {"degree": [1, 10**7]}}, "10,000,001 terms"),
        ({"over": {"method": ["total"]}, "by": "dic"}, "has no dic"),
    ],
)
def test_a_wrong_select_is_explained(client, select, message):
    assert message in refused(client.put(F, json=LINE | {"select": select, "data": DATA}))
