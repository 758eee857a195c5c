"""Columns of labels, such as `high` or `scrap`, as a channel of ones and zeros for each label."""

import math
from typing import Any

import numpy as np
import polars as pl

from estimators.arrays import Floats, Ints
from service.errors import Invalid, listed, shown, suggestion
from service.tables.cells import as_number, bad_cell, distinct, is_blank, plain
from service.tables.names import caseless
from service.tables.table import Column

_BLANK, _UNKNOWN = -1, -2


def label_key(cell: Any) -> float | str | None:
    """What the spellings of a label share: `High` and `high`; 1, `1.0`, `true` and `on`."""
    if math.isfinite(number := as_number(cell)):
        # As floats, long codes would lose the digits that tell them apart.
        long = abs(number) >= 2**53 and (digits := str(cell).strip()).isdecimal()
        return digits if long else number
    return caseless(cell) if isinstance(cell, str) else None


def as_texts(column: pl.Series) -> pl.Series:
    return plain(column).cast(pl.String).fill_null("")


class Choice:
    """A column whose cells are each one of these labels."""

    def __init__(self, column: str, labels: tuple[str, ...]) -> None:
        self.column, self.labels = column, labels
        self.channels = tuple(f"{column}_{label}" for label in labels)
        self._places: dict[float | str | None, int] = {}
        for place, label in enumerate(labels):
            if (first := self._places.setdefault(label_key(label), place)) != place:
                raise Invalid(
                    f"The labels {listed([labels[first], label])} of {shown(column)} would match "
                    "the same cells. Keep one."
                )

    def place(self, cell: Any) -> int:
        """Negative if it is no label. A label such as `unknown` outranks "not measured"."""
        place = self._places.get(label_key(cell))
        return (_BLANK if is_blank(cell) else _UNKNOWN) if place is None else place

    def _places_of(self, column: Column) -> Ints:
        if isinstance(column, list):
            return np.array([self.place(cell) for cell in column], np.int64)
        texts = as_texts(column)
        firsts, places = distinct(texts)
        return np.array([self.place(cell) for cell in texts.gather(firsts)], np.int64)[places]

    def places(self, column: Column, heading: str, skip: bool) -> tuple[Ints, int]:
        """Each cell's `place`, and how many bad cells were skipped."""
        if not len(column):
            return np.empty(0, np.int64), 0
        places = self._places_of(column)
        unknown = places == _UNKNOWN
        if (skipped := int(np.count_nonzero(unknown))) and not skip:
            row = int(unknown.argmax())
            cell = column[row] if isinstance(column, list) else plain(column)[row]
            nearest = suggestion(str(cell), self.labels) or suggestion(
                str(cell).lower(), self.labels
            )
            raise bad_cell(
                row,
                heading,
                cell,
                f"is none of the labels {listed(self.labels)}.{nearest} Correct it, or add "
                "?bad_values=skip to take such cells as not measured",
            )
        return places, skipped

    def read(self, out: Floats, column: Column, heading: str, skip: bool) -> int:
        """Fill the rows of `out` that have a label, and return how many bad cells were skipped.

        `out` has a column for each label, which holds whatever the table gave for it directly.
        """
        places, skipped = self.places(column, heading, skip)
        labelled = (places >= 0)[:, None]
        ones = np.equal.outer(np.arange(len(self.labels)), places).T
        if (clashes := labelled & ~np.isnan(out) & (out != ones)).any():
            row, place = np.argwhere(clashes)[0].tolist()
            raise Invalid(
                f"Row {row + 1}: columns {listed([heading, self.channels[place]])} disagree. "
                "Give only one of them."
            )
        np.copyto(out, ones, where=labelled)
        return skipped
