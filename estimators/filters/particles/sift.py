"""The bootstrap particle filter's pass over the rows (Gordon, Salmond and Smith, 1993).

Weights are kept as logarithms whose largest is zero. Every draw is keyed by the seed and the time
of its step, so a replay from any checkpoint gives the same result.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from estimators.arrays import Flags, Floats, Ints
from estimators.compiled import allocator, entry, inline, kernel
from estimators.elementary import log, sine, wrapped
from estimators.filters.marks import elapsed, input_at, mark, steps_between
from estimators.filters.nonlinear.equations import EXACT, LIKELIHOOD, OBSERVATION, OVERDUE
from estimators.filters.nonlinear.stepping import set_known
from estimators.filters.particles.cloud import (
    TILE,
    cholesky,
    clipped,
    covary,
    largest,
    resample,
    summarise,
    turned,
    weigh,
    whiten,
)
from estimators.filters.particles.paths import (
    Bench,
    Drive,
    move,
    new_bench,
    set_states,
)
from estimators.filters.particles.sensors import Sensing
from estimators.filters.particles.streams import keyed, roll, uniform
from estimators.filters.protocol import NEVER, TIME, Block, Trace
from estimators.formulas.interpreter import execute, fill, prime
from estimators.gaussian.rows import aligned
from estimators.lanes import (
    LANES,
    absolute,
    first_of,
    if_below,
    load,
    square_root,
    store,
    total,
    zeros,
)

# Places in a carry's tally: the log-likelihood, the weights' sum, and their effective count.
SCORE, MASS, EFFECTIVE, TALLY = 0, 1, 2, 8
# The streams of one time. Its rows' follow.
_MOVING, _RESAMPLING, _ROUGHENING, _SENSING = range(4)


class Cloud(NamedTuple):
    points: Floats
    logs: Floats
    tally: Floats
    held: Floats


class Plan(NamedTuple):
    count: int  # type: ignore[assignment]
    seed: int
    order: Ints  # of the states, with those that no noise reaches last
    stirred: int  # how many it does reach
    roughness: float  # the share of their spread by which the others are moved when resampled


class Room(NamedTuple):
    weights: Floats
    spare: Floats
    parents: Ints
    registers: Floats
    tile: Floats
    matrix: Floats
    vectors: Floats


@allocator
def _new_room(sensing: Sensing, width: int, n: int) -> Room:
    registers, size = aligned(len(sensing.program.start), TILE), max(n, len(sensing.stds))
    prime(sensing.program, registers)
    return Room(
        np.empty(width),
        np.empty(width),
        np.empty(width + 1, np.int64),
        registers,
        aligned(size + 2, TILE),
        np.empty((2, size, size)),
        np.empty((2, size)),
    )


@kernel
def _roughen(plan: Plan, drive: Drive, points: Floats, room: Room, key: int) -> None:
    """Part the copies that resampling made, in states that no noise would ever part.

    Each is drawn a little toward what the other states imply, and scattered by as much, which keeps
    the mean and covariance (Liu and West, 2001). The room has those from before resampling.
    """
    n, order, mean, tile = len(points), plan.order, room.vectors[0], room.tile
    root, kept = room.matrix[1], math.sqrt(1 - plan.roughness**2)
    for i in range(n):
        for j in range(n):
            root[i, j] = room.matrix[0, order[i], order[j]]
    cholesky(root, n)
    for first in range(0, points.shape[1], TILE):
        count = min(points.shape[1] - first, TILE)
        for c in range(0, count, LANES):
            for i in range(n):
                away = load(points, (order[i], first + c)) - mean[order[i]]
                store(tile, (i, c), turned(away) if drive.angles[order[i]] else away)
            whiten(tile, root, c, n)
        for k in range(plan.stirred, n):
            roll(tile[-2:], keyed(key, k), first, count)
            for c in range(0, count, LANES):
                radius = square_root(log(load(tile, (len(tile) - 2, c))) * -2.0)
                z = radius * sine(load(tile, (len(tile) - 1, c)) * math.tau, 0.0)
                shift = z * plan.roughness - load(tile, (k, c)) * (1 - kept)
                for i in range(k, n):
                    x = load(points, (order[i], first + c)) + shift * root[i, k]
                    store(
                        points,
                        (order[i], first + c),
                        clipped(x, drive.bounds[0, order[i]], drive.bounds[1, order[i]]),
                    )


@inline
def _reweigh(cloud: Cloud, room: Room) -> float:
    """Returns the logarithm of the weights' sum, as it was before the largest was made one."""
    top = largest(cloud.logs)
    cloud.tally[MASS], cloud.tally[EFFECTIVE] = weigh(room.weights, cloud.logs, cloud.logs, top)
    return top + math.log(cloud.tally[MASS])


@kernel
def _renew(plan: Plan, drive: Drive, cloud: Cloud, room: Room, key: int) -> None:
    mass, rough = cloud.tally[MASS], plan.stirred < len(cloud.points)
    if rough:
        covary(room.matrix[0], room.vectors[0], cloud.points, room.weights, drive.angles)
    start = first_of(uniform(key, _RESAMPLING))
    resample(cloud.points, room.weights, mass, plan.count, start, room.parents, room.spare)
    for k in range(plan.count):
        cloud.logs[k], room.weights[k] = 0.0, 1.0
    cloud.tally[MASS] = cloud.tally[EFFECTIVE] = plan.count
    if rough:
        _roughen(plan, drive, cloud.points, room, keyed(key, _ROUGHENING))


@inline
def _survives(cloud: Cloud, room: Room, fault: Ints) -> bool:
    """After points have left a formula's domain, whether most of the weight is still there."""
    before = cloud.tally[MASS]
    if not _reweigh(cloud, room) > math.log(before / 2):
        return False
    fault[0] = 0
    return True


@kernel
def _predict(
    plan: Plan,
    drive: Drive,
    bench: Bench,
    cloud: Cloud,
    room: Room,
    block: Block,
    t: int,
    before: int,
) -> bool:
    now, held = block.times[t], cloud.held
    steps = steps_between(block, before, now) if drive.discrete else int(before != NEVER)
    if drive.discrete and steps > 1:
        bench.patience[0] -= steps * drive.cost * plan.count
        if bench.patience[0] < 0:
            bench.fault[0] = OVERDUE
            return False
    for left in range(steps - 1, -1, -1):
        time = now - left * block.step
        key, gap = keyed(plan.seed, time), elapsed(before, now) / drive.unit / steps
        if 2 * cloud.tally[EFFECTIVE] < plan.count:
            _renew(plan, drive, cloud, room, key)
        for j in range(len(held) if drive.discrete and not left else 0):
            held[j] = input_at(block, t, j, held[j])
        if not move(
            drive,
            bench,
            cloud.points,
            cloud.logs,
            held,
            keyed(key, _MOVING),
            time / drive.unit,
            gap,
        ):
            return False
        if bench.fault[0] and not _survives(cloud, room, bench.fault):
            return False
    for j in range(len(held)):
        held[j] = input_at(block, t, j, held[j])
    return True


@inline
def _set_noise(sensing: Sensing, block: Block, t: int, room: Room, own: int) -> float:
    """Note row t's accuracies, and factor the noise of the readings that it alone describes.

    Returns the logarithm of that noise's peak density.
    """
    m, stds, used, root = len(sensing.stds), room.vectors[0], room.vectors[1], room.matrix[0]
    for j in range(m):
        given = len(block.stds) and not math.isnan(block.stds[t, j])
        stds[j] = block.stds[t, j] if given else sensing.stds[j]
        used[j] = stds[j] > 0 and not (sensing.stated[j] or math.isnan(block.values[t, j]))
        fill(room.registers[own + j], block.values[t, j], TILE)
        fill(room.registers[own + m + j], stds[j], TILE)
        for k in range(j + 1):
            root[j, k] = sensing.correlation[j, k] * stds[j] * stds[k] if used[j] * used[k] else 0.0
    cholesky(root, m)
    peak = 0.0
    for j in range(m):
        peak -= math.log(root[j, j] * math.sqrt(math.tau)) if root[j, j] > 0 else 0.0
    return peak


@kernel
def _lose(
    room: Room, values: Floats, first: int, count: int, fault: Ints, kind: int, j: int
) -> None:
    """Take the weight from points at which a formula has no value."""
    for k in range(count):
        if not (values[k] if kind == LIKELIHOOD else abs(values[k])) < math.inf:
            room.spare[first + k] = math.nan
            if room.weights[first + k] > 0:
                fault[0], fault[2] = kind, j


@kernel
def _sense(
    sensing: Sensing,
    cloud: Cloud,
    room: Room,
    readings: Floats,
    values: Floats,
    own: int,
    key: int,
    fault: Ints,
) -> None:
    """Leave each point's readings in `readings`, and its log-likelihood in the room's spare row."""
    R, program, m, used = room.registers, sensing.program, len(values), room.vectors[1]
    for first in range(0, len(cloud.logs), TILE):
        count = min(len(cloud.logs) - first, TILE)
        set_states(R, cloud.points, first, count)
        roll(R[own + 2 * m : own + 2 * m + sensing.uniforms], key, first, count)
        execute(program.code, program.tables, R, count)
        odd = zeros()
        for c in range(0, count, LANES):
            score = zeros()
            for j in range(m):
                reading = load(R, (program.outputs[j], c))
                store(readings, (j, first + c), reading)
                miss = reading - values[j] if used[j] else zeros()
                store(room.tile, (j, c), turned(miss) if sensing.angles[j] else miss)
                odd = odd + if_below(absolute(miss), math.inf, 0.0, 1.0)
                if not (used[j] or math.isnan(values[j])):
                    score = score + load(R, (program.outputs[m + j], c))
            whiten(room.tile, room.matrix[0], c, m)
            for j in range(m):
                score = score - load(room.tile, (j, c)) * load(room.tile, (j, c)) * 0.5
            store(room.spare, first + c, score)
            odd = odd + if_below(score, math.inf, 0.0, 1.0)
        for j in range(m if total(odd) else 0):
            if not math.isnan(values[j]):
                place, kind = (j, OBSERVATION) if used[j] else (m + j, LIKELIHOOD)
                _lose(room, R[program.outputs[place]], first, count, fault, kind, j)


@inline
def _flagged(
    sensing: Sensing, room: Room, readings: Floats, values: Floats, trace: Trace, t: int
) -> bool:
    """Compare the readings with what the sample expected."""
    flagged = False
    for j in range(len(values)):
        if len(trace.expected) or not math.isnan(values[j]):
            mean, variance = summarise(readings[j], room.weights, sensing.angles[j])
            if sensing.angles[j] and not math.isnan(values[j]):
                mean = values[j] - wrapped(values[j] - mean)
            variance += room.vectors[0, j] ** 2
            flagged |= (values[j] - mean) ** 2 > sensing.gate * variance
            if len(trace.expected):
                trace.expected[t, j], trace.expected_std[t, j] = mean, math.sqrt(variance)
    return flagged


@inline
def _update(cloud: Cloud, room: Room, peak: float) -> bool:
    """Weigh the points by the row's likelihood, unless it is zero for them all."""
    for c in range(0, len(cloud.logs), LANES):
        score = load(room.spare, c)
        store(room.spare, c, if_below(score, math.inf, load(cloud.logs, c) + score, -math.inf))
    top, before = largest(room.spare), cloud.tally[MASS]
    if top == -math.inf:
        return False
    cloud.tally[MASS], cloud.tally[EFFECTIVE] = weigh(room.weights, cloud.logs, room.spare, top)
    cloud.tally[SCORE] += peak + top + math.log(cloud.tally[MASS] / before)
    return True


@inline
def _mostly_lost(room: Room, mass: float) -> bool:
    for k in range(len(room.weights)):
        mass -= 2 * room.weights[k] if math.isnan(room.spare[k]) else 0.0
    return mass <= 0


@kernel
def _filter(
    plan: Plan,
    drive: Drive,
    sensing: Sensing,
    bench: Bench,
    cloud: Cloud,
    room: Room,
    readings: Floats,
    before: int,
    block: Block,
    trace: Trace,
) -> bool:
    fault, n, gap, turn = bench.fault, len(cloud.points), 0.0, 0
    _reweigh(cloud, room)
    for t in range(len(block.times)):
        fault[1], now, values, measured = t, block.times[t], block.values[t], False
        if now != before:
            if not _predict(plan, drive, bench, cloud, room, block, t, before):
                return False
            gap, turn, before = elapsed(before, now) / drive.unit, 0, now
        own = set_known(room.registers, cloud.held, now / drive.unit, gap, n)
        peak = _set_noise(sensing, block, t, room, own)
        for j in range(len(values)):
            if not math.isnan(values[j]):
                measured = True
                if room.matrix[0, j, j] == 0 and (room.vectors[1, j] or not sensing.dense[j]):
                    fault[0], fault[2] = EXACT, j
                    return False
        if measured or len(trace.expected):
            key = keyed(keyed(plan.seed, now), _SENSING + turn)
            _sense(sensing, cloud, room, readings, values, own, key, fault)
            if fault[0] and _mostly_lost(room, cloud.tally[MASS]):
                return False
            trace.outlier[t], fault[0] = _flagged(sensing, room, readings, values, trace, t), 0
        if measured:
            trace.outlier[t] |= not _update(cloud, room, peak)
            turn += 1
        for i in range(n if len(trace.mean) else 0):
            trace.mean[t, i], variance = summarise(cloud.points[i], room.weights, drive.angles[i])
            trace.std[t, i], trace.extra[t, 0] = math.sqrt(variance), cloud.tally[EFFECTIVE]
        if len(trace.cov):
            covary(trace.cov[t], trace.mean[t], cloud.points, room.weights, drive.angles)
    return True


@entry
def sift(
    model: tuple[tuple[Any, ...], ...],
    marks: Ints,
    cloud: Cloud,
    rows: tuple[Any, ...],
    outputs: tuple[Any, ...],
    readings: Floats,
    fault: Ints,
) -> bool:
    """Advance a cloud in place. Says whether all went well, or else fills in the fault.

    `readings` is left with each point's for the last row, without additive noise.
    """
    plan, drive, sensing = Plan(*model[0]), Drive(*model[1]), Sensing(*model[2])
    block, (n, width) = Block(*rows), cloud.points.shape
    bench, room = new_bench(drive, fault, block.patience), _new_room(sensing, width, n)
    done = _filter(
        plan, drive, sensing, bench, cloud, room, readings, marks[TIME], block, Trace(*outputs)
    )
    mark(marks, block)
    return done


@entry
def describe(points: Floats, weights: Floats, angles: Flags) -> tuple[Floats, Floats]:
    """The mean and covariance."""
    mean, cov = np.empty(len(points)), np.empty((len(points), len(points)))
    covary(cov, mean, points, weights, angles)
    return mean, cov
