"""Thinning rows for a plot: each stretch keeps its highest and lowest, so no peak is lost."""

from typing import NamedTuple

import numpy as np

from estimators.arrays import Flags
from estimators.filters.protocol import Trace
from service.readings import Readings, join
from service.schemas.spec import Names
from service.sessions.engine import Replay


class Sieve(NamedTuple):
    """Picks from rows that are tagged 0, 1, 2…, and gives the same whether in parts or whole."""

    names: Names
    rows: int
    most: int

    @staticmethod
    def of(names: Names, rows: int, most: int | None) -> "Sieve | None":
        return Sieve(names, rows, most) if most is not None and rows > most else None

    def pick(self, rows: Readings, trace: Trace) -> Flags:
        tags = np.arange(len(rows)) if rows.tags is None else rows.tags
        # With few points to spare, the readings' extremes come before the states'.
        estimates = trace.mean, trace.extra[:, : len(self.names.classes)]
        columns = np.hstack((rows.select(self.names.channels), *estimates)).T[: self.most // 2 - 1]
        keep: Flags = (tags == 0) | (tags == self.rows - 1)
        stretch = tags * ((self.most - 2) // max(2 * len(columns), 1)) // self.rows
        starts = np.flatnonzero(np.diff(stretch, prepend=-1))
        places = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(tags)))
        for column in columns:
            for extreme in (np.fmin, np.fmax):
                hits = np.flatnonzero(column == extreme.reduceat(column, starts)[places])
                keep[hits[np.diff(places[hits], prepend=-1) > 0]] = True
        return keep

    def finish(self, replay: Replay) -> Replay:
        """Pick again from what each chunk kept."""
        kept = sorted((part for part in replay.kept if len(part[0])), key=lambda p: p[0].times[0])
        rows = join([rows for rows, _ in kept])
        trace = Trace._make(map(np.concatenate, zip(*(trace for _, trace in kept), strict=True)))
        keep = self.pick(rows, trace)
        return replay._replace(kept=[(rows[keep], trace.at(keep))])
