"""The forward, backward and Viterbi recursions (Rabiner, Proc. IEEE 77, 1989, §III).

A *pair* is a row of weights over the states, and a row of the logarithms of the best paths.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from estimators.arrays import Floats, Ints
from estimators.compiled import entry, inline
from estimators.filters.hidden.chain import BACKWARD, FORWARD, advance
from estimators.filters.hidden.emissions import Emissions, expect, weigh
from estimators.filters.hidden.weights import from_logs, likeliest, multiply, plain, to_log
from estimators.filters.marks import mark
from estimators.filters.protocol import LAST_MEASURED, Block, Trace
from estimators.gaussian.rows import aligned, copy, copy_rows
from estimators.lanes import LANES, if_below, if_equal, load, places, store, store_first

Steps = NDArray[np.uint64]
Job = tuple[Emissions, Floats, Steps, Ints, Floats, Block, Trace, Floats, Floats]
# A mark: whether a path has begun. It begins at the first row, and not at the prior.
BEGUN = LAST_MEASURED + 1
# What a smoother keeps of each row: the pair after it, and the weights of its readings.
KEPT = 3


@entry
def forward(
    sensors: Any,
    powers: Floats,
    steps: Steps,
    marks: Ints,
    numbers: Floats,
    rows: Any,
    outputs: Any,
    predicted: Floats,
    kept: Floats,
) -> None:
    """Update a carry in place. Of the outputs, those that have no rows are not filled."""
    block, (n, width) = Block(*rows), powers.shape[2:]
    work, pair = aligned(6, width), numbers[1:].reshape((2, width))
    job = (
        Emissions(*sensors),
        powers,
        steps,
        marks,
        numbers,
        block,
        Trace(*outputs),
        predicted,
        kept,
    )
    copy_rows(work, pair, 2, width)
    # Few states get a copy of their own, in which the compiler removes the loops over lanes.
    if width == LANES:
        _forward(job, work, n, np.int64(LANES).item())
    else:
        _forward(job, work, n, width)
    copy_rows(pair, work, 2, width)
    mark(marks, block)


@inline
def _forward(job: Job, work: Floats, n: int, width: int) -> None:
    emissions, powers, steps, marks, numbers, block, trace, predicted, kept = job
    weights, scores, ahead, logs, own = work[0], work[1], work[2:4], work[4], work[5]
    for t in range(len(steps)):
        all_possible = advance(powers, steps[t], FORWARD, work, ahead, n, width)
        if not marks[BEGUN]:
            marks[BEGUN] = 1
            for j in range(n):
                ahead[1, j] = to_log(ahead[0, j])
        stds = block.stds[t] if len(block.stds) else own[:0]
        if len(trace.expected):
            expect(emissions, ahead[0], stds, trace.expected[t], trace.expected_std[t], width)
        for c in range(0, width, LANES):
            store(logs, c, if_below(places(), n - c, 0.0, -math.inf))
            if len(predicted):
                store(predicted, (t, c), plain(load(ahead, (0, c))))
        # Mostly skipped, so that weighing the readings need not wait for the step.
        for j in range(0 if all_possible else n):
            logs[j] = 0.0 if ahead[0, j] > -math.inf else -math.inf
        taken, trace.outlier[t] = weigh(emissions, block.values[t], stds, logs, own, width)
        for c in range(0, width, LANES):
            store(own, c, from_logs(load(logs, c)))
        total = multiply(ahead[0], own, weights, n, width)
        # With nothing to tell the states apart, the total is one but for rounding.
        if taken or abs(total - 1) > 1e-14:
            numbers[0] += taken + to_log(total)
        best, top = likeliest(ahead[1], logs, width)
        for c in range(0, width, LANES):
            store(scores, c, load(ahead, (1, c)) + load(logs, c) - top)
        if len(kept):
            copy_rows(kept[t], work, 2, width)
            copy(kept[t, 2], own, width)
        elif len(trace.extra):
            _report(weights, best, trace.extra[t], n, width)


@inline
def _report(weights: Floats, best: int, out: Floats, n: int, width: int) -> None:
    for c in range(0, width, LANES):
        store_first(out, c, load(weights, c), n - c)
    for j in range(n):
        if weights[j] < 0:
            out[j] = math.exp(weights[j])
    out[n] = best


@entry
def backward(powers: Floats, steps: Steps, kept: Floats, later: Floats, extra: Floats) -> None:
    """Take `later`, the pair for what follows the block, back to the row before the block."""
    n, width = powers.shape[2:]
    spare = aligned(2, width)
    if width == LANES:
        _backward(powers, steps, kept, later, extra, spare, n, np.int64(LANES).item())
    else:
        _backward(powers, steps, kept, later, extra, spare, n, width)


@inline
def _backward(
    powers: Floats,
    steps: Steps,
    kept: Floats,
    later: Floats,
    extra: Floats,
    spare: Floats,
    n: int,
    width: int,
) -> None:
    for t in range(len(steps) - 1, -1, -1):
        best, _ = likeliest(kept[t, 1], later[1], width)
        if len(extra):
            multiply(kept[t, 0], later[0], spare[1], n, width)
            _report(spare[1], best, extra[t], n, width)
        multiply(later[0], kept[t, 2], spare[0], n, width)
        for c in range(0, width, LANES):
            store(spare, (1, c), if_equal(places(), best - c, 0.0, -math.inf))
        advance(powers, steps[t], BACKWARD, spare, later, n, width)
