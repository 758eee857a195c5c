"""A stored model, built; and rows for its sessions."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import orjson

from estimators.arrays import Ints
from estimators.filters import crowds
from service.errors import NotFound, TooLarge, shown
from service.readings import Readings
from service.sessions import heads, timeline
from service.sessions.engine import Engines
from service.settings import Settings
from service.store.records import StoredModel
from service.store.view import View
from service.tables.intake import Intake

SESSION = "session"
# A session's name and change take about as much memory, until the commit, as so many cells do.
_CELLS_A_SESSION = 64


def missing_model(name: str) -> NotFound:
    return NotFound(f"There is no model {shown(name)}. Create it with PUT /v1/models/{{name}}.")


class Fleet:
    def __init__(self, stored: StoredModel, engines: Engines, code: str) -> None:
        self.stored, self.name, self._engines, self._code = stored, stored.name, engines, code
        self.by: tuple[str, ...] = tuple(orjson.loads(stored.keys))
        self.engine = engines.stored(stored.model)
        # It starts the head of each session that has caught up with this model and this code.
        self.tag = np.int64(heads.tag_of(code, stored.id, stored.version, stored.model)).tobytes()

    def as_in(self, view: View) -> Fleet:
        """It may have been replaced or deleted since it was found."""
        if (stored := view.model_by_id(self.stored.id)) is None:
            raise missing_model(self.name)
        return self if stored == self.stored else Fleet(stored, self._engines, self._code)

    @cached_property
    def packed(self) -> Ints | None:
        """The filter of a session that has learned nothing, if it can run in a crowd."""
        return crowds.packed(self.engine.filter)

    @cached_property
    def blank(self) -> Ints:
        """The head of a new session."""
        new = timeline.create(self.name, self.engine, self.stored, timeline.new_id())
        return heads.head_of(new.snapshot, self._code)


def check_sessions(count: int, settings: Settings) -> None:
    if (cells := count * _CELLS_A_SESSION) > settings.max_cells:
        raise TooLarge(
            f"The rows name {count:,} sessions, which count as {cells:,} cells, "
            f"{settings.beyond('max_cells')}. Send fewer sessions at a time."
        )


class Groups(NamedTuple):
    """Sessions by name, how many rows each has, and the places of those, one's after another's."""

    names: Iterable[str]
    sizes: Ints
    places: Ints


class Delivery(NamedTuple):
    """Rows in any order, and their sessions."""

    fleet: Fleet
    groups: Groups
    readings: Readings
    timed: bool
    dates: bool


class Batch(NamedTuple):
    """Sessions by name. Session k has the rows from bounds[k] to bounds[k + 1], in order."""

    fleet: Fleet
    names: list[str]
    rows: Readings
    bounds: Ints
    timed: bool
    dates: bool
    claim: frozenset[str] = frozenset()  # the names of the whole request

    @staticmethod
    def of(delivery: Delivery, settings: Settings) -> Batch:
        fleet, (distinct, sizes, places), rows, timed, dates = delivery
        check_sessions(len(sizes), settings)
        names, rows, bounds = list(distinct), rows[places], np.append(0, np.cumsum(sizes))
        unordered = rows.times[1:] <= rows.times[:-1]
        unordered[bounds[1:-1] - 1] = False
        if timed and unordered.any():
            owners = np.repeat(np.arange(len(sizes)), sizes)
            rows = rows[np.lexsort([*fleet.engine.order_keys(rows), owners])]
        return Batch(fleet, names, rows, bounds, timed, dates, frozenset(names))

    def only(self, places: Ints) -> Batch:
        if np.array_equal(places, np.arange(len(self.names))):
            return self
        sizes = self.bounds[places + 1] - self.bounds[places]
        bounds = np.append(0, np.cumsum(sizes))
        picks = np.repeat(self.bounds[places] - bounds[:-1], sizes) + np.arange(bounds[-1])
        names = [self.names[place] for place in places.tolist()]
        return self._replace(names=names, rows=self.rows[picks], bounds=bounds)

    def span(self, start: int, stop: int) -> Batch:
        bounds = self.bounds[start : stop + 1]
        rows = self.rows[bounds[0] : bounds[-1]]
        return self._replace(names=self.names[start:stop], rows=rows, bounds=bounds - bounds[0])

    def intake(self, place: int) -> Intake:
        rows = self.rows[self.bounds[place] : self.bounds[place + 1]]
        return Intake(rows, self.timed, self.dates, {}, {})
