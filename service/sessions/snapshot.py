"""A session at one version."""

from dataclasses import dataclass

import numpy as np
import orjson

from estimators.filters.protocol import COUNT, LAST_MEASURED, NEVER, TIME, Carry
from service.errors import Invalid, NotFound, shown
from service.readings import EARLIEST, SECOND, Readings
from service.sessions.clock import series
from service.sessions.columns import Run
from service.sessions.engine import Engine, Replay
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
        start = self.engine.filter.start()
        found = view.checkpoint_before(self.session.id, self.engine.clock.earliest(time))
        return (found.through + 1, start.restored(found.carry)) if found else (EARLIEST, start)

    def run(self, replay: Replay) -> Run:
        return Run.of(replay.kept, self.engine.names, self.engine.clock, self.dates)


@dataclass(slots=True)
class Snapshot(Source):
    """With the carry after its newest row. A change makes a new snapshot."""

    carry: Carry
    open_rows: int = 0  # after the last checkpoint
    tail: StoredBlock | None = None  # the last block, while it has room to grow
    _state: bytes | None = None

    @property
    def newest(self) -> int:
        return int(self.carry.marks.item(TIME))

    @property
    def state(self) -> bytes:
        if self._state is None:
            self._state = state_json(self.engine, self.carry, self.dates)
        return self._state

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


def state_json(engine: Engine, carry: Carry, dates: bool) -> bytes:
    def time(value: int) -> str | orjson.Fragment | None:
        if value == NEVER:
            return None
        return date_text(value) if dates else orjson.Fragment(seconds_text(value))

    estimate, names, marks = (
        engine.filter.describe(carry),
        engine.names.states,
        carry.marks.tolist(),
    )
    newest = time(marks[TIME])
    state = {
        "names": names,
        "mean": dict(zip(names, estimate.mean.tolist(), strict=True)),
        "std": dict(zip(names, estimate.std.tolist(), strict=True)),
        "cov": estimate.cov.tolist(),
        "t": newest,
        "last_measured": newest
        if marks[LAST_MEASURED] == marks[TIME]
        else time(marks[LAST_MEASURED]),
        "count": marks[COUNT],
        "log_likelihood": estimate.log_likelihood,
    }
    return orjson.dumps(state)
