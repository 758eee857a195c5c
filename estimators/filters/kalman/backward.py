"""The smoother's pass back through a journal, for one part of a model.

Where the filter has converged, what later readings say converges too, and by the same rule: a step
that moves it by no more than rounding error leaves it unchanged, and the next reuses the recipe.
"""

import math

import numpy as np

from estimators.arrays import Floats
from estimators.compiled import allocator, inline, kernel
from estimators.filters.kalman.layout import Journal, Model, Work, cross, dynamics_of, record
from estimators.filters.protocol import Trace
from estimators.gaussian.belief import HEAD, belief_in, rank
from estimators.gaussian.evidence import Evidence
from estimators.gaussian.rows import add, clear, copy, copy_rows, largest
from estimators.gaussian.smoother import (
    Recipe,
    apply_later,
    compress,
    compress_values,
    new_recipe,
    same_readings,
    step_back,
    step_values,
)
from estimators.gaussian.transition import standstill, transition_in

# Rows of `later` are the sensor rows of its readings, those that they had before their last step
# back, and then these: the readings' values and variances, the variances before, and a tally.
VALUES, VARIANCES, VARIANCES_BEFORE, TALLY = -4, -3, -2, -1
# The tally: how many readings there are and were, how many unknown directions they resolved, and
# whether the readings held back just before them were spikes.
COUNT, COUNT_BEFORE, RESOLVED, SPIKES = 0, 1, 2, 3


def nothing_later(parts: int, n: int, width: int) -> Floats:
    return np.zeros((parts, 2 * n - VALUES, width))


@inline
def _copy_sensors(out: Evidence, source: Evidence, count: int, n: int) -> None:
    copy_rows(out.sensors, source.sensors, count, n)
    for j in range(count):
        out.variances[j] = source.variances[j]


@inline
def _any(row: Floats, n: int) -> bool:
    return bool(row[largest(row, n)] != 0)


@inline
def _gather(
    journal: Journal, row: int, count: int, later: Floats, recipe: Recipe, work: Work, n: int
) -> tuple[int, bool]:
    """Compress a row's sensors with the later ones. Gives their count, and if nothing changed."""
    evidence, before = work.evidence, Evidence(later[n:], later[VALUES], later[VARIANCES_BEFORE])
    for j in range(journal.used[row]):
        copy(evidence.sensors[count + j], journal.sensors[row, j], n)
        evidence.variances[count + j] = journal.sensors[row, j, -1]
    kept = compress(evidence, count + journal.used[row], recipe, work.scratch, n)
    settled = kept == later[TALLY, COUNT_BEFORE] and same_readings(
        evidence, before, kept, recipe, work.scratch.first, n
    )
    if settled:
        _copy_sensors(evidence, before, kept, n)
    else:
        _copy_sensors(before, evidence, kept, n)
    later[TALLY, COUNT_BEFORE] = kept
    return kept, settled


@allocator
def smooth_part(
    model: Model, part: int, later: Floats, blur: Floats, trace: Trace, journal: Journal, work: Work
) -> None:
    """Record smoothed rows, and leave in `later` what this block says of the time before it."""
    recipe = new_recipe(len(work.evidence.sensors), model.generator.shape[1])
    _smooth(model, part, later, blur, trace, journal, work, recipe)


@kernel
def _smooth(
    model: Model,
    part: int,
    later: Floats,
    blur: Floats,
    trace: Trace,
    journal: Journal,
    work: Work,
    recipe: Recipe,
) -> None:
    n, tally = model.generator.shape[1], later[TALLY]
    dynamics, belief = dynamics_of(model, part), belief_in(work.state, n)
    evidence, scratch, y = work.evidence, work.scratch, work.evidence.values
    handed = Evidence(later, later[VALUES], later[VARIANCES])
    count, resolved, spikes = int(tally[COUNT]), int(tally[RESOLVED]), tally[SPIKES] > 0
    _copy_sensors(evidence, handed, count, n)
    copy(y, handed.values, count)
    spanned, after, steady, kicked = 0.0, -1, False, False
    for t in range(len(journal.gaps) - 1, -1, -1):
        row = journal.alike[t]
        repeat, gap = steady and row == after, journal.gaps[row]
        if not repeat:
            kicked = _any(journal.kicks[row], n)
            if not _any(journal.doubts[row], n):
                spikes = not kicked
        if len(trace.mean):
            if not repeat:
                copy(work.margin, blur, n)
                add(work.margin, journal.doubts[row], 0.0 if spikes else 1.0, n)
                filtered = journal.states[row]
                copy_rows(work.state, filtered, HEAD + n + rank(belief_in(filtered, n)), n)
            copy(belief.mean, journal.means[t], n)
            apply_later(belief, evidence, count, resolved, recipe, repeat, scratch, n)
            record(belief, trace, t, part * n, repeat, work, n)
        gathered = count + journal.used[t]
        for j in range(count, gathered):
            y[j] = journal.values[t, j - count]
        if not repeat:
            count, settled = _gather(journal, row, count, later, recipe, work, n)
            steady, after = settled and row == after, row
        compress_values(y, gathered, count, recipe)
        resolved += journal.spent[t]
        if kicked and count > 0:
            standstill(work.stepper.unit, journal.kicks[row], n)
            clear(work.drift, n)
            step_back(evidence, count, work.stepper.unit, recipe, scratch, n)
            step_values(y, count, work.drift, recipe, n)
        if gap == math.inf:
            count = resolved = 0
        elif gap > 0 and count > 0:
            if not repeat:
                step = work.stepper.current
                if len(journal.steps):
                    step = transition_in(journal.steps[t], n)
                elif gap != spanned:
                    cross(gap, dynamics, work, n)
                    spanned = gap
                step_back(evidence, count, step, recipe, scratch, n)
            step_values(y, count, journal.drifts[t], recipe, n)
    _copy_sensors(handed, evidence, count, n)
    copy(handed.values, y, count)
    tally[COUNT], tally[RESOLVED], tally[SPIKES] = count, resolved, spikes
