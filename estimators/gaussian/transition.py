"""What a gap of any length does to a linear model, at a cost of O(log gap).

Over a short time h, A(h) = exp(F·h) is a Taylor series, as is the control's ∫A·B, and
the noise's ∫A·Q·Aᵀ is a Gauss-Legendre sum. The noise thus comes as a stack of
directions, never as a matrix to be factored. Where the series ends, as for the presets, this is
exact for any h. Otherwise short steps are doubled, and discrete steps are powered the same way.
"""

import math
from typing import NamedTuple

from estimators.arrays import Floats
from estimators.compiled import allocator, apart, inline, kernel
from estimators.gaussian.factor import (
    Factor,
    Scratch,
    new_factor,
    push_triangular,
    reduce_stack,
    transform,
    triangularize_stack,
)
from estimators.gaussian.rows import (
    Arena,
    add,
    clear,
    combine,
    copy,
    copy_rows,
    matrix,
    multiply,
    scale,
)
from estimators.lanes import LANES, absolute, load, store, total, zeros

# With ‖F·h‖ ≤ REACH, both the series and the sums are exact to rounding.
REACH = 0.5
TERMS = 15
NODES = 8


class Dynamics(NamedTuple):
    """x' = A·x + B·u + noise, or dx/dt = F·x + B·u + noise. Matrices are transposed."""

    generator: Floats  # A or F
    control: Floats
    noise: Floats  # directions of unit weight
    series: Floats  # (F·span)^k / k! for k = 1, 2, …
    nodes: Floats  # places in [0, 1], then their weights
    span: float  # the longest gap that the series covers, unless it ends
    ends: bool
    discrete: bool
    singular: bool  # A is; exp(F·h) never is


class Transition(NamedTuple):
    """x' = A·x + B·u + noise over one gap. Matrices are transposed."""

    matrix: Floats
    control: Floats
    noise: Factor
    excess: Floats  # the diagonal of A − I, whose digits A itself would round away


class Stepper(NamedTuple):
    """The transition over the current gap, and room to work it out."""

    current: Transition
    unit: Transition
    spare: Floats


@inline
def transition_in(room: Floats, n: int) -> Transition:
    """View an array of 2n + 2 padded rows, and one more for each input, as a transition."""
    return Transition(
        room[:n], room[2 * n + 2 :], Factor(room[n : 2 * n], room[2 * n]), room[2 * n + 1]
    )


@inline
def copy_transition(out: Transition, source: Transition, n: int) -> None:
    copy_rows(out.matrix, source.matrix, n, n)
    copy_rows(out.control, source.control, len(out.control), n)
    copy_rows(out.noise.directions, source.noise.directions, n, n)
    copy(out.noise.weights, source.noise.weights, n)
    copy(out.excess, source.excess, n)


@allocator
def _new_transition(arena: Arena, n: int, inputs: int) -> Transition:
    room = matrix(arena, n + inputs + 1, n)
    return Transition(room[:n], room[n : n + inputs], new_factor(arena, n), room[n + inputs])


@allocator
def new_stepper(arena: Arena, n: int, inputs: int) -> Stepper:
    return Stepper(
        _new_transition(arena, n, inputs),
        _new_transition(arena, n, inputs),
        matrix(arena, n + 1, n),
    )


@kernel
def expand(series: Floats, generator: Floats, span: float, n: int) -> int:
    """Fill in the terms of exp(F·span) − I, and count them up to the last that is not zero."""
    for k in range(len(series)):
        vanished = True
        for i in range(n):
            if k == 0:
                copy(series[k, i], generator[i], n)
            else:
                combine(series[k, i], series[k - 1, i], series[0], n, n)
            for c in range(0, n, LANES):
                term = load(series, (k, i, c))
                store(series, (k, i, c), term / (k + 1) if k else term * span)
                vanished &= total(absolute(term)) == 0
        if vanished:
            return k
    return len(series)


@inline
def _exponential(out: Transition, series: Floats, x: float, n: int) -> None:
    for i in range(n):
        for c in range(0, n, LANES):
            sums = zeros()
            for k in range(len(series) - 1, -1, -1):
                sums = sums * x + load(series, (k, i, c))
            store(out.matrix, (i, c), sums * x)
        out.excess[i] = out.matrix[i, i]
        out.matrix[i, i] += 1.0


@inline
def _short_step(
    out: Transition, dynamics: Dynamics, h: float, spare: Floats, scratch: Scratch, n: int
) -> None:
    """The stack needs a row for each node of each direction, and then one for each term."""
    x, nodes, series, T = h / dynamics.span, dynamics.nodes, dynamics.series, scratch.stack
    count, terms = 0, T[len(dynamics.noise) * nodes.shape[1] :]
    for direction in dynamics.noise:
        # The series of A·direction. Most directions have few entries.
        for k in range(len(series)):
            clear(terms[k], n)
        for i in range(n):
            for k in range(len(series) if direction[i] != 0 else 0):
                add(terms[k], series[k, i], direction[i], n)
        for node in range(nodes.shape[1]):
            along = nodes[0, node] * x
            for c in range(0, n, LANES):
                sums = zeros()
                for k in range(len(series) - 1, -1, -1):
                    sums = sums * along + load(terms, (k, c))
                store(T, (count, c), sums * along + load(direction, c))
            scratch.weights[count] = nodes[1, node] * h
            count += 1
    for j in range(len(out.control)):
        clear(out.control[j], n)
        for k in range(len(series) - 1, -1, -1):
            combine(spare, dynamics.control[j], series[k], n, n)
            add(out.control[j], spare, 1 / (k + 2), n)
            scale(out.control[j], x, n)
        add(out.control[j], dynamics.control[j], 1.0, n)
        scale(out.control[j], h, n)
    reduce_stack(out.noise, scratch, count, n)
    _exponential(out, series, x, n)


@kernel
def _unit_step(out: Transition, dynamics: Dynamics, scratch: Scratch, n: int) -> None:
    copy_rows(out.matrix, dynamics.generator, n, n)
    copy_rows(out.control, dynamics.control, len(out.control), n)
    for i in range(n):
        out.excess[i] = out.matrix[i, i] - 1.0
    for k in range(len(dynamics.noise)):
        copy(scratch.stack[k], dynamics.noise[k], n)
        scratch.weights[k] = 1.0
    triangularize_stack(out.noise, scratch, len(dynamics.noise), n)


@inline
def _extend(out: Transition, then: Transition, spare: Floats, scratch: Scratch, n: int) -> None:
    """Follow `out` by another transition, which may be `out` itself."""
    transform(scratch.stack, out.noise.directions, then.matrix, n, n)
    copy(scratch.weights, out.noise.weights, n)
    push_triangular(scratch, n, then.noise, n)
    reduce_stack(out.noise, scratch, 2 * n, n)
    for j in range(len(out.control)):
        combine(spare[n], out.control[j], then.matrix, n, n)
        add(spare[n], then.control[j], 1.0, n)
        copy(out.control[j], spare[n], n)
    multiply(spare, out.matrix, then.matrix, n, n, False)
    # A slow mode beside a fast one stays near 1 through many doublings, each of which would
    # double its rounding error.
    for i in range(n):
        excess = out.excess[i] + then.excess[i] + out.excess[i] * then.excess[i]
        for j in range(n):
            if j != i:
                excess += out.matrix[i, j] * then.matrix[j, i]
        if abs(excess) < 0.5:
            spare[i, i] = 1.0 + excess
        else:
            excess = spare[i, i] - 1.0
        out.excess[i] = excess
    copy_rows(out.matrix, spare, n, n)


extend = apart(_extend)


@kernel
def standstill(out: Transition, added: Floats, n: int) -> None:
    """Set a transition that only adds a variance to each state."""
    for i in range(n):
        clear(out.matrix[i], n)
        clear(out.noise.directions[i], n)
        out.matrix[i, i] = out.noise.directions[i, i] = 1.0
        out.noise.weights[i] = added[i]


@inline
def span_gap(stepper: Stepper, dynamics: Dynamics, gap: float, scratch: Scratch, n: int) -> None:
    """Set the current transition to that over `gap` time units, or whole steps."""
    current, unit, spare = stepper
    if dynamics.discrete:
        _unit_step(current, dynamics, scratch, n)
        if gap > 1:
            _unit_step(unit, dynamics, scratch, n)
        for bit in range(math.frexp(gap)[1] - 2, -1, -1):
            extend(current, current, spare, scratch, n)
            if math.ldexp(gap, -bit) % 2 >= 1:
                extend(current, unit, spare, scratch, n)
        return
    doublings = 0
    while not dynamics.ends and gap > dynamics.span:
        gap /= 2
        doublings += 1
    _short_step(current, dynamics, gap, spare[n], scratch, n)
    for _ in range(doublings):
        _extend(current, current, spare, scratch, n)
