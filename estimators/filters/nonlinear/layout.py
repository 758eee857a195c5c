"""The arrays that the nonlinear pass reads and writes, beside those of the Kalman filter."""

from typing import NamedTuple

import numpy as np

from estimators.arrays import Flags, Floats, Ints
from estimators.compiled import allocator, inline
from estimators.filters.nonlinear.equations import VAST
from estimators.filters.nonlinear.linearise import Function, Local, lanes_of
from estimators.formulas.interpreter import Program, prime
from estimators.gaussian.belief import HEAD, Belief
from estimators.gaussian.factor import Factor, new_factor
from estimators.gaussian.rows import Arena, matrix, new_arena
from estimators.gaussian.transition import TERMS, Stepper, new_stepper
from estimators.lanes import LANES


class Curves(NamedTuple):
    stds: Floats  # of the noises, by part
    bounds: Floats
    angles: Flags
    angle_channels: Flags
    nodes: Floats  # of the integrator's quadrature
    unit: float  # nanoseconds in one of `t` and `dt`
    step_cost: float  # seconds
    confined: bool  # some state has a bound, or is an angle
    timed: bool  # the dynamics depend on `t`
    cornered: bool
    timetable: Program


class Field(NamedTuple):
    """The dynamics near a point."""

    point: Floats
    local: Local


class Room(NamedTuple):
    moving: Floats  # the dynamics' registers
    sensing: Floats  # the observation's
    clocks: Floats  # the timetable's
    own: Factor  # a discrete step's additive noise
    reading: Floats  # directions, by channel
    vectors: Floats
    fields: Floats  # three of them
    trial: Floats  # a belief
    origin: Floats  # the mean before a row
    series: Floats
    change: Floats
    system: Floats
    stepper: Stepper
    fault: Ints
    patience: Floats  # the seconds that are left


@inline
def directions_of(function: Function, n: int) -> int:
    return 2 * len(function.noises) + n


@inline
def _field_rows(dynamics: Function, noise: int, n: int) -> int:
    return 2 + n + directions_of(dynamics, n) + noise


@allocator
def _stacked(arena: Arena, count: int, rows: int, n: int) -> Floats:
    return matrix(arena, count * rows, n).reshape((count, rows, -1))


@allocator
def new_room(
    curves: Curves,
    dynamics: Function,
    sensors: Function,
    noise: int,
    discrete: bool,
    fault: Ints,
    n: int,
) -> Room:
    """`noise` is how many directions the additive process noise has."""
    m, terms = len(sensors.leaps), 1 if discrete else TERMS
    rows, seen = _field_rows(dynamics, noise, n), directions_of(sensors, n)
    arena = new_arena(3 * rows + seen + (terms + 10) * n + 24, max(n, m))
    lanes = lanes_of(dynamics, n), lanes_of(sensors, n)
    registers = new_arena(len(dynamics.start) + len(sensors.start), max(lanes))
    clocks = np.empty((len(curves.timetable.start) + 1, LANES))
    prime(curves.timetable, clocks)
    return Room(
        matrix(registers, len(dynamics.start), lanes[0]),
        matrix(registers, len(sensors.start), lanes[1]),
        clocks,
        new_factor(arena, n),
        matrix(arena, seen, m),
        matrix(arena, 6, n),
        _stacked(arena, 3, rows, n),
        matrix(arena, HEAD + n, n),
        matrix(arena, 1, n)[0],
        _stacked(arena, terms, n, n),
        matrix(arena, n, n),
        matrix(arena, n, n),
        new_stepper(arena, n, 1),
        fault,
        np.zeros(1),
    )


@inline
def field_in(rows: Floats, n: int) -> Field:
    return Field(rows[0], Local(rows[1], rows[2 : 2 + n], rows[2 + n :]))


@inline
def stop(room: Room, kind: int, place: int) -> bool:
    room.fault[0], room.fault[2] = kind, place
    return False


@inline
def runaway(belief: Belief, n: int) -> int:
    """A state that has outgrown floating point, or −1."""
    for i in range(n - 1, -1, -1):
        if not (abs(belief.mean[i]) < VAST and belief.factor.weights[i] < VAST * VAST):
            return i
    return -1
