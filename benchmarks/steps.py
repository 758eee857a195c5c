"""The filter and the smoother beside other libraries, on dense random models.

Every runner returns its means, and they must agree. Estimand keeps each row's mean, whole
covariance, expected readings and the likelihood; each peer is set to do that much or less.
"""

from itertools import product

import jax
import kalman
import kalman_py
import numpy as np
from dynamax.linear_gaussian_ssm import inference
from statsmodels.tsa.statespace import kalman_filter, kalman_smoother

from benchmarks.report import Result, seconds
from estimators.filters.linear import LinearFilter
from estimators.filters.linear_model import LinearModel
from estimators.filters.protocol import Block, Record

ROWS = {(1, 1): 100_000, (2, 1): 100_000, (4, 2): 50_000, (9, 3): 20_000, (15, 6): 10_000}
ROWS[40, 10] = 2_000
REPEATS = 7
TARGET = 2


def estimand(A, H, Q, R, y, smooth=False):
    n, (rows, m) = len(A), y.shape
    built = LinearFilter(LinearModel(A, np.zeros((n, 0)), H, Q, R, np.zeros(n), np.eye(n)))
    block = Block(np.arange(rows), y, np.empty((0, m)), np.empty((rows, 0)))
    if smooth:
        return lambda: built.smooth(built.start(), block, None, Record.COVARIANCES)[1].mean
    return lambda: built.run(built.start(), block, Record.COVARIANCES)[1].mean


def statsmodels(A, H, Q, R, y, smooth=False):
    n = len(A)
    model = kalman_smoother.KalmanSmoother(
        len(H), n, design=H, obs_cov=R, transition=A, selection=np.eye(n), state_cov=Q
    )
    model.bind(y)
    model.initialize_known(np.zeros(n), A @ A.T + Q)
    if smooth:
        model.set_smoother_output(
            kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV
        )
        return lambda: model.smooth().smoothed_state.T
    model.set_conserve_memory(
        kalman_filter.MEMORY_NO_PREDICTED
        | kalman_filter.MEMORY_NO_GAIN
        | kalman_filter.MEMORY_NO_SMOOTHING
    )
    return lambda: model.filter().filtered_state.T


def dynamax(A, H, Q, R, y, smooth=False):
    # It has no notion of a missing value, but a sensor row of zeros has the same effect.
    missing = np.isnan(y)
    sensors = H * ~missing[:, :, None] if missing.any() else H
    arrays = np.zeros(len(A)), A @ A.T + Q, A, Q, sensors, R
    parameters = inference.make_lgssm_params(*map(jax.numpy.asarray, arrays))
    readings = jax.numpy.asarray(np.nan_to_num(y))

    @jax.jit
    def run(*given):
        if smooth:
            found = inference.lgssm_smoother(*given)
            return found.smoothed_means, found.smoothed_covariances
        found = inference.lgssm_filter(*given)
        return found.filtered_means, found.filtered_covariances, found.marginal_loglik

    return lambda: np.asarray(jax.block_until_ready(run(parameters, readings))[0])


def kalman_py_jax(A, H, Q, R, y, smooth=False):
    if np.isnan(y).any():
        return None
    model = kalman_py.KalmanFilter(A, H, Q, R, np.zeros(len(A)), np.eye(len(A)))
    readings = jax.numpy.asarray(y)
    if smooth:
        return lambda: np.asarray(model.smooth(model.filter(readings, backend="jax")).means)
    return lambda: np.asarray(model.filter(readings, backend="jax").means)


def fast_kalman(A, H, Q, R, y, smooth=False):
    if smooth or np.isnan(y).any() or len(A) > 8:
        return None

    def run():
        model = kalman.LinearKalmanFilter(len(A), len(H))
        model.x, model.P = np.zeros(len(A)), np.eye(len(A)).ravel()
        model.F, model.H, model.Q, model.R = A.ravel(), H.ravel(), Q.ravel(), R.ravel()
        model.update_many(y)
        return np.array([model.x])

    return run


RUNNERS = {
    "Estimand": estimand,
    "statsmodels": statsmodels,
    "dynamax": dynamax,
    "kalman-py": kalman_py_jax,
    "fast-kalman": fast_kalman,
}


def problem(n, m, missing, rows):
    rng = np.random.default_rng([n, m])
    A, G = rng.normal(size=(2, n, n))
    y = rng.normal(size=(rows, m))
    y[rng.random(y.shape) < missing] = np.nan
    A *= 0.95 / abs(np.linalg.eigvals(A)).max()
    return A, rng.normal(size=(m, n)), G @ G.T / n + 0.1 * np.eye(n), np.diag(1 + rng.random(m)), y


def compared(n, m, missing, smooth):
    arrays = problem(n, m, missing, ROWS[n, m])
    runs = {name: run for name, make in RUNNERS.items() if (run := make(*arrays, smooth))}
    ours = runs["Estimand"]()
    for name, run in runs.items():
        theirs = run()
        np.testing.assert_allclose(theirs, ours[-len(theirs) :], atol=1e-6, err_msg=name)
    rounds = [[seconds(run) for run in runs.values()] for _ in range(REPEATS)]
    cost = dict(zip(runs, np.min(rounds, axis=0) / ROWS[n, m] * 1e9, strict=True))
    own = cost.pop("Estimand")
    peers = ", ".join(f"{name} {cost[name]:,.0f}" for name in sorted(cost, key=cost.get))
    what = f"{'Smoother' if smooth else 'Filter'} ({n},{m}){', 20% missing' if missing else ''}"
    return Result(what, f"{own:,.0f} ns", peers, min(cost.values()) / own, TARGET)


def measure(_):
    jax.config.update("jax_enable_x64", True)
    for smooth, (n, m), missing in product((False, True), ROWS, (0, 0.2)):
        yield compared(n, m, missing, smooth)
