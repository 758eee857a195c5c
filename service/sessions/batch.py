"""Running a model over a table, with nothing stored."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import orjson
import polars as pl

from estimators.arrays import Ints
from estimators.filters.protocol import NEVER, Trace
from service.cores import spread
from service.errors import Invalid, listed, shown
from service.readings import ID, Readings, join
from service.schemas.queries import FilterQuery
from service.schemas.spec import Learned
from service.schemas.values import check_distinct
from service.sessions import past
from service.sessions.budget import Budget
from service.sessions.columns import Run, history_headings
from service.sessions.engine import Engine
from service.sessions.learning import Course, teach
from service.sessions.log import Log
from service.sessions.snapshot import Source, numbered, state_json
from service.sessions.thinning import Sieve
from service.store.view import View
from service.tables.groups import group_values, has_column
from service.tables.intake import Intake, read_readings
from service.tables.output import passed_through
from service.tables.table import Table, named_columns

Kept = list[tuple[Readings, Trace]]
Advance = Callable[[int], object]
_GROUP_COST = 3e-5  # seconds, at the least
# A group whose kernels take less than this many seconds spends its time in Python, where threads
# only get in each other's way.
_THREAD_COST, _LEARNING_PASSES = 1e-4, 8


def stored_table(engine: Engine, stored: Source, view: View, budget: Budget) -> Table:
    """A session's readings, with names matched exactly, as they are when its model is replaced."""
    frame = past.measurements(stored, past.Window(), view, budget).frame
    names = [name for name in frame.columns if name in ("t", ID, *engine.layout.names)]
    if set(engine.layout.channels).isdisjoint(names) and engine is not stored.engine:
        # Then the usual matching, ?rename= and its error message are of more use.
        names = frame.columns
    return Table(named_columns(names, [frame.get_column(name) for name in names]), frame.height)


class Filtered(NamedTuple):
    summary: dict[str, Any]
    frame: pl.DataFrame | None
    owners: Ints  # of each row in the frame, the place of its group


class _Outcome(NamedTuple):
    """Of one group."""

    state: bytes
    learned: Learned | None
    outliers: int
    kept: Kept


class _Sheet:
    """Takes rows straight to their places, so that none is held twice."""

    def __init__(self, rows: Readings) -> None:
        self._rows, self._fields = rows.at(np.empty_like(rows.times)), dict[str, Any]()

    def take(self, rows: Readings, trace: Trace) -> None:
        tags, every = _tags(rows), _tags(self._rows)
        tags = every.searchsorted(tags) if every[-1] >= len(every) else tags
        in_a_run = tags[-1] - tags[0] == len(tags) - 1 and (np.diff(tags) == 1).all()
        places = slice(tags[0], tags[-1] + 1) if in_a_run else tags
        self._rows.times[places] = rows.times
        for name, part in zip(Trace._fields, trace, strict=True):
            if name not in self._fields:
                # By column, as the frame needs it. Of two threads, the first one's stands.
                shape = len(every) * (len(part) > 0), *part.shape[1:]
                self._fields.setdefault(name, np.empty(shape, part.dtype, order="F"))
            if len(part):
                self._fields[name][places] = part

    def whole(self) -> tuple[Readings, Trace]:
        return self._rows, Trace(**self._fields)


def _groups(intake: Intake, by: str | None) -> tuple[list[str], Ints]:
    """A column's values in order of first appearance, and the place of each row's among them."""
    if by is None:
        return [""], np.zeros(len(intake.readings), np.int64)
    if not has_column(intake, by):
        raise Invalid(f"?by= names {shown(by)}, but the free columns are {listed(intake.unused)}.")
    values = group_values(intake, by)[1]
    keys = values.unique(maintain_order=True)
    return keys.to_list(), values.cast(pl.Enum(keys)).to_physical().to_numpy()


def _tags(rows: Readings) -> Ints:
    return np.arange(len(rows)) if rows.tags is None else rows.tags


def _counted(rows: Readings, size: int, advance: Advance | None) -> Iterator[Readings]:
    if advance is None:
        yield rows
        return
    for start in range(0, len(rows), size):
        yield (piece := rows[start : start + size])
        advance(len(piece))


class Filtering(NamedTuple):
    """A table, interpreted and within the limits. It keeps none of the text that it has read."""

    engine: Engine
    query: FilterQuery
    intake: Intake
    others: dict[str, pl.Series]  # the columns to pass through
    keys: list[str]  # of the groups
    owners: Ints  # of each reading, the place of its group

    @staticmethod
    def of(
        engine: Engine, table: Table, query: FilterQuery, now: int | None, budget: Budget
    ) -> Filtering:
        budget.hold(table.rows * engine.layout.labels)
        intake = read_readings(table, engine.layout, query, now, by=query.by)
        (keys, owners), rows, others = _groups(intake, query.by), len(intake.readings), {}
        if query.rows:
            unused = {name or "unnamed column": column for name, column in intake.unused.items()}
            headings = [*history_headings(engine.names), *unused]
            advice = "Rename the table's with ?rename=theirs:ours, or leave it out."
            check_distinct(headings, advice)
            sizes = np.minimum(np.bincount(owners), min(query.max_points or rows, rows))
            budget.hold(int(sizes.sum()) * len(headings))
            others = {name: passed_through(own, table.untyped) for name, own in unused.items()}
        budget.afford(rows * engine.filter.row_cost + len(keys) * _GROUP_COST)
        return Filtering(engine, query, intake._replace(unused={}), others, keys, owners)

    def run(self, budget: Budget, advance: Advance | None = None) -> Filtered:
        """`advance` is told of rows done, by any thread."""
        engine, intake, grouped = self.engine, self.intake, self.query.by is not None
        states, learned, kept, outliers = {}, {}, [], 0
        whole = self.query.rows and self.query.max_points is None
        sheet = _Sheet(intake.readings) if whole and len(intake.readings) else None
        outcomes, group = list[_Outcome](), partial(self._group, budget, advance, sheet)
        spread(
            ((partial(group, own), self._heavy(own)) for own in self._members()), outcomes.append
        )
        for key, outcome in zip(self.keys, outcomes, strict=True):
            states[key], learned[key] = orjson.Fragment(outcome.state), outcome.learned
            kept += outcome.kept
            outliers += outcome.outliers
        summary = {
            "state": states if grouped else states[""],
            "learned": learned if grouped else learned[""],
            "outliers": outliers,
            **intake.counts,
        }
        if not self.query.rows:
            return Filtered(summary, None, self.owners[:0])
        tags = _tags(intake.readings)
        places: Ints | slice = slice(None)
        if not whole:
            places = tags.searchsorted(np.sort(_tags(join([some for some, _ in kept]))))
        kept = [sheet.whole()] if sheet else kept
        frame = Run.of(kept, engine.names, engine.clock, intake.dates).history()
        others = [
            (column if len(column) == frame.height else column.gather(tags[places])).alias(name)
            for name, column in self.others.items()
        ]
        if (ids := intake.readings.ids) is not None:
            others.append(pl.Series(ID, ids[places].tolist(), dtype=pl.String))
        return Filtered(summary, frame.hstack(others), self.owners[places])

    def _members(self) -> Iterable[Ints | slice]:
        if self.query.by is None:
            return [slice(None)]
        ends = np.cumsum(np.bincount(self.owners))
        return np.split(np.argsort(self.owners, kind="stable"), ends)[:-1]

    def _heavy(self, places: Ints | slice) -> bool:
        passes = _LEARNING_PASSES if self.engine.learners else 1
        cost = 0 if isinstance(places, slice) else len(places) * self.engine.filter.row_cost
        return cost * passes > _THREAD_COST

    def _group(
        self, budget: Budget, advance: Advance | None, sheet: _Sheet | None, places: Ints | slice
    ) -> _Outcome:
        query, rows = self.query, self.intake.readings[places]
        if not self.intake.timed:
            rows = numbered(rows, NEVER, self.engine.clock.step)
        rows = rows.by_time()
        engine = teach(self.engine, Course(Log(None, 0, rows)), budget)[0]
        sieve = Sieve.of(engine.names, len(rows), query.max_points) if query.rows else None
        rows = engine.in_order(rows) if sieve else rows
        replay = engine.replay(
            engine.filter.start(),
            _counted(rows.tagged() if sieve else rows, engine.chunk_rows, advance),
            budget,
            query.rows,
            query.smoothed,
            sift=sheet.take if sheet else sieve and sieve.pick,
        )
        kept = replay.kept
        if sieve:
            kept = [(rows[_tags(some)], trace) for some, trace in sieve.finish(replay).kept]
        state = state_json(engine, replay.carry, self.intake.dates)
        return _Outcome(state, engine.learned, replay.outliers, kept)


def filter_table(
    engine: Engine, table: Table, query: FilterQuery, now: int | None, budget: Budget
) -> Filtered:
    return Filtering.of(engine, table, query, now, budget).run(budget)
