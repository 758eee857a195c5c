"""From a table to columns of numbers, where no column is special and dates count as seconds."""

from collections.abc import Container, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from estimators.arrays import Floats
from estimators.filters.protocol import NEVER
from service.errors import Invalid, listed, shown, suggestion
from service.readings import SECOND, Readings
from service.tables.cells import LARGEST, read_numbers
from service.tables.clock import counts_seconds, read_clock
from service.tables.headings import Headings
from service.tables.intake import CellOptions
from service.tables.labels import Choice
from service.tables.names import TIME_NAMES, folded
from service.tables.table import SHORT, Table, as_series
from service.tables.totals import ends_in_total, summary_rows

_FEW_SECONDS = 1e6


class Numbers(NamedTuple):
    names: tuple[str, ...]
    values: Floats  # rows × names, by column in memory, with NaN for what is not measured
    dated: tuple[str, ...]
    t_is_seconds: bool  # whether a session would read the same numbers from a column t
    remarks: dict[str, object]  # for the answer: what was ignored or skipped
    labels: dict[str, tuple[str, ...]]  # of the columns whose values are places among labels

    def column(self, name: str) -> Floats | None:
        return self.values[:, self.names.index(name)] if name in self.names else None

    def select(self, names: tuple[str, ...]) -> Floats:
        if names == self.names[: len(names)]:
            return self.values[:, : len(names)]
        return self.values.T[[self.names.index(name) for name in names]].T


class Forms(NamedTuple):
    """Which of a model's columns held dates, and how large the numbers were."""

    names: tuple[str, ...]
    dated: tuple[str, ...]
    spans: Floats  # the lowest and the highest of each

    @staticmethod
    def of(names: tuple[str, ...], dated: Floats, spans: Floats) -> Forms:
        return Forms(names, tuple(compress(names, dated)), spans)

    def check(self, numbers: Numbers) -> None:
        """Dates may come as seconds since 1970, but not as a year or a spreadsheet's days."""
        if numbers.dated == self.dated:
            return
        for name in set(numbers.dated).symmetric_difference(self.dated):
            plain = self.spans if name in numbers.dated else numbers.values
            if np.fmax.reduce(abs(plain[:, self.names.index(name)]), initial=np.nan) < _FEW_SECONDS:
                form = "numbers" if name in numbers.dated else "dates"
                raise Invalid(f"Column {shown(name)} held {form} in the fit. Give it {form} here.")


def plain_rows(data: Any, names: tuple[str, ...], options: CellOptions) -> Numbers | None:
    """What `read_table` gives for a few JSON rows of just these numbers, in a tenth of the time."""
    rows, cells = data if isinstance(data, list) else [data], list[Any]()
    if options.rename or options.bad_values == "skip" or len(rows) > SHORT:
        return None
    for row in rows:
        if not isinstance(row, dict) or len(row) != len(names):
            return None
        cells += map(row.get, names)
    # A sum is NaN if any term is.
    with suppress(OverflowError):
        if set(map(type, cells)) <= {float, int} and sum(map(abs, cells)) <= LARGEST:
            values = np.array(cells, np.float64).reshape(len(rows), len(names))
            return Numbers(names, values, (), True, {"ignored_columns": []}, {})
    return None


def no_column(name: str, table: Table, headings: Headings, advice: str = "") -> Invalid:
    return Invalid(
        f"There is no column {shown(name)}: the table has {listed(table.columns)}."
        f"{suggestion(name, headings.unused)} Map a column with ?rename=theirs:ours.{advice}"
    )


def read_table(
    table: Table,
    needed: Sequence[str],
    stds: Sequence[str],
    options: CellOptions,
    advice: str = "",
    choices: Sequence[Choice] = (),
) -> Numbers:
    """The columns `needed`, and any of the accuracies `stds` that the table has."""
    headings = Headings(table, options.rename, options.decimal)
    labelled = {choice.column: choice for choice in choices}
    dates = headings.take_dates([name for name in needed if name not in labelled])
    found = headings.take([name for name in (*needed, *stds) if name not in dates], "")
    for name in needed:
        if name not in found and name not in dates and (table.rows or table.columns):
            raise no_column(name, table, headings, advice)
    names = (*needed, *(name for name in stds if name in found))
    values, skip = np.empty((len(names), table.rows)).T, options.bad_values == "skip"
    skipped, ignored, times = 0, table.ignored_rows, None
    for place, name in enumerate(names):
        if name in found and name in labelled:
            heading, column = found[name]
            places, bad = labelled[name].places(column, heading, skip)
            values[:, place], skipped = np.where(places < 0, np.nan, places), skipped + bad
        elif name in found:
            heading, column = found[name]
            least = -np.inf if place < len(needed) else 0.0
            skipped += read_numbers(values[:, place], column, heading, least, skip)
        elif name in dates and (read := read_clock(dates[name], options, None, False, None)):
            times = read[0]
            values[:, place] = np.where(times == NEVER, np.nan, times / SECOND)
    if table.untyped and table.rows > 1:
        others = [place for place, name in enumerate(names) if name not in dates | labelled]
        if times is not None and ends_in_total(Readings(times, names, values[:, others])):
            values, ignored = values[:-1], ignored + 1
        elif footers := summary_rows(
            as_series(next(iter(table.columns.values()))), _measured(values, names, labelled)
        ):
            values, ignored = values[:-footers], ignored + footers
        elif dates or any(folded(heading) in TIME_NAMES for heading in table.columns):
            values = _without_blank_rows(values, table)
    remarks: dict[str, object] = {"ignored_columns": list(headings.unused)}
    remarks |= {"bad_values": skipped} if skip else {}
    remarks |= {"ignored_rows": ignored} if ignored else {}
    plain = "t" not in found or counts_seconds(headings.stated(found["t"][0]))
    labels = {name: choice.labels for name, choice in labelled.items()}
    return Numbers(names, values, tuple(dates), plain, remarks, labels)


def _measured(values: Floats, names: Sequence[str], labelled: Container[str]) -> Floats:
    """Without the columns of labels, which have no total."""
    places = [place for place, name in enumerate(names) if name not in labelled]
    return values if len(places) == len(names) else values[:, places]


def _without_blank_rows(values: Floats, table: Table) -> Floats:
    """Where rows have times, one without is only space between them."""
    blank = np.flatnonzero(np.isnan(values).all(axis=1))
    if not len(blank):
        return values
    cells = [as_series(column).gather(blank) for column in table.columns.values()]
    empty = pl.select(pl.all_horizontal(c.fill_null("").str.strip_chars() == "" for c in cells))
    return np.delete(values.T, blank[empty.to_series().to_numpy()], axis=1).T
