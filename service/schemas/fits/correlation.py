"""Correlations and delays between columns."""

import math
from itertools import combinations
from typing import Any, Literal

import numpy as np
from pydantic import ConfigDict, Field

from estimators.arrays import Floats
from estimators.fits import delays
from estimators.fits.delays import Pairs
from estimators.fits.sample import Check, Sample
from service.errors import Invalid, listed
from service.schemas.fits.spec import FitSpec, Report
from service.schemas.values import Columns, Whole
from service.settings import Settings

_EXAMPLE: dict[str, Any] = {"kind": "correlation", "inputs": ["x", "z"], "max_lag": 3}
_MOST_INPUTS = 500
_NO_R = "R is null: a column is constant, or too few rows have both. Add rows where both vary."
_NO_DELAY = "the delay is null, since too few rows have both. Add rows."
_CHANCE = (
    "R at the best delay is no more than chance would give series as smooth as these, so that "
    "delay means little. Add rows, or correlate their changes; or if they are no series, give a "
    "max_lag of 0."
)
_TIED = (
    "other delays fit as well, as with a signal that repeats. A positive R and then the shortest "
    "delay were preferred. To rule others out, lower max_lag."
)
_AT_EDGE = (
    "the best delay is the longest that was tried, so the true one may be longer. Raise max_lag, "
    "or if the overlap is down to half, add rows."
)


class CorrelationSpec(FitSpec):
    """How closely each pair of columns moves together, and which of them moves first."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})
    stored = Pairs

    kind: Literal["correlation"] = Field(description="The kind of fit.")
    inputs: Columns = Field(description="The columns to compare, two or more.")
    max_lag: Whole | None = Field(
        None,
        ge=0,
        le=10**9,
        description="The longest delay to try, in rows, either way. Default a quarter of the rows.",
    )

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.inputs)

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if not 2 <= len(self.inputs) <= _MOST_INPUTS:
            raise Invalid(f"A correlation compares pairs. Give 2 to {_MOST_INPUTS} inputs.")

    def features(self, values: Floats) -> Floats:
        """The values, which of them are known, and the row's place. Only empty rows are dropped."""
        known = values == values
        places = np.where(known.any(axis=1), np.arange(len(values)), np.nan)
        return np.column_stack((np.where(known, values, 0.0), known, places))

    def seconds(self, rows: int) -> float:
        return math.comb(len(self.inputs) + 1, 2) * (5e-4 + 3e-7 * rows)

    def cells(self, rows: int) -> int:
        return 8 * rows * len(self.inputs)

    def _reach(self, sample: Sample) -> tuple[int, int]:
        """The longest delay, and the rows from the first that has a value to the last."""
        span = int(sample.x[-1, -1] - sample.x[0, -1]) + 1
        return min(span // 4 if self.max_lag is None else self.max_lag, span - 1), span

    def fit(self, sample: Sample, check: Check) -> Pairs:
        x, count, (reach, span) = sample.x, len(self.inputs), self._reach(sample)
        values, places = np.full((count, span), np.nan).T, (x[:, -1] - x[0, -1]).astype(np.int64)
        values[places] = np.where(x[:, count:-1], x[:, :count], np.nan)
        return delays.pairs(values, reach, check)

    def report(self, model: Pairs, sample: Sample) -> Report:
        matrix, upper = np.eye(len(self.inputs)), np.triu_indices(len(self.inputs), 1)
        matrix[upper] = matrix.T[upper] = model.r
        names = list(combinations(self.inputs, 2))
        rows = zip(names, np.column_stack(model).tolist(), strict=True)
        pairs = [
            {
                "first": first,
                "second": second,
                "r": r,
                "r2": r * r,
                "count": int(count),
                "delay": None if math.isnan(delay) else int(delay),
                "delayed_r": delayed,
                "delayed_r2": delayed * delayed,
                "delayed_count": int(overlap),
            }
            for (first, second), (r, count, delay, delayed, overlap, *_) in rows
        ]
        return {
            "names": self.inputs,
            "correlation": matrix,
            "max_lag": self._reach(sample)[0],
            "pairs": pairs,
            "findings": self._findings(model, [" and ".join(pair) for pair in names]),
        }

    def _findings(self, model: Pairs, names: list[str]) -> list[str]:
        delayed, significant = abs(model.delays) > 0, model.significant > 0
        lacking = np.isnan(model.r)
        cases = (
            (lacking, _NO_R),
            (np.isnan(model.delays) & ~lacking, _NO_DELAY),
            ((model.at_edge > 0) & (significant | (abs(model.delayed_r) > 0.5)), _AT_EDGE),
            (delayed & ~significant, _CHANCE),
            (model.tied > 0, _TIED),
        )
        return [
            f"For {listed(names[place] for place in np.flatnonzero(which))}, {reason}"
            for which, reason in cases
            if which.any()
        ]
