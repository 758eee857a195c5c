"""Nonlinear fits: a formula, its parameters, and an optimiser."""

import math
import re
from collections.abc import Collection
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    ConfigDict,
    Field,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from scipy import special

from estimators.arrays import Floats
from estimators.filters.protocol import LEVEL
from estimators.fits.curve import Curve
from estimators.fits.nonlinear import doubts, fit, searches
from estimators.fits.nonlinear.fit import Method, NonlinearFit
from estimators.fits.nonlinear.formula import Formula, Parameters
from estimators.fits.nonlinear.tangent import TOUCHING
from estimators.fits.sample import Check, Sample
from estimators.fits.squares import Goodness
from estimators.formulas.tape import Tape
from service.errors import Invalid, listed, shown, suggestion
from service.schemas.equations import tape_of_columns
from service.schemas.fits import reports
from service.schemas.fits.priors import ParameterPrior
from service.schemas.fits.spec import TARGET, Report, Target, Weighing
from service.schemas.values import Column, Number, Strict, Whole
from service.settings import Settings
from service.tables.cells import LARGEST

_EXAMPLE: dict[str, Any] = {
    "kind": "nonlinear",
    "target": "y",
    "formula": "a*exp(b*x)",
    "parameters": {"a": 1, "b": {"start": 0.1, "min": 0, "max": 2}},
}


class Parameter(Strict):
    """Where the search for a parameter starts, and its bounds. A bare number is its `start`."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"start": 1, "min": 0, "max": 9}]})

    start: Number | None = Field(
        None, description="A guess. Default the middle of the prior or bounds."
    )
    min: Number | None = Field(None, description="The lowest value allowed.")
    max: Number | None = Field(None, description="The highest. Equal to `min`, it fixes the value.")
    prior: ParameterPrior | None = Field(
        None, description="For a posterior. Left out, it is flat between the bounds."
    )

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        low, high = self.ends
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min, {self.min:g}, is above max, {self.max:g}. Swap them")
        if self.prior and not (low < high and self.prior.prior().mass(low, high) > 1e-300):
            raise ValueError("the prior has no weight between min and max. Change one of them")
        if self.start is None and not self.proper:
            raise ValueError("give a start, or both min and max")
        if self.start is not None and not low <= self.start <= high:
            bounds = "what its prior allows" if self.prior else "min and max"
            raise ValueError(f"start, {self.start:g}, is outside {bounds}. Move it inside")
        return self

    @property
    def ends(self) -> tuple[float, float]:
        low, high = self.prior.ends if self.prior else (-math.inf, math.inf)
        low = low if self.min is None else max(low, self.min)
        return low, high if self.max is None else min(high, self.max)

    @property
    def proper(self) -> bool:
        """Whether its prior has a finite total."""
        return self.prior is not None or math.isfinite(self.ends[1] - self.ends[0])

    @property
    def first(self) -> float:
        if self.start is not None:
            return self.start
        if self.prior is None:
            return searches.middle(*self.ends)
        median = self.prior.prior().quantiles(np.array([0.5]), *self.ends).item()
        return min(max(median, self.ends[0], -LARGEST), self.ends[1], LARGEST)


def _spelled_out(given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(given, bool) or not isinstance(given, int | float | dict | Parameter):
        raise ValueError(
            f'must be a number to start from, or such as {{"start":1,"min":0}}, not {shown(given)}'
        )
    return validate({"start": given} if isinstance(given, int | float) else given)


def _by_chance(goodness: Goodness) -> bool:
    """By an F test against a constant. It has no power with few rows, so half must be left too."""
    if not goodness.left or not goodness.rss > goodness.total / 2 > 0:
        return False
    terms = max(goodness.spent - 1, 1)
    ratio = max(goodness.total - goodness.rss, 0) / terms / goodness.residual_variance
    return bool(special.fdtrc(terms, goodness.left, ratio) > 1 - LEVEL)


class FormulaFit(Weighing):
    """What the optimisers and the posteriors share."""

    if_missing = " If it is a parameter, give it a start in parameters."

    kind: Literal["nonlinear"] = Field(description="The kind of fit.")
    target: Target = Field(description=TARGET)
    formula: str = Field(description="The curve. Each name that is no parameter is a column.")
    parameters: dict[
        Column,
        Annotated[
            Parameter, WrapValidator(_spelled_out, json_schema_input_type=Number | Parameter)
        ],
    ] = Field(min_length=1, description="By name: a number to start from, or that and bounds.")

    @cached_property
    def _tape(self) -> Tape:
        return tape_of_columns(f"In formula, {shown(self.formula)}", self.formula)

    @cached_property
    def _fixed(self) -> dict[str, float]:
        given = self.parameters.items()
        return {name: own.min for name, own in given if own.min is not None and own.min == own.max}

    @cached_property
    def _free(self) -> Parameters:
        free = {name: own for name, own in self.parameters.items() if name not in self._fixed}
        numbers = np.array([(own.first, *own.ends) for own in free.values()]).reshape(-1, 3)
        return Parameters(tuple(free), *numbers.T.copy())

    @cached_property
    def _formula(self) -> Formula:
        return Formula.of(self._tape, self.columns, self._free.names, self._fixed)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for name in self._tape.names if name not in self.parameters)

    def varying(self, keys: Collection[str]) -> Self:
        """Among several formulas, each takes only the parameters that it uses."""
        if "formula" not in keys:
            return self
        words = set(re.findall(r"\b[^\W\d]\w*\b(?!\s*\()", self.formula))
        used = {name: own for name, own in self.parameters.items() if name in words}
        return self.model_copy(update={"parameters": used or self.parameters})

    def check(self, settings: Settings) -> None:
        if (length := len(self.formula)) > settings.max_formula_characters:
            beyond = settings.beyond("max_formula_characters")
            raise Invalid(f"The formula has {length:,} characters, {beyond}. Shorten it.")
        if re.match(r"\s*\w+\s*=[^=]", self.formula):
            raise Invalid("formula is only the right-hand side. Its left-hand side is the target.")
        for name in self.parameters:
            if name in self.targets:
                raise Invalid(f"{shown(name)} is both a parameter and the target. Rename one.")
            if name == "pi" or not name.isidentifier():
                raise Invalid(
                    f"A formula could not use the parameter {shown(name)}. Name it with letters, "
                    "digits and _, and not pi."
                )
            if name not in self._tape.names:
                raise Invalid(
                    f"The formula does not use the parameter {shown(name)}."
                    f"{suggestion(name, self.columns)} Use it there, or take it out."
                )
        super().check(settings)

    def _doubts(self, point: Floats, goodness: Goodness, sample: Sample) -> list[str]:
        formula = self._formula
        if not self.columns or formula.linear.all():
            return []
        if _by_chance(goodness):
            doubt = "explains no more than a constant would, apart from chance"
        elif goodness.total and doubts.patterned(
            formula, point, sample, goodness.rss / goodness.total
        ):
            doubt = "misses much of the rows' pattern"
        elif doubts.aliased(formula, point, sample):
            doubt = "swings between the rows, where a slower wave might meet them as well"
        else:
            return []
        return [
            f"The curve {doubt}. Either the formula does not suit the rows, or this is only a "
            'local minimum: try another start, or "method":"genetic" with min and max.'
        ]


class NonlinearFitSpec(FormulaFit):
    """Any formula of columns and parameters, by least squares."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})
    stored = NonlinearFit

    method: Method = Field(
        "levenberg_marquardt",
        description="The optimiser. `annealing` and `genetic` search between the bounds for the "
        "best of many minima, and the others go downhill from the start.",
    )
    seed: Whole = Field(0, ge=0, lt=2**32, description="The same seed gives the same answer.")

    def check(self, settings: Settings) -> None:
        super().check(settings)
        for name in (name for name, own in self.parameters.items() if own.prior):
            raise Invalid(
                f"{shown(name)} has a prior, which method {self.method} would ignore. Give "
                '"method":"mcmc", or leave the prior out.'
            )

    def seconds(self, rows: int) -> float:
        count, steps = len(self._free.names), len(self._tape.ops)
        a_row = 1e-8 + 2e-10 * (steps * (2 + math.sqrt(count)) + count**2 / 2)
        passes = 25 + 5 * count
        if self.method in fit.DESCENTS:
            passes *= 10
        elif self.method in fit.SEARCHES:
            passes += 2000 * count
        compiling = 1e-3 + 2e-6 * count * steps
        if rows < fit.LONG_ROWS:
            return compiling + passes * (5e-5 + a_row * rows)
        return self.seconds(fit.PILOT_ROWS) + (12 + count) * a_row * rows

    def fit(self, sample: Sample, check: Check) -> NonlinearFit:
        return fit.fit(self._formula, self._free, sample, self.method, self.seed, check)

    def curve(self, model: NonlinearFit, x: Floats) -> Curve:
        return model.curve(self._formula, x)

    def criteria(self, model: NonlinearFit, sample: Sample) -> dict[str, float]:
        return reports.criteria(model.goodness)

    def report(self, model: NonlinearFit, sample: Sample) -> Report:
        names = tuple(self.parameters)
        picks = np.eye(len(names))[:, [name not in self._fixed for name in names]]
        values = picks @ model.solution.mean + [self._fixed.get(name, 0.0) for name in names]
        curve, root = model.about(values, picks)
        # Zero, or NaN for a parameter that is not determined.
        open_ = 0 * curve.mean
        report = reports.estimate(names, curve, root @ root.T + open_ + open_[:, None])
        for name, own in self.parameters.items():
            low, high = own.ends
            report["interval"][name] = [
                min(max(end, low), high) for end in report["interval"][name]
            ]
        report |= reports.residuals(model.goodness)
        report |= {"converged": True, "evaluations": model.evaluations}
        doubted = self._doubts(model.solution.mean, model.goodness, sample)
        return report | {"findings": self._findings(model, report) + doubted}

    def _findings(self, model: NonlinearFit, report: Report) -> list[str]:
        names, mean, std = self._free.names, report["mean"], report["std"]
        remedy = "Use more rows, or fewer parameters."
        found = reports.misgivings(model.goodness, len(names), remedy)
        if unknown := [name for name in names if math.isnan(mean[name])]:
            found.append(
                f"These rows do not determine {listed(unknown)}: each has no effect on the curve, "
                "or one that the others can undo. They are null, and the curve is still predicted "
                "wherever that holds. Take one out, or fix it with equal min and max."
            )
        for name in names:
            for key, end in zip(("min", "max"), self.parameters[name].ends, strict=True):
                if mean[name] == end or abs(mean[name] - end) <= TOUCHING * std[name]:
                    found.append(
                        f"{shown(name)} is on its {key}, {end:g}. The standard errors are as if "
                        "it could go further, and its interval is cut there. Widen the bound, or "
                        "if that value is certain, fix it with equal min and max."
                    )
        return found
