"""What a session expects: filtering on from a carry, with nothing measured."""

import numpy as np
import polars as pl

from estimators.filters.protocol import COUNT, NEVER, TIME, Carry
from service.errors import Invalid
from service.readings import SECOND, Layout, Readings
from service.schemas.queries import ForecastQuery, PredictQuery
from service.sessions.budget import Budget
from service.sessions.clock import series
from service.sessions.engine import Replay
from service.sessions.snapshot import MICROSECOND, Snapshot, Source, state_json
from service.tables.intake import Intake, read_readings
from service.tables.table import Table
from service.tables.times import time_text


def _marked(carry: Carry, place: int, value: int) -> Carry:
    marks = carry.marks.copy()
    marks[place] = value
    return Carry(marks, carry.numbers)


def _onward(
    snapshot: Snapshot, gap: int, steps: int, now: int, record: bool, budget: Budget
) -> Replay:
    """Evenly spaced rows after the newest. With none, the prior holds at zero, or else now."""
    engine, carry = snapshot.engine, snapshot.carry
    if snapshot.newest == NEVER:
        carry = _marked(carry, TIME, 0 if engine.clock.numbers_rows else now - now % MICROSECOND)
    rows = Readings.unmeasured(series(carry.marks.item(TIME) + gap, gap, steps)).tagged()
    step = SECOND if engine.clock.counts_rows else 0
    return engine.replay(carry, [rows], budget, record, step=step)


def state_ahead(snapshot: Snapshot, ahead: str, now: int, budget: Budget) -> bytes:
    gap = snapshot.engine.clock.length("ahead", ahead)
    if gap == 0:
        return snapshot.state
    carry = _onward(snapshot, gap, 1, now, False, budget).carry
    return state_json(
        snapshot.engine, _marked(carry, COUNT, snapshot.session.count), snapshot.dates
    )


def state_at(source: Source, carry: Carry, time: int, budget: Budget) -> bytes:
    """The state at a time, from the carry of the rows up to it. Before them all, the prior."""
    clock, count = source.engine.clock, carry.marks.item(COUNT)
    instant = clock.instant(time)
    # Where each distinct time is a step, no step lies between two stored rows.
    between = clock.counts_rows and count < source.session.count
    if count and instant > carry.marks.item(TIME) and not between:
        carry = source.engine.replay(carry, [Readings.unmeasured(np.array([time]))], budget).carry
    return state_json(
        source.engine, _marked(_marked(carry, COUNT, count), TIME, instant), source.dates
    )


def forecast(snapshot: Snapshot, query: ForecastQuery, now: int, budget: Budget) -> pl.DataFrame:
    engine = snapshot.engine
    budget.generate(query.steps)
    engine.check_table(query.steps, budget)
    gap = engine.clock.length("every", query.every)
    return snapshot.run(_onward(snapshot, gap, query.steps, now, True, budget)).forecast(
        query.level
    )


def predict(
    snapshot: Snapshot, table: Table, query: PredictQuery, now: int, budget: Budget
) -> tuple[pl.DataFrame, Intake]:
    engine = snapshot.engine
    engine.check_table(table.rows, budget)
    intake = read_readings(table, Layout((), engine.layout.stds, engine.layout.inputs), query, None)
    rows = snapshot.timed(intake, now)[0].by_time()
    if len(rows) and engine.clock.instant(rows.times.item(0)) < snapshot.newest:
        raise Invalid(
            f"The time {time_text(rows.times.item(0), snapshot.dates)} is before the newest row, "
            f"{time_text(snapshot.newest, snapshot.dates)}. For the past, use state?at= or history."
        )
    replay = engine.replay(snapshot.carry, [rows], budget, True)
    source: Source = snapshot
    if snapshot.session.dates is None and intake.timed:
        source = Source(snapshot.session._replace(dates=intake.dates), engine)
    return source.run(replay).forecast(query.level), intake
