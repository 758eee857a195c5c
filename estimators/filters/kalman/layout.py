"""The arrays that the passes read and write.

A model is a stack of independent parts of n states each, which are filtered one after another.
"""

from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats, Ints
from estimators.compiled import allocator, inline
from estimators.filters.protocol import Trace
from estimators.gaussian.belief import HEAD, Belief, blank_unknown, multiply_out
from estimators.gaussian.evidence import Evidence, new_evidence
from estimators.gaussian.factor import Factor, Scratch, new_factor, new_scratch, variances
from estimators.gaussian.rows import copy_out, matrix, new_arena, padded
from estimators.gaussian.transition import (
    NODES,
    TERMS,
    Dynamics,
    Stepper,
    copy_transition,
    new_stepper,
    span_gap,
    transition_in,
)
from estimators.lanes import LANES, load, square_root, store

# Rows of `Work.by_channel`: the predicted reading, its variance without sensor noise, and the
# sensor's variance in the newest row (−1 if it gave nothing).
EXPECTED, SPREAD, NOISE = 0, 1, 2
# The reading, how far it is from the predicted one, and z². NaN where there is none.
READING, ERROR, SURPRISE = 3, 4, 5
# Then by reading: 1/s and log(2πs), for predicted variance s.
PRECISION, NORMALIZER = 6, 7

# Rows of `Model.traits`, by channel: the sensor's noise, which is NaN until it is known; the first
# sensor of the same quantity; and its share of a degree of freedom, with none for "not judged".
STD, QUANTITY, SHARE = 0, 1, 2
# Then by state, how it is made vague when moves repeat: as a rate, as a season, or not at all.
RELEASE = 3
BY_GAP, BY_LEVEL, KEPT = 0, 1, 2

_MOST_CROSSED, _CROSSED_NUMBERS = 509, 2**18


class Model(NamedTuple):
    """Arrays run over parts first, and have padded rows. It starts as `Dynamics` does."""

    generator: Floats
    control: Floats
    noise: Floats
    series: Floats
    nodes: Floats
    span: float
    ends: bool
    discrete: bool
    singular: bool
    time_unit: float  # nanoseconds
    channels: Ints  # each part's channels, then −1
    observation: Floats
    observation_transposed: Floats
    traits: Floats
    correlation: Floats  # the sensors' correlation as directions; none if they are independent
    gate: float  # the z² past which a reading is flagged
    vague: float  # the variance that a move adds to a state, in squares of its miss
    rejects: bool
    watched: bool  # sensors are remembered
    peers: bool  # some sensors share a quantity
    still: bool  # time changes nothing


class Sensors(NamedTuple):
    channels: Ints
    observation: Floats
    transposed: Floats
    traits: Floats
    correlation: Floats
    gate: float
    vague: float
    watched: bool


class Work(NamedTuple):
    state: Floats  # the belief
    previous: Factor
    drift: Floats
    kick: Floats  # the variance that a move adds to each state
    margin: Floats  # the variance that is added to each state when it is reported
    observation: Floats  # a row's own sensor rows
    transposed: Floats
    by_channel: Floats
    gains: Floats
    summary: Floats  # the covariance, then the standard deviations
    stepper: Stepper
    evidence: Evidence
    noise: Factor
    scratch: Scratch
    # Transitions that have been worked out, each in the place that its gap picks; or none.
    crossed: Floats
    gaps: Floats


class Journal(NamedTuple):
    """What the forward pass leaves for the backward pass, by row. It has no rows when filtering."""

    alike: Ints  # the first of the rows just before it that had the same gains, or else itself
    means: Floats
    drifts: Floats
    values: Floats  # of the readings that were used
    used: Ints
    spent: Ints  # how many of them resolved an unknown direction
    # These are written only for a row that is the first of its like.
    states: Floats
    gaps: Floats  # infinite where the belief was forgotten
    kicks: Floats
    doubts: Floats
    sensors: Floats  # each a sensor row, then its variance
    steps: Floats  # each row's transition, or no rows if the gaps say what those are


@allocator
def new_work(model: Model, more: int, rows: int = 0) -> Work:
    """With room for `more` directions of noise than the model has, and for the gaps of `rows`."""
    n, m = model.generator.shape[1], model.channels.shape[1]
    height = 2 * n + 2 + model.control.shape[1]
    places = min(rows // 8, _MOST_CROSSED, _CROSSED_NUMBERS // (height * padded(n)))
    stacked = max(6 * n + more, NODES * (model.noise.shape[1] + more) + TERMS, m + more)
    arena = new_arena(2 * stacked + 16 * max(n, m) + 2 * model.control.shape[1] + 90, max(n, m))
    return Work(
        matrix(arena, HEAD + 2 * n, n),
        new_factor(arena, n),
        matrix(arena, 1, n)[0],
        matrix(arena, 1, n)[0],
        matrix(arena, 1, n)[0],
        matrix(arena, m, n),
        matrix(arena, n, m),
        matrix(arena, NORMALIZER + 1, m),
        matrix(arena, m, n),
        matrix(arena, n + 1, n),
        new_stepper(arena, n, model.control.shape[1]),
        new_evidence(arena, n + m, n),
        new_factor(arena, max(n, m)),
        new_scratch(arena, stacked, max(n, m)),
        np.empty((places, height, padded(n))),
        np.zeros(places),
    )


@allocator
def new_journal(rows: int, n: int, m: int, steps: int) -> Journal:
    return Journal(
        np.zeros(rows, np.int64),
        np.empty((rows, padded(n))),
        np.empty((rows, padded(n))),
        np.empty((rows, m)),
        np.zeros(rows, np.int64),
        np.zeros(rows, np.int64),
        np.empty((rows, HEAD + 2 * n, padded(n))),
        np.zeros(rows),
        np.empty((rows, padded(n))),
        np.empty((rows, padded(n))),
        np.empty((rows, m, padded(n) + 1)),
        np.zeros((steps, 2 * n + 2, padded(n))),
    )


@inline
def dynamics_of(model: Model, part: int) -> Dynamics:
    return Dynamics(
        model.generator[part],
        model.control[part],
        model.noise[part],
        model.series[part],
        model.nodes,
        model.span,
        model.ends,
        model.discrete,
        model.singular,
    )


@inline
def cross(gap: float, dynamics: Dynamics, work: Work, n: int) -> None:
    """Set the current transition. A clock's ticks make few different gaps, so they are kept."""
    current, place = work.stepper.current, -1
    if len(work.gaps):
        # Fibonacci hashing (Knuth, The Art of Computer Programming, §6.4).
        mixed = np.float64(gap).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
        place = np.int64(mixed).item() * len(work.gaps) >> 32
        if work.gaps[place] == gap:
            copy_transition(current, transition_in(work.crossed[place], n), n)
            return
    span_gap(work.stepper, dynamics, gap, work.scratch, n)
    if place >= 0:
        copy_transition(transition_in(work.crossed[place], n), current, n)
        work.gaps[place] = gap


@inline
def channel_count(model: Model, part: int) -> int:
    m = 0
    while m < model.channels.shape[1] and model.channels[part, m] >= 0:
        m += 1
    return m


@inline
def sensors_of(model: Model, part: int, work: Work, by_row: bool) -> Sensors:
    return Sensors(
        model.channels[part],
        work.observation if by_row else model.observation[part],
        work.transposed if by_row else model.observation_transposed[part],
        model.traits[part],
        model.correlation[part],
        model.gate,
        model.vague,
        model.watched,
    )


@inline
def record(belief: Belief, trace: Trace, t: int, at: int, repeat: bool, work: Work, n: int) -> None:
    """Write a part's belief, whose states start at `at`, into row t of a trace.

    `repeat` says that the covariance is that of the last call.
    """
    if len(trace.mean):
        if not repeat:
            variances(work.summary[n], belief.factor.directions, belief.factor.weights, n, n)
            for c in range(0, n, LANES):
                summed = load(work.summary, (n, c)) + load(work.margin, c)
                store(work.summary, (n, c), square_root(summed))
        copy_out(trace.mean[t], at, belief.mean, n)
        copy_out(trace.std[t], at, work.summary[n], n)
        blank_unknown(trace.mean[t], at, belief, n)
        blank_unknown(trace.std[t], at, belief, n)
    if len(trace.cov):
        if not repeat:
            multiply_out(work.summary, belief, n)
            for i in range(n):
                work.summary[i, i] += work.margin[i]
        for i in range(n):
            copy_out(trace.cov[t, at + i], at, work.summary[i], n)
