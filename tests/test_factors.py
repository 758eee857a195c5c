"""Factors and mixtures, beside scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA, KernelPCA
from sklearn.linear_model import LinearRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from estimators.fits import factors, mixture
from tests.calls import column, refused
from tests.learners import body, fitted, in_threads, predicted, surface, values  # noqa: F401

pytestmark = [
    pytest.mark.usefixtures("in_threads"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore:y residual is constant"),
]
PCA2, PLS2, MIXTURE2 = ({"kind": kind, "components": 2} for kind in ("pca", "pls", "mixture"))


def spectra(rows, seed, width=6):
    """Inputs with two factors behind them, and a target that follows those."""
    rng = np.random.default_rng(seed)
    hidden = rng.normal(size=(rows, 2))
    x = hidden @ rng.normal(size=(2, width)) + rng.normal(5, 0.1, (rows, width))
    return x, hidden @ [2, -1] + rng.normal(3, 0.2, rows)


def groups(rows, seed):
    rng = np.random.default_rng(seed)
    centres = np.array([[0, 0], [8, 1], [4, 7]])[rng.choice(3, rows, p=[0.5, 0.3, 0.2])]
    return (centres + rng.normal(size=(rows, 2)) @ [[1, 0.5], [0, 0.8]]) * [1, 100] + [0, 1e4]


def scores(found, count=2):
    return np.column_stack([found[f"factor{place}"] for place in range(count)])


@pytest.mark.parametrize(("rows", "width"), [(100, 6), (8, 20), (210, 205)])
def test_pca_matches_scikit_learn(client, rows, width):
    x, _ = spectra(rows, 0, width)
    theirs = PCA(2, svd_solver="full").fit(x)

    answer = fitted(client, PCA2, x)

    assert_allclose(scores(predicted(client, x[:5] + 1)), theirs.transform(x[:5] + 1), 0, 1e-9)
    assert_allclose(answer["explained_variance"], theirs.explained_variance_)
    assert_allclose(answer["explained_variance_ratio"], theirs.explained_variance_ratio_)
    assert_allclose([values(own) for own in answer["loadings"]], theirs.components_, 0, 1e-9)
    assert answer["log_likelihood"] == pytest.approx(theirs.score(x) * rows)


@pytest.mark.parametrize("apart", [1, 1e-2, 1e-7])
def test_pca_of_many_rows_keeps_the_digits_of_its_smallest_factor(client, apart):
    a, b = np.random.default_rng(0).normal(size=(2, 500))
    x = np.column_stack((a, a + apart * b)) + 3
    variances = np.linalg.svd(x - x.mean(axis=0), compute_uv=False) ** 2 / 499

    assert_allclose(fitted(client, PCA2, x)["explained_variance"], variances, 1e-7)


@pytest.mark.parametrize("rows", [25, 600])
def test_pca_describes_the_factors_beside_an_input_that_dwarfs_them(client, rows):
    """So large an input is the first factor, and the others are those of what it leaves."""
    x = np.random.default_rng(2).normal(size=(rows, 3)) * [1e11, 3, 1]
    x -= x.mean(axis=0)
    rest = x[:, 1:] - np.outer(x[:, 0], x[:, 0] @ x[:, 1:]) / (x[:, 0] @ x[:, 0])
    _, sizes, axes = np.linalg.svd(rest, full_matrices=False)
    variances = np.append(x[:, 0] @ x[:, 0], sizes**2) / (rows - 1)
    answer = fitted(client, PCA2, x)

    assert_allclose(np.abs([*answer["loadings"][1].values()]), [0, *abs(axes[0])], atol=1e-5)
    assert_allclose(answer["explained_variance_ratio"], variances[:2] / variances.sum(), 1e-4)
    density = -(np.log(2 * np.pi * variances).sum() * rows + 3 * (rows - 1)) / 2
    assert answer["log_likelihood"] == pytest.approx(density, 1e-5)


def test_pca_keeps_a_small_factor_beside_unix_times_and_says_what_dominates(client):
    x = np.random.default_rng(1).normal(size=(100, 2)) * [1e7, 1e-2] + [1.8e9, 0]

    answer = fitted(client, PCA2, x)

    singular = np.linalg.svd(x - x.mean(axis=0), compute_uv=False)
    assert_allclose(answer["explained_variance"], singular**2 / 99, 1e-6)
    assert "'x0' varies" in answer["findings"][0]
    assert fitted(client, PCA2 | {"scale": True}, x)["findings"] == []


@pytest.mark.parametrize(
    ("spec", "theirs"),
    [
        (PCA2, make_pipeline(StandardScaler(), PCA(2), LinearRegression())),
        (PLS2, PLSRegression(2)),
        (PLS2 | {"kernel": "linear"}, PLSRegression(2)),
        (PLS2 | {"scale": False}, PLSRegression(2, scale=False)),
    ],
)
def test_regressions_on_factors_give_coefficients_in_the_users_units(client, spec, theirs):
    x, y = spectra(60, 2)
    x *= [1, 10, 0.1, 3, 1, 7]
    expected = theirs.fit(x, y).predict(x)

    answer = fitted(client, spec, x, y)

    assert_allclose(predicted(client, x)["y_expected"], expected)
    assert_allclose(x @ values(answer["coefficients"]) + answer["intercept"], expected)
    assert answer["r2"] == pytest.approx(theirs.score(x, y))


@pytest.mark.parametrize(("kernel", "theirs"), [("rbf", "rbf"), ("polynomial", "poly")])
@pytest.mark.parametrize("exact_rows", [90, 89], ids=["matrix", "landmarks"])
def test_kernel_pca_matches_scikit_learn(client, monkeypatch, kernel, theirs, exact_rows):
    monkeypatch.setattr(factors, "EXACT_ROWS", exact_rows)
    (x, y), (new, _) = surface(90, 3), surface(10, 4)
    steps = StandardScaler(), KernelPCA(4, kernel=theirs), LinearRegression()
    pipeline, spec = make_pipeline(*steps).fit(x, y), PCA2 | {"kernel": kernel, "components": 4}

    answer = fitted(client, spec, x)
    assert_allclose(scores(predicted(client, new), 4), pipeline[:2].transform(new), 0, 1e-5)
    assert_allclose(answer["explained_variance"], pipeline[1].eigenvalues_ / 89, 1e-6)

    fitted(client, spec, x, y)
    assert_allclose(predicted(client, new)["y_expected"], pipeline.predict(new), 1e-5)


def test_kernel_pls_is_least_squares_in_the_krylov_space(client):
    (x, y), (new, _) = surface(50, 5), surface(10, 6)
    lengths, centring = np.array([1, 40, 0.5]), np.eye(50) - 1 / 50
    gram = rbf_kernel(x / lengths, gamma=0.5)
    centred = centring @ gram @ centring
    space = np.column_stack([np.linalg.matrix_power(centred, k) @ centring @ y for k in range(3)])
    duals = space @ np.linalg.lstsq(centred @ space, centring @ y)[0]
    across = rbf_kernel(new / lengths, x / lengths, gamma=0.5) - gram.mean(axis=0)

    fitted(client, PLS2 | {"kernel": "rbf", "components": 3, "length_scale": [1, 40, 0.5]}, x, y)

    assert_allclose(predicted(client, new)["y_expected"], across @ duals + y.mean())


def test_too_few_landmarks_are_reported(client, monkeypatch):
    monkeypatch.setattr(factors, "EXACT_ROWS", 10)

    answer = fitted(client, PCA2 | {"kernel": "rbf"}, surface(100, 7)[0])

    assert "10 landmarks" in answer["findings"][0]


@pytest.mark.parametrize("spec", [PCA2, PLS2])
def test_a_regression_drops_factors_that_the_inputs_lack(client, spec):
    x, y = spectra(40, 8, width=2)
    x = np.column_stack((x, x @ [1, 2], np.full(40, 0.1)))

    answer = fitted(client, spec | {"components": 4}, x, y)

    assert answer["components"] == 2
    expected = LinearRegression().fit(x[:, :2], y).predict(x[:, :2])
    assert_allclose(predicted(client, x)["y_expected"], expected)


def test_pls_stops_when_nothing_is_left_to_explain(client):
    x = np.array([[-1, -1], [1, -1], [-1, 1], [1, 1]] * 3, float)

    answer = fitted(client, PLS2, x, 1 + 2 * x[:, 0])

    assert answer["coefficients"] == pytest.approx({"x0": 2, "x1": 0})
    assert "After 1 component" in answer["findings"][0]


def test_select_finds_the_number_of_factors(client):
    x, _ = spectra(150, 9)
    over = {"components": [1, 2, 3, 7]}

    answer = fitted(client, PCA2 | {"select": {"over": over, "split": "blocks"}}, x)

    theirs = [-cross_val_score(PCA(count), x).mean() for count in (1, 2, 3)]
    assert_allclose(column(answer["candidates"][:3], "score"), theirs)
    assert "at most 6" in answer["candidates"][3]["reason"]
    by_bic = fitted(client, PCA2 | {"select": {"by": "bic", "over": over}}, x)
    assert answer["selected"] == by_bic["selected"] == {"components": 2}


def test_select_scales_inside_each_fold(client):
    x, y = spectra(150, 9)
    select = {"over": {"components": [1, 2, 3]}, "split": "blocks"}

    answer = fitted(client, PLS2 | {"select": select}, x, y)

    theirs = [np.mean((y - cross_val_predict(PLSRegression(k), x, y)) ** 2) for k in (1, 2, 3)]
    assert_allclose(column(answer["candidates"], "score"), theirs)


@pytest.mark.parametrize("shape", ["full", "tied", "diag", "spherical"])
def test_mixture_matches_scikit_learn(client, shape):
    x = groups(300, 10)
    z, stretch = StandardScaler().fit_transform(x), 2 * 300 * np.log(x.std(axis=0)).sum()
    theirs = GaussianMixture(3, covariance_type=shape, tol=1e-5, n_init=5, random_state=0).fit(z)
    order = theirs.means_[:, 0].argsort()

    answer = fitted(client, MIXTURE2 | {"components": 3, "covariance": shape}, x)
    found = predicted(client, x)

    shares = np.column_stack([found[f"p_{place}"] for place in range(3)])
    assert_allclose(shares, theirs.predict_proba(z)[:, order], 0, 1e-9)
    assert (order[found["most_likely"].astype(int)] == theirs.predict(z)).all()
    assert answer["aic"] == pytest.approx(theirs.aic(z) + stretch)
    assert answer["bic"] == pytest.approx(theirs.bic(z) + stretch)
    density = sum(
        own["weight"] * stats.multivariate_normal(values(own["mean"]), own["cov"]).pdf(x)
        for own in answer["components"]
    )
    assert_allclose(found["log_density"], np.log(density))


def test_a_mixture_started_on_some_rows_ends_on_all(client, monkeypatch):
    x, spec = groups(600, 11), MIXTURE2 | {"components": 3}
    whole = fitted(client, spec, x)
    monkeypatch.setattr(mixture, "START_ROWS", 100)

    answer = fitted(client, spec | {"seed": 1}, x)

    assert answer["log_likelihood"] == pytest.approx(whole["log_likelihood"], abs=0.01)


@pytest.mark.parametrize("by", ["bic", "cv"])
def test_select_finds_the_number_of_groups(client, by):
    spec = MIXTURE2 | {"starts": 2, "select": {"by": by, "over": {"components": [1, 2, 3, 5]}}}

    assert fitted(client, spec, groups(200, 12))["selected"] == {"components": 3}


@pytest.mark.parametrize(
    ("rows", "step", "extra", "count"),
    [(20, 1e-9, [], 2), (300, 1, [], 2), (60, 0.1, [-9.0] * 20, 3), (60, 1e-9, [90.0], 3)],
    ids=["few rows", "rounded", "a stuck value", "a lone value"],
)
def test_a_group_with_no_width_wins_only_if_it_is_real(
    client, no_workers, rows, step, extra, count
):
    spec = MIXTURE2 | {"starts": 2, "select": {"by": "bic", "over": {"components": [1, 2, 3, 6]}}}
    for seed in range(3):
        x = np.random.default_rng(seed).normal(size=rows) + 8 * (np.arange(rows) % 2)
        x = np.append(np.round(x / step) * step, extra)
        assert fitted(client, spec, x[:, None])["selected"] == {"components": count}


@pytest.mark.parametrize("flagged", [1, 6])
def test_a_rare_flag_hides_no_groups(client, no_workers, flagged):
    """Its rows may count as a third."""
    odd = np.arange(400) % 2
    x = np.random.default_rng(0).normal(size=400) + 6 * odd
    rows = np.column_stack((x, odd * (np.arange(400) < 2 * flagged)))
    spec = MIXTURE2 | {"select": {"by": "bic", "over": {"components": [1, 2, 3, 4]}}}

    assert fitted(client, spec, rows)["selected"]["components"] in (2, 3)


def test_a_mixture_says_when_it_collapses_or_stops_early(client, monkeypatch):
    x = np.random.default_rng(13).normal(size=(100, 1))
    stuck = np.vstack((x, np.full((30, 1), 9.0)))

    assert "Component(s) 1 have next to no width" in fitted(client, MIXTURE2, stuck)["findings"][0]
    monkeypatch.setattr(mixture, "ITERATIONS", 2)
    assert "had not converged" in fitted(client, MIXTURE2, x)["findings"][0]


@pytest.mark.parametrize("unit", [1e-200, 1e140])
def test_extreme_units_only_scale_the_answer(client, unit):
    x = groups(100, 14)
    for spec in (PCA2, MIXTURE2):
        expected = fitted(client, spec, x)["log_likelihood"] - x.size * np.log(unit)
        assert fitted(client, spec, x * unit)["log_likelihood"] == pytest.approx(expected)


def test_what_has_no_such_factors_or_groups_is_refused(client):
    x, y = spectra(10, 15, width=2)
    select = {"select": {"over": {"components": [1, 2]}}}
    for spec, rows, target, words in [
        (PCA2 | {"components": 3}, x, None, "at most 2 component(s)"),
        (PCA2, x[:1], None, "1 complete row(s)"),
        (PCA2, x[:, [0, 0]], None, "only 1 independent"),
        (PCA2 | {"kernel": "rbf"}, 0 * x + 0.1, None, "the same in every row"),
        (PCA2 | {"kernel": "rbf"} | select, x, None, "nothing to score"),
        (PCA2 | {"kernel": "polynomial", "length_scale": 1e-100}, x, None, "overflows"),
        (PLS2, x, None, "'target': is required"),
        (PLS2, x, 0 * y, "The target is constant"),
        (MIXTURE2 | {"components": 3}, x[[0, 1] * 5], None, "2 distinct row(s)"),
        (MIXTURE2 | {"components": 0}, x, None, "components"),
    ]:
        assert words in refused(client.post("/v1/fits", json=body(spec, rows, target))), spec
