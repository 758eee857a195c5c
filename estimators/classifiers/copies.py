"""Rows that are copies of others, as oversampling or a careless join leaves them.

A held-out row whose copy was fitted rewards recall, and so the least penalty and the most
confidence. But coarse inputs repeat by chance, and those rows are each evidence of their own.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from estimators.arrays import Flags, Floats, Ints
from estimators.fits.folds import Fold, Split, row_hashes, stratified

_PATTERNS = 10  # so few different rows are a design
_AGREEING = 0.9  # the share of repeated inputs that must always have the same label
_BEYOND_CHANCE = 5  # times as many repeats as independent inputs would give
_TELLING = 0.05  # the share of some class's rows that must be copies


def _by_chance(x: Floats, rows: Ints) -> Floats:
    """How often each of these rows would come up, were the inputs independent."""
    expected = np.full(len(rows), float(len(x)))
    for column in x.T:
        values, counts = np.unique(column, return_counts=True)
        shares = counts[np.searchsorted(values, column[rows])] / len(x)
        # A usual value, such as the zero of a category's other labels, follows from the rest.
        expected *= np.where(shares > 0.5, 1, shares)
    return expected


def _originals(x: Floats, labels: Ints) -> Ints | None:
    """By row, the first of its copies. None if there are next to none."""
    if np.diff(np.sort(hashes := row_hashes(x))).all():
        return None
    _, firsts, groups, sizes = np.unique(hashes, True, True, True)
    repeated = sizes > 1
    copied: Flags = repeated & (np.bincount(groups, labels != labels[firsts][groups]) == 0)
    if len(firsts) < _PATTERNS or copied.sum() < _AGREEING * repeated.sum():
        return None
    copied[copied] = sizes[copied] - 1 > _BEYOND_CHANCE * _by_chance(x, firsts[copied])
    # A class whose rows are all the same is so by nature.
    counts = np.bincount(labels)
    copied &= sizes < counts[labels[firsts]]
    surplus = np.bincount(labels[firsts], (sizes - 1) * copied, len(counts))
    if 2 * copied.sum() < repeated.sum() or not (surplus > _TELLING * counts).any():
        return None
    return np.where(copied[groups], firsts[groups], np.arange(len(x)))


class Copies(NamedTuple):
    originals: Ints  # the rows that are no copy of an earlier one
    places: Ints  # by row, the place of its original among those

    @staticmethod
    def among(x: Floats, labels: Ints) -> Copies:
        if (firsts := _originals(x, labels)) is None:
            return Copies(rows := np.arange(len(x)), rows)
        return Copies(*np.unique(firsts, return_inverse=True))

    @property
    def surplus(self) -> int:
        return len(self.places) - len(self.originals)

    def folds(self, labels: Ints, count: int, split: Split, seed: int) -> Iterator[Fold]:
        """Stratified, and with each row held out together with its copies."""
        for kept, held in stratified(labels[self.originals], count, split, seed):
            if self.surplus:
                out = np.isin(self.places, held)
                yield np.flatnonzero(~out), np.flatnonzero(out)
            else:
                yield kept, held
