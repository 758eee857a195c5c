"""Model specs, one class for each `kind`."""

from abc import abstractmethod
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import ConfigDict, Field, ValidationError

from estimators.filters.linear import LinearFilter, LinearModel
from estimators.filters.presets import integrator
from estimators.filters.protocol import Filter
from service.errors import Invalid, listed, shown, suggestion
from service.readings import DAY, SECOND
from service.schemas import arrays
from service.schemas.values import (
    Columns,
    Duration,
    Matrix,
    Number,
    Strict,
    Vector,
    explained,
    parse_duration,
)

# Rounding the latest time to a longer grid would leave the range of int64.
_LONGEST_STEP = 500 * DAY


class Names(NamedTuple):
    states: tuple[str, ...]
    channels: tuple[str, ...]
    inputs: tuple[str, ...]


class Spec(Strict):
    """What sessions need from a model of any family."""

    kind: str
    step: Duration | None = Field(
        None,
        description="The time between rows that have none. For a discrete model, also the grid "
        "that times round to; missed steps are predicted through.",
    )
    time_unit: Duration | None = Field(
        None, description="The unit of rates and process noise in continuous time. Default 1s."
    )

    @property
    def step_length(self) -> int:
        return 0 if self.step is None else parse_duration(self.step)[0]

    @property
    def unit_length(self) -> int:
        return SECOND if self.time_unit is None else parse_duration(self.time_unit)[0]

    @property
    def discrete(self) -> bool:
        return False

    def same_as(self, other: "Spec") -> bool:
        def meaning(spec: Spec) -> dict[str, Any]:
            return spec.model_dump() | {"step": spec.step_length, "time_unit": spec.unit_length}

        return meaning(self) == meaning(other)

    @abstractmethod
    def names(self) -> Names: ...

    @abstractmethod
    def build(self) -> Filter: ...


class GaussianSpec(Spec):
    process_std: Vector | None = Field(
        None,
        description="How far the state wanders in one step, or in one `time_unit`. By state; for "
        "`level` and `trend`, by channel.",
    )
    process_cov: Matrix | None = Field(None, description="The same as a covariance matrix.")
    measurement_std: Vector | None = Field(None, description="The sensor's noise, by channel.")
    measurement_cov: Matrix | None = Field(None, description="The same as a covariance matrix.")
    prior: arrays.Prior | None = Field(None, description="Left out, the data alone decides.")
    outliers: Literal["keep"] = Field("keep", description="A flagged reading is still used.")
    outlier_z: Number = Field(
        5.0, gt=0, description="Flag a reading this many standard deviations from the expected."
    )


class Preset(GaussianSpec):
    channels: Columns = Field(description="The columns that sensors fill, one for each quantity.")

    def build(self) -> Filter:
        states, channels, _ = self.names()
        model = integrator(
            len(states) // len(channels),
            arrays.noise("process", self.process_std, self.process_cov, channels),
            arrays.noise("measurement", self.measurement_std, self.measurement_cov, channels),
            *arrays.prior(self.prior, states),
            self.unit_length,
            self.outlier_z,
        )
        return LinearFilter(model)


LEVEL: dict[str, Any] = {
    "kind": "level",
    "channels": ["temp"],
    "measurement_std": 0.5,
    "process_std": 0.01,
}
TREND: dict[str, Any] = {
    "kind": "trend",
    "channels": ["depth"],
    "measurement_std": 0.02,
    "process_std": 0.0001,
}
LINEAR: dict[str, Any] = {
    "kind": "linear",
    "states": ["position", "speed"],
    "channels": ["distance"],
    "transition": [[1, 1], [0, 1]],
    "observation": [[1, 0]],
    "process_std": [0, 0.1],
    "measurement_std": 2,
}


class Level(Preset):
    """A quantity that wanders: a random walk for each channel, named as the channel."""

    model_config = ConfigDict(json_schema_extra={"examples": [LEVEL]})

    kind: Literal["level"] = Field(description="The kind of model.")

    def names(self) -> Names:
        return Names(tuple(self.channels), tuple(self.channels), ())


class Trend(Preset):
    """A quantity with a rate that wanders: states `<channel>` and `<channel>_rate`."""

    model_config = ConfigDict(json_schema_extra={"examples": [TREND]})

    kind: Literal["trend"] = Field(description="The kind of model.")

    def names(self) -> Names:
        states = tuple(name + end for name in self.channels for end in ("", "_rate"))
        return Names(states, tuple(self.channels), ())


class Linear(GaussianSpec):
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
        if self.transition is not None and self.derivative is None:
            return "transition", self.transition
        if self.derivative is not None and self.transition is None:
            return "derivative", self.derivative
        raise Invalid("Give one of transition (for steps) and derivative (for continuous time).")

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

    def build(self) -> Filter:
        states, channels, inputs = self.names()
        if self.discrete and self.time_unit is not None:
            raise Invalid("time_unit is for continuous models. With transition, use step.")
        if self.discrete and self.step_length > _LONGEST_STEP:
            raise Invalid("A discrete step can be at most 500d. Leave it out to take a step a row.")
        n, by_state = len(states), f"for each state ({listed(states)})"
        control = np.zeros((n, 0))
        if self.control is not None:
            meaning = f"a row {by_state}, and a column for each input"
            control = arrays.matrix("control", self.control, (n, len(inputs)), meaning)
        meaning = f"a row for each channel, and a column {by_state}"
        model = LinearModel(
            arrays.matrix(*self._dynamics(), (n, n), f"a row and a column {by_state}"),
            control,
            arrays.matrix("observation", self.observation, (len(channels), n), meaning),
            arrays.noise("process", self.process_std, self.process_cov, states),
            arrays.noise("measurement", self.measurement_std, self.measurement_cov, channels),
            *arrays.prior(self.prior, states),
            None if self.discrete else self.unit_length,
            self.outlier_z,
        )
        return LinearFilter(model)


KINDS: dict[str, type[Spec]] = {"level": Level, "trend": Trend, "linear": Linear}


def parse_spec(document: Any) -> Spec:
    if not isinstance(document, dict) or "kind" not in document:
        raise Invalid(f"A model is a JSON object with a kind, one of {listed(KINDS)}.")
    if not isinstance(kind := document["kind"], str) or kind not in KINDS:
        advice = suggestion(str(kind), KINDS)
        raise Invalid(f"kind is {shown(kind)}, but must be one of {listed(KINDS)}.{advice}")
    try:
        return KINDS[kind].model_validate(document)
    except ValidationError as error:
        raise explained(error.errors(), "model") from None
