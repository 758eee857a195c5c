"""A weighted sample: a row of points for each state, padded with points that weigh nothing."""

import math

from estimators import elementary
from estimators.arrays import Flags, Floats, Ints
from estimators.compiled import inline, kernel
from estimators.gaussian.rows import copy
from estimators.lanes import (
    LANES,
    Lanes,
    absolute,
    greatest,
    if_below,
    if_equal,
    load,
    nearest,
    spread,
    store,
    total,
    zeros,
)

# Points are worked on this many at a time, so that the registers stay in the fastest cache.
TILE = 128


@inline
def turned(angles: Lanes) -> Lanes:
    """Within half a turn of zero."""
    return angles - nearest(angles * (1 / math.tau)) * math.tau


@inline
def clipped(x: Lanes, low: float, high: float) -> Lanes:
    return if_below(x, low, low, if_below(high, x, high, x))


@inline
def _departure(x: Floats, c: int, w: Lanes, centre: float, angle: bool) -> Lanes:
    d = load(x, c) - centre
    return if_equal(w, 0.0, 0.0, turned(d) if angle else d)


@inline
def _share(x: Floats, weights: Floats, c: int) -> Lanes:
    return if_below(absolute(load(x, c)), math.inf, load(weights, c), 0.0)


@kernel
def summarise(x: Floats, weights: Floats, angle: bool) -> tuple[float, float]:
    """The mean and variance of the finite values. An angle's are about its mean direction."""
    mass, first, second = zeros(), zeros(), zeros()
    for c in range(0, len(weights), LANES):
        w = _share(x, weights, c)
        value, mass = if_equal(w, 0.0, 0.0, load(x, c)), mass + w
        first = first + w * (elementary.sine(value, 0.0) if angle else value)
        if angle:
            second = second + w * elementary.sine(value, 1.0)
    centre = math.atan2(total(first), total(second)) if angle else total(first) / total(mass)
    first, second = zeros(), zeros()
    for c in range(0, len(weights), LANES):
        w = _share(x, weights, c)
        d = _departure(x, c, w, centre, angle)
        first, second = first + w * d, second + w * d * d
    shift = total(first) / total(mass)
    mean = elementary.wrapped(centre + shift) if angle else centre + shift
    return mean, abs(total(second) / total(mass) - shift * shift)


@kernel
def covary(cov: Floats, mean: Floats, points: Floats, weights: Floats, angles: Flags) -> None:
    for i in range(len(points)):
        mean[i], cov[i, i] = summarise(points[i], weights, angles[i])
        for j in range(i):
            mass, products = zeros(), zeros()
            for c in range(0, len(weights), LANES):
                w = load(weights, c)
                left = _departure(points[i], c, w, mean[i], angles[i])
                right = _departure(points[j], c, w, mean[j], angles[j])
                mass, products = mass + w, products + w * left * right
            cov[i, j] = cov[j, i] = total(products) / total(mass)


@kernel
def largest(logs: Floats) -> float:
    top = spread(-math.inf)
    for c in range(0, len(logs), LANES):
        top = if_below(top, load(logs, c), load(logs, c), top)
    return greatest(top)


@kernel
def weigh(weights: Floats, logs: Floats, new: Floats, top: float) -> tuple[float, float]:
    """Set weights from logarithms less `top`. Returns their sum and effective count."""
    first, second = zeros(), zeros()
    for c in range(0, len(logs), LANES):
        log = load(new, c) - top
        w = if_below(log, -700.0, 0.0, elementary.exp(log))
        store(logs, c, log)
        store(weights, c, w)
        first, second = first + w, second + w * w
    return total(first), total(first) ** 2 / total(second)


@kernel
def resample(
    points: Floats,
    weights: Floats,
    mass: float,
    count: int,
    start: float,
    parents: Ints,
    spare: Floats,
) -> None:
    """Systematic resampling: even steps through the summed weights, from one random start."""
    for k in range(count + 1):
        parents[k] = 0
    # Each point marks where its offspring begin. One with none is overwritten by the next.
    reach, scale, place = 1 - start, count / mass, 0
    for k in range(count):
        if weights[k] > 0:
            parents[place] = k
        reach += weights[k] * scale
        place = min(int(reach), count)
    for row in points:
        copy(spare, row, count)
        parent = 0
        for k in range(count):
            parent = max(parent, parents[k])
            row[k] = spare[parent]


@kernel
def cholesky(matrix: Floats, n: int) -> None:
    """Make the lower triangle L, with L·Lᵀ the matrix. A singular one gets columns of zeros."""
    for j in range(n):
        floor = 1e-12 * matrix[j, j]
        for i in range(j, n):
            for k in range(j):
                matrix[i, j] -= matrix[i, k] * matrix[j, k]
        scale = 1 / math.sqrt(matrix[j, j]) if matrix[j, j] > floor else 0.0
        for i in range(j, n):
            matrix[i, j] *= scale


@inline
def whiten(rows: Floats, root: Floats, c: int, n: int) -> None:
    """Turn some lanes of correlated departures into independent ones, by a Cholesky factor."""
    for i in range(n):
        z = load(rows, (i, c))
        for k in range(i):
            z = z - load(rows, (k, c)) * root[i, k]
        store(rows, (i, c), z * (1 / root[i, i]) if root[i, i] > 0 else zeros())
