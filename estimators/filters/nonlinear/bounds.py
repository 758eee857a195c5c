"""Keeping a normal belief within its bounds, and within half a turn."""

import math

from estimators.arrays import Floats
from estimators.compiled import inline, kernel
from estimators.elementary import wrapped
from estimators.filters.nonlinear.layout import Curves, Field
from estimators.gaussian.belief import Belief, stack_prediction
from estimators.gaussian.factor import Scratch, triangularize_stack
from estimators.gaussian.rows import clear
from estimators.gaussian.transition import Stepper, Transition, extend, standstill

# A mean is kept this many standard deviations inside its bounds, where a slope may be infinite.
INSET = 0.05
# A push against a bound brings in the far side of the belief, taken as this many away.
_FAR_SIDE = 2.0


@inline
def deviation(belief: Belief, i: int, n: int) -> float:
    variance = 0.0
    for k in range(i, n):
        variance += belief.factor.directions[k, i] ** 2 * belief.factor.weights[k]
    return math.sqrt(variance)


@inline
def inside(belief: Belief, bounds: Floats, i: int, n: int) -> float:
    """The nearest place to state i's mean that is well within its bounds."""
    low, high = bounds[0, i], bounds[1, i]
    if low == -math.inf and high == math.inf:
        return float(belief.mean[i])
    inset = INSET * min(deviation(belief, i, n), high - low)
    return float(min(max(belief.mean[i], low + inset), high - inset))


@inline
def confine(belief: Belief, curves: Curves, n: int) -> None:
    """If readings took a state past a bound, bring it back with all that moved along with it."""
    U, d = belief.factor
    for i in range(n):
        excess = inside(belief, curves.bounds, i, n) - belief.mean[i]
        variance = deviation(belief, i, n) ** 2 if excess != 0 else 0.0
        for k in range(i, n if variance > 0 else 0):
            for j in range(k + 1):
                belief.mean[j] += U[k, j] * (U[k, i] * d[k] / variance * excess)
    _place(belief, curves, n)


@inline
def _place(belief: Belief, curves: Curves, n: int) -> None:
    for i in range(n):
        mean = inside(belief, curves.bounds, i, n)
        belief.mean[i] = wrapped(mean) if curves.angles[i] else mean


@kernel
def halt(
    belief: Belief,
    curves: Curves,
    whole: Transition,
    composes: bool,
    stepper: Stepper,
    scratch: Scratch,
    n: int,
) -> None:
    """If a step took a state past a bound, stop it there, and narrow it by the push left over."""
    squeeze, pushed = stepper.unit, False
    for i in range(n):
        past = abs(inside(belief, curves.bounds, i, n) - belief.mean[i])
        if past > 0 and not pushed:
            clear(scratch.first, n)
            standstill(squeeze, scratch.first, n)
            clear(squeeze.excess, n)
            pushed = True
        if past > 0:
            side = _FAR_SIDE * deviation(belief, i, n)
            squeeze.matrix[i, i], squeeze.excess[i] = side / (side + past), -past / (side + past)
    if pushed:
        stack_prediction(belief, squeeze.matrix, squeeze.matrix[:0], squeeze.noise, scratch, n)
        triangularize_stack(belief.factor, scratch, n, n)
        if composes:
            extend(whole, squeeze, stepper.spare, scratch, n)
    _place(belief, curves, n)


@inline
def rest(belief: Belief, bounds: Floats, field: Field, instant: float, n: int) -> None:
    """Where a state is pushed against its bound, make the push a pull toward the bound.

    As in `halt`, that narrows the belief, in a time no shorter than `instant`.
    """
    local = field.local
    for i in range(n):
        push, edge = abs(local.value[i]), bounds[1 if local.value[i] > 0 else 0, i]
        if push > 0 and math.isfinite(edge):
            spread = deviation(belief, i, n)
            if abs(edge - belief.mean[i]) <= 2 * INSET * min(spread, bounds[1, i] - bounds[0, i]):
                pull = push / (_FAR_SIDE * spread + push * instant)
                local.value[i] = pull * (edge - belief.mean[i])
                local.slopes[i, i] = min(local.slopes[i, i], 0.0) - pull
