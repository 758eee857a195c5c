"""The kind `switching`: several models, and the chances of moving between them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal, Self, cast, get_args

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from estimators.filters.linear_model import Labels
from estimators.filters.protocol import Filter
from estimators.filters.switching.bank import Gaussian
from estimators.filters.switching.filter import SwitchingFilter, SwitchingModel
from service.errors import Invalid, listed, shown
from service.readings import SECOND
from service.schemas.equations import ends
from service.schemas.gaussian import GaussianSpec
from service.schemas.labels import Chances, chances, distribution
from service.schemas.linear import Linear
from service.schemas.nonlinear import Nonlinear
from service.schemas.presets import Level, Trend
from service.schemas.spec import Names, Remedies, Spec, check_count, class_columns, length_of
from service.schemas.values import Column, Vector, check_distinct
from service.settings import Settings

_SENSOR = {"channels": ["position"], "measurement_std": 1}
SWITCHING: dict[str, Any] = {
    "kind": "switching",
    "modes": {
        "parked": {"kind": "level", **_SENSOR, "process_std": 0.01},
        "moving": {"kind": "trend", **_SENSOR, "process_std": 0.5},
    },
    "transition": {
        "parked": {"parked": 0.98, "moving": 0.02},
        "moving": {"parked": 0.05, "moving": 0.95},
    },
}
REMEDIES = Remedies(
    spread="Change the modes' measurement_std and process_std. To find them, run each mode as a "
    "model of its own, with no noise given, on readings from that mode.",
    bias="Add a mode that moves as the quantity does, such as a trend.",
    pattern="Add a mode for what is missing, or make switches likelier in transition.",
    jumps="Add a mode with a process_std as large as the jumps.",
    spikes="Or add a mode with a measurement_std as large as the spikes.",
    horizon="Check that transition gives how long each mode lasts.",
)

_Kinds = Level | Trend | Linear | Nonlinear
_KINDS = [get_args(spec.model_fields["kind"].annotation)[0] for spec in get_args(_Kinds)]
_SHARED = "applies to all the modes. Give it beside modes"
_REFUSED = {
    "seasons": "cannot be part of a mode. Spell the cycle out in a linear mode",
    "hold": "cannot be part of a mode, since a repeated reading would count as evidence for it",
    "range": _SHARED,
    "retain": _SHARED,
    "outlier_z": _SHARED,
}


def _fit_for_a_mode(given: Any) -> Any:
    if not isinstance(given, dict) or given.get("kind") not in _KINDS:
        found = (
            f", not {shown(given['kind'])}" if isinstance(given, dict) and "kind" in given else ""
        )
        raise ValueError(f"a mode is a model whose kind is one of {listed(_KINDS)}{found}")
    for key, reason in _REFUSED.items():
        if given.get(key):
            raise ValueError(f"{key} {reason}")
    if given.get("method") == "particle":
        raise ValueError("a mode's method is ukf or ekf")
    if given.get("outliers") == "reject":
        raise ValueError(
            "a mode cannot reject outliers, since a surprise is what shows a switch. Give a range, "
            "or add a mode with a large measurement_std"
        )
    return given


Mode = Annotated[_Kinds, Field(discriminator="kind"), BeforeValidator(_fit_for_a_mode)]


@contextmanager
def _in_mode(name: str) -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        raise Invalid(f"In the mode {shown(name)}: {error}") from None


class Switching(Spec):
    """A system that switches between models. Gives an estimate, and each mode's probability."""

    model_config = ConfigDict(json_schema_extra={"examples": [SWITCHING]})
    rehearsals = (SWITCHING,)

    kind: Literal["switching"] = Field(description="The kind of model.")
    modes: dict[Column, Mode] = Field(
        min_length=1,
        description="Models by name, with their noise given. They have the same channels and "
        "inputs, and their states are matched by name.",
    )
    transition: Chances = Field(
        description="The chance of going from each mode to each in one step, or one `time_unit`. "
        "A matrix or an object by name, with the mode that is left first. Each row adds to 1."
    )
    prior: Vector | None = Field(
        None, description="Each mode's probability at the start. Left out, they are equal."
    )

    @model_validator(mode="after")
    def _one_clock(self) -> Self:
        """What all the modes say of time holds for the model, which is still shown as given."""
        for key, default in (("step", 0), ("time_unit", SECOND)):
            own = getattr(self, key)
            given = [getattr(mode, key) or own for mode in self.modes.values()]
            if len({length_of(value) or default for value in (own or given[0], *given)}) > 1:
                raise ValueError(f"the modes must share one {key}. Give it once, beside modes")
            self.__dict__[key] = own or given[0]
        return self

    @property
    def discrete(self) -> bool:
        return next(iter(self.modes.values())).discrete

    @property
    def smooths(self) -> bool:
        return False

    def _members(self) -> dict[str, GaussianSpec]:
        """The modes as they are run."""
        shared = {"step": self.step, "time_unit": self.time_unit, "outliers": "keep"}
        return {name: mode.model_copy(update=shared) for name, mode in self.modes.items()}

    def _names_by_mode(self) -> dict[str, Names]:
        found = {}
        for name, mode in self.modes.items():
            with _in_mode(name):
                found[name] = mode.names()
        return found

    def names(self) -> Names:
        own, modes = list(self._names_by_mode().values()), tuple(self.modes)
        states = tuple(dict.fromkeys(state for names in own for state in names.states))
        bounded = all(names.intervals for names in own)
        return Names(
            states,
            own[0].channels,
            own[0].inputs,
            class_columns(modes),
            classes=modes,
            intervals=bounded,
        )

    def meaning(self) -> dict[str, Any]:
        # The modes' order gives a matrix its meaning.
        modes = [(name, mode.meaning()) for name, mode in self._members().items()]
        return super().meaning() | {"modes": modes}

    def check(self, settings: Settings) -> None:
        beyond = settings.beyond("max_states")
        check_count(len(self.modes), "modes", settings)
        by_mode = self._names_by_mode()
        if (count := sum(len(names.states) for names in by_mode.values())) > settings.max_states:
            raise Invalid(f"The modes have {count:,} states between them, {beyond}.")
        super().check(settings)
        first = next(iter(by_mode))
        for name, mode in self._members().items():
            with _in_mode(name):
                for what in ("channels", "inputs"):
                    ours, theirs = getattr(by_mode[name], what), getattr(by_mode[first], what)
                    if ours != theirs:
                        raise Invalid(
                            f"Its {what} are {listed(ours)}, but those of {shown(first)} are "
                            f"{listed(theirs)}. Give every mode the same, in the same order."
                        )
                if getattr(mode, "bounds", {}) != getattr(self.modes[first], "bounds", {}):
                    raise Invalid(
                        f"Its bounds are not those of {shown(first)}. Give every mode the same."
                    )
                if mode.discrete != self.discrete:
                    raise Invalid(
                        f"It does not count time as {shown(first)} does. Make every mode discrete "
                        "(transition), or every one continuous (level, trend or derivative)."
                    )
                check_distinct(by_mode[name].states, "Rename the state.")
                if mode.learners():
                    raise Invalid(
                        "Give measurement_std and process_std in full, since a mode's noise is not "
                        "learned. To find them, send the mode alone to /v1/filter with readings "
                        "from that mode, and paste in what it answers under learned."
                    )
                mode.check(settings)

    def core(self) -> Filter:
        names, modes, first = self.names(), {}, next(iter(self.modes.values()))
        for name, mode in self._members().items():
            with _in_mode(name):
                modes[name] = cast(Gaussian, mode.unheld()), mode.names().states
        angles = frozenset[str]().union(*(mode.wrapping() for mode in self.modes.values()))
        model = SwitchingModel(
            modes,
            Labels(names.states, names.channels, names.inputs),
            chances("transition", self.transition, names.classes, names.classes),
            distribution("prior", self.prior, names.classes),
            (length_of(self.step) or SECOND) if self.discrete else self.unit_length,
            self.discrete,
            self.outlier_z,
            np.array([name in angles for name in names.states + names.channels]),
            ends(cast(Nonlinear, first).bounds, names.states) if names.intervals else None,
        )
        return SwitchingFilter(model)

    def remedies(self) -> Remedies:
        return REMEDIES

    def peers(self, channel: str) -> list[str]:
        first, *others = (mode.peers(channel) for mode in self.modes.values())
        return [name for name in first if all(name in own for own in others)]

    def unobservable(self) -> list[str]:
        modes = self._members().values()
        seen = set().union(*(set(mode.names().states) - set(mode.unobservable()) for mode in modes))
        return [name for name in self.names().states if name not in seen]
