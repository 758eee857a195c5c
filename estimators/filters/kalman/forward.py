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
    ERROR,
    EXPECTED,
    NOISE,
    NORMALIZER,
    PRECISION,
    QUANTITY,
    READING,
    SHARE,
    SPREAD,
    STD,
    SURPRISE,
    Journal,
    Model,
    Sensors,
    Work,
    dynamics_of,
    record,
    sensors_of,
)
from estimators.filters.kalman.outliers import BLUR, DOUBT, RUN, flag_dissent, judge, note
from estimators.filters.protocol import NEVER, Block, Trace
from estimators.gaussian.belief import (
    HEAD,
    LIKELIHOOD,
    UNSCORED,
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
    widen,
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
    if now == before or model.still:
        return 0.0
    if before == NEVER:
        return 1.0 if model.discrete else 0.0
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
    std = sensors.traits[STD, j]
    if len(block.stds) and not math.isnan(block.stds[t, sensors.channels[j]]):
        std = block.stds[t, sensors.channels[j]]
    return 0.0 if std * std <= TINY else float(std * std)


@inline
def _take(sensors: Sensors, block: Block, t: int, work: Work, n: int, m: int) -> bool:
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
def _gather(sensors: Sensors, work: Work, n: int, m: int) -> int:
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
    combine(by_channel[EXPECTED], belief.mean, sensors.transposed, n, m)
    for j in range(m):
        channel, h = sensors.channels[j], sensors.observation[j]
        expected, spread = by_channel[EXPECTED, j], by_channel[SPREAD, j]
        r = _sensor_variance(sensors, block, t, j)
        unscored = sensors.traits[SHARE, j] == 0 or (
            belief.tally[UNSCORED] > 0 and not math.isnan(by_channel[READING, j])
        )
        if unscored or (rank(belief) > 0 and sees_unknown(belief, h, n)):
            expected = spread = np.nan
        e = by_channel[ERROR, j] = by_channel[READING, j] - expected
        by_channel[SURPRISE, j] = e * e / (spread + r) if spread + r > 0 else np.nan
        flagged |= by_channel[SURPRISE, j] > sensors.gate
        if len(trace.expected):
            if len(block.imagined) and block.imagined[t]:
                for i in range(n):
                    spread += memory[DOUBT, i] * h[i] * h[i]
            trace.expected[t, channel] = expected
            trace.expected_std[t, channel] = math.sqrt(spread + r)
            if trace.extra.shape[1]:
                trace.extra[t, channel] = math.sqrt(spread)
    return flagged


@inline
def _unsettled(memory: Floats, m: int) -> bool:
    found = False
    for j in range(m):
        found |= memory[RUN, j] > 0
    return found


@inline
def _set_margin(memory: Floats, work: Work, n: int) -> None:
    copy(work.margin, memory[BLUR], n)
    add(work.margin, memory[DOUBT], 1.0, n)


@kernel
def _charge_flagged(scores: Floats, by_channel: Floats, gate: float, m: int) -> None:
    """A flagged reading is scored by a tail that falls as 1/|e| from the gate.

    That leaves the noise no reason to grow for it, and none to shrink until all are flagged.
    """
    for j in range(m):
        if by_channel[SURPRISE, j] > gate:
            size = 2 * math.log(abs(by_channel[ERROR, j]))
            scores[j, 0], scores[j, 1] = math.inf, LOG_TWO_PI + size + gate - math.log(gate)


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
    memory: Floats,
    block: Block,
    outputs: tuple[Trace, Journal, Floats],
    work: Work,
    n: int,
    m: int,
) -> int:
    """Filter the belief in `work`. Returns the row at which it overflowed, or −1.

    The last output, unless it is empty, takes z and log(2πs) by part, row and channel. Each is
    given the readings before it, and z is infinite for a flagged one.
    """
    trace, journal, scores = outputs
    dynamics = dynamics_of(model, part)
    sensors = sensors_of(model, part, work, len(block.observations) > 0)
    belief, step = belief_in(work.state, n), work.stepper.current
    evidence, scratch, by_channel = work.evidence, work.scratch, work.by_channel
    spanned, steady, kin = 0.0, False, sensors.traits[QUANTITY]
    _set_margin(memory, work, n)
    for t in range(len(block.times)):
        gap, time = _gap(model, block, before, block.times[t]), float(block.times[t])
        repeat = _take(sensors, block, t, work, n, m) and steady and gap == spanned
        if gap > 0 and gap != spanned:
            span_gap(work.stepper, dynamics, gap, scratch, n)
            spanned = gap
        if len(held) and block.times[t] != before:
            _drive(work.drift, held, block, t, dynamics, step.control, n)
        before, fresh = block.times[t], block.times[t] != before
        if gap > 0:
            predict_mean(belief, step, work.drift, scratch, n)
        while True:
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
            flagged = _score(belief, memory, sensors, block, t, trace, work, n, m)
            if model.peers:
                flagged |= flag_dissent(memory, by_channel, kin, sensors.gate, m)
            disputed = model.rejects and (flagged or _unsettled(memory, m))
            if not (repeat and disputed):
                break
            repeat = False
        if flagged:
            trace.outlier[t] = True
            if len(scores):
                _charge_flagged(scores[part, t], by_channel, sensors.gate, m)
        kicked = False
        if disputed:
            steady = False
            kicked = judge(belief, memory, sensors, work, time, gap > 0, n, m)
            _set_margin(memory, work, n)
            if kicked:
                widen(belief, work.kick, scratch, n)
        if model.watched:
            stored = not (len(block.imagined) and block.imagined[t])
            note(memory, by_channel, time, stored, sensors.gate, m)
        count = _gather(sensors, work, n, m)
        if count > 1 and len(sensors.correlation):
            if not repeat:
                _factor_noise(work.noise, sensors.correlation, by_channel[NOISE], scratch, m)
            decorrelate(evidence, count, work.noise, n)
        channel = -1
        for j in range(count - 1, -1, -1):
            channel += 1
            while m > 1 and by_channel[NOISE, channel] < 0:
                channel += 1
            h, y = evidence.sensors[j], evidence.values[j]
            useful, spent = (True, False) if repeat else _weigh(belief, j, work, n)
            if not useful:
                trace.outlier[t] |= _contradicts(h, y, belief.mean, sensors, block.values[t], n)
                steady = False
                continue
            r, precision = evidence.variances[j], by_channel[PRECISION, j]
            e = absorb(belief, h, y, r, precision, work.gains[j], n)
            share, normalizer = sensors.traits[SHARE, channel], by_channel[NORMALIZER, j]
            scored = share > 0 and not spent and belief.tally[UNSCORED] == 0
            if scored:
                belief.tally[LIKELIHOOD] -= (share * normalizer + e * precision * e) / 2
            if len(scores) and scored and not by_channel[SURPRISE, channel] > sensors.gate:
                scores[part, t, channel, 0] = e * math.sqrt(precision)
                scores[part, t, channel, 1] = normalizer
            if len(journal.gaps):
                reading = journal.readings[t, journal.used[t]]
                copy(reading, h, n)
                reading[-2], reading[-1] = y, r
                journal.used[t] += 1
                journal.spent[t] += spent
        if belief.tally[UNSCORED] > 0 and count > 0 and fresh:
            belief.tally[UNSCORED] -= 1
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
            copy(journal.doubts[t], memory[DOUBT], n)
            clear(journal.kicks[t], n)
            if kicked:
                copy(journal.kicks[t], work.kick, n)
            journal.gaps[t] = gap
        else:
            record(belief, trace, t, part * n, repeat, work, n)
    return -1
