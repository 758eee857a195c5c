"""The two-filter smoother: later readings travel backward as at most n independent numbers.

They are applied to each filtered belief by the ordinary update. Unlike Rauch-Tung-Striebel, this
inverts neither the transition nor a covariance, so it holds where either is singular.
"""

import math

from estimators.arrays import Floats
from estimators.compiled import kernel
from estimators.gaussian import diffuse
from estimators.gaussian.belief import Belief, absorb, rank, update, update_unknown, variance_along
from estimators.gaussian.evidence import Evidence, decorrelate
from estimators.gaussian.factor import TINY, Factor, Scratch, deviations, triangularize_singular
from estimators.gaussian.rows import (
    beyond_rounding,
    clear,
    copy,
    dot,
    largest,
    magnitude,
    scale,
)
from estimators.gaussian.transition import Transition


@kernel
def _swap(later: Evidence, j: int, k: int, n: int) -> None:
    H, y, r = later
    for i in range(n):
        H[j, i], H[k, i] = H[k, i], H[j, i]
    y[j], y[k] = y[k], y[j]
    r[j], r[k] = r[k], r[j]


@kernel
def _rotate(later: Evidence, j: int, k: int, p: int, n: int) -> None:
    """Move all that reading k says of state p into reading j.

    This is a Givens rotation without square roots, so that either variance may be zero: j becomes
    the weighted mean of the two, and k their difference, which is independent of it.
    """
    H, y, r = later
    ratio = H[k, p] / H[j, p]
    spread = r[k] + ratio * ratio * r[j]
    share = ratio * r[j] / spread if r[j] > 0 else 0.0
    for i in range(n):
        H[k, i] = beyond_rounding(H[k, i] - ratio * H[j, i], abs(H[k, i]))
        H[j, i] += share * H[k, i]
    y[k] -= ratio * y[j]
    y[j] += share * y[k]
    if r[j] > 0:
        r[j] *= r[k] / spread
    r[k] = spread


@kernel
def compress(later: Evidence, count: int, n: int) -> int:
    """Replace readings by at most n that say the same of the state, and return how many.

    The most precise entry is always the pivot, so that a sharp reading cannot swamp a vague one.
    """
    H, y, r = later
    for j in range(min(count, n)):
        best, sharpest = j, 0.0
        for k in range(j, count):
            sharpness = abs(H[k, largest(H[k], n)]) / math.sqrt(max(r[k], TINY))
            if sharpness > sharpest:
                best, sharpest = k, sharpness
        if sharpest == 0:
            return j
        _swap(later, j, best, n)
        p = largest(H[j], n)
        for k in range(j + 1, count):
            if H[k, p] != 0:
                _rotate(later, j, k, p, n)
        # A reading's scale is free. Fixing it keeps long histories from overflowing.
        shrink = 1 / max(abs(H[j, p]), math.sqrt(r[j]), TINY)
        scale(H[j], shrink, n)
        y[j] *= shrink
        r[j] = r[j] * shrink * shrink
        if r[j] <= TINY:
            r[j] = 0.0
    return min(count, n)


@kernel
def step_back(
    later: Evidence,
    count: int,
    step: Transition,
    drift: Floats,
    room: Factor,
    scratch: Scratch,
    n: int,
) -> None:
    """Turn readings of x' = A·x + drift + noise into readings of x."""
    H, y, r = later
    G, q = step.noise
    deviations(scratch.third, step.noise, n)
    for k in range(n + count):
        clear(scratch.stack[k], n)
        scratch.weights[k] = q[k] if k < n else r[k - n]
    for j in range(count):
        for k in range(n):
            scratch.stack[k, j] = dot(G[k], H[j], k + 1)
        scratch.stack[n + j, j] = 1.0
        scratch.floor[j] = 0.0 if r[j] > 0 else magnitude(H[j], scratch.third, n) ** 2
        y[j] -= dot(H[j], drift, n)
        copy(scratch.first, H[j], n)
        for i in range(n):
            row = step.matrix[i]
            H[j, i] = beyond_rounding(dot(row, scratch.first, n), magnitude(row, scratch.first, n))
    triangularize_singular(room, scratch, n + count, count)
    decorrelate(later, count, room, n)


@kernel
def apply_later(
    belief: Belief,
    later: Evidence,
    count: int,
    resolved: int,
    gain: Floats,
    scratch: Scratch,
    n: int,
) -> None:
    """Turn a filtered belief into the smoothed one.

    `resolved` is how many unknown directions the filter went on to resolve. Just that many are
    resolved here, each by the reading that sees it best, so rounding error can resolve none.
    """
    H, y, r = later
    spent = 0
    while spent < min(resolved, count) and rank(belief) > 0:
        best, sharpest = spent, 0.0
        for k in range(spent, count):
            seen = diffuse.exposure(belief.unknown, rank(belief), H[k], n)[1]
            noise = variance_along(belief, H[k], scratch, n) + r[k]
            sharpness = abs(seen) / math.sqrt(max(noise, TINY))
            if sharpness > sharpest:
                best, sharpest = k, sharpness
        if sharpest < math.sqrt(TINY):
            break
        _swap(later, spent, best, n)
        update_unknown(belief, H[spent], r[spent], gain, scratch, n)
        absorb(belief, H[spent], y[spent], r[spent], 0.0, gain, n)
        spent += 1
    for k in range(spent, count):
        s = update(belief, H[k], r[k], gain, scratch, n)
        if s != 0:
            absorb(belief, H[k], y[k], r[k], 1 / s, gain, n)
