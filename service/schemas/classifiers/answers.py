"""The shapes of classifiers' answers, for the OpenAPI reference."""

import operator
from functools import reduce
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from service.schemas.classifiers.kinds import CLASSIFIER_KINDS

_SPEC: Any = reduce(operator.or_, CLASSIFIER_KINDS.values())
_FINDINGS = "What to know, in plain words, each with its remedy. Empty if all is well."
_IGNORED = "Columns that the classifier does not read."
_BAND = {"class": "sick", "low": 0.1, "high": 0.2, "count": 31, "predicted": 0.14, "observed": 0.13}
_CALIBRATION = {"applied": True, "error": 0.02, "log_loss_without": 0.31, "rows": [_BAND]}
_CONFUSION = {"sick": {"treat": 38, "wait": 2}, "well": {"treat": 21, "wait": 139}}
_ROW = {"action": "treat", "p_sick": 0.2, "p_well": 0.8, "loss_treat": 0.8, "loss_wait": 1.8}


def _example(example: dict[str, Any]) -> ConfigDict:
    return ConfigDict(extra="allow", json_schema_extra={"examples": [example]})


class Calibration(BaseModel):
    """Whether the probabilities of held-out rows came true as often as they said."""

    model_config = _example(_CALIBRATION)

    applied: bool = Field(description="Whether the stored model is calibrated.")
    error: float = Field(description="The mean distance between `predicted` and `observed`.")
    log_loss_without: float = Field(description="The log loss with no calibration.")
    rows: list[dict[str, Any]] = Field(
        description="For each `class` and band from `low` to `high`: the `count` of rows that "
        "gave it such a probability, their mean as `predicted`, and its share as `observed`."
    )


class StoredClassifier(BaseModel):
    """A classifier, and its figures on rows that were held out from every step of fitting."""

    model_config = _example(
        {"name": "screen", "classes": ["sick", "well"], "count": 200, "confusion": _CONFUSION}
        | {"expected_loss": 0.195, "accuracy": 0.93, "log_loss": 0.19, "calibration": _CALIBRATION}
    )

    name: str = Field(description="Its name.")
    spec: _SPEC = Field(description="With the inputs that were taken, and any selected values.")
    classes: list[str] = Field(description="The labels, as text.")
    inputs: list[str] = Field(description="The columns that `classify` needs.")
    count: int = Field(description="The rows that were fitted.")
    dropped: int = Field(description="The incomplete rows.")
    priors: dict[str, float] = Field(description="Each class's share of the rows.")
    folds: int = Field(description="How many parts were held out in turn.")
    confusion: dict[str, dict[str, int]] = Field(description="Rows by true class, then action.")
    expected_loss: float = Field(description="The mean loss of those actions.")
    most_probable: dict[str, Any] | None = Field(
        None,
        description="With a loss or a reject key: the `confusion` by class and the "
        "`expected_loss` of acting as if the most probable class were certain.",
    )
    accuracy: float = Field(description="How often the most probable class was the true one.")
    log_loss: float = Field(description="Minus the mean log of the true class's probability.")
    calibration: Calibration = Field(description="The reliability of the probabilities.")
    penalty: float | None = Field(None, description="Of `logistic`, as given or chosen.")
    shrinkage: float | None = Field(None, description="Of the other kinds, as given or chosen.")
    log_odds: dict[str, dict[str, Any]] | None = Field(
        None,
        description="Of `logistic` and `lda`, before calibration: for each class against the "
        "first, the `intercept` and the `slopes` by input, in your own units.",
    )
    components: dict[str, int] | None = Field(None, description="Of `mixture`, by class.")
    selected: dict[str, Any] | None = Field(None, description="The values that `select` chose.")
    candidates: list[dict[str, Any]] | None = Field(
        None, description="The values that it tried, each with its log loss as `score`."
    )
    findings: list[str] = Field(description=_FINDINGS)
    ignored_columns: list[str] = Field(description=_IGNORED)


class Classified(BaseModel):
    """A row for each row that was sent, in its order."""

    model_config = _example({"rows": [_ROW], "findings": [], "ignored_columns": []})

    rows: list[dict[str, Any]] = Field(description="`action`, `p_<class>` and `loss_<action>`.")
    findings: list[str] = Field(description=_FINDINGS)
    ignored_columns: list[str] = Field(description=_IGNORED)
