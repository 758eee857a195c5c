"""Which column of a table is which: the model's columns, the time, and the rest."""

import re
from collections.abc import Sequence
from typing import Any

import polars as pl

from service.errors import Invalid, listed, shown
from service.tables.cells import NUMBER, is_blank, plain
from service.tables.table import Column, Table, as_series
from service.tables.times import DATE, UNITS

TIME_NAMES = ("t", "time", "timestamp", "date", "datetime")
_BRACKETED = re.compile(r"[(\[]([^()\[\]]*)[)\]]")
_UNIT = re.compile(_BRACKETED.pattern + "$")
_HARMLESS = re.compile(r"|utc|gmt|z|unix|epoch")
# Harmless over dates only. Over numbers, `hh` or `mm` may well be the unit.
_DATE_FORMAT = re.compile(r"iso ?8601|iso|(?:yy|mm|dd|hh|ss|[-/:. t])+")
_UNIT_NAMES = {"sec": "s", "second": "s", "msec": "ms", "millisecond": "ms", "microsecond": "us"}
_UNIT_NAMES |= {"nanosecond": "ns", "minute": "min", "hr": "h", "hour": "h", "day": "d"}
_TIME_OF_DAY = re.compile(r"\d?\d:\d\d")
_DIGITS_OF_DAY = re.compile(r"\d{1,8}(\.\d+)?$")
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
        if heading == "t" or (half := _folded(heading)) not in ("date", "time"):
            return heading, column
        other = self._find("time" if half == "date" else "date")
        if other is not None:
            days, times = (
                (column, self.unused[other]) if half == "date" else (self.unused[other], column)
            )
            if _looks_like(_TIME_OF_DAY, times):
                del self.unused[other]
                return f"{heading} {other}", _joined(days, times)
            if named is None and _looks_like(_DIGITS_OF_DAY, _text(times[:100])):
                raise Invalid(
                    f"Columns {listed([heading, other])} could each be the time. Name it with "
                    "?time=, or write times of day as 09:05:00 for the two to combine."
                )
        return heading, _spelled_out(column) if half == "date" else column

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


def _joined(days: Column, times: Column) -> pl.Series:
    """A row with only one of its halves keeps it, in a form that is refused as a time."""
    days, times = _text(_spelled_out(days)), _text(times).str.replace(r"^(\d:)", "0$1")
    both = pl.concat_str([days, times], separator="T")
    return pl.select(pl.coalesce(both, days + "T?", times)).to_series()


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


def time_unit(heading: str, column: Column, precision: str | None, zoned: bool) -> int:
    """Nanoseconds in the unit that `?precision=` gives, or else the heading, as in `Time (ms)`.

    A heading that states something else of its times is refused, not ignored.
    """
    for stated in _BRACKETED.findall(heading):
        first, note = _first(column), stated.strip().lower()
        if date := DATE.fullmatch(str(first).strip()):
            if not (zoned or date[6] or _HARMLESS.fullmatch(note) or _DATE_FORMAT.fullmatch(note)):
                raise Invalid(
                    f"The heading {shown(heading)} seems to state a time zone. "
                    "Give it as ?timezone=, such as Europe/Paris or UTC."
                )
        elif (
            precision is None
            and not _HARMLESS.fullmatch(note)
            and NUMBER.fullmatch(str(first).strip())
        ):
            precision = _UNIT_NAMES.get(note.removesuffix("s"), note)
            if precision not in UNITS:
                raise Invalid(
                    f"The heading {shown(heading)} states an unknown unit of time. "
                    "Give ?precision=s, ms, us or ns."
                )
    return UNITS[precision or "s"]
