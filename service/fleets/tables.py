"""A fleet's history, forecast and crossing: what each session's own route gives, as one table."""

import math
import time
from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
import polars as pl

from estimators.filters.protocol import NEVER
from service.errors import Invalid
from service.fleets.fleet import SESSION, Fleet
from service.fleets.states import time_column
from service.fleets.walking import Asked, Walk
from service.schemas.fleets import FleetCrossingQuery, FleetForecastQuery, FleetHistoryQuery
from service.sessions import crossing, future, past, timeline
from service.sessions.budget import Overdue
from service.sessions.columns import Run
from service.sessions.engine import Engine, Replay
from service.sessions.snapshot import Source
from service.store.records import Entry
from service.store.view import View
from service.tables.output import frame_of
from service.tables.times import date_text

_CROSSING_PAGE_SECONDS = 2
# Replays become a frame once they have this many rows, since a frame costs more than a replay.
_ROWS_A_FRAME = 16_384
_SIZED_AT_ONCE = 256


class Table(Walk):
    times: tuple[str, ...] = ()  # its columns of times, other than `t`

    def __init__(self, fleet: Fleet, asked: Asked) -> None:
        super().__init__(fleet, asked)
        self._rows, self._forms = 0, set[bool | None]()

    @property
    def _dates(self) -> bool:
        """Times are dates, unless every session with readings counts in seconds."""
        known = self._forms - {None}
        return any(known) if known else not self.fleet.engine.clock.numbers_rows

    @property
    def _counts_all(self) -> bool:
        """Whether to size up every session. A later page need not: the first did."""
        return not (self.asked.limit and self.asked.among.after)

    @property
    def _full(self) -> bool:
        return self._rows >= (self.asked.limit or math.inf)

    def onward(self) -> dict[str, str | None]:
        """The parameters that the next page changes."""
        return {"after": self.after}

    @abstractmethod
    def frame(self) -> pl.DataFrame: ...


class _Replays(Table):
    """A session that kept an earlier model fills the columns that the two models share."""

    def __init__(self, fleet: Fleet, asked: Asked) -> None:
        super().__init__(fleet, asked)
        self._waiting: list[tuple[str, int, Replay]] = []  # all of one model
        self._engine, self._framed = fleet.engine, 0
        self._frames = [self._framed_waiting()]
        self._width = self._frames[0].width
        self.asked = asked._replace(
            limit=past.capped(past.Window(limit=asked.limit), self._width).limit
        )

    @abstractmethod
    def _columns(self, run: Run) -> pl.DataFrame: ...

    def _add(self, source: Source, replay: Replay) -> None:
        self._forms.add(source.session.dates)
        if not (rows := sum([len(own) for own, _ in replay.kept])):
            return
        if source.engine.text != self._engine.text or self._rows - self._framed > _ROWS_A_FRAME:
            self._flush(source.engine)
        self._rows += rows
        self.budget.hold(self._rows * self._width)
        self._waiting.append((source.session.name, rows, replay._replace(checkpoints=())))

    def _framed_waiting(self) -> pl.DataFrame:
        engine, waiting = self._engine, self._waiting
        owners = np.repeat(np.arange(len(waiting)), [rows for _, rows, _ in waiting] or 0)
        kept = [part for _, _, replay in waiting for part in replay.kept]
        frame = self._columns(Run.of(kept, engine.names, engine.clock, True, owners))
        names = pl.Series(SESSION, [name for name, _, _ in waiting], pl.String).gather(owners)
        return pl.DataFrame([names, *(own for own in frame.get_columns() if own.name != SESSION)])

    def _flush(self, following: Engine) -> None:
        if self._waiting:
            frame, schema = self._framed_waiting(), self._frames[0].schema
            shared = [name for name, kind in frame.schema.items() if schema.get(name) == kind]
            self._frames.append(frame[shared])
        self._waiting, self._engine, self._framed = [], following, self._rows

    def frame(self) -> pl.DataFrame:
        self._flush(self._engine)
        frame = pl.concat(self._frames, how="diagonal", rechunk=False)
        times = time_column(frame["t"].to_physical().to_numpy(), self._dates)
        return frame.replace_column(1, times.alias("t"))


class Forecasts(_Replays):
    """A page has whole sessions."""

    def __init__(self, query: FleetForecastQuery, asked: Asked, fleet: Fleet) -> None:
        self._query = query
        super().__init__(fleet, asked)

    def _columns(self, run: Run) -> pl.DataFrame:
        return run.forecast(self._query.level)

    @property
    def _full(self) -> bool:
        return self._rows + self._query.steps > (self.asked.limit or math.inf)

    def _begin(self, view: View) -> int:
        engine, steps = self.fleet.engine, self._query.steps
        engine.clock.length("every", self._query.every)
        size = view.member_counts(self.asked.among)[0] if self._counts_all else 0
        self.budget.generate(max(size, 1) * steps)
        if self.asked.limit:
            return 0
        self.budget.hold(size * steps * self._width)
        self.budget.afford(size * steps * engine.filter.row_cost)
        return size

    def _visit(self, entry: Entry, view: View) -> None:
        snapshot = self._snapshot(entry, view)
        self._add(snapshot, future.foresee(snapshot, self._query, self.asked.now, self.budget))


class Histories(_Replays):
    """A page may end inside a session, unless the rows are thinned."""

    def __init__(self, query: FleetHistoryQuery, asked: Asked, fleet: Fleet) -> None:
        self._query, self._window = query, past.Window(*query.span(asked.now))
        self._resumed: int | None = None  # where this page starts, in the session `after`
        self._following: int | None = None  # and where the next does
        if query.resume is not None:
            if not query.after:
                raise Invalid("?resume= needs ?after=, the session in which to go on.")
            self._resumed = query.moment("resume", query.resume, asked.now)
        super().__init__(fleet, asked)

    def _columns(self, run: Run) -> pl.DataFrame:
        return past.history_frame(run, self._query)

    @property
    def _midway(self) -> bool:
        return self._following is not None

    @property
    def _full(self) -> bool:
        return self._midway or super()._full

    def onward(self) -> dict[str, str | None]:
        # The span is pinned, since `now` would move between pages.
        times = {
            "from": None if self._query.start is None else self._window.first,
            "to": None if self._query.to is None else self._window.last,
            "resume": self._following,
        }
        texts = {key: None if own is None else date_text(own) for key, own in times.items()}
        return super().onward() | texts

    def _begin(self, view: View) -> int:
        engine, query, among = self.fleet.engine, self._query, self.asked.among
        # A session with no rows refuses whatever the model cannot answer.
        blank = timeline.create("", engine, None, -1).snapshot
        past.retrace(blank, self._window, query, view, self.budget)
        if not self._counts_all or (self.asked.limit and query.every is None):
            return 0
        size, most = view.member_counts(among)
        if query.every is not None and not engine.clock.counts_rows:
            gap = engine.clock.length("every", query.every)
            span = past.grid_span(engine.clock, view.member_extent(among), self._window, gap)
            most = size * (span[1] + 1)
        try:
            self._check(most, min(most, size * (query.max_points or most)))
        except Invalid:
            # That is only a bound, and the rows themselves may be few enough.
            rows = shown = 0
            for count in self._sizes(view):
                rows, shown = rows + count, shown + min(count, query.max_points or count)
                self._check(rows, shown)
        return 0 if self.asked.limit else size

    def _check(self, rows: int, shown: int) -> None:
        if self._query.every is not None:
            self.budget.generate(rows)
        if not self.asked.limit:
            self.budget.hold(shown * self._width)
            self.budget.afford(rows * self.fleet.engine.filter.row_cost)

    def _sizes(self, view: View) -> Iterator[int]:
        among = self.asked.among
        while entries := view.member_entries(among, _SIZED_AT_ONCE):
            held, among = (
                self._holding_logs(entries, view),
                among._replace(after=entries[-1].session.name),
            )
            self.budget.afford()
            for entry in entries:
                source = Source(entry.session, self.fleet.engine)
                yield past.history_size(source, self._window, self._query, held, self.budget)

    def _stretch(self, view: View) -> tuple[list[Entry], bool]:
        entries, more = super()._stretch(view)
        if self._resumed is not None and self._among.after == self._query.after:
            own = view.entry(self._query.after)
            if own is not None and own.session.fleet == self.fleet.stored.id:
                entries.insert(0, own)
        return entries, more

    def _prepared(self, entries: list[Entry], view: View) -> View:
        return self._holding_logs(entries, view)

    def _visit(self, entry: Entry, view: View) -> None:
        source, limit = self.asked.loader.source(entry.session), self.asked.limit
        first, last, _ = self._window
        if self._resumed is not None and entry.session.name == self._query.after:
            first = max(first, self._resumed)
        self._resumed = None
        window = past.Window(first, last, limit and limit - self._rows)
        replay, self._following = past.retrace(source, window, self._query, view, self.budget)
        self._add(source, replay)


class Crossings(Table):
    """A row takes milliseconds, so a page also ends by the clock."""

    times = crossing.MOMENTS

    def __init__(self, query: FleetCrossingQuery, asked: Asked, fleet: Fleet) -> None:
        super().__init__(fleet, asked)
        self._query = crossing.checked(fleet.engine, query)
        self._page_ends = min(self._page_ends, time.monotonic() + _CROSSING_PAGE_SECONDS)
        self._found: dict[str, crossing.Passage] = {}

    def _begin(self, view: View) -> int:
        if self.asked.limit:
            return 0
        size = view.member_counts(self.asked.among)[0]
        self.budget.hold(size * self.frame().width)
        return size

    def _prepared(self, entries: list[Entry], view: View) -> View:
        return self._holding_logs(entries, view)

    def _visit(self, entry: Entry, view: View) -> None:
        snapshot = self._snapshot(entry, view)
        try:
            found = crossing.find_passage(snapshot, self._query, self.asked.now, view, self.budget)
        except Overdue:
            raise
        except Invalid as error:
            found = crossing.Passage(math.nan, [NEVER] * len(self.times), [str(error)])
        self._found[entry.session.name] = found
        self._forms.add(entry.session.dates)
        self._rows += 1

    def frame(self) -> pl.DataFrame:
        found = self._found.values()
        times = np.array([own.times for own in found], np.int64).reshape(-1, len(self.times))
        moments = (time_column(np.ascontiguousarray(own), self._dates) for own in times.T)
        return frame_of(
            {
                SESSION: pl.Series(list(self._found), dtype=pl.String),
                "probability": np.array([own.probability for own in found], np.float64),
                **dict(zip(self.times, moments, strict=True)),
                "findings": pl.Series([" ".join(own.findings) for own in found], dtype=pl.String),
            }
        )
