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
    NOISE,
    NORMALIZER,
    PRECISION,
    QUANTITY,
    SHARE,
    SURPRISE,
    Journal,
    Model,
    Work,
    dynamics_of,
    record,
    sensors_of,
)
from estimators.filters.kalman.outliers import BLUR, DOUBT, RUN, flag_dissent, judge, note
from estimators.filters.kalman.sensing import (
    LOG_TWO_PI,
    charge_flagged,
    contradicts,
    factor_noise,
    gather,
    score,
    spread_of,
    take,
)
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
    widen,
)
from estimators.gaussian.evidence import decorrelate
from estimators.gaussian.factor import (
    copy_factor,
    same_to_rounding,
)
from estimators.gaussian.rows import add, clear, copy, copy_rows
from estimators.gaussian.transition import Dynamics, span_gap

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
def _unsettled(memory: Floats, m: int) -> bool:
    found = False
    for j in range(m):
        found |= memory[RUN, j] > 0
    return found


@inline
def _set_margin(memory: Floats, work: Work, n: int) -> None:
    copy(work.margin, memory[BLUR], n)
    add(work.margin, memory[DOUBT], 1.0, n)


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
        repeat = take(sensors, block, t, work, n, m) and steady and gap == spanned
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
                spread_of(belief, sensors, work, n, m)
            flagged = score(belief, memory, sensors, block, t, trace, work, n, m)
            if model.peers:
                flagged |= flag_dissent(memory, by_channel, kin, time, sensors.gate, m)
            disputed = model.rejects and (flagged or _unsettled(memory, m))
            if not (repeat and disputed):
                break
            repeat = False
        if flagged:
            trace.outlier[t] = True
            if len(scores):
                charge_flagged(scores[part, t], by_channel, sensors.gate, m)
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
        count = gather(sensors, work, n, m)
        if count > 1 and len(sensors.correlation):
            if not repeat:
                factor_noise(work.noise, sensors.correlation, by_channel[NOISE], scratch, m)
            decorrelate(evidence, count, work.noise, n)
        channel = -1
        for j in range(count - 1, -1, -1):
            channel += 1
            while m > 1 and by_channel[NOISE, channel] < 0:
                channel += 1
            h, y = evidence.sensors[j], evidence.values[j]
            useful, spent = (True, False) if repeat else _weigh(belief, j, work, n)
            if not useful:
                trace.outlier[t] |= contradicts(h, y, belief.mean, sensors, block.values[t], n)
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
