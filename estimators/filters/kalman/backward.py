"""The smoother's pass back through a journal, for one part of a model."""

import math

from estimators.arrays import Floats
from estimators.compiled import inline, kernel
from estimators.filters.kalman.layout import Journal, Model, Work, dynamics_of, record
from estimators.filters.protocol import Trace
from estimators.gaussian.belief import HEAD, belief_in, rank
from estimators.gaussian.evidence import Evidence
from estimators.gaussian.rows import add, clear, copy, copy_rows, largest
from estimators.gaussian.smoother import apply_later, compress, step_back
from estimators.gaussian.transition import span_gap, standstill, transition_in


@inline
def _append(evidence: Evidence, at: int, readings: Floats, count: int, n: int) -> None:
    for j in range(count):
        copy(evidence.sensors[at + j], readings[j], n)
        evidence.values[at + j], evidence.variances[at + j] = readings[j, -2], readings[j, -1]


@inline
def _any(row: Floats, n: int) -> bool:
    return bool(row[largest(row, n)] != 0)


@kernel
def smooth_part(
    model: Model, part: int, later: Floats, blur: Floats, trace: Trace, journal: Journal, work: Work
) -> None:
    """Record smoothed rows, and leave in `later` what this block says of the time before it.

    `later` holds readings as the journal does. Its row n holds their count, how many unknown
    directions they resolved, and whether the readings held back just before them were spikes.
    """
    n = model.generator.shape[1]
    dynamics, belief = dynamics_of(model, part), belief_in(work.state, n)
    evidence, scratch = work.evidence, work.scratch
    count, resolved, spikes = int(later[n, 0]), int(later[n, 1]), later[n, 2] > 0
    _append(evidence, 0, later, count, n)
    spanned = 0.0
    for t in range(len(journal.gaps) - 1, -1, -1):
        kicked = _any(journal.kicks[t], n)
        if not _any(journal.doubts[t], n):
            spikes = not kicked
        if len(trace.mean):
            copy(work.margin, blur, n)
            add(work.margin, journal.doubts[t], 0.0 if spikes else 1.0, n)
            filtered = journal.states[t]
            copy_rows(work.state, filtered, HEAD + n + rank(belief_in(filtered, n)), n)
            apply_later(belief, evidence, count, resolved, work.drift, scratch, n)
            record(belief, trace, t, part * n, False, work, n)
        _append(evidence, count, journal.readings[t], journal.used[t], n)
        count = compress(evidence, count + journal.used[t], n)
        resolved += journal.spent[t]
        if kicked and count > 0:
            standstill(work.stepper.unit, journal.kicks[t], n)
            clear(work.drift, n)
            step_back(evidence, count, work.stepper.unit, work.drift, work.noise, scratch, n)
        gap = journal.gaps[t]
        if gap == math.inf:
            count = resolved = 0
        elif gap > 0 and count > 0:
            step = work.stepper.current
            if len(journal.steps):
                step = transition_in(journal.steps[t], n)
            elif gap != spanned:
                span_gap(work.stepper, dynamics, gap, scratch, n)
                spanned = gap
            step_back(evidence, count, step, journal.drifts[t], work.noise, scratch, n)
    for j in range(count):
        copy(later[j], evidence.sensors[j], n)
        later[j, -2], later[j, -1] = evidence.values[j], evidence.variances[j]
    later[n, 0], later[n, 1], later[n, 2] = count, resolved, spikes
