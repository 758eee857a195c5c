"""Distributions of one number, whose intervals keep their digits however far out they lie."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from estimators.arrays import Floats

# No float can hold the probability of a normal distribution beyond this many standard deviations.
REACH = 39.0
# With a standard deviation of this many turns, an angle is uniform to within 1e-19.
_UNIFORM = 1.5
_PLACES, _WEIGHTS = np.polynomial.legendre.leggauss(8)


class Scalar(NamedTuple):
    """All its probability is from `low` to `high`, and most is within a few `scale` of `centre`."""

    low: float
    high: float
    centre: float
    scale: float
    # Between rising edges that run from `low` to `high`, but for a common factor. None if
    # these edges have no closed form.
    masses: Callable[[Floats], Floats | None]


def point(value: float) -> Scalar:
    return Scalar(value, value, value, 0.0, lambda edges: np.ones(1))


def wrapped(values: Floats, turn: Floats | float) -> Floats:
    """Within half a turn of zero."""
    return values - turn * np.rint(values / turn)


def _normal_logs(edges: Floats, mean: Floats | float, std: float) -> Floats:
    """The logarithm of each interval's probability, taken in the tail that it lies in."""
    z = (edges - mean) / std
    a, b = z[..., :-1], z[..., 1:]
    inner, outer = special.log_ndtr(np.minimum(b, -a)), special.log_ndtr(np.minimum(a, -b))
    logs: Floats = inner + np.log(-np.expm1(np.fmin(outer - inner, 0.0)))
    if (narrow := inner - outer < 1).any():
        # There the two tails cancel, and the density is all but a polynomial.
        half = np.broadcast_to(np.diff(edges) / (2 * std), a.shape)[narrow, None]
        start, along = a[narrow, None], half * (_PLACES + 1)
        sums = half * np.exp(-along * (start + along / 2)) @ _WEIGHTS
        logs[narrow] = np.log(sums / math.sqrt(math.tau)) - start[:, 0] ** 2 / 2
    return logs


def normal(mean: float, std: float, low: float = -math.inf, high: float = math.inf) -> Scalar:
    """Given that it lies between the bounds."""
    peak = min(max(mean, low), high)
    if std == 0 or low == high:
        return point(peak)

    def masses(edges: Floats) -> Floats:
        logs = _normal_logs(edges, mean, std)
        return np.asarray(np.exp(logs - logs.max()))

    reach = REACH * std + 4 * math.ulp(peak)
    return Scalar(max(peak - reach, low), min(peak + reach, high), peak, std, masses)


def wrapped_normal(mean: float, std: float, turn: float) -> Scalar:
    """An angle within half a turn of zero, as its mean is."""
    if std == 0:
        return point(mean)
    if std > _UNIFORM * turn:
        return Scalar(-turn / 2, turn / 2, 0.0, turn / REACH, np.diff)
    most = math.ceil(REACH * std / turn)
    means = mean + turn * np.arange(-most, most + 1.0)[:, None]

    def masses(edges: Floats) -> Floats:
        return np.asarray(np.exp(_normal_logs(edges, means, std)).sum(axis=0))

    return Scalar(-turn / 2, turn / 2, mean, turn / REACH, masses)


def _by_tails(
    below: Callable[[Floats], Any],
    above: Callable[[Floats], Any],
    origin: float,
    unit: float,
    edges: Floats,
) -> Floats:
    inner = (edges[1:-1] - origin) / unit
    under, over = np.r_[0.0, below(inner), 1.0], np.r_[1.0, above(inner), 0.0]
    masses: Floats = np.where(under[1:] < over[:-1], np.diff(under), -np.diff(over))
    return np.maximum(masses, 0.0)


def gamma(shape: float, scale: float) -> Scalar:
    tails = partial(special.gammainc, shape), partial(special.gammaincc, shape)
    high = scale * (shape + REACH * math.sqrt(shape) + REACH**2 / 2)
    masses = partial(_by_tails, *tails, 0.0, scale)
    return Scalar(0.0, high, shape * scale, math.sqrt(shape) * scale, masses)


def beta(a: float, b: float, low: float, high: float) -> Scalar:
    """Stretched to run from `low` to `high`."""
    tails, width = (partial(special.betainc, a, b), partial(special.betaincc, a, b)), high - low
    share = a / (a + b)
    std = math.sqrt(share * b / (a + b) / (a + b + 1))
    masses = partial(_by_tails, *tails, low, width)
    return Scalar(low, high, low + width * share, width * std, masses)


def contest(a: float, b: float, weight: float, against: float) -> Scalar:
    """weight·A − against·B, for standard gamma numbers. Only its sign has a closed form."""

    def masses(edges: Floats) -> Floats | None:
        if edges[1:-1].tolist() != [0.0]:
            return None
        shares = np.array([against, weight]) / (weight + against)
        return np.asarray(special.betainc([a, b], [b, a], shares), np.float64)

    return Scalar(-1e300, 1e300, 0.0, weight * math.sqrt(a) + against * math.sqrt(b), masses)


def student(centre: float, scale: float, freedom: float) -> Scalar:
    if scale == 0:
        return point(centre)
    below = partial(special.stdtr, freedom)
    masses = partial(_by_tails, below, lambda t: below(-t), centre, scale)
    return Scalar(-1e300, 1e300, centre, scale, masses)
