"""Fits of a few factors that stand for many inputs."""

from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field

from estimators.arrays import Floats
from estimators.fits import factors
from estimators.fits.curve import Curve
from estimators.fits.factors import Factors
from estimators.fits.kernels import EXACT_ROWS, Kernel
from estimators.fits.sample import Check, Sample
from estimators.fits.scaling import Scaling
from service.schemas.fits import reports
from service.schemas.fits.learner import KernelKeys, bare, closeness
from service.schemas.fits.spec import TARGET, Report, Target
from service.schemas.values import Whole

_PCA: dict[str, Any] = {"kind": "pca", "inputs": ["x", "z"], "components": 1}
_PLS: dict[str, Any] = _PCA | {"kind": "pls", "target": "y"}
_UNCOVERED = 0.01


class FactorKeys(KernelKeys):
    """What principal components and partial least squares share."""

    stored = Factors
    method: ClassVar[factors.Method]

    components: Whole = Field(ge=1, le=EXACT_ROWS, description="How many factors.")

    @property
    def has_variance(self) -> bool:
        return not self.targets

    @property
    def _linear(self) -> bool:
        return self.kernel in (None, "linear")

    @property
    def _scaled(self) -> bool:
        return self.scale

    def _width(self, rows: int) -> int:
        return len(self.inputs) if self._linear else factors.landmarks_for(rows)

    def seconds(self, rows: int) -> float:
        width = self._width(rows)
        if self._linear and factors.condenses(rows, width):
            return rows * width * (1e-8 + 5e-11 * width) + self.seconds(2 * width)
        each = 5e-8 + 4e-10 * min(rows, width) + 6e-9 * min(self.components, width)
        return 2e-3 + rows * width * (each + (not self._linear) * 4e-9 * len(self.inputs))

    def cells(self, rows: int) -> int:
        return rows * max(self._width(rows), len(self.inputs))

    def fit(self, sample: Sample, check: Check) -> Factors:
        method, count = type(self).method, self.components
        if self.kernel is None or self._linear:
            return factors.fit_linear(sample, self._scaled, method, count, check)
        scaling, lengths = Scaling.of(sample.x, self._scaled), self.by_input("length_scale")
        kernel = Kernel.usual(self.kernel, sample.x, scaling, lengths, self.degree)
        return factors.fit(sample, kernel, method, count, self.seed, check, sample.rows)

    def curve(self, model: Factors, x: Floats) -> Curve:
        return bare(model.mean(x))

    def _loadings(self, model: Factors, sample: Sample) -> Floats:
        if type(self).method is factors.principal:
            return model.directions.T
        scores = model.scores.at(sample.x) / model.stds
        placed = model.scores.kernel.placed(sample.x)
        return scores.T @ placed / (sample.rows - 1) / model.stds[:, None]

    def report(self, model: Factors, sample: Sample) -> Report:
        kernel, count = model.scores.kernel, len(model.stds)
        report = self.kernel_report(kernel) if self.kernel else {}
        report |= {
            "components": count,
            "explained_variance": model.stds**2,
            "explained_variance_ratio": model.shares,
        }
        if self._linear:
            loadings = self._loadings(model, sample)
            report["loadings"] = [reports.by_name(self.inputs, own) for own in loadings]
        if self._linear and self.targets:
            slopes = model.directions @ model.slopes / kernel.lengths
            report["coefficients"] = reports.by_name(self.inputs, slopes)
            report["intercept"] = model.mean(np.zeros((1, len(slopes))))[0]
        if self.targets:
            report |= closeness(sample.y, model.mean(sample.x))
        return report | {"findings": self._findings(model, sample)}

    def _findings(self, model: Factors, sample: Sample) -> list[str]:
        found = self.input_findings(sample, self._scaled or self.length_scale is not None)
        if len(model.stds) < self.components:
            found.append(
                f"After {len(model.stds):,} component(s) nothing is left to explain, so the fit "
                "has only those. Ask for no more."
            )
        if model.uncovered > _UNCOVERED:
            found.append(
                f"With this many rows the kernel rests on {len(model.scores.points):,} landmarks, "
                f"which miss {model.uncovered:.0%} of its variance, so the factors are "
                "approximate. Give a longer length_scale, or fewer inputs."
            )
        return found


class PcaSpec(FactorKeys):
    """Principal components: the directions in which the inputs vary most."""

    model_config = ConfigDict(json_schema_extra={"examples": [_PCA]})
    method = factors.principal

    kind: Literal["pca"] = Field(description="The kind of fit.")
    target: Target | None = Field(None, description=f"{TARGET} It is regressed on the factors.")
    scale: bool | None = Field(  # type: ignore[assignment]
        None,
        strict=True,
        description="Whether to standardise the inputs first. Left out, they are only if there is "
        "a kernel or a target.",
    )

    @property
    def _scaled(self) -> bool:
        return bool(self.kernel or self.target) if self.scale is None else self.scale

    @property
    def _has_density(self) -> bool:
        return self._linear and not self.targets

    def table(self, model: Factors, x: Floats) -> dict[str, NDArray[Any]]:
        columns = np.ascontiguousarray(model.scores.at(x).T)
        return {f"factor{place}": column for place, column in enumerate(columns)}

    def losses(self, model: Factors, sample: Sample) -> Floats:
        return -model.log_density(sample.x) if self._has_density else super().losses(model, sample)

    def criteria(self, model: Factors, sample: Sample) -> dict[str, float]:
        if not self._has_density:
            return {}
        total = float(model.log_density(sample.x).sum())
        return reports.information(total, model.parameters, sample.rows)


class PlsSpec(FactorKeys):
    """Partial least squares: a regression on the directions that vary most with the target."""

    model_config = ConfigDict(json_schema_extra={"examples": [_PLS]})
    method = factors.partial

    kind: Literal["pls"] = Field(description="The kind of fit.")
    target: Target = Field(description=TARGET)
