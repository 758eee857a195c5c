"""The posterior of a nonlinear fit."""

import math
from functools import partial
from typing import Any

import numpy as np
from pydantic import ConfigDict, Field

from estimators.arrays import Floats
from estimators.fits.curve import Curve
from estimators.fits.nonlinear.misfit import Misfit
from estimators.fits.posterior import formula
from estimators.fits.posterior.density import curves, row_seconds
from estimators.fits.posterior.draws import Draws, Summary
from estimators.fits.posterior.formula import FormulaPosterior, Method
from estimators.fits.posterior.priors import Noise, Prior
from estimators.fits.sample import Check, Sample, Unfittable
from service.errors import Invalid, listed
from service.schemas.fits import reports, sampled
from service.schemas.fits.nonlinear import FormulaFit
from service.schemas.fits.sampled import Sampling
from service.schemas.fits.spec import Report
from service.settings import Settings

_EXAMPLE: dict[str, Any] = {
    "kind": "nonlinear",
    "method": "mcmc",
    "target": "y",
    "formula": "a*exp(b*x)",
    "parameters": {"a": 1, "b": {"prior": {"kind": "gamma", "mean": 0.2, "std": 0.1}}},
}
_TIGHTER = (
    "Give priors or bounds that rule out what you know to be wrong, or drop a parameter. More "
    "draws also let the chains run for longer."
)
_ADRIFT = 8  # times as wide as the peak
# Other peaks matter with this share of the probability, or if they add this to the variance.
_NOTABLE, _WIDER = 0.02, 0.3


class PosteriorSpec(FormulaFit, Sampling):
    """Any formula of columns and parameters, with priors."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})
    stored = FormulaPosterior
    rehearsals = (_EXAMPLE | {"formula": "a + x", "parameters": {"a": 0}, "draws": 1000},)

    method: Method = Field(
        description="`mcmc` and `importance` draw from the posterior itself, and `laplace` and "
        "`variational` fit a bell to it."
    )

    def check(self, settings: Settings) -> None:
        super().check(settings)
        self.check_noise()
        if not self._free.names:
            raise Invalid("Every parameter is fixed, so there is no posterior. Free one.")
        if "chains" in self.model_fields_set and self.method != "mcmc":
            raise Invalid(f"Method {self.method} has no chains. Leave that out.")

    def seconds(self, rows: int) -> float:
        count, place = len(self._free.names), 3e-7 + rows * row_seconds(self._formula.plain)
        passes = {"laplace": 1, "variational": 10 * count}.get(self.method, 3)
        return 0.008 * count + (self.effort.count(place) * passes + 300 * count) * (place + 1e-7)

    def cells(self, rows: int) -> int:
        return max(super().cells(rows), (self.draws or 0) * (8 * len(self.parameters) + 64))

    def fit(self, sample: Sample, check: Check) -> FormulaPosterior:
        free, given = self._free, self.noise_prior
        if given is None and math.isnan(sample.std) and sample.rows <= len(free.names):
            raise Unfittable(
                "The rows are no more than the parameters, so they say nothing of the noise. Give "
                "measurement_std, noise_prior, or more rows."
            )
        noise = Noise.of(sample, *((given.shape, given.scale) if given else (0.0, 0.0)))
        beliefs = (self.parameters[name].prior for name in free.names)
        priors = [Prior() if own is None else own.prior() for own in beliefs]
        misfit = Misfit(self._formula, free, sample, check)
        return formula.posterior(misfit, priors, noise, self.method, self.effort)

    def curve(self, model: FormulaPosterior, x: Floats) -> Curve:
        return model.draws.curve(partial(curves, self._formula.plain), x)._replace(
            inflation=1.0 if model.dof > 2 else math.nan
        )

    def _whole(self, free: Floats) -> Floats:
        """With the fixed parameters in their places, along the last axis."""
        whole = np.zeros((*free.shape[:-1], len(self.parameters)))
        whole += [self._fixed.get(name, 0.0) for name in self.parameters]
        whole[..., [name not in self._fixed for name in self.parameters]] = free
        return whole

    def drawn(self, model: FormulaPosterior) -> tuple[tuple[str, ...], Draws]:
        return tuple(self.parameters), model.draws._replace(points=self._whole(model.draws.points))

    def criteria(self, model: FormulaPosterior, sample: Sample) -> dict[str, float]:
        found = reports.criteria(model.goodness)
        return found | {"dic": model.dic, "evidence": model.evidence}

    def report(self, model: FormulaPosterior, sample: Sample) -> Report:
        names, free, own = tuple(self.parameters), self._free.names, model.summary
        places, cov = [names.index(name) for name in free], np.zeros((len(names), len(names)))
        cov[np.ix_(places, places)] = own.cov
        whole = Summary(self._whole(own.mean), cov, *map(self._whole, own[2:]))
        finite = np.array([model.dof > 2 or own.proper for own in self.parameters.values()])
        remedy = _TIGHTER if self.method == "mcmc" else 'Use "method":"mcmc".'
        findings = sampled.doubts(free, own, model.reliability, remedy) + self._adrift(model)
        findings += self._peaks(model)
        findings += sampled.too_few(finite) + reports.belied(model.goodness)
        findings += self._doubts(own.mode, model.goodness, sample)
        return (
            sampled.estimate(names, whole, np.ones(len(names), np.bool_), finite)
            | reports.residuals(model.goodness)
            | sampled.sampling(free, model.draws, model.reliability)
            | {"findings": findings}
        )

    def _adrift(self, model: FormulaPosterior) -> list[str]:
        """Under a vague prior, a vast range of poor fits can outweigh the good ones."""
        low, _, high = model.summary.quantiles
        spreads = np.sqrt(model.summary.cov.diagonal()) if model.dof > 4 else (high - low) / 4
        limits = _ADRIFT * model.widths * (1 + 4 / model.dof**2) + np.ptp(model.peaks, axis=0)
        mode, free = model.summary.mode, self._free
        astray = ((free.low < mode) & (mode < low)) | ((high < mode) & (mode < free.high))
        marks = zip(free.names, ~(spreads <= limits) | astray, strict=True)
        names = [name for name, mark in marks if mark]
        if vague := [name for name in names if self.parameters[name].proper]:
            return [
                f"The prior or bounds of {listed(vague)} are so wide that poor fits, by their "
                "range, pull mean and interval far from the best fit, which is in map. Narrow them "
                "to what is plausible."
            ]
        found = (
            f"This posterior is unreliable: with no prior, {listed(names)} can stray without end "
            "from the best fit, which is in map, and mean and interval show only how far the draws "
            "got. Give a prior, or both min and max."
        )
        return [found] if names else []

    def _peaks(self, model: FormulaPosterior) -> list[str]:
        def where(point: Floats, other: Floats) -> str:
            places = np.flatnonzero(abs(point - other) > model.widths)[:12].tolist() or [0]
            return ", ".join(f"{self._free.names[k]} = {point[k]:.4g}" for k in places)

        found, remedy = [], "To choose one, give min and max."
        between = model.shares @ ((model.peaks - model.peaks[0]) / model.widths) ** 2
        if (others := model.shares[1:].sum()) > _NOTABLE or between.max() > _WIDER:
            first, second = model.peaks[:2]
            effect = "It covers them all, so mean and interval may span values between them."
            if self.method in ("laplace", "variational"):
                effect = 'It is unreliable, since it covers only that one: use "method":"mcmc".'
            found.append(
                f"The posterior has several peaks. The likeliest is near {where(first, second)}, "
                f"and others, as at {where(second, first)}, hold roughly {100 * others:.2g}% "
                f"of the probability. {effect} {remedy}"
            )
        if len(model.twins):
            twin = where(model.twins[0], model.peaks[0])
            found.append(
                f"Other values give the same curve, such as {twin}. "
                "The posterior is that of the peak that the start leads to. Predictions are "
                f"unaffected. {remedy}"
            )
        return found
