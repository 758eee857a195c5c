"""Rows of readings in columns: the form they have between a table, the store and a filter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from estimators.arrays import Flags, Floats, Ints

# Times are nanoseconds since 1970. The margin to the ends of int64 leaves room for arithmetic.
LATEST = 9_200_000_000 * 10**9
EARLIEST = -LATEST
SECOND = 10**9
DAY = 86400 * SECOND
ID = "reading_id"
# A stored column, in seconds. No model can read it, since a name has no space at its ends.
ARRIVED = " arrived"


@dataclass(slots=True)
class Readings:
    """Never changed once made. A column that is absent is the same as one that is all NaN."""

    times: Ints
    names: tuple[str, ...]
    values: Floats  # by row and name
    ids: NDArray[np.object_] | None = None  # text or None
    tags: Ints | None = None  # the caller's number for each row it wants back, otherwise −1

    @staticmethod
    def unmeasured(times: Ints) -> Readings:
        return Readings(times, (), np.empty((len(times), 0)))

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | Ints | Flags) -> Readings:
        ids = None if self.ids is None else self.ids[rows]
        tags = None if self.tags is None else self.tags[rows]
        return Readings(self.times[rows], self.names, self.values[rows], ids, tags)

    def tagged(self, tags: Ints | None = None) -> Readings:
        """The same rows with these tags, or else numbered in their present order."""
        tags = np.arange(len(self)) if tags is None else tags
        return Readings(self.times, self.names, self.values, self.ids, tags)

    def at(self, times: Ints) -> Readings:
        """The same rows with these times."""
        return Readings(times, self.names, self.values, self.ids, self.tags)

    def select(self, names: tuple[str, ...]) -> Floats:
        if names == self.names:
            return np.ascontiguousarray(self.values)
        selected = np.empty((len(self), len(names)))
        for place, name in enumerate(names):
            present = name in self.names
            selected[:, place] = self.values[:, self.names.index(name)] if present else np.nan
        return selected

    def between(self, first: int, last: int) -> Readings:
        """Of rows in order of time, those from `first` to `last` inclusive."""
        return self[self.times.searchsorted(first) : self.times.searchsorted(last, "right")]

    def by_time(self) -> Readings:
        if len(self) < 2 or (self.times[1:] >= self.times[:-1]).all():
            return self
        return self[np.argsort(self.times, kind="stable")]


def join(pieces: Sequence[Readings]) -> Readings:
    """One after another, with every column that any of them has."""
    if len(pieces) < 2:
        return pieces[0] if pieces else Readings.unmeasured(np.empty(0, np.int64))
    names = tuple(dict.fromkeys(name for piece in pieces for name in piece.names))

    def optional(columns: list[Any], blank: int | None) -> Any:
        if all(column is None for column in columns):
            return None
        pairs = zip(columns, pieces, strict=True)
        return np.concatenate([np.full(len(p), blank) if c is None else c for c, p in pairs])

    return Readings(
        np.concatenate([piece.times for piece in pieces]),
        names,
        np.concatenate([piece.select(names) for piece in pieces]),
        optional([piece.ids for piece in pieces], None),
        optional([piece.tags for piece in pieces], -1),
    )
