"""A formula of columns and parameters, with its exact derivatives by the parameters."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from estimators.arrays import Flags, Floats
from estimators.formulas.graph import CURVED, Graph
from estimators.formulas.interpreter import Program, evaluate
from estimators.formulas.tape import Op, Tape

_CORNERS = {Op.ABS, Op.MIN, Op.MAX, Op.WHERE, Op.LESS, Op.LESS_EQUAL, Op.SIGN}


class Parameters(NamedTuple):
    """Those that are free to move. An end with no bound is infinite."""

    names: tuple[str, ...]
    start: Floats
    low: Floats
    high: Floats

    @property
    def bounded(self) -> Flags:
        return np.isfinite(self.low) | np.isfinite(self.high)

    def inside(self, point: Floats) -> Floats:
        return np.minimum(np.maximum(point, self.low), self.high)

    def sizes(self, point: Floats) -> Floats:
        """What counts as a large change in each, even where it is near zero."""
        return np.maximum(abs(point), np.where(self.start == 0, 1.0, abs(self.start)))


class Formula(NamedTuple):
    """A *point* is a value for each parameter."""

    columns: tuple[str, ...]
    plain: Program
    sloped: Program
    linear: Flags  # parameters in which it is linear, all at once
    cornered: bool  # whether its slope may change abruptly
    waves: bool  # whether it has a sine, cosine or tangent

    @staticmethod
    def of(
        tape: Tape, columns: Sequence[str], parameters: Sequence[str], fixed: Mapping[str, float]
    ) -> Formula:
        names = {name: node for node, name in enumerate([*columns, *parameters])}
        graph, nodes = Graph(len(names)), [names[name] for name in parameters]
        value = graph.add(tape, names | {name: graph.constant(at) for name, at in fixed.items()})
        slopes = [graph.tangents([value], {node: graph.constant(1)})[0] for node in nodes]
        linear: list[int] = []
        for node in nodes:
            if graph.degree([value], [*linear, node]) != CURVED:
                linear.append(node)
        steps = {graph.made_of(node)[0] for node in graph.behind([value])}
        return Formula(
            tuple(columns),
            graph.program([value]),
            graph.program([*slopes, value]),
            np.array([node in linear for node in nodes], np.bool_),
            not steps.isdisjoint(_CORNERS),
            not steps.isdisjoint((Op.SIN, Op.COS, Op.TAN)),
        )

    def values(self, point: Floats, x: Floats) -> Floats:
        return _run(self.plain, point, x)[:, 0]

    def slopes(self, point: Floats, x: Floats) -> Floats:
        """By row: the derivative by each parameter, and then the value."""
        found = _run(self.sloped, point, x)
        if math.isnan(np.vdot(found, found)):
            # Where there is a value, this is zero times infinity: the flat tail of 1/(1 + exp(x)).
            np.nan_to_num(found[:, :-1], copy=False, posinf=math.inf, neginf=-math.inf)
        return found


def _run(program: Program, point: Floats, x: Floats) -> Floats:
    # Variables beyond the columns of x keep what their registers start with.
    start, first = program.start.copy(), x.shape[1]
    start[first : first + len(point)] = point
    return evaluate(Program(program.code, start, program.outputs, program.tables), x)
