"""Elementary functions of eight numbers at once, which Numba would work out one at a time.

Each reduces its argument to a short interval, and sums a Taylor series there to within a few units
in the last place. Each gives NaN outside its ordinary range, for the C library to settle.
"""

import math

import numpy as np

from estimators.arrays import Floats
from estimators.compiled import inline
from estimators.lanes import (
    BIASED,
    Lanes,
    absolute,
    biased_exponent,
    fused,
    if_below,
    if_equal,
    mantissa,
    nearest,
    power_of_two,
    spread,
    square_root,
)

# Constants to twice or three times a double's precision, as a sum.
_LOG_TWO = math.log(2), 2.3190468138462996e-17
_QUARTER_TURN = math.pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33

_EXP = np.array([1 / math.factorial(k + 1) for k in range(14)])
_SIN = np.array([(-1) ** (k + 1) / math.factorial(2 * k + 3) for k in range(8)])
_COS = np.array([(-1) ** (k + 1) / math.factorial(2 * k + 2) for k in range(8)])
_ATANH = np.array([1 / (2 * k + 3) for k in range(10)])
_ATAN = np.array([(-1) ** (k + 1) / (2 * k + 3) for k in range(20)])


@inline
def _series(terms: Floats, x: Lanes) -> Lanes:
    """Σ terms[k]·xᵏ, for an even number of terms, as two chains that do not wait for each other."""
    square, even, odd = x * x, spread(terms[-2]), spread(terms[-1])
    for k in range(len(terms) - 4, -1, -2):
        even, odd = even * square + terms[k], odd * square + terms[k + 1]
    return odd * x + even


@inline
def exp(x: Lanes) -> Lanes:
    k = nearest(x * (1 / _LOG_TWO[0]))
    r = fused(k, -_LOG_TWO[1], fused(k, -_LOG_TWO[0], x))
    value = (_series(_EXP, r) * r + 1.0) * power_of_two(k + BIASED)
    return if_below(absolute(x), 708.0, value, if_below(x, -746.0, 0.0, np.nan))


@inline
def log(x: Lanes) -> Lanes:
    m, k = mantissa(x), biased_exponent(x) - BIASED
    m, k = if_below(m, math.sqrt(2), m, m * 0.5), if_below(m, math.sqrt(2), k, k + 1.0)
    s = (m - 1.0) / (m + 1.0)
    rest = (_series(_ATANH, s * s) * s * s * s + s) * 2.0
    value = fused(k, _LOG_TWO[0], fused(k, _LOG_TWO[1], rest))
    return if_below(1e-307, x, if_below(x, np.inf, value, np.nan), np.nan)


@inline
def sine(x: Lanes, quarters: float) -> Lanes:
    """The sine of x and some quarter turns: one for the cosine."""
    k = nearest(x * (1 / _QUARTER_TURN[0]))
    r = fused(k, -_QUARTER_TURN[1], fused(k, -_QUARTER_TURN[0], x))
    r = fused(k, -_QUARTER_TURN[2], r)
    square, k = r * r, k + quarters
    k = k - nearest(k * 0.25 - 0.375) * 4.0
    sin, cos = _series(_SIN, square) * square * r + r, _series(_COS, square) * square + 1.0
    value = if_equal(absolute(k - 2.0), 1.0, cos, sin) * if_below(k, 2.0, 1.0, -1.0)
    return if_below(absolute(x), 1e12, value, np.nan)


@inline
def atan2(y: Lanes, x: Lanes) -> Lanes:
    a, b = absolute(y), absolute(x)
    low, high = if_below(a, b, a, b), if_below(a, b, b, a)
    edge = high * math.tan(math.pi / 8)
    q = if_below(low, edge, low, low - high) / if_below(low, edge, high, low + high)
    angle = _series(_ATAN, q * q) * q * q * q + q + if_below(low, edge, 0.0, math.pi / 4)
    angle = if_below(b, a, spread(math.pi / 2) - angle, angle)
    angle = if_below(x, 0.0, spread(math.pi) - angle, angle)
    # The sign of a zero shows in its reciprocal.
    angle = angle * if_below(spread(1.0) / y, 0.0, -1.0, 1.0)
    return if_below(1e-290, high, if_below(high, 1e307, angle, np.nan), np.nan)


@inline
def hypot(x: Lanes, y: Lanes) -> Lanes:
    square = x * x + y * y
    return if_below(1e-290, square, if_below(square, np.inf, square_root(square), np.nan), np.nan)


@inline
def wrapped(angle: float) -> float:
    """Within half a turn of zero."""
    return float(angle - math.tau * np.rint(angle / math.tau))
