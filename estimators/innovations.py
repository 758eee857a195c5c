"""What a channel's innovations, in standard deviations, say of a model."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from estimators.arrays import Flags, Floats

LEAST = 20
_LAGS = 10


class Fit(NamedTuple):
    """Of the innovations inside the gate, unless those are the fewer. NaN if there are too few."""

    size: float = math.nan
    bias: float = math.nan
    autocorrelation: float = math.nan
    strongest: float = math.nan  # the largest autocorrelation at any lag looked at
    whiteness: float = math.nan
    used: int = 0

    @property
    def bias_chance(self) -> float:
        """The p-value of the bias."""
        return math.erfc(abs(self.bias) * math.sqrt(self.used / 2))

    @property
    def size_chance(self) -> float:
        """The one-sided p-value of the size."""
        below = float(special.chdtr(self.used, self.used * self.size**2))
        return min(below, 1 - below)


def assess(z: Floats, outliers: Flags, normal: bool) -> Fit:
    z, inside = np.clip(z[~np.isnan(z)], -1e70, 1e70), ~outliers[~np.isnan(z)]
    if 2 * np.count_nonzero(inside) > len(z):
        z = z[inside]
    if (count := len(z)) < LEAST:
        return Fit()
    size, centred = math.sqrt(z @ z / count), z - z.mean()
    if not (spread := centred @ centred) > 0:
        return Fit(size, float(z.mean()), used=count)
    if not normal:
        # A few rare events carry most of the spread, so the rows are worth fewer normal ones.
        count = min(count, int(3 * (z @ z / np.linalg.norm(z * z)) ** 2))
        if count < LEAST:
            return Fit(size, float(z.mean()), used=count)
    lags = np.arange(1, min(_LAGS, count // 5) + 1)
    correlations = np.array([centred[lag:] @ centred[:-lag] for lag in lags]) / spread
    # Ljung and Box, Biometrika 65 (1978).
    statistic = count * (count + 2) * (correlations**2 / (count - lags)).sum()
    chance = float(special.chdtrc(len(lags), statistic))
    first, strongest = float(correlations[0]), float(abs(correlations).max())
    return Fit(size, float(z.mean()), first, strongest, chance, count)
