"""Priors of a formula's parameters, and of variances."""

import math
from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from estimators.fits.posterior.priors import Law, Prior
from service.errors import listed
from service.schemas.values import Number, Strict, Vector

_KEYS = {
    "normal": [("mean", "std")],
    "log_normal": [("mean", "std"), ("median", "log_std")],
    "uniform": [("low", "high")],
    "gamma": [("mean", "std"), ("shape", "rate"), ("shape", "scale")],
    "inverse_gamma": [("mean", "std"), ("shape", "scale")],
}
_TINY, _MOST_SHAPE = 1e-150, 1e12


class ParameterPrior(Strict):
    """What is believed of a parameter before any row. Its `min` and `max` cut it short."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"mean": 20, "std": 2}]})

    kind: Literal["normal", "log_normal", "uniform", "gamma", "inverse_gamma"] = Field(
        "normal", description="Its distribution."
    )
    mean: Number | None = Field(None, description="Of the parameter itself, for all but `uniform`.")
    std: Number | None = Field(None, ge=_TINY, description="Of the parameter itself, with `mean`.")
    median: Number | None = Field(None, ge=_TINY, description="For `log_normal`, with `log_std`.")
    log_std: Number | None = Field(None, ge=_TINY, description="The std of the natural logarithm.")
    shape: Number | None = Field(
        None, ge=1e-6, le=_MOST_SHAPE, description="For `gamma` and `inverse_gamma`."
    )
    rate: Number | None = Field(None, ge=_TINY, description="For `gamma`: 1 / `scale`.")
    scale: Number | None = Field(None, ge=_TINY, description="For `gamma` and `inverse_gamma`.")
    low: Number | None = Field(None, description="For `uniform`, the least value.")
    high: Number | None = Field(None, description="For `uniform`, the greatest.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        given = {key for key, value in self if value is not None} - {"kind"}
        if given not in map(set, _KEYS[self.kind]):
            ways = ", or ".join(" and ".join(keys) for keys in _KEYS[self.kind])
            raise ValueError(
                f"a prior of kind {self.kind} takes {ways}. The kinds are {listed(_KEYS)}"
            )
        if self.kind != "normal" and self.mean is not None and self.std is not None:
            if self.mean < _TINY:
                raise ValueError(
                    f"a {self.kind} prior is of positive values, and mean is that of the "
                    "parameter itself. Give one above zero"
                )
            if not 1e-6 <= self.std / self.mean <= 1e3:
                raise ValueError("std must be from a millionth of mean to a thousand times it")
        if self.ends[0] >= self.ends[1]:
            raise ValueError("low must be less than high")
        return self

    @property
    def ends(self) -> tuple[float, float]:
        if self.low is not None and self.high is not None:
            return self.low, self.high
        return -math.inf if self.kind == "normal" else 0.0, math.inf

    def prior(self) -> Prior:
        if self.kind == "uniform":
            return Prior()
        law = Law[self.kind.upper()]
        if self.median is not None and self.log_std is not None:
            return Prior(law, math.log(self.median), self.log_std)
        if self.shape is not None:
            return Prior(law, self.shape, self.scale or 1 / (self.rate or 1))
        mean, std = self.mean or 0.0, self.std or 1.0
        if law == Law.NORMAL:
            return Prior(law, mean, std)
        square = (std / mean) ** 2
        if law == Law.LOG_NORMAL:
            return Prior(law, math.log(mean) - math.log1p(square) / 2, math.log1p(square) ** 0.5)
        if law == Law.GAMMA:
            return Prior(law, 1 / square, mean * square)
        return Prior(law, 2 + 1 / square, mean * (1 + 1 / square))


class NoisePrior(Strict):
    """An inverse-gamma prior on the noise's variance. It is worth 2·`shape` readings."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"shape": 2, "scale": 0.5}]})

    shape: Number = Field(ge=1e-6, le=_MOST_SHAPE, description="Half the readings it is worth.")
    scale: Number = Field(ge=_TINY, description="Half their sum of squared errors.")


class CoefficientPrior(Strict):
    """An inverse-gamma prior on each coefficient's variance about zero."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"shape": 1, "scale": 4}]})

    shape: Number = Field(
        1, ge=1e-6, le=1e6, description="Smaller lets the coefficients differ more in size."
    )
    scale: Vector | None = Field(
        None,
        description="In the coefficients' own units, squared, the intercept included. One that an "
        "object leaves out has a flat prior. Left out, a scale is learned for centred terms.",
    )
