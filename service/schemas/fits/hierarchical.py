"""Linear fits whose coefficients each have a variance of their own."""

import math
from typing import Any, Literal

import numpy as np
from pydantic import ConfigDict, Field

from estimators.arrays import Floats
from estimators.fits.curve import Curve
from estimators.fits.linear import LinearFit
from estimators.fits.posterior import gibbs, hierarchical
from estimators.fits.posterior.draws import Draws
from estimators.fits.posterior.hierarchical import Hierarchical
from estimators.fits.sample import Check, Sample
from service.errors import Invalid
from service.schemas import arrays
from service.schemas.fits import reports, sampled
from service.schemas.fits.linear import DesignFit
from service.schemas.fits.priors import CoefficientPrior
from service.schemas.fits.sampled import Sampling
from service.schemas.fits.spec import Report
from service.settings import Settings

_EXAMPLE: dict[str, Any] = {"kind": "linear", "method": "hierarchical"}
_EXAMPLE |= {"target": "y", "inputs": ["x", "z"]}
_REMEDY = "Ask for more draws, which lets the chains run for longer, or use fewer terms."


class HierarchicalSpec(DesignFit, Sampling):
    """A sum of terms. Those that the rows do not need shrink toward zero, and the rest do not."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})
    stored = Hierarchical
    rehearsals = (_EXAMPLE | {"draws": 1000},)

    method: Literal["hierarchical"] = Field(description="Variances are integrated out.")
    coefficient_prior: CoefficientPrior = Field(
        CoefficientPrior.model_validate({}), description="Left out, it is learned from the rows."
    )

    def check(self, settings: Settings) -> None:
        super().check(settings)
        self.check_noise()
        if (scales := self._scales()) is not None and (scales < 1e-150).any():
            raise Invalid("coefficient_prior's scale must be above zero.")

    def _scales(self) -> Floats | None:
        scale = self.coefficient_prior.scale
        return None if scale is None else arrays.sizes("coefficient_prior.scale", scale, self.names)

    def seconds(self, rows: int) -> float:
        count = len(self.names)
        step = gibbs.seconds(count)
        return super().seconds(rows) + 0.01 + 2 * self.effort.count(step) * (step + 5e-7 * count)

    def cells(self, rows: int) -> int:
        return max(super().cells(rows), (self.draws or 1000) * 8 * len(self.names))

    def fit(self, sample: Sample, check: Check) -> Hierarchical:
        noise = (own.shape, own.scale) if (own := self.noise_prior) else None
        reduced, shape = self._reduced(sample, check), self.coefficient_prior.shape
        return hierarchical.fit(
            reduced, shape, self._scales(), noise, self.intercept, self.effort, check
        )

    def linear(self, model: Hierarchical) -> LinearFit:
        return model.fit

    def curve(self, model: Hierarchical, x: Floats) -> Curve:
        return model.curve(x)._replace(inflation=1.0 if model.dof > 2 else math.nan)

    def drawn(self, model: Hierarchical) -> tuple[tuple[str, ...], Draws]:
        return self.names, self._of_coefficients(model.fit, model.draws)

    def criteria(self, model: Hierarchical, sample: Sample) -> dict[str, float]:
        found = reports.criteria(model.fit.goodness)
        return found | {"dic": model.fit.dic}

    def report(self, model: Hierarchical, sample: Sample) -> Report:
        fit, names = model.fit, self.names
        open_ = 0 * fit.posterior.curve(self._coefficients(fit)).mean
        known, finite = ~np.isnan(open_), np.full(len(names), model.dof > 2)
        some = [name for name, mark in zip(names, known, strict=True) if mark]
        reliability = model.reliability.at(known)
        findings = sampled.doubts(some, model.summary, reliability, _REMEDY)
        findings += sampled.too_few(finite) + reports.belied(fit.goodness)
        if model.guessed:
            findings.append(
                "The terms can meet every row, so the rows say little of the noise, and it is "
                "taken to be large. Give measurement_std or noise_prior, or use more rows."
            )
        return (
            sampled.estimate(names, model.summary, known, finite)
            | reports.residuals(fit.goodness)
            | sampled.sampling(some, model.draws, reliability)
            | {"findings": findings + self._collinear(fit, open_)}
        )
