"""Covariances as weighted directions: P = Σ weights[k]·directions[k]·directions[k]ᵀ.

A sum of covariances is then a stack of directions, and nothing is ever subtracted, so P cannot
turn indefinite. In triangular form, direction k has a one at place k and zeros after it: the
directions are the columns of U in P = U·D·Uᵀ (Bierman, Factorization Methods for Discrete
Sequential Estimation, 1977).
"""

import math
from typing import NamedTuple

from estimators.arrays import Floats
from estimators.compiled import allocator, apart, inline, kernel
from estimators.gaussian.rows import (
    ROUNDING,
    Arena,
    clear,
    copy,
    matrix,
    multiply,
    outer_sums,
    scale,
)
from estimators.lanes import LANES, if_below, load, not_negative, places, store, zeros

# A smaller variance counts as zero, since its reciprocal would overflow.
TINY = 1e-290
EPSILON = 2.0**-52
# Cholesky's method serves n states while their condition number is under n times this.
_LOSS = 4.0


class Factor(NamedTuple):
    directions: Floats
    weights: Floats


class Scratch(NamedTuple):
    """Working room. `stack` holds directions on their way to triangular form."""

    stack: Floats
    weights: Floats
    floor: Floats
    first: Floats
    second: Floats
    third: Floats


@allocator
def new_factor(arena: Arena, n: int) -> Factor:
    room = matrix(arena, n + 1, n)
    return Factor(room[:n], room[n])


@allocator
def new_scratch(arena: Arena, rows: int, n: int) -> Scratch:
    vectors = matrix(arena, 5, max(rows, n))
    return Scratch(
        matrix(arena, rows, n), vectors[0], vectors[1], vectors[2], vectors[3], vectors[4]
    )


@inline
def push_triangular(scratch: Scratch, at: int, factor: Factor, n: int) -> None:
    """Stack a triangular factor, longest direction first, as `triangularize` expects."""
    for k in range(n):
        copy(scratch.stack[at + k], factor.directions[n - 1 - k], n)
        scratch.weights[at + k] = factor.weights[n - 1 - k]


@inline
def _take_out(T: Floats, direction: Floats, j: int, active: int) -> None:
    """Subtract from each stacked direction what leaves a zero at place j."""
    # Place j says how much, so its lanes go last.
    for c in range(0, j + 1, LANES):
        u = load(direction, c)
        for k in range(active):
            store(T, (k, c), load(T, (k, c)) - u * T[k, j])


@inline
def _settle(out: Factor, j: int, scratch: Scratch, floored: bool, n: int) -> None:
    """Turn row j of the sums into a direction and its weight."""
    (U, d), pivot = out, out.directions[j, j]
    if pivot <= TINY or (floored and pivot <= scratch.floor[j]):
        clear(U[j], n)
        U[j, j], d[j] = 1.0, 0.0
        return
    d[j] = pivot
    for c in range(0, j + 1, LANES):
        store(U, (j, c), load(U, (j, c)) / pivot)


@kernel
def _reduce_by_sums(
    out: Factor, scratch: Scratch, dense: int, count: int, n: int, floored: bool
) -> int:
    """Find the last directions by Cholesky's method, and return how many places are left.

    That takes half the work of Gram-Schmidt, but subtracts variances. So it stops where LINPACK's
    estimate of the condition number (Cline, Moler, Stewart and Wilkinson, 1979) says that more
    would be lost than in summing them.
    """
    (U, d), probe = out, scratch.second
    for j in range(n - 1, -1, -1):
        if (n - 1 - j) % 4 == 0:
            active = min(count, dense + n - max(j - 3, 0))
            for c in range(0, j + 1, LANES):
                outer_sums(U, j, c, scratch.stack, scratch.weights, 0, active)
            for i in range(max(j - 3, 0), j & -LANES):
                store(U, (i, j & -LANES), zeros())
        lean, whole = 0.0, U[j, j]
        for c in range(0, j + 1, LANES):
            sums, lean = load(U, (j, c)), 0.0
            # The newest goes last, since the others need not wait for it.
            for i in range(n - 1, j, -1):
                not_negative(i)
                sums = sums - load(U, (i, c)) * (U[i, j] * d[i])
                lean -= U[i, j] * probe[i]
            store(U, (j, c), if_below(places(), float(j + 1 - c), sums, 0.0))
        probe[j] = lean + math.copysign(math.sqrt(whole), lean)
        if not probe[j] * probe[j] <= _LOSS * n * U[j, j]:
            for i in range(n - 1, j, -1):
                _take_out(scratch.stack, U[i], i, min(count, dense + n - i))
            return j + 1
        _settle(out, j, scratch, floored, n)
    return 0


@inline
def triangularize(
    out: Factor, scratch: Scratch, dense: int, count: int, n: int, floored: bool
) -> None:
    """Reduce `count` stacked directions to n, by Thornton's weighted Gram-Schmidt.

    Directions after the first `dense` come from `push_triangular`, and join in as their last
    entry is reached. If `floored`, a pivot at or under `scratch.floor` is zero.
    """
    T, w, U = scratch.stack, scratch.weights, out.directions
    left = _reduce_by_sums(out, scratch, dense, count, n, bool(floored)) if n > LANES else n
    for j in range(left - 1, -1, -1):
        not_negative(j)
        active = min(count, dense + n - j)
        for c in range(0, j + 1, LANES):
            sums = zeros()
            for k in range(active):
                sums = sums + load(T, (k, c)) * (T[k, j] * w[k])
            store(U, (j, c), sums)
        _settle(out, j, scratch, floored, n)
        if j > 0:
            _take_out(T, U[j], j, active)


@inline
def copy_factor(out: Factor, source: Factor, n: int) -> None:
    for k in range(n):
        copy(out.directions[k], source.directions[k], k + 1)
        out.weights[k] = source.weights[k]


@inline
def same_to_rounding(factor: Factor, other: Factor, n: int) -> bool:
    """Whether two triangular factors differ by no more than one step's rounding error."""
    (U, d), (V, e), error = factor, other, 2 * n * EPSILON
    for k in range(n):
        if abs(d[k] - e[k]) > error * d[k]:
            return False
    for k in range(n):
        for i in range(k):
            if (U[k, i] - V[k, i]) ** 2 * d[k] > error**2 * (d[i] + U[k, i] ** 2 * d[k]):
                return False
    return True


@inline
def variances(out: Floats, directions: Floats, weights: Floats, count: int, n: int) -> None:
    for c in range(0, n, LANES):
        sums = zeros()
        for k in range(count):
            direction = load(directions, (k, c))
            sums = sums + direction * (direction * weights[k])
        store(out, c, sums)


@kernel
def triangularize_singular(out: Factor, scratch: Scratch, count: int, n: int) -> None:
    """Reduce stacked directions whose sum may be singular, so that zero variances stay zero.

    On entry `scratch.floor` holds the variance each coordinate would have if nothing had
    cancelled, or zero where it cannot be singular. Rounding error left to pose as a variance
    would let an exact reading remove a dimension that it says nothing about.
    """
    variances(scratch.first, scratch.stack, scratch.weights, count, n)
    for i in range(n):
        scratch.floor[i] *= ROUNDING**2
        if scratch.first[i] <= scratch.floor[i]:
            for k in range(count):
                scratch.stack[k, i] = 0.0
    triangularize(out, scratch, count, count, n, True)


@inline
def reduce_stack(out: Factor, scratch: Scratch, count: int, n: int) -> None:
    """Reduce stacked directions, taking the rounding scale from the stack itself."""
    variances(scratch.floor, scratch.stack, scratch.weights, count, n)
    scale(scratch.floor, ROUNDING**2, n)
    triangularize(out, scratch, count, count, n, True)


# The same as a function of its own, for callers that gain nothing from knowing the sizes.
triangularize_stack = apart(reduce_stack)


@inline
def transform(out: Floats, directions: Floats, transposed: Floats, n: int, m: int) -> None:
    """Map triangular directions through an m-by-n matrix, given as its transpose."""
    multiply(out, directions, transposed, n, m, True)


@inline
def deviations(out: Floats, factor: Factor, n: int) -> None:
    """The standard deviation of each coordinate."""
    variances(out, factor.directions, factor.weights, n, n)
    for i in range(n):
        out[i] = math.sqrt(out[i])
