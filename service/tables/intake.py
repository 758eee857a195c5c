"""From a table to the readings of a model."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from estimators.filters.protocol import NEVER
from service.errors import Invalid, listed, shown
from service.readings import ID, Layout, Readings
from service.tables.cells import read_identifiers, read_numbers
from service.tables.clock import TimeOptions, read_clock
from service.tables.headings import Headings
from service.tables.table import Column, Table
from service.tables.totals import ends_in_total


class Options(TimeOptions, Protocol):
    @property
    def time(self) -> str | None: ...
    @property
    def rename(self) -> list[str]: ...
    @property
    def decimal(self) -> str | None: ...
    @property
    def bad_values(self) -> str: ...


class Intake(NamedTuple):
    """Readings in the table's order, tagged with their row. Untimed rows have yet to get times."""

    readings: Readings
    timed: bool
    dates: bool
    unused: dict[str, Column]
    counts: dict[str, int]  # for the answer: `bad_values` if to be skipped, any `ignored_rows`


def read_readings(table: Table, layout: Layout, options: Options, now: int | None) -> Intake:
    """Interpret a table. With `now`, its rows are measurements, and cannot be far in the future."""
    headings = Headings(table, options.rename, options.decimal)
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
    # By column, since that is how a table is read. Rows come together later, a chunk at a time.
    values, skip, skipped = np.empty((len(names), table.rows)).T, options.bad_values == "skip", 0
    for place, name in enumerate(names):
        heading, column = found[name]
        least = 0.0 if name in layout.stds else -math.inf
        skipped += read_numbers(values[:, place], column, heading, least, skip)
    identifiers, tags = None if ids is None else read_identifiers(ids[1]), np.arange(table.rows)
    timing = None if clock is None else read_clock(clock, options, table.untyped, now)
    times, dates = timing or (np.zeros(table.rows, np.int64), False)
    readings = Readings(times, names, values, identifiers, tags)
    counts, ignored = {"bad_values": skipped} if skip else {}, table.ignored_rows
    if clock is not None and timing is not None and table.rows > 1:
        readings = _without_blank_rows(readings, clock.heading)
        if table.untyped and dates and ends_in_total(readings):
            readings, ignored = readings[:-1], ignored + 1
    if ignored:
        counts["ignored_rows"] = ignored
    return Intake(readings, timing is not None, dates, headings.rest(), counts)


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
