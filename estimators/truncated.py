"""A normal distribution, given that it lies between two bounds."""

import numpy as np
from scipy import special

from estimators.arrays import Flags, Floats
from estimators.quantiles import tails

# The density is summed where it is within exp(−_DEPTH) of its peak.
_DEPTH = 40.0
_PLACES, _WEIGHTS = np.polynomial.legendre.leggauss(64)
# A mixture's quantile is found in so many rounds, each of which keeps one of these pieces.
_ROUNDS, _PIECES = 8, 16


def is_near(mean: Floats, std: Floats, bounds: Floats) -> Flags:
    """Whether the bounds cut off more than rounding error."""
    return np.asarray((mean - 9 * std < bounds[0]) | (mean + 9 * std > bounds[1]))


@np.errstate(all="ignore")
def moments(mean: Floats, std: Floats, bounds: Floats) -> tuple[Floats, Floats]:
    """The mean and standard deviation. States run along the last axis, and `bounds` has two rows.

    The closed forms cancel to nothing far in a tail, or between close bounds. A sum does not.
    """
    low, high = np.broadcast_arrays(*bounds, mean)[:2]
    near = (std > 0) & is_near(mean, std, bounds)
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


def estimate(
    mean: Floats, std: Floats, cov: Floats, bounds: Floats
) -> tuple[Floats, Floats, Floats]:
    """As `moments`, with any covariances scaled to keep their correlations."""
    mean, new = moments(mean, std, bounds)
    if len(cov):
        shrink = np.divide(new, std, out=np.ones_like(std), where=std > 0)
        cov = cov * shrink[..., None] * shrink[..., None, :]
    return mean, new, cov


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


@np.errstate(all="ignore")
def mixed_interval(
    weights: Floats, mean: Floats, std: Floats, bounds: Floats, level: float
) -> Floats:
    """As `interval`, for mixtures by row, whose terms are each cut. It lies among theirs."""
    own, live = interval(mean, std, bounds, level), weights[..., None] > 0
    low = np.where(live, own, np.inf).min(axis=1)
    width = np.where(live, own, -np.inf).max(axis=1) - low
    weights, mean, std, first, last = (x[..., None, None] for x in (weights, mean, std, *bounds))
    # Each term is worked out in the tail that its bounds lie in.
    scale = np.where(first - mean > mean - last, -std, std)
    a, b = (special.log_ndtr((end - mean) / scale) for end in (first, last))
    top = np.maximum(a, b)
    start, whole = np.exp(a - top), np.exp(b - top) - np.exp(a - top)
    for _ in range(_ROUNDS):
        width = width / _PIECES
        x = (low[..., None] + width[..., None] * np.arange(_PIECES))[:, None]
        shares = (np.exp(special.log_ndtr((x - mean) / scale) - top) - start) / whole
        shares = np.where(np.isfinite(shares), shares, x >= np.clip(mean, first, last))
        short = (weights * shares).sum(axis=1) < tails(level)[:, None]
        low = low + width * np.maximum(short.sum(axis=-1) - 1, 0)
    return np.asarray(low + width / 2)
