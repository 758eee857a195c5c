"""An answer with a row for each row that was sent. An incomplete row's is all null."""

from typing import Any, NamedTuple

import numpy as np
import orjson
import polars as pl
from numpy.typing import NDArray

from estimators.arrays import Flags, Ints
from service.tables.output import frame_of


class Picked(NamedTuple):
    """A column of text, as places among a few names."""

    names: tuple[str, ...]
    places: Ints

    def tolist(self) -> list[str]:
        return [self.names[place] for place in self.places.tolist()]

    def series(self) -> pl.Series:
        return pl.Series(self.names).gather(self.places)


Columns = dict[str, NDArray[Any] | Picked]


class Results(NamedTuple):
    columns: Columns  # of the complete rows
    complete: Flags
    around: dict[str, Any]

    def json(self) -> bytes:
        """For a few rows, which a data frame would cost more than."""
        found = zip(*(column.tolist() for column in self.columns.values()), strict=True)
        blank = [None] * len(self.columns)
        rows = [
            dict(zip(self.columns, next(found) if whole else blank, strict=True))
            for whole in self.complete.tolist()
        ]
        return orjson.dumps(self.around | {"rows": rows})

    def frame(self) -> pl.DataFrame:
        frame = frame_of(
            {
                name: column.series() if isinstance(column, Picked) else column
                for name, column in self.columns.items()
            }
        )
        if self.complete.all():
            return frame
        places = np.where(self.complete, np.cumsum(self.complete) - 1, np.nan)
        picks = pl.Series(places, nan_to_null=True).cast(pl.UInt32)
        return pl.DataFrame([column.gather(picks) for column in frame.get_columns()])
