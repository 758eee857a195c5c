"""A table's readings, cut into requests that add up to what one upload would store."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from estimators.arrays import Ints
from service.errors import listed
from service.readings import ID, Readings
from service.sessions.engine import Engine
from service.tables.formats import ARROW
from service.tables.output import encode, frame_of, without_formula
from service.tables.times import time_series

_BYTES, _SECONDS, _TEXT_BYTES = 8 * 2**20, 5, 32
_ROWS = re.compile(r"(?<=\bAt )rows? (\d+(?:, \d+)*)")


class Shipment(NamedTuple):
    """Session k has the rows from bounds[k] to bounds[k + 1], in order of time."""

    sessions: list[str]
    rows: Readings  # tagged with their place in the table
    bounds: Ints
    dates: bool
    keys: dict[str, pl.Series]  # for a fleet, the columns that name each row's session

    def end_of(self, start: int, size: int) -> int:
        """Where a chunk of about `size` rows ends.

        Equal rows at one time must go together, or the later would count as a retry. A session's
        rows go together if they fit, so that it learns from them all.
        """
        place = int(self.bounds.searchsorted(start + size, "right"))
        if (whole := self.bounds.item(place - 1)) > start:
            return whole
        times = self.rows.times[start : self.bounds[place]]
        before = times.searchsorted(times[size]) or times.searchsorted(times[0], "right")
        return start + int(before)

    def request(self, start: int, stop: int) -> dict[str, object]:
        """Arrow, in which nothing is left to interpret."""
        rows = self.rows[start:stop]
        times = time_series(rows.times, True) if self.dates else pl.Series(rows.times)
        columns = {"t": times, **dict(zip(rows.names, rows.values.T, strict=True))}
        columns |= {name: column[start:stop] for name, column in self.keys.items()}
        if rows.ids is not None:
            columns[ID] = without_formula(pl.Series(rows.ids.tolist(), dtype=pl.String))
        return {
            "content": b"".join(encode(frame_of(columns), ARROW, {})),
            "headers": {"content-type": ARROW},
            "params": {"time": "t", "precision": "ns"},
        }

    def in_table(self, message: str, start: int) -> str:
        """The service counts rows from the start of a chunk."""
        tags = np.asarray(self.rows.tags)

        def renumbered(found: re.Match[str]) -> str:
            places = start - 1 + np.array(found[1].split(", "), np.int64)
            return found[0].replace(found[1], listed((tags[places] + 1).tolist()))

        return _ROWS.sub(renumbered, message)


def usual_size(engine: Engine, rows: Readings, texts: int) -> int:
    """Rows that make a modest body, and a few seconds' work."""
    width = 8 * (1 + len(rows.names)) + _TEXT_BYTES * (texts + (rows.ids is not None))
    return max(1, min(_BYTES // width, int(_SECONDS / engine.filter.row_cost)))
