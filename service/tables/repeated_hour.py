"""Local times that happen twice, when the clocks go back, settled by the order of their rows."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from estimators.arrays import Ints
from estimators.filters.protocol import NEVER
from service.tables.table import Column, as_series


def settle_repeats(times: Ints, shifts: Ints, owners: Sequence[Column]) -> int | None:
    """Move rows of the second pass on by their shift, or return a row that stays in doubt.

    `times` holds the first pass of each repeated time. Other rows have no shift. Rows that differ
    in the columns `owners` are of different clocks.
    """
    if not owners:
        return _settle(times, shifts)
    keys = {str(k): as_series(own) for k, own in enumerate(owners)}
    groups = pl.DataFrame(keys).with_row_index().group_by(*keys, maintain_order=True).agg("index")
    for group in groups["index"]:
        if shifts[rows := group.to_numpy()].any():
            if (doubt := _settle(own := times[rows], shifts[rows])) is not None:
                return int(rows[doubt])
            times[rows] = own
    return None


def _settle(times: Ints, shifts: Ints) -> int | None:
    rows = np.flatnonzero(times != NEVER)
    known, repeated = times[rows], np.flatnonzero(shifts[rows])
    apart = (np.diff(repeated) > 1) | (abs(np.diff(known[repeated])) > shifts.max())
    for run in np.split(repeated, np.flatnonzero(apart) + 1):
        start, stop, shift = run[0], run[-1] + 1, shifts.item(rows[run[0]])
        before, inside, after = known[max(start - 2, 0) : start], known[run], known[stop : stop + 2]
        rising = _turns(before, inside, after, shift)
        falling = _turns(after[::-1], inside[::-1], before[::-1], shift)
        if len(rising) + len(falling) != 1 or None in rising + falling:
            return int(rows[start])
        second = run[rising[0] :] if rising else run[::-1][falling[0] :]
        times[rows[second]] += shift
    return None


def _turns(before: Ints, inside: Ints, after: Ints, shift: int) -> list[int | None]:
    """Where the second pass starts if time rises: nowhere if it cannot, None if in doubt."""
    steps = np.diff(inside)
    edges = np.r_[np.diff(before, append=inside[0]), np.diff(after, prepend=inside[-1] + shift)]
    backs = np.flatnonzero(steps < 0)
    if len(backs) > 1 or (edges < 0).any():
        return []
    if len(backs):
        # A row that is merely a little late would leave a gap of almost the whole shift.
        usual = max(shift // 2, 2 * steps.max(), 2 * edges.min() if len(edges) else 0)
        return [int(backs[0]) + 1 if steps[backs[0]] + shift <= usual else None]
    hourly = steps.tolist() == [0] and len(edges) > 0 and (edges >= shift).all()
    return [1 if hourly else None]
