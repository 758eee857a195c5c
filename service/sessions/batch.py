"""Running a model over a table, with nothing stored."""

from typing import Any, NamedTuple

import orjson
import polars as pl

from estimators.filters.protocol import NEVER
from service.readings import ID
from service.schemas.queries import FilterQuery
from service.schemas.values import check_distinct
from service.sessions import past
from service.sessions.budget import Budget
from service.sessions.columns import Run, history_headings
from service.sessions.engine import Engine
from service.sessions.snapshot import Source, numbered, state_json
from service.store.view import View
from service.tables.intake import read_readings
from service.tables.output import passed_through
from service.tables.table import Table, named_columns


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


def filter_table(
    engine: Engine, table: Table, query: FilterQuery, now: int | None, budget: Budget
) -> Filtered:
    intake = read_readings(table, engine.layout, query, now)
    unused = {name or "unnamed column": column for name, column in intake.unused.items()}
    rows = intake.readings if intake.timed else numbered(intake.readings, NEVER, engine.clock.step)
    if query.rows:
        headings = [*history_headings(engine.names), *unused]
        check_distinct(headings, "Rename the table's with ?rename=theirs:ours, or leave it out.")
        budget.hold(len(rows) * len(headings))
    budget.afford(len(rows) * engine.filter.row_cost)
    replay = engine.replay(
        engine.filter.start(), [rows.by_time()], budget, query.rows, query.smoothed
    )
    state = orjson.Fragment(state_json(engine, replay.carry, intake.dates))
    summary = {"state": state, "learned": None, **intake.counts}
    if not query.rows:
        return Filtered(summary, None)
    frame = Run.of(replay.kept, engine.names, engine.clock, intake.dates).history()
    others = {name: passed_through(column, table.untyped) for name, column in unused.items()}
    if rows.tags is not None and len(rows) < table.rows:
        others = {name: column.gather(rows.tags) for name, column in others.items()}
    if rows.ids is not None:
        others[ID] = pl.Series(rows.ids.tolist(), dtype=pl.String)
    return Filtered(summary, frame.hstack([column.alias(name) for name, column in others.items()]))
