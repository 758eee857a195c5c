"""Query parameters."""

import re
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, model_validator

from service.errors import Invalid, shown
from service.readings import EARLIEST, LATEST
from service.schemas.values import Strict, parse_duration
from service.tables.cells import LARGEST
from service.tables.times import UNITS, parse_time

PAGE_ROWS = 10_000
_MOST_LOPSIDED = 10**9
_MOMENT = "a date, a number of seconds, `now` or `now-6h`"
_LENGTH = "A duration such as `10m`; for a discrete model, a number of steps."
# In a query string, an unescaped + arrives as a space.
_FROM_NOW = re.compile(r"now(?:([-+ ])(.+))?")
_LOST_PLUS = re.compile(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$")


def _check_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except KeyError, TypeError, ValueError, OSError:
        raise ValueError(
            f"{shown(name)} is no time zone. Use a name such as Europe/Paris"
        ) from None
    return name


def _check_rename(rename: str) -> str:
    if not all(rename.rpartition(":")):
        raise ValueError(f"write theirs:ours, not {shown(rename)}")
    return rename


class NoQuery(Strict):
    pass


class PutQuery(Strict):
    replace: bool = Field(False, description="Keep the readings, and re-run them under this model.")


class ZoneQuery(Strict):
    timezone: Annotated[str, AfterValidator(_check_zone)] | None = Field(
        None,
        description="The zone of dates that have no offset, such as `Europe/Paris`. Default UTC.",
    )

    @property
    def zone(self) -> ZoneInfo | None:
        return None if self.timezone is None else ZoneInfo(self.timezone)


class TimeQuery(ZoneQuery):
    precision: Literal["s", "ms", "us", "ns"] | None = Field(
        None, description="The unit of times given as numbers. Default seconds."
    )

    def moment(self, parameter: str, text: str, now: int) -> int:
        try:
            if relative := _FROM_NOW.fullmatch(text):
                offset = parse_duration(relative[2] or 0)[0]
                return min(now + (-offset if relative[1] == "-" else offset), LATEST)
        except ValueError as error:
            raise Invalid(f"?{parameter}=: {error}.") from None
        try:
            unit = UNITS[self.precision or "s"]
            return parse_time(_LOST_PLUS.sub(r"\1+\2", text), unit, self.zone)[0]
        except ValueError as error:
            raise Invalid(f"?{parameter}=: {shown(text)} {error}.") from None


class FormatQuery(Strict):
    format: Literal["json", "csv", "ndjson", "arrow", "parquet"] | None = Field(
        None, description="Any but `json` gives the table alone, and whole. `Accept` does the same."
    )


class PageQuery(FormatQuery):
    limit: int = Field(PAGE_ROWS, ge=1, le=10**9, description="Rows in a page of JSON.")


class ListQuery(PageQuery):
    after: str = Field("", description="Start after this name.")


class CatalogueQuery(ListQuery):
    search: str = Field(
        "",
        max_length=200,
        description="Only names that hold this text, whatever the case of its letters A to Z.",
    )


class DrawsQuery(PageQuery):
    target: str | None = Field(None, description="Which one, if the fit has several.")
    after: int = Field(0, ge=0, le=10**9, description="Start after this many rows.")


class DecimalQuery(Strict):
    decimal: Literal["point", "comma"] | None = Field(
        None, description="The decimal mark of a CSV, where cells such as `1,234` leave it open."
    )


class ColumnsQuery(DecimalQuery, FormatQuery):
    pass


class CellsQuery(DecimalQuery, ZoneQuery):
    rename: list[Annotated[str, AfterValidator(_check_rename)]] = Field(
        [], description="`theirs:ours` maps a column to a name in the model. Repeatable."
    )
    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(
        None, description="The order of day, month and year in dates such as `03/04/2026`."
    )
    bad_values: Literal["error", "skip"] = Field(
        "error",
        description="`skip` takes cells that are no number as not measured, and counts them.",
    )


class TableQuery(CellsQuery, TimeQuery):
    time: str | None = Field(None, description="The time column, if it has an unusual name.")


class PostQuery(TableQuery):
    rows: bool = Field(False, description="Add the accepted rows' history rows to the answer.")


class SpanQuery(TimeQuery):
    start: str | None = Field(None, alias="from", description=f"The first time: {_MOMENT}.")
    to: str | None = Field(None, description=f"The last time, inclusive: {_MOMENT}.")

    def span(self, now: int) -> tuple[int, int]:
        first = EARLIEST if self.start is None else self.moment("from", self.start, now)
        last = LATEST if self.to is None else self.moment("to", self.to, now)
        if first > last:
            raise Invalid("?from= is later than ?to=. Swap them.")
        return first, last


class MeasurementsQuery(SpanQuery, PageQuery):
    pass


class DeleteQuery(SpanQuery):
    all: bool = Field(False, description="Delete every reading. Needed if there is no bound.")


class SmoothQuery(Strict):
    smoothed: bool = Field(False, description="Let each estimate use later readings too.")


class HistoryQuery(MeasurementsQuery, SmoothQuery):
    every: str | None = Field(None, description=f"Give states on a regular grid. {_LENGTH}")
    max_points: int | None = Field(
        None, ge=2, description="Thin the whole span to at most this many rows, keeping extremes."
    )
    extremes: Literal["all", "readings"] = Field(
        "all",
        description="Whose extremes `max_points` keeps. Those of the `readings` alone need no "
        "estimate of the rows between, which is far quicker for a long history.",
    )


class SessionHistoryQuery(HistoryQuery):
    last: int | None = Field(
        None,
        ge=1,
        le=10**15,
        description="Only the newest so many rows of the span, and any that share their times.",
    )


class CrossingQuery(Strict):
    state: str | None = Field(
        None,
        description="The state to watch, by default the first. Or a hidden state or mode to "
        "enter, by default the last, with no `above` or `below`.",
    )
    above: float | None = Field(None, allow_inf_nan=False, description="The level to rise to.")
    below: float | None = Field(None, allow_inf_nan=False, description="Or the level to fall to.")
    horizon: str = Field(
        description=f"How far past the newest row to look. {_LENGTH}", examples=["7d"]
    )
    level: float = Field(0.95, gt=0, lt=1, description="The probability between `low` and `high`.")


class StateQuery(TimeQuery):
    at: str | None = Field(None, description=f"The moment to estimate: {_MOMENT}.")
    ahead: str | None = Field(None, description=f"How far past the newest row. {_LENGTH}")


class BandQuery(FormatQuery):
    level: float = Field(
        0.95, gt=0, lt=1, description="The probability between `_low` and `_high`."
    )


class ForecastQuery(BandQuery):
    steps: int = Field(10, ge=1, description="How many rows.")
    every: str | None = Field(
        None, description=f"The gap between rows. {_LENGTH} Default one `step`, or one `time_unit`."
    )


class CostsQuery(BandQuery):
    under: float | None = Field(
        None,
        gt=0,
        le=LARGEST,
        description="The cost of each unit too low. With `over`, it adds `<target>_decision`.",
    )
    over: float | None = Field(None, gt=0, le=LARGEST, description="Of each unit too high.")

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if self.under is None or self.over is None:
            if self.under != self.over:
                raise ValueError("give both under and over, the costs of a unit too low and high")
        elif not 1 / _MOST_LOPSIDED <= self.under / self.over <= _MOST_LOPSIDED:
            raise ValueError(f"under and over must be within {_MOST_LOPSIDED:,} times each other")
        return self

    @property
    def decision(self) -> tuple[float, int] | None:
        """The quantile of least expected cost, as a band's level and its end: 0 low, 1 high."""
        if self.under is None or self.over is None:
            return None
        return abs(self.under - self.over) / (self.under + self.over), int(self.under > self.over)


class PredictQuery(TableQuery, CostsQuery):
    pass


class PutFitQuery(CellsQuery):
    replace: bool = Field(False, description="Take the place of another of this name.")


class FitPredictQuery(CellsQuery, CostsQuery):
    pass


class DecideQuery(CellsQuery, FormatQuery):
    pass


class FilterQuery(TableQuery, SmoothQuery, FormatQuery):
    rows: bool = Field(True, description="`false` gives the final state alone.")
    by: str | None = Field(None, description="A column. The rows of each value run on their own.")
    max_points: int | None = Field(
        None, ge=2, description="Thin each group to at most this many rows, keeping extremes."
    )
