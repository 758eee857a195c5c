"""What every family keeps of its rows: their times and count, and the inputs that stand."""

import math

import numpy as np

from estimators.arrays import Ints
from estimators.compiled import inline, kernel
from estimators.filters.protocol import COUNT, LAST_MEASURED, NEVER, TIME, Block


@kernel
def mark(marks: Ints, block: Block) -> None:
    marks[COUNT] += len(block.times)
    for imagined in block.imagined:
        marks[COUNT] -= imagined
    if len(block.times):
        marks[TIME] = block.times[-1]
    for t in range(len(block.times) - 1, -1, -1):
        for value in block.values[t]:
            if not (math.isnan(value) or (len(block.imagined) and block.imagined[t])):
                marks[LAST_MEASURED] = block.times[t]
                return


@inline
def elapsed(before: int, now: int) -> float:
    """In nanoseconds, and zero at the first row."""
    return 0.0 if before == NEVER else float(np.uint64(now - before))


@inline
def steps_between(block: Block, before: int, now: int) -> int:
    """How many discrete steps lead to a new time."""
    if before == NEVER or block.step == 0:
        return 1
    return int(min(np.rint(elapsed(before, now) / block.step), 9e18))


@inline
def input_at(block: Block, t: int, j: int, held: float) -> float:
    """Input j once all the rows at row t's time are in."""
    row = t
    while row < len(block.times) and block.times[row] == block.times[t]:
        if not math.isnan(block.inputs[row, j]):
            held = block.inputs[row, j]
        row += 1
    return held
