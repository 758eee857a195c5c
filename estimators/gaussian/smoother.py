"""The two-filter smoother: later readings travel backward as at most n independent numbers.

They are applied to each filtered belief by the ordinary update. Unlike Rauch-Tung-Striebel, this
inverts neither the transition nor a covariance, so it holds where either is singular.

What a step does to the readings' values follows from their sensors and variances alone. It is
written down as a `Recipe`, which a step just like it can use again.
"""

import math
from typing import NamedTuple

from estimators.arrays import Floats
from estimators.compiled import allocator, inline, kernel
from estimators.gaussian import diffuse
from estimators.gaussian.belief import Belief, absorb, rank, update, update_unknown, variance_along
from estimators.gaussian.evidence import Evidence, decorrelate_sensors, decorrelate_values
from estimators.gaussian.factor import (
    EPSILON,
    TINY,
    Factor,
    Scratch,
    deviations,
    new_factor,
    transform,
    triangularize_singular,
    variances,
)
from estimators.gaussian.rows import (
    blend,
    cleaned,
    clear,
    largest,
    magnitude,
    matrix,
    new_arena,
    scale,
)
from estimators.gaussian.transition import Transition
from estimators.lanes import LANES, absolute, load, not_negative, store, zeros


class Recipe(NamedTuple):
    # By pivot: the reading that takes its place, the state that it is of, and its new scale.
    places: Floats
    states: Floats
    scales: Floats
    # By pivot and other reading, as `_rotations` sets them.
    ratios: Floats
    keeps: Floats
    shares: Floats
    transposed: Floats  # the sensor rows before the step back
    noise: Factor  # of the readings after it
    # By reading, in the update.
    gains: Floats
    precisions: Floats


@allocator
def new_recipe(capacity: int, n: int) -> Recipe:
    arena = new_arena(6 * n + 5, capacity)
    room = matrix(arena, 3 * n + 4, capacity)
    return Recipe(
        room[0],
        room[1],
        room[2],
        room[4 : n + 4],
        room[n + 4 : 2 * n + 4],
        room[2 * n + 4 :],
        matrix(arena, n, n),
        new_factor(arena, n),
        matrix(arena, n, n),
        room[3],
    )


@inline
def _swap(numbers: Floats, j: int, k: int) -> None:
    numbers[j], numbers[k] = numbers[k], numbers[j]


@inline
def _swap_sensors(later: Evidence, j: int, k: int, n: int) -> None:
    for c in range(0, n, LANES):
        own = load(later.sensors, (j, c))
        store(later.sensors, (j, c), load(later.sensors, (k, c)))
        store(later.sensors, (k, c), own)
    _swap(later.variances, j, k)


@inline
def _rotations(later: Evidence, w: Floats, j: int, p: int, count: int, recipe: Recipe) -> None:
    """Plan to move all that the readings after j say of state p into reading j.

    These are Givens rotations without square roots, so that a variance r may be zero. Reading j
    becomes the weighted mean of the two, keep·j + share·k, and reading k their difference,
    k − ratio·j, which is independent of it (Gentleman, 1973). The weights w are 1/r.
    """
    H, _, r = later
    weight, variance = w[j], r[j]
    for k in range(j + 1, count):
        not_negative(k)
        ratio, keep, share = H[k, p] / H[j, p], 1.0, 0.0
        r[k] += ratio * ratio * variance
        if variance > 0 and ratio != 0:
            before = weight
            weight += ratio * w[k] * ratio
            variance = 1 / weight
            keep, share = before * variance, ratio * w[k] * variance
            w[k] *= keep
        recipe.ratios[j, k], recipe.keeps[j, k], recipe.shares[j, k] = ratio, keep, share
    r[j] = variance


@kernel
def compress(later: Evidence, count: int, recipe: Recipe, scratch: Scratch, n: int) -> int:
    """Replace readings by at most n that say the same of the state, and return how many.

    The pivot is the sharpest reading of the state that is best known (Powell and Reid, 1969), so
    that a sharp reading cannot swamp a vague one. The values are left to `compress_values`.
    """
    (H, _, r), w, information = later, scratch.weights, scratch.first
    for k in range(count):
        w[k] = 1 / max(r[k], TINY)
    variances(information, H, w, count, n)
    for j in range(min(count, n)):
        p, best, sharpest = largest(information, n), j, 0.0
        for k in range(j, count):
            sharpness = H[k, p] * w[k] * H[k, p]
            if sharpness > sharpest:
                best, sharpest = k, sharpness
        if sharpest == 0:
            return j
        _swap_sensors(later, j, best, n)
        _swap(w, j, best)
        _rotations(later, w, j, p, count, recipe)
        for c in range(0, n, LANES):
            own, left = load(H, (j, c)), zeros()
            for k in range(j + 1, count):
                not_negative(k)
                other = load(H, (k, c))
                difference = cleaned(other - own * recipe.ratios[j, k], other)
                own = other * recipe.shares[j, k] + own * recipe.keeps[j, k]
                left = left + difference * (difference * w[k])
                store(H, (k, c), difference)
            store(H, (j, c), own)
            store(information, c, left)
        # A reading's scale is free. Fixing it keeps long histories from overflowing.
        shrink = math.copysign(1 / max(abs(H[j, p]), math.sqrt(r[j]), TINY), H[j, p])
        scale(H[j], shrink, n)
        r[j] = r[j] * shrink * shrink
        if r[j] <= TINY:
            r[j] = 0.0
        recipe.places[j], recipe.states[j], recipe.scales[j] = best, p, shrink
    return min(count, n)


@inline
def compress_values(y: Floats, count: int, kept: int, recipe: Recipe) -> None:
    for j in range(kept):
        _swap(y, j, int(recipe.places[j]))
        own = y[j]
        for k in range(j + 1, count):
            not_negative(k)
            other = y[k]
            y[k] = other - own * recipe.ratios[j, k]
            own = other * recipe.shares[j, k] + own * recipe.keeps[j, k]
        y[j] = own * recipe.scales[j]


@inline
def same_readings(
    later: Evidence, other: Evidence, count: int, recipe: Recipe, room: Floats, n: int
) -> bool:
    """Whether readings that were just compressed differ by no more than one step's rounding."""
    (H, _, r), error = later, 4 * (n + 1) * EPSILON
    clear(room, n)
    for j in range(count):
        if abs(r[j] - other.variances[j]) > error * r[j]:
            return False
        p = int(recipe.states[j])
        room[p] = H[j, p] ** 2 / max(r[j], TINY)
    for j in range(count):
        for i in range(n):
            if (H[j, i] - other.sensors[j, i]) ** 2 > error**2 * (r[j] * room[i] + H[j, i] ** 2):
                return False
    return True


@kernel
def step_back(
    later: Evidence, count: int, step: Transition, recipe: Recipe, scratch: Scratch, n: int
) -> None:
    """Turn readings of x' = A·x + drift + noise into readings of x, all but their values."""
    (H, _, r), transposed, T = later, recipe.transposed, scratch.stack
    deviations(scratch.third, step.noise, n)
    for i in range(n):
        clear(transposed[i], count)
        scratch.weights[i] = step.noise.weights[i]
    for j in range(count):
        for i in range(n):
            transposed[i, j] = H[j, i]
        scratch.floor[j] = 0.0 if r[j] > 0 else magnitude(H[j], scratch.third, n) ** 2
    for i in range(n):
        for c in range(0, count, LANES):
            sums, sizes = zeros(), zeros()
            for k in range(n):
                term = load(transposed, (k, c)) * step.matrix[i, k]
                sums, sizes = sums + term, sizes + absolute(term)
            store(T, (i, c), cleaned(sums, sizes))
    for j in range(count):
        for i in range(n):
            H[j, i] = T[i, j]
        clear(T[n + j], n)
        T[n + j, j], scratch.weights[n + j] = 1.0, r[j]
    transform(T, step.noise.directions, transposed, n, count)
    triangularize_singular(recipe.noise, scratch, n + count, count)
    decorrelate_sensors(later, count, recipe.noise, n)


@inline
def step_values(y: Floats, count: int, drift: Floats, recipe: Recipe, n: int) -> None:
    for c in range(0, count, LANES):
        store(y, c, load(y, c) - blend(drift, recipe.transposed, 0, n, c))
    decorrelate_values(y, count, recipe.noise)


@kernel
def apply_later(
    belief: Belief,
    later: Evidence,
    count: int,
    resolved: int,
    recipe: Recipe,
    repeat: bool,
    scratch: Scratch,
    n: int,
) -> None:
    """Turn a filtered belief into the smoothed one. With `repeat`, only its mean.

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
        _swap_sensors(later, spent, best, n)
        _swap(y, spent, best)
        update_unknown(belief, H[spent], r[spent], recipe.gains[spent], scratch, n)
        absorb(belief, H[spent], y[spent], r[spent], 0.0, recipe.gains[spent], n)
        spent += 1
    for k in range(spent, count):
        if not repeat:
            recipe.precisions[k] = 1 / update(belief, H[k], r[k], recipe.gains[k], scratch, n)
        if recipe.precisions[k] != math.inf:
            absorb(belief, H[k], y[k], r[k], recipe.precisions[k], recipe.gains[k], n)
