"""What a posterior expects of a row, and how likely it finds it.

Each family's function fills `mean` and `std`, and returns the log-likelihood and whether the row
is an outlier. A reading that nothing is yet known about adds nothing to the likelihood.
"""

import math

import numpy as np

from estimators.arrays import Floats, Ints
from estimators.compiled import entry, inline, kernel
from estimators.filters.conjugate.statistics import (
    EXTENT,
    LEAST_FREEDOM,
    LEAST_WEIGHT,
    MEAN,
    PAIRS,
    REMAINDER,
    TOTAL,
    WEIGHT,
)

# A channel with less than this share of its scatter to itself only repeats the others.
_REPEATS = 1e-10
_MOST_TERMS = 100_000


@kernel
def _rising(a: float, k: float) -> float:
    """log Γ(a + k) − log Γ(a). For large a the two would cancel, so Stirling's series is used."""
    if k == 0 or k == 1:
        return math.log(a) if k else 0.0
    if a < 1e4:
        return math.lgamma(a + k) - math.lgamma(a)
    return (a - 0.5) * math.log1p(k / a) + k * (math.log(a + k) - 1) - k / (12 * a * (a + k))


@inline
def _rare(miss: float, std: float, log_chance: float, gate: float) -> bool:
    """A small count can be many standard deviations out and still be likely."""
    return abs(miss) > gate * std and log_chance < -gate * gate / 2


@kernel
def negative_binomial(
    known: Floats, row: Floats, spans: Floats, gate: float, mean: Floats, std: Floats
) -> tuple[float, bool]:
    likelihood, flagged = 0.0, False
    for i in range(len(known)):
        a, ratio = known[i, TOTAL], spans[i] / known[i, EXTENT]
        ratio = ratio if known[i, WEIGHT] >= LEAST_WEIGHT and ratio < 1e100 else math.nan
        mean[i], std[i] = a * ratio, math.sqrt(a * ratio) * math.sqrt(1 + ratio)
        if row[i, WEIGHT] > 0 and ratio > 0:
            y = row[i, TOTAL]
            log = _rising(a, y) - _rising(1.0, y) - a * math.log1p(ratio)
            log -= y * math.log1p(1 / ratio) if y else 0.0
            likelihood += log
            flagged |= _rare(y - mean[i], std[i], log, gate)
    return likelihood, flagged


@kernel
def _log_beta_binomial(a: float, b: float, n: float, y: float) -> float:
    ways = _rising(n - y + 1, y) - _rising(1.0, y)
    return ways + _rising(a, y) + _rising(b, n - y) - _rising(a + b, n)


@kernel
def dirichlet_multinomial(
    known: Floats, row: Floats, sizes: Floats, gate: float, mean: Floats, std: Floats
) -> tuple[float, bool]:
    """The default prior is proper, so every row is scored."""
    n, whole, flagged = row[0, WEIGHT], known[0, TOTAL] + known[0, EXTENT], False
    likelihood = _rising(1.0, n) - _rising(whole, n)
    for i in range(len(known)):
        a, b, y = known[i, TOTAL], known[i, EXTENT], row[i, TOTAL]
        mean[i] = sizes[i] * (a / whole) if known[i, WEIGHT] >= LEAST_WEIGHT else math.nan
        std[i] = math.sqrt(mean[i] * (b / whole) * ((whole + sizes[i]) / (whole + 1)))
        likelihood += _rising(a, y) - _rising(1.0, y)
        if n and abs(y - mean[i]) > gate * std[i]:
            flagged |= _rare(y - mean[i], std[i], _log_beta_binomial(a, b, n, y), gate)
    return likelihood, flagged


@entry
def beta_binomial_quantiles(a: Floats, b: Floats, n: Floats, shares: Floats) -> Floats:
    """The least counts that reach two shares, by adding up the probabilities from zero."""
    found = np.empty((len(a), 2))
    for i in range(len(a)):
        # The chance of none is the same with these two swapped, and the smaller cancels less.
        few, many = min(a[i], n[i]), max(a[i], n[i])
        y, log = 0.0, _rising(b[i], few) - _rising(b[i] + many, few)
        below = math.exp(log)
        for end in range(2):
            # Rounding may leave the sum short of a share near one, so it also stops past the tail.
            while below < shares[end] and y < min(n[i], _MOST_TERMS) and (below < 0.5 or log > -40):
                log += math.log((n[i] - y) / (y + 1) * (a[i] + y) / (b[i] + (n[i] - y - 1)))
                y, below = y + 1, below + math.exp(log)
            found[i, end] = y
    return found


@kernel
def student(
    known: Floats, row: Floats, gate: float, mean: Floats, std: Floats, root: Floats, used: Ints
) -> tuple[float, bool]:
    """The multivariate t as a chain of conditionals, each one degree of freedom up on the last.

    `root` grows into the Cholesky factor of the products, over the channels that are `used`.
    Its last row holds their whitened misses, whose squares add up to q.
    """
    likelihood, flagged, k, q, misses = 0.0, False, 0, 0.0, root[len(known)]
    for i in range(len(known)):
        weight, squares, freedom = known[i, WEIGHT], known[i, TOTAL], known[i, EXTENT]
        mean[i], std[i] = known[i, MEAN] if weight > 0 else math.nan, math.nan
        if freedom < LEAST_FREEDOM or squares <= 0:
            continue
        widening = math.sqrt(1 + 1 / weight)
        std[i] = widening * math.sqrt(squares / (freedom - 2)) if freedom > 2 else math.nan
        if not row[i, WEIGHT]:
            continue
        miss = (row[i, MEAN] - known[i, MEAN]) - known[i, REMAINDER]
        flagged |= abs(miss) > gate * std[i]
        miss, left = miss / widening, squares
        for j in range(k):
            product = known[i, PAIRS + used[j]]
            for p in range(j):
                product -= root[k, p] * root[j, p]
            root[k, j] = product / root[j, j]
            miss, left = miss - root[k, j] * misses[j], left - root[k, j] ** 2
        if left > _REPEATS * squares:
            root[k, k], used[k], half = math.sqrt(left), i, (freedom + k) / 2
            misses[k] = miss / root[k, k]
            width = widening * root[k, k] * math.sqrt(math.pi * (1 + q))
            likelihood += _rising(half, 0.5) - math.log(width)
            likelihood -= (half + 0.5) * math.log1p(misses[k] ** 2 / (1 + q))
            k, q = k + 1, q + misses[k] ** 2
    return likelihood, flagged
