"""What a regression keeps of the batch fit that it carries on."""

from typing import Annotated, Any

import numpy as np
from pydantic import ConfigDict, Field

from estimators.arrays import Floats
from estimators.filters.conditioned import Start
from estimators.fits.basis import Basis
from estimators.fits.design import Design
from service.errors import Invalid
from service.schemas.design import DesignKeys
from service.schemas.values import Number, Strict

_EXAMPLE: dict[str, Any] = {"names": ["intercept", "x"], "centre": [5], "scale": [8]}
_EXAMPLE |= {"mean": [10.1, 16], "directions": [[0.1, 0], [0, 0.2]]}


class FitStart(Strict):
    """A fit's posterior, in terms of centred and scaled columns. `{"fit": name}` writes it."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    names: list[str] = Field(description="The coefficients that it is for.")
    centre: list[Number] = Field(description="By input, then by each term that is no product.")
    scale: list[Annotated[Number, Field(gt=0)]] = Field(description="What each is divided by.")
    mean: list[Number] = Field(description="The weight of a constant, then of each other term.")
    directions: list[list[Number]] = Field(
        description="Rows whose outer products add up to the covariance of the weights."
    )
    unknown: list[list[Number]] = Field([], description="Rows along which nothing is known.")
    earlier: dict[str, list[Number | None]] = Field(
        {}, description="By column, the fit's last values, for lags to look back on."
    )

    def belief(self, keys: DesignKeys, design: Design) -> Start:
        if tuple(self.names) != design.names:
            raise Invalid(
                "start is from a fit with other terms. Keep its design, or leave start out."
            )
        degree, inputs = max(keys.degree, 1), len(keys.inputs) * (keys.degree > 1)
        basis = Basis(inputs, degree, np.array(self.centre), np.array(self.scale))
        width, rows = len(self.names) + (not keys.intercept), [*self.directions, *self.unknown]
        whole = len(self.scale) == len(self.centre) and basis.width == width
        whole &= max(len(self.directions), len(self.unknown)) <= width
        if not whole or any(len(row) != width for row in [self.mean, *rows]):
            raise Invalid(f"start does not have the sizes of {width} weights. Leave it as it was.")
        directions, unknown = np.split(np.array(rows).reshape(-1, width), [len(self.directions)])
        return Start(basis, np.array(self.mean), directions, unknown[unknown.any(axis=1)])

    def recent(self, design: Design) -> Floats:
        """`depth` rows of the design's columns, with NaN where the fit had none."""
        rows = np.full((design.depth, len(design.columns)), np.nan)
        for column, name in zip(rows[::-1].T, design.columns, strict=True):
            newest = self.earlier.get(name, [])[::-1][: design.depth]
            column[: len(newest)] = np.array(newest, np.float64)
        return rows
