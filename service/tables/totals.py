"""Rows below a CSV's readings that are none: totals, and closing remarks."""

import re
from itertools import permutations, takewhile

import numpy as np
import polars as pl

from estimators.arrays import Floats
from service.readings import Readings
from service.tables.csv_layout import CsvLayout, Row
from service.tables.dates import is_date
from service.tables.names import caseless

_LABEL = re.compile(
    r"(?:grand )?(?:totals?|totaal|totale|sum|summe|gesamt|average|avg|mean|min|max|minimum"
    r"|maximum|count)\b",
    re.IGNORECASE,
)
_MOST_FOOTERS = 20


def footer_rows(cells: pl.DataFrame, layout: CsvLayout) -> tuple[int, int]:
    """How many rows to cut from the end, and how many of those are not blank."""
    head, tail = _rows(cells.head(2)), _rows(cells.tail(_MOST_FOOTERS))
    filled = [place for place, row in enumerate(tail) if not row.blank]
    cut = count = 0
    while len(filled) > 1:
        row, before = tail[filled[-1]], tail[filled[-2]]
        if not (_is_remark(row, before, layout) or _spans_all(row, before, head)):
            break
        filled.pop()
        cut, count = len(tail) - filled[-1] - 1, count + 1
    return cut, count


def _rows(cells: pl.DataFrame) -> list[Row]:
    return [Row([(cell or "").strip() for cell in row], 0) for row in cells.rows()]


def _is_remark(row: Row, before: Row, layout: CsvLayout) -> bool:
    """A label stands where a value belongs, or else in a row that lacks the others' date."""
    place, first = next((place, cell) for place, cell in enumerate(row.cells) if cell)
    if first == "```":
        return True
    if caseless(first) in layout.labels:
        return False
    if _LABEL.match(first):
        undated = any(map(is_date, before.cells)) and not any(map(is_date, row.cells))
        return bool(row.values()) and (place in layout.numeric or undated)
    # A remark of one word could as well be a misspelled time.
    alone = row.words() == {0} and not row.values()
    return layout.timed and alone and 0 in layout.numeric and " " in first


def _spans_all(row: Row, before: Row, head: list[Row]) -> bool:
    """In a table of periods that follow each other, one runs from the first start to the end."""
    dated = [place for place, cell in enumerate(row.cells) if is_date(cell)][:8]
    first, second = head[0].cells, head[1].cells
    return any(
        row.cells[start] == first[start] != before.cells[start]
        and row.cells[end] == before.cells[end] != first[end] == second[start]
        for start, end in permutations(dated, 2)
    )


def ends_in_total(readings: Readings) -> bool:
    """Whether the last row goes back to the first time, with the sum of every column."""
    times, above, last = readings.times, readings.values[:-1], readings.values[-1:]
    if len(times) < 6 or times[-1] != times[0] or (np.diff(times[:-1]) <= 0).any():
        return False
    # A few small whole numbers add up by chance.
    telling = (np.count_nonzero(np.nan_to_num(above), axis=0) >= 5).any()
    return bool(telling and np.allclose(np.nansum(above, axis=0), np.nan_to_num(last), 1e-4, 0))


def summary_rows(first: pl.Series, values: Floats) -> int:
    """How many last rows have a label such as Total in the first column, borne out by `values`."""
    labels = reversed(first.tail(_MOST_FOOTERS).to_list())
    count = len(list(takewhile(lambda cell: _LABEL.match((cell or "").strip()), labels)))
    above = values[: len(values) - count]
    if not count or len(above) < 2:
        return 0
    sums = np.nansum(above, axis=0)
    wanted = np.array([sums, sums / np.maximum(np.count_nonzero(above == above, axis=0), 1)])
    agrees = np.isclose(values[-count:, None], wanted, rtol=0.01, atol=0)
    borne_out = (agrees | np.isnan(values[-count:, None])).all(axis=2) & agrees.any(axis=2)
    return count * bool(borne_out.any())
