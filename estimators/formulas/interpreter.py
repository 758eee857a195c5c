"""The one interpreter. It runs a program at many points at once: a lane of each register for each.

Truth is 1 or 0. What is missing or undefined is NaN, and what overflows is infinite. A lane's
result never depends on the other lanes.
"""

import math
from typing import NamedTuple

import numpy as np

from estimators import elementary
from estimators.arrays import Floats, Ints
from estimators.compiled import entry, inline, kernel
from estimators.formulas.tape import Op
from estimators.lanes import (
    LANES,
    Lanes,
    absolute,
    first_marked,
    if_below,
    if_equal,
    load,
    spread,
    square_root,
    store,
)

_TILE = 64  # points


class Program(NamedTuple):
    code: Ints  # by step: the operation, the register of its result, and those of three operands
    start: Floats  # what each register holds at first. The variables' come first
    outputs: Ints  # registers
    tables: Floats  # the pieces of them all


@inline
def fill(register: Floats, value: float, count: int) -> None:
    for c in range(0, count, LANES):
        store(register, c, spread(value))


@kernel
def prime(program: Program, registers: Floats) -> None:
    for k in range(len(program.start)):
        fill(registers[k], program.start[k], registers.shape[1])


@inline
def _decided(op: int, a: Lanes, b: Lanes) -> Lanes:
    if op == Op.LESS:
        y = if_below(a, b, 1.0, 0.0)
    elif op == Op.LESS_EQUAL:
        y = if_below(b, a, 0.0, 1.0)
    elif op == Op.EQUAL:
        y = if_equal(a, b, 1.0, 0.0)
    elif op == Op.NOT_EQUAL:
        y = if_equal(a, b, 0.0, 1.0)
    elif op == Op.AND:
        y = if_equal(a, 0.0, 0.0, if_equal(b, 0.0, 0.0, 1.0))
    elif op == Op.OR:
        y = if_equal(a, 0.0, if_equal(b, 0.0, 0.0, 1.0), 1.0)
    elif op == Op.NOT:
        y = if_equal(a, 0.0, 1.0, 0.0)
    elif op == Op.SIGN:
        y = if_below(a, 0.0, -1.0, if_equal(a, 0.0, 0.0, 1.0))
    elif op == Op.MIN:
        y = if_below(b, a, b, a)
    else:
        y = if_below(a, b, b, a)
    # A comparison would forget that an operand was missing.
    return if_equal(a, a, if_equal(b, b, y, b), a)


@inline
def _curve(op: int, a: Lanes, b: Lanes) -> Lanes:
    """NaN in the lanes that are left to `_single`."""
    if op == Op.SIN or op == Op.COS:
        return elementary.sine(a, 1.0 if op == Op.COS else 0.0)
    if op == Op.EXP:
        return elementary.exp(a)
    if op == Op.LOG:
        return elementary.log(a)
    if op == Op.ATAN2:
        return elementary.atan2(a, b)
    if op == Op.HYPOT:
        return elementary.hypot(a, b)
    return spread(np.nan)


@inline
def _digamma(x: float) -> float:
    """By reflection, recurrence and Abramowitz and Stegun's series 6.3.18."""
    shift = 0.0
    if x <= 0:
        shift, x = math.nan if x % 1 == 0 else math.pi / math.tan(math.pi * (x % 1)), 1 - x
    while x < 16:
        shift, x = shift + 1 / x, x + 1
    z = 1 / (x * x)
    series = z * (1 / 12 - z * (1 / 120 - z * (1 / 252 - z * (1 / 240 - z / 132))))
    return math.log(x) - 0.5 / x - series - shift


@inline
def _looked_up(tables: Floats, x: float, first: int, stop: int, op: int) -> float:
    while stop - first > 1:
        middle = (first + stop) // 2
        first, stop = (middle, stop) if tables[middle, 0] <= x else (first, middle)
    if op == Op.PIECE:
        return first
    u, a, b, c = x - tables[first, 0], tables[first, 1], tables[first, 2], tables[first, 3]
    return float(
        (3 * a * u + 2 * b) * u + c
        if op == Op.SLOPE
        else ((a * u + b) * u + c) * u + tables[first, 4]
    )


@kernel
def _single(op: int, a: float, b: float, c: float, tables: Floats) -> float:
    if math.isnan(a) or math.isnan(b):
        return math.nan
    if op == Op.TABLE or op == Op.SLOPE or op == Op.PIECE:
        return _looked_up(tables, a, int(b), int(c), op)
    if op == Op.POWER:
        return math.pow(a, b)
    if op == Op.MODULO:
        return a % b
    if op == Op.SIN:
        return math.sin(a)
    if op == Op.COS:
        return math.cos(a)
    if op == Op.TAN:
        return math.tan(a)
    if op == Op.ASIN:
        return math.asin(a)
    if op == Op.ACOS:
        return math.acos(a)
    if op == Op.ATAN2:
        return math.atan2(a, b)
    if op == Op.SINH:
        return math.sinh(a)
    if op == Op.COSH:
        return math.cosh(a)
    if op == Op.TANH:
        return math.tanh(a)
    if op == Op.EXP:
        return math.exp(a)
    if op == Op.LOG:
        return math.log(a)
    if op == Op.LOG10:
        return math.log10(a)
    if op == Op.HYPOT:
        return math.hypot(a, b)
    return math.lgamma(a) if op == Op.LGAMMA else _digamma(a)


@kernel
def _finish(
    op: int, y: Floats, a: Floats, b: Floats, c: Floats, tables: Floats, count: int
) -> None:
    for k in range(count):
        if math.isnan(y[k]):
            # Neighbours often repeat: all of them do where the lanes hold derivatives.
            repeats = k > 0 and a[k] == a[k - 1] != 0 and b[k] == b[k - 1] != 0
            y[k] = y[k - 1] if repeats else _single(op, a[k], b[k], c[k], tables)


@kernel
def execute(code: Ints, tables: Floats, R: Floats, count: int) -> None:
    """Run steps on the first `count` lanes of the registers R."""
    for step in range(len(code)):
        op, out, i, j, k = code[step, 0], code[step, 1], code[step, 2], code[step, 3], code[step, 4]
        unfinished = False
        for c in range(0, count, LANES):
            a, b = load(R, (i, c)), load(R, (j, c))
            if op == Op.MULTIPLY:
                y = a * b
            elif op == Op.ADD:
                y = a + b
            elif op == Op.CHAIN:
                y = if_equal(b, 0.0, 0.0, a * b) + load(R, (k, c))
            elif op == Op.SUBTRACT:
                y = a - b
            elif op == Op.DIVIDE:
                y = a / b
            elif op == Op.NEGATE:
                y = a * -1.0
            elif op == Op.WHERE:
                y = if_equal(a, 0.0, load(R, (k, c)), if_equal(a, a, b, a))
            elif op == Op.SQRT:
                y = square_root(a)
            elif op == Op.ABS:
                y = absolute(a)
            elif Op.LESS <= op <= Op.MAX:
                y = _decided(op, a, b)
            else:
                y = _curve(op, a, b)
                unfinished |= first_marked(if_equal(y, y, 0.0, 1.0)) < LANES
            store(R, (out, c), y)
        if unfinished:
            _finish(op, R[out], R[i], R[j], R[k], tables, count)


@entry
def _evaluate(program: Program, values: Floats, results: Floats) -> None:
    registers = np.empty((len(program.start), min(len(values) + 7 & -LANES, _TILE)))
    prime(program, registers)
    for first in range(0, len(values), _TILE):
        count = min(len(values) - first, _TILE)
        for k in range(count):
            for i in range(values.shape[1]):
                registers[i, k] = values[first + k, i]
        execute(program.code, program.tables, registers, count)
        for k in range(count):
            for i in range(len(program.outputs)):
                results[first + k, i] = registers[program.outputs[i], k]


def evaluate(program: Program, values: Floats) -> Floats:
    """By row of `values`, which has a column for each variable, the outputs."""
    results = np.empty((len(values), len(program.outputs)))
    _evaluate(program, np.array(values, np.float64, order="C"), results)
    return results
