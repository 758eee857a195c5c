"""The entry points that Python calls.

A carry's numbers are the log-likelihood, the size of the next row of categories, and the
statistics of the readings alone. Those stay as they were at the newest real row, and are faded
only to be looked at, so imagined rows leave no trace.
"""

import math
from typing import Any

import numpy as np

from estimators.arrays import Floats, Ints
from estimators.compiled import entry
from estimators.filters.conjugate.predictive import (
    dirichlet_multinomial,
    negative_binomial,
    student,
)
from estimators.filters.conjugate.statistics import (
    CATEGORIES,
    GAUSSIAN,
    RATE,
    TOTAL,
    Model,
    copy,
    fading,
    merge,
    posterior_of,
)
from estimators.filters.conjugate.tallies import (
    FINE,
    OVERFLOW,
    fault,
    is_real,
    tally_categories,
    tally_rates,
    tally_readings,
)
from estimators.filters.marks import mark
from estimators.filters.protocol import LAST_MEASURED, TIME, Block, Trace

LIKELIHOOD, SIZE, TABLE = range(3)
# A mark: the time of the newest real row.
ANCHOR = LAST_MEASURED + 1


@entry
def forward(
    settings: Any,
    marks: Ints,
    numbers: Floats,
    given: Any,
    outputs: Any,
    rows: Floats,
    sizes: Floats,
    before: Floats,
    after: Floats,
) -> tuple[int, int, int]:
    """Update a carry in place, and return any row, channel and reason that stopped it.

    `rows` comes as zeros, and gets each row's statistics. `before` and `after` get the posteriors
    around each row, if they have rows.
    """
    model, block, trace = Model(*settings), Block(*given), Trace(*outputs)
    m, width = model.prior.shape
    if model.family == GAUSSIAN:
        tally_readings(block, rows)
    else:
        refusal = fault(block)
        if refusal[2] != FINE:
            return refusal
        if model.family == RATE:
            tally_rates(model, block, marks[TIME], marks[ANCHOR], rows, sizes)
        else:
            numbers[SIZE] = tally_categories(model, block, numbers[SIZE], rows, sizes)
    table, known = numbers[TABLE:].reshape((m, width)), np.empty((m, width))
    work, root, used = np.empty((3, m)), np.empty((m + 1, m)), np.empty(m, np.int64)
    shifts, mean, std, gate = work[0], work[1], work[2], model.gate
    for t in range(len(block.times)):
        row, kept = rows[t], fading(model, marks[ANCHOR], block.times[t])
        posterior_of(model, table, kept, known, shifts)
        if model.family == RATE:
            log, flagged = negative_binomial(known, row, sizes[t], gate, mean, std)
        elif model.family == CATEGORIES:
            log, flagged = dirichlet_multinomial(known, row, sizes[t], gate, mean, std)
        else:
            log, flagged = student(known, row, gate, mean, std, root, used)
        trace.outlier[t] = flagged
        if len(before):
            copy(known, before[t])
        if is_real(block, t):
            numbers[LIKELIHOOD] += -math.inf if math.isnan(log) else log
            merge(table, kept, row, 1.0, shifts)
            marks[ANCHOR], kept = block.times[t], 1.0
        for i in range(m):
            if not table[i, TOTAL] < 1e305:
                return t, i, OVERFLOW
        if len(after):
            posterior_of(model, table, kept, after[t], shifts)
            for i in range(m):
                trace.expected[t, i], trace.expected_std[t, i] = mean[i], std[i]
    mark(marks, block)
    return 0, 0, FINE


@entry
def backward(
    settings: Any, given: Any, rows: Floats, later: Floats, anchor: int, after: Floats
) -> int:
    """Merge the later rows into each posterior, fading them as the earlier ones fade.

    `later` holds their statistics as of `anchor`, and takes in the block's. Returns its new time.
    """
    model, block, shifts = Model(*settings), Block(*given), np.empty(len(later))
    for t in range(len(block.times) - 1, -1, -1):
        kept = fading(model, block.times[t], anchor)
        if len(after):
            merge(after[t], 1.0, later, kept, shifts)
        if is_real(block, t):
            merge(later, kept, rows[t], 1.0, shifts)
            anchor = block.times[t]
    return anchor


@entry
def posterior(settings: Any, marks: Ints, numbers: Floats, ahead: float) -> Floats:
    """As of so many nanoseconds after the carry's time."""
    model = Model(*settings)
    m, width = model.prior.shape
    known, table = np.empty((m, width)), numbers[TABLE:].reshape((m, width))
    kept = fading(model, marks[ANCHOR], marks[TIME]) * math.exp2(-ahead / model.half_life)
    posterior_of(model, table, kept, known, np.empty(m))
    return known
