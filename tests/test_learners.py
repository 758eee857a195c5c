"""Gaussian processes, support vectors and networks, beside scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA, KernelPCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ExpSineSquared, Matern, WhiteKernel
from sklearn.gaussian_process.kernels import ConstantKernel as Constant
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from estimators.fits import network, process
from tests.calls import column, refused
from tests.learners import (
    body,
    fitted,
    in_threads,  # noqa: F401
    predicted,
    standardised,
    surface,
    values,
    wave,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
threaded = pytest.mark.usefixtures("in_threads")
GP, SVM, MLP = {"kind": "gp"}, {"kind": "svm"}, {"kind": "mlp", "hidden": 12, "penalty": 0.02}
FIXED = GP | {"length_scale": 1.5, "signal_std": 0.8, "measurement_std": 0.1}
SHAPES = {
    "rbf": RBF,
    "matern32": lambda *given: Matern(*given, nu=1.5),
    "matern52": lambda *given: Matern(*given, nu=2.5),
}


def their_process(x, y, kernel="rbf", lengths=None, signal=1.0, noise=0.1):
    start = x.std(axis=0) if lengths is None else lengths
    shape = Constant(signal) * SHAPES[kernel](start, (1e-5, 1e7)) + WhiteKernel(noise)
    return GaussianProcessRegressor(shape, normalize_y=True).fit(x, y)


def test_every_kind_predicts_as_scikit_learn_also_after_a_restart(serve):
    (x, y), (new, _) = surface(80, 0), surface(20, 1)
    net = MLPRegressor(hidden_layer_sizes=3, activation="tanh", solver="lbfgs", alpha=3)
    net.set_params(max_iter=2000, random_state=0)
    groups = GaussianMixture(2, tol=1e-5, max_iter=1000, n_init=5, random_state=0)
    kernel_pca = make_pipeline(StandardScaler(), KernelPCA(2, kernel="rbf")).fit(x)
    density = make_pipeline(StandardScaler(), groups).fit(x).score_samples(new)
    svm = SVM | {"penalty": 0.1, "epsilon": 0.1 * y.std(), "length_scale": x.std(axis=0).tolist()}
    two, mean = {"components": 2}, "y_expected"
    # The iterative ones agree as closely as their optimisers converge.
    cases = [
        (GP, mean, their_process(x, y).predict(new), 0.01),
        (svm, mean, standardised(SVR(C=10, gamma=0.5)).fit(x, y).predict(new), 0.03),
        (MLP | {"hidden": 3, "penalty": 3}, mean, standardised(net).fit(x, y).predict(new), 0.03),
        ({"kind": "pls"} | two, mean, PLSRegression(2).fit(x, y).predict(new), 1e-9),
        ({"kind": "pca"} | two, "factor1", PCA(2).fit(x).transform(new)[:, 1], 1e-9),
        ({"kind": "pca", "kernel": "rbf"} | two, "factor1", kernel_pca.transform(new)[:, 1], 1e-9),
        ({"kind": "mixture"} | two, "log_density", density - np.log(x.std(axis=0)).sum(), 1e-9),
    ]
    before = []
    with serve(max_workers=1) as client:
        for place, (spec, name, expected, tolerance) in enumerate(cases):
            fitted(client, spec, x, y if name == mean else None, f"/v1/fits/{place}")
            before.append(predicted(client, new, f"/v1/fits/{place}"))
            assert_allclose(before[-1][name], expected, 0, tolerance, err_msg=str(spec))
    with serve() as client:
        for place, columns in enumerate(before):
            np.testing.assert_equal(predicted(client, new, f"/v1/fits/{place}"), columns)


@threaded
@pytest.mark.parametrize("kernel", SHAPES)
def test_gp_finds_the_likeliest_hyperparameters(client, kernel):
    (x, y), (new, _) = surface(70, 2), surface(20, 3)

    answer, found = fitted(client, GP | {"kernel": kernel}, x, y), predicted(client, new)

    # From its own start, scikit-learn may stop at a lower peak.
    variances = [answer[key] ** 2 / y.var() for key in ("signal_std", "residual_std")]
    ours = values(answer["length_scale"]), *variances
    starts = [their_process(x, y, kernel, *start) for start in ((), ours)]
    theirs = max(starts, key=lambda found: found.log_marginal_likelihood_value_)
    mean, std = theirs.predict(new, return_std=True)
    likelihood = theirs.log_marginal_likelihood_value_ - len(y) * np.log(y.std())
    assert answer["log_likelihood"] == answer["evidence"] == pytest.approx(likelihood, abs=0.01)
    assert answer["bic"] == pytest.approx(6 * np.log(70) - 2 * likelihood, abs=0.02)
    assert_allclose(values(answer["length_scale"])[:2], theirs.kernel_.k1.k2.length_scale[:2], 0.01)
    assert_allclose(found["y_expected"], mean, 0, 0.02)
    assert_allclose(found["y_expected_std"], std, 0.01)


@threaded
def test_gp_bands_cover_new_readings_from_a_few_rows(client):
    """Curves are drawn from the process itself. Its likeliest hyperparameters alone cover 80%."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(30):
        x = rng.uniform(0, 1, (100, 2))
        cov = (RBF(rng.uniform(0.15, 1.5, 2)) + WhiteKernel(rng.uniform(0.03, 0.5) ** 2))(x)
        y = np.linalg.cholesky(cov) @ rng.normal(size=100)
        fitted(client, GP, x[:8], y[:8])
        found = predicted(client, x[8:])
        covered.append((found["y_low"] < y[8:]) & (y[8:] < found["y_high"]))

    assert 0.88 < np.mean(covered) < 0.99


@threaded
def test_gp_weighs_rows_by_their_known_errors(client):
    (x, y), (new, _) = wave(40, 4), wave(10, 5)
    stds = np.random.default_rng(6).uniform(0.05, 0.5, 40)
    theirs = GaussianProcessRegressor(Constant() * RBF(), alpha=stds**2).fit(x, y)
    mean, std = theirs.predict(new, return_std=True)

    fitted(client, GP | {"scale": False}, x, y, y_std=stds)
    found = predicted(client, new, y_std=np.full(10, 0.3))

    assert_allclose(found["y_expected"], mean, 0, 1e-3)
    assert_allclose(found["y_curve_std"], std, 1e-3)
    assert_allclose(found["y_expected_std"], np.hypot(std, 0.3), 1e-3)


@threaded
@pytest.mark.parametrize("known", [{}, {"measurement_std": 0.1}])
def test_gp_penalty_is_the_noise_over_the_signal(client, known):
    x, y = wave(40, 7)
    shape = RBF() + WhiteKernel(0.04, "fixed")
    signal = Constant(0.25, "fixed") if known else Constant()
    theirs = GaussianProcessRegressor(signal * shape).fit(x, y)

    answer = fitted(client, GP | known | {"penalty": 0.04, "scale": False}, x, y)

    assert answer["penalty"] == pytest.approx(0.04)
    assert answer["log_likelihood"] == pytest.approx(
        theirs.log_marginal_likelihood_value_, abs=1e-4
    )


@threaded
def test_gp_with_a_period_repeats_itself(client):
    x, y = wave(60, 8)
    y, new = np.exp(y), np.linspace(100, 110, 9)[:, None]
    shape = Constant() * ExpSineSquared(1, 2 * np.pi, periodicity_bounds="fixed") + WhiteKernel(0.1)
    theirs = GaussianProcessRegressor(shape, normalize_y=True).fit(x, y)

    fitted(client, GP | {"period": 2 * np.pi}, x, y)

    assert_allclose(predicted(client, new)["y_expected"], theirs.predict(new), 0, 1e-3)


@threaded
@pytest.mark.parametrize(("cycles", "idle"), [(25, 0), (5, 5)])
def test_gp_does_not_take_fine_detail_for_noise(client, cycles, idle):
    x, y = wave(200, 9, 0.2, cycles)
    x = np.column_stack((np.random.default_rng(10).random((200, idle)), x))

    assert fitted(client, GP, x, y)["residual_std"] == pytest.approx(0.2, rel=0.2)


@threaded
def test_gp_on_landmarks_equals_the_exact_one(client, monkeypatch):
    monkeypatch.setattr(process, "EXACT_ROWS", 60)
    (x, y), (new, _) = wave(400, 11), wave(20, 12)
    shape = Constant(0.64) * RBF(1.5)
    theirs = GaussianProcessRegressor(shape, alpha=0.01, optimizer=None).fit(x, y)
    mean, std = theirs.predict(new, return_std=True)

    answer, found = fitted(client, FIXED | {"scale": False}, x, y), predicted(client, new)
    crowded = fitted(client, FIXED | {"length_scale": 0.1}, x, y)

    assert answer["log_likelihood"] == pytest.approx(theirs.log_marginal_likelihood_value_)
    assert_allclose(found["y_expected"], mean, 0, 1e-6)
    assert_allclose(found["y_curve_std"], std, 1e-4)
    assert answer["findings"] == []
    assert "landmarks" in crowded["findings"][-1]


@threaded
def test_gp_leaves_one_out_as_refits_would(client):
    x, y = wave(25, 13)
    select = {"by": "loo", "over": {"penalty": [0.01, 3]}}

    answer = fitted(client, GP | {"length_scale": 1.5, "select": select}, x, y + 5)

    for penalty, score in zip([0.01, 3], column(answer["candidates"], "score"), strict=True):
        theirs = GaussianProcessRegressor(RBF(1.5), alpha=penalty, optimizer=None, normalize_y=True)
        misses = y - cross_val_predict(theirs, x, y, cv=LeaveOneOut())
        assert score == pytest.approx(np.mean(misses**2))


@threaded
@pytest.mark.parametrize(
    ("kernel", "keys"),
    [("rbf", {}), ("linear", {"kernel": "linear"}), ("poly", {"kernel": "polynomial"})],
)
def test_unscaled_svm_has_scikit_learns_defaults(client, kernel, keys):
    x, y = wave(60, 14, cycles=0.5)

    fitted(client, SVM | keys | {"scale": False}, x, y)

    expected = SVR(kernel=kernel, coef0=1).fit(x, y).predict(x)
    assert_allclose(predicted(client, x)["y_expected"], expected, 0, 5e-3)


@threaded
def test_svm_reports_the_hyperparameters_that_it_chose(client):
    x, y = surface(60, 15)

    answer = fitted(client, SVM, x, y)

    theirs = SVR(C=1 / answer["penalty"], epsilon=answer["epsilon"] / y.std(), gamma=0.5)
    points = x / values(answer["length_scale"])
    expected = theirs.fit(points, (y - y.mean()) / y.std()).predict(points) * y.std() + y.mean()
    assert_allclose(predicted(client, x)["y_expected"], expected, 0, 0.03)


@threaded
def test_mlp_on_many_rows_is_trained_in_batches(client, monkeypatch):
    monkeypatch.setattr(network, "WHOLE_ROWS", 200)
    monkeypatch.setattr(network, "EPOCHS", 10)
    x, y = surface(400, 16)
    net = MLPRegressor(hidden_layer_sizes=(5, 4), alpha=0.01, learning_rate_init=0.003)
    net.set_params(max_iter=10, random_state=7)

    answer = fitted(client, MLP | {"hidden": [5, 4], "activation": "relu", "seed": 7}, x, y)

    assert_allclose(predicted(client, x)["y_expected"], standardised(net).fit(x, y).predict(x))
    assert "had not converged" in answer["findings"][0]


@threaded
@pytest.mark.parametrize(
    "spec",
    [GP, SVM, {"kind": "mlp"}, {"kind": "pls", "kernel": "rbf", "components": 8}],
    ids=lambda spec: spec["kind"],
)
def test_defaults_fit_a_sine_and_their_bands_cover_new_readings(client, spec):
    (x, y), (new, readings) = wave(200, 17, cycles=2), wave(2000, 18, cycles=2)

    answer, found = fitted(client, spec, x, y), predicted(client, new)

    assert answer["findings"] == []
    assert np.std(found["y_expected"] - np.sin(new[:, 0])) < 0.04
    # From 200 rows, the noise is known to 5%, which moves the coverage by 1.2%.
    covered = (found["y_low"] < readings) & (readings < found["y_high"])
    assert covered.mean() == pytest.approx(0.95, abs=0.03)


@threaded
@pytest.mark.parametrize(
    ("spec", "by", "key", "tried", "best"),
    [
        (GP, "bic", "inputs", "subsets", ["x0", "x1"]),
        (GP, "evidence", "kernel", ["matern32", "rbf"], "rbf"),
        (SVM, "cv", "penalty", [100, 0.05], 0.05),
        (MLP, "holdout", "penalty", [100, 0.1], 0.1),
    ],
)
def test_select_chooses(client, spec, by, key, tried, best):
    select = {"by": by, "over": {key: tried}}

    assert fitted(client, spec | {"select": select}, *surface(60, 19))["selected"] == {key: best}


@threaded
@pytest.mark.parametrize("spec", [GP, SVM, MLP | {"hidden": 3}], ids=lambda spec: spec["kind"])
def test_units_origins_and_constant_columns_change_nothing(client, spec):
    x, y = wave(40, 20, cycles=1)
    fitted(client, spec, x, y)
    expected = predicted(client, x)["y_expected"]

    for moved, unit in [(x * 60 + 1.8e9, 1e140), (x * 1e-200, 1e-100)]:
        fitted(client, spec, moved, y * unit)
        assert_allclose(predicted(client, moved)["y_expected"] / unit, expected, 0, 0.02)
    padded = np.column_stack((x, np.full(40, 0.1)))
    assert "'x1' never vary" in fitted(client, spec, padded, y)["findings"][0]
    assert_allclose(predicted(client, padded)["y_expected"], expected, 0, 0.05)
    assert fitted(client, spec, x, np.full(40, 3e-9))["r2"] is None
    assert_allclose(predicted(client, x)["y_expected"], 3e-9)


@threaded
def test_poor_fits_say_so(client):
    x, y = wave(60, 21)
    noise = np.random.default_rng(22).normal(size=60)

    assert "than noise alone" in fitted(client, GP, x, noise)["findings"][0]
    assert "error bars are widened" in fitted(client, GP, x[:8], y[:8])["findings"][-1]
    assert "is flat" in fitted(client, SVM | {"epsilon": 5}, x, y)["findings"][0]
    assert "next to nothing" in fitted(client, MLP | {"penalty": 1e4}, x, y)["findings"][0]
    assert "too few to hold" in fitted(client, SVM, x[:1], y[:1])["findings"][0]


@threaded
def test_bad_specs_are_refused(client):
    x, y = wave(2, 23)
    for spec, words in [
        (GP, "too few to tell a curve from its noise"),
        (GP | {"length_scale": 0}, "length_scale must be above zero"),
        (GP | {"period": {"t": 1}}, "'t'"),
        (GP | {"penalty": 1, "signal_std": 1}, "not both"),
        (FIXED | {"signal_std": 1e-300}, "units"),
        (SVM | {"penalty": 0}, "penalty"),
        (SVM | {"degree": 2}, "degree is for"),
        (SVM | {"kernel": "linear", "length_scale": 1}, "length_scale is for"),
        (SVM | {"kernel": "polynomial", "length_scale": 1e-100}, "overflow"),
        (MLP | {"hidden": []}, "1 to 4,096 units"),
        (MLP | {"hidden": [4000, 4000]}, "16,016,001 weights"),
        (MLP | {"seed": 2**32}, "seed"),
    ]:
        assert words in refused(client.post("/v1/fits", json=body(spec, x, y))), spec
