"""A table as it arrived: named columns of cells that nothing has interpreted yet."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import polars as pl
import pydantic_core

from service.errors import Invalid, TooLarge, shown
from service.settings import Settings
from service.tables.pacing import CELLS_A_TURN, in_turns

# A short column stays a list, since a data frame costs more than the rest of a small request.
Column = list[Any] | pl.Series
SHORT = 32


@dataclass(slots=True)
class Table:
    columns: dict[str, Column]
    rows: int
    untyped: bool = False  # every cell is text, as in CSV
    separator: str = ""
    localised: bool = False  # numbers may have a decimal comma or thousands separators
    units: dict[str, str] = field(default_factory=dict)  # what a unit row says, by heading
    ignored_rows: int = 0  # totals and remarks below the readings


def decoded(text: bytes, first_line: int = 1) -> str:
    try:
        return text.decode()
    except UnicodeDecodeError as error:
        line = first_line + text.count(b"\n", 0, error.start)
        raise Invalid(
            f"The body cannot be read: line {line} is not UTF-8. Save the file as UTF-8; in "
            "Excel, choose 'CSV UTF-8'."
        ) from None


def check_size(rows: int, columns: int, settings: Settings) -> None:
    if columns > settings.max_columns:
        raise TooLarge(
            f"The table has {columns:,} columns, {settings.beyond('max_columns')}. A list under "
            'a key fills columns; for many rows, send {"columns": {"name": [...]}}.'
        )
    # Rows take room even with no column.
    if (cells := rows * max(columns, 1)) > settings.max_cells:
        raise TooLarge(
            f"The table has {cells:,} cells, {settings.beyond('max_cells')}. "
            "Split it into fewer rows a request."
        )


def check_bytes(size: int, settings: Settings) -> None:
    if size > settings.max_body_bytes:
        beyond = settings.beyond("max_body_bytes")
        raise TooLarge(f"Unpacked, the body's bytes are {beyond}. Send it in parts.")


def check_room(size: int, settings: Settings) -> None:
    """Refuse what would not fit in memory even with no other request in progress."""
    if size > settings.max_buffered_bytes:
        raise TooLarge(
            f"Reading the body would take about {size:,} bytes of memory, "
            f"{settings.beyond('max_buffered_bytes')}. Send it in parts."
        )


def named_columns(names: Sequence[str], columns: Sequence[pl.Series]) -> dict[str, Column]:
    names = [name or f"column {place}" for place, name in enumerate(names, 1)]
    for name, count in Counter(names).items():
        if count > 1:
            raise Invalid(f"{count} columns are headed {shown(name)}. Give each its own heading.")
    # Polars takes some names for patterns, so its series go without.
    return {name: column.alias("") for name, column in zip(names, columns, strict=True)}


@contextmanager
def convertible() -> Iterator[None]:
    """Arrow and Parquet can hold types and values that Polars has no way to convert."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(error).partition("\n")[0][:200]
        raise Invalid(
            f"A column cannot be converted: {reason}. Use numbers, text, and ordinary dates."
        ) from None


def make_table(columns: dict[str, Column], rows: int, settings: Settings) -> Table:
    """Spread each column of lists, `y`, into `y0`, `y1`…, and pack long columns."""
    flat: dict[str, Column] = {}
    for name, column in columns.items():
        width = list_width(column)
        if width is None:
            flat[name] = column
            continue
        check_size(rows, len(flat) + width, settings)
        for place in range(width):
            flat[spread(name, place, columns, flat)] = element(column, place)
    if rows > SHORT:
        flat = {name: packed(column) for name, column in flat.items()}
    return Table(flat, rows)


def spread(name: str, place: int, *taken: Container[str]) -> str:
    """The column that this place in a list fills."""
    if any(f"{name}{place}" in names for names in taken):
        raise Invalid(
            f"The list under {shown(name)} fills {shown(f'{name}{place}')}, which is also a "
            "column. Send only one of them."
        )
    return f"{name}{place}"


def list_width(column: Column) -> int | None:
    if isinstance(column, list):
        kinds = set(map(type, column))
        if list not in kinds or not kinds <= {list, type(None)}:
            return None
        return max(len(cell or ()) for cell in column)
    if isinstance(column.dtype, pl.Array):
        return column.dtype.size
    return (
        int(column.list.len().fill_null(0).to_numpy().max(initial=0))
        if column.dtype == pl.List
        else None
    )


def element(column: Column, place: int) -> Column:
    if isinstance(column, list):
        return [cell[place] if place < len(cell or ()) else None for cell in column]
    return (
        column.arr.get(place)
        if column.dtype == pl.Array
        else column.list.get(place, null_on_oob=True)
    )


def packed(column: Column) -> Column:
    """A series, if the cells are all of one kind and none loses a digit."""
    if isinstance(column, pl.Series):
        return column
    kinds = (every := set(map(type, column))) - {type(None)}
    if int in kinds and kinds <= {int, float}:
        wholes = column if every == {int} else [cell for cell in column if type(cell) is int]
        if max(max(wholes), -min(wholes)) >= (2**53 if float in kinds else 2**63):
            return column
        return pl.Series(column, dtype=pl.Float64 if float in kinds else pl.Int64)
    return pl.Series(column) if len(kinds) <= 1 and kinds <= {float, str, bool} else column


def as_series(column: Column) -> pl.Series:
    """Any column as a series. Cells of mixed kinds become text."""
    if isinstance(cells := packed(column), pl.Series):
        return cells
    return text_series(cells)


def text_series(cells: list[Any]) -> pl.Series:
    return pl.Series([as_text(cell) for cell in in_turns(cells, CELLS_A_TURN)], dtype=pl.String)


def as_text(cell: Any) -> str | None:
    if cell is None or isinstance(cell, str):
        return cell
    # As an identifier or a session's name, 7.0 is 7.
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return pydantic_core.to_json(cell, fallback=str).decode()
