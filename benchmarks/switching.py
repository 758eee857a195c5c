"""The interacting multiple model step beside FilterPy's, on dense random modes.

Both keep each row's mean, covariance and probabilities, and their last means must agree.
"""

import numpy as np
from filterpy.kalman import IMMEstimator, KalmanFilter

from benchmarks.report import Result, seconds
from estimators.filters.linear import LinearFilter
from estimators.filters.linear_model import Labels, LinearModel
from estimators.filters.protocol import Block, Record
from estimators.filters.switching.filter import SwitchingFilter, SwitchingModel

# Modes, states and channels.
SIZES = [(2, 2, 1), (3, 6, 2), (5, 9, 3)]
ROWS = 2000
REPEATS = 5
TARGET = 2


def estimand(modes, P, y):
    n, m = len(modes[0][0]), y.shape[1]
    labels = Labels(tuple(f"x{i}" for i in range(n)), tuple(f"y{i}" for i in range(m)))
    models = (
        LinearModel(A, np.zeros((n, 0)), H, Q, R, np.zeros(n), np.eye(n)) for A, H, Q, R in modes
    )
    named = {str(j): (LinearFilter(model), labels.states) for j, model in enumerate(models)}
    built = SwitchingFilter(
        SwitchingModel(
            named,
            labels,
            P,
            np.full(len(P), 1 / len(P)),
            1,
            True,
            5.0,
            np.zeros(len(labels.states + labels.channels), bool),
            None,
        )
    )
    block = Block(np.arange(ROWS), y, np.empty((0, m)), np.empty((ROWS, 0)))
    return lambda: built.run(built.start(), block, Record.COVARIANCES)[1].mean[-1]


def filterpy(modes, P, y):
    def run():
        filters, kept = [KalmanFilter(len(A), len(H)) for A, H, _, _ in modes], []
        for own, matrices in zip(filters, modes, strict=True):
            own.F, own.H, own.Q, own.R = matrices
        imm = IMMEstimator(filters, np.ones(len(P)), P)
        for reading in y:
            imm.predict()
            imm.update(reading)
            kept.append((imm.x_post, imm.P_post, imm.mu))
        return kept[-1][0].ravel()

    return run


def problem(k, n, m):
    rng, modes = np.random.default_rng([k, n, m]), []
    for _ in range(k):
        A, G = rng.normal(size=(2, n, n))
        A *= 0.95 / abs(np.linalg.eigvals(A)).max()
        modes.append((A, rng.normal(size=(m, n)), G @ G.T / n, np.diag(1 + rng.random(m))))
    return modes, 0.9 * np.eye(k) + 0.1 / k, rng.normal(size=(ROWS, m))


def measure(_):
    for k, n, m in SIZES:
        runs = [make(*problem(k, n, m)) for make in (estimand, filterpy)]
        np.testing.assert_allclose(runs[0](), runs[1](), atol=1e-9)
        rounds = [[seconds(run) for run in runs] for _ in range(REPEATS)]
        ours, theirs = np.min(rounds, axis=0) / ROWS * 1e6
        what = f"`switching` step, {k} modes of {n} states and {m} channel(s)"
        yield Result(what, f"{ours:,.1f} µs", f"FilterPy {theirs:,.1f} µs", theirs / ours, TARGET)
