"""Gaussian mixture fits."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field

from estimators.arrays import Floats
from estimators.fits import mixture
from estimators.fits.mixture import Mixture, Shape
from estimators.fits.sample import Check, Sample
from service.errors import listed
from service.schemas.fits import reports
from service.schemas.fits.learner import Learner, unconverged
from service.schemas.fits.spec import Report
from service.schemas.values import Whole

_EXAMPLE: dict[str, Any] = {"kind": "mixture", "inputs": ["x", "z"], "components": 2}


class MixtureSpec(Learner):
    """Groups among the rows, each of them Gaussian."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})
    stored = Mixture

    kind: Literal["mixture"] = Field(description="The kind of fit.")
    components: Whole = Field(ge=1, le=1000, description="How many groups.")
    covariance: Shape = Field(
        "full",
        description="Each group has its own (`full`), one for all (`tied`), no correlations "
        "(`diag`), or one variance for all scaled inputs (`spherical`).",
    )
    starts: Whole = Field(5, ge=1, le=1000, description="How many to try. The likeliest is kept.")

    def seconds(self, rows: int) -> float:
        inputs, count = len(self.inputs), self.components
        row = count * (1e-7 + 1e-8 * inputs + 2e-10 * inputs**2)
        step = 4e-4 + count * (5e-5 + 2e-10 * inputs**3) + row * min(rows, mixture.START_ROWS)
        # Where groups overlap, a start takes hundreds of steps.
        steps = 20 * self.starts if count > 1 else 10
        return steps * step + 20 * row * rows * (rows > mixture.START_ROWS)

    def cells(self, rows: int) -> int:
        # The answer writes out each covariance, which takes several times its numbers.
        inputs = len(self.inputs)
        return max(4 * rows * self.components, rows * inputs, 20 * self.components * inputs**2)

    def fit(self, sample: Sample, check: Check) -> Mixture:
        return mixture.fit(
            sample.x, self.components, self.covariance, self.scale, self.starts, self.seed, check
        )

    def table(self, model: Mixture, x: Floats) -> dict[str, NDArray[Any]]:
        shares, density = model.memberships(x)
        columns = {f"p_{place}": own for place, own in enumerate(np.ascontiguousarray(shares.T))}
        return columns | {"most_likely": shares.argmax(axis=1), "log_density": density}

    def losses(self, model: Mixture, sample: Sample) -> Floats:
        return -model.fair.log_density(sample.x)

    def criteria(self, model: Mixture, sample: Sample) -> dict[str, float]:
        count = mixture.parameters(self.components, len(self.inputs), self.covariance)
        total = float(model.fair.log_density(sample.x).sum())
        return reports.information(total, count, sample.rows)

    def report(self, model: Mixture, sample: Sample) -> Report:
        names, unit = self.inputs, model.scaling.unit
        parts = zip(
            model.weights, model.scaling.undone(model.means), model.scaled_covs, strict=True
        )
        components = [
            {
                "weight": weight,
                "names": names,
                "mean": reports.by_name(names, mean),
                "std": reports.by_name(names, np.sqrt(cov.diagonal()) * unit),
                "cov": cov * unit * unit[:, None],
            }
            for weight, mean, cov in parts
        ]
        findings = self.input_findings(sample, self.scale)
        if not model.converged:
            findings.append(unconverged("The groups overlap: ask for fewer components."))
        if collapsed := np.flatnonzero(model.collapsed).tolist():
            findings.append(
                f"Component(s) {listed(collapsed)} have next to no width in some direction: their "
                "rows are too few, repeat a value, or have collinear inputs. A floor of a "
                "thousandth of the scaled unit stands in. Ask for fewer components, or give "
                '"covariance":"tied".'
            )
        return {"components": components, "findings": findings}
