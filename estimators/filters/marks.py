"""The bookkeeping that every family does for a block."""

import math

from estimators.arrays import Ints
from estimators.compiled import kernel
from estimators.filters.protocol import COUNT, LAST_MEASURED, TIME, Block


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
