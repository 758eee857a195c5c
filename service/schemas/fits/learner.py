"""The keys and findings that the fits with scaled inputs share."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from estimators.arrays import Floats
from estimators.fits.curve import Curve
from estimators.fits.kernels import Kernel
from estimators.fits.sample import Sample
from estimators.fits.scaling import Scaling, constant, size
from service.errors import Invalid, listed
from service.schemas import arrays
from service.schemas.fits.reports import by_name
from service.schemas.fits.spec import TARGET, FitSpec, Report, Target
from service.schemas.values import Columns, Number, Vector, Whole
from service.settings import Settings

Positive = Annotated[Number, Field(gt=0)]
Penalty = Annotated[Number, Field(ge=1e-12, le=1e12)]
KernelName = Literal["rbf", "linear", "polynomial"]
LENGTH_SCALE = "By input and in its units, how far apart rows can be and still be alike."
_UNEVEN = 30  # one input's spread, over any other's


class Learner(FitSpec):
    """A fit of inputs that are taken as they stand, with no terms made from them."""

    inputs: Columns = Field(description="The columns to learn from.")
    scale: bool = Field(
        True, strict=True, description="Whether to standardise the inputs, and any target, first."
    )
    seed: Whole = Field(0, ge=0, lt=2**32, description="For whatever is drawn at random.")

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.inputs)

    def by_input(self, key: str) -> Floats:
        """The numbers under a key, with NaN for those that are left out."""
        given = getattr(self, key)
        found = arrays.vector(key, {} if given is None else given, self.inputs)
        if (found <= 0).any():
            raise Invalid(f"{key} must be above zero.")
        return found

    def input_findings(self, sample: Sample, scaled: bool) -> list[str]:
        found, idle = [], constant(sample.x)
        if idle.any() and sample.rows > 1:
            found.append(
                f"{listed(self.inputs[place] for place in np.flatnonzero(idle))} never vary in "
                "these rows, so the fit learns nothing of them. Leave them out."
            )
        if not scaled and np.count_nonzero(~idle) > 1:
            spreads = np.where(idle, 0.0, Scaling.of(sample.x).unit)
            second, first = np.argsort(spreads)[-2:]
            if (ratio := spreads[first] / spreads[second]) > _UNEVEN:
                found.append(
                    f"In its units, {self.inputs[first]!r} varies {ratio:.3g} times as much as "
                    'any other input, so it dominates the fit. Give "scale":true to weigh them '
                    "alike."
                )
        return found


class Regressor(Learner):
    """A learner whose model gives only a curve, `at(x)`. Its errors come from held-out rows."""

    target: Target = Field(description=TARGET)

    @property
    def has_variance(self) -> bool:
        return False

    def curve(self, model: Any, x: Floats) -> Curve:
        return bare(model.at(x))

    def report(self, model: Any, sample: Sample) -> Report:
        findings = self.input_findings(sample, self.scale)
        return closeness(sample.y, model.at(sample.x)) | {"findings": findings}


class KernelKeys(Learner):
    """A learner whose kernel is not estimated."""

    kernel: KernelName | None = Field(None, description="How the likeness of rows is measured.")
    length_scale: Vector | None = Field(None, description=LENGTH_SCALE)
    degree: Whole = Field(3, ge=1, le=10, description="Of the `polynomial` kernel.")

    def check(self, settings: Settings) -> None:
        super().check(settings)
        self.by_input("length_scale")
        if "degree" in self.model_fields_set and self.kernel != "polynomial":
            raise Invalid('degree is for "kernel":"polynomial". Give that, or leave it out.')
        if self.length_scale is not None and self.kernel in (None, "linear"):
            raise Invalid("length_scale is for the rbf and polynomial kernels. Give one of those.")

    def kernel_report(self, kernel: Kernel) -> Report:
        report: Report = {"kernel": kernel.name}
        if kernel.name != "linear":
            report["length_scale"] = by_name(self.inputs, kernel.lengths)
        return report | ({"degree": kernel.degree} if kernel.name == "polynomial" else {})


def bare(mean: Floats) -> Curve:
    """For a fit whose errors come from held-out rows."""
    return Curve.single(mean, np.zeros(len(mean)), 0.0)


def closeness(y: Floats, fitted: Floats) -> Report:
    miss = size(y - fitted)
    r2 = math.nan if constant(y) else 1 - (miss / Scaling.of(y).unit) ** 2
    return {"r2": float(r2), "rss": float(len(y) * miss**2)}


def unconverged(remedy: str) -> str:
    return f"The fit had not converged when it reached its limit of iterations. {remedy}"
