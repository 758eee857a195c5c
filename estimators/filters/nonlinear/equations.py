"""A model written as formulas."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estimators.arrays import Flags, Floats
from estimators.filters.protocol import DivergedError, OverdueError, RowError
from estimators.formulas.graph import Graph
from estimators.formulas.syntax import quoted
from estimators.formulas.tape import Op, Tape

# Why a kernel stopped. It leaves this in a fault, with the row and the state or channel.
DYNAMICS, OBSERVATION, LIKELIHOOD, RUNAWAY, DIVERGED, OVERDUE, EXACT = range(1, 8)
# A state past this size has diverged: its square would soon overflow.
VAST = 1e150


class Formula(NamedTuple):
    key: str  # where the model has it
    text: str
    tape: Tape

    def __str__(self) -> str:
        return f"the formula {self.key}, {quoted(self.text)},"


@dataclass(frozen=True, eq=False)
class Equations:
    """x' = f(x, q), or dx/dt = f(x, q) with q white; y = h(x, r). Additive noise comes on top."""

    states: tuple[str, ...]
    channels: tuple[str, ...]
    inputs: tuple[str, ...]
    noises: tuple[str, ...]
    dynamics: tuple[Formula, ...]
    observation: Mapping[str, Formula]
    likelihoods: Mapping[str, Formula]
    constants: Mapping[str, float]
    tables: tuple[Floats, ...]
    angles: frozenset[str]
    bounds: Floats  # a row of lows and one of highs
    discrete: bool
    unit: int  # nanoseconds in one of `t` and `dt`
    step: int  # nanoseconds in a step that no row times

    @property
    def shared(self) -> int:
        """How many variables every program starts with: the states, the inputs, t and dt."""
        return len(self.states) + len(self.inputs) + 2

    def graph(self, more: int = 0, noises: Sequence[str] = ()) -> tuple[Graph, dict[str, int]]:
        """A graph and the node of each name.

        The shared variables come first, then these noises, then `more`. Other noises stand at zero.
        """
        variables = (*self.states, *self.inputs, "t", "dt", *noises)
        graph = Graph(len(variables) + more, self.tables)
        numbers = {**dict.fromkeys(self.noises, 0.0), **self.constants}
        names = {name: graph.constant(value) for name, value in numbers.items()}
        return graph, names | {name: k for k, name in enumerate(variables)}

    def noises_in(self, formulas: Iterable[Formula]) -> list[str]:
        used = {name for formula in formulas for name in formula.tape.names}
        return [name for name in self.noises if name in used]

    def reads(self, formulas: Iterable[Formula]) -> Flags:
        """By formula and state."""
        used = [set(formula.tape.names) for formula in formulas]
        found = [[state in names for state in self.states] for names in used]
        return np.array(found, np.bool_).reshape(-1, len(self.states))

    def upstream(self, formulas: Iterable[Formula]) -> Flags:
        """The states that bear on these formulas, now or later."""
        found, links = self.reads(formulas).any(axis=0), self.reads(self.dynamics)
        new = found
        while (new := links[new].any(axis=0) & ~found).any():
            found |= new
        return np.asarray(found)

    def plain(self, channel: str) -> str | None:
        """The state that a channel reads as it is, if there is one."""
        text = self.observation[channel].text.strip() if channel in self.observation else None
        return text if text in self.states else None

    @cached_property
    def timed(self) -> bool:
        return any("t" in formula.tape.names for formula in self.dynamics)

    @cached_property
    def cornered(self) -> bool:
        """Whether the dynamics may change abruptly with the states."""
        tests = (((f.tape.ops >= Op.LESS) & (f.tape.ops <= Op.SIGN)).any() for f in self.dynamics)
        return bool(any(tests) or np.isfinite(self.bounds).any())

    @cached_property
    def turning(self) -> Flags:
        """The states that wrap."""
        return np.array([name in self.angles for name in self.states])

    @cached_property
    def turning_channels(self) -> Flags:
        return np.array([bool({c, self.plain(c)} & self.angles) for c in self.channels])

    def refusal(self, fault: Sequence[int], time: int, mean: Floats) -> Exception:
        """What a kernel's fault means, given where the estimate stood."""
        kind, place = fault[0], fault[2]
        if kind in (OVERDUE, DIVERGED):
            return OverdueError() if kind == OVERDUE else DivergedError(time)
        if kind == EXACT:
            channel = quoted(self.channels[place])
            return RowError(
                time, f"no particle can match the exact reading of {channel}. Give it some noise"
            )
        if kind in (DYNAMICS, RUNAWAY):
            formula = self.dynamics[place]
        else:
            formulas = self.observation if kind == OBSERVATION else self.likelihoods
            formula = formulas.get(self.channels[place]) or self.observation[self.channels[place]]
        named = zip(self.states, mean.tolist(), strict=True)
        values = [f"{name} = {value:.6g}" for name, value in named if name in formula.tape.names]
        near = f" near {', '.join(values[:8])}" if values else ""
        if kind == RUNAWAY:
            return RowError(
                time, f"{formula} diverges{near}. Check its signs and its units of time"
            )
        return RowError(
            time,
            f"{formula} has no finite value or slope{near}. Check the row's inputs and the prior, "
            "or keep the formula in its domain with bounds, max() or where()",
        )
