"""Eight doubles as one value inside a kernel.

A filter's loops are too short for LLVM's vectoriser to pay off, so kernels work on rows padded
with zeros to a multiple of eight. LLVM lowers each operation to whatever the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any, Protocol, cast

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from estimators.arrays import Floats

LANES = 8

_numba: Any = extending
_cgutils: Any = cgutils
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_BITS = ir.VectorType(ir.IntType(64), LANES)
_PLACES = ir.Constant(_VECTOR, [float(lane) for lane in range(LANES)])
_INDEX = ir.IntType(32)


class Lanes(Protocol):
    """What kernels can do with the value. A number on the right stands for all eight lanes."""

    def __add__(self, other: Lanes | float) -> Lanes: ...
    def __sub__(self, other: Lanes | float) -> Lanes: ...
    def __mul__(self, other: Lanes | float) -> Lanes: ...
    def __truediv__(self, other: Lanes | float) -> Lanes: ...


class LanesType(types.Type):
    pass


LANES_TYPE: Any = cast(Any, LanesType)("Lanes")


@_numba.register_model(LanesType)
class _Model(_numba.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_INDEX, len(order)), order)
    return builder.shuffle_vector(vector, vector, mask)


def spread_out(builder: Any, value: Any) -> Any:
    """LLVM's value in every lane, unless it is a vector already."""
    if isinstance(value.type, ir.VectorType):
        return value
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INDEX(0))
    return _shuffle(builder, first, [0] * LANES)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, arguments[0])
    index = _cgutils.unpack_tuple(builder, arguments[1]) if kind.ndim > 1 else [arguments[1]]
    pointer = _cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(pointer, _VECTOR.as_pointer())


def _index_type(array: Any) -> Any:
    tuple_of: Any = types.UniTuple
    return tuple_of(types.intp, array.ndim) if array.ndim > 1 else types.intp


def _load(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8, typ=_VECTOR)

    return LANES_TYPE(array, _index_type(array)), emit


def _store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return types.void(array, _index_type(array), LANES_TYPE), emit


def _store_first(_: Any, array: Any, index: Any, value: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        limit = spread_out(builder, builder.sitofp(arguments[3], _VECTOR.element))
        address = _address(context, builder, signature, arguments)
        operands = [arguments[2], address, _INDEX(8), builder.fcmp_ordered("<", _PLACES, limit)]
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        name = f"llvm.masked.store.v{LANES}f64.p0"
        builder.call(_cgutils.get_or_insert_function(builder.module, kind, name), operands)

    return types.void(array, _index_type(array), LANES_TYPE, types.intp), emit


def _not_negative(_: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.assume(builder.icmp_signed(">=", arguments[0], arguments[0].type(0)))

    return types.void(types.intp), emit


def _zeros(_: Any) -> Any:
    return LANES_TYPE(), lambda *_: ir.Constant(_VECTOR, None)


def _reduction(join: Callable[[Any, Any, Any], Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while (half := vector.type.count // 2) > 0:
            low = _shuffle(builder, vector, list(range(half)))
            vector = join(builder, low, _shuffle(builder, vector, list(range(half, 2 * half))))
        return builder.extract_element(vector, _INDEX(0))

    return _numba.intrinsic(lambda _, value: (types.float64(LANES_TYPE), emit))


def _elementwise(emit: Callable[..., Any], count: int) -> Any:
    """An operation on one, three or four values, each of them lanes or a number for all."""

    def typed(*given: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return emit(builder, *(spread_out(builder, value) for value in arguments))

        return LANES_TYPE(
            *(LANES_TYPE if kind == LANES_TYPE else types.float64 for kind in given)
        ), lower

    # Numba reads the number of arguments from the signature.
    forms = {
        1: lambda _, a: typed(a),
        3: lambda _, a, b, c: typed(a, b, c),
        4: lambda _, a, b, c, d: typed(a, b, c, d),
    }
    return _numba.intrinsic(forms[count])


def _builtin(name: str, count: int = 1) -> Any:
    def emit(builder: Any, *operands: Any) -> Any:
        kind, full = ir.FunctionType(_VECTOR, [_VECTOR] * count), f"llvm.{name}.v{LANES}f64"
        return builder.call(_cgutils.get_or_insert_function(builder.module, kind, full), operands)

    return _elementwise(emit, count)


def _choice(test: str) -> Any:
    return _elementwise(lambda on, a, b, *ends: on.select(on.fcmp_ordered(test, a, b), *ends), 4)


def _first_marked(_: Any, marks: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(
            builder.fcmp_unordered("!=", arguments[0], _VECTOR(None)), ir.IntType(LANES)
        )
        return builder.zext(builder.cttz(bits, ir.IntType(1)(0)), ir.IntType(64))

    return types.int64(LANES_TYPE), emit


def _on_bits(*steps: tuple[str, int]) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        bits = builder.bitcast(value, _BITS)
        for instruction, number in steps:
            bits = getattr(builder, instruction)(bits, ir.Constant(_BITS, [number] * LANES))
        return builder.bitcast(bits, _VECTOR)

    return _elementwise(emit, 1)


def _define(operation: Any, instruction: str) -> None:
    def typed(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            operands = arguments[0], spread_out(builder, arguments[1])
            return getattr(builder, instruction)(*operands, flags=["contract"])

        return LANES_TYPE(LANES_TYPE, LANES_TYPE if right == LANES_TYPE else types.float64), emit

    apply = _numba.intrinsic(typed)

    def choose(left: Any, right: Any) -> Any:
        def call(left: Any, right: Any) -> Any:
            return apply(left, right)

        return call if left == LANES_TYPE else None

    _numba.overload(operation, jit_options={"forceinline": True})(choose)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")

Index = int | tuple[int, ...]

load: Callable[[Floats, Index], Lanes] = _numba.intrinsic(_load)
store: Callable[[Floats, Index, Lanes], None] = _numba.intrinsic(_store)
# Stores only the first few lanes, for arrays without padding.
store_first: Callable[[Floats, Index, Lanes, int], None] = _numba.intrinsic(_store_first)
# Promises that an index is not negative. Numba's check for that can be half of a short loop.
not_negative: Callable[[int], None] = _numba.intrinsic(_not_negative)
zeros: Callable[[], Lanes] = _numba.intrinsic(_zeros)
total: Callable[[Lanes], float] = _reduction(lambda on, a, b: on.fadd(a, b))
first_of: Callable[[Lanes], float] = _reduction(lambda on, a, b: a)
greatest: Callable[[Lanes], float] = _reduction(
    lambda on, a, b: on.select(on.fcmp_ordered("<", a, b), b, a)
)

Either = Lanes | float

spread: Callable[[float], Lanes] = _elementwise(lambda _, value: value, 1)
# The place of the first lane that is not zero, or LANES.
first_marked: Callable[[Lanes], int] = _numba.intrinsic(_first_marked)
# 0, 1, 2…
places: Callable[[], Lanes] = _numba.intrinsic(lambda _: (LANES_TYPE(), lambda *_: _PLACES))
absolute: Callable[[Lanes], Lanes] = _builtin("fabs")
square_root: Callable[[Lanes], Lanes] = _builtin("sqrt")
nearest: Callable[[Lanes], Lanes] = _builtin("rint")
# a·b + c, rounded once.
fused: Callable[[Either, Either, Either], Lanes] = _builtin("fma", 3)
# The third value where the first two compare so, and the fourth elsewhere, NaN included.
if_below: Callable[[Either, Either, Either, Either], Lanes] = _choice("<")
if_equal: Callable[[Either, Either, Either, Either], Lanes] = _choice("==")
# A whole number added to this stands in the lowest bits, with the bias of an exponent.
BIASED = 2.0**52 + 1023
# Of a positive normal number: BIASED plus its exponent, and the rest, in [1, 2).
biased_exponent: Callable[[Lanes], Lanes] = _on_bits(("lshr", 52), ("or_", (1023 + 52) << 52))
mantissa: Callable[[Lanes], Lanes] = _on_bits(("and_", 2**52 - 1), ("or_", 1023 << 52))
# 2ᵏ from BIASED + k.
power_of_two: Callable[[Lanes], Lanes] = _on_bits(("shl", 52))
