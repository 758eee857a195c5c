"""Lone values far from all the others, such as a logger's -9999.

One is enough to set an input's scale, so that the other rows no longer differ in it.
"""

import numpy as np
from scipy import special

from estimators.arrays import Flags, Floats, Ints

_FAR = 20  # widths of the range of the others
_ROWS = 20  # at most one row in so many strays to each side
_VALUES = 10  # with fewer, the others have no range to speak of
_CHANCE = 0.01
_OF_A_CLASS = 0.2


def _highest(ordered: Floats, spare: int) -> float:
    """The value after which the first wide gap opens, among the last few."""
    last = ordered[-spare - 1 :]
    wide = np.diff(last) > _FAR * (last[:-1] - ordered[spare])
    return float(last[wide.argmax() if wide.any() else -1])


def strays(values: Floats, labels: Ints) -> Flags:
    """By row. None strays where that is itself a sign of some class."""
    ordered, spare = np.sort(values), len(values) // _ROWS
    found = np.zeros(len(values), np.bool_)
    if np.count_nonzero(np.diff(ordered[spare : len(values) - spare])) < _VALUES:
        return found
    counts = np.bincount(labels)
    for side in values > _highest(ordered, spare), -values > _highest(-ordered[::-1], spare):
        if total := np.count_nonzero(side):
            own = np.bincount(labels[side], minlength=len(counts))
            chances = special.bdtrc(own - 1, total, counts / len(values))
            if chances.min() > _CHANCE / len(counts) and (own <= _OF_A_CLASS * counts).all():
                found |= side
    return found
