"""From a block's rows to a table of statistics for each, and the size that each is expected at.

A rate's size is the exposure, and that of categories is the number of items.
"""

import math

import numpy as np

from estimators.arrays import Floats
from estimators.compiled import inline, kernel
from estimators.filters.conjugate.statistics import EXTENT, MEAN, TOTAL, WEIGHT, Model, elapsed
from estimators.filters.protocol import NEVER, Block

# Why a row cannot be taken.
FINE, NO_COUNT, NO_EXPOSURE, OVERFLOW = range(4)
LARGEST_COUNT = 1e15


@inline
def is_real(block: Block, t: int) -> bool:
    return not (len(block.imagined) and block.imagined[t])


@kernel
def fault(block: Block) -> tuple[int, int, int]:
    """The first row of counts that cannot be taken, with the channel and the reason."""
    for t in range(len(block.times)):
        exposure = block.inputs[t, 0] if block.inputs.shape[1] else 1.0
        for i in range(block.values.shape[1]):
            y = block.values[t, i]
            if y < 0 or y > LARGEST_COUNT or y > np.floor(y):
                return t, i, NO_COUNT
            if exposure < 0 or (y >= 0 and math.isnan(exposure)) or (y > 0 and exposure == 0):
                return t, i, NO_EXPOSURE
    return 0, 0, FINE


@kernel
def tally_rates(
    model: Model, block: Block, before: int, real_before: int, rows: Floats, sizes: Floats
) -> None:
    """A count covers the time since the row before, and counts of one time share that equally.

    A real row looks back past imagined ones, but not over steps that were missed.
    """
    first, count = 0, len(block.times)
    while first < count:
        time, end, real = block.times[first], first + 1, False
        while end < count and block.times[end] == time:
            end += 1
        for i in range(sizes.shape[1]):
            sharing = 0
            for t in range(first, end):
                sharing += not math.isnan(block.values[t, i])
            for t in range(first, end):
                y, since = block.values[t, i], real_before if is_real(block, t) else before
                span = model.first_span if since == NEVER else elapsed(since, time) / 1e9
                if is_real(block, t) and span >= 1.5 * model.first_span:
                    span = model.first_span
                span /= max(sharing, 1)
                if block.inputs.shape[1]:
                    span = 1.0 if math.isnan(block.inputs[t, 0]) else block.inputs[t, 0]
                sizes[t, i], real = span, real or is_real(block, t)
                if y >= 0 and span > 0:
                    rows[t, i, WEIGHT], rows[t, i, TOTAL], rows[t, i, EXTENT] = 1 + y, y, span
        first, before, real_before = end, time, time if real else real_before


@kernel
def tally_categories(model: Model, block: Block, size: float, rows: Floats, sizes: Floats) -> float:
    """A category that a row leaves out had no items. Returns the size to expect next."""
    for t in range(len(block.times)):
        items = 0.0
        for i in range(sizes.shape[1]):
            rows[t, i, TOTAL] = block.values[t, i] if block.values[t, i] > 0 else 0.0
            items += rows[t, i, TOTAL]
        size = items if items and not model.single else size
        for i in range(sizes.shape[1]):
            rows[t, i, WEIGHT], rows[t, i, EXTENT] = items, items - rows[t, i, TOTAL]
            sizes[t, i] = items if items else size
    return size


@kernel
def tally_readings(block: Block, rows: Floats) -> None:
    for t in range(len(block.times)):
        for i in range(rows.shape[1]):
            if not math.isnan(block.values[t, i]):
                rows[t, i, WEIGHT], rows[t, i, EXTENT] = 1.0, 1.0
                rows[t, i, MEAN] = block.values[t, i]
