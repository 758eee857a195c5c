"""Thinning rows for a plot: each stretch keeps its highest and lowest, so no peak is lost."""

from typing import NamedTuple

import numpy as np

from estimators.arrays import Flags
from estimators.extremes import mark_extremes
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
        parts = rows.select(self.names.channels), trace.mean, trace.extra
        widths = len(self.names.channels), len(self.names.states), len(self.names.classes)
        left = min(sum(widths), self.most // 2 - 1)
        keep: Flags = (tags == 0) | (tags == self.rows - 1)
        stretches = tags * ((self.most - 2) // max(2 * left, 1)) // self.rows
        for part, width in zip(parts, widths, strict=True):
            if (columns := min(width, left)) > 0:
                mark_extremes(keep, stretches, np.require(part, requirements="CW"), columns)
            left -= columns
        return keep

    def finish(self, replay: Replay) -> Replay:
        """Pick again from what each chunk kept."""
        kept = sorted((part for part in replay.kept if len(part[0])), key=lambda p: p[0].times[0])
        rows = join([rows for rows, _ in kept])
        trace = Trace._make(map(np.concatenate, zip(*(trace for _, trace in kept), strict=True)))
        keep = self.pick(rows, trace)
        return replay._replace(kept=[(rows[keep], trace.at(keep))])
