"""From JSON rows or columns to a table. Those of a long text are packed as they are parsed."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import polars as pl
import pydantic_core

from service.errors import Invalid, shown
from service.settings import Settings
from service.tables.json_text import LongArray, filled
from service.tables.pacing import CELLS_A_TURN, give_way, in_turns
from service.tables.table import (
    Column,
    Table,
    check_size,
    element,
    list_width,
    make_table,
    packed,
    spread,
    text_series,
)

# Fewer cells than this cost more as a series than as a list.
_FEWEST = 512


def table_from_json(document: Any, settings: Settings) -> Table:
    if isinstance(document, LongArray):
        return table_from_pieces(document.pieces(), settings)
    if holds_columns(document):
        return _from_columns(document["columns"], settings)
    if isinstance(document, dict):
        document = [filled(document, settings)]
    if not isinstance(document, list):
        raise Invalid('A table in JSON is an object, an array of objects, or {"columns": {...}}.')
    names = _names(document, 0)
    check_size(len(document), len(names), settings)
    columns: dict[str, Column] = {name: [row.get(name) for row in document] for name in names}
    return make_table(columns, len(document), settings)


def holds_columns(document: Any) -> bool:
    alone = isinstance(document, dict) and len(document) == 1
    return alone and isinstance(document.get("columns"), dict)


def table_from_pieces(pieces: Iterable[list[Any]], settings: Settings) -> Table:
    """From rows that come a few at a time."""
    columns: dict[str, _Gathered] = {}
    count = 0
    for rows in pieces:
        give_way()
        names = _names(rows, count)
        check_size(count + len(rows), len(columns.keys() | names), settings)
        for name in in_turns(names, 1 + CELLS_A_TURN // (len(rows) + 1)):
            if name not in columns:
                columns[name] = _Gathered()
            columns[name].add([row.get(name) for row in rows], count)
        count += len(rows)
    return _finished(columns, count, settings)


def _names(rows: list[Any], before: int) -> dict[str, None]:
    """In the order of their first appearance."""
    if set(map(type, rows)) - {dict}:
        place = next(place for place, row in enumerate(rows) if type(row) is not dict)
        raise Invalid(
            f"Row {before + place + 1} is {shown(rows[place])}, but must be an object such as "
            '{"y": 1.5}.'
        )
    names = dict.fromkeys(rows[0] if rows else ())
    more = len(rows) > 1 and len(set().union(*rows)) > len(names)
    return dict.fromkeys(chain.from_iterable(rows)) if more else names


def _from_columns(columns: dict[str, Any], settings: Settings) -> Table:
    rows, gathered = None, {}
    for name, column in columns.items():
        if isinstance(column, LongArray):
            column = gathered[name] = _gathered(column, len(columns), settings)
        elif not isinstance(column, list):
            raise Invalid(f"Column {shown(name)} must be a list, with a value for each row.")
        if rows not in (None, len(column)):
            raise Invalid(
                f"Column {shown(name)} has {len(column)} values, but those before it have {rows}. "
                "Fill the gaps with null."
            )
        rows = len(column)
    check_size(rows or 0, len(columns), settings)
    if gathered:
        return _finished(gathered, rows or 0, settings)
    return make_table(columns, rows or 0, settings)


def _gathered(array: LongArray, columns: int, settings: Settings) -> _Gathered:
    column = _Gathered()
    for cells in array.pieces():
        check_size(len(column) + len(cells), columns, settings)
        column.add(cells, len(column))
    return column


def _finished(columns: dict[str, _Gathered], rows: int, settings: Settings) -> Table:
    flat: dict[str, Column] = {}
    for name, column in in_turns(columns.items()):
        column.close(rows)
        if column.width is None:
            flat[name] = column.whole()
            continue
        check_size(rows, len(flat) + column.width, settings)
        for place, own in enumerate(in_turns(column.elements(column.width))):
            flat[spread(name, place, columns, flat)] = own.whole()
    return Table(flat, rows)


class _Gathered:
    """One column. Cells of mixed kinds become text, which every reader takes to mean the same."""

    def __init__(self) -> None:
        self._parts: list[pl.Series] = []
        self._loose: list[Any] = []
        self._packed = 0
        self._widths: set[int | None] = set()  # of the parts with any value

    def __len__(self) -> int:
        return self._packed + len(self._loose)

    @property
    def width(self) -> int | None:
        """Of the longest list, if the cells are lists."""
        return None if None in self._widths else max(filter(None, self._widths), default=0)

    def add(self, cells: list[Any], row: int) -> None:
        """From this row on. Any rows before it that have no cell yet are null."""
        if (gap := row - len(self)) < _FEWEST:
            self._loose += [None] * gap
        else:
            self._pack()
            self._parts.append(pl.Series([None]).new_from_index(0, gap))
            self._packed = row
        self._loose += cells
        if len(self._loose) >= _FEWEST:
            self._pack()

    def close(self, rows: int) -> None:
        self.add([], rows)
        self._pack()
        self._widths = self._widths or {None}

    def _pack(self) -> None:
        cells, self._loose = self._loose, []
        part = packed(cells)
        if isinstance(part, list):
            self._widths.add(list_width(part))
            part = text_series(part)
        elif part.dtype != pl.Null:
            self._widths.add(None)
        self._parts.append(part)
        self._packed += len(cells)

    def whole(self) -> pl.Series:
        kinds = {part.dtype for part in self._parts} - {pl.Null()}
        if kinds == {pl.Int64(), pl.Float64()} and all(map(_fits_a_float, self._parts)):
            kinds = {pl.Float64()}
        if len(kinds) > 1:
            parts = [text_series(part.to_list()) for part in in_turns(self._parts) if len(part)]
        else:
            kind = next(iter(kinds), pl.Null())
            parts = [part.cast(kind) for part in self._parts]
        self._parts = []
        return pl.concat(parts, rechunk=True)

    def elements(self, width: int) -> list[_Gathered]:
        """A column for each place in the cells' lists."""
        columns, row = [_Gathered() for _ in range(width)], 0
        for lists in self._lists():
            for place, column in enumerate(in_turns(columns, 1 + 4 * CELLS_A_TURN // len(lists))):
                column.add(list(element(lists, place)), row)
            row += len(lists)
        for column in columns:
            column.close(row)
        return columns

    def _lists(self) -> Iterator[list[Any]]:
        for part in in_turns(filter(len, self._parts)):
            yield [text and pydantic_core.from_json(text) for text in part.to_list()]


def _fits_a_float(part: pl.Series) -> bool:
    return part.dtype != pl.Int64 or part.is_between(-(2**53), 2**53, "none").all()
