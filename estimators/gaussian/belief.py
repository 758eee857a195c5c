"""The Gaussian belief, and the one predict and update.

A belief is a mean, a triangular covariance factor, and the directions that are still wholly
unknown. Readings are absorbed one number at a time, with sensor row h and noise variance r. An
update changes the covariance and sets the gain; `absorb` then moves the mean.
"""

from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats
from estimators.compiled import inline, kernel
from estimators.gaussian import diffuse
from estimators.gaussian.factor import (
    TINY,
    Factor,
    Scratch,
    deviations,
    push_triangular,
    transform,
    triangularize,
    triangularize_singular,
    triangularize_stack,
    variances,
)
from estimators.gaussian.rows import (
    ROUNDING,
    add,
    beyond_rounding,
    clear,
    combine,
    copy,
    dot,
    largest,
    magnitude,
    outer_sums,
)
from estimators.gaussian.transition import Dynamics, Transition
from estimators.lanes import LANES, load, not_negative, store, zeros

# Rows of the array that holds a belief. The directions of the factor and the unknown ones follow.
MEAN, WEIGHTS, TALLY, HEAD = 0, 1, 2, 3
# Places in the tally: how many directions are unknown, the readings' log-likelihood, and how many
# more times' readings go unscored, since a prior that is merely wide stands in for unknown ones.
UNKNOWN, LIKELIHOOD, UNSCORED = 0, 1, 2


class Belief(NamedTuple):
    mean: Floats
    factor: Factor
    unknown: Floats
    tally: Floats


@inline
def belief_in(array: Floats, n: int) -> Belief:
    """View an array of HEAD + 2n padded rows as a belief."""
    factor = Factor(array[HEAD : HEAD + n], array[WEIGHTS])
    return Belief(array[MEAN], factor, array[HEAD + n :], array[TALLY])


@inline
def rank(belief: Belief) -> int:
    """How many directions are unknown."""
    return int(belief.tally[UNKNOWN])


@inline
def _has_zero(weights: Floats, n: int) -> bool:
    found = False
    for k in range(n):
        found |= weights[k] == 0
    return found


@inline
def predict_mean(belief: Belief, step: Transition, drift: Floats, scratch: Scratch, n: int) -> None:
    combine(scratch.first, belief.mean, step.matrix, n, n)
    for c in range(0, n, LANES):
        store(belief.mean, c, load(scratch.first, c) + load(drift, c))


@inline
def stack_prediction(
    belief: Belief, A: Floats, more: Floats, noise: Factor, scratch: Scratch, n: int
) -> None:
    """Stack the directions of A·P·Aᵀ, `more` of unit weight, and the noise's."""
    transform(scratch.stack, belief.factor.directions, A, n, n)
    for k in range(n):
        scratch.weights[k] = belief.factor.weights[k]
    for k in range(len(more)):
        copy(scratch.stack[n + k], more[k], n)
        scratch.weights[n + k] = 1.0
    push_triangular(scratch, n + len(more), noise, n)


@inline
def predict_covariance(
    belief: Belief, dynamics: Dynamics, step: Transition, scratch: Scratch, n: int
) -> None:
    """P ← A·P·Aᵀ + Q, after `predict_mean`."""
    stack_prediction(belief, step.matrix, step.matrix[:0], step.noise, scratch, n)
    if rank(belief) > 0 or (
        _has_zero(step.noise.weights, n)
        and (dynamics.singular or _has_zero(belief.factor.weights, n))
    ):
        _predict_singular(belief, dynamics, step, scratch, n)
    else:
        triangularize(belief.factor, scratch, n, 2 * n, n, False)


@kernel
def _predict_singular(
    belief: Belief, dynamics: Dynamics, step: Transition, scratch: Scratch, n: int
) -> None:
    """Finish a prediction in which some directions are unknown, or may be known exactly."""
    deviations(scratch.third, belief.factor, n)
    variances(scratch.floor, step.noise.directions, step.noise.weights, n, n)
    for i in range(n):
        size = 0.0
        for j in range(n):
            size += abs(step.matrix[j, i]) * scratch.third[j]
        scratch.floor[i] += size * size
    if rank(belief) > 0:
        room = scratch.stack[2 * n :]
        left = diffuse.advance(
            belief.unknown,
            rank(belief),
            step.matrix,
            dynamics.generator,
            dynamics.discrete,
            room,
            n,
        )
        belief.tally[UNKNOWN] = left
        diffuse.project_out(belief.mean, belief.unknown, left, n)
        for k in range(2 * n):
            diffuse.project_out(scratch.stack[k], belief.unknown, left, n)
    triangularize_singular(belief.factor, scratch, 2 * n, n)


@inline
def update(belief: Belief, h: Floats, r: float, gain: Floats, scratch: Scratch, n: int) -> float:
    """Absorb a reading that sees no unknown direction, and return its predicted variance.

    Zero means that both the reading and the belief are exact, and the gain is zero.
    """
    if r <= TINY:
        return _update_exactly(belief, h, gain, scratch, n)
    U, d = belief.factor
    pull, shift = scratch.first, scratch.second
    # Bierman's update. `s` gathers the predicted variance, direction by direction.
    s = r
    inverse = 1 / r
    for k in range(n):
        f = dot(U[k], h, k + 1)
        pull[k] = d[k] * f
        shift[k] = f * inverse
        before = s
        s += pull[k] * f
        inverse = 1 / s
        d[k] *= before * inverse
    for c in range(0, n, LANES):
        pulled = zeros()
        for k in range(c, n):
            not_negative(k)
            direction = load(U, (k, c))
            store(U, (k, c), direction - pulled * shift[k])
            pulled = pulled + direction * pull[k]
        store(gain, c, pulled * inverse)
    if s > 1e6 * r:
        _sharpen(U, h, r, shift, n)
    return s


@kernel
def _sharpen(U: Floats, h: Floats, r: float, shift: Floats, n: int) -> None:
    """After a sharp reading of one state, its entries in U are tiny differences of large terms.

    Bierman's update leaves h·U[k] = r·shift[k], which gives them without subtracting.
    """
    p = largest(h, n)
    for i in range(n):
        if i != p and h[i] != 0:
            return
    for k in range(p + 1, n):
        U[k, p] = r * shift[k] / h[p]


@inline
def absorb(
    belief: Belief, h: Floats, y: float, r: float, precision: float, gain: Floats, n: int
) -> float:
    """Move the mean by gain·innovation, and return the innovation. `precision` is 1/s."""
    e = y - dot(h, belief.mean, n)
    add(belief.mean, gain, e, n)
    if e * e > 1e8 * (y * y + r):
        _refine(belief.mean, h, y - r * precision * e, gain, n)
    return e


@kernel
def _refine(mean: Floats, h: Floats, target: float, gain: Floats, n: int) -> None:
    """A prediction that dwarfs its reading rounds the reading's digits away. Put them back."""
    along = dot(h, gain, n)
    if along > 0.5:
        for _ in range(20):
            miss = beyond_rounding(target - dot(h, mean, n), magnitude(h, mean, n))
            if miss == 0:
                break
            add(mean, gain, miss / along, n)


@inline
def extent(belief: Belief, n: int) -> float:
    """A rough size of the belief's numbers, which is NaN if any is."""
    size = 0.0
    for i in range(n):
        size += abs(belief.mean[i]) + belief.factor.weights[i]
    return size


@kernel
def forget(belief: Belief, n: int) -> None:
    """Make every state unknown."""
    clear(belief.mean, n)
    clear(belief.factor.weights, n)
    for k in range(n):
        clear(belief.factor.directions[k], n)
        clear(belief.unknown[k], n)
        belief.factor.directions[k, k] = belief.unknown[k, k] = 1.0
    belief.tally[UNKNOWN] = n


@kernel
def widen(belief: Belief, added: Floats, scratch: Scratch, n: int) -> None:
    """Add a variance to each state."""
    for k in range(n):
        copy(scratch.stack[k], belief.factor.directions[k], n)
        clear(scratch.stack[n + k], n)
        scratch.stack[n + k, k] = 1.0
        scratch.weights[k], scratch.weights[n + k] = belief.factor.weights[k], added[k]
    triangularize_stack(belief.factor, scratch, 2 * n, n)


@kernel
def variance_along(belief: Belief, h: Floats, scratch: Scratch, n: int) -> float:
    """hᵀPh, or zero if that is rounding error. Leaves P·h in `scratch.second`."""
    U, d = belief.factor
    s = 0.0
    for k in range(n):
        f = dot(U[k], h, n)
        scratch.first[k] = d[k] * f
        s += d[k] * f * f
    combine(scratch.second, scratch.first, U, n, n)
    deviations(scratch.third, belief.factor, n)
    return 0.0 if s <= max(TINY, (ROUNDING * magnitude(h, scratch.third, n)) ** 2) else s


@kernel
def _update_exactly(belief: Belief, h: Floats, gain: Floats, scratch: Scratch, n: int) -> float:
    s = variance_along(belief, h, scratch, n)
    clear(gain, n)
    if s != 0:
        # Dividing by h·Ph rather than s makes the gain of a state read directly exactly one.
        along = dot(h, scratch.second, n)
        divisor = along if abs(along - s) < ROUNDING * s else s
        for i in range(n):
            gain[i] = scratch.second[i] / divisor
        _apply_gain(belief, h, 0.0, gain, scratch, n)
    return s


@kernel
def sees_unknown(belief: Belief, h: Floats, n: int) -> bool:
    return diffuse.exposure(belief.unknown, rank(belief), h, n)[1] != 0


@kernel
def update_unknown(
    belief: Belief, h: Floats, r: float, gain: Floats, scratch: Scratch, n: int
) -> None:
    """Spend a reading on an unknown direction: the limit of an ever wider prior."""
    belief.tally[UNKNOWN] = diffuse.spend(belief.unknown, rank(belief), h, gain, scratch.stack, n)
    _apply_gain(belief, h, r, gain, scratch, n)


@kernel
def _apply_gain(
    belief: Belief, h: Floats, r: float, gain: Floats, scratch: Scratch, n: int
) -> None:
    """Joseph's form, P ← (I − Khᵀ)P(I − Khᵀ)ᵀ + KrKᵀ, which holds for any gain K."""
    U, d = belief.factor
    deviations(scratch.third, belief.factor, n)
    size = magnitude(h, scratch.third, n)
    # A noisy reading makes nothing exact, however much cancels between nearly collinear ones.
    share = 1.0 if r == 0 else 1e-16
    for k in range(n):
        copy(scratch.stack[k], U[k], n)
        add(scratch.stack[k], gain, -dot(U[k], h, n), n)
        scratch.weights[k] = d[k]
        scratch.floor[k] = share * (scratch.third[k] + abs(gain[k]) * size) ** 2
    copy(scratch.stack[n], gain, n)
    scratch.weights[n] = r
    triangularize_singular(belief.factor, scratch, n + 1, n)


@inline
def multiply_out(cov: Floats, belief: Belief, n: int) -> None:
    """The covariance, as padded rows."""
    U, d = belief.factor
    for q in range(n - 1, -1, -4):
        for c in range(0, n, LANES):
            outer_sums(cov, q, c, U, d, max(q - 3, c), n)


@inline
def blank_unknown(values: Floats, at: int, belief: Belief, n: int) -> None:
    """Put NaN in place of each undetermined state, counting states from `at`."""
    for k in range(rank(belief)):
        for i in range(n):
            if belief.unknown[k, i] != 0:
                values[at + i] = np.nan
