"""The dense joint Gaussian of all states and readings, conditioned in 150-digit arithmetic.

A problem is given by factors, which are multiplied out here without rounding. What is singular
is then exactly singular for the oracle, and singular only up to rounding for the filter.
"""

import decimal
import math
from dataclasses import dataclass

import mpmath
import numpy as np

from estimators.filters.linear_model import LinearModel
from estimators.filters.protocol import Block

DIGITS = 150
WIDE, UNDETERMINED, NEGLIGIBLE = (decimal.Decimal(10) ** power for power in (70, 35, -50))
SECOND = 10**9

exact = np.vectorize(decimal.Decimal, otypes=[object])


@dataclass
class Problem:
    left: np.ndarray  # the dynamics are left @ right
    right: np.ndarray
    control: np.ndarray
    observation: np.ndarray
    process_root: np.ndarray
    measurement_root: np.ndarray
    prior_mean: np.ndarray  # NaN where diffuse
    prior_root: np.ndarray
    continuous: bool
    block: Block

    def model(self):
        return LinearModel(
            self.left @ self.right,
            self.control,
            self.observation,
            self.process_root @ self.process_root.T,
            self.measurement_root @ self.measurement_root.T,
            self.prior_mean,
            self.prior_root @ self.prior_root.T,
            SECOND if self.continuous else None,
        )


def square(root):
    return exact(root) @ exact(root).T + decimal.Decimal(0)


def _expm(matrix):
    with mpmath.workdps(DIGITS):
        result = mpmath.expm(mpmath.matrix([[str(x) for x in row] for row in matrix]))
        return exact([[str(x) for x in row] for row in result.tolist()])


def transition(problem, gap, before, now):
    """The matrix, drift and noise over a gap, given the inputs before and at its end."""
    A, B = exact(problem.left) @ exact(problem.right), exact(problem.control)
    Q, n = square(problem.process_root), len(A)
    if problem.continuous:
        # Van Loan's method, with the held input's push as one more column.
        joint = exact(np.zeros((2 * n + 1, 2 * n + 1)))
        joint[:n, :n], joint[:n, n:-1], joint[n:-1, n:-1], joint[:n, -1] = A, Q, -A.T, B @ before
        power = _expm(joint * gap)
        return power[:n, :n], power[:n, -1], power[:n, n:-1] @ power[:n, :n].T
    matrix, drift, noise = exact(np.eye(n)), exact(np.zeros(n)), Q * 0
    for step in range(int(gap)):
        matrix, noise = A @ matrix, A @ noise @ A.T + Q
        drift = A @ drift + B @ (now if step == gap - 1 else before)
    return matrix, drift, noise


def _joint(problem):
    block, n = problem.block, len(problem.prior_mean)
    size = n * (len(block.times) + 1)
    mean, cov = exact(np.zeros(size)), exact(np.zeros((size, size)))
    mean[:n] = exact(np.nan_to_num(problem.prior_mean))
    cov[:n, :n] = square(problem.prior_root) + np.diag(np.isnan(problem.prior_mean) * WIDE)
    held = np.zeros(block.inputs.shape[1])
    for t, time in enumerate(block.times):
        gap = decimal.Decimal(int(time - block.times[t - 1])) / SECOND
        if t == 0:
            gap = 0 if problem.continuous else 1
        before = held
        for inputs in block.inputs[block.times == time]:
            held = np.where(np.isnan(inputs), held, inputs)
        A, drift, noise = transition(problem, gap, exact(before), exact(held))
        old, new = slice(t * n, t * n + n), slice(t * n + n, t * n + 2 * n)
        mean[new] = A @ mean[old] + drift
        cov[new] = A @ cov[old]
        cov[:, new] = cov[:, old] @ A.T
        cov[new, new] += noise
    return mean[n:], cov[n:, n:]


def _moments(mean, cov, part):
    unknown = np.diag(cov)[part] > UNDETERMINED
    blank = np.where(unknown, np.nan, 0.0)
    return mean[part].astype(float) + blank, cov[part, part].astype(float) + blank + blank[:, None]


def solve(problem):
    """Filtered, smoothed and predicted-reading moments by row, and the log-likelihood."""
    with decimal.localcontext(prec=DIGITS):
        return _solve(problem)


def _solve(problem):
    block, (m, n) = problem.block, problem.observation.shape
    rows = len(block.times)
    mean, cov = _joint(problem)
    both = exact(np.vstack([np.eye(rows * n), np.kron(np.eye(rows), problem.observation)]))
    mean, cov = both @ mean, both @ cov @ both.T
    R = square(problem.measurement_root)
    readings = [slice(rows * n + t * m, rows * n + t * m + m) for t in range(rows)]
    for t, part in enumerate(readings):
        ratio = exact(np.ones(m))
        for j in np.flatnonzero(~np.isnan(block.stds[t])) if len(block.stds) else []:
            ratio[j] = decimal.Decimal(block.stds[t, j]) / R[j, j].sqrt()
        cov[part, part] += R * np.outer(ratio, ratio)
    states = [slice(t * n, t * n + n) for t in range(rows)]
    filtered, expected, likelihood = [], [], 0.0
    for t in range(rows):
        expected.append(_moments(mean, cov, readings[t]))
        for j in np.flatnonzero(~np.isnan(block.values[t])):
            k = readings[t].start + j
            s, e = cov[k, k], decimal.Decimal(block.values[t, j]) - mean[k]
            if s > NEGLIGIBLE:
                if s < UNDETERMINED:
                    likelihood -= (math.log(2 * math.pi * float(s)) + float(e * e / s)) / 2
                mean, cov = mean + cov[k] * (e / s), cov - np.outer(cov[k], cov[k] / s)
        filtered.append(_moments(mean, cov, states[t]))
    smoothed = [_moments(mean, cov, part) for part in states]
    stacked = [tuple(map(np.array, zip(*x, strict=True))) for x in (filtered, smoothed, expected)]
    return *stacked, likelihood


def random_problem(seed, n=None, m=None, rows=8):
    """A model with any mix of the hard features, and readings simulated from it."""
    rng = np.random.default_rng(seed)
    n, m, inputs = n or int(rng.integers(1, 5)), m or int(rng.integers(1, 4)), rng.integers(3)

    def factor(size, least=0):
        return rng.normal(
            size=(size, size if rng.random() < 0.6 else rng.integers(least, size + 1))
        )

    continuous = rng.random() < 0.3
    left = factor(n, least=1)
    right = rng.normal(size=left.shape).T
    left *= rng.uniform(0.5, 1.1) / np.linalg.norm(left @ right, 2)
    observation = rng.normal(size=(m, n)) * (rng.random((m, n)) < 0.8)
    noise = factor(m) if rng.random() < 0.5 else np.diag(rng.random(m) + 0.1)
    noise[rng.random(m) < 0.1] = 0
    diffuse = rng.random(n) < rng.choice([0, 0.5, 1])
    gaps = rng.choice([0, 1, 1, 1, 2, 3], rows) * (rng.uniform(0.3, 1, rows) if continuous else 1)
    stds = np.where(
        (rng.random((rows, m)) < 0.2) & noise.any(axis=1), rng.random((rows, m)), np.nan
    )
    pushes = np.where(rng.random((rows, inputs)) < 0.7, rng.normal(size=(rows, inputs)), np.nan)
    times = (np.cumsum(gaps) * SECOND).astype(np.int64)
    problem = Problem(
        left,
        right,
        rng.normal(size=(n, inputs)),
        observation,
        factor(n),
        noise,
        np.where(diffuse, np.nan, rng.normal(size=n)),
        factor(n) * ~diffuse[:, None],
        continuous,
        Block(times, np.full((rows, m), np.nan), stds, pushes, SECOND),
    )
    _simulate(problem, rng)
    problem.block.values[rng.random((rows, m)) < 0.25] = np.nan
    return problem


def _simulate(problem, rng):
    """Draw readings that the model can produce, so that exact ones never contradict it."""
    start = problem.prior_mean
    problem.prior_mean = np.nan_to_num(start, nan=1.5)
    with decimal.localcontext(prec=DIGITS):
        mean, cov = _joint(problem)
        for k in range(len(mean)):
            if cov[k, k] > NEGLIGIBLE:
                mean = mean + cov[k] / cov[k, k].sqrt() * decimal.Decimal(rng.normal())
                cov = cov - np.outer(cov[k], cov[k] / cov[k, k])
    problem.prior_mean = start
    block, root = problem.block, problem.measurement_root
    own = np.linalg.norm(root, axis=1)
    noise = rng.normal(size=(len(block.times), root.shape[1])) @ root.T
    noise *= np.nan_to_num(block.stds / np.where(own > 0, own, 1), nan=1)
    block.values[:] = mean.astype(float).reshape(len(noise), -1) @ problem.observation.T + noise
