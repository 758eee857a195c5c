"""The shapes of answers, for the OpenAPI reference. Tests hold real answers to them."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from service.schemas.models import LEVEL, Level, Linear, Trend

_STATE = {
    "names": ["temp"],
    "mean": {"temp": 21.6},
    "std": {"temp": 0.2},
    "cov": [[0.04]],
    "t": "2026-03-04T05:06:07Z",
    "last_measured": "2026-03-04T05:06:07Z",
    "count": 120,
    "log_likelihood": -91.3,
}
_ROWS = [{"t": "2026-03-04T05:06:07Z", "temp": 21.6, "temp_std": 0.2}]


def _example(example: dict[str, Any]) -> ConfigDict:
    return ConfigDict(extra="forbid", json_schema_extra={"examples": [example]})


class State(BaseModel):
    """An estimate. What the data does not yet determine is null."""

    model_config = _example(_STATE)

    names: list[str] = Field(description="The states, in the order of `cov`.")
    mean: dict[str, float | None] = Field(description="The best estimate of each state.")
    std: dict[str, float | None] = Field(description="Its standard deviation.")
    cov: list[list[float | None]] = Field(description="The covariance matrix.")
    t: str | float | None = Field(description="The time of the estimate.")
    last_measured: str | float | None = Field(description="The newest row that had a value.")
    count: int = Field(description="Rows up to that time.")
    log_likelihood: float | None = Field(description="Without readings spent on an unknown start.")


class Session(BaseModel):
    """A session's model and newest estimate."""

    model_config = _example({"name": "room", "model": LEVEL, "learned": None, "state": _STATE})

    name: str = Field(description="The session's name.")
    model: Level | Trend | Linear = Field(description="The model, as it was given.")
    learned: None = Field(description="Null, since the model gives its noise.")
    state: State = Field(description="The estimate at the newest row.")


class Posted(BaseModel):
    """What became of posted rows, once they are on disk."""

    model_config = _example(
        {"accepted": 1, "duplicates": 0, "late": 0, "outliers": 0, "ignored_columns": []}
        | {"state": _STATE}
    )

    accepted: int = Field(description="Rows added.")
    duplicates: int = Field(description="Rows that were already stored.")
    late: int = Field(description="Added rows older than the newest that was stored.")
    outliers: int = Field(description="Added rows that were flagged.")
    ignored_columns: list[str] = Field(description="Columns that were not used or stored.")
    bad_values: int | None = Field(None, description="With `?bad_values=skip`, the cells skipped.")
    ignored_rows: int | None = Field(None, description="A CSV's totals and remarks, if it has any.")
    state: State = Field(description="The estimate at the newest row.")
    rows: list[dict[str, Any]] | None = Field(None, description="With `?rows=true`, their history.")


class Rows(BaseModel):
    """A table, or one page of it."""

    model_config = _example({"next": None, "rows": _ROWS})

    next: str | None = Field(None, description="The URL of the next page, if there is one.")
    ignored_columns: list[str] | None = Field(
        None, description="Posted columns that were not used."
    )
    bad_values: int | None = Field(None, description="With `?bad_values=skip`, the cells skipped.")
    ignored_rows: int | None = Field(None, description="A CSV's totals and remarks, if it has any.")
    rows: list[dict[str, Any]] = Field(description="One flat object for each row.")


class Filtered(BaseModel):
    """The result of running a model over a table."""

    model_config = _example({"state": _STATE, "learned": None, "rows": _ROWS})

    state: State = Field(description="The estimate at the newest row.")
    learned: None = Field(description="Null, since the model gives its noise.")
    bad_values: int | None = Field(None, description="With `?bad_values=skip`, the cells skipped.")
    ignored_rows: int | None = Field(None, description="A CSV's totals and remarks, if it has any.")
    rows: list[dict[str, Any]] | None = Field(None, description="A history row for each input row.")


class Health(BaseModel):
    """The service is ready."""

    model_config = _example({"status": "ok"})

    status: str = Field(description="Always `ok`.")


class ProblemDetails(BaseModel):
    """An error, as in RFC 9457."""

    model_config = _example(
        {"type": "about:blank", "title": "Not Found", "status": 404}
        | {"detail": "There is no session 'tank'. Create it with PUT."}
    )

    type: str = Field(description="Always `about:blank`.")
    title: str = Field(description="The name of the status.")
    status: int = Field(description="The HTTP status.")
    detail: str = Field(description="What is wrong, where, and how to fix it.")
