"""Probabilities that cannot underflow, at nearly the speed of plain ones.

A *weight* is the probability itself or, below 1e-100, its logarithm. The sign tells which, and
zero is −∞. Sums leave out the logarithms, and are done again with them only if they could matter.
Rows hold n of them, padded with zeros to a `width` of whole lanes.
"""

import math

import numpy as np

from estimators import elementary
from estimators.arrays import Floats
from estimators.compiled import inline, kernel
from estimators.filters.kalman.setup import stack
from estimators.lanes import (
    LANES,
    Lanes,
    first_marked,
    greatest,
    if_below,
    if_equal,
    load,
    places,
    spread,
    store,
    total,
    zeros,
)

_TINY = 1e-100
_LOG_TINY = math.log(_TINY)
# Terms under _TINY cannot show in a sum this large.
_SAFE = 1e-80


def padded_rows(rows: Floats, filling: float) -> Floats:
    """Along the last axis, in rows that start on cache lines."""
    n = rows.shape[-1]
    out = stack([rows.reshape(-1, n)]).reshape(*rows.shape[:-1], -1)
    out[..., n:] = filling
    return out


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
def plain(weights: Lanes) -> Lanes:
    return if_below(0.0, weights, weights, 0.0)


@inline
def from_logs(logs: Lanes) -> Lanes:
    return if_below(_LOG_TINY, logs, elementary.exp(logs), logs)


@inline
def _any_under(values: Lanes, limit: float, left: int) -> bool:
    """Whether one of the first few values is below a limit."""
    return first_marked(if_below(values, limit, 1.0, 0.0)) < min(left, LANES)


@kernel
def _log_dot(a: Floats, b: Floats) -> tuple[float, float]:
    """log Σ aᵢbᵢ in two parts, since the largest term could round the rest away."""
    top, summed = -math.inf, 1.0
    for i in range(len(a)):
        if a[i] > -math.inf and b[i] > -math.inf:
            term = to_log(a[i]) + to_log(b[i])
            if term > top:
                top, summed = term, 1 + summed * math.exp(top - term)
            else:
                summed += math.exp(term - top)
    return top, math.log(summed)


@kernel
def _mend_products(a: Floats, b: Floats, out: Floats, summed: float, n: int) -> float:
    top, rest = (math.log(summed), 0.0) if summed >= _SAFE else _log_dot(a, b)
    for i in range(n):
        if summed < _SAFE or out[i] < _TINY:
            out[i] = from_log(to_log(a[i]) + to_log(b[i]) - top - rest)
    return summed if summed >= _SAFE else from_log(top + rest)


@inline
def multiply(a: Floats, b: Floats, out: Floats, n: int, width: int) -> float:
    """The products, scaled to add up to one. Returns the weight that they added up to before."""
    sums, small = zeros(), False
    for c in range(0, width, LANES):
        sums = sums + plain(load(a, c)) * plain(load(b, c))
    summed = total(sums)
    for c in range(0, width, LANES):
        products = plain(load(a, c)) * plain(load(b, c)) * (1 / summed)
        small |= _any_under(products, _TINY, n - c)
        store(out, c, if_below(places(), n - c, products, -math.inf))
    return _mend_products(a, b, out, summed, n) if summed < _SAFE or small else summed


@kernel
def _mend_sums(weights: Floats, transposed: Floats, out: Floats, n: int) -> None:
    for j in range(n):
        if out[j] < _SAFE:
            top, rest = _log_dot(weights, transposed[j])
            out[j] = from_log(top + rest)


@inline
def step(
    pair: Floats, ways: Floats, transposed: Floats, best: Floats, out: Floats, n: int, width: int
) -> bool:
    """Weights times a matrix of them; and logarithms likewise, but keeping only the best way.

    Says whether every state is surely possible.
    """
    small = False
    for c in range(0, width, LANES):
        sums, top = zeros(), spread(-math.inf)
        for i in range(n):
            sums = sums + plain(load(ways, (i, c))) * plain(spread(pair[0, i]))
            way = load(best, (i, c)) + pair[1, i]
            top = if_below(top, way, way, top)
        small |= _any_under(sums, _SAFE, n - c)
        store(out, (0, c), if_below(places(), n - c, sums, -math.inf))
        store(out, (1, c), top)
    if small:
        _mend_sums(pair[0], transposed, out[0], n)
        return False
    return True


@inline
def likeliest(scores: Floats, added: Floats, width: int) -> tuple[int, float]:
    """The first place of the greatest sum, and that sum."""
    top = spread(-math.inf)
    for c in range(0, width, LANES):
        both = load(scores, c) + load(added, c)
        top = if_below(top, both, both, top)
    most = greatest(top)
    for c in range(0, width, LANES):
        first = first_marked(if_equal(load(scores, c) + load(added, c), most, 1.0, 0.0))
        if first < LANES:
            return c + first, most
    return 0, most
