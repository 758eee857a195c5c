"""The Kalman filter's pass over the rows, for one part of a model.

With even gaps and the same sensors, the covariance converges. A step that moves it by no more
than rounding error is made to leave it unchanged, so the next step like it would repeat the same
arithmetic, and reuses the gains instead. The rule looks at one step only, so results do not
depend on how rows are split into blocks, down to the last bit.
"""

import math

import numpy as np

from estimators.arrays import Floats
from estimators.compiled import inline, kernel
from estimators.filters.kalman.layout import (
    EXPECTED,
    NOISE,
    NORMALIZER,
    PRECISION,
    SPREAD,
    Journal,
    Model,
    Sensors,
    Work,
    dynamics_of,
    record,
    sensors_of,
)
from estimators.filters.protocol import NEVER, Block, Trace
from estimators.gaussian.belief import (
    HEAD,
    LIKELIHOOD,
    Belief,
    absorb,
    belief_in,
    extent,
    forget,
    predict_covariance,
    predict_mean,
    rank,
    sees_unknown,
    update,
    update_unknown,
    variance_along,
)
from estimators.gaussian.evidence import decorrelate
from estimators.gaussian.factor import (
    TINY,
    Factor,
    Scratch,
    copy_factor,
    same_to_rounding,
    transform,
    triangularize_singular,
    variances,
)
from estimators.gaussian.rows import add, clear, combine, copy, copy_rows, dot, magnitude
from estimators.gaussian.transition import Dynamics, span_gap

LOG_TWO_PI = math.log(2 * math.pi)
# An exact reading agrees with an exact belief if they differ by less than this share.
AGREEMENT = 1e-9
VAST = 1e250


@inline
def _gap(model: Model, block: Block, before: int, now: int) -> float:
    if before == NEVER:
        return 1.0 if model.discrete else 0.0
    if now == before:
        return 0.0
    elapsed = float(np.uint64(now - before))
    if not model.discrete:
        return elapsed / model.time_unit
    return 1.0 if block.step == 0 else float(np.rint(elapsed / block.step))


@kernel
def _drive(
    drift: Floats, held: Floats, block: Block, t: int, dynamics: Dynamics, control: Floats, n: int
) -> None:
    """Set what the inputs add over the gap before row t, and hold those given at its time."""
    clear(drift, n)
    for j in range(len(held)):
        before = held[j]
        row = t
        while row < len(block.times) and block.times[row] == block.times[t]:
            if not math.isnan(block.inputs[row, j]):
                held[j] = block.inputs[row, j]
            row += 1
        add(drift, control[j], before, n)
        if dynamics.discrete:
            # The new input drives only the last step of the gap.
            add(drift, dynamics.control[j], -before, n)
            add(drift, dynamics.control[j], held[j], n)


@inline
def _sensor_variance(sensors: Sensors, block: Block, t: int, j: int) -> float:
    std = sensors.std[j]
    if len(block.stds) and not math.isnan(block.stds[t, sensors.channels[j]]):
        std = block.stds[t, sensors.channels[j]]
    return float(std * std) if std * std > TINY else 0.0


@inline
def _gather(sensors: Sensors, block: Block, t: int, work: Work, n: int, m: int) -> tuple[int, bool]:
    """Collect row t's readings, count them, and say if they came as the last row's did.

    The last channel goes first, so that `decorrelate` conditions each on the channels before it.
    """
    count, alike = 0, True
    for j in range(m - 1, -1, -1):
        y, r = block.values[t, sensors.channels[j]], -1.0
        if not math.isnan(y):
            r = _sensor_variance(sensors, block, t, j)
            copy(work.evidence.sensors[count], sensors.observation[j], n)
            work.evidence.values[count], work.evidence.variances[count] = y, r
            count += 1
        alike &= r == work.by_channel[NOISE, j]
        work.by_channel[NOISE, j] = r
    return count, alike


@kernel
def _factor_noise(
    out: Factor, correlation: Floats, noise: Floats, scratch: Scratch, m: int
) -> None:
    """Factor the noise of the readings present. A row's own accuracy keeps the correlation."""
    for k in range(len(correlation)):
        clear(scratch.stack[k], m)
        scratch.weights[k] = 1.0
    count = 0
    for j in range(m - 1, -1, -1):
        if noise[j] >= 0:
            for k in range(len(correlation)):
                scratch.stack[k, count] = correlation[k, j] * math.sqrt(noise[j])
            scratch.floor[count] = noise[j]
            count += 1
    triangularize_singular(out, scratch, len(correlation), count)


@inline
def _score(
    belief: Belief, sensors: Sensors, block: Block, t: int, trace: Trace, work: Work, n: int, m: int
) -> None:
    """Compare row t with the prediction, on the original channels and before any update."""
    combine(work.by_channel[EXPECTED], belief.mean, sensors.transposed, n, m)
    for j in range(m):
        channel, h = sensors.channels[j], sensors.observation[j]
        expected = work.by_channel[EXPECTED, j]
        s = work.by_channel[SPREAD, j] + _sensor_variance(sensors, block, t, j)
        if rank(belief) > 0 and sees_unknown(belief, h, n):
            expected = s = np.nan
        if len(trace.expected):
            trace.expected[t, channel] = expected
            trace.expected_std[t, channel] = math.sqrt(s)
        if (block.values[t, channel] - expected) ** 2 > sensors.outlier_z**2 * s and s > 0:
            trace.outlier[t] = True


@inline
def _spread(belief: Belief, sensors: Sensors, work: Work, n: int, m: int) -> None:
    """Work out the predicted variance of what each channel measures."""
    transform(work.scratch.stack, belief.factor.directions, sensors.transposed, n, m)
    variances(work.by_channel[SPREAD], work.scratch.stack, belief.factor.weights, n, m)
    for j in range(m):
        if work.by_channel[NOISE, j] == 0:
            h = sensors.observation[j]
            work.by_channel[SPREAD, j] = variance_along(belief, h, work.scratch, n)


@kernel
def _contradicts(h: Floats, y: float, mean: Floats, sensors: Sensors, row: Floats, n: int) -> bool:
    size = abs(y) + magnitude(h, mean, n)
    if len(sensors.correlation):
        # Then y is a difference of readings, and has their rounding error.
        for channel in sensors.channels:
            if channel >= 0 and abs(row[channel]) > size:
                size = abs(row[channel])
    return abs(y - dot(h, mean, n)) > AGREEMENT * size


@inline
def _weigh(belief: Belief, j: int, work: Work, n: int) -> tuple[bool, bool]:
    """Update the covariance for reading j. Says if it is of use, and if it resolved an unknown."""
    h, r, gain = work.evidence.sensors[j], work.evidence.variances[j], work.gains[j]
    if rank(belief) > 0 and sees_unknown(belief, h, n):
        update_unknown(belief, h, r, gain, work.scratch, n)
        work.by_channel[PRECISION, j] = work.by_channel[NORMALIZER, j] = 0.0
        return True, True
    s = update(belief, h, r, gain, work.scratch, n)
    work.by_channel[PRECISION, j] = 1 / s
    work.by_channel[NORMALIZER, j] = LOG_TWO_PI + math.log(s) if s < math.inf else np.nan
    return s != 0, False


@inline
def filter_part(
    model: Model,
    part: int,
    before: int,
    held: Floats,
    block: Block,
    trace: Trace,
    journal: Journal,
    work: Work,
    n: int,
    m: int,
) -> int:
    """Filter the belief in `work`. Returns the row at which it overflowed, or −1."""
    dynamics, sensors = dynamics_of(model, part), sensors_of(model, part)
    belief, step = belief_in(work.state, n), work.stepper.current
    evidence, scratch, by_channel = work.evidence, work.scratch, work.by_channel
    spanned, steady = 0.0, False
    for t in range(len(block.times)):
        gap = _gap(model, block, before, block.times[t])
        count, alike = _gather(sensors, block, t, work, n, m)
        repeat = steady and alike and gap == spanned
        if gap > 0 and gap != spanned:
            span_gap(work.stepper, dynamics, gap, scratch, n)
            spanned = gap
        if len(held) and block.times[t] != before:
            _drive(work.drift, held, block, t, dynamics, step.control, n)
        before = block.times[t]
        if gap > 0:
            predict_mean(belief, step, work.drift, scratch, n)
        if not repeat:
            steady = gap > 0 and rank(belief) == 0
            copy_factor(work.previous, belief.factor, n)
            if gap > 0:
                predict_covariance(belief, dynamics, step, scratch, n)
            if gap > 0 and not extent(belief, n) < VAST:
                # An unstable model has outgrown floating point. Refusing the row would refuse
                # every later one too, and so wide a belief says nothing anyway.
                forget(belief, n)
                gap, steady = math.inf, False
            _spread(belief, sensors, work, n, m)
        _score(belief, sensors, block, t, trace, work, n, m)
        if count > 1 and len(sensors.correlation):
            if not repeat:
                _factor_noise(work.noise, sensors.correlation, by_channel[NOISE], scratch, m)
            decorrelate(evidence, count, work.noise, n)
        for j in range(count - 1, -1, -1):
            h, y = evidence.sensors[j], evidence.values[j]
            useful, spent = (True, False) if repeat else _weigh(belief, j, work, n)
            if not useful:
                trace.outlier[t] |= _contradicts(h, y, belief.mean, sensors, block.values[t], n)
                steady = False
                continue
            r, precision = evidence.variances[j], by_channel[PRECISION, j]
            e = absorb(belief, h, y, r, precision, work.gains[j], n)
            surprise = by_channel[NORMALIZER, j] + e * precision * e
            belief.tally[LIKELIHOOD] -= surprise / 2
            if len(journal.gaps):
                reading = journal.readings[t, journal.used[t]]
                copy(reading, h, n)
                reading[-2], reading[-1] = y, r
                journal.used[t] += 1
                journal.spent[t] += spent
        if not repeat:
            steady = steady and same_to_rounding(belief.factor, work.previous, n)
            if steady:
                copy_factor(belief.factor, work.previous, n)
        # The likelihood alone may overflow, to minus infinity.
        if not (math.isfinite(extent(belief, n)) and belief.tally[LIKELIHOOD] < math.inf):
            return t
        if len(journal.gaps):
            copy_rows(journal.states[t], work.state, HEAD + n + rank(belief), n)
            copy(journal.drifts[t], work.drift, n)
            journal.gaps[t] = gap
        else:
            record(belief, trace, t, part * n, repeat, work, n)
    return -1
