"""A formula's syntax tree to a tape, through a whitelist."""

import ast
import math
from collections.abc import Collection
from functools import reduce

import numpy as np

from estimators.formulas.syntax import read
from estimators.formulas.tape import UNUSED, Op, Tape

_OPERATORS: dict[type[ast.AST], Op] = {
    ast.USub: Op.NEGATE,
    ast.Add: Op.ADD,
    ast.Sub: Op.SUBTRACT,
    ast.Mult: Op.MULTIPLY,
    ast.Div: Op.DIVIDE,
    ast.Mod: Op.MODULO,
    ast.Pow: Op.POWER,
    ast.Lt: Op.LESS,
    ast.LtE: Op.LESS_EQUAL,
    ast.Gt: Op.GREATER,
    ast.GtE: Op.GREATER_EQUAL,
    ast.Eq: Op.EQUAL,
    ast.NotEq: Op.NOT_EQUAL,
    ast.And: Op.AND,
    ast.Or: Op.OR,
    ast.Not: Op.NOT,
}
_OF_ONE = "sin cos tan asin acos atan sinh cosh tanh exp log log10 lgamma sqrt abs sign"
_ARGUMENTS = dict.fromkeys(_OF_ONE.split(), 1)
_ARGUMENTS |= {"atan2": 2, "min": 2, "max": 2, "hypot": 2, "clip": 3, "where": 3}
_OR_MORE = ("min", "max", "hypot")


def parse(text: str, known: Collection[str] | None = None) -> Tape:
    """Any name is a variable unless `known` lists them. Raises ValueError, with the reason."""
    root, words = read(text)
    writer = _Writer(words, known)
    # A long sum is as deep as it is long, so the walk does not recurse.
    pending, visits = [root], []
    while pending:
        node = pending.pop()
        children = _children(node)
        visits.append((node, children))
        pending += children
    results: dict[ast.expr, int] = {}
    for node, children in reversed(visits):
        results[node] = writer.write(node, [results[child] for child in children])
    steps = np.array(writer.steps, dtype=np.int64)
    constants = np.array(writer.constants, dtype=np.float64)
    return Tape(steps[:, 0].copy(), steps[:, 1:].copy(), constants, tuple(writer.names))


def _children(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.Name():
            return []
        case ast.UnaryOp():
            return [node.operand]
        case ast.BinOp():
            return [node.left, node.right]
        case ast.BoolOp():
            return node.values
        case ast.Compare():
            return [node.left, *node.comparators]
        case ast.Call(func=ast.Name(), keywords=[]):
            return node.args
    raise ValueError("a comma, a bracket or an operator is missing or out of place")


def _quoted(word: str) -> str:
    return repr(word if len(word) <= 40 else word[:39] + "…")


class _Writer:
    """Appends steps. Each method returns the step that holds its result."""

    def __init__(self, words: dict[str, str], known: Collection[str] | None) -> None:
        self.words, self.known = words, known
        self.steps: list[tuple[int, ...]] = []
        self.constants: list[float] = []
        self.names: dict[str, int] = {}

    def write(self, node: ast.expr, operands: list[int]) -> int:
        match node:
            case ast.Call(func=ast.Name(id=mask)):
                return self._call(self.words[mask], operands)
            case ast.UnaryOp(op=ast.UAdd()):
                return operands[0]
            case ast.UnaryOp() | ast.BinOp():
                return self._step(_OPERATORS[type(node.op)], *operands)
            case ast.BoolOp():
                return self._fold(_OPERATORS[type(node.op)], operands)
            case ast.Compare():
                links = zip(node.ops, operands, operands[1:], strict=False)
                tests = [self._step(_OPERATORS[type(op)], a, b) for op, a, b in links]
                return self._fold(Op.AND, tests)
            case ast.Name(id=mask):
                return self._word(self.words[mask])
        raise AssertionError("_children lets no other node through")

    def _step(self, op: Op, *operands: int) -> int:
        self.steps.append((op, *operands, UNUSED, UNUSED)[:4])
        return len(self.steps) - 1

    def _fold(self, op: Op, operands: list[int]) -> int:
        return reduce(lambda a, b: self._step(op, a, b), operands)

    def _word(self, word: str) -> int:
        if word == "pi" or word[0] in ".0123456789":
            value = math.pi if word == "pi" else float(word)
            if math.isinf(value):
                raise ValueError(f"the number {_quoted(word)} is too large")
            self.constants.append(value)
            return self._step(Op.CONSTANT, len(self.constants) - 1)
        if word in ("True", "False"):
            raise ValueError("true and false are written 1 and 0")
        if not word.isidentifier():
            raise ValueError(f"{_quoted(word)} is not a name. Write powers as x^2")
        if self.known is not None and word not in self.known:
            raise ValueError(f"the name {_quoted(word)} is unknown")
        return self._step(Op.VARIABLE, self.names.setdefault(word, len(self.names)))

    def _call(self, name: str, operands: list[int]) -> int:
        if name not in _ARGUMENTS:
            raise ValueError(
                f"{_quoted(name)} is not a function. Write * to multiply, or use one of "
                + ", ".join(_ARGUMENTS)
            )
        op, needed, given = Op[name.upper()], _ARGUMENTS[name], len(operands)
        if name in _OR_MORE and given >= needed:
            return self._fold(op, operands)
        if given != needed:
            more = " or more" if name in _OR_MORE else ""
            raise ValueError(f"{name} takes {needed}{more} argument(s), not {given}")
        return self._step(op, *operands)
