"""Probabilities that cannot underflow, at nearly the speed of plain ones.

A *weight* is the probability itself or, below 1e-100, its logarithm. The sign tells which, and
zero is −∞. Sums leave out the logarithms, and are done again with them only if they could matter.
"""

import math

import numpy as np

from estimators.arrays import Floats
from estimators.compiled import inline, kernel

_TINY = 1e-100
_LOG_TINY = math.log(_TINY)
# Terms under _TINY cannot show in a sum this large.
_SAFE = 1e-80


def weights_of(logs: Floats) -> Floats:
    return np.where(logs > _LOG_TINY, np.exp(logs), logs)


def logs_of(weights: Floats) -> Floats:
    logs: Floats = np.log(weights, out=weights.copy(), where=weights > 0)
    return logs


def probabilities_of(weights: Floats) -> Floats:
    plain: Floats = np.exp(weights, out=weights.copy(), where=weights < 0)
    return plain


@inline
def from_log(log: float) -> float:
    return math.exp(log) if log > _LOG_TINY else log


@inline
def to_log(weight: float) -> float:
    return math.log(weight) if weight > 0 else weight


@inline
def to_probability(weight: float) -> float:
    return weight if weight > 0 else math.exp(weight)


@inline
def _plain(weight: float) -> float:
    return weight if weight > 0 else 0.0


@kernel
def _log_dot(a: Floats, b: Floats) -> tuple[float, float]:
    """log Σ aᵢbᵢ in two parts, since the largest term could round the rest away."""
    top, total = -math.inf, 1.0
    for i in range(len(a)):
        if a[i] > -math.inf and b[i] > -math.inf:
            term = to_log(a[i]) + to_log(b[i])
            if term > top:
                top, total = term, 1 + total * math.exp(top - term)
            else:
                total += math.exp(term - top)
    return top, math.log(total)


@inline
def multiply(a: Floats, b: Floats, out: Floats) -> float:
    """The products, scaled to add up to one. Returns the weight that they added up to before."""
    total = 0.0
    for i in range(len(a)):
        total += _plain(a[i]) * _plain(b[i])
    top, rest, scale = math.nan, 0.0, 1 / total
    if total < _SAFE:
        top, rest = _log_dot(a, b)
        total, scale = from_log(top + rest), 0.0
    for i in range(len(a)):
        product = _plain(a[i]) * _plain(b[i]) * scale
        if product < _TINY:
            top = math.log(total) if math.isnan(top) else top
            product = from_log(to_log(a[i]) + to_log(b[i]) - top - rest)
        out[i] = product
    return total


@inline
def spread(weights: Floats, matrix: Floats, transposed: Floats, out: Floats) -> None:
    """A row of weights times a matrix of them."""
    n = len(out)
    for j in range(n):
        out[j] = 0.0
    for i in range(n):
        weight = weights[i]
        if weight > 0:
            for j in range(n):
                out[j] += weight * _plain(matrix[i, j])
    for j in range(n):
        if out[j] < _SAFE:
            top, rest = _log_dot(weights, transposed[j])
            out[j] = from_log(top + rest)


@inline
def extend(scores: Floats, matrix: Floats, out: Floats) -> None:
    """As `spread`, but keeping only the best way into each state. All are logarithms."""
    n = len(out)
    for j in range(n):
        out[j] = -math.inf
    for i in range(n):
        score = scores[i]
        if score > -math.inf:
            for j in range(n):
                way, best = score + matrix[i, j], out[j]
                out[j] = way if way > best else best
