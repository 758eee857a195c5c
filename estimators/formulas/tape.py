"""A checked formula as a flat list of steps."""

from enum import IntEnum
from typing import NamedTuple

from estimators.arrays import Floats, Ints

Op = IntEnum(
    "Op",
    "CONSTANT VARIABLE NEGATE ADD SUBTRACT MULTIPLY DIVIDE MODULO POWER "
    "LESS LESS_EQUAL GREATER GREATER_EQUAL EQUAL NOT_EQUAL AND OR NOT SIGN MIN MAX "
    "SIN COS TAN ASIN ACOS ATAN ATAN2 SINH COSH TANH EXP LOG LOG10 LGAMMA SQRT "
    "ABS HYPOT CLIP WHERE TABLE "
    # No formula has these. CHAIN is a·b + c, where a·b is zero if b is.
    "DIGAMMA SLOPE PIECE CHAIN",
)
UNUSED = -1


class Tape(NamedTuple):
    """Step i applies `ops[i]` to the results of the earlier steps `operands[i]`.

    The operand of CONSTANT is a place in `constants`, and that of VARIABLE a place in `names`.
    The second operand of TABLE is a place in the tables that the formula was read with.
    The last step is the formula's value.
    """

    ops: Ints
    operands: Ints  # steps × 3, padded with UNUSED
    constants: Floats
    names: tuple[str, ...]  # the variables, in order of first use
