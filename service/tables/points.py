"""From the fields and times of line protocol to the readings of a model.

A table is taken whole or not at all. Here a bad value costs only its own line.
"""

from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from estimators.arrays import Flags, Floats, Ints
from service.errors import Invalid, listed, shown
from service.readings import DAY, ID, LATEST, Readings
from service.tables.cells import LARGEST, as_number, is_blank, read_identifiers
from service.tables.headings import Headings
from service.tables.intake import Layout
from service.tables.labels import Choice
from service.tables.lines import Point, Refusals
from service.tables.table import Table

Cells = NDArray[np.object_]
UNUSED, _AMBIGUOUS = -1, -2
_MOST_KEYS = 2**14


class Places(dict[str, int]):
    """Which of these names a key means, by the rule for a table's headings."""

    def __init__(self, names: tuple[str, ...]) -> None:
        super().__init__()
        self.names = names

    def __missing__(self, key: str) -> int:
        try:
            found = Headings(Table({key: []}, 0), ()).take(self.names, "")
            place = self.names.index(next(iter(found))) if found else UNUSED
        except Invalid:
            place = _AMBIGUOUS
        if len(self) < _MOST_KEYS:
            self[key] = place
        return place


class Sieve:
    """Which of some lines are still good. A line is refused once, for its first fault."""

    def __init__(self, points: list[Point], refusals: Refusals) -> None:
        self.numbers: Ints = np.array([point["number"] for point in points], np.int64)
        self.good: Flags = np.ones(len(points), np.bool_)
        self._refusals = refusals

    def refuse(self, bad: Flags, reason: str | Callable[[int], str]) -> None:
        if not bad.any():
            return
        for row in np.flatnonzero(bad & self.good).tolist():
            self._refusals.add(
                self.numbers.item(row), reason if isinstance(reason, str) else reason(row)
            )
        self.good &= ~bad

    def at(self, rows: Ints) -> Flags:
        flags = np.zeros(len(self.good), np.bool_)
        flags[rows] = True
        return flags


class Timing(NamedTuple):
    unit: int  # of a timestamp, in nanoseconds
    now: int


class Fields:
    """Reads the lines of one model."""

    def __init__(self, layout: Layout, timing: Timing) -> None:
        self._layout, self._timing = layout, timing
        self._places = Places((*layout.columns, ID))
        self._usable = np.array([name not in (*layout.stds, ID) for name in self._places.names])

    def read(self, points: list[Point], sieve: Sieve) -> tuple[Readings, Flags]:
        """A row for each line, and whether it has any field that the model reads."""
        layout = self._layout
        columns, usable = self._columns([point["fields"] for point in points], sieve)
        chosen = [own for own in layout.choices if own.column in columns]
        filled = set(columns).union(*(own.channels for own in chosen))
        names = tuple(name for name in layout.names if name in filled)
        values = np.full((len(points), len(names)), np.nan)
        for place, name in enumerate(names):
            if name in columns:
                values[:, place] = _numbers(columns[name], name, name in layout.stds, sieve)
        for own in chosen:
            first = names.index(own.channels[0])
            _label(values[:, first : first + len(own.labels)], columns[own.column], own, sieve)
        ids = read_identifiers(columns[ID]) if ID in columns else None
        return Readings(self._times(points, sieve), names, values, ids), usable

    def _columns(
        self, fields: list[dict[str, Any]], sieve: Sieve
    ) -> tuple[dict[str, list[Any]], Flags]:
        """All fields go in one long run, so that the cost is the same however lines differ."""
        keys = list(chain.from_iterable(fields))
        places = np.fromiter(map(self._places.__getitem__, keys), np.int64, len(keys))
        cells = np.fromiter(chain.from_iterable(map(dict.values, fields)), object, len(keys))
        rows = np.repeat(np.arange(len(fields)), list(map(len, fields)))
        sieve.refuse(
            sieve.at(rows[places == _AMBIGUOUS]),
            "a field could be any of several channels. Spell it exactly.",
        )
        used = places >= 0
        places, cells, rows = places[used], cells[used], rows[used]
        columns = {}
        for place in np.flatnonzero(np.bincount(places)).tolist():
            name, own = self._places.names[place], places == place
            columns[name] = _column(cells[own], rows[own], name, sieve)
        return columns, sieve.at(rows[self._usable[places]])

    def _times(self, points: list[Point], sieve: Sieve) -> Ints:
        unit, now = self._timing
        counts = [point["time"] for point in points]
        untimed = None
        if None in counts:
            untimed = np.array([count is None for count in counts])
            counts = [count or 0 for count in counts]
        stated = np.array(counts, np.int64)
        sieve.refuse(
            stated > (now + DAY) // unit,
            (
                "the time is more than a day ahead of the server's clock. "
                "Check the device, and that ?precision= is the timestamp's unit."
            ),
        )
        sieve.refuse(stated < -(LATEST // unit), "the time is before the year 1679.")
        return stated * unit if untimed is None else np.where(untimed, now, stated * unit)


def _column(cells: Cells, rows: Ints, name: str, sieve: Sieve) -> list[Any]:
    sieve.refuse(
        sieve.at(rows[1:][rows[1:] == rows[:-1]]),
        f"several fields match {shown(name)}. Send one.",
    )
    column = np.empty(len(sieve.good), object)
    column[rows] = cells
    return list(column.tolist())


def _numbers(cells: list[Any], name: str, accuracy: bool, sieve: Sieve) -> Floats:
    texts = str in set(map(type, cells))
    numbers = np.array([as_number(cell) for cell in cells] if texts else cells, np.float64)
    sieve.refuse(
        abs(numbers) > LARGEST,
        lambda row: f"field {shown(name)} is {shown(cells[row])}, not a number within ±1e150.",
    )
    if accuracy:
        sieve.refuse(numbers < 0, f"field {shown(name)} is a negative accuracy.")
    return numbers


def _label(out: Floats, cells: list[Any], choice: Choice, sieve: Sieve) -> None:
    """Fill a channel for each label, beside what the lines gave for those directly."""
    places, unknown = choice.places(cells, choice.column, skip=True)
    field = f"field {shown(choice.column)}"
    if unknown:
        sieve.refuse(
            (places < 0) & ~np.array([is_blank(cell) for cell in cells]),
            lambda row: f"{field} is {shown(cells[row])}, none of {listed(choice.labels)}.",
        )
    labelled, ones = (places >= 0)[:, None], np.equal.outer(places, np.arange(len(choice.labels)))
    sieve.refuse(
        (labelled & ~np.isnan(out) & (out != ones)).any(axis=1),
        f"{field} disagrees with the field of one of its labels. Send only one.",
    )
    np.copyto(out, ones, where=labelled)
