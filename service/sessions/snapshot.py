"""A session at one version."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from estimators.filters.protocol import COUNT, LAST_MEASURED, NEVER, TIME, Carry, Health
from service.errors import Invalid, NotFound, shown
from service.readings import EARLIEST, SECOND, Readings
from service.schemas.spec import LIKELIEST, Names
from service.sessions.clock import series
from service.sessions.columns import Run
from service.sessions.engine import Engine, Replay
from service.sessions.schedule import Schedule
from service.store.records import Session, StoredBlock
from service.store.view import View
from service.tables.intake import Intake
from service.tables.times import date_text, seconds_text

MICROSECOND = 1000


def missing(name: str) -> NotFound:
    return NotFound(f"There is no session {shown(name)}. Create it with PUT.")


@dataclass(slots=True)
class Source:
    """A stored session, and the model that gives its readings meaning."""

    session: Session
    engine: Engine

    @property
    def dates(self) -> bool:
        known = self.session.dates
        return not self.engine.clock.numbers_rows if known is None else known

    def rewind(self, view: View, time: int) -> tuple[int, Carry]:
        """The last saved carry that no row at `time` is part of, and where its rows resume."""
        found = view.checkpoint_before(self.session.id, self.engine.clock.earliest(time))
        if found is None:
            return self.origin(view)
        return found.through + 1, self.engine.filter.start().restored(found.carry)

    def origin(self, view: View | None) -> tuple[int, Carry]:
        """Where the stored rows start, and the carry before them."""
        through = self.session.folded
        if through is None or view is None or (fold := view.fold(self.session.id)) is None:
            return EARLIEST, self.engine.filter.start()
        return through + 1, self.engine.filter.load(orjson.loads(fold))

    def run(self, replay: Replay) -> Run:
        return Run.of(replay.kept, self.engine.names, self.engine.clock, self.dates)


@dataclass(slots=True)
class Snapshot(Source):
    """With the carry after its newest row. A change makes a new snapshot."""

    carry: Carry
    open_rows: int = 0  # after the last checkpoint
    tail: StoredBlock | None = None  # the last block, while it has room to grow
    review_at: int = 0  # the count at which to see if learning is due
    _state: bytes | None = None

    @property
    def newest(self) -> int:
        return int(self.carry.marks.item(TIME))

    @property
    def state(self) -> bytes:
        if self._state is None:
            # A copy, since orjson's own bytes keep 4 KiB whatever their length.
            self._state = bytes(memoryview(state_json(self.engine, self.carry, self.dates)))
        return self._state

    def unlearned(self) -> list[str]:
        """The channels that have readings, but too few or too flat to learn from yet."""
        engine = self.engine
        if engine.learned is None and not np.isnan(engine.filter.describe(self.carry).std).any():
            return []
        marks = Schedule.parse(self.session.schedule).marks
        known = {name for name, mark in marks.items() if mark.known}
        return [name for name, own in self.health().items() if own.readings and name not in known]

    def health(self) -> dict[str, Health]:
        """Of each channel that the model learns from."""
        named = zip(self.engine.names.channels, self.engine.filter.health(self.carry), strict=True)
        return {name: health for name, health in named if name in self.engine.learners}

    def timed(self, intake: Intake, now: int) -> tuple[Readings, bool]:
        """The rows with their times, and whether those come from the server's clock."""
        rows, clock = intake.readings, self.engine.clock
        if intake.timed or not len(rows):
            return rows, False
        if clock.numbers_rows:
            return numbered(rows, self.newest, clock.step), False
        if len(rows) > 1:
            raise Invalid(
                f"The {len(rows):,} rows have no time, and the server's clock can only time one. "
                "Add a column t, name the time column with ?time=, or give the model a step."
            )
        time = max(now - now % MICROSECOND, self.session.stamped + MICROSECOND)
        return rows.at(np.array([time])), True


def numbered(rows: Readings, last: int, step: int) -> Readings:
    step = step or SECOND
    times = series((0 if last == NEVER else last) + step, step, len(rows))
    return rows.at(times)


def time_json(time: int, dates: bool) -> str | orjson.Fragment | None:
    if time == NEVER:
        return None
    return date_text(time) if dates else orjson.Fragment(seconds_text(time))


def state_json(engine: Engine, carry: Carry, dates: bool) -> bytes:
    estimate, names, marks = (
        engine.filter.describe(carry),
        engine.names.states,
        carry.marks.tolist(),
    )
    newest = time_json(marks[TIME], dates)
    state = {
        "names": names,
        "mean": dict(zip(names, estimate.mean.tolist(), strict=True)),
        "std": dict(zip(names, estimate.std.tolist(), strict=True)),
        "cov": estimate.cov.tolist(),
        "t": newest,
        "last_measured": newest
        if marks[LAST_MEASURED] == marks[TIME]
        else time_json(marks[LAST_MEASURED], dates),
        "count": marks[COUNT],
        "log_likelihood": estimate.log_likelihood,
    }
    if len(estimate.interval):
        state["interval"] = dict(zip(names, estimate.interval.tolist(), strict=True))
    if len(estimate.extra):
        state |= _extras(engine.names, estimate.extra.tolist())
    return orjson.dumps(state)


def _extras(names: Names, numbers: list[float]) -> dict[str, Any]:
    classes = names.classes
    own: dict[str, Any] = dict(list(zip(names.extras, numbers, strict=True))[len(classes) :])
    if not classes:
        return own
    if LIKELIEST in own:
        own[LIKELIEST] = classes[int(own[LIKELIEST])]
    return {"probabilities": dict(zip(classes, numbers, strict=False)), **own}
