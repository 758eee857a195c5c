"""The linear model that stands in for formulas near a belief. This is all that an EKF or UKF adds.

The extended filter takes derivatives at the mean, a direction in each lane. The unscented one
evaluates at the mean and √3 standard deviations either way along each direction of the belief and
each noise. Odd differences give the slopes. Even ones move the mean, and are noise that the slopes
do not explain. That is the unscented transform with κ = 3 − n, less the cross terms that can make
its covariance indefinite (Nørgaard, Poulsen and Ravn, Automatica 36, 2000).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estimators.arrays import Flags, Floats, Ints
from estimators.compiled import inline, kernel
from estimators.elementary import wrapped
from estimators.filters.nonlinear.equations import Equations, Formula
from estimators.formulas.graph import CURVED
from estimators.formulas.interpreter import Program, execute, fill, prime
from estimators.gaussian.belief import Belief
from estimators.gaussian.factor import EPSILON
from estimators.gaussian.rows import blend
from estimators.lanes import LANES, load, store, total, zeros

_REACH = math.sqrt(3)
_MOST_RETREATS = 24
# What formulas give: readings, the next states, or their rates.
READINGS, STEP, RATES = range(3)


class Function(NamedTuple):
    """Formulas as a program. Its own variables are the noises, then the seeds of derivatives."""

    code: Ints
    start: Floats
    outputs: Ints  # the values, and then any derivatives
    tables: Floats
    noises: Ints  # their places among the model's
    leaps: Flags  # by formula, the angles that may leap by a whole turn
    shared: int
    unscented: bool
    affine: bool


class Local(NamedTuple):
    """value + Σ (x − mean)[i]·slopes[i], and noise along some directions of unit weight."""

    value: Floats
    slopes: Floats
    directions: Floats  # one for each noise, then those of curvature


def function_of(
    equations: Equations, formulas: Sequence[Formula], angles: Flags, unscented: bool
) -> Function:
    noises, shared = equations.noises_in(formulas), equations.shared
    varied = [*range(len(equations.states)), *range(shared, shared + len(noises))]
    graph, names = equations.graph(len(varied), noises)
    nodes = [graph.add(formula.tape, names) for formula in formulas]
    leaps = [angle and graph.jumps(node) for angle, node in zip(angles, nodes, strict=True)]
    # Differences of an affine formula would be its derivatives, with more rounding error.
    affine = graph.degree(nodes, set(varied)) < CURVED
    if affine or not unscented:
        nodes += graph.tangents(
            nodes, {node: shared + len(noises) + k for k, node in enumerate(varied)}
        )
    places = np.array([equations.noises.index(name) for name in noises], np.int64)
    return Function(
        *graph.program(nodes), places, np.array(leaps), shared, unscented and not affine, affine
    )


@inline
def lanes_of(function: Function, n: int) -> int:
    varied = n + len(function.noises)
    return 2 * varied + 1 if function.unscented else varied


@kernel
def prepare(function: Function, R: Floats, stds: Floats, n: int) -> None:
    """Set the registers that stay as they are from row to row."""
    prime(Program(function.code, function.start, function.outputs, function.tables), R)
    k, shared = len(function.noises), function.shared
    for i in range(n + k):
        R[shared + k + i, i] = 1.0 if i < n else stds[function.noises[i - n]]
    for q in range(k if function.unscented else 0):
        R[shared + q, 1 + n + q] = _REACH * stds[function.noises[q]]
        R[shared + q, 1 + n + q + n + k] = -_REACH * stds[function.noises[q]]


@inline
def _extended(function: Function, R: Floats, belief: Belief, out: Local, n: int, size: int) -> int:
    k, outputs = len(function.noises), function.outputs
    for i in range(n):
        fill(R[i], belief.mean[i], n + k)
    execute(function.code, function.tables, R, n + k)
    for j in range(size):
        out.value[j], tangent = R[outputs[j], 0], R[outputs[size + j]]
        for i in range(n):
            out.slopes[i, j] = tangent[i]
        for q in range(k):
            out.directions[q, j] = tangent[n + q]
    return k


@inline
def _place(R: Floats, belief: Belief, k: int, reach: float, varied: int) -> None:
    for i in range(k + 1):
        shift = reach * belief.factor.directions[k, i]
        R[i, 1 + k], R[i, 1 + k + varied] = belief.mean[i] + shift, belief.mean[i] - shift


@kernel
def _retreat(function: Function, R: Floats, belief: Belief, reaches: Floats, n: int) -> bool:
    """Bring in each pair of points that has left the domain of a formula that the mean is in."""
    varied, moved = n + len(function.noises), False
    for k in range(n):
        for place in function.outputs:
            pair = R[place, 1 + k] + R[place, 1 + k + varied]
            if math.isfinite(R[place, 0]) and not math.isfinite(pair):
                reaches[k] *= 0.6
                _place(R, belief, k, reaches[k], varied)
                moved = True
                break
    return moved


@inline
def _differences(
    function: Function,
    R: Floats,
    belief: Belief,
    reaches: Floats,
    out: Local,
    role: int,
    n: int,
    size: int,
) -> tuple[int, float]:
    """Returns how many directions there are, and a number that is finite if all the values are."""
    noises, outputs = len(function.noises), function.outputs
    varied, count, check = n + noises, noises, 0.0
    for j in range(size):
        out.value[j] = R[outputs[j], 0]
    for k in range(varied):
        odd = out.slopes[k] if k < n else out.directions[k - n]
        reach, bent = reaches[k] if k < n else _REACH, False
        scale = 0.5 / reach if reach > 0 else 0.0
        for j in range(size):
            row = R[outputs[j]]
            up, down = row[1 + k] - row[0], row[1 + k + varied] - row[0]
            if function.leaps[j]:
                # A state that was moved by over half a turn has not leapt.
                own = reach * belief.factor.directions[k, j] if role == STEP and k < n else 0.0
                up, down = own + wrapped(up - own), wrapped(down + own) - own
            bend = up + down
            bend = 0.0 if abs(bend) < 8 * EPSILON * (abs(row[0]) + abs(up)) else bend * (1 / 6)
            odd[j], out.directions[count, j] = (up - down) * scale, bend * math.sqrt(2)
            out.value[j] += bend
            check, bent = check + bend, bent | (bend != 0)
        count += bent
    return count, check


@inline
def _unscented(
    function: Function,
    R: Floats,
    belief: Belief,
    reaches: Floats,
    out: Local,
    role: int,
    n: int,
    size: int,
) -> int:
    varied, count = n + len(function.noises), 0
    for i in range(n):
        fill(R[i], belief.mean[i], 2 * varied + 1)
    for k in range(n):
        reaches[k] = _REACH * math.sqrt(belief.factor.weights[k])
        if role == RATES:
            # A stiff mode needs its slope even where it has no spread.
            reaches[k] = max(reaches[k], 1e-9 * abs(belief.mean[k]))
        _place(R, belief, k, reaches[k], varied)
    for _ in range(_MOST_RETREATS):
        execute(function.code, function.tables, R, 2 * varied + 1)
        count, check = _differences(function, R, belief, reaches, out, role, n, size)
        if math.isfinite(check) or not _retreat(function, R, belief, reaches, n):
            break
    # The slopes so far are along the belief's directions, which are triangular.
    for c in range(0, size, LANES):
        for k in range(1, n):
            along = blend(belief.factor.directions[k], out.slopes, 0, k, c)
            store(out.slopes, (k, c), load(out.slopes, (k, c)) - along)
    return count


@inline
def linearise(
    function: Function,
    R: Floats,
    belief: Belief,
    room: Floats,
    out: Local,
    role: int,
    n: int,
    size: int,
) -> int:
    """Of `size` formulas. Returns how many directions `out` has."""
    if function.unscented:
        return _unscented(function, R, belief, room, out, role, n, size)
    return _extended(function, R, belief, out, n, size)


@inline
def unsound(local: Local, count: int, j: int, n: int) -> bool:
    """Whether formula j lacks a value or a slope."""
    check = local.value[j]
    for i in range(n):
        check += local.slopes[i, j]
    for k in range(count):
        check += local.directions[k, j]
    return not math.isfinite(check)


@inline
def sound(local: Local, count: int, n: int, size: int) -> bool:
    """Whether no formula is unsound."""
    check = zeros()
    for c in range(0, size, LANES):
        check = check + load(local.value, c)
        for i in range(n):
            check = check + load(local.slopes, (i, c))
        for k in range(count):
            check = check + load(local.directions, (k, c))
    return math.isfinite(total(check))
