"""Gaussian process fits."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import ConfigDict, Field

from estimators.arrays import Floats
from estimators.fits import process
from estimators.fits.curve import Curve
from estimators.fits.kernels import EXACT_ROWS
from estimators.fits.process import Given, Process
from estimators.fits.rivals import are_few
from estimators.fits.sample import Check, Sample
from service.errors import Invalid
from service.schemas.fits import reports
from service.schemas.fits.learner import (
    LENGTH_SCALE,
    Learner,
    Penalty,
    Positive,
    closeness,
    unconverged,
)
from service.schemas.fits.spec import TARGET, Report, Target, Weighing
from service.schemas.values import Vector
from service.settings import Settings

_EXAMPLE: dict[str, Any] = {"kind": "gp", "target": "y", "inputs": ["x"]}
_UNCOVERED = 0.1


class GpSpec(Learner, Weighing):
    """A smooth curve of no set form, with its own error bars: a Gaussian process."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})
    stored = Process

    kind: Literal["gp"] = Field(description="The kind of fit.")
    target: Target = Field(description=TARGET)
    kernel: Literal["rbf", "matern52", "matern32"] = Field(
        "rbf", description="From the smoothest curves to the roughest."
    )
    length_scale: Vector | None = Field(
        None, description=f"{LENGTH_SCALE} Any that is left out is estimated."
    )
    period: Vector | None = Field(
        None, description="By input, for those along which the curve repeats itself."
    )
    signal_std: Positive | None = Field(
        None, description="How far the curve strays from its mean. Left out, it is estimated."
    )
    penalty: Penalty | None = Field(
        None, description="The noise's variance over the signal's. A larger one smooths more."
    )
    scale: bool = Field(
        True,
        strict=True,
        description="Whether the curve reverts to the target's mean far from the rows, or to zero.",
    )

    def check(self, settings: Settings) -> None:
        super().check(settings)
        self._given()
        if self.penalty is not None and self.signal_std is not None:
            raise Invalid("penalty sets signal_std from the noise. Give one of them, not both.")

    def _given(self) -> Given:
        lengths, periods = self.by_input("length_scale"), self.by_input("period")
        signal, penalty = self.signal_std or math.nan, self.penalty or math.nan
        return Given(self.kernel, lengths, periods, signal, penalty, self.scale, self.seed)

    def seconds(self, rows: int) -> float:
        inputs, marks = len(self.inputs), process.landmarks_for(rows)
        tuning = 0.0 if self.shortcut else process.tuning_seconds(rows, inputs, EXACT_ROWS)
        tuning += 0.03 * (tuning > 0 and are_few(rows, inputs + 2))
        return 1e-3 + tuning + rows * marks * (3e-8 + 2e-9 * inputs + 5e-11 * marks)

    def cells(self, rows: int) -> int:
        return max(2 * rows * len(self.inputs), min(rows, 3000) ** 2)

    def fit(self, sample: Sample, check: Check) -> Process:
        return process.fit(sample, self._given(), check)

    def curve(self, model: Process, x: Floats) -> Curve:
        return model.curve(x)

    @property
    def shortcut(self) -> Hashable | None:
        """Only where the curve rests on no hyperparameter that the left-out row helped to set."""
        variances = self.signal_std is not None and not np.isnan(self.errors()).any()
        lengths = not np.isnan(self.by_input("length_scale")).any()
        return self.model_dump_json() if lengths and (self.penalty or variances) else None

    def left_out(self, rivals: Sequence[GpSpec], sample: Sample, check: Check) -> Floats:
        return np.full(len(rivals), process.left_out(sample, self._given()))

    def criteria(self, model: Process, sample: Sample) -> dict[str, float]:
        found = reports.information(model.log_likelihood, model.estimated + self.scale, model.rows)
        return found | {"evidence": model.log_likelihood}

    def report(self, model: Process, sample: Sample) -> Report:
        return {
            "kernel": self.kernel,
            "length_scale": reports.by_name(self.inputs, model.mean.kernel.lengths),
            "signal_std": model.signal_std,
            "residual_std": model.noise_std,
            "penalty": np.square(np.divide(model.noise_std, model.signal_std)),
            **closeness(sample.y, model.mean.at(sample.x)),
            "findings": self.input_findings(sample, True) + self._findings(model, sample),
        }

    def _findings(self, model: Process, sample: Sample) -> list[str]:
        found = []
        if not model.converged:
            found.append(unconverged("Give fewer inputs, or fix some of length_scale."))
        if model.estimated and model.gain < model.estimated:
            found.append(
                "The fit explains the target hardly better than noise alone would. Add rows, try "
                "other inputs, or check any hyperparameters and errors that you gave."
            )
        if model.rows < sample.rows:
            found.append(
                f"{sample.rows - model.rows:,} row(s) repeat another exactly, and count once. If "
                "they are readings in their own right, give measurement_std."
            )
        if are_few(model.rows, model.estimated):
            found.append(
                f"{model.rows:,} rows are few for {model.estimated:,} hyperparameters, so the "
                "error bars are widened to allow for other values. Add rows, or give "
                "measurement_std or length_scale."
            )
        if model.uncovered > _UNCOVERED:
            found.append(
                f"Beyond {EXACT_ROWS:,} rows the curve rests on landmarks, and {len(model.root):,} "
                "of them miss some of its detail. The error bars allow for that. To keep the "
                "detail, fit narrower ranges of the inputs apart."
            )
        return found
