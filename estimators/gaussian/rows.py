"""Linear algebra on padded rows. `n` is always the length of a row before padding."""

from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats, Ints
from estimators.compiled import allocator, inline
from estimators.lanes import (
    LANES,
    Lanes,
    absolute,
    if_below,
    load,
    not_negative,
    store,
    store_first,
    total,
    zeros,
)

# A result this small beside the terms that made it is rounding error, and stands for zero.
ROUNDING = 1e-12


@inline
def padded(n: int) -> int:
    return (n + LANES - 1) & -LANES


class Arena(NamedTuple):
    """One allocation for all the working arrays of a call, which then lie side by side."""

    room: Floats
    used: Ints  # one number


@allocator
def new_arena(rows: int, n: int) -> Arena:
    """Rows start on cache lines: a load that straddles two costs double."""
    room = np.zeros(rows * padded(n) + LANES)
    return Arena(room, np.full(1, -(np.int64(room.ctypes.data) // 8) % LANES))


@allocator
def matrix(arena: Arena, rows: int, n: int) -> Floats:
    """Zeros. Raises ValueError if the arena is too small."""
    start = arena.used[0]
    arena.used[0] += rows * padded(n)
    return arena.room[start : arena.used[0]].reshape((rows, padded(n)))


@allocator
def aligned(rows: int, n: int) -> Floats:
    """Zeros, in an arena of their own."""
    return matrix(new_arena(rows, n), rows, n)


@inline
def blend(factors: Floats, source: Floats, start: int, stop: int, c: int) -> Lanes:
    """Σ factors[k]·source[k] over start ≤ k < stop, for the lanes from column c."""
    even, odd = zeros(), zeros()
    k = start
    while k + 1 < stop:
        even = even + load(source, (k, c)) * factors[k]
        odd = odd + load(source, (k + 1, c)) * factors[k + 1]
        k += 2
    if k < stop:
        even = even + load(source, (k, c)) * factors[k]
    return even + odd


@inline
def combine(out: Floats, factors: Floats, source: Floats, count: int, n: int) -> None:
    """out = Σ factors[k]·source[k] over the first `count` rows."""
    for c in range(0, n, LANES):
        store(out, c, blend(factors, source, 0, count, c))


@inline
def multiply(out: Floats, left: Floats, right: Floats, n: int, m: int, triangular: bool) -> None:
    """out = left·right, for an n-by-n `left` and an n-by-m `right`."""
    # Four rows at a time share their loads. Where they run out, the first is done again.
    for q in range(n - 1, -1, -4):
        i, j, p = max(q - 3, 0), max(q - 2, 0), max(q - 1, 0)
        for c in range(0, m, LANES):
            first, second, third, fourth = zeros(), zeros(), zeros(), zeros()
            for k in range(q + 1 if triangular else n):
                row = load(right, (k, c))
                first, second = first + row * left[i, k], second + row * left[j, k]
                third, fourth = third + row * left[p, k], fourth + row * left[q, k]
            store(out, (i, c), first)
            store(out, (j, c), second)
            store(out, (p, c), third)
            store(out, (q, c), fourth)


@inline
def outer_sums(
    out: Floats, q: int, c: int, rows: Floats, weights: Floats, start: int, stop: int
) -> None:
    """Of Σ weights[k]·rows[k]·rows[k]ᵀ, set the four rows up to q, in the lanes from column c."""
    i, j, p = max(q - 3, 0), max(q - 2, 0), max(q - 1, 0)
    first, second, third, fourth = zeros(), zeros(), zeros(), zeros()
    for k in range(start, stop):
        not_negative(k)
        weighted = load(rows, (k, c)) * weights[k]
        first, second = first + weighted * rows[k, i], second + weighted * rows[k, j]
        third, fourth = third + weighted * rows[k, p], fourth + weighted * rows[k, q]
    store(out, (i, c), first)
    store(out, (j, c), second)
    store(out, (p, c), third)
    store(out, (q, c), fourth)


@inline
def dot(left: Floats, right: Floats, n: int) -> float:
    if n <= 2:
        # Adding up the lanes would take longer.
        return float(left[0] * right[0] + left[1] * right[1])
    products = load(left, 0) * load(right, 0)
    for c in range(LANES, n, LANES):
        products = products + load(left, c) * load(right, c)
    return total(products)


@inline
def add(out: Floats, source: Floats, factor: float, n: int) -> None:
    for c in range(0, n, LANES):
        store(out, c, load(out, c) + load(source, c) * factor)


@inline
def scale(out: Floats, factor: float, n: int) -> None:
    for c in range(0, n, LANES):
        store(out, c, load(out, c) * factor)


@inline
def copy(out: Floats, source: Floats, n: int) -> None:
    for c in range(0, n, LANES):
        store(out, c, load(source, c))


@inline
def copy_out(out: Floats, at: int, source: Floats, n: int) -> None:
    """Copy a row into an array that has no padding."""
    whole = n & -LANES
    for c in range(0, whole, LANES):
        store(out, at + c, load(source, c))
    if whole < n:
        store_first(out, at + whole, load(source, whole), n - whole)


@inline
def copy_rows(out: Floats, source: Floats, rows: int, n: int) -> None:
    for k in range(rows):
        copy(out[k], source[k], n)


@inline
def clear(out: Floats, n: int) -> None:
    for c in range(0, n, LANES):
        store(out, c, zeros())


@inline
def largest(row: Floats, n: int) -> int:
    """The place of the first entry of greatest magnitude."""
    best = 0
    for i in range(1, n):
        if abs(row[i]) > abs(row[best]):
            best = i
    return best


@inline
def magnitude(left: Floats, right: Floats, n: int) -> float:
    """What `dot` would give if nothing cancelled."""
    size = 0.0
    for i in range(n):
        size += abs(left[i] * right[i])
    return size


@inline
def beyond_rounding(value: float, size: float) -> float:
    """The value, or zero if it is only the rounding error of terms of this size."""
    return 0.0 if abs(value) < ROUNDING * size else value


@inline
def cleaned(values: Lanes, sizes: Lanes) -> Lanes:
    """`beyond_rounding`, in each lane."""
    return if_below(absolute(values), absolute(sizes) * ROUNDING, 0.0, values)


@inline
def subtract_cleanly(out: Floats, source: Floats, factor: float, n: int) -> None:
    """out −= factor·source, leaving an exact zero wherever the two cancel."""
    for c in range(0, n, LANES):
        store(out, c, cleaned(load(out, c) - load(source, c) * factor, load(out, c)))
