"""The keys that spell out a model as formulas, and reading them."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Annotated

import numpy as np
from pydantic import Field

from estimators.arrays import Floats
from estimators.filters.nonlinear.equations import Equations, Formula
from estimators.formulas.graph import CURVED
from estimators.formulas.parse import FUNCTIONS, parse
from estimators.formulas.tape import Tape
from service.errors import Invalid, listed, sentence, shown
from service.schemas import arrays
from service.schemas.noises import Lookup, RandomVariable
from service.schemas.spec import Range, one_dynamics, spans
from service.schemas.values import Column, Columns, Number, Strict, check_column, must_be

Formulas = dict[Column, Annotated[str | Number, must_be("a formula, such as 'x + v*dt'")]]
_RESERVED = ("t", "dt", "pi", "and", "or", "not", "True", "False")


def tape_of_columns(place: str, text: str) -> Tape:
    """For a formula in which any name may be a column's. `place` opens a sentence about it."""
    try:
        tape = parse(text)
        for name in tape.names:
            check_column(name)
    except ValueError as error:
        raise Invalid(f"{place} is not a formula: {sentence(error)}") from None
    return tape


def ends(bounds: dict[str, Range], states: tuple[str, ...]) -> Floats:
    """A row of lows and one of highs, infinite where there is no bound."""
    found = spans("bounds", bounds, states)
    found = np.full((2, len(states)), np.nan) if found is None else found
    return np.ascontiguousarray(np.where(np.isnan(found), [[-np.inf], [np.inf]], found))


class EquationKeys(Strict):
    """A model's physics."""

    states: Columns = Field(description="Names of what is estimated.")
    transition: Formulas | None = Field(None, description="By state, its value after a step.")
    derivative: Formulas | None = Field(None, description="Or by state, its rate of change.")
    observation: Formulas = Field({}, description="By channel, what the sensor would read.")
    log_likelihood: Formulas = Field(
        {},
        description="For the particle method: by channel, log p(reading | states). The channel's "
        "name stands for the reading.",
    )
    channels: Columns | None = Field(
        None, description="The channels' order. Default that of their formulas."
    )
    inputs: list[Column] = Field([], description="Known columns that formulas use.")
    constants: dict[Column, Number] = Field({}, description="Numbers that formulas use by name.")
    tables: dict[Column, Lookup] = Field({}, description="Functions that formulas call by name.")
    noises: dict[Column, RandomVariable] = Field(
        {},
        description="Random variables that formulas use by name: drawn once a step or reading, or "
        "white noise in a `derivative`.",
    )
    angles: list[Column] = Field([], description="The states and channels that wrap, in radians.")
    bounds: dict[Column, Range] = Field(
        {}, description="By state, [lowest, highest]. The estimate stays inside."
    )

    def sensed(self) -> tuple[str, ...]:
        found = tuple(self.observation | self.log_likelihood)
        if not found:
            raise Invalid('Give observation: a formula for each channel, such as {"y": "x^2"}.')
        if self.channels is not None and sorted(self.channels) != sorted(found):
            raise Invalid(
                f"channels must list those that have a formula, once each: {listed(found)}."
            )
        return tuple(self.channels or found)

    def dynamics(self) -> tuple[str, Formulas]:
        return one_dynamics(self.transition, self.derivative)

    def texts(self) -> Iterable[tuple[str, str]]:
        """Each formula, after its place in the model."""
        for key, formulas in (
            self.dynamics(),
            ("observation", self.observation),
            ("log_likelihood", self.log_likelihood),
        ):
            yield from ((f"{key}.{name}", str(text)) for name, text in formulas.items())

    def _check_names(self) -> None:
        names = [*self.states, *self.inputs, *self.constants, *self.noises, *self.tables]
        for name in names:
            if (
                not name.isidentifier()
                or name in _RESERVED
                or (name in self.tables and name in FUNCTIONS)
            ):
                raise Invalid(
                    f"A formula could not use the name {shown(name)}. Use letters, digits and _, "
                    "and not t, dt, pi or a function's name. ?rename= can map a column to it."
                )
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise Invalid(
                f"{listed(twice)} would mean two things in a formula. Use each name once."
            )
        if twice := [name for name in self.log_likelihood if name in names]:
            raise Invalid(
                f"In log_likelihood, {listed(twice)} stands for the reading, and cannot name "
                f"anything else. Rename one."
            )

    def _read(self, key: str, given: Formulas, known: Collection[str]) -> dict[str, Formula]:
        found = {}
        for name, text in given.items():
            own = [name, f"{name}_std"] if key == "log_likelihood" else []
            try:
                tape = parse(str(text), dict.fromkeys([*own, *known]), list(self.tables))
            except ValueError as error:
                raise Invalid(
                    f"In the formula {key}.{name}, {shown(text)}, {sentence(error)}"
                ) from None
            found[name] = Formula(f"{key}.{name}", str(text), tape)
        return found

    def equations(self, unit: int, step: int) -> Equations:
        self._check_names()
        states, channels, (key, given) = tuple(self.states), self.sensed(), self.dynamics()
        arrays.check_names(key, given, states)
        for name in set(states) - set(given):
            still = name if key == "transition" else "0"
            raise Invalid(
                f"{key} has no formula for {shown(name)}. For a state that only wanders, write "
                f"{shown(still)}."
            )
        arrays.check_names("angles", self.angles, states + channels)
        if both := [name for name in self.angles if name in self.bounds]:
            raise Invalid(f"{listed(both)} cannot both wrap and have bounds. Choose one.")
        known = [*states, *self.inputs, *self.constants, "t", "dt"]
        moving = self._read(key, given, [*known, *self.noises])
        equations = Equations(
            states,
            channels,
            tuple(self.inputs),
            tuple(self.noises),
            tuple(moving[name] for name in states),
            self._read("observation", self.observation, [*known, *self.noises]),
            self._read("log_likelihood", self.log_likelihood, known),
            self.constants,
            tuple(table.curve() for table in self.tables.values()),
            frozenset(self.angles),
            ends(self.bounds, states),
            key == "transition",
            unit,
            step,
        )
        self._check_noises(equations)
        return equations

    def _check_noises(self, equations: Equations) -> None:
        moving, sensing = (
            equations.noises_in(equations.dynamics),
            equations.noises_in(equations.observation.values()),
        )
        for name in self.noises:
            if (name in moving) == (name in sensing):
                raise Invalid(
                    f"The noise {shown(name)} must be used by the states' formulas or by the "
                    f"channels', and not by both."
                )
        if equations.discrete:
            return
        graph, names = equations.graph(noises=moving)
        varied = [names[name] for name in moving]
        for formula in equations.dynamics:
            odd = [
                name
                for name in equations.noises_in([formula])
                if self.noises[name].kind != "normal"
            ]
            if odd or graph.degree([graph.add(formula.tape, names)], varied) == CURVED:
                raise Invalid(
                    f"In {formula} a noise is white, so it must be normal, and only be scaled and "
                    "added. For a draw at each step, use transition."
                )
