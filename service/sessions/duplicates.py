"""Telling a retry from a new reading."""

from itertools import pairwise

import numpy as np

from estimators.arrays import Flags, Ints
from service.readings import ARRIVED, Readings, join
from service.tables.intake import Layout

_SLICE = 2**13  # rows


def unseen(posted: Readings, stored: Readings, layout: Layout) -> Readings:
    """Of k copies of a row that is stored j times, keep the last k − j. Both go by time.

    Rows are the same if their time, `reading_id` and the model's columns are. Beside a label,
    another's zero is the same as none, since the model may have gained that one meanwhile.
    """
    if not len(stored) or not len(posted):
        return posted
    # A slice at a time, whose working arrays stay small. Rows of one time stay together.
    starts = np.unique(posted.times.searchsorted(posted.times[::_SLICE])).tolist()
    slices = (posted[start:stop] for start, stop in pairwise([*starts, len(posted)]))
    return join([_unseen(some, stored, layout) for some in slices])


def _unseen(posted: Readings, stored: Readings, layout: Layout) -> Readings:
    if not len(stored := stored.between(posted.times.item(0), posted.times.item(-1))):
        return posted
    suspects = np.flatnonzero(_among(posted.times, stored))
    if not len(suspects):
        return posted
    rivals = stored[_among(stored.times, posted)]
    both = join([rivals, posted[suspects]])
    # A fleet's rows may have columns that a session which kept an earlier model does not read.
    compared = dict.fromkeys((*layout.names, *posted.names))
    names = tuple(name for name in compared if name in both.names and name != ARRIVED)
    values = both.select(names).copy() if layout.choices else both.select(names)
    for choice in layout.choices:
        own = np.isin(names, choice.channels)
        labelled = np.nansum(values[:, own], axis=1, keepdims=True) == 1
        values[labelled & own & np.isnan(values)] = 0.0
    # As integers, every NaN is alike and −0 is 0.
    keys = [*np.where(np.isnan(values), np.nan, values + 0.0).view(np.int64).T, both.times]
    if both.ids is not None:
        codes: dict[str | None, int] = {}
        keys.insert(0, np.array([codes.setdefault(text, len(codes)) for text in both.ids]))
    order = _equal_together(keys)
    in_order = (key[order] for key in keys)
    differs = np.any([key[1:] != key[:-1] for key in in_order], axis=0)
    starts, group = np.flatnonzero(np.r_[True, differs]), np.r_[0, np.cumsum(differs)]
    is_stored = order < len(rivals)
    copies = np.add.reduceat(is_stored.astype(np.int64), starts)
    repeated = ~is_stored & (np.arange(len(order)) - starts[group] < 2 * copies[group])
    fresh = np.ones(len(posted), np.bool_)
    fresh[suspects[order[repeated] - len(rivals)]] = False
    return posted[fresh]


def _equal_together(keys: list[Ints]) -> Ints:
    """An order by the last key, in which equal rows are neighbours and keep their own order."""
    order = np.argsort(keys[-1], kind="stable")
    times = keys[-1][order]
    # Two rows alone at a time are neighbours already, and sorting by every key is slow.
    third = np.flatnonzero(times[2:] == times[:-2])
    crowded = np.zeros(len(order), np.bool_)
    crowded[third] = crowded[third + 1] = crowded[third + 2] = True
    some = order[crowded]
    order[crowded] = some[np.lexsort([key[some] for key in keys])]
    return order


def _among(times: Ints, rows: Readings) -> Flags:
    places = np.minimum(rows.times.searchsorted(times), len(rows) - 1)
    found: Flags = rows.times[places] == times
    return found
