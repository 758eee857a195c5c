"""The shapes of fits' answers, for the OpenAPI reference."""

import operator
from functools import reduce
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from service.schemas.fits.kinds import FIT_KINDS, POSTERIORS

_SPEC: Any = reduce(operator.or_, [*FIT_KINDS.values(), *POSTERIORS.values()])
_FINDINGS = "What to know, in plain words, each with its remedy. Empty if all is well."
_FIT: dict[str, Any] = {
    "names": ["intercept", "x"],
    "mean": {"intercept": 0.1, "x": 2.0},
    "count": 12,
}
_FIT |= {"std": {"intercept": 0.2, "x": 0.03}, "findings": [], "ignored_columns": []}
_ROW: dict[str, Any] = {
    "y_expected": 5.1,
    "y_expected_std": 0.4,
    "y_curve_std": 0.1,
    "y_low": 4.2,
    "y_high": 6.0,
}
_FITTED: dict[str, Any] = {"x": 2.5, "y": 5.3, **_ROW, "y_residual": 0.2}
_ByName = dict[str, float | None] | None


class Fit(BaseModel):
    """A fit. Each kind adds keys of its own. What the rows do not determine is null."""

    model_config = ConfigDict(extra="allow", json_schema_extra={"examples": [_FIT]})

    name: str | None = Field(None, description="Of a stored fit.")
    spec: _SPEC | None = Field(None, description="Of a stored fit, with any selected values.")
    names: list[str] | None = Field(None, description="The parameters, in the order of `cov`.")
    mean: _ByName = Field(None, description="The best estimate of each parameter.")
    std: _ByName = Field(None, description="Its standard error.")
    cov: list[list[float | None]] | None = Field(None, description="The covariance matrix.")
    interval: dict[str, list[float | None]] | None = Field(None, description="At 95%, by name.")
    median: _ByName = Field(None, description="Of a posterior.")
    map: _ByName = Field(None, description="The most probable values of a posterior.")
    mean_error: _ByName = Field(None, description="What sampling or approximating adds to `mean`.")
    ess: _ByName = Field(None, description="How many independent draws the draws are worth.")
    r_hat: _ByName = Field(None, description="Whether chains agree. Over 1.01, they do not.")
    pareto_k: float | None = Field(None, description="Over 0.7, the draws miss part of a tail.")
    count: int | None = Field(None, description="The rows that were fitted.")
    dropped: int | None = Field(None, description="The incomplete rows.")
    r2: float | None = Field(None, description="The share of the target's variance explained.")
    rss: float | None = Field(None, description="The residual sum of squares.")
    residual_std: float | None = Field(None, description="The noise, estimated without bias.")
    log_likelihood: float | None = Field(None, description="At the known or the likeliest noise.")
    aic: float | None = Field(None, description="Akaike's criterion. Lower is better.")
    bic: float | None = Field(None, description="Schwarz's criterion. Lower is better.")
    dic: float | None = Field(None, description="A posterior's criterion. Lower is better.")
    findings: list[str] = Field([], description=_FINDINGS)
    targets: dict[str, dict[str, Any]] | None = Field(
        None, description="With a list as `target`, the keys above for each."
    )
    selected: dict[str, Any] | None = Field(None, description="The values that `select` chose.")
    candidates: list[dict[str, Any]] | None = Field(
        None, description="The values that it tried, each with its `score`."
    )
    ignored_columns: list[str] = Field(description="Columns that the fit does not read.")


class FittedRows(BaseModel):
    """Up to 1,000 of the rows that were fitted, in their order."""

    model_config = ConfigDict(
        extra="forbid",
        json_schema_extra={
            "examples": [{"ranges": {"x": [0, 11]}, "dated": [], "rows": [_FITTED]}]
        },
    )

    ranges: dict[str, list[float | None]] = Field(description="Each input's lowest and highest.")
    dated: list[str] = Field(description="The inputs that held dates. Here they are seconds.")
    rows: list[dict[str, Any]] = Field(description="One flat object a row.")


class Predictions(BaseModel):
    """A row for each row that was sent, in its order."""

    model_config = ConfigDict(
        extra="allow",
        json_schema_extra={
            "examples": [
                {"rows": [_ROW | {"extrapolated": False}], "findings": [], "ignored_columns": []}
            ]
        },
    )

    rows: list[dict[str, Any]] = Field(description="One flat object a row.")
    findings: list[str] = Field(description=_FINDINGS)
    ignored_columns: list[str] = Field(description="Columns that the fit does not read.")
