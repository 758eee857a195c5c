"""One row's readings: their noise, and how they compare with the prediction."""

import math

import numpy as np

from estimators.arrays import Floats
from estimators.compiled import inline, kernel
from estimators.filters.kalman.layout import (
    ERROR,
    EXPECTED,
    NOISE,
    READING,
    SHARE,
    SPREAD,
    STD,
    SURPRISE,
    Sensors,
    Work,
)
from estimators.filters.kalman.outliers import DOUBT
from estimators.filters.protocol import Block, Trace
from estimators.gaussian.belief import (
    UNSCORED,
    Belief,
    rank,
    sees_unknown,
    variance_along,
)
from estimators.gaussian.factor import (
    TINY,
    Factor,
    Scratch,
    transform,
    triangularize_singular,
    variances,
)
from estimators.gaussian.rows import clear, copy, dot, magnitude

LOG_TWO_PI = math.log(2 * math.pi)
# An exact reading agrees with an exact belief if they differ by less than this share.
AGREEMENT = 1e-9


@inline
def _sensor_variance(sensors: Sensors, block: Block, t: int, j: int) -> float:
    std = sensors.traits[STD, j]
    if len(block.stds) and not math.isnan(block.stds[t, sensors.channels[j]]):
        std = block.stds[t, sensors.channels[j]]
    return 0.0 if std * std <= TINY else float(std * std)


@inline
def take(sensors: Sensors, block: Block, t: int, work: Work, n: int, m: int) -> bool:
    """Note row t's readings and their noise, and say if they came as the last row's did."""
    alike = not len(block.observations)
    if not alike:
        for i in range(n):
            work.observation[0, i] = work.transposed[i, 0] = block.observations[t, i]
    for j in range(m):
        y, r = block.values[t, sensors.channels[j]], _sensor_variance(sensors, block, t, j)
        if math.isnan(y) or math.isnan(r):
            r = -1.0
        alike &= r == work.by_channel[NOISE, j]
        work.by_channel[READING, j], work.by_channel[NOISE, j] = y, r
    return alike


@inline
def gather(sensors: Sensors, work: Work, n: int, m: int) -> int:
    """Collect the readings that are to be used, and count them.

    The last channel goes first, so that `decorrelate` conditions each on the channels before it.
    """
    count = 0
    for j in range(m - 1, -1, -1):
        r = work.by_channel[NOISE, j]
        if r >= 0:
            copy(work.evidence.sensors[count], sensors.observation[j], n)
            work.evidence.values[count] = work.by_channel[READING, j]
            work.evidence.variances[count] = r
            count += 1
    return count


@kernel
def factor_noise(
    out: Factor, correlation: Floats, noise: Floats, more: Floats, scratch: Scratch, m: int
) -> None:
    """Factor the noise of the readings present, with `more` directions of unit weight.

    A row's own accuracy keeps the correlation.
    """
    own = len(correlation)
    for k in range(own + len(more)):
        clear(scratch.stack[k], m)
        scratch.weights[k] = 1.0
    count = 0
    for j in range(m - 1, -1, -1):
        if noise[j] >= 0:
            for k in range(own):
                scratch.stack[k, count] = correlation[k, j] * math.sqrt(noise[j])
            scratch.floor[count] = noise[j]
            for k in range(len(more)):
                scratch.stack[own + k, count] = more[k, j]
                scratch.floor[count] += more[k, j] ** 2
            count += 1
    triangularize_singular(out, scratch, own + len(more), count)


@inline
def score(
    belief: Belief,
    memory: Floats,
    sensors: Sensors,
    block: Block,
    t: int,
    trace: Trace,
    work: Work,
    n: int,
    m: int,
) -> bool:
    """Compare row t with the prediction, on the original channels and before any update.

    Says whether a reading is flagged.
    """
    by_channel, flagged = work.by_channel, False
    for j in range(m):
        channel, h = sensors.channels[j], sensors.observation[j]
        expected, spread = by_channel[EXPECTED, j], by_channel[SPREAD, j]
        r = _sensor_variance(sensors, block, t, j)
        unscored = sensors.traits[SHARE, j] == 0 or (
            belief.tally[UNSCORED] > 0 and not math.isnan(by_channel[READING, j])
        )
        if unscored or (rank(belief) > 0 and sees_unknown(belief, h, n)):
            expected = spread = np.nan
        e, s = by_channel[READING, j] - expected, spread + r
        if sensors.watched:
            by_channel[ERROR, j], by_channel[SURPRISE, j] = e, e * e / s if s > 0 else np.nan
            flagged |= by_channel[SURPRISE, j] > sensors.gate
        else:
            flagged |= e * e > sensors.gate * s > 0
        if len(trace.expected):
            if len(block.imagined) and block.imagined[t]:
                for i in range(n):
                    spread += memory[DOUBT, i] * h[i] * h[i]
            trace.expected[t, channel] = expected
            trace.expected_std[t, channel] = math.sqrt(spread + r)
            if trace.extra.shape[1]:
                trace.extra[t, channel] = math.sqrt(spread)
    return flagged


@kernel
def charge_flagged(scores: Floats, by_channel: Floats, gate: float, m: int) -> None:
    """A flagged reading is scored by a tail that falls as 1/|e| from the gate.

    That leaves the noise no reason to grow for it, and none to shrink until all are flagged.
    """
    for j in range(m):
        if by_channel[SURPRISE, j] > gate:
            size = 2 * math.log(
                max(abs(by_channel[ERROR, j]), math.sqrt(gate * by_channel[NOISE, j]))
            )
            scores[j, 0], scores[j, 1] = math.inf, LOG_TWO_PI + size + gate - math.log(gate)


@inline
def spread_of(belief: Belief, sensors: Sensors, work: Work, n: int, m: int) -> None:
    """Work out the predicted variance of what each channel measures."""
    transform(work.scratch.stack, belief.factor.directions, sensors.transposed, n, m)
    variances(work.by_channel[SPREAD], work.scratch.stack, belief.factor.weights, n, m)
    for j in range(m):
        if work.by_channel[NOISE, j] == 0:
            h = sensors.observation[j]
            work.by_channel[SPREAD, j] = variance_along(belief, h, work.scratch, n)


@kernel
def contradicts(h: Floats, y: float, mean: Floats, sensors: Sensors, row: Floats, n: int) -> bool:
    size = abs(y) + magnitude(h, mean, n)
    if len(sensors.correlation):
        # Then y is a difference of readings, and has their rounding error.
        for channel in sensors.channels:
            if channel >= 0 and abs(row[channel]) > size:
                size = abs(row[channel])
    return abs(y - dot(h, mean, n)) > AGREEMENT * size
