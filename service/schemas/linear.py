"""Linear models that the user spells out: by matrices, or as a regression."""

from abc import abstractmethod
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from pydantic import ConfigDict, Field

from estimators.arrays import Floats
from estimators.filters import regression
from estimators.filters.conditioned import Centred, Continued, centred
from estimators.filters.linear import LinearFilter, unobservable
from estimators.filters.linear_model import Labels, LinearModel
from estimators.filters.protocol import Block, Filter
from estimators.fits.basis import Basis
from estimators.fits.sample import Unfittable
from estimators.learning.template import Noise, Template
from service.errors import Invalid, listed
from service.schemas import arrays
from service.schemas.design import DesignKeys
from service.schemas.gaussian import GaussianSpec, Unit
from service.schemas.spec import Names, one_dynamics
from service.schemas.start import FitStart
from service.schemas.values import Column, Columns, Matrix
from service.settings import Settings

LINEAR: dict[str, Any] = {
    "kind": "linear",
    "states": ["position", "speed"],
    "channels": ["distance"],
    "transition": [[1, 1], [0, 1]],
    "observation": [[1, 0]],
    "process_std": [0, 0.1],
    "measurement_std": 2,
}
REGRESSION: dict[str, Any] = {"kind": "regression", "target": "power", "inputs": ["load"]}


class Spelled(GaussianSpec):
    """A model that learns as a whole, with a source of process noise for each state."""

    @abstractmethod
    def matrices(self, names: Names) -> tuple[Floats, Floats, Floats]:
        """The dynamics, the control and the observation."""

    def process_noise(self, states: tuple[str, ...]) -> Floats:
        return arrays.noise("process", self.process_std, self.process_cov, states)

    def units(self) -> list[Unit]:
        names = self.names()
        process, (sensors, resolution) = self.process_noise(names.states), self.sensor_noise()
        sources = () if isinstance(self.process_cov, list) else names.states
        model = LinearModel(
            *self.matrices(names),
            np.zeros_like(process) if sources else process,
            sensors,
            *arrays.prior(None, names.states),
            None if self.discrete else self.unit_length,
            by_row=isinstance(self, Regression),
        )
        template = Template.by_state(model, len(sources))
        given = Noise(process.diagonal()[: len(sources)], sensors.diagonal(), resolution)
        return [Unit(sources, names.channels, lambda _: template, given)]

    def linear_model(self) -> LinearModel:
        names, model = self.names(), self.units()[0].model()
        mean, cov = arrays.prior(self.prior, names.states)
        labels = Labels(names.states, names.channels, names.inputs[: model.control.shape[1]])
        return replace(model, prior_mean=mean, prior_cov=cov, labels=labels)


class Linear(Spelled):
    """Any linear model, in steps (`transition`) or in continuous time (`derivative`)."""

    model_config = ConfigDict(json_schema_extra={"examples": [LINEAR]})

    kind: Literal["linear"] = Field(description="The kind of model.")
    transition: Matrix | None = Field(None, description="A, in x' = A·x + B·u + noise.")
    derivative: Matrix | None = Field(None, description="F, in dx/dt = F·x + B·u + noise.")
    observation: Matrix = Field(description="H, in y = H·x + noise: a row for each channel.")
    control: Matrix | None = Field(None, description="B: a column for each input.")
    states: Columns | None = Field(None, description="Names of the states. Default x0, x1…")
    channels: Columns | None = Field(None, description="Names of the readings. Default y0, y1…")
    inputs: Columns | None = Field(None, description="Names of the inputs. Default u0, u1…")

    @property
    def discrete(self) -> bool:
        return self.transition is not None

    def _dynamics(self) -> tuple[str, Matrix]:
        return one_dynamics(self.transition, self.derivative)

    def names(self) -> Names:
        def named(given: list[str] | None, letter: str, count: int) -> tuple[str, ...]:
            return tuple(given or (f"{letter}{place}" for place in range(max(count, 1))))

        if self.inputs and self.control is None:
            raise Invalid("inputs need a control matrix, with a column for each.")
        width = max(map(len, arrays.rows_of(self.control or 0.0)))
        return Names(
            named(self.states, "x", len(arrays.rows_of(self._dynamics()[1]))),
            named(self.channels, "y", len(arrays.rows_of(self.observation))),
            () if self.control is None else named(self.inputs, "u", width),
        )

    def unheld(self) -> Filter:
        return self.linear_filter(self.linear_model())

    def peers(self, channel: str) -> list[str]:
        rows = dict(zip(self.names().channels, arrays.rows_of(self.observation), strict=True))
        return [name for name, row in rows.items() if row == rows[channel] and name != channel]

    def unobservable(self) -> list[str]:
        hidden = unobservable(self.units()[0].template(0).model).tolist()
        return [name for name, unseen in zip(self.names().states, hidden, strict=True) if unseen]

    def matrices(self, names: Names) -> tuple[Floats, Floats, Floats]:
        if self.discrete and self.time_unit is not None:
            raise Invalid("time_unit is for continuous models. With transition, use step.")
        n, by_state = len(names.states), f"for each state ({listed(names.states)})"
        control = np.zeros((n, 0))
        if self.control is not None:
            meaning = f"a row {by_state}, and a column for each input"
            control = arrays.matrix("control", self.control, (n, len(names.inputs)), meaning)
        meaning = f"a row for each channel, and a column {by_state}"
        return (
            arrays.matrix(*self._dynamics(), (n, n), f"a row and a column {by_state}"),
            control,
            arrays.matrix("observation", self.observation, (len(names.channels), n), meaning),
        )


@lru_cache(maxsize=64)
def _terms(keys: str, target: str, time: str) -> regression.Terms:
    return regression.Terms(DesignKeys.model_validate_json(keys).design([target]), target, time)


class Regression(DesignKeys, Spelled):
    """Recursive Bayesian linear regression. The states are the coefficients, fixed or drifting."""

    model_config = ConfigDict(json_schema_extra={"examples": [REGRESSION]})
    predicts_in_place = True

    kind: Literal["regression"] = Field(description="The kind of model.")
    target: Column = Field(description="The column to explain.")
    time: Column = Field("t", description="The name by which terms read the row's time in seconds.")
    start: FitStart | None = Field(None, description="In place of a prior, a fit's posterior.")

    @property
    def discrete(self) -> bool:
        return self.time_unit is None

    def _design(self) -> regression.Terms:
        return _terms(
            self.model_dump_json(include=set(DesignKeys.model_fields)), self.target, self.time
        )

    def meaning(self) -> dict[str, Any]:
        return super().meaning() | {"names": self.names(), "discrete": self.discrete}

    def check(self, settings: Settings) -> None:
        if self.hold is not None:
            raise Invalid("hold is for sensors that report on change, and not for a regression.")
        if self.start is not None and self.prior is not None:
            raise Invalid("Give prior or start, not both.")
        self.check_limits(settings, "max_states")
        super().check(settings)

    def names(self) -> Names:
        terms, curve = self._design(), f"{self.target}_curve_std"
        names = Names(terms.design.names, (self.target,), terms.inputs, (curve,), True)
        if self.start is None:
            return names
        # A fit may have the input t, which in a session's tables is the time.
        return names._replace(headings=tuple("t_slope" if n == "t" else n for n in names.states))

    def process_noise(self, states: tuple[str, ...]) -> Floats:
        if self.process_std is None and self.process_cov is not None:
            return super().process_noise(states)
        std = {} if self.process_std is None else self.process_std
        still = dict.fromkeys(states, 0.0)
        return arrays.noise(
            "process", still | std if isinstance(std, dict) else std, self.process_cov, states
        )

    def matrices(self, names: Names) -> tuple[Floats, Floats, Floats]:
        n = len(names.states)
        return np.eye(n) * self.discrete, np.zeros((n, 0)), np.ones((1, n))

    def records(self, block: Block, unit: Unit) -> Block:
        terms = self._design()
        block = terms.observed(block, np.full(sum(terms.notes.values()), np.nan))[0]
        return block if (origin := self._origin()) is None else centred(block, origin)

    def _origin(self) -> Basis | None:
        """For a polynomial that means the same wherever its inputs are counted from."""
        names = self.names().states
        if self.degree < 2 or not self.intercept or self.prior or self.process_noise(names).any():
            return None
        count = len(self.design([self.target], plain=True).names)
        return Basis(len(self.inputs), self.degree, np.zeros(count), np.ones(count))

    def _inner(self) -> Filter:
        model = self.ruled(self.linear_model())
        start = None if self.start is None else self.start.belief(self, self._design().design)
        if model.waiting is not None and model.waiting.any():
            return LinearFilter(model)
        if start is None:
            origin = self._origin()
            return LinearFilter(model) if origin is None else Centred(model, origin)
        try:
            return Continued(model, start)
        except Unfittable as error:
            raise Invalid(str(error)) from None

    def unheld(self) -> Filter:
        terms = self._design()
        recent = None if self.start is None else self.start.recent(terms.design)
        return regression.Regression(self._inner(), terms, recent)
