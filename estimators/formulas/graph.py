"""Several formulas as one graph, with shared steps, derivatives and registers."""

import math
import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from estimators.arrays import Floats
from estimators.formulas.interpreter import Program
from estimators.formulas.parse import parse
from estimators.formulas.tape import UNUSED, Op, Tape

# The derivatives of y = op(a, b) by each operand. Steps that are absent here and from
# `Graph._tangent` are flat wherever they are continuous.
_PARTIALS = {
    op: [parse(text) for text in texts.split(";")]
    for op, texts in {
        Op.NEGATE: "-1",
        Op.ADD: "1; 1",
        Op.SUBTRACT: "1; -1",
        Op.MULTIPLY: "b; a",
        Op.DIVIDE: "1/b; -y*(1/b)",
        Op.MODULO: "1; (y - a)/b",
        Op.POWER: "where(b == 0, 0, b*a^(b - 1)); where(y == 0, 0, y*log(a))",
        Op.SIN: "cos(a)",
        Op.COS: "-sin(a)",
        Op.TAN: "1 + y*y",
        Op.ASIN: "1/sqrt((1 - a)*(1 + a))",
        Op.ACOS: "-1/sqrt((1 - a)*(1 + a))",
        Op.ATAN2: "b/(a*a + b*b); -a/(a*a + b*b)",
        Op.SINH: "cosh(a)",
        Op.COSH: "sinh(a)",
        Op.TANH: "1/cosh(a)^2",
        Op.EXP: "y",
        Op.LOG: "1/a",
        Op.LOG10: f"{1 / math.log(10)}/a",
        Op.SQRT: "0.5/y",
        Op.ABS: "sign(a)",
        Op.HYPOT: "where(y == 0, 0, a/y); where(y == 0, 0, b/y)",
    }.items()
}
_FOLDED: dict[Op, Callable[..., float]] = {
    Op.NEGATE: operator.neg,
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
}
_HIGHEST_PRODUCT = 8  # whole powers up to this are multiplied out
CONSTANT, AFFINE, CURVED = 0, 1, 2


class Graph:
    """Nodes are numbered as they are made, and the first ones are the variables."""

    def __init__(self, variables: int, tables: Sequence[Floats] = ()) -> None:
        self._variables, self._tables = variables, tables
        self._steps: list[tuple[Op, tuple[int, ...]]] = [(Op.VARIABLE, ())] * variables
        self._made: dict[object, int] = {}
        self._constants: dict[int, float] = {}
        self._partials: dict[tuple[int, int], int] = {}  # by node and place of the operand
        self._edges = np.cumsum([0, *map(len, tables)]).tolist()

    def _node(self, key: object, op: Op, operands: tuple[int, ...]) -> int:
        if key not in self._made:
            self._made[key] = len(self._steps)
            self._steps.append((op, operands))
        return self._made[key]

    def constant(self, value: float) -> int:
        node = self._node(float(value).hex(), Op.CONSTANT, ())
        self._constants[node] = float(value)
        return node

    def step(self, op: Op, *operands: int) -> int:
        known = [self._constants.get(node) for node in operands]
        if op in _FOLDED and None not in known:
            return self.constant(_FOLDED[op](*known))
        if op == Op.CLIP:
            return self.step(Op.MIN, self.step(Op.MAX, *operands[:2]), operands[2])
        if op == Op.ATAN:
            return self.step(Op.ATAN2, operands[0], self.constant(1))
        if op in (Op.GREATER, Op.GREATER_EQUAL):
            return self.step(Op.LESS if op == Op.GREATER else Op.LESS_EQUAL, *operands[::-1])
        if op == Op.POWER and (power := known[1] or 0) in range(1, _HIGHEST_PRODUCT + 1):
            if power == 1:
                return operands[0]
            half = self.step(op, operands[0], self.constant(power // 2))
            square = self.step(Op.MULTIPLY, half, half)
            return self.step(Op.MULTIPLY, square, operands[0]) if power % 2 else square
        return self._node((op, operands), op, operands)

    def add(self, tape: Tape, names: Mapping[str, int]) -> int:
        """The node of a formula's value, given the node that each of its names stands for."""
        nodes: list[int] = []
        for op, (a, b, c) in zip(tape.ops.tolist(), tape.operands.tolist(), strict=True):
            if op == Op.CONSTANT:
                nodes.append(self.constant(tape.constants[a]))
            elif op == Op.VARIABLE:
                nodes.append(names[tape.names[a]])
            elif op == Op.TABLE:
                ends = map(self.constant, self._edges[b : b + 2])
                nodes.append(self.step(Op.TABLE, nodes[a], *ends))
            else:
                nodes.append(self.step(Op(op), *(nodes[i] for i in (a, b, c) if i != UNUSED)))
        return nodes[-1]

    def made_of(self, node: int) -> tuple[Op, tuple[int, ...]]:
        return self._steps[node]

    def value_of(self, node: int) -> float | None:
        """If it is a constant."""
        return self._constants.get(node)

    def copied(self, other: Graph, nodes: Sequence[int], variables: Mapping[int, int]) -> list[int]:
        """Another graph's nodes, given the node that each of its variables stands for here."""
        ours = dict(variables)
        for node in other.behind(nodes):
            op, operands = other.made_of(node)
            if (value := other.value_of(node)) is not None:
                ours[node] = self.constant(value)
            elif op != Op.VARIABLE:
                ours[node] = self.step(op, *(ours[operand] for operand in operands))
        return [ours[node] for node in nodes]

    def behind(self, nodes: Iterable[int]) -> list[int]:
        """These nodes and all that they are made from, in order."""
        found, pending = set(), list(nodes)
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                pending += self._steps[node][1]
        return sorted(found)

    def jumps(self, node: int) -> bool:
        """Whether the value may leap by a whole turn while its variables change smoothly."""
        leaping = (Op.ATAN2, Op.MODULO, Op.LESS, Op.LESS_EQUAL, Op.SIGN)
        return any(self._steps[each][0] in leaping for each in self.behind([node]))

    def degree(self, nodes: Sequence[int], variables: Collection[int]) -> int:
        """How the most curved of the nodes depends on these variables."""
        degrees: dict[int, int] = {}
        for node in self.behind(nodes):
            op, operands = self._steps[node]
            own = [degrees[operand] for operand in operands]
            if not any(own):
                degrees[node] = AFFINE * (node in variables)
            elif op in (Op.MULTIPLY, Op.CHAIN):
                degrees[node] = min(max([own[0] + own[1], *own[2:]]), CURVED)
            elif op in (Op.NEGATE, Op.ADD, Op.SUBTRACT) or (
                (op == Op.DIVIDE and not own[1]) or (op == Op.WHERE and not own[0])
            ):
                degrees[node] = max(own)
            else:
                degrees[node] = CURVED
        return max((degrees[node] for node in nodes), default=CONSTANT)

    def tangents(self, nodes: Sequence[int], seeds: Mapping[int, int]) -> list[int]:
        """Forward-mode derivatives of the nodes, given nodes that hold those of some variables."""
        zero, found = self.constant(0), dict(seeds)
        for node in self.behind(nodes):
            own = [found.get(operand, zero) for operand in self._steps[node][1]]
            if node not in seeds and own.count(zero) < len(own):
                found[node] = self._tangent(node, own, zero)
        return [found.get(node, zero) for node in nodes]

    def _tangent(self, node: int, tangents: list[int], zero: int) -> int:
        op, operands = self._steps[node]
        if op == Op.WHERE:
            return self.step(op, operands[0], *tangents[1:])
        if op in (Op.MIN, Op.MAX):
            return self.step(Op.WHERE, self.step(Op.EQUAL, node, operands[0]), *tangents)
        if op in (Op.TABLE, Op.LGAMMA):
            slope = self.step(Op.SLOPE if op == Op.TABLE else Op.DIGAMMA, *operands)
            return self.step(Op.CHAIN, slope, tangents[0], zero)
        names, total = dict(zip("yab", (node, *operands), strict=False)), zero
        for k, (partial, tangent) in enumerate(zip(_PARTIALS.get(op, ()), tangents, strict=False)):
            if tangent != zero:
                if (factor := self._partials.get((node, k))) is None:
                    factor = self._partials[node, k] = self.add(partial, names)
                plain = total == zero and self._constants.get(factor) == 1
                total = tangent if plain else self.step(Op.CHAIN, factor, tangent, total)
        return total

    def program(self, outputs: Sequence[int]) -> Program:
        """Registers hold the variables, then the constants, then results until their last use."""
        needed = self.behind(outputs)
        constants = [node for node in needed if node in self._constants]
        places = {node: k for k, node in enumerate([*range(self._variables), *constants])}
        computed = [node for node in needed if node not in places]
        last = {operand: node for node in computed for operand in self._steps[node][1]}
        kept, size = {*places, *outputs}, len(places)
        code, free = [], list[int]()
        for node in computed:
            op, operands = self._steps[node]
            places[node] = free.pop() if free else size
            size = max(size, places[node] + 1)
            sources = [places[operand] for operand in operands]
            code.append([op, places[node], *(sources * 3)[:3]])
            free += [
                places[each] for each in set(operands) if each not in kept and last[each] == node
            ]
        start = np.zeros(size)
        start[self._variables :][: len(constants)] = [self._constants[k] for k in constants]
        return Program(
            np.array(code, np.int64).reshape(-1, 5),
            start,
            np.array([places[node] for node in outputs], np.int64),
            np.concatenate([np.empty((0, 5)), *self._tables]),
        )


def program_of(tape: Tape) -> Program:
    """Of one formula, whose variables are its names in order."""
    graph = Graph(len(tape.names))
    return graph.program([graph.add(tape, {name: k for k, name in enumerate(tape.names)})])
