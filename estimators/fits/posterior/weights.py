"""Importance weights, smoothed by a Pareto tail (Vehtari, Simpson, Gelman, Yao and Gabry 2024)."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from estimators.arrays import Floats, Ints

MOST_K = 0.7  # beyond this, no practical number of draws is enough
_LEVEL = 0.05  # weights that are within this share of their mean have no tail to speak of


def pareto_fit(excesses: Floats) -> tuple[float, float]:
    """The shape k and the scale of sorted excesses, as in Zhang and Stephens (2009)."""
    count = len(excesses)
    nodes = 30 + math.isqrt(count)
    quartile = max(excesses[int(count / 4 + 0.5) - 1], 1e-300)
    slopes = 1 / excesses[-1] + (1 - np.sqrt(nodes / (np.arange(nodes) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-slopes[:, None] * excesses).mean(axis=1)
    slope = special.softmax(count * (np.log(-slopes / shapes) - shapes - 1)) @ slopes
    shape = float(np.log1p(-slope * excesses).mean())
    # Ten imagined draws pull it toward one half.
    return (count * shape + 5) / (count + 10), float(-shape / slope)


class Weights(NamedTuple):
    shares: Floats
    k: float
    log_mean: float

    @staticmethod
    def of(logs: Floats) -> Weights:
        """From the log of each draw's posterior density over the density that it was drawn from."""
        logs = np.where(logs < math.inf, logs, -math.inf)
        if (top := logs.max()) == -math.inf:
            return Weights(np.full(len(logs), 1 / len(logs)), math.inf, -math.inf)
        raw, k = np.exp(logs - top), 0.0
        log_mean = float(top + math.log(raw.mean()))
        if raw.mean() < 1 - _LEVEL:
            count = math.ceil(min(len(logs) / 5, 3 * math.sqrt(len(logs))))
            order = np.argsort(raw)[-count - 1 :]
            cut, tail = raw[order[0]], order[1:]
            if cut < 1 - 1e-9:
                k, scale = pareto_fit(raw[tail] - cut)
                survivals = 1 - (np.arange(count) + 0.5) / count
                smooth = cut + scale * special.boxcox(1 / survivals, k)
                raw[tail] = np.minimum(smooth, 1.0) if (smooth > 0).all() else raw[tail]
        return Weights(raw / raw.sum(), k if k == k else math.inf, log_mean)

    @property
    def effective(self) -> float:
        return float(1 / (self.shares @ self.shares))

    def moments(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """The mean, the covariance, and the mean's standard error."""
        kept = self.shares > 0
        shares, points = self.shares[kept], points[kept]
        mean = points[0] + shares @ (points - points[0])
        scatter = points - mean
        return mean, (scatter.T * shares) @ scatter, np.sqrt(shares**2 @ scatter**2)

    def resampled(self, rng: np.random.Generator) -> Ints:
        """As many draws again, of equal weight: systematically, and then shuffled."""
        count, running = len(self.shares), np.cumsum(self.shares)
        marks = (np.arange(count) + rng.uniform(0.01, 0.99)) / count * running[-1]
        return rng.permutation(np.searchsorted(running, marks))
