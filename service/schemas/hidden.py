"""Hidden Markov models: a thing that is in one of a few states, which sensors only hint at."""

from typing import Any, Literal

import numpy as np
from pydantic import ConfigDict, Field

from estimators.arrays import Floats
from estimators.filters.hidden.emissions import Emissions, Sensor
from estimators.filters.hidden.filter import HiddenMarkov
from estimators.filters.protocol import Filter
from service.errors import Invalid, listed, shown
from service.schemas import arrays
from service.schemas.labels import Chances, Labels, chances, choice, distribution
from service.schemas.spec import LIKELIEST, Names, Remedies, Spec, check_count, class_columns
from service.schemas.values import Column, Columns, Strict, Vector, check_column
from service.settings import Settings
from service.tables.labels import Choice

_VIBRATION: dict[str, Any] = {"mean": {"healthy": 1, "worn": 3}, "std": 0.8}
HMM: dict[str, Any] = {
    "kind": "hmm",
    "states": ["healthy", "worn"],
    "transition": {
        "healthy": {"healthy": 0.95, "worn": 0.05},
        "worn": {"healthy": 0.1, "worn": 0.9},
    },
    "emissions": {"vibration": _VIBRATION, "faults": {"rate": {"healthy": 0.2, "worn": 2}}},
}
_REMEDIES = Remedies(
    spread="Compare its emission with the readings in each state, or add a state.",
    bias="Correct its emission, or add a state for what it is reading now.",
    pattern="Make states last longer or shorter in transition, or add a state.",
    jumps="Add a state for the level that it jumps to.",
    spikes="If they are real, add a state for them.",
)


class Emission(Strict):
    """What a column reads in each state: `mean` and `std`, or `rate`, or `probabilities`."""

    model_config = ConfigDict(json_schema_extra={"examples": [_VIBRATION]})

    mean: Vector | None = Field(None, description="Gaussian: the typical reading, by state.")
    std: Vector | None = Field(None, description="Gaussian: the readings' scatter, by state.")
    rate: Vector | None = Field(None, description="Poisson: the average count in a row, by state.")
    probabilities: Chances | None = Field(
        None, description="Categorical: by state, then by label. A label left out has none."
    )
    labels: Labels | None = Field(
        None, description="What the column can hold. Needed if `probabilities` has lists."
    )

    def named_labels(self) -> list[Any]:
        rows = self.probabilities.values() if isinstance(self.probabilities, dict) else ()
        named = (label for row in rows if isinstance(row, dict) for label in row)
        return self.labels or list(dict.fromkeys(named))

    def choice(self, column: str) -> Choice | None:
        """Its labels, if it is categorical."""
        keys = [key for key, value in self if value is not None]
        if keys in (["mean", "std"], ["rate"]):
            return None
        if keys not in (["probabilities"], ["probabilities", "labels"]):
            raise Invalid(
                f"The emission of {shown(column)} has {listed(keys)}. Give mean and std for a "
                "measurement, rate for a count, or probabilities for labels."
            )
        try:
            labels = self.labels or [check_column(label) for label in self.named_labels()]
        except ValueError as error:
            raise Invalid(f"In the emission of {shown(column)}, the label {error}.") from None
        if len(labels) < 2:
            raise Invalid(f"The emission of {shown(column)} needs labels: a list of two or more.")
        return choice(column, labels)

    def sensor(self, column: str, states: list[str]) -> Sensor:
        def by_state(key: str, given: Vector | None, least: float, wanted: str) -> Floats:
            key = f"emissions.{column}.{key}"
            found = arrays.vector(key, {} if given is None else given, states)
            if wrong := [s for s, value in zip(states, found, strict=True) if not value >= least]:
                raise Invalid(f"{key} needs {wanted} for {listed(wrong)}.")
            return found

        if (own := self.choice(column)) is not None:
            given = _respelled(self.probabilities or {}, own)
            key = f"emissions.{column}.probabilities"
            return Sensor.categorical(chances(key, given, states, own.labels))
        if self.rate is not None:
            return Sensor.poisson(by_state("rate", self.rate, 0, "a number from zero up"))
        means = by_state("mean", self.mean, -np.inf, "a number")
        return Sensor.gaussian(means, by_state("std", self.std, 1e-150, "a number above zero"))


def _respelled(given: Chances, own: Choice) -> Chances:
    """Keys are text, so "1.0" and "on" may stand for the labels 1 and true."""

    def label(key: str) -> str:
        return own.labels[place] if (place := own.place(key)) >= 0 else key

    if isinstance(given, list):
        return given
    return {
        state: {label(key): p for key, p in row.items()} if isinstance(row, dict) else row
        for state, row in given.items()
    }


class Hmm(Spec):
    """A hidden Markov model. It takes one step for each distinct time, or each `step`."""

    model_config = ConfigDict(json_schema_extra={"examples": [HMM]})
    may_rest = True
    rehearsals = ({**HMM, "step": "500ms"},)

    kind: Literal["hmm"] = Field(description="The kind of model.")
    states: Columns = Field(description="Names of the hidden states.")
    transition: Chances = Field(
        description="The probability of each move in one step: by the state moved from, then by "
        "the state moved to. Each from-state's add up to 1."
    )
    emissions: dict[Column, Emission] = Field(
        min_length=1, description="By column, what it reads in each state."
    )
    prior: Vector | None = Field(
        None, description="Each state's probability one step before the first row. Default equal."
    )

    @property
    def discrete(self) -> bool:
        return True

    def meaning(self) -> dict[str, Any]:
        return super().meaning() | {"channels": self.names().channels}

    def check(self, settings: Settings) -> None:
        if self.time_unit is not None:
            raise Invalid("time_unit is for continuous models. For an hmm, use step.")
        check_count(len(self.states), "states", settings)
        count = sum(len(emission.named_labels()) or 1 for emission in self.emissions.values())
        check_count(count, "channels and labels", settings)
        super().check(settings)

    def names(self) -> Names:
        choices = {column: emission.choice(column) for column, emission in self.emissions.items()}
        channels = (own.channels if own else (column,) for column, own in choices.items())
        return Names(
            (),
            sum(channels, ()),
            extras=(*class_columns(tuple(self.states)), LIKELIEST),
            classes=tuple(self.states),
            choices=tuple(filter(None, choices.values())),
            without_std=frozenset(
                channel
                for column, own in choices.items()
                if self.emissions[column].std is None
                for channel in (own.channels if own else (column,))
            ),
        )

    def core(self) -> Filter:
        states = self.states
        prior = distribution("prior", self.prior, states)
        transition = chances("transition", self.transition, states, states)
        sensors = [emission.sensor(column, states) for column, emission in self.emissions.items()]
        return HiddenMarkov(tuple(states), transition, prior, Emissions.of(sensors, self.outlier_z))

    def remedies(self) -> Remedies:
        return _REMEDIES
