"""The directions in which nothing is known yet, as the rows of a basis in echelon form.

Elimination keeps exact zeros, so a state is determined exactly when its column is zero, whatever
its units. Each row's largest entry is its pivot, and later rows are zero there.
"""

from estimators.arrays import Floats
from estimators.compiled import kernel
from estimators.gaussian.rows import (
    add,
    beyond_rounding,
    copy,
    copy_rows,
    dot,
    largest,
    magnitude,
)


@kernel
def _reduce(rows: Floats, sizes: Floats, count: int, n: int) -> int:
    """Bring rows to echelon form by complete pivoting, and return their rank.

    `sizes` holds the size of the terms behind each entry, which tells rounding from substance.
    """
    for k in range(count):
        size = sizes[k, largest(sizes[k], n)]
        if size > 0:
            for i in range(n):
                rows[k, i] = beyond_rounding(rows[k, i], sizes[k, i]) / size
                sizes[k, i] /= size
    for j in range(count):
        best, pivot = j, 0.0
        for k in range(j, count):
            candidate = rows[k, largest(rows[k], n)]
            if abs(candidate) > abs(pivot):
                best, pivot = k, candidate
        if pivot == 0:
            return j
        for i in range(n):
            chosen, size = rows[best, i], sizes[best, i]
            rows[best, i], sizes[best, i] = rows[j, i], sizes[j, i]
            rows[j, i], sizes[j, i] = chosen / pivot, size / abs(pivot)
        p = largest(rows[j], n)
        for k in range(j + 1, count):
            ratio, doubt = rows[k, p] / rows[j, p], sizes[k, p]
            if ratio != 0:
                for i in range(n):
                    size = max(sizes[k, i], abs(ratio) * sizes[j, i], doubt * abs(rows[j, i]))
                    rows[k, i] = beyond_rounding(rows[k, i] - ratio * rows[j, i], size)
                    sizes[k, i] = size
    return count


@kernel
def _span(basis: Floats, rank: int, transposed: Floats, kept: int, room: Floats, n: int) -> int:
    """Reduce the basis's image under a matrix, with its first `kept` rows, into `room`."""
    rows, sizes = room[: 2 * n], room[2 * n :]
    for k in range(rank):
        for i in range(n):
            value = size = 0.0
            for j in range(n):
                value += basis[k, j] * transposed[j, i]
                size += abs(basis[k, j] * transposed[j, i])
            rows[k, i], sizes[k, i] = value, size
            if k < kept:
                rows[rank + k, i], sizes[rank + k, i] = basis[k, i], abs(basis[k, i])
    return _reduce(rows, sizes, rank + kept, n)


@kernel
def advance(
    basis: Floats, rank: int, step: Floats, generator: Floats, discrete: bool, room: Floats, n: int
) -> int:
    """Move the basis through a transition, and return its new rank. `room` has 4n rows.

    A span that the dynamics map onto itself is left untouched. Recomputing it would let rounding
    error grow, step by step, until an unobservable state seemed to be observed.
    """
    closed = _span(basis, rank, generator, rank, room, n) == rank
    if closed and (not discrete or _span(basis, rank, generator, 0, room, n) == rank):
        return rank
    moved = _span(basis, rank, step, 0, room, n)
    copy_rows(basis, room, moved, n)
    return moved


@kernel
def project_out(vector: Floats, basis: Floats, rank: int, n: int) -> None:
    """Remove a vector's part along the basis, which means nothing and could grow unchecked."""
    for k in range(rank):
        p = largest(basis[k], n)
        add(vector, basis[k], -vector[p] / basis[k, p], n)


@kernel
def exposure(basis: Floats, rank: int, h: Floats, n: int) -> tuple[int, float]:
    """The row that sensor h sees best, and how strongly. Zero if it sees none."""
    best, strength = 0, 0.0
    for k in range(rank):
        seen = beyond_rounding(dot(basis[k], h, n), magnitude(basis[k], h, n))
        if abs(seen) > abs(strength):
            best, strength = k, seen
    return best, strength


@kernel
def spend(basis: Floats, rank: int, h: Floats, gain: Floats, room: Floats, n: int) -> int:
    """Keep the part of the span that h cannot see, and set the gain of the reading."""
    best, strength = exposure(basis, rank, h, n)
    copy(gain, basis[best], n)
    for i in range(n):
        gain[i] /= strength
    copy(basis[best], basis[rank - 1], n)
    rows, sizes = room[: 2 * n], room[2 * n :]
    for k in range(rank - 1):
        seen = beyond_rounding(dot(basis[k], h, n), magnitude(basis[k], h, n))
        for i in range(n):
            rows[k, i] = basis[k, i] - seen * gain[i]
            sizes[k, i] = max(abs(basis[k, i]), abs(seen * gain[i]))
    left = _reduce(rows, sizes, rank - 1, n)
    copy_rows(basis, room, left, n)
    return left
