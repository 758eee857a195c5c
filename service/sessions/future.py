"""What a session expects: filtering on from a carry, with nothing measured."""

import numpy as np
import polars as pl

from estimators.filters.protocol import COUNT, NEVER, TIME, Carry
from service.errors import Invalid
from service.readings import SECOND, Readings
from service.schemas.queries import ForecastQuery, PredictQuery
from service.schemas.values import check_distinct
from service.sessions.budget import Budget
from service.sessions.clock import series
from service.sessions.columns import Run, decision_headings, forecast_headings
from service.sessions.engine import Engine, Replay
from service.sessions.snapshot import MICROSECOND, Snapshot, Source
from service.tables.intake import Intake, Layout, read_readings
from service.tables.table import Table
from service.tables.times import time_text

_NUDGE = 1e-12


def _moved(carry: Carry, time: int) -> Carry:
    marks = carry.marks.copy()
    marks[TIME] = time
    return Carry(marks, carry.numbers)


def onward(
    engine: Engine, carry: Carry, gap: int, steps: int, budget: Budget, band: float = 0.0
) -> Replay:
    """Evenly spaced rows after a carry's newest. They are recorded if a band is wanted."""
    rows = Readings.unmeasured(series(carry.marks.item(TIME) + gap, gap, steps)).tagged()
    step = SECOND if engine.clock.counts_rows else 0
    return engine.replay(carry, [rows], budget, band > 0, step=step, imagined=True, band=band)


def placed(snapshot: Snapshot, now: int) -> Carry:
    """The newest carry. With no rows, the prior holds at zero, or else now."""
    if snapshot.newest != NEVER:
        return snapshot.carry
    numbered = snapshot.engine.clock.numbers_rows
    return _moved(snapshot.carry, 0 if numbered else now - now % MICROSECOND)


def carry_ahead(snapshot: Snapshot, ahead: str, now: int, budget: Budget) -> Carry:
    gap = snapshot.engine.clock.length("ahead", ahead)
    if gap == 0:
        return snapshot.carry
    return onward(snapshot.engine, placed(snapshot, now), gap, 1, budget).carry


def carry_at(source: Source, carry: Carry, time: int, budget: Budget) -> Carry:
    """The carry at a time, from that of the rows up to it. Before them all, the prior."""
    clock, count = source.engine.clock, carry.marks.item(COUNT)
    instant = clock.instant(time)
    # Where each distinct time is a step, no step lies between two stored rows.
    between = clock.counts_rows and count < source.session.count
    if count and instant > carry.marks.item(TIME) and not between:
        moment = Readings.unmeasured(np.array([time])).tagged()
        carry = source.engine.replay(carry, [moment], budget, imagined=True).carry
    return _moved(carry, instant)


def foresee(snapshot: Snapshot, query: ForecastQuery, now: int, budget: Budget) -> Replay:
    engine = snapshot.engine
    budget.generate(query.steps)
    engine.check_table(query.steps, budget)
    gap = engine.clock.length("every", query.every)
    return onward(engine, placed(snapshot, now), gap, query.steps, budget, query.level)


def forecast(snapshot: Snapshot, query: ForecastQuery, now: int, budget: Budget) -> pl.DataFrame:
    return snapshot.run(foresee(snapshot, query, now, budget)).forecast(query.level)


def predict(
    snapshot: Snapshot, table: Table, query: PredictQuery, now: int, budget: Budget
) -> tuple[pl.DataFrame, Intake]:
    engine = snapshot.engine
    engine.check_table(table.rows, budget)
    if query.decision:
        advice = "Rename the state, or leave out ?under= and ?over=."
        check_distinct(forecast_headings(engine.names) + decision_headings(engine.names), advice)
    intake = read_readings(table, Layout((), engine.layout.stds, engine.layout.inputs), query, None)
    if engine.spec.predicts_in_place and not intake.timed:
        newest = 0 if snapshot.newest == NEVER else snapshot.newest
        rows = intake.readings.at(np.full(len(intake.readings), newest))
    else:
        rows = snapshot.timed(intake, now)[0].by_time()
    if len(rows) and engine.clock.instant(rows.times.item(0)) < snapshot.newest:
        raise Invalid(
            f"The time {time_text(rows.times.item(0), snapshot.dates)} is before the newest row, "
            f"{time_text(snapshot.newest, snapshot.dates)}. For the past, use state?at= or history."
        )
    source: Source = snapshot
    if snapshot.session.dates is None and intake.timed:
        source = Source(snapshot.session._replace(dates=intake.dates), engine)

    def with_bands(level: float) -> Run:
        return source.run(
            engine.replay(snapshot.carry, [rows], budget, True, imagined=True, band=level)
        )

    run = with_bands(query.level)
    frame = run.forecast(query.level)
    if query.decision:
        level, end = query.decision
        if len(run.bands):
            # A count whose probability just reaches the quantile must do so despite rounding.
            # That also keeps the median's band from a level of zero, which would ask for none.
            nudged = level + _NUDGE * (1 - level) * (-1 if end else 1)
            level, end = abs(nudged) or _NUDGE, int(end and nudged > 0)
            run = with_bands(level)
        frame = frame.hstack(run.decisions(level, end))
    return frame, intake
