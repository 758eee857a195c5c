"""Which column of a table is which: the model's columns, the time, and the rest."""

import re
from collections.abc import Sequence
from typing import Any

import polars as pl

from service.errors import Invalid, listed, shown
from service.readings import SECOND
from service.tables.cells import is_blank, plain
from service.tables.table import Column, Table, as_series
from service.tables.times import DATE, UNITS

TIME_NAMES = ("t", "time", "timestamp", "date", "datetime")
_UNIT = re.compile(r"[(\[]([^()\[\]]*)[)\]]$")
_TIME_OF_DAY = re.compile(r"\d\d:\d\d")
_COMPACT_DATE = r"^\s*((?:1[7-9]|2[01])\d\d)(0[1-9]|1[0-2])([0-3]\d)\s*$"


def _folded(heading: str) -> str:
    return _UNIT.sub("", heading.strip()).strip().casefold()


def _first(column: Column) -> Any:
    if isinstance(column, pl.Series):
        column = plain(column.drop_nulls().head(100)).to_list()
    return next((cell for cell in column if not is_blank(cell)), None)


def _looks_like(pattern: re.Pattern[str], column: Column) -> bool:
    cell = _first(column)
    return isinstance(cell, str) and pattern.match(cell.strip()) is not None


class Headings:
    """Hands out each column once. What stays in `unused` matched nothing."""

    def __init__(self, table: Table, renames: Sequence[str]) -> None:
        self.unused = dict(table.columns)
        renamed = {}
        for rename in renames:
            old, _, new = rename.rpartition(":")
            # One device's requests may not all have every column.
            if (heading := self._find(old)) is not None:
                if new in renamed:
                    raise Invalid(f"?rename= gives two columns the name {shown(new)}. Keep one.")
                renamed[new] = self.unused.pop(heading)
        if taken := renamed.keys() & self.unused.keys():
            raise Invalid(f"?rename= makes a second column {listed(taken)}. Rename the first too.")
        self.unused |= renamed

    def _find(self, name: str) -> str | None:
        if name in self.unused:
            return name
        alike = [
            h for h in self.unused if name.strip().casefold() in (_folded(h), h.strip().casefold())
        ]
        if len(alike) > 1:
            raise _ambiguous(name, alike)
        return alike[0] if alike else None

    def take(self, names: Sequence[str], time: str | None) -> dict[str, tuple[str, Column]]:
        """The heading and cells for each name that has a column."""
        found = {name: (name, self.unused.pop(name)) for name in names if name in self.unused}
        reserved = TIME_NAMES if time is None else (time,)
        if others := [heading for heading in self.unused if heading not in reserved]:
            by_fold: dict[str, list[str]] = {}
            for name in names:
                by_fold.setdefault(name.casefold(), []).append(name)
            for heading in others:
                matches = by_fold.get(heading.strip().casefold()) or by_fold.get(_folded(heading))
                if not matches:
                    continue
                if len(matches) > 1:
                    raise Invalid(
                        f"Column {shown(heading)} could be any of {listed(matches)}. "
                        "Spell it exactly, or use ?rename=."
                    )
                if matches[0] in found:
                    raise _ambiguous(matches[0], [found[matches[0]][0], heading])
                found[matches[0]] = heading, self.unused.pop(heading)
        return found

    def take_time(self, named: str | None) -> tuple[str, Column] | None:
        if not self.unused and named is None:
            return None
        heading = self._find_time() if named is None else self._find(named)
        if heading is None:
            if named is None:
                return None
            raise Invalid(
                f"?time= names {shown(named)}, but the free columns are {listed(self.unused)}."
            )
        column = self.unused.pop(heading)
        if heading == "t" or _folded(heading) not in ("date", "time"):
            return heading, column
        return heading, self._with_other_half(_folded(heading), column)

    def _find_time(self) -> str | None:
        for name in TIME_NAMES:
            if name in self.unused:
                return name
        for name in TIME_NAMES:
            if (heading := self._find(name)) is not None:
                return heading
        dated = [heading for heading, column in self.unused.items() if _looks_like(DATE, column)]
        if len(dated) > 1:
            raise Invalid(f"Columns {listed(dated)} all hold dates. Name the time with ?time=.")
        return dated[0] if dated else None

    def _with_other_half(self, half: str, column: Column) -> Column:
        """Join a date column and a time-of-day column, if that is what the table has."""
        if half == "date":
            clock = self._find("time")
            if clock is None or not _looks_like(_TIME_OF_DAY, self.unused[clock]):
                return _spelled_out(column)
            days, times = column, self.unused.pop(clock)
        else:
            if not _looks_like(_TIME_OF_DAY, column) or (day := self._find("date")) is None:
                return column
            days, times = self.unused.pop(day), column
        days, times = _text(_spelled_out(days)), _text(times)
        both = pl.concat_str([days, times], separator="T")
        return pl.select(pl.coalesce(both, (days + "T?"), times)).to_series()


def _ambiguous(name: str, headings: list[str]) -> Invalid:
    return Invalid(
        f"Columns {listed(headings)} all match {shown(name)}. Move one aside with "
        f"?rename={headings[-1][:60]}:other."
    )


def _text(column: Column) -> pl.Series:
    return plain(as_series(column)).cast(pl.String, strict=False).str.strip_chars()


def _spelled_out(column: Column) -> Column:
    """In a column called date, 19580329 is a day and not a number of seconds."""
    if not re.match(_COMPACT_DATE, str(_first(column))):
        return column
    return _text(column).str.replace(_COMPACT_DATE, "$1-$2-$3")


def time_unit(heading: str, precision: str | None) -> int:
    """Nanoseconds in the unit that `?precision=` gives, or else the heading, as in `Time (ms)`."""
    if precision is None and (stated := _UNIT.search(heading.strip())):
        precision = stated[1].strip().lower()
    return UNITS.get(precision or "s", SECOND)
