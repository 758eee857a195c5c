"""Sensors that report only on change: silence repeats the last reading.

The repeats begin once the silence outlasts the sensor's recent gaps, so a ramp does not become a
staircase. They then come at that pace, and ever more thinly, so a gap costs O(log gap) rows. Their
times depend on the readings alone, never on what is asked.
"""

import math
from collections.abc import Sequence

import numpy as np

from estimators.arrays import Flags, Floats, Ints
from estimators.compiled import entry
from estimators.filters.adapter import Adapter, Prepared
from estimators.filters.protocol import NEVER, Block, Filter
from estimators.learning.series import LEAST_READINGS

# A channel's notes: the standing reading's time, value and accuracy, then the gaps before it.
_TIME, _VALUE, _STD, _GAPS, _NOTES = 0, 1, 2, 3, 7
_MOST_LEARNED = 65_536  # rows


@entry
def _repeats(
    notes: Floats, rows: tuple[Ints, Floats, Floats, Flags], before: int, hold: float, grid: int
) -> tuple[Ints, Floats]:
    """For each repeat: its time and channel, and its value and accuracy."""
    times, values, stds, imagined = rows
    places, readings = [(0, 0)][:0], [(0.0, 0.0)][:0]
    for t in range(len(times)):
        silent = not (len(imagined) and imagined[t])
        for value in values[t]:
            silent &= math.isnan(value)
        for j, note in enumerate(notes):
            fresh, pace = not math.isnan(values[t, j]), hold / 4
            for gap in note[_GAPS:]:
                pace = gap if gap < pace else pace
            pace = max(pace if note[_GAPS] > 0 else hold / 1024, grid, 1e4)
            stands = not math.isnan(note[_VALUE]) and before <= note[_TIME] + hold + grid
            offset = 1.5 * pace if stands else math.inf
            while offset <= hold and note[_TIME] + offset < 9.21e18:
                time = int(note[_TIME]) + int(min(offset, 9e18))
                time += -time % max(grid, 1)
                if time > times[t] or (time == times[t] and (fresh or silent)):
                    break
                if time > before:
                    places.append((time, j))
                    readings.append((note[_VALUE], note[_STD]))
                offset += max(pace, offset / 16)
            if fresh:
                if times[t] > note[_TIME] + 1e3:
                    for k in range(_NOTES - 1, _GAPS, -1):
                        note[k] = note[k - 1]
                    note[_GAPS] = times[t] - note[_TIME]
                note[_TIME], note[_VALUE] = times[t], values[t, j]
                note[_STD] = stds[t, j] if len(stds) else math.nan
            elif silent:
                note[_VALUE] = math.nan
        before = times[t]
    where, what = np.empty((len(places), 2), np.int64), np.empty((len(places), 2))
    for k in range(len(places)):
        where[k, 0], where[k, 1] = places[k]
        what[k, 0], what[k, 1] = readings[k]
    return where, what


def _filled(block: Block, notes: Floats, before: int, hold: int) -> Prepared:
    notes, (rows, m) = notes.copy(), block.values.shape
    given = block.times, block.values, block.stds, block.imagined
    where, what = _repeats(notes.reshape(m, _NOTES), given, before, float(hold), block.step)
    if not len(where):
        return Prepared(block, notes, lambda trace: trace)
    # Repeats of one time share a row, so that a position's two channels stay together.
    added, place = np.unique(where[:, 0], return_inverse=True)
    own = np.arange(rows) + added.searchsorted(block.times, "right")
    imagined = np.ones(rows + len(added), np.bool_)
    imagined[own] = False
    others = np.flatnonzero(imagined)
    imagined[own] = block.imagined if len(block.imagined) else False
    times = np.empty(len(imagined), np.int64)
    times[own], times[others] = block.times, added

    def spread(columns: Floats, width: int) -> Floats:
        out = np.full((len(times), width), np.nan)
        out[own] = columns if len(columns) else np.nan
        return out

    values, stds = spread(block.values, m), spread(block.stds, m)
    values[others[place], where[:, 1]], stds[others[place], where[:, 1]] = what.T
    inputs = spread(block.inputs, block.inputs.shape[1])
    filled = block._replace(times=times, values=values, stds=stds, inputs=inputs, imagined=imagined)
    return Prepared(filled, notes, lambda trace: trace.at(own))


def with_silences(block: Block, hold: int) -> Block:
    """The newest rows to learn from, with their repeats. Those never make up for few readings."""
    enough = np.count_nonzero(~np.isnan(block.values), axis=0) >= LEAST_READINGS
    block = block._replace(values=np.where(enough, block.values, np.nan)).newest(_MOST_LEARNED)
    notes = np.full(_NOTES * len(enough), np.nan)
    return _filled(block, notes, NEVER, hold).block.newest(_MOST_LEARNED)


class Holding(Adapter):
    """A reading stands until its channel's next, a row with nothing measured, or `hold` ns."""

    def __init__(self, inner: Filter, channels: Sequence[str], hold: int) -> None:
        super().__init__(inner, {f"held {name}": _NOTES for name in channels})
        self._hold = hold
        # Chunks are sized by this, and a row may bring a few hundred repeats.
        self.row_cost = 4 * inner.row_cost

    def prepare(self, block: Block, notes: Floats, before: int) -> Prepared:
        return _filled(block, notes, before, self._hold)
