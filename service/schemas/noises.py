"""The random variables and lookup tables that formulas may use."""

from typing import Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from estimators.arrays import Floats
from estimators.filters.particles.noises import Law, Mixture, Normal, StudentT, Uniform
from estimators.formulas.tables import pieces
from service.errors import listed
from service.schemas.values import Learnable, Number, Strict

_KEYS = {
    "normal": ({"std"}, {"std"}),
    "student_t": ({"scale", "df"}, set[str]()),
    "uniform": ({"low", "high"}, set[str]()),
    "mixture": ({"weights", "std", "mean"}, {"mean"}),
}
_MOST_COMPONENTS, _MOST_POINTS = 64, 100_000


class RandomVariable(Strict):
    """A noise that formulas use by name. All but `normal` need the particle method."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"std": 3}]})

    kind: Literal["normal", "student_t", "uniform", "mixture"] = Field(
        "normal", description="Its distribution."
    )
    std: Learnable | list[Number] | None = Field(
        None,
        description="For `normal`, the standard deviation: left out, it is learned. For "
        "`mixture`, that of each normal component.",
    )
    scale: Number | None = Field(None, gt=0, description="For `student_t`, its width.")
    df: Number | None = Field(
        None,
        ge=0.5,
        le=1e6,
        description="For `student_t`, the degrees of freedom. Fewer make wilder tails.",
    )
    low: Number | None = Field(None, description="For `uniform`, the least value.")
    high: Number | None = Field(None, description="For `uniform`, the greatest.")
    weights: list[Number] | None = Field(
        None,
        min_length=1,
        max_length=_MOST_COMPONENTS,
        description="For `mixture`, each component's probability.",
    )
    mean: list[Number] | None = Field(
        None, description="For `mixture`, their means. Default zeros."
    )

    @model_validator(mode="after")
    def _complete(self) -> Self:
        keys, optional = _KEYS[self.kind]
        given = {key for key, value in self if value is not None} - {"kind"}
        if not keys - optional <= given <= keys:
            raise ValueError(
                f"a noise of kind {self.kind} takes {listed(sorted(keys))}. The kinds are "
                f"{listed(_KEYS)}"
            )
        self.law()
        return self

    def law(self) -> Law:
        """A normal one's std is NaN if it is to be learned. Raises ValueError."""
        if self.scale is not None and self.df is not None:
            return StudentT(self.scale, self.df)
        if self.low is not None and self.high is not None:
            if self.low >= self.high:
                raise ValueError("low must be less than high")
            return Uniform(self.low, self.high)
        if (weights := self.weights) is None:
            if isinstance(self.std, list) or (isinstance(self.std, float) and self.std < 0):
                raise ValueError('std must be one number that is not negative, or "learn"')
            return Normal(self.std if isinstance(self.std, float) else np.nan)
        means = [0.0] * len(weights) if self.mean is None else self.mean
        if not (isinstance(self.std, list) and len(weights) == len(means) == len(self.std)):
            raise ValueError("weights, std and any mean must be lists of one length")
        if min(weights + self.std) <= 0 or abs(sum(weights) - 1) > 1e-6:
            raise ValueError(
                "each weight and std must be over zero, and the weights must add up to 1"
            )
        return Mixture(tuple(weights), tuple(means), tuple(self.std))


class Lookup(Strict):
    """A function given by points. It is smooth, overshoots none, and goes straight on past them."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"x": [0, 0.5, 1], "y": [3, 3.7, 4.2]}]}
    )

    x: list[Number] = Field(
        min_length=2, max_length=_MOST_POINTS, description="Its arguments, each once, in any order."
    )
    y: list[Number] = Field(description="Its value at each.")

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if len(self.x) != len(self.y) or len(set(self.x)) < len(self.x):
            raise ValueError("x and y must be lists of one length, and no x may come twice")
        if not np.isfinite(self.curve()).all():
            raise ValueError("it is too steep for floating point")
        return self

    def curve(self) -> Floats:
        order = np.argsort(self.x)
        return pieces(np.array(self.x)[order], np.array(self.y)[order])
