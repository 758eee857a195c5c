"""The forward, backward and Viterbi recursions (Rabiner, Proc. IEEE 77, 1989, §III).

A *pair* is a row of weights over the states, and a row of the logarithms of the best paths.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from estimators.arrays import Floats, Ints
from estimators.compiled import entry, inline, kernel
from estimators.filters.hidden.chain import BACKWARD, FORWARD, advance
from estimators.filters.hidden.emissions import Emissions, expect, weigh
from estimators.filters.hidden.weights import from_log, multiply, to_log, to_probability
from estimators.filters.marks import mark
from estimators.filters.protocol import LAST_MEASURED, Block, Trace

Steps = NDArray[np.uint64]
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
    n, block, emissions, trace = powers.shape[2], Block(*rows), Emissions(*sensors), Trace(*outputs)
    pair, work = numbers[1:].reshape((2, n)), np.empty((4, n))
    _forward(emissions, powers, steps, marks, numbers, pair, block, trace, predicted, kept, work)
    mark(marks, block)


@kernel
def _forward(
    emissions: Emissions,
    powers: Floats,
    steps: Steps,
    marks: Ints,
    numbers: Floats,
    pair: Floats,
    block: Block,
    trace: Trace,
    predicted: Floats,
    kept: Floats,
    work: Floats,
) -> None:
    n, weights, scores, logs, own = pair.shape[1], pair[0], pair[1], work[2], work[3]
    for t in range(len(steps)):
        advance(powers, steps[t], FORWARD, pair, work)
        if not marks[BEGUN]:
            marks[BEGUN] = 1
            for j in range(n):
                scores[j] = to_log(weights[j])
        stds = block.stds[t] if len(block.stds) else own[:0]
        if len(trace.expected):
            shares = predicted[t] if len(predicted) else own
            for j in range(n):
                shares[j] = max(weights[j], 0.0)
            expect(emissions, shares, stds, trace.expected[t], trace.expected_std[t])
        for j in range(n):
            logs[j] = 0.0 if weights[j] > -math.inf else -math.inf
        taken, trace.outlier[t] = weigh(emissions, block.values[t], stds, logs, own)
        for j in range(n):
            own[j] = from_log(logs[j]) if logs[j] else 1.0
        total = multiply(weights, own, weights)
        # With nothing to tell the states apart, the total is one but for rounding.
        if taken or abs(total - 1) > 1e-14:
            numbers[0] += taken + to_log(total)
        best = _best(scores, logs)
        top = scores[best] + logs[best]
        for j in range(n):
            scores[j] = scores[j] + logs[j] - top
        if len(kept):
            for j in range(n):
                kept[t, 0, j], kept[t, 1, j], kept[t, 2, j] = weights[j], scores[j], own[j]
        elif len(trace.extra):
            _report(weights, best, trace.extra[t])


@inline
def _best(scores: Floats, added: Floats) -> int:
    best, top = 0, -math.inf
    for j in range(len(scores)):
        if scores[j] + added[j] > top:
            best, top = j, scores[j] + added[j]
    return best


@inline
def _report(weights: Floats, best: int, out: Floats) -> None:
    for j in range(len(weights)):
        out[j] = to_probability(weights[j])
    out[len(weights)] = best


@entry
def backward(powers: Floats, steps: Steps, kept: Floats, later: Floats, extra: Floats) -> None:
    """Take `later`, the pair for what follows the block, back to the row before the block."""
    _backward(powers, steps, kept, later, extra, np.empty((2, later.shape[1])))


@kernel
def _backward(
    powers: Floats, steps: Steps, kept: Floats, later: Floats, extra: Floats, spare: Floats
) -> None:
    for t in range(len(steps) - 1, -1, -1):
        best = _best(kept[t, 1], later[1])
        if len(extra):
            multiply(kept[t, 0], later[0], spare[0])
            _report(spare[0], best, extra[t])
        multiply(later[0], kept[t, 2], later[0])
        for j in range(later.shape[1]):
            later[1, j] = 0.0 if j == best else -math.inf
        advance(powers, steps[t], BACKWARD, later, spare)
