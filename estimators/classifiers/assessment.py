"""How well probabilities and actions did on rows whose classes are known."""

from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats, Ints

# Narrow toward the ends, where a lopsided loss decides.
_TAIL = [0, 0.001, 0.01, 0.03, 0.1, 0.2, 0.35]
EDGES = np.array([*_TAIL, 0.5, *(round(1 - edge, 3) for edge in reversed(_TAIL))])


def surprises(probabilities: Floats, labels: Ints) -> Floats:
    """By row, its log loss."""
    return np.asarray(-np.log(probabilities[np.arange(len(labels)), labels]))


def confusion(labels: Ints, choices: Ints, shape: tuple[int, int]) -> Ints:
    """Classes × choices: how many rows of each got each."""
    return np.bincount(labels * shape[1] + choices, minlength=shape[0] * shape[1]).reshape(shape)


class Reliability(NamedTuple):
    """Classes × bands between `EDGES`, for the rows that gave a class a probability in the band."""

    counts: Ints
    expected: Floats  # the sum of those probabilities
    observed: Floats  # how many of the rows were of the class

    @staticmethod
    def of(probabilities: Floats, labels: Ints) -> Reliability:
        sums = []
        for place, own in enumerate(probabilities.T):
            bands = np.searchsorted(EDGES[1:-1], own, side="right")
            sums.append(
                [np.bincount(bands, w, len(EDGES) - 1) for w in (None, own, labels == place)]
            )
        counts, expected, observed = np.array(sums).swapaxes(0, 1)
        return Reliability(counts.astype(np.int64), expected, observed)

    @property
    def error(self) -> float:
        """The mean distance between a probability and the share that came true in its band."""
        return float(abs(self.expected - self.observed).sum() / self.counts.sum())
