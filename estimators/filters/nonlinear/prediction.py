"""A belief through the formulas' dynamics, from one row to the next."""

import math

from estimators.arrays import Floats
from estimators.compiled import inline, kernel
from estimators.filters.kalman.layout import (
    Work,
)
from estimators.filters.marks import elapsed, input_at, steps_between
from estimators.filters.nonlinear.bounds import halt
from estimators.filters.nonlinear.equations import DYNAMICS, OVERDUE, RUNAWAY
from estimators.filters.nonlinear.flow import integrate
from estimators.filters.nonlinear.layout import (
    Curves,
    Room,
    field_in,
    runaway,
    stop,
)
from estimators.filters.nonlinear.linearise import (
    STEP,
    Function,
    Local,
    linearise,
    sound,
    unsound,
)
from estimators.filters.nonlinear.stepping import set_known
from estimators.filters.protocol import Block
from estimators.gaussian.belief import (
    Belief,
    predict_covariance,
    stack_prediction,
)
from estimators.gaussian.factor import (
    Factor,
    Scratch,
    push_triangular,
    triangularize,
    triangularize_stack,
)
from estimators.gaussian.rows import copy, copy_rows, dot
from estimators.gaussian.transition import Dynamics, Transition, extend

# A formula that overflows on states whose squares are this large has diverged.
_LARGE = 1e60


@kernel
def _complete(step: Transition, more: Floats, own: Factor, scratch: Scratch, n: int) -> None:
    """Give a transition its noise as one factor."""
    for k in range(len(more)):
        copy(scratch.stack[k], more[k], n)
        scratch.weights[k] = 1.0
    push_triangular(scratch, len(more), own, n)
    triangularize_stack(step.noise, scratch, len(more) + n, n)
    for i in range(n):
        step.excess[i] = step.matrix[i, i] - 1


@inline
def _step(
    function: Function,
    dynamics: Dynamics,
    belief: Belief,
    composes: bool,
    work: Work,
    room: Room,
    n: int,
) -> bool:
    """One discrete step, which stays in the work's stepper."""
    step, scratch = work.stepper.current, work.scratch
    local = Local(room.vectors[1], step.matrix, field_in(room.fields[0], n).local.directions)
    count = linearise(function, room.moving, belief, room.vectors[0], local, STEP, n, n)
    for i in range(0 if sound(local, count, n, n) else n):
        if unsound(local, count, i, n):
            vast = math.isinf(local.value[i]) and dot(belief.mean, belief.mean, n) > _LARGE
            return stop(room, RUNAWAY if vast else DYNAMICS, i)
    if composes or dynamics.singular:
        _complete(step, local.directions[:count], room.own, scratch, n)
    copy(belief.mean, local.value, n)
    if dynamics.singular:
        predict_covariance(belief, dynamics, step, scratch, n)
    else:
        stack_prediction(belief, step.matrix, local.directions[:count], room.own, scratch, n)
        triangularize(belief.factor, scratch, n + count, 2 * n + count, n, False)
    failed = runaway(belief, n)
    return failed < 0 or stop(room, RUNAWAY, failed)


@inline
def predict(
    function: Function,
    curves: Curves,
    dynamics: Dynamics,
    belief: Belief,
    held: Floats,
    block: Block,
    t: int,
    before: int,
    whole: Transition,
    composes: bool,
    work: Work,
    room: Room,
    n: int,
) -> bool:
    """Cross the gap before row t, and hold the inputs given at its time."""
    now = block.times[t]
    gap = elapsed(before, now) / curves.unit
    if not dynamics.discrete and gap > 0:
        set_known(room.moving, held, 0.0, gap, n)
        set_known(room.clocks, held, 0.0, gap, n)
        start = before / curves.unit
        if not integrate(
            function,
            curves,
            room,
            belief,
            dynamics.noise,
            start,
            gap,
            whole,
            composes,
            work.scratch,
            n,
        ):
            return False
        # The rule for outliers asks what a rate could explain.
        copy_rows(work.stepper.current.matrix, room.stepper.current.matrix, n, n)
    steps = steps_between(block, before, now) if dynamics.discrete else 0
    if steps > 1:
        room.patience[0] -= steps * curves.step_cost
        if room.patience[0] < 0:
            return stop(room, OVERDUE, 0)
    for left in range(steps - 1, -1, -1):
        for j in range(0 if left else len(held)):
            held[j] = input_at(block, t, j, held[j])
        set_known(room.moving, held, (now - left * block.step) / curves.unit, gap / steps, n)
        if not _step(function, dynamics, belief, composes, work, room, n):
            return False
        if composes:
            extend(whole, work.stepper.current, work.stepper.spare, work.scratch, n)
        if curves.confined and left:
            halt(belief, curves, whole, composes, work.stepper, work.scratch, n)
    for j in range(0 if steps else len(held)):
        held[j] = input_at(block, t, j, held[j])
    return True
