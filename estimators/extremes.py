"""Finding the rows that a plot cannot do without."""

import numpy as np

from estimators.arrays import Flags, Floats, Ints
from estimators.compiled import entry


@entry
def mark_extremes(keep: Flags, stretches: Ints, values: Floats, columns: int) -> None:
    """In each run of equal `stretches`, mark the first lowest and highest of the first columns."""
    start = 0
    for stop in range(1, len(stretches) + 1):
        if stop < len(stretches) and stretches[stop] == stretches[start]:
            continue
        for column in range(columns):
            lowest, highest, low, high = -1, -1, np.inf, -np.inf
            for row in range(start, stop):
                value = values[row, column]
                if value < low:
                    lowest, low = row, value
                if value > high:
                    highest, high = row, value
            if lowest >= 0:
                keep[lowest] = True
            if highest >= 0:
                keep[highest] = True
        start = stop
