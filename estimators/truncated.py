"""A normal distribution, given that it lies between two bounds."""

import numpy as np
from scipy import special

from estimators.arrays import Floats
from estimators.quantiles import tails

# The density is summed where it is within exp(−_DEPTH) of its peak.
_DEPTH = 40.0
_PLACES, _WEIGHTS = np.polynomial.legendre.leggauss(64)


@np.errstate(all="ignore")
def moments(mean: Floats, std: Floats, bounds: Floats) -> tuple[Floats, Floats]:
    """The mean and standard deviation. States run along the last axis, and `bounds` has two rows.

    The closed forms cancel to nothing far in a tail, or between close bounds. A sum does not.
    """
    low, high = np.broadcast_arrays(*bounds, mean)[:2]
    near = (std > 0) & ((mean - 9 * std < low) | (mean + 9 * std > high))
    new_mean, new_std = np.clip(mean, low, high), std.copy()
    peak, size = new_mean[near], std[near]
    away = (peak - mean[near]) / size
    reach = 2 * _DEPTH / (np.hypot(away, np.sqrt(2 * _DEPTH)) + abs(away))
    first = np.maximum((low[near] - peak) / size, -reach)[:, None]
    last = np.minimum((high[near] - peak) / size, reach)[:, None]
    z = first + (last - first) * (_PLACES + 1) / 2
    weights = _WEIGHTS * np.exp(-z * (z / 2 + away[:, None]))
    weights /= weights.sum(axis=1, keepdims=True)
    shift = (weights * z).sum(axis=1)
    new_mean[near] = peak + size * shift
    new_std[near] = size * np.sqrt((weights * (z - shift[:, None]) ** 2).sum(axis=1))
    return new_mean, new_std


@np.errstate(all="ignore")
def quantiles(mean: Floats, std: Floats, bounds: Floats, below: Floats, above: Floats) -> Floats:
    """The values that have these logarithms of probability below and above them."""
    low, high = bounds
    a, b = (low - mean) / std, (high - mean) / std
    # The logarithm of the normal distribution function keeps its digits in the lower tail.
    under = np.logaddexp(special.log_ndtr(a) + above, special.log_ndtr(b) + below)
    over = np.logaddexp(special.log_ndtr(-a) + above, special.log_ndtr(-b) + below)
    ends = mean + std * np.where(under < over, 1, -1) * special.ndtri_exp(np.minimum(under, over))
    ends = np.where(b - a < 1e-9, low + (high - low) * np.exp(below), ends)
    return np.asarray(np.clip(np.where(std == 0, mean, ends), low, high))


def interval(mean: Floats, std: Floats, bounds: Floats, level: float) -> Floats:
    """With a last axis more: the ends that leave as much probability below as above."""
    logs = np.log(tails(level))
    return quantiles(mean[..., None], std[..., None], bounds[..., None], logs, logs[::-1])
