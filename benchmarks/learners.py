"""Fits that need no formula, beside scikit-learn, whose predictions they must agree with.

Each side has one thread and the same hyperparameters, except that both Gaussian processes search
for their own. A fit is timed without the five refits that give held-out errors.
"""

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA, KernelPCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.mixture import GaussianMixture
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from threadpoolctl import threadpool_limits

from benchmarks.report import Result, seconds
from estimators.fits.sample import Sample
from service.schemas.fits.kinds import parse_fit

REPEATS, PREDICTIONS = 3, 200
TARGET = 2


def problem(rows, inputs):
    rng = np.random.default_rng(rows)
    x = rng.uniform(-1, 1, (rows, inputs))
    y = np.sin(4 * x[:, 0]) + x[:, 1:3].prod(axis=1) + rng.normal(0, 0.1, rows)
    x[:, -1] += x[:, 0]
    # By column in memory, as a table is read.
    return np.asfortranarray(x), (y - y.mean()) / y.std()


def scaled(estimator):
    return make_pipeline(StandardScaler(), estimator)


def cases():
    """A title, the rows and inputs, our keys, their estimator and its method, and a tolerance."""
    y = {"target": "y"}
    for rows, inputs in (100, 1), (500, 4), (1500, 4):
        kernel = ConstantKernel() * RBF(np.ones(inputs)) + WhiteKernel()
        theirs = scaled(GaussianProcessRegressor(kernel, normalize_y=True))
        yield "gp", rows, inputs, y, theirs, lambda m, x: m.predict(x, return_std=True)[0], 0.02
    keys = y | {"penalty": 0.2, "epsilon": 0.1, "length_scale": 1, "scale": False}
    yield "svm", 3000, 4, keys, SVR(C=5, gamma=0.5), lambda m, x: m.predict(x), 0.01
    net = MLPRegressor(hidden_layer_sizes=(16, 16), activation="tanh", solver="lbfgs", alpha=0.3)
    net.set_params(max_iter=2000, random_state=0)
    theirs = TransformedTargetRegressor(scaled(net), transformer=StandardScaler())
    yield "mlp", 1000, 4, y | {"penalty": 0.3}, theirs, lambda m, x: m.predict(x), 0.1
    three = {"components": 3}
    yield "pls", 50_000, 20, y | three, PLSRegression(3), lambda m, x: m.predict(x), 1e-8
    yield "pca", 50_000, 20, three, PCA(3), lambda m, x: m.transform(x)[:, 0], 1e-8
    keys, theirs = three | {"kernel": "rbf"}, scaled(KernelPCA(3, kernel="rbf"))
    yield "pca", 2000, 4, keys, theirs, lambda m, x: m.transform(x)[:, 0], 1e-6
    theirs = scaled(GaussianMixture(3, tol=1e-5, max_iter=1000, n_init=5, random_state=0))
    yield "mixture", 3000, 4, three, theirs, _first_membership, 1e-6


def _first_membership(pipeline, x):
    return pipeline.predict_proba(x)[:, pipeline[-1].means_[:, 0].argmin()]


def compared(kind, rows, inputs, keys, theirs, predict, tolerance):
    x, y = problem(rows, inputs)
    spec = parse_fit({"kind": kind, "inputs": [f"x{place}" for place in range(inputs)], **keys})
    sample, models = Sample(x, y) if spec.targets else Sample(x), []

    def ours(x):
        if spec.targets:
            return spec.curve(models[0], x).mean
        return next(iter(spec.table(models[0], x).values()))

    fits = lambda: models.append(spec.fit(sample, lambda: None)), lambda: theirs.fit(x, y)
    fitting = np.min([[seconds(fit) for fit in fits] for _ in range(REPEATS)], axis=0) * 1e3
    np.testing.assert_allclose(ours(x[:50]), predict(theirs, x[:50]), 0, tolerance)
    calls = lambda: ours(x[:1]), lambda: predict(theirs, x[:1])
    one = np.median([[seconds(call) for call in calls] for _ in range(PREDICTIONS)], axis=0) * 1e6
    what = f"`{kind}`{' with a kernel' * ('kernel' in keys)}, {rows:,} rows of {inputs} input(s)"
    for title, (cost, peer), unit, target in (
        (f"Fitting {what}", fitting, "ms", TARGET),
        (f"Predicting one row from {what}", one, "µs", TARGET),
    ):
        reference = f"scikit-learn {peer:,.0f} {unit}"
        yield Result(title, f"{cost:,.0f} {unit}", reference, peer / cost, target)


def measure(_):
    with threadpool_limits(1):
        for case in cases():
            yield from compared(*case)
