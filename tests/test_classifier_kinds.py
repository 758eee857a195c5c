"""The probabilities of each kind: against other libraries, and on awkward inputs."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.classifiers import (
    KINDS,
    RAW,
    blobs,
    classified,
    in_process,  # noqa: F401
    inputs,
    log_loss,
    probabilities,
    trained,
)


def bayes(x, y, covs, at, priors=None):
    priors = np.bincount(y) if priors is None else priors
    logs = [stats.multivariate_normal(x[y == k].mean(0), c).logpdf(at) for k, c in enumerate(covs)]
    return special.softmax(np.transpose(logs) + np.log(priors), axis=1)


def covariances(kind, x, y):
    own, freedom = [np.cov(x[y == k].T) for k in range(y.max() + 1)], np.bincount(y) - 1
    pooled = np.average(own, axis=0, weights=freedom)
    return {"qda": own, "lda": [pooled] * len(own), "naive_bayes": [np.diag(c) for c in own]}[kind]


@pytest.mark.parametrize("kind", ["lda", "qda", "naive_bayes"])
def test_gaussian_kinds_follow_bayes_rule_under_any_priors(client, kind):
    (x, y), at, priors = blobs(120), blobs(20, seed=1)[0], [0.01, 0.9, 0.09]
    assert trained(client, kind, x, y, **RAW)["shrinkage"] == 0
    covs = covariances(kind, x, y)
    assert_allclose(probabilities(client, at), bayes(x, y, covs, at), rtol=1e-7, atol=3e-12)
    found = probabilities(client, at, priors=priors, classes=[0, 1, 2])
    assert_allclose(found, bayes(x, y, covs, at, priors), rtol=1e-7, atol=3e-12)


def test_shrinkage_counts_in_rows(client):
    (x, y), rows = blobs(24), 7
    trained(client, "qda", x, y, shrinkage=rows, **RAW)
    pooled = covariances("lda", x, y)[0]
    shared = (21 * pooled + rows * np.diag(pooled.diagonal())) / (21 + rows)
    pairs = zip(covariances("qda", x, y), np.bincount(y) - 1, strict=True)
    covs = [(freedom * own + rows * shared) / (freedom + rows) for own, freedom in pairs]
    assert_allclose(probabilities(client, x), bayes(x, y, covs, x), rtol=1e-7, atol=3e-12)


@pytest.mark.parametrize(
    ("rows", "width", "classes"), [(90, 4, 2), (90, 4, 4), (30, 80, 2), (200, 40, 5)]
)
def test_logistic_matches_scikit_learn(client, rows, width, classes):
    x, y = blobs(rows + 20, width, classes)
    trained(client, "logistic", x[20:], y[20:], penalty=0.5, **RAW)
    peer = LogisticRegression(alpha=0.5, solver="newton-cg", tol=1e-10)
    theirs = make_pipeline(StandardScaler(), peer)
    wanted = theirs.fit(x[20:], y[20:]).predict_proba(x[:20])
    assert_allclose(probabilities(client, x[:20]), wanted, atol=2e-4)


def test_log_odds_are_in_the_inputs_own_units(client):
    x, y = blobs(300, apart=0.5)
    x = x * [1000, 1, 0.01] + [5e4, 0, 1]
    odds = trained(client, "logistic", x, y, penalty=1e-12, **RAW)["log_odds"]
    found = [[own["intercept"], *own["slopes"].values()] for own in odds.values()]
    assert_allclose(found, sm.MNLogit(y, sm.add_constant(x)).fit(disp=0).params.T, rtol=1e-4)


def test_the_penalty_follows_the_data(client):
    x, y = blobs(120, 10, 2)
    noise = trained(client, "logistic", x, np.random.default_rng(0).permutation(y), folds=2)
    assert noise["penalty"] > 10 * trained(client, "logistic", x, y, folds=2)["penalty"]


def test_a_mixture_finds_classes_of_two_groups(client):
    rng, corners = np.random.default_rng(0), 2.0 * np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]])
    groups = np.arange(1200) % 4
    x = corners[groups] + rng.normal(size=(1200, 2))
    answer = trained(client, "mixture", x[200:], groups[200:] // 2, **RAW)
    densities = np.array([stats.multivariate_normal(own).pdf(x[:200]) for own in corners])
    wanted = densities[:2].sum(axis=0) / densities.sum(axis=0)
    assert answer["components"] == {"0": 2, "1": 2}
    assert abs(probabilities(client, x[:200])[:, 0] - wanted).mean() < 0.02


@pytest.mark.parametrize("kind", KINDS)
def test_units_and_constant_inputs_change_nothing(client, kind):
    x, y = blobs(70, seed=KINDS.index(kind))
    trained(client, kind, x[10:], y[10:], folds=2)
    wanted = probabilities(client, x[:10])
    other = np.column_stack((x * [1e-120, -3, 1e120] + [0, 1e6, 0], np.full(70, 0.1)))
    assert "'x3' never vary" in str(trained(client, kind, other[10:], y[10:], folds=2)["findings"])
    other[:, 3] = 1e99
    assert_allclose(probabilities(client, other[:10]), wanted, atol=1e-5)


@pytest.mark.parametrize("kind", ["lda", "qda"])
def test_collinear_inputs_add_nothing(client, kind):
    x, y = blobs(120)
    more = np.column_stack((x, x[:, 0], 1.8 * x[:, 1] - x[:, 2] + 32))
    trained(client, kind, more, y, **RAW)
    assert_allclose(probabilities(client, more), bayes(x, y, covariances(kind, x, y), x), atol=1e-8)


@pytest.mark.parametrize("kind", KINDS)
def test_separable_rows_give_no_more_certainty_than_their_number(client, kind):
    y = np.arange(16) % 2
    x = 50.0 * y[:, None] + np.random.default_rng(0).normal(size=(16, 2))
    assert trained(client, kind, x, y, folds=2)["accuracy"] == 1
    wrong = probabilities(client, x)[np.arange(16), 1 - y]
    assert 0.005 < wrong.min() < wrong.max() < 0.2


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("calibrate", [True, False])
def test_far_rows_have_probabilities_and_a_finding(client, kind, calibrate):
    x, y = blobs(24, 2, apart=30)
    trained(client, kind, x * 1e-200, y, calibrate=calibrate, folds=2)
    far = [[1e150, 1e150], [-1e150, 0], [1e-190, -1e-190]]
    for keys in {}, {"priors": {"0": 1e-30, "1": 0.5, "2": 0.5}}:
        found = probabilities(client, far, **keys)
        assert ((found > 0) & (found < 1)).all()
        assert_allclose(found.sum(axis=1), 1)
    assert "3 row(s) lie far outside" in classified(client, inputs(far))["findings"][0]


@pytest.mark.parametrize("kind", KINDS)
def test_more_inputs_than_rows(client, kind):
    y = np.arange(130) % 2
    x = np.random.default_rng(0).normal(size=(130, 100)) + 1.5 * np.outer(y, np.arange(100) < 15)
    trained(client, kind, x[:30], y[:30], folds=2)
    assert log_loss(probabilities(client, x[30:]), y[30:]) < 0.4


@pytest.mark.parametrize("kind", KINDS)
def test_classes_of_one_row(client, kind):
    x, y = blobs(30, 2, 2)
    x[0], y[0] = 9, 2
    answer = trained(client, kind, x, y, folds=2)
    assert (answer["confusion"]["2"]["2"], sum(answer["confusion"]["2"].values())) == (0, 1)
    assert "only row" in str(answer["findings"])
    assert probabilities(client, x)[:, 2].argmax() == 0
    trained(client, kind, [[0], [1]], ["a", "b"])
    assert 0.5 < probabilities(client, [[0]])[0, 0] < 0.95


@pytest.mark.parametrize("kind", KINDS)
def test_an_input_that_is_fixed_in_one_class_does_not_overrule_the_rest(client, kind):
    rng, y = np.random.default_rng(0), np.arange(100) % 2
    x = np.column_stack((5 * y + rng.normal(size=100), y * (rng.random(100) < 0.1)))
    trained(client, kind, x, y, folds=2)
    assert probabilities(client, [[5, 0], [0, 0]]).argmax(axis=1).tolist() == [1, 0]
