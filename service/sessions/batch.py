"""Running a model over a table, with nothing stored."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import orjson
import polars as pl

from estimators.arrays import Ints
from estimators.filters.protocol import NEVER
from service.errors import Invalid, listed, shown
from service.readings import ID, Readings, join
from service.schemas.queries import FilterQuery
from service.schemas.values import check_distinct
from service.sessions import past
from service.sessions.budget import Budget
from service.sessions.columns import Run, history_headings
from service.sessions.engine import Engine, Replay
from service.sessions.learning import Course, teach
from service.sessions.log import Log
from service.sessions.snapshot import Source, numbered, state_json
from service.sessions.thinning import Sieve
from service.store.view import View
from service.tables.groups import group_values, has_column
from service.tables.intake import Intake, read_readings
from service.tables.output import passed_through
from service.tables.table import Table, named_columns

_GROUP_COST = 3e-5  # seconds, at the least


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


def _groups(intake: Intake, by: str) -> dict[str, Readings]:
    """The rows of each value in a column, in order of first appearance."""
    if not has_column(intake, by):
        raise Invalid(f"?by= names {shown(by)}, but the free columns are {listed(intake.unused)}.")
    frame = group_values(intake, by)[1].to_frame("key").with_row_index()
    groups = frame.group_by("key", maintain_order=True).agg("index")
    return {key: intake.readings[places.to_numpy()] for key, places in zip(*groups, strict=True)}


def _replayed(engine: Engine, rows: Readings, query: FilterQuery, budget: Budget) -> Replay:
    """Of rows in order of time. Those that are kept have the tags that they came with."""
    run = partial(engine.replay, budget=budget, record=query.rows, smoothed=query.smoothed)
    if (sieve := Sieve.of(engine.names, len(rows), query.max_points)) is None or not query.rows:
        return run(engine.filter.start(), [rows])
    rows = engine.in_order(rows)
    replay = sieve.finish(run(engine.filter.start(), [rows.tagged()], sift=sieve.pick))
    return replay._replace(kept=[(rows[_tags(some)], trace) for some, trace in replay.kept])


def _tags(rows: Readings) -> Ints:
    return np.arange(len(rows)) if rows.tags is None else rows.tags


def filter_table(
    engine: Engine, table: Table, query: FilterQuery, now: int | None, budget: Budget
) -> Filtered:
    budget.hold(table.rows * engine.layout.labels)
    intake = read_readings(table, engine.layout, query, now, by=query.by)
    rows = intake.readings
    unused = {name or "unnamed column": column for name, column in intake.unused.items()}
    groups = {"": rows} if query.by is None else _groups(intake, query.by)
    if query.rows:
        headings = [*history_headings(engine.names), *unused]
        check_distinct(headings, "Rename the table's with ?rename=theirs:ours, or leave it out.")
        most = query.max_points or len(rows)
        budget.hold(sum(min(len(own), most) for own in groups.values()) * len(headings))
    budget.afford(len(rows) * engine.filter.row_cost + len(groups) * _GROUP_COST)
    states, learned, kept, outliers = {}, {}, [], 0
    for key, own in groups.items():
        own = (own if intake.timed else numbered(own, NEVER, engine.clock.step)).by_time()
        taught = teach(engine, Course(Log(None, 0, own)), budget)[0]
        replay = _replayed(taught, own, query, budget)
        states[key] = orjson.Fragment(state_json(taught, replay.carry, intake.dates))
        learned[key] = taught.learned
        kept += replay.kept
        outliers += replay.outliers
    summary = {
        "state": states[""] if query.by is None else states,
        "learned": learned[""] if query.by is None else learned,
        "outliers": outliers,
        **intake.counts,
    }
    if not query.rows:
        return Filtered(summary, None)
    frame = Run.of(kept, engine.names, engine.clock, intake.dates).history()
    others = {name: passed_through(column, table.untyped) for name, column in unused.items()}
    if frame.height < table.rows:
        places = np.sort(_tags(join([some for some, _ in kept])))
        others = {name: column.gather(places) for name, column in others.items()}
        rows = rows[_tags(rows).searchsorted(places)]
    if rows.ids is not None:
        others[ID] = pl.Series(rows.ids.tolist(), dtype=pl.String)
    return Filtered(summary, frame.hstack([column.alias(name) for name, column in others.items()]))
