"""From a table to the readings of a model."""

import math
from typing import NamedTuple, Protocol
from zoneinfo import ZoneInfo

import numpy as np

from estimators.arrays import Ints
from estimators.filters.protocol import NEVER
from service.errors import Invalid, listed, shown
from service.readings import DAY, ID, Layout, Readings
from service.tables.cells import read_identifiers, read_numbers
from service.tables.headings import Headings, time_unit
from service.tables.table import Column, Table
from service.tables.times import precision_hint, read_times, time_text


class Options(Protocol):
    @property
    def time(self) -> str | None: ...
    @property
    def rename(self) -> list[str]: ...
    @property
    def precision(self) -> str | None: ...
    @property
    def zone(self) -> ZoneInfo | None: ...
    @property
    def bad_values(self) -> str: ...


class Intake(NamedTuple):
    """Readings in the table's order, tagged with their row. Untimed rows have yet to get times."""

    readings: Readings
    timed: bool
    dates: bool
    unused: dict[str, Column]
    counts: dict[str, int]  # for the answer: `bad_values`, if they were to be skipped


def read_readings(table: Table, layout: Layout, options: Options, now: int | None) -> Intake:
    """Interpret a table. With `now`, its rows are measurements, and cannot be far in the future."""
    headings = Headings(table, options.rename)
    found = headings.take((*layout.names, ID), options.time)
    ids = found.pop(ID, None)
    clock = headings.take_time(options.time) if table.columns else None
    # A time alone makes a row with nothing measured. Beside unknown columns, it is a misspelling.
    usable = not found.keys() <= set(layout.stds)
    usable |= clock is not None and not (headings.unused and now is not None)
    if not usable and (table.columns or (table.rows and now is not None)):
        raise Invalid(
            f"No usable column: the table has {listed(table.columns)}, and the model reads "
            f"{listed(layout.channels + layout.inputs or ['t'])}. "
            "Map a column with ?rename=theirs:ours."
        )
    names = tuple(name for name in layout.names if name in found)
    values, skip, skipped = np.empty((table.rows, len(names))), options.bad_values == "skip", 0
    for place, name in enumerate(names):
        heading, column = found[name]
        least = 0.0 if name in layout.stds else -math.inf
        skipped += read_numbers(values[:, place], column, heading, least, skip)
    identifiers, tags = None if ids is None else read_identifiers(ids[1]), np.arange(table.rows)
    timing = None if clock is None else _read_clock(*clock, options, now)
    times, dates = timing or (np.zeros(table.rows, np.int64), False)
    readings = Readings(times, names, values, identifiers, tags)
    if clock is not None and timing is not None and table.rows > 1:
        readings = _without_blank_rows(readings, clock[0])
    counts = {"bad_values": skipped} if skip else {}
    return Intake(readings, timing is not None, dates, headings.unused, counts)


def _read_clock(
    heading: str, column: Column, options: Options, now: int | None
) -> tuple[Ints, bool] | None:
    """The times and whether they are dates, unless the whole column is blank."""
    unit = time_unit(heading, column, options.precision, options.zone is not None)
    times, dates = read_times(column, heading, unit, options.zone)
    if not len(times) or (newest := times.item(row := int(times.argmax()))) == NEVER:
        return None
    if now is not None and newest > now + DAY:
        hint = "" if dates else precision_hint(newest / unit)
        raise Invalid(
            f"Row {row + 1}, column {shown(heading)}: {time_text(newest, dates)} is more than "
            f"a day ahead of the server's clock{hint or '. Check the device'}."
        )
    return times, dates


def _without_blank_rows(readings: Readings, heading: str) -> Readings:
    untimed = readings.times == NEVER
    if not untimed.any():
        return readings
    lost = untimed & ~np.isnan(readings.values).all(axis=1)
    if lost.any():
        raise Invalid(
            f"Row {lost.argmax() + 1}, column {shown(heading)}: the time is missing. "
            "Give every row a time, or none."
        )
    return readings[~untimed]
