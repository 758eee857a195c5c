"""Which column of a table is which: the model's columns, the time, and the rest."""

import re
from collections.abc import Sequence

import polars as pl

from service.errors import Invalid, listed, shown
from service.readings import ID
from service.tables.cells import first_cell, plain
from service.tables.clock import TimeColumn
from service.tables.dates import is_date
from service.tables.decimals import Decimals
from service.tables.names import TIME_NAMES, caseless, folded
from service.tables.table import Column, Table, as_series
from service.tables.times import DATE

TIME_OF_DAY = re.compile(r"\d?\d:\d\d")
_HOUR_NAME = re.compile(r"(?:\b|_)(?:time|hour|uhrzeit|zeit|tijd|tid|heure|hora|ora)(?:\b|_)")
# Firmware 1.2.10 or 2024.1.15 has the shape of a date.
_VERSION = re.compile(r"(?!\d\d\.\d\d\.)\d+\.\d+\.\d\d?$")
_DIGITS_OF_DAY = re.compile(r"\d{1,8}(\.\d+)?$")
_COMPACT_DATE = r"^\s*((?:1[7-9]|2[01])\d\d)(0[1-9]|1[0-2])([0-3]\d)\s*$"


def _sample(column: Column) -> str:
    return cell.strip() if isinstance(cell := first_cell(column), str) else ""


def _is_day(column: Column) -> bool:
    return ":" not in (cell := _sample(column)) and is_date(cell)


class Headings:
    """Hands out each column once. What stays in `unused` matched nothing."""

    def __init__(self, table: Table, renames: Sequence[str], decimal: str | None = None) -> None:
        self.unused = dict(table.columns)
        self._units, self._decimals = table.units, Decimals(table, decimal)
        self._sent_as: dict[str, str] = {}
        renamed = {}
        for rename in renames:
            old, _, new = rename.rpartition(":")
            # One device's requests may not all have every column.
            if (heading := self._find(old)) is not None:
                if new in renamed:
                    raise Invalid(f"?rename= gives two columns the name {shown(new)}. Keep one.")
                renamed[new], self._sent_as[new] = self.unused.pop(heading), heading
        if taken := renamed.keys() & self.unused.keys():
            raise Invalid(f"?rename= makes a second column {listed(taken)}. Rename the first too.")
        self.unused |= renamed

    def _find(self, name: str) -> str | None:
        if name in self.unused:
            return name
        alike = [h for h in self.unused if caseless(name) in (folded(h), caseless(h))]
        if len(alike) > 1:
            raise _ambiguous(name, alike)
        return alike[0] if alike else None

    def set_aside(self, names: Sequence[str]) -> dict[str, Column]:
        """Take whichever of these columns there are, as they came."""
        return {own: self.unused.pop(own) for name in names if (own := self._find(name))}

    def take(self, names: Sequence[str], time: str | None) -> dict[str, tuple[str, Column]]:
        """The heading and cells for each name that has a column, with numbers spelled plainly."""
        found = {name: (name, self.unused.pop(name)) for name in names if name in self.unused}
        reserved = TIME_NAMES if time is None else (time,)
        if others := [heading for heading in self.unused if heading not in reserved]:
            by_fold: dict[str, list[str]] = {}
            for name in names:
                by_fold.setdefault(caseless(name), []).append(name)
            for heading in others:
                matches = by_fold.get(caseless(heading)) or by_fold.get(folded(heading))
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
        for name, (heading, column) in found.items():
            if name != ID:
                found[name] = heading, self._decimals.numbers(heading, column)
        return found

    def rest(self) -> dict[str, Column]:
        """The unused columns, with decimal commas as points."""
        return {heading: self._decimals.unused(column) for heading, column in self.unused.items()}

    def take_time(self, named: str | None) -> TimeColumn | None:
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
        if heading != "t" and self.unused and (other := self._other_half(heading, column, named)):
            halves = column, self.unused.pop(other)
            days, times = halves[::-1] if TIME_OF_DAY.match(_sample(column)) else halves
            stated = f"{self.stated(heading)} {self.stated(other)}"
            return TimeColumn(f"{heading} {other}", _joined(days, times), stated)
        if heading != "t" and folded(heading) == "date":
            column = _spelled_out(column)
        if isinstance(column, pl.Series) and not is_date(_sample(column)):
            column = self._decimals.numbers(heading, column)
        return TimeColumn(heading, column, self.stated(heading))

    def take_dates(self, names: Sequence[str]) -> dict[str, TimeColumn]:
        """Those of the names whose columns hold dates, where no column is the time."""
        found = {}
        for name in names:
            if (heading := self._find(name)) is None:
                continue
            column = self.unused[heading]
            if folded(heading) == "date":
                column = _spelled_out(column)
            if isinstance(column, list) and str not in map(type, column):
                continue
            if isinstance(column, pl.Series) and column.dtype.is_numeric():
                continue
            cell = _sample(column)
            if (
                cell
                and (is_date(cell) or TIME_OF_DAY.match(cell))
                and (own := self.take_time(name))
            ):
                found[name] = own
        return found

    def stated(self, heading: str) -> str:
        sent = self._sent_as.get(heading, heading)
        return f"{sent} ({unit})" if (unit := self._units.get(sent, "").strip("()[]")) else sent

    def _other_half(self, heading: str, column: Column, named: str | None) -> str | None:
        """The column of days for one of times of day, or the reverse."""
        half = folded(heading)
        other = (
            self._find("time" if half == "date" else "date") if half in ("date", "time") else None
        )
        if other is not None:
            times = self.unused[other] if half == "date" else column
            if TIME_OF_DAY.match(_sample(times)):
                return other
            if named is None and _DIGITS_OF_DAY.match(_sample(_text(times[:100]))):
                raise Invalid(
                    f"Columns {listed([heading, other])} could each be the time. Name it with "
                    "?time=, or write times of day as 09:05:00 for the two to combine."
                )
        others = []
        if TIME_OF_DAY.match(_sample(column)):
            others = [h for h, cells in self.unused.items() if _is_day(cells)]
        elif _is_day(column):
            hours = (h for h in self.unused if _HOUR_NAME.search(caseless(h)))
            others = [h for h in hours if TIME_OF_DAY.match(_sample(self.unused[h]))]
        return others[0] if len(others) == 1 else None

    def _find_time(self) -> str | None:
        for name in TIME_NAMES:
            if name in self.unused:
                return name
        for name in TIME_NAMES:
            if (heading := self._find(name)) is not None:
                return heading
        samples = {heading: _sample(column) for heading, column in self.unused.items()}
        dated = [heading for heading, cell in samples.items() if DATE.fullmatch(cell)] or [
            heading
            for heading, cell in samples.items()
            if is_date(cell) and not _VERSION.match(cell)
        ]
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
    if not re.match(_COMPACT_DATE, str(first_cell(column))):
        return column
    return _text(column).str.replace(_COMPACT_DATE, "$1-$2-$3")
