"""What a cell means as a number or an identifier.

Each rule is written for one cell. For a series, Polars converts the plain cells in bulk, and
only the distinct ones left over go through the rule.
"""

import math
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from estimators.arrays import Floats, Ints
from service.errors import Invalid, shown
from service.tables.pacing import CELLS_A_TURN, in_turns
from service.tables.table import Column, as_text

NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)
NOT_MEASURED = frozenset({"", "null", "nan", "na", "n/a", "unavailable", "unknown"})
# This bound on any number that a client gives keeps every square finite.
LARGEST = 1e150
_PER_SECOND = {"ms": 1e3, "us": 1e6, "ns": 1e9}
SWITCHES = {"true": 1.0, "on": 1.0, "false": 0.0, "off": 0.0}
# How text starts that a spreadsheet would run. CSV output puts an apostrophe before it.
FORMULA = r"'*(?:[\t\r]|\s*[=+\-@])"
_GUARDED = re.compile(f"'{FORMULA}")
_TEXTS_A_TURN = 4 * CELLS_A_TURN


def is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.strip().lower() in NOT_MEASURED
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def bad_cell(row: int, heading: str, cell: Any, reason: str) -> Invalid:
    return Invalid(f"Row {row + 1}, column {shown(heading)}: {shown(cell)} {reason}.")


def leftovers[Result](
    series: pl.Series, rows: Ints, rule: Callable[[int, Any], Result]
) -> Iterator[tuple[int, Result]]:
    """Apply a rule to the cells at these rows, once for each distinct text."""
    known: dict[str, Result] = {}
    for start in in_turns(range(0, len(rows), CELLS_A_TURN)):
        some = rows[start : start + CELLS_A_TURN]
        for row, cell in zip(some.tolist(), series.gather(some).to_list(), strict=True):
            if not isinstance(cell, str):
                yield row, rule(row, cell)
                continue
            if cell not in known:
                known[cell] = rule(row, cell)
            yield row, known[cell]


def distinct(series: pl.Series) -> tuple[Ints, Ints]:
    """Where each different cell first stands, and each cell's place among those."""
    firsts = series.arg_unique()
    places = series.replace_strict(series.gather(firsts), pl.int_range(len(firsts), eager=True))
    return firsts.to_numpy(), places.to_numpy()


def only_where(keep: pl.Series, series: pl.Series) -> pl.Series:
    """The series, with null in the other cells."""
    return pl.select(pl.when(keep).then(series)).to_series()


def plain(series: pl.Series) -> pl.Series:
    """The series as text, if it is neither numbers nor a kind that Python takes as it is."""
    kind = series.dtype
    if kind.is_nested():
        return pl.select(pl.when(series.is_not_null()).then(pl.lit("[…]"))).to_series().alias("")
    if isinstance(kind, pl.Duration):
        return series.to_physical() / _PER_SECOND[kind.time_unit]
    if kind in (pl.Date, pl.Datetime):
        # Databases mark "never" with the largest date, which Polars cannot write out.
        per_day = 86_400 * _PER_SECOND[kind.time_unit] if isinstance(kind, pl.Datetime) else 1
        far = (series.to_physical() / per_day).abs() > 700_000
        near = only_where(~far, series).cast(pl.String)
        return pl.select(pl.when(far).then(pl.lit("9999-12-31")).otherwise(near)).to_series()
    if kind in (pl.Null, pl.Time) or kind.is_decimal():
        return series.cast(pl.String)
    return series


def first_cell(column: Column) -> Any:
    """The first that is not blank, if one comes early."""
    if isinstance(column, pl.Series):
        column = plain(column.drop_nulls().head(100)).to_list()
    return next((cell for cell in column if not is_blank(cell)), None)


def as_number(cell: Any) -> float:
    """NaN if not measured, and infinity for anything that is no finite number."""
    if isinstance(cell, float):
        return cell
    if is_blank(cell):
        return math.nan
    if isinstance(cell, str):
        text = cell.strip().lower()
        return float(text) if NUMBER.fullmatch(text) else SWITCHES.get(text, math.inf)
    return float(Decimal(cell)) if isinstance(cell, int) else math.inf


def read_numbers(out: Floats, column: Column, heading: str, least: float, skip: bool) -> int:
    """Fill `out`, and return how many bad cells were taken as not measured."""
    skipped = 0

    def rule(row: int, cell: Any) -> tuple[float, bool]:
        value = as_number(cell)
        if not (abs(value) > LARGEST or value < least):
            return value, False
        if skip:
            return math.nan, True
        reason = (
            "is not a number within ±1e150" if abs(value) > LARGEST else "is a negative accuracy"
        )
        advice = "Correct it, or add ?bad_values=skip to take such cells as not measured"
        raise bad_cell(row, heading, cell, f"{reason}. {advice}")

    if isinstance(column, list):
        for row, cell in enumerate(column):
            out[row], bad = rule(row, cell)
            skipped += bad
        return skipped
    series = plain(column)
    numbers = series.cast(pl.Float64, strict=False)
    if series.dtype == pl.String and numbers.null_count() > series.null_count():
        numbers = series.str.strip_chars().cast(pl.Float64, strict=False)
    # Left to `to_numpy`, filling and joining would keep other threads waiting.
    out[:] = (numbers.fill_null(math.nan) if numbers.has_nulls() else numbers).rechunk().to_numpy()
    odd = (out > LARGEST) | (out < max(least, -LARGEST))
    if not series.dtype.is_numeric():
        odd |= np.isnan(out) & series.is_not_null().to_numpy()
    if not len(rows := np.flatnonzero(odd)):
        return 0
    firsts, places = distinct(series.gather(rows))
    ruled = (result for _, result in leftovers(series, rows[firsts], rule))
    values, bads = np.fromiter(ruled, (np.float64, 2), len(firsts))[places].T
    out[rows] = values
    return int(bads.sum())


def _identifier(cell: Any) -> str | None:
    if is_blank(cell):
        return None
    if isinstance(cell, str):
        return cell[1:] if _GUARDED.match(cell) else cell
    return as_text(cell)


def read_identifiers(column: Column) -> NDArray[np.object_]:
    """As text, so that 7 in JSON and 7 in CSV are the same reading."""
    if isinstance(column, list):
        return np.array([_identifier(cell) for cell in column], dtype=object)
    series, identifiers = plain(column), np.empty(len(column), object)
    if series.dtype.is_integer():
        series = series.cast(pl.String)
    odd = np.arange(len(series))
    if series.dtype == pl.String:
        for start in in_turns(range(0, len(series), _TEXTS_A_TURN)):
            some = slice(start, start + _TEXTS_A_TURN)
            identifiers[some] = series[some].to_list()
        # No word for "not measured" has a digit.
        odd = (series.str.starts_with("'") | ~series.str.contains("[0-9]")).arg_true().to_numpy()
    for row, text in leftovers(series, odd, lambda _, cell: _identifier(cell)):
        identifiers[row] = text
    return identifiers
