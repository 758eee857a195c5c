"""From a table to the readings of a model."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from estimators.arrays import Floats
from estimators.filters.protocol import NEVER
from service.errors import Invalid, listed, shown
from service.readings import ID, Readings
from service.tables.cells import read_identifiers, read_numbers
from service.tables.clock import TimeOptions, read_clock
from service.tables.headings import Headings
from service.tables.labels import Choice
from service.tables.names import caseless
from service.tables.table import Column, Table
from service.tables.totals import ends_in_total


class Layout:
    """The columns that a model reads."""

    def __init__(
        self,
        channels: tuple[str, ...],
        stds: tuple[str, ...],
        inputs: tuple[str, ...],
        choices: tuple[Choice, ...] = (),
    ) -> None:
        self.channels, self.stds, self.inputs = channels, stds, inputs
        self.names = channels + stds + inputs
        # Columns of labels are read too, but stored as the channels that they fill.
        self.choices, self.labels = choices, sum(len(own.labels) for own in choices)
        self.words = frozenset(caseless(label) for own in choices for label in own.labels)
        self.columns = tuple(own.column for own in choices) + self.names


class CellOptions(TimeOptions, Protocol):
    @property
    def rename(self) -> list[str]: ...
    @property
    def decimal(self) -> str | None: ...
    @property
    def bad_values(self) -> str: ...


class Options(CellOptions, Protocol):
    @property
    def time(self) -> str | None: ...
    @property
    def precision(self) -> str | None: ...


class Intake(NamedTuple):
    """Readings in the table's order, tagged with their row. Untimed rows have yet to get times."""

    readings: Readings
    timed: bool
    dates: bool
    unused: dict[str, Column]
    counts: dict[str, int]  # for the answer: `bad_values` if to be skipped, any `ignored_rows`


def read_readings(
    table: Table,
    layout: Layout,
    options: Options,
    now: int | None,
    keys: tuple[str, ...] = (),
    by: str | None = None,
) -> Intake:
    """Interpret a table. With `now`, its rows are measurements, and cannot be far in the future.

    The columns `keys` are left among the unused, whatever they look like. They, or else the
    free column `by`, tell one device's rows from another's.
    """
    headings = Headings(table, options.rename, options.decimal)
    aside = headings.set_aside(keys) if keys else {}
    found = headings.take((*layout.columns, ID), options.time)
    ids = found.pop(ID, None)
    clock = headings.take_time(options.time) if table.columns else None
    if clock is not None and (aside or by):
        groups = aside or Headings(Table(headings.unused, 0), []).set_aside([by or ""])
        clock = clock._replace(owners=list(groups.values()))
    # A time alone makes a row with nothing measured. Beside unknown columns, it is a misspelling.
    usable = not found.keys() <= set(layout.stds)
    usable |= clock is not None and not (headings.unused and now is not None)
    if not usable and (table.columns or (table.rows and now is not None)):
        wanted = [name for name in layout.columns if name not in layout.stds]
        raise Invalid(
            f"No usable column: the table has {listed(table.columns)}, and the model reads "
            f"{listed(wanted or ['t'])}. "
            "Map a column with ?rename=theirs:ours."
        )
    skip = options.bad_values == "skip"
    names, values, skipped = _values(found, table.rows, layout, skip)
    identifiers, tags = None if ids is None else read_identifiers(ids[1]), np.arange(table.rows)
    timing = (
        None if clock is None else read_clock(clock, options, options.precision, table.untyped, now)
    )
    times, dates = timing or (np.zeros(table.rows, np.int64), False)
    readings = Readings(times, names, values, identifiers, tags)
    counts, ignored = {"bad_values": skipped} if skip else {}, table.ignored_rows
    if clock is not None and timing is not None and table.rows > 1:
        readings = _without_blank_rows(readings, clock.heading)
        if table.untyped and dates and ends_in_total(readings):
            readings, ignored = readings[:-1], ignored + 1
    if ignored:
        counts["ignored_rows"] = ignored
    return Intake(readings, timing is not None, dates, aside | headings.rest(), counts)


def _values(
    found: dict[str, tuple[str, Column]], rows: int, layout: Layout, skip: bool
) -> tuple[tuple[str, ...], Floats, int]:
    """The names that the table fills, their numbers, and how many bad cells were skipped."""
    chosen = [own for own in layout.choices if own.column in found] if layout.choices else ()
    filled = set(found).union(*(own.channels for own in chosen)) if chosen else found
    names = tuple(name for name in layout.names if name in filled)
    # By column, since that is how a table is read. Rows come together later, a chunk at a time.
    values, skipped = np.empty((len(names), rows)).T, 0
    for place, name in enumerate(names):
        if name not in found:
            values[:, place] = np.nan
            continue
        heading, column = found[name]
        least = 0.0 if name in layout.stds else -math.inf
        skipped += read_numbers(values[:, place], column, heading, least, skip)
    for own in chosen:
        (heading, column), first = found[own.column], names.index(own.channels[0])
        skipped += own.read(values[:, first : first + len(own.labels)], column, heading, skip)
    return names, values, skipped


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
