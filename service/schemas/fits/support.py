"""Support vector fits."""

from typing import Any, Literal

import numpy as np
from pydantic import ConfigDict, Field

from estimators.fits import support
from estimators.fits.kernels import Kernel
from estimators.fits.process import PILOT_ROWS, Pilot, tuning_seconds
from estimators.fits.sample import Check, Sample
from estimators.fits.scaling import Scaling
from estimators.fits.support import Support
from service.schemas.fits.learner import (
    KernelKeys,
    KernelName,
    Penalty,
    Regressor,
    closeness,
    unconverged,
)
from service.schemas.fits.spec import Report
from service.schemas.values import Number

_EXAMPLE: dict[str, Any] = {"kind": "svm", "target": "y", "inputs": ["x"], "penalty": 0.1}


class SvmSpec(KernelKeys, Regressor):
    """Support vector regression: a smooth curve that wild readings pull on only so much."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})
    stored = Support

    kind: Literal["svm"] = Field(description="The kind of fit.")
    kernel: KernelName = Field("rbf", description="How the likeness of rows is measured.")
    penalty: Penalty | None = Field(
        None, description="1/C. A larger one smooths more. Left out, it follows the noise."
    )
    epsilon: Number | None = Field(
        None,
        ge=0,
        description="In the target's units, the miss that costs nothing. Left out, it follows "
        "the noise.",
    )

    @property
    def _piloted(self) -> bool:
        lacking = np.isnan(self.by_input("length_scale")).any()
        lacking |= self.penalty is None or self.epsilon is None
        return bool(self.scale and self.kernel == "rbf" and lacking)

    def seconds(self, rows: int) -> float:
        inputs = len(self.inputs)
        # The solver cannot be interrupted, and on all but small and tame problems may take long.
        tame = self.scale and self.kernel == "rbf" and (self.penalty or 1) >= 0.01
        solving = (2e-3 if tame else 0.1) + rows**2 * (5e-8 + 1e-9 * inputs) + rows * 2e-5
        return solving + self._piloted * tuning_seconds(rows, inputs, PILOT_ROWS)

    def fit(self, sample: Sample, check: Check) -> Support:
        lengths = self.by_input("length_scale")
        pilot = Pilot.of(sample, lengths, self.seed, check, robust=True) if self._piloted else None
        inputs, target = Scaling.of(sample.x, self.scale), Scaling.of(sample.y, self.scale)
        target = pilot.target if pilot and pilot.spiked else target
        lengths = lengths if pilot is None else pilot.lengths
        kernel = Kernel.usual(self.kernel, sample.x, inputs, lengths, self.degree)
        penalty, epsilon = support.suggested(pilot, target)
        epsilon = epsilon if self.epsilon is None else self.epsilon
        return support.fit(sample, kernel, target, self.penalty or penalty, epsilon)

    def report(self, model: Support, sample: Sample) -> Report:
        findings = self.input_findings(sample, self.scale or self.length_scale is not None)
        if not model.converged:
            findings.append(unconverged('Give a larger penalty, and "scale":true.'))
        if not model.vectors and np.ptp(sample.y):
            findings.append(
                "Every reading is within epsilon of one level, so the curve is flat. Give a "
                "smaller epsilon."
            )
        return self.kernel_report(model.mean.kernel) | {
            "penalty": model.penalty,
            "epsilon": model.epsilon,
            "support_vectors": model.vectors,
            **closeness(sample.y, model.at(sample.x)),
            "findings": findings,
        }
