"""A formula's syntax tree to a tape, through a whitelist."""

import ast
import difflib
import math
from collections.abc import Collection, Sequence
from functools import reduce

import numpy as np

from estimators.formulas.syntax import Source, quoted, read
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
FUNCTIONS = dict.fromkeys(_OF_ONE.split(), 1)
FUNCTIONS |= {"atan2": 2, "min": 2, "max": 2, "hypot": 2, "clip": 3, "where": 3}
_USUAL_NAMES = {
    "ln": "log",
    "arcsin": "asin",
    "arccos": "acos",
    "arctan": "atan",
    "arctan2": "atan2",
}
_OR_MORE = ("min", "max", "hypot")


def parse(
    text: str,
    known: Collection[str] | None = None,
    tables: Sequence[str] = (),
    verbatim: bool = False,
) -> Tape:
    """Any name is a variable unless `known` lists them. Raises ValueError, with the reason.

    With `verbatim`, a known name such as `x^2` stands for itself, and backticks may enclose any.
    """
    root, source = read(text, list(known or ()) if verbatim else ())
    writer = _Writer(source, known, tables)
    # A long sum is as deep as it is long, so the walk does not recurse.
    pending, visits = [root], []
    while pending:
        node = pending.pop()
        children = _children(node, source)
        visits.append((node, children))
        pending += children
    results: dict[ast.expr, int] = {}
    for node, children in reversed(visits):
        results[node] = writer.write(node, [results[child] for child in children])
    steps = np.array(writer.steps, dtype=np.int64)
    constants = np.array(writer.constants, dtype=np.float64)
    return Tape(steps[:, 0].copy(), steps[:, 1:].copy(), constants, tuple(writer.names))


def _children(node: ast.expr, source: Source) -> list[ast.expr]:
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
    raise ValueError(
        f"a comma, a bracket or an operator is out of place after {source.place(node.col_offset)}"
    )


def _nearest(word: str, known: Collection[str], otherwise: str) -> str:
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word[:200].lower(), by_lower, n=1)
    return f"Did you mean {by_lower[close[0]]!r}?" if close else otherwise


class _Writer:
    """Appends steps. Each method returns the step that holds its result."""

    def __init__(
        self, source: Source, known: Collection[str] | None, tables: Sequence[str]
    ) -> None:
        self.source, self.known, self.tables = source, known, tables
        self.steps: list[tuple[int, ...]] = []
        self.constants: list[float] = []
        self.names: dict[str, int] = {}

    def write(self, node: ast.expr, operands: list[int]) -> int:
        match node:
            case ast.Call(func=ast.Name() as name):
                return self._call(self.source.word(name), name.col_offset, operands)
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
            case ast.Name():
                return self._word(self.source.word(node), node.col_offset)
        raise AssertionError("_children lets no other node through")

    def _step(self, op: Op, *operands: int) -> int:
        self.steps.append((op, *operands, UNUSED, UNUSED)[:4])
        return len(self.steps) - 1

    def _fold(self, op: Op, operands: list[int]) -> int:
        return reduce(lambda a, b: self._step(op, a, b), operands)

    def _word(self, word: str, column: int) -> int:
        place = self.source.place(column)
        if (name := self.source.literal(word)) is not None:
            return self._variable(name, place)
        if word == "pi" or word[0] in ".0123456789":
            value = math.pi if word == "pi" else float(word)
            if math.isinf(value):
                raise ValueError(f"the number {place} is too large")
            self.constants.append(value)
            return self._step(Op.CONSTANT, len(self.constants) - 1)
        if word in ("True", "False"):
            raise ValueError(f"{place} is not allowed. True and false are written 1 and 0")
        if not word.isidentifier():
            raise ValueError(f"{place} is not a name. Write powers as x^2")
        return self._variable(word, place)

    def _variable(self, word: str, place: str) -> int:
        if self.known is not None and word not in self.known:
            if word in FUNCTIONS or word in self.tables:
                raise ValueError(f"{place} is a function. Write, for example, {word}(x)")
            names = f"The names here are {', '.join(map(quoted, list(self.known)[:20]))}"
            raise ValueError(f"the name {place} is unknown. {_nearest(word, self.known, names)}")
        return self._step(Op.VARIABLE, self.names.setdefault(word, len(self.names)))

    def _call(self, name: str, column: int, operands: list[int]) -> int:
        place, given = self.source.place(column), len(operands)
        if name not in FUNCTIONS and name not in self.tables:
            offered = [*self.tables, *FUNCTIONS]
            advice = f"Write * to multiply, or use one of {', '.join(offered)}"
            if name not in (self.known or ()):
                advice = _nearest(_USUAL_NAMES.get(name, name), offered, advice)
            raise ValueError(f"{place} is not a function. {advice}")
        needed = FUNCTIONS.get(name, 1)
        if name in _OR_MORE and given >= needed:
            return self._fold(Op[name.upper()], operands)
        if given != needed:
            more = " or more" if name in _OR_MORE else ""
            raise ValueError(f"{place} takes {needed}{more} argument(s), not {given}")
        if name in self.tables:
            return self._step(Op.TABLE, operands[0], self.tables.index(name))
        return self._step(Op[name.upper()], *operands)
