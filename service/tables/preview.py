"""What a table's columns hold, for someone who has yet to choose among them."""

from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from service.errors import Invalid
from service.tables import survey
from service.tables.cells import NOT_MEASURED, first_cell, plain
from service.tables.clock import counts_seconds
from service.tables.headings import Headings
from service.tables.names import short_names
from service.tables.table import Table, as_series, as_text

_SHOWN = 80  # characters of a cell
_BLANK = rf"(?i)^\s*({'|'.join(NOT_MEASURED)})\s*$"
_SCHEMA = {"heading": str, "name": str, "holds": str, "is_time": bool, "has_unit": bool}
_SCHEMA |= {"rises": bool, "distinct": int, "first": str}


def _time_columns(table: Table, decimal: str | None) -> dict[str, survey.Content]:
    """What they hold as a time, by heading. Empty if there is none, or it takes `?time=` to say."""
    headings = Headings(table, [], decimal)
    with suppress(Invalid):
        if (clock := headings.take_time(None)) is not None:
            taken = table.columns.keys() - headings.unused.keys()
            return dict.fromkeys(taken, survey.content(clock.cells))
    return {}


def _measured(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String:
        return ~cells.str.contains(_BLANK) & cells.is_not_null()
    return (cells.fill_nan(None) if cells.dtype.is_float() else cells).is_not_null()


def preview(table: Table, decimal: str | None) -> tuple[pl.DataFrame, int]:
    """A row for each column, and the count of the table's rows."""
    names, timing = short_names(list(table.columns)), _time_columns(table, decimal)
    rows: list[tuple[Any, ...]] = []
    headings = Headings(table, [], decimal)
    # Where rows have times, an empty one is only space between them.
    counted = np.full(table.rows, not timing)
    for heading, column in headings.rest().items():
        cells = plain(as_series(column))
        counted |= (measured := _measured(cells)).to_numpy()
        cells = cells.filter(measured)
        holds = timing.get(heading) or survey.content(column)
        first = as_text(first_cell(table.columns[heading]))
        rises = holds == "numbers" and survey.rises(column)
        padded = holds == "text" and cells.dtype == pl.String
        distinct = (cells.str.strip_chars() if padded else cells).n_unique()
        first = first and first.strip()[:_SHOWN]
        timed = heading in timing, not counts_seconds(headings.stated(heading))
        rows.append((heading, names[heading], holds, *timed, rises, distinct, first))
    return pl.DataFrame(rows, _SCHEMA, orient="row"), int(counted.sum())
