"""The shapes of answers, for the OpenAPI reference. Tests hold real answers to them."""

import operator
from functools import reduce
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from service.schemas.models import KINDS
from service.schemas.presets import LEVEL
from service.schemas.spec import Learned

_MODEL: Any = reduce(operator.or_, KINDS.values())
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
_LEARNED = {"measurement_std": {"temp": 0.5}, "process_std": {"temp": 0.01}}
_LEARNED_IS = "What has been learned, ready to paste into a model. Null if nothing has."
_FINDINGS = "What to know, in plain words, each with its remedy. Empty if all is well."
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
    interval: dict[str, list[float | None]] | None = Field(
        None, description="Where the estimate is not normal, each state's 95% interval."
    )
    probabilities: dict[str, float | None] | None = Field(
        None, description="Of each hidden state of an `hmm`, or each mode of a `switching` model."
    )
    most_likely: str | None = Field(
        None, description="For `hmm`, where the most likely path through the hidden states ends."
    )
    effective_particles: float | None = Field(
        None, description="For the particle method, how many equal particles the sample is worth."
    )
    position_std: float | None = Field(
        None, description="For `gps`, the error on each axis in metres."
    )


class Session(BaseModel):
    """A session's model and newest estimate."""

    model_config = _example({"name": "room", "model": LEVEL, "learned": _LEARNED, "state": _STATE})

    name: str = Field(description="The session's name.")
    model: _MODEL = Field(description="The model, as it was given.")
    learned: Learned | None = Field(description=_LEARNED_IS)
    state: State = Field(description="The estimate at the newest row.")
    follows: str | None = Field(None, description="The stored model, if it follows one.")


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
    expired: int | None = Field(None, description="With `retain`, rows from before the fold.")
    learned: Learned | None = Field(None, description="If this post led to new values, those.")
    rows: list[dict[str, Any]] | None = Field(None, description="With `?rows=true`, their history.")


class Rows(BaseModel):
    """A table, or one page of it."""

    model_config = _example({"next": None, "rows": _ROWS})

    next: str | None = Field(None, description="The URL of the next page, if there is one.")
    count: int | None = Field(None, description="The rows of the table that this one stands for.")
    ignored_columns: list[str] | None = Field(
        None, description="Posted columns that were not used."
    )
    bad_values: int | None = Field(None, description="With `?bad_values=skip`, the cells skipped.")
    ignored_rows: int | None = Field(None, description="A CSV's totals and remarks, if it has any.")
    rows: list[dict[str, Any]] = Field(description="One flat object for each row.")


class Filtered(BaseModel):
    """The result of running a model over a table."""

    model_config = _example({"state": _STATE, "learned": _LEARNED, "outliers": 0, "rows": _ROWS})

    state: State | dict[str, State] = Field(description="At the newest row. With `?by=`, by group.")
    learned: Learned | dict[str, Learned | None] | None = Field(description=_LEARNED_IS)
    outliers: int = Field(description="The rows that were flagged, before any thinning.")
    bad_values: int | None = Field(None, description="With `?bad_values=skip`, the cells skipped.")
    ignored_rows: int | None = Field(None, description="A CSV's totals and remarks, if it has any.")
    rows: list[dict[str, Any]] | None = Field(None, description="A history row for each input row.")


class Crossing(BaseModel):
    """Whether and when a state reaches a level. A time past the horizon is null."""

    model_config = _example(
        {"probability": 0.7, "median": 5400, "low": 3100, "high": None, "findings": []}
    )

    probability: float | None = Field(description="Of getting there within the horizon.")
    median: str | float | None = Field(description="The time by which it is as likely as not.")
    low: str | float | None = Field(description="The earliest likely time.")
    high: str | float | None = Field(description="The latest likely time.")
    findings: list[str] = Field(description=_FINDINGS)


_CHANNEL = {"readings": 120, "innovation_size": 1.02, "bias": 0.04, "autocorrelation": -0.03}
_CHANNEL |= {"whiteness": 0.6, "outlier_share": 0.0}
_VERDICTS = {"stuck": False, "silent": False, "disagrees": False}


class Channel(BaseModel):
    """How one channel's newest readings compare with what was expected. Null takes more of them."""

    model_config = _example(_CHANNEL | _VERDICTS)

    readings: int = Field(description="How many were looked at.")
    innovation_size: float | None = Field(description="The root mean square of z. Ideally 1.")
    bias: float | None = Field(description="The mean of z. Ideally 0.")
    autocorrelation: float | None = Field(description="Of each z with the next. Ideally 0.")
    whiteness: float | None = Field(description="The Ljung-Box p-value. Near 0, z has a pattern.")
    outlier_share: float | None = Field(description="The share that was flagged.")
    stuck: bool = Field(description="It has repeated one value for unusually long.")
    silent: bool = Field(description="It has not reported for unusually long.")
    disagrees: bool = Field(description="Other sensors of its quantity contradict it.")


class Diagnostics(BaseModel):
    """Whether the model fits the newest readings."""

    model_config = _example(
        {"channels": {"temp": _CHANNEL | _VERDICTS}, "observable": True, "undetermined": []}
        | {"findings": []}
    )

    channels: dict[str, Channel] = Field(description="The figures, by channel.")
    observable: bool = Field(description="Whether readings of every channel would fix every state.")
    undetermined: list[str] = Field(description="The states that the readings so far leave open.")
    findings: list[str] = Field(description=_FINDINGS)


class Decision(BaseModel):
    """The action of least expected loss. For a table, `rows` holds one for each row."""

    model_config = _example(
        {"action": "treat", "probabilities": {"sick": 0.2, "well": 0.8}}
        | {"expected_loss": {"treat": 0.8, "wait": 1.8}}
    )

    action: str | None = Field(None, description="One of the actions, or `reject`.")
    probabilities: dict[str, float | None] | None = Field(None, description="By class.")
    expected_loss: dict[str, float | None] | None = Field(None, description="By action.")
    rows: list[dict[str, Any]] | None = Field(
        None, description="For a table: `action`, `p_<class>` and `loss_<action>`."
    )


class LiveDecision(BaseModel):
    """The action of least expected loss, given a session's state at one moment."""

    model_config = _example(
        {"action": "cool", "probabilities": {"hot": 0.2, "fine": 0.8}}
        | {"expected_loss": {"cool": 0.8, "wait": 1.8}}
        | {"t": "2026-03-04T05:16:07Z", "exact": True, "findings": []}
    )

    action: str | None = Field(
        description="One of the actions, or `reject`. Null while a state is undetermined."
    )
    probabilities: dict[str, float | None] = Field(description="By class.")
    expected_loss: dict[str, float | None] = Field(description="By action.")
    t: str | float | None = Field(description="The time of the state.")
    exact: bool | None = Field(
        description="Whether the filter's distribution gave the probabilities with no sampling."
    )
    findings: list[str] = Field(description=_FINDINGS)


class Health(BaseModel):
    """The service is ready."""

    model_config = _example({"status": "ok"})

    status: str = Field(description="`ok`, or `read_only` if the last change could not be stored.")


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
