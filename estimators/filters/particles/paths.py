"""Moving points through a model's dynamics. One that leaves a formula's domain loses its weight.

In continuous time, the noise over a step is its best straight line: two Legendre terms, which are
exact for a position that integrates it. The equation is then an ordinary one, and Dormand and
Prince's pair controls its error. The noise's size is taken at the step's start, as Itô's is.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from estimators.arrays import Flags, Floats, Ints
from estimators.compiled import allocator, entry, inline, kernel
from estimators.filters.nonlinear.equations import DYNAMICS, OVERDUE, RUNAWAY, VAST
from estimators.filters.nonlinear.stepping import overdue, set_known
from estimators.filters.particles.cloud import TILE, clipped, turned
from estimators.filters.particles.streams import keyed, roll
from estimators.formulas.interpreter import Program, execute, fill, prime
from estimators.formulas.timetable import next_turn
from estimators.gaussian.rows import aligned
from estimators.lanes import (
    LANES,
    absolute,
    greatest,
    if_below,
    if_equal,
    load,
    store,
    total,
    zeros,
)

# Journal of Computational and Applied Mathematics 6 (1980). The last stage is the step's end.
_TIMES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
_STAGES = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    ]
)
_ERROR = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])
# Shares of the points' spread: the mean error in a step, the same where some point is always at a
# corner, and what a change in the noise's size may do.
_TOLERANCE, _CORNERED, _NOISE = 1e-4, 2e-3, 0.02
# Shares of the longest step: that at which a point is given up, and one that is taken regardless.
_LOST, _SHORT = 1e-3, 1e-9
_UNTRIED = 1e-9  # the share of the gap that stands for the longest step at first
_GROWTH = 2.618


class Drive(NamedTuple):
    """The programs' own variables are uniform numbers."""

    motion: Program  # the next states, or the rates without noise
    shake: Program  # in continuous time, the noise's rates for unit white noise
    timetable: Program
    uniforms: int
    bounds: Floats
    angles: Flags
    discrete: bool
    timed: bool
    cornered: bool
    steady: bool  # the noise's size does not change
    unit: float  # nanoseconds in one of `t` and `dt`
    cost: float  # seconds for a step of one point


class Bench(NamedTuple):
    motion: Floats
    shake: Floats
    clocks: Floats
    rates: Floats  # by stage, and then the noise's two terms
    alive: Floats  # the weights of a tile, as ones and zeros
    fault: Ints
    patience: Floats


@allocator
def new_bench(drive: Drive, fault: Ints, patience: float) -> Bench:
    motion, shake = aligned(len(drive.motion.start), TILE), aligned(len(drive.shake.start), TILE)
    prime(drive.motion, motion)
    prime(drive.shake, shake)
    n, stages = len(drive.angles), 0 if drive.discrete else 9
    rates = aligned(stages * n, TILE).reshape((stages, n, TILE))
    clocks = aligned(len(drive.timetable.start) + 1, LANES)
    prime(drive.timetable, clocks)
    return Bench(motion, shake, clocks, rates, np.zeros(TILE), fault, np.full(1, patience))


@inline
def set_states(R: Floats, points: Floats, first: int, count: int) -> None:
    for i in range(len(points)):
        for c in range(0, count, LANES):
            store(R, (i, c), load(points, (i, first + c)))


@kernel
def _land(
    drive: Drive,
    values: Floats,
    i: int,
    points: Floats,
    logs: Floats,
    first: int,
    count: int,
    fault: Ints,
) -> None:
    """Make these the points' values of state i."""
    low, high, lost = drive.bounds[0, i], drive.bounds[1, i], zeros()
    for c in range(0, count, LANES):
        x = clipped(load(values, c), low, high)
        size = absolute(x)
        lost = lost + if_below(size, VAST, 0.0, 1.0)
        x = turned(x) if drive.angles[i] else x
        store(points, (i, first + c), if_below(size, VAST, x, load(points, (i, first + c))))
    for k in range(count if total(lost) else 0):
        if not abs(min(max(values[k], low), high)) < VAST or math.isnan(values[k]):
            if logs[first + k] > -math.inf:
                fault[0], fault[2] = DYNAMICS if math.isnan(values[k]) else RUNAWAY, i
            logs[first + k] = -math.inf


@inline
def _shaken(drive: Drive, bench: Bench, out: Floats, count: int) -> None:
    execute(drive.shake.code, drive.shake.tables, bench.shake, count)
    for i in range(len(out)):
        for c in range(0, count, LANES):
            store(out, (i, c), load(bench.shake, (drive.shake.outputs[i], c)))


@kernel
def _attempt(
    drive: Drive,
    bench: Bench,
    points: Floats,
    first: int,
    count: int,
    clock: int,
    time: float,
    until: float,
    h: float,
) -> None:
    """Work out each stage's rates, and leave the step's end in the registers of the states."""
    R, rates, motion = bench.motion, bench.rates, drive.motion
    for stage in range(7):
        for i in range(len(points)):
            for c in range(0, count, LANES):
                rate = zeros()
                for k in range(stage):
                    rate = rate + load(rates, (k, i, c)) * _STAGES[stage, k]
                x = load(points, (i, first + c)) + rate * h
                store(R, (i, c), clipped(x, drive.bounds[0, i], drive.bounds[1, i]))
        fill(R[clock], min(time + _TIMES[stage] * h, until), count)
        execute(motion.code, motion.tables, R, count)
        level, tilt = 1 / math.sqrt(h), (2 * _TIMES[stage] - 1) * math.sqrt(3 / h)
        for i in range(len(points)):
            for c in range(0, count, LANES):
                noise = load(rates, (7, i, c)) * level + load(rates, (8, i, c)) * tilt
                store(rates, (stage, i, c), load(R, (motion.outputs[i], c)) + noise)


@kernel
def _error(
    drive: Drive, bench: Bench, points: Floats, first: int, count: int, h: float
) -> tuple[float, bool]:
    """The error over what is allowed, and whether a living point has none to tell."""
    R, rates, alive, worst, lost = bench.motion, bench.rates, bench.alive[:count], 0.0, zeros()
    usual = _CORNERED if drive.cornered else _TOLERANCE
    for i in range(len(points)):
        sums = squares = errors = peaks = moves = changes = many = zeros()
        centre = points[i, first + np.argmax(alive)]
        for c in range(0, count, LANES):
            error, x = zeros(), load(R, (i, c))
            for k in range(7):
                error = error + load(rates, (k, i, c)) * _ERROR[k]
            error, living = absolute(error * h), load(alive, c)
            sound = if_below(error + absolute(x), VAST, living, 0.0)
            lost, many = lost + living - sound, many + sound
            d = if_equal(sound, 0.0, 0.0, x - centre)
            move = if_equal(sound, 0.0, 0.0, absolute(x - load(points, (i, first + c))))
            sums, squares, moves = sums + d, squares + d * d, moves + move
            error = if_equal(sound, 0.0, 0.0, error)
            errors, peaks = errors + error, if_below(peaks, error, error, peaks)
            if not drive.steady:
                change = load(bench.shake, (drive.shake.outputs[i], c)) - load(rates, (8, i, c))
                changes = changes + if_below(absolute(change), sound * VAST, change * change, 0.0)
        size = max(total(many), 1.0)
        width = math.sqrt(max(total(squares) / size - (total(sums) / size) ** 2, 0.0))
        width = max(width, 1e-2 * total(moves) / size, 1e-11 * abs(centre), 1e-300)
        noise = math.sqrt(h * total(changes) / size) / (_NOISE * width)
        worst = max(
            worst,
            total(errors) / size / (usual * width),
            greatest(peaks) / (30 * usual * width),
            noise**5,
        )
    return worst, total(lost) > 0


@kernel
def _flow(
    drive: Drive,
    bench: Bench,
    points: Floats,
    logs: Floats,
    first: int,
    count: int,
    own: int,
    key: int,
    start: float,
    gap: float,
    h: float,
) -> float:
    """Take a tile across a gap, trying a step of h first. Returns a good first step, or zero."""
    done, steps, good, longest, work = 0.0, 0, h, _UNTRIED * gap, 0.0
    until = end = 0.0
    # The other tiles will take about as long as this one.
    tiles = (points.shape[1] - first) / count
    while done < gap:
        if done == end:
            until, end = next_turn(drive.timetable, bench.clocks, own - 2, start, done, gap)
        wanted, final = h, 1.1 * h > end - done
        h, time = end - done if final else h, start + done
        bench.patience[0] -= drive.cost * count
        work += drive.cost * count
        if overdue(bench.patience[0] / tiles, work, done, gap):
            return 0.0
        for k in range(count):
            bench.alive[k] = logs[first + k] > -math.inf
        set_states(bench.shake, points, first, count)
        fill(bench.shake[own - 2], time, count)
        for term in range(2):
            roll(
                bench.shake[own : own + drive.uniforms], keyed(key, 2 * steps + term), first, count
            )
            _shaken(drive, bench, bench.rates[7 + term], count)
        _attempt(drive, bench, points, first, count, own - 2, time, until, h)
        if not drive.steady:
            set_states(bench.shake, bench.motion[: len(points)], 0, count)
            fill(bench.shake[own - 2], min(time + h, until), count)
            execute(drive.shake.code, drive.shake.tables, bench.shake, count)
        error, lost = _error(drive, bench, points, first, count, h)
        if (lost and h > _LOST * longest) or (error > 1 and h > _SHORT * longest):
            h *= 0.2 if lost else max(0.85 * error**-0.2, 0.1)
            continue
        for i in range(len(points)):
            for k in range(count if lost else 0):
                if not math.isfinite(bench.rates[6, i, k]):
                    bench.motion[i, k] = bench.rates[6, i, k]
            _land(drive, bench.motion[i], i, points, logs, first, count, bench.fault)
        good = good if steps else min(wanted * _GROWTH, good)
        done, steps, longest = end if final else done + h, steps + 1, max(longest, h)
        h *= min(0.85 * error**-0.2, _GROWTH) if error <= 1 else _GROWTH
        h = max(h, wanted) if final else h
    return good


@kernel
def move(
    drive: Drive,
    bench: Bench,
    points: Floats,
    logs: Floats,
    held: Floats,
    key: int,
    time: float,
    gap: float,
) -> bool:
    """One step to `time`, or the flow over the gap before it. False if the time is up."""
    n, width = points.shape
    own, h = set_known(bench.motion, held, time, gap, n), gap / _GROWTH if drive.timed else gap
    if not drive.discrete:
        set_known(bench.shake, held, time, gap, n)
        set_known(bench.clocks, held, time, gap, n)
    for first in range(0, width, TILE):
        count, motion = min(width - first, TILE), drive.motion
        if drive.discrete:
            set_states(bench.motion, points, first, count)
            roll(bench.motion[own : own + drive.uniforms], key, first, count)
            execute(motion.code, motion.tables, bench.motion, count)
            for i in range(n):
                _land(
                    drive,
                    bench.motion[motion.outputs[i]],
                    i,
                    points,
                    logs,
                    first,
                    count,
                    bench.fault,
                )
            continue
        h = _flow(drive, bench, points, logs, first, count, own, key, time - gap, gap, h)
        if h == 0:
            bench.fault[0] = OVERDUE
            return False
    return True


@entry
def wander(
    fields: tuple[Any, ...],
    points: Floats,
    logs: Floats,
    held: Floats,
    key: int,
    times: Floats,
    gap: float,
    patience: float,
    fault: Ints,
) -> bool:
    """Move points to each of some times in turn."""
    drive = Drive(*fields)
    bench = new_bench(drive, fault, patience)
    for step in range(len(times)):
        if not move(drive, bench, points, logs, held, keyed(key, step), times[step], gap):
            return False
    return True
