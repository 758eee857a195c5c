"""Conditions on states, rewritten in terms of the few weighted sums that they depend on.

`a - b > 2` and `abs(b - a) < 1` both depend on the *line* a − b alone. A line's largest weight is
one. A *label* is the place of the first condition that holds, or their count if none does. Where
a condition with no value comes first, the label is its place plus one more than their count.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from estimators.arrays import Floats, Ints
from estimators.formulas.graph import Graph
from estimators.formulas.interpreter import Program, evaluate
from estimators.formulas.tape import UNUSED, Op, Tape

_COMPARISONS = (Op.LESS, Op.LESS_EQUAL, Op.GREATER, Op.GREATER_EQUAL, Op.EQUAL, Op.NOT_EQUAL)
# A node of a graph; or else a weight for each state, and then a constant.
_Value = int | Floats


def is_condition(tape: Tape, truths: Sequence[str]) -> bool:
    """Whether a formula is true or false, as the names in `truths` are."""
    found: list[bool] = []
    for op, (a, b, c) in zip(tape.ops.tolist(), tape.operands.tolist(), strict=True):
        if op == Op.VARIABLE:
            found.append(tape.names[a] in truths)
        elif op in (Op.AND, Op.OR, Op.NOT, Op.WHERE):
            found.append(all(found[i] for i in (a, b, c) if i != UNUSED))
        else:
            found.append(op in _COMPARISONS)
    return found[-1]


def _number(value: _Value) -> float | None:
    return None if isinstance(value, int) or value[:-1].any() else value.item(-1)


def _sum_of(op: Op, terms: list[Floats]) -> Floats | None:
    """The result of a step on weighted sums, if it is one too."""
    first, last = _number(terms[0]), _number(terms[-1])
    if op == Op.NEGATE:
        return -terms[0]
    if op in (Op.ADD, Op.SUBTRACT):
        return terms[0] + terms[1] if op == Op.ADD else terms[0] - terms[1]
    if op == Op.MULTIPLY and first is not None:
        return terms[1] * first
    if op in (Op.MULTIPLY, Op.DIVIDE) and last is not None:
        return terms[0] * last if op == Op.MULTIPLY else terms[0] / last
    return None


class _Folder:
    """Keeps values as weighted sums for as long as they are, and writes all logic as `where`.

    So `x > 0 and log(x) > 1` has a value everywhere, and what a constant rules out is dropped.
    """

    def __init__(self, states: Sequence[str], constants: Mapping[str, float], room: int) -> None:
        self.graph, self.lines = Graph(room), list[Floats]()
        self._places: dict[tuple[str, ...], int] = {}
        self._size = len(states) + 1
        self._names = {name: self.constant(value) for name, value in constants.items()}
        self._names |= dict(zip(states, np.eye(len(states), self._size), strict=True))

    def constant(self, number: float) -> Floats:
        value = np.zeros(self._size)
        value[-1] = number
        return value

    def node(self, value: _Value) -> int:
        graph = self.graph
        if isinstance(value, int):
            return value
        if (number := _number(value)) is not None:
            return graph.constant(number)
        line = value[:-1] / (scale := value.item(abs(value[:-1]).argmax())) + 0.0
        # Weights that differ only by rounding make one line.
        key = tuple(f"{place} {line[place]:.13e}" for place in np.flatnonzero(line))
        if (place := self._places.setdefault(key, len(self.lines))) == len(self.lines):
            self.lines.append(line)
        scaled = graph.step(Op.MULTIPLY, place, graph.constant(scale))
        return graph.step(Op.ADD, scaled, graph.constant(value.item(-1)))

    def _where(self, test: _Value, then: _Value, otherwise: _Value) -> _Value:
        if (number := _number(test)) is not None:
            return test if math.isnan(number) else then if number else otherwise
        if _number(then) is not None and _number(then) == _number(otherwise):
            return then
        return self.graph.step(Op.WHERE, *map(self.node, (test, then, otherwise)))

    def _step(self, op: Op, values: list[_Value]) -> _Value:
        no, yes, (first, *rest) = self.constant(0), self.constant(1), values
        logic = {Op.AND: (*rest, no), Op.OR: (yes, *rest), Op.NOT: (no, yes), Op.WHERE: rest}
        if op in logic:
            return self._where(first, *logic[op])
        if None not in (numbers := [_number(value) for value in values]):
            graph = Graph(len(numbers))
            program = graph.program([graph.step(op, *range(len(numbers)))])
            return self.constant(evaluate(program, np.array([numbers])).item())
        if len(terms := [value for value in values if not isinstance(value, int)]) == len(values):
            found = _sum_of(Op.SUBTRACT if op in _COMPARISONS else op, terms)
            if found is not None and np.isfinite(found).all():
                if op not in _COMPARISONS:
                    return found
                if _number(found) is not None:
                    return self._step(op, [found, no])
                values = [found, no]
        return self.graph.step(op, *map(self.node, values))

    def add(self, tape: Tape) -> int:
        values: list[_Value] = []
        for op, operands in zip(tape.ops.tolist(), tape.operands.tolist(), strict=True):
            if op == Op.CONSTANT:
                values.append(self.constant(tape.constants[operands[0]]))
            elif op == Op.VARIABLE:
                values.append(self._names[tape.names[operands[0]]])
            else:
                values.append(self._step(Op(op), [values[i] for i in operands if i != UNUSED]))
        return self.node(values[-1])


class Conditions:
    """`constants` gives the value of each name that is no state. Threads may share one."""

    @np.errstate(all="ignore")
    def __init__(
        self, tapes: Sequence[Tape], states: Sequence[str], constants: Mapping[str, float]
    ) -> None:
        folder = _Folder(states, constants, room := 3 * sum(len(tape.ops) for tape in tapes))
        loose, roots = folder.graph, list[int]()
        for tape in tapes:
            settled = roots and loose.value_of(roots[-1])
            roots.append(roots[-1] if settled else folder.add(tape))
        used = [node for node in loose.behind(roots) if node < room]
        self.lines: Floats = np.reshape([folder.lines[k] for k in used], (len(used), len(states)))
        self.used = np.asarray(self.lines.any(axis=0), np.bool_)  # by state
        self.graph = Graph(len(used))
        self.roots = self.graph.copied(loose, roots, {node: k for k, node in enumerate(used)})
        self.roots.append(self.graph.constant(1))
        self._program = self.graph.program(self.roots)
        self.label_count = 2 * len(self.roots)
        # The comparisons and the logic between them, from the conditions down.
        logic, pending = set(), list(self.roots)
        while pending:
            op, operands = self.graph.made_of(node := pending.pop())
            pending += operands if op == Op.WHERE and node not in logic else ()
            logic.add(node)
        self._logic = sorted(logic)
        self.tests = [node for node in self._logic if self.graph.made_of(node)[0] in _COMPARISONS]

    @property
    def possible(self) -> list[int]:
        """The labels that no constant rules out, but for those of conditions with no value."""
        values = [self.graph.value_of(root) for root in self.roots]
        last = next(place for place, value in enumerate(values) if value)
        return [place for place in range(last + 1) if values[place] != 0]

    def labels(self, values: Floats) -> Ints:
        """By row of the lines' values."""
        truths = evaluate(self._program, values)
        first = (truths != 0).argmax(axis=1)
        return np.asarray(first + len(self.roots) * np.isnan(truths[np.arange(len(first)), first]))

    def excerpt(self, nodes: Sequence[int]) -> tuple[Graph, list[int]]:
        """These nodes, in a graph that may be added to."""
        graph, lines = Graph(len(self.lines)), range(len(self.lines))
        return graph, graph.copied(self.graph, nodes, dict(zip(lines, lines, strict=True)))

    @cached_property
    def _leads(self) -> Program:
        graph, tests = self.excerpt(self.tests)
        return graph.program([graph.step(Op.SUBTRACT, *graph.made_of(t)[1][::-1]) for t in tests])

    def leads(self, values: Floats) -> Floats:
        """By row and test, how far its greater side is over its lesser."""
        return evaluate(self._leads, values)

    def margins(self, leads: Floats, label: int) -> Floats:
        """By row, how far inside a label it is, or how far short (Fainekos and Pappas, 2009)."""
        found = dict(zip(self.tests, leads.T, strict=True))
        for node in self._logic:
            op, operands = self.graph.made_of(node)
            if op == Op.CONSTANT:
                found[node] = np.full(len(leads), np.inf if self.graph.value_of(node) else -np.inf)
            elif op == Op.WHERE:
                test, then, otherwise = (found[operand] for operand in operands)
                # A branch with no value says nothing of the way to it.
                found[node] = np.maximum(np.fmin(test, then), np.fmin(-test, otherwise))
            elif op in (Op.EQUAL, Op.NOT_EQUAL):
                found[node] = abs(found[node]) * (-1 if op == Op.EQUAL else 1)
        earlier = (-found[root] for root in self.roots[:label])
        return np.asarray(np.fmin.reduce([found[self.roots[label]], *earlier]))
