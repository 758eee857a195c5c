"""What a stored model adds to a model, and the queries and answers of its routes."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from service.schemas.presets import LEVEL
from service.schemas.queries import CrossingQuery, ForecastQuery, HistoryQuery, ListQuery
from service.schemas.values import Columns, Strict


class FleetKeys(Strict):
    by: Columns = Field(
        [], description="The columns, or line-protocol tags, whose values name a session."
    )


class MembersQuery(Strict):
    session: list[str] = Field(
        [], description="Only this session, by its full name or its value. Repeatable."
    )


class FleetQuery(ListQuery, MembersQuery):
    pass


class FleetHistoryQuery(HistoryQuery, FleetQuery):
    resume: str | None = Field(
        None, description="Start with the rows that `after` has from this time on. `next` sets it."
    )


class FleetForecastQuery(ForecastQuery, FleetQuery):
    pass


class FleetCrossingQuery(CrossingQuery, FleetQuery):
    pass


class FleetEventsQuery(MembersQuery):
    all: bool = Field(False, description="Start with a row for every session, changed or not.")


class Stored(BaseModel):
    """A stored model."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"name": "rooms", "model": LEVEL | {"by": ["room"]}, "sessions": 12}]
        }
    )

    name: str = Field(description="The model's name.")
    model: dict[str, Any] = Field(description="The model, as it was given.")
    sessions: int = Field(description="How many sessions follow it.")
    kept_earlier_model: list[str] | None = Field(
        None, description="If any could not run their readings under it, the first 100 of those."
    )


class FleetPosted(BaseModel):
    """What became of a fleet's rows, once they are all on disk."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"accepted": 2, "duplicates": 0, "late": 0, "outliers": 0}
                | {"sessions": 2, "created": 1, "ignored_columns": []}
            ]
        }
    )

    accepted: int = Field(description="Rows added.")
    duplicates: int = Field(description="Rows that were already stored.")
    late: int = Field(description="Added rows older than the newest that their session had.")
    outliers: int = Field(description="Added rows that were flagged.")
    sessions: int = Field(description="Sessions that the table named.")
    created: int = Field(description="Those of them that are new.")
    ignored_columns: list[str] = Field(description="Columns that were not used or stored.")
    bad_values: int | None = Field(None, description="With `?bad_values=skip`, the cells skipped.")
    ignored_rows: int | None = Field(None, description="A CSV's totals and remarks, if it has any.")
    expired: int | None = Field(None, description="With `retain`, rows from before the fold.")
