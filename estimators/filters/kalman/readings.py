"""What becomes of a row's readings once they are scored, whatever model predicted them."""

import math

import numpy as np

from estimators.arrays import Floats
from estimators.compiled import inline
from estimators.filters.kalman.layout import (
    NOISE,
    NORMALIZER,
    PRECISION,
    SHARE,
    SURPRISE,
    Journal,
    Model,
    Sensors,
    Work,
    record,
)
from estimators.filters.kalman.outliers import BLUR, DOUBT, RUN, judge, note
from estimators.filters.kalman.sensing import LOG_TWO_PI, charge_flagged, contradicts
from estimators.filters.protocol import Block, Trace
from estimators.gaussian.belief import (
    HEAD,
    LIKELIHOOD,
    UNSCORED,
    Belief,
    absorb,
    rank,
    sees_unknown,
    update,
    update_unknown,
    widen,
)
from estimators.gaussian.rows import add, clear, copy, copy_rows

# The last, unless it is empty, takes z and log(2πs) by part, row and channel. Each is given the
# readings before it, and z is infinite for a flagged one.
Outputs = tuple[Trace, Journal, Floats]


@inline
def unsettled(memory: Floats, m: int) -> bool:
    found = False
    for j in range(m):
        found |= memory[RUN, j] > 0
    return found


@inline
def set_margin(memory: Floats, work: Work, n: int) -> None:
    copy(work.margin, memory[BLUR], n)
    add(work.margin, memory[DOUBT], 1.0, n)


@inline
def arbitrate(
    model: Model,
    part: int,
    belief: Belief,
    memory: Floats,
    sensors: Sensors,
    block: Block,
    t: int,
    outputs: Outputs,
    work: Work,
    flagged: bool,
    disputed: bool,
    moved: bool,
    n: int,
    m: int,
) -> bool:
    """Apply the rule for outliers to row t, and say whether it widened the belief."""
    trace, _, scores = outputs
    time, kicked = float(block.times[t]), False
    if flagged:
        trace.outlier[t] = True
        if len(scores):
            charge_flagged(scores[part, t], work.by_channel, sensors.gate, m)
    if disputed:
        kicked = judge(belief, memory, sensors, work, time, moved, n, m)
        set_margin(memory, work, n)
        if kicked:
            widen(belief, work.kick, work.scratch, n)
    if model.watched:
        stored = not (len(block.imagined) and block.imagined[t])
        note(memory, work.by_channel, time, stored, sensors.gate, m)
    return kicked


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
def assimilate(
    part: int,
    belief: Belief,
    sensors: Sensors,
    block: Block,
    t: int,
    outputs: Outputs,
    work: Work,
    count: int,
    repeat: bool,
    n: int,
    m: int,
) -> bool:
    """Absorb the evidence, and say if all was of use. With `repeat`, the last gains still hold."""
    trace, journal, scores = outputs
    evidence, by_channel, channel, all_useful = work.evidence, work.by_channel, -1, True
    if len(journal.gaps):
        journal.used[t] = journal.spent[t] = 0
    for j in range(count - 1, -1, -1):
        channel += 1
        while m > 1 and by_channel[NOISE, channel] < 0:
            channel += 1
        h, y = evidence.sensors[j], evidence.values[j]
        useful, spent = (True, False) if repeat else _weigh(belief, j, work, n)
        if not useful:
            trace.outlier[t] |= contradicts(h, y, belief.mean, sensors, block.values[t], n)
            all_useful = False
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
            journal.values[t, journal.used[t]] = y
            if not repeat:
                copy(journal.sensors[t, journal.used[t]], h, n)
                journal.sensors[t, journal.used[t], -1] = r
            journal.used[t] += 1
            journal.spent[t] += spent
    return all_useful


@inline
def keep(
    part: int,
    belief: Belief,
    memory: Floats,
    t: int,
    outputs: Outputs,
    work: Work,
    gap: float,
    kicked: bool,
    repeat: bool,
    n: int,
) -> None:
    """Write row t's belief into the journal if there is one, and otherwise into the trace."""
    trace, journal, _ = outputs
    if not len(journal.gaps):
        record(belief, trace, t, part * n, repeat, work, n)
        return
    journal.alike[t] = journal.alike[t - 1] if repeat else t
    copy(journal.means[t], belief.mean, n)
    copy(journal.drifts[t], work.drift, n)
    if not repeat:
        copy_rows(journal.states[t], work.state, HEAD + n + rank(belief), n)
        copy(journal.doubts[t], memory[DOUBT], n)
        clear(journal.kicks[t], n)
        if kicked:
            copy(journal.kicks[t], work.kick, n)
        journal.gaps[t] = gap
