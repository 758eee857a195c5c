"""What a fit believes of some numbers: its curve at a few rows, or its parameters."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from estimators.arrays import Floats

_CERTAIN: Floats = np.ones(1)
_ROUNDS = 100


@lru_cache(maxsize=256)
def _reach(dof: float, tail: float) -> float:
    return -float(special.stdtrit(dof, tail))


class Curve(NamedTuple):
    """For each row, Student's t or a mixture of normals. NaN marks what is not determined."""

    means: Floats  # rows × parts
    variances: Floats  # rows × parts; for Student's t, the square of its scale
    noises: Floats  # by part, the variance of a reading about the curve
    weights: Floats = _CERTAIN
    dof: float = math.inf  # of a single part
    inflation: float = 1.0  # from a variance here to the one that is reported

    @staticmethod
    def single(mean: Floats, variance: Floats, noise: float, dof: float = math.inf) -> Curve:
        return Curve(mean[:, None], variance[:, None], np.array([noise]), dof=dof)

    @property
    def mean(self) -> Floats:
        return self.means @ self.weights

    @property
    def std(self) -> Floats:
        variances = self.variances
        if len(self.weights) > 1:
            variances = variances + (self.means - self.mean[:, None]) ** 2
        return np.sqrt(variances @ self.weights * self.inflation)

    def read(self, stds: Floats | None = None) -> Curve:
        """Of a new reading at each row. Its own error, where not NaN, replaces the fit's noise."""
        noises = self.noises
        if stds is not None:
            noises = np.where(np.isnan(stds)[:, None], noises, stds[:, None] ** 2)
        return Curve(self.means, self.variances + noises, *self[2:])

    def interval(self, level: float) -> tuple[Floats, Floats]:
        tail, stds = (1 - level) / 2, np.sqrt(self.variances)
        if len(self.weights) == 1:
            mean, reach = self.means[:, 0], stds[:, 0] * _reach(self.dof, tail)
            return mean - reach, mean + reach
        low, high = (_quantile(side * self.means, stds, self.weights, tail) for side in (1, -1))
        return low, -high


def _quantile(means: Floats, stds: Floats, weights: Floats, tail: float) -> Floats:
    """Newton's method, which bisects wherever it would leave what brackets the answer."""
    own = means - stds * _reach(math.inf, tail)
    low, high, at = own.min(axis=1), own.max(axis=1), own[:, weights.argmax()]
    for _ in range(_ROUNDS):
        z = (at[:, None] - means) / stds
        excess = special.ndtr(z) @ weights - tail
        low, high = np.where(excess < 0, at, low), np.where(excess > 0, at, high)
        density = (np.exp(-z * z / 2) / stds) @ weights / math.sqrt(math.tau)
        step = at - excess / density
        before, at = at, np.where((low <= step) & (step <= high), step, (low + high) / 2)
        if not (abs(at - before) > 1e-9 / density * tail + 1e-15 * abs(at)).any():
            break
    return np.asarray(at, np.float64)
