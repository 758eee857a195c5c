"""Running a tape over columns with NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from estimators.arrays import Floats
from estimators.formulas.tape import UNUSED, Op, Tape


def _keeping_nan(function: Callable[[Floats, Floats], NDArray[Any]]) -> Callable[..., Floats]:
    """IEEE 754 lets comparisons, NaN⁰ and hypot(∞, NaN) forget that an operand was missing."""
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, function(a, b))


# Adding zero settles min(0, -0), on which vector and scalar instructions may disagree.
def _min(a: Floats, b: Floats) -> Floats:
    return np.minimum(a, b) + 0.0


def _max(a: Floats, b: Floats) -> Floats:
    return np.maximum(a, b) + 0.0


_FUNCTIONS: dict[int, Callable[..., Floats]] = {
    Op.NEGATE: np.negative,
    Op.ADD: np.add,
    Op.SUBTRACT: np.subtract,
    Op.MULTIPLY: np.multiply,
    Op.DIVIDE: np.divide,
    Op.MODULO: np.mod,
    # np.power picks its algorithm by the operands' strides, which can change the last bit.
    Op.POWER: _keeping_nan(np.float_power),
    Op.LESS: _keeping_nan(np.less),
    Op.LESS_EQUAL: _keeping_nan(np.less_equal),
    Op.GREATER: _keeping_nan(np.greater),
    Op.GREATER_EQUAL: _keeping_nan(np.greater_equal),
    Op.EQUAL: _keeping_nan(np.equal),
    Op.NOT_EQUAL: _keeping_nan(np.not_equal),
    Op.AND: _keeping_nan(np.logical_and),
    Op.OR: _keeping_nan(np.logical_or),
    Op.NOT: lambda a: np.where(np.isnan(a), np.nan, a == 0),
    Op.SIN: np.sin,
    Op.COS: np.cos,
    Op.TAN: np.tan,
    Op.ASIN: np.arcsin,
    Op.ACOS: np.arccos,
    Op.ATAN: np.arctan,
    Op.ATAN2: np.arctan2,
    Op.SINH: np.sinh,
    Op.COSH: np.cosh,
    Op.TANH: np.tanh,
    Op.EXP: np.exp,
    Op.LOG: np.log,
    Op.LOG10: np.log10,
    Op.LGAMMA: gammaln,
    Op.SQRT: np.sqrt,
    Op.ABS: np.abs,
    Op.SIGN: np.sign,
    Op.MIN: _min,
    Op.MAX: _max,
    Op.HYPOT: _keeping_nan(np.hypot),
    Op.CLIP: lambda a, low, high: _min(_max(a, low), high),
    Op.WHERE: lambda test, a, b: np.where(np.isnan(test), np.nan, np.where(test != 0, a, b)),
}


def evaluate(tape: Tape, values: Floats) -> Floats:
    """A result for each row of `values`, which is rows × `tape.names`.

    Truth is 1 or 0. What is missing or undefined is NaN, and what overflows is infinite.
    """
    # Every operand is a contiguous column, so NumPy takes the same loop for any number of rows.
    columns = np.array(values.T, dtype=np.float64, order="C")
    results: list[Floats] = []
    with np.errstate(all="ignore"):
        for op, operands in zip(tape.ops.tolist(), tape.operands.tolist(), strict=True):
            if op == Op.CONSTANT:
                results.append(np.full(len(values), tape.constants[operands[0]]))
            elif op == Op.VARIABLE:
                results.append(columns[operands[0]])
            else:
                results.append(_FUNCTIONS[op](*[results[i] for i in operands if i != UNUSED]))
    return results[-1]
