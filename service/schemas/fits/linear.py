"""Linear fits: a design, and a method."""

import math
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field

from estimators.arrays import Floats
from estimators.fits import bayes, ridge, total
from estimators.fits.basis import Basis
from estimators.fits.curve import Curve
from estimators.fits.design import Design
from estimators.fits.linear import LinearFit, penalised
from estimators.fits.posterior.draws import Draws
from estimators.fits.reduced import Reduced, Rows
from estimators.fits.sample import Check, Sample, Unfittable
from service.errors import Invalid, listed
from service.schemas import arrays
from service.schemas.design import DesignKeys
from service.schemas.fits import reports, sampled
from service.schemas.fits.spec import TARGET, Report, Target, Weighing
from service.schemas.values import Matrix, Number, Vector, must_be
from service.settings import Settings
from service.tables.cells import LARGEST

_EXAMPLE: dict[str, Any] = {"kind": "linear", "target": "y", "inputs": ["x"], "degree": 2}
_METHOD_OF = {"penalty": "ridge", "penalize": "ridge", "prior": "bayes", "input_std": "total"}
_ORDERS = {"size": 0, "slope": 1, "curvature": 2}
# A wave has the rounding of its column, times the number of turns that it has made.
_WAVE_GRAIN = 1e-8
_CROWDED = 100  # a variance inflation factor


class DesignFit(DesignKeys, Weighing):
    """What every linear method shares."""

    kind: Literal["linear"] = Field(description="The kind of fit.")
    target: Target = Field(description=TARGET)

    @cached_property
    def _features(self) -> Design:
        return self.design(self.targets, plain=True)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.design(self.targets).names

    @property
    def columns(self) -> tuple[str, ...]:
        return self._features.columns

    @property
    def depth(self) -> int:
        return self._features.depth

    def check(self, settings: Settings) -> None:
        self.check_limits(settings, "max_terms")
        _ = self.names  # a design that contradicts itself is refused as it is built
        super().check(settings)

    def features(self, values: Floats) -> Floats:
        design = self._features
        if design.names == design.columns:
            return values
        return design.matrix(values, np.full((design.depth, len(design.columns)), np.nan))

    def seconds(self, rows: int) -> float:
        terms = len(self.names) + 8
        return 3e-4 + 2e-10 * terms**2 * (rows + 8 * terms)

    def cells(self, rows: int) -> int:
        return max(rows * len(self._features.names), len(self.names) ** 2 * len(self.targets))

    def _reduced(self, sample: Sample, check: Check) -> Reduced:
        basis = Basis.of(sample.x, len(self.inputs), self.degree)
        first, grain = len(self.inputs) * (self.degree > 0), np.zeros(sample.x.shape[1])
        grain[first : first + sum(2 * own.harmonics for own in self.fourier.values())] = _WAVE_GRAIN
        return Reduced.of(sample, basis, self.intercept, check, grain)

    def linear(self, model: Any) -> LinearFit:
        """The part of a model that has the weights' mean and covariance."""
        fit: LinearFit = model
        return fit

    def _coefficients(self, model: LinearFit) -> Floats:
        """Each as a sum of the basis's weights."""
        return model.basis.to_user()[not self.intercept :]

    def _of_coefficients(self, model: LinearFit, weights: Draws) -> Draws:
        rows = self._coefficients(model)
        open_ = 0 * model.posterior.curve(rows).mean
        return weights._replace(points=weights.points @ rows.T + open_)

    def _collinear(self, model: LinearFit, open_: Floats) -> list[str]:
        found = []
        unknown = [name for name, mark in zip(self.names, open_, strict=True) if mark != 0]
        factors = zip(self._features.names, model.crowding, strict=True)
        crowded = [name for name, factor in factors if factor > _CROWDED and name not in unknown]
        if unknown and model.posterior.solution.null.size:
            found.append(
                f"These rows do not determine {listed(unknown)}: a term is constant, or collinear "
                "with others. Such coefficients are null, and rows where the same holds are "
                "still predicted. Leave one out, or add rows that tell them apart."
            )
        elif unknown:
            found.append(
                f"In the inputs' own units, the coefficients of {listed(unknown)} are too large "
                "to write. Predictions are unaffected. Count the inputs from a nearer origin."
            )
        if crowded:
            found.append(
                f"{listed(crowded)} are all but collinear with other inputs, so the rows say "
                "little of each one's own coefficient. Predictions for like rows are unaffected. "
                "Leave some out, or add rows that tell them apart."
            )
        return found


class LinearFitSpec(DesignFit):
    """A sum of terms, each with a coefficient."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})
    stored = LinearFit

    method: Literal["least_squares", "ridge", "total", "bayes"] = Field(
        "least_squares",
        description="`ridge` has a penalty, `total` errors in the inputs, and `bayes` a prior.",
    )
    penalty: Number | None = Field(
        None, ge=0, description="For `ridge`. Left out, it is chosen by leave-one-out."
    )
    penalize: (
        Annotated[
            Literal["size", "slope", "curvature"] | Matrix,
            must_be("size, slope, curvature, or a matrix with a column for each parameter"),
        ]
        | None
    ) = Field(None, description="For `ridge`: what is penalised. Default `size`.")
    prior: arrays.Prior | None = Field(
        None, description="For `bayes`, in the coefficients' own units. Left out, it is flat."
    )
    input_std: Vector | None = Field(
        None, description="For `total`: each input's error. Left out, the same as the target's."
    )

    def check(self, settings: Settings) -> None:
        super().check(settings)
        for key, method in _METHOD_OF.items():
            if getattr(self, key) is not None and self.method != method:
                raise Invalid(f'{key} is for "method":"{method}". Give that, or leave it out.')
        if self.prior is not None:
            arrays.prior(self.prior, self.names)
        if self.method == "total":
            if self.fourier or self.terms or self.degree > 1:
                raise Invalid(
                    "Method total takes inputs and lags, but no degree, fourier or terms."
                )
            self._input_stds()
        if not isinstance(self.penalize, str | None):
            self._tikhonov(self.penalize)

    @cached_property
    def _other_keys(self) -> str:
        """All but the penalty."""
        return self.model_dump_json(exclude={"penalty"})

    def retuned(self, changes: dict[str, Any]) -> Self | None:
        penalty = changes.get("penalty") if len(changes) == 1 and self.method == "ridge" else None
        if not (isinstance(penalty, float) or type(penalty) is int) or not 0 <= penalty <= LARGEST:
            return None
        # The copy keeps what is cached here.
        _ = self._other_keys
        return self.model_copy(update={"penalty": float(penalty)})

    def _input_stds(self) -> Floats | None:
        """An input that an object leaves out is exact."""
        if self.input_std is None:
            return None
        return np.nan_to_num(arrays.sizes("input_std", self.input_std, self._features.names))

    def _tikhonov(self, given: Matrix) -> Floats:
        """With a column for the intercept, whether or not it was given or there is one."""
        rows, count = arrays.rows_of(given), len(self.names) - self.intercept
        whole = self.intercept and bool(rows) and len(rows[0]) == count + 1
        meaning = f"a column for each of {listed(self.names)}, or for all but the intercept"
        matrix = arrays.matrix("penalize", given, (max(len(rows), 1), count + whole), meaning)
        return matrix if whole else np.column_stack((np.zeros(len(rows)), matrix))

    def seconds(self, rows: int) -> float:
        passes = {"total": 10, "ridge": 4 if self.penalty is None else 1}
        return super().seconds(rows * passes.get(self.method, 1))

    def _pull(self, reduced: Reduced) -> Rows:
        """At a penalty of one."""
        basis, what = reduced.basis, self.penalize if self.penalize is not None else "size"
        if not isinstance(what, str):
            return ridge.pull_of(self._tikhonov(what) @ basis.to_user())
        if (order := _ORDERS[what]) and (self.degree > 1 or self.fourier):
            maps = ridge.slopes(basis, self.inputs * (self.degree > 0), self.cycles())
            return ridge.pull_of(ridge.roughness(reduced, maps, order))
        return ridge.pull_of(np.diff(basis.to_user()[1:], order, axis=0))

    def fit(self, sample: Sample, check: Check) -> LinearFit:
        if self.method == "total":
            if self.input_std is not None and math.isnan(sample.std):
                raise Unfittable("With input_std, give the target's error too: measurement_std.")
            return total.fit(sample, self._input_stds(), self.intercept, check)
        reduced = self._reduced(sample, check)
        if self.method == "bayes":
            return bayes.posterior(reduced, *arrays.prior(self.prior, self.names), self.intercept)
        if self.method == "least_squares":
            return penalised(reduced, Rows.none(reduced.basis.width), self.intercept)
        if self.penalty is None:
            return ridge.tuned(reduced, self._pull(reduced), self.intercept, check)
        return ridge.at_strength(reduced, self._pull(reduced), self.penalty, self.intercept)

    @property
    def shortcut(self) -> Hashable | None:
        if self.method != "least_squares" and self.penalty is None:
            return None
        # One factoring serves penalties that are within 1e16 of each other.
        size = round(math.log10(self.penalty) / 16) if self.penalty else None
        return self._other_keys, size

    def left_out(self, rivals: Sequence[LinearFitSpec], sample: Sample, check: Check) -> Floats:
        reduced = self._reduced(sample, check)
        pull = self._pull(reduced) if self.penalty else Rows.none(reduced.basis.width)
        strengths = np.array([rival.penalty or 1.0 for rival in rivals])
        return ridge.left_out(reduced, pull, strengths, check)

    def curve(self, model: LinearFit, x: Floats) -> Curve:
        return model.posterior.curve(model.basis.matrix(x))

    def drawn(self, model: LinearFit) -> tuple[tuple[str, ...], Draws]:
        if self.method != "bayes":
            return super().drawn(model)
        return self.names, self._of_coefficients(model, bayes.draws(model.posterior))

    def criteria(self, model: LinearFit, sample: Sample) -> dict[str, float]:
        found = reports.criteria(model.goodness)
        found |= {"dic": model.dic} if self.method == "bayes" else {}
        return found if self.method == "total" else found | {"evidence": model.evidence}

    def report(self, model: LinearFit, sample: Sample) -> Report:
        names, posterior = self.names, model.posterior
        coefficients = self._coefficients(model)
        curve = posterior.curve(coefficients)
        # Zero, or NaN for a coefficient that is not determined.
        open_ = 0 * curve.mean
        directions = coefficients @ posterior.moments()[1] + open_[:, None]
        cov = directions @ directions.T * posterior.inflation + open_ + open_[:, None]
        report = reports.estimate(names, curve, cov) | reports.residuals(model.goodness)
        if self.method == "ridge":
            report["penalty"] = model.penalty
        if self.method == "bayes":
            report["median"] = reports.by_name(names, curve.interval(0.0)[0])
            report["map"] = reports.by_name(names, coefficients @ model.mode + open_)
        return report | {"findings": self._findings(model, open_)}

    def _findings(self, model: LinearFit, open_: Floats) -> list[str]:
        remedy = 'Use more rows, fewer terms, or "method":"ridge"; select can choose for you.'
        if self.method == "ridge":
            remedy = "Use more rows, fewer terms, or a larger penalty."
        found = reports.misgivings(model.goodness, len(self.names), remedy)
        found += self._collinear(model, open_)
        return found + sampled.too_few(np.isfinite([model.posterior.inflation]))
