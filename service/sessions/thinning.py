"""Thinning rows for a plot: each stretch keeps its highest and lowest, so no peak is lost."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from estimators.arrays import Flags, Ints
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
    estimates: bool = True  # whether their extremes count, beside the readings'

    @staticmethod
    def of(names: Names, rows: int, most: int | None, estimates: bool = True) -> Sieve | None:
        return Sieve(names, rows, most, estimates) if most is not None and rows > most else None

    def pick(self, rows: Readings, trace: Trace | None = None) -> Flags:
        tags = np.arange(len(rows)) if rows.tags is None else rows.tags
        # With few points to spare, the readings' extremes come before the states'.
        parts = [rows.select(self.names.channels)]
        if trace is not None and self.estimates:
            parts += trace.mean, trace.extra[:, : len(self.names.classes)]
        left = min(sum(part.shape[1] for part in parts), self.most // 2 - 1)
        keep: Flags = (tags == 0) | (tags == self.rows - 1)
        stretches = tags * ((self.most - 2) // max(2 * left, 1)) // self.rows
        for part in parts:
            if (columns := min(part.shape[1], left)) > 0:
                mark_extremes(keep, stretches, np.require(part, None, ("C", "W")), columns)
            left -= columns
        return keep

    def picks(self, pieces: Iterable[Readings]) -> Ints:
        """The tags that the readings alone select."""
        rows = join([piece[self.pick(piece)] for piece in pieces])
        assert rows.tags is not None
        return rows.tags[self.pick(rows)]

    def finish(self, replay: Replay) -> Replay:
        """Pick again from what each chunk kept."""
        kept = sorted((part for part in replay.kept if len(part[0])), key=lambda p: p[0].times[0])
        rows = join([rows for rows, _ in kept])
        trace = Trace._make(map(np.concatenate, zip(*(trace for _, trace in kept), strict=True)))
        keep = self.pick(rows, trace)
        return replay._replace(kept=[(rows[keep], trace.at(keep))])
