"""The mixing step (Blom and Bar-Shalom, IEEE Transactions on Automatic Control 33, 1988).

Each mode starts a step from the mixture of the modes that lead to it. Where one of those lacks a
state, the receiving mode's own estimate stands in, which leaves it unbiased. A state that either
has not determined counts as lacking: mixing it in would spread the unknown directions as fast as
readings remove them.
"""

import math

import numpy as np

from estimators.arrays import Flags, Floats, Ints
from estimators.compiled import allocator, entry, kernel
from estimators.filters.switching.mixture import centre, normalize
from estimators.gaussian.belief import HEAD, MEAN, TALLY, UNKNOWN, WEIGHTS
from estimators.gaussian.diffuse import project_out
from estimators.gaussian.factor import Factor, Scratch, new_scratch, triangularize_stack
from estimators.gaussian.rows import clear, copy, new_arena, padded

# Unknown directions, whose largest entry is one, are the same if they differ by less than this.
_SAME = 1e-9


@allocator
def _belief(bank: Floats, start: int, n: int) -> Floats:
    return bank[start : start + (HEAD + 2 * n) * padded(n)].reshape((HEAD + 2 * n, padded(n)))


@kernel
def _size(belief: Floats) -> int:
    return (len(belief) - HEAD) // 2


@kernel
def _rank(belief: Floats) -> int:
    return int(belief[TALLY, UNKNOWN])


@kernel
def _determines(belief: Floats, place: int) -> bool:
    found = place >= 0
    for row in range(_rank(belief) if found else 0):
        found &= belief[HEAD + _size(belief) + row, place] == 0
    return found


@kernel
def _equally_unknown(own: Floats, other: Floats, places: Ints, room: Floats) -> bool:
    """Whether two beliefs are of the same states, and unknown in the same directions."""
    n = _size(own)
    same = _size(other) == n and _rank(other) == _rank(own)
    for s in range(n):
        same &= places[s] >= 0
    for row in range(_rank(own) if same else 0):
        for s in range(n):
            room[s] = other[HEAD + n + row, places[s]]
        project_out(room, own[HEAD + n :], _rank(own), n)
        for s in range(n):
            same &= abs(room[s]) < _SAME
    return same


@kernel
def _stack(
    scratch: Scratch, count: int, own: Floats, other: Floats, taken: Ints, weight: float
) -> int:
    """Stack the other's directions for the states that are taken, and our own for the rest."""
    n, kept = _size(own), False
    for row in range(_size(other)):
        clear(scratch.stack[count], n)
        for s in range(n):
            if taken[s] >= 0:
                scratch.stack[count, s] = other[HEAD + row, taken[s]]
            kept |= taken[s] < 0
        scratch.weights[count] = weight * other[WEIGHTS, row]
        count += 1
    for row in range(n if kept else 0):
        clear(scratch.stack[count], n)
        for s in range(n):
            if taken[s] < 0:
                scratch.stack[count, s] = own[HEAD + row, s]
        scratch.weights[count] = weight * own[WEIGHTS, row]
        count += 1
    return count


@kernel
def _adopt(own: Floats, other: Floats, places: Ints, taken: Ints, scratch: Scratch) -> None:
    """Take over what the other has determined, if that settles whole unknown directions.

    A mode that cannot see a state, such as one for a failed sensor, would otherwise never know it.
    """
    n, left = _size(own), 0
    for s in range(n):
        taken[s] = places[s] if _determines(other, places[s]) else -1
    for row in range(_rank(own)):
        inside = outside = False
        for s in range(n):
            inside |= own[HEAD + n + row, s] != 0 and taken[s] >= 0
            outside |= own[HEAD + n + row, s] != 0 and taken[s] < 0
        if inside and outside:
            return
        if outside:
            copy(scratch.stack[left], own[HEAD + n + row], n)
            left += 1
    if left == _rank(own):
        return
    own[TALLY, UNKNOWN] = left
    for row in range(left):
        copy(own[HEAD + n + row], scratch.stack[row], n)
    for s in range(n):
        if taken[s] >= 0:
            own[MEAN, s] = other[MEAN, taken[s]]
    # A bare literal would make Numba compile the callee again.
    count = _stack(scratch, n - n, own, other, taken, 1.0)
    triangularize_stack(Factor(own[HEAD:], own[WEIGHTS]), scratch, count, n)


@entry
def mix(bank: Floats, starts: Ints, sizes: Ints, places: Ints, angles: Flags, P: Floats) -> None:
    """Move a bank through the transition matrix P, in place.

    Mode j's belief is at `starts[j]`, and has `sizes[j]` states. Its state s is at
    `places[j, i, s]` in mode i, or that is −1; `angles[j, s]` says if it wraps.
    """
    k, widest = angles.shape
    rows = k * (2 * widest + 1)
    scratch = new_scratch(new_arena(2 * rows + 5, widest), rows, widest)
    weights, means, taken = np.empty((k, k)), np.empty((widest, k)), np.empty(widest, np.int64)
    for j in range(k):
        for i in range(k):
            weights[j, i] = bank[i] + math.log(P[i, j])
    for j in range(k):
        bank[j] = normalize(weights[j])
        own = _belief(bank, starts[j], sizes[j])
        for i in range(k):
            weights[j, i] = math.exp(weights[j, i])
            if i != j and weights[j, i] > 0 and _rank(own) > 0:
                _adopt(own, _belief(bank, starts[i], sizes[i]), places[j, i], taken, scratch)
    normalize(bank[:k])
    old = bank.copy()
    for j in range(k):
        if bank[j] == -math.inf:
            continue
        n, count = sizes[j], k - k
        own, mixed = _belief(old, starts[j], n), _belief(bank, starts[j], n)
        for i in range(k):
            if weights[j, i] > 0:
                other = _belief(old, starts[i], sizes[i])
                whole = _equally_unknown(own, other, places[j, i], scratch.third)
                for s in range(n):
                    place = places[j, i, s]
                    shared = whole or (_determines(own, s) and _determines(other, place))
                    taken[s] = place if shared else -1
                    means[s, i] = other[MEAN, place] if shared else own[MEAN, s]
                count = _stack(scratch, count, own, other, taken, weights[j, i])
        for s in range(n):
            mixed[MEAN, s] = centre(means[s], weights[j], angles[j, s])
        for i in range(k):
            clear(scratch.stack[count + i], n)
            scratch.weights[count + i] = weights[j, i]
            for s in range(n):
                scratch.stack[count + i, s] = means[s, i]
        triangularize_stack(Factor(mixed[HEAD:], mixed[WEIGHTS]), scratch, count + k, n)
