"""Neural network fits."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field

from estimators.fits import network
from estimators.fits.network import Layout, Network
from estimators.fits.process import PILOT_ROWS, tuning_seconds
from estimators.fits.sample import Check, Sample
from service.errors import Invalid
from service.schemas.fits.learner import Regressor, unconverged
from service.schemas.fits.spec import Report
from service.schemas.values import Number, Whole, must_be
from service.settings import Settings

_EXAMPLE: dict[str, Any] = {"kind": "mlp", "target": "y", "inputs": ["x"], "hidden": [4]}
_Units = Annotated[Whole, Field(ge=1, le=4096)]
_MOST_WEIGHTS = 1_000_000


class MlpSpec(Regressor):
    """A neural network: a multilayer perceptron."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})
    stored = Network

    kind: Literal["mlp"] = Field(description="The kind of fit.")
    hidden: Annotated[
        _Units | Annotated[list[_Units], Field(min_length=1, max_length=16)],
        must_be("1 to 4,096 units, or a list of such counts for up to 16 layers"),
    ] = Field([16, 16], description="The units in each hidden layer.")
    activation: Literal["tanh", "relu"] = Field(
        "tanh", description="`tanh` gives a smooth curve, and `relu` one of straight pieces."
    )
    penalty: Number | None = Field(
        None,
        ge=0,
        le=1e12,
        description="On the squared weights. A larger one smooths more. Left out, it is chosen.",
    )

    @property
    def _layout(self) -> Layout:
        hidden = self.hidden if isinstance(self.hidden, list) else [self.hidden]
        return Layout(hidden, self.activation, self.scale, self.seed)

    @property
    def _weights(self) -> int:
        return network.weight_count(len(self.inputs), self._layout.hidden)

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if self._weights > _MOST_WEIGHTS:
            raise Invalid(
                f"The network would have {self._weights:,} weights, and the most is "
                f"{_MOST_WEIGHTS:,}. Give smaller or fewer layers in hidden."
            )

    def seconds(self, rows: int) -> float:
        row = 1e-8 * sum(self._layout.hidden) + 3e-10 * self._weights
        step = 2e-4 + 2e-7 * self._weights
        piloting = (self.penalty is None) * tuning_seconds(rows, len(self.inputs), PILOT_ROWS)
        if rows > network.WHOLE_ROWS:
            return piloting + 40 * rows * (row + step / 200)
        trials = (self.penalty is None) * len(network.PRIOR_VARIANCES)
        return piloting + 1000 * (step * (1 + trials) + row * (rows + trials * min(rows, 1000)))

    def cells(self, rows: int) -> int:
        held = 2 * min(rows, network.WHOLE_ROWS) * sum(self._layout.hidden)
        return max(rows * len(self.inputs), held)

    def fit(self, sample: Sample, check: Check) -> Network:
        layout, given = self._layout, self.penalty
        penalty = network.best_penalty(sample, layout, check) if given is None else given
        return network.fit(sample, layout, penalty, check)

    def settled(self, model: Network) -> Self:
        return self.model_copy(update={"penalty": model.penalty})

    def report(self, model: Network, sample: Sample) -> Report:
        findings = (quality := super().report(model, sample)).pop("findings")
        if not model.converged:
            remedy = "If held_out_std is too high, give a larger penalty or a smaller network."
            findings.append(unconverged(remedy))
        if quality["r2"] < 0.01:
            findings.append(
                "The network explains next to nothing of the target. Try a smaller penalty, "
                '"scale":true, other inputs, or a gp.'
            )
        return {
            "hidden": self._layout.hidden,
            "activation": self.activation,
            "penalty": model.penalty,
            "iterations": model.iterations,
            **quality,
            "findings": findings,
        }
