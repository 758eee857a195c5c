"""A belief through a stochastic differential equation, with error control.

Each step follows the linear equation that holds at its middle, and follows it exactly, so neither
stiffness nor a long rest takes many steps. How far that equation is off at the two ends gives the
step's error, by Simpson's rule. The error is added back, and also sets the next step's length.
"""

import math

from estimators.arrays import Floats
from estimators.compiled import inline, kernel
from estimators.filters.nonlinear.bounds import inside, rest
from estimators.filters.nonlinear.equations import DYNAMICS, OVERDUE, RUNAWAY
from estimators.filters.nonlinear.layout import (
    Curves,
    Field,
    Room,
    field_in,
    runaway,
    stop,
)
from estimators.filters.nonlinear.linearise import RATES, Function, linearise, unsound
from estimators.filters.nonlinear.stepping import overdue
from estimators.formulas.interpreter import fill
from estimators.formulas.timetable import next_turn
from estimators.gaussian.belief import Belief, belief_in, predict_covariance
from estimators.gaussian.factor import Scratch, copy_factor, deviations
from estimators.gaussian.rows import add, combine, copy, copy_rows, largest
from estimators.gaussian.transition import REACH, Dynamics, Transition, expand, extend, span_gap

# What a step may be off by before it is corrected, as a share of each state's standard deviation.
TOLERANCE = 1e-3
# How much the slopes and the noise may change over half a step, as a share.
_SLOPES, _NOISE = 1e-2, 0.05
# Shares of the longest step: one that is taken whatever its error, and one that is hopeless.
_SHORT, _HOPELESS = 1e-9, 1e-15
# An awkward number, so that steps do not keep time with a cycle.
_GROWTH = 4.236
# A step of more time constants than this is stiff.
_STIFF = 4.0
_MOST_SLACK = 300.0


@kernel
def _survey(
    function: Function,
    curves: Curves,
    room: Room,
    belief: Belief,
    field: Field,
    time: float,
    gap: float,
    noise: Floats,
    n: int,
) -> int:
    """Set the field at a belief, brought within bounds. Returns a state that has none, or −1."""
    local, own = field.local, len(function.noises)
    for i in range(n if curves.confined else 0):
        belief.mean[i] = inside(belief, curves.bounds, i, n)
    fill(room.moving[function.shared - 2], time, room.moving.shape[1])
    linearise(function, room.moving, belief, room.vectors[0], local, RATES, n, n)
    copy(field.point, belief.mean, n)
    copy_rows(local.directions[own:], noise, len(noise), n)
    for i in range(n):
        if unsound(local, own, i, n):
            return i
    if curves.confined:
        rest(belief, curves.bounds, field, _SHORT * gap, n)
    return -1


@inline
def _rate(out: Floats, field: Field, x: Floats, n: int) -> None:
    copy(out, field.local.value, n)
    for i in range(n):
        add(out, field.local.slopes[i], x[i] - field.point[i], n)


@kernel
def _follow(
    out: Belief,
    belief: Belief,
    field: Field,
    noises: int,
    h: float,
    curves: Curves,
    room: Room,
    scratch: Scratch,
    n: int,
) -> Dynamics:
    """Take a belief through a field for time h. The room's stepper keeps the transition."""
    slopes, norm = field.local.slopes, 0.0
    for i in range(n):
        size = 0.0
        for j in range(n):
            size += abs(slopes[i, j])
        norm = max(norm, size)
    span, terms, size = h, 1, 1.0
    while norm * span > REACH:
        span /= 2
    while terms < len(room.series) and size > 1e-17:
        terms, size = terms + 1, size * norm * span / terms
    series = room.series[: expand(room.series[:terms], slopes, span, n)]
    # The rate at the start acts as a steady input on the departure from there.
    push, step = room.vectors[1:2], room.stepper.current
    _rate(push[0], field, belief.mean, n)
    noise = field.local.directions[:noises]
    dynamics = Dynamics(slopes, push, noise, series, curves.nodes, span, False, False, False)
    span_gap(room.stepper, dynamics, h, scratch, n)
    copy(out.mean, belief.mean, n)
    add(out.mean, step.control[0], 1.0, n)
    copy_factor(out.factor, belief.factor, n)
    predict_covariance(out, dynamics, step, scratch, n)
    return dynamics


@inline
def _share(error: float, allowed: float) -> float:
    return 0.0 if error == 0 else abs(error) / allowed if math.isfinite(error) else math.inf


@kernel
def _damp(room: Room, slopes: Floats, h: float, n: int) -> None:
    """Divide the corrections by I − J·h/6, since a fast mode forgets what was off long before."""
    M, fix, change = room.system, room.vectors[1], room.change
    for i in range(n):
        for j in range(n):
            M[i, j] = (i == j) - slopes[j, i] * h / 6
    for k in range(n):
        p = k
        for i in range(k + 1, n):
            p = i if abs(M[i, k]) > abs(M[p, k]) else p
        fix[k], fix[p] = fix[p], fix[k]
        for j in range(n):
            M[k, j], M[p, j], change[j, k], change[j, p] = (
                M[p, j],
                M[k, j],
                change[j, p],
                change[j, k],
            )
        for i in range(n):
            # Gauss-Jordan: the pivot's own row is scaled last.
            row = (k + 1 + i) % n
            factor = M[row, k] / M[k, k] if row != k else 0.0
            keep = 1.0 if row != k else 1 / M[k, k]
            fix[row] = fix[row] * keep - factor * fix[k]
            for j in range(n):
                M[row, j] = M[row, j] * keep - factor * M[k, j]
                change[j, row] = change[j, row] * keep - factor * change[j, k]


@kernel
def _judge(
    belief: Belief, trial: Belief, room: Room, noises: int, h: float, rough: bool, n: int
) -> float:
    """The error over what is allowed. Leaves the corrections in `vectors[1]` and `change`.

    Unless the field is `rough` anyway, a mean far smaller than its spread keeps its own digits.
    """
    first, middle, last = (
        field_in(room.fields[0], n),
        field_in(room.fields[1], n),
        field_in(room.fields[2], n),
    )
    A, J, change = room.stepper.current.matrix, middle.local.slopes, room.change
    fix, off, spare, before, after = (
        room.vectors[1],
        room.vectors[2],
        room.vectors[3],
        room.vectors[4],
        room.vectors[5],
    )
    deviations(before, belief.factor, n)
    deviations(after, trial.factor, n)
    _rate(off, first, belief.mean, n)
    _rate(spare, middle, belief.mean, n)
    add(off, spare, -1.0, n)
    combine(fix, off, A, n, n)
    _rate(spare, middle, last.point, n)
    add(fix, last.local.value, 1.0, n)
    add(fix, spare, -1.0, n)
    for j in range(n):
        copy(off, first.local.slopes[j], n)
        add(off, J[j], -1.0, n)
        combine(change[j], off, A, n, n)
        for k in range(n):
            copy(off, last.local.slopes[k], n)
            add(off, J[k], -1.0, n)
            add(change[j], off, A[j, k], n)
    if h * _pace(middle, n) > _STIFF:
        _damp(room, J, h, n)
    worst = 0.0
    for i in range(n):
        moved = abs(trial.mean[i] - belief.mean[i])
        size = abs(belief.mean[i]) + moved
        scale = max(
            after[i] if rough else min(size, after[i]), 1e-3 * after[i], 1e-2 * moved, 1e-11 * size
        )
        spread = bend = slope = noise = 0.0
        for j in range(n):
            spread += abs(change[j, i]) * before[j]
            bend += abs(last.local.slopes[j, i] - J[j, i]) * after[j]
            slope += abs(J[j, i]) * after[j]
        for k in range(noises):
            noise += (last.local.directions[k, i] - middle.local.directions[k, i]) ** 2
        width = max(after[i], scale)
        worst = max(
            worst,
            _share(fix[i] * h / 6, TOLERANCE * scale),
            _share(spread * h / 6, TOLERANCE * width),
        )
        worst = max(
            worst,
            _share(bend * h, _SLOPES * (width + slope * h)),
            _share(noise * h, (_NOISE * width) ** 2),
        )
    return worst


@inline
def _pace(field: Field, n: int) -> float:
    """Roughly the fastest that a state turns, grows or decays, whatever the states' units."""
    square = 0.0
    for i in range(n):
        for j in range(i + 1):
            square = max(square, abs(field.local.slopes[i, j] * field.local.slopes[j, i]))
    return math.sqrt(square)


@inline
def _slackened(slack: float, rejected: bool) -> float:
    """What the tolerances are multiplied by, where formulas have corners.

    A state that slides along a switch crosses it at every step, and its errors do not add up. Steps
    then keep failing, as they seldom do otherwise.
    """
    return min(slack * 1.2, _MOST_SLACK) if rejected else max(slack * 0.97, 1.0)


@kernel
def integrate(
    function: Function,
    curves: Curves,
    room: Room,
    belief: Belief,
    noise: Floats,
    start: float,
    gap: float,
    whole: Transition,
    composes: bool,
    scratch: Scratch,
    n: int,
) -> bool:
    """Says whether the gap was crossed. If it `composes`, each step is added to `whole`."""
    first, middle, last = (
        field_in(room.fields[0], n),
        field_in(room.fields[1], n),
        field_in(room.fields[2], n),
    )
    trial, step, own = belief_in(room.trial, n), room.stepper.current, len(function.noises)
    noises, exact = own + len(noise), function.affine and not (curves.timed or curves.confined)
    done = end = until = h = longest = work = 0.0
    slack, kind, failed = 1.0, RUNAWAY, -1
    while done < gap:
        if done == end:
            until, end = next_turn(
                curves.timetable, room.clocks, function.shared - 2, start, done, gap
            )
            failed = _survey(function, curves, room, belief, first, start + done, gap, noise, n)
            if failed >= 0:
                return stop(room, DYNAMICS, failed)
            # No cycle may hide between the three places at which the first step looks.
            h = gap if exact else min(gap / _GROWTH if curves.timed else gap, 1 / _pace(first, n))
            longest = h
        wanted, final = h, 1.1 * h > end - done
        h, time, error = end - done if final else h, start + done, 0.0
        room.patience[0] -= curves.step_cost
        work += curves.step_cost
        if overdue(room.patience[0], work, done, gap):
            return stop(room, OVERDUE, 0)
        if wanted < _HOPELESS * max(done, longest):
            fastest = largest(first.local.value, n)
            return stop(room, kind, failed) if failed >= 0 else stop(room, RUNAWAY, fastest)
        dynamics = _follow(
            trial, belief, first, noises, h if exact else h / 2, curves, room, scratch, n
        )
        failed = runaway(trial, n)
        for stage in range(1, 1 if exact else 3):
            if failed < 0:
                field = middle if stage == 1 else last
                then = min(time + h * stage / 2, until)
                failed = _survey(function, curves, room, trial, field, then, gap, noise, n)
            if failed < 0 and stage == 1:
                dynamics = _follow(trial, belief, middle, noises, h, curves, room, scratch, n)
                failed = runaway(trial, n)
        if failed >= 0:
            kind = RUNAWAY if runaway(trial, n) >= 0 else DYNAMICS
            if exact:
                return stop(room, kind, failed)
            h /= _GROWTH
            continue
        if not exact:
            error = _judge(belief, trial, room, own, h, function.unscented or slack > 1, n) / slack
            slack = _slackened(slack, not error <= 1) if curves.cornered else slack
            # At a jump in a formula, or with no spread to measure by, no step is short enough.
            if not (error <= 1 or (h < _SHORT * longest and h * _pace(first, n) < TOLERANCE)):
                h *= max(0.8 / error ** (1 / 3), 0.1)
                continue
            if error <= 1:
                add(trial.mean, room.vectors[1], h / 6, n)
                for j in range(n):
                    add(step.matrix[j], room.change[j], h / 6, n)
                    step.excess[j] += room.change[j, j] * h / 6
            copy_rows(room.fields[0], room.fields[2], room.fields.shape[1], n)
        copy(belief.mean, trial.mean, n)
        predict_covariance(belief, dynamics, step, scratch, n)
        if composes:
            extend(whole, step, room.stepper.spare, scratch, n)
        done, longest = end if final else done + h, max(longest, h)
        h *= min(0.8 / error ** (1 / 3), _GROWTH) if error <= 1 else _GROWTH
    return True
