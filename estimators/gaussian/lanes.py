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
_INDEX = ir.IntType(32)


class Lanes(Protocol):
    """What kernels can do with the value. A number on the right stands for all eight lanes."""

    def __add__(self, other: "Lanes | float") -> "Lanes": ...
    def __sub__(self, other: "Lanes | float") -> "Lanes": ...
    def __mul__(self, other: "Lanes | float") -> "Lanes": ...
    def __truediv__(self, other: "Lanes | float") -> "Lanes": ...


class LanesType(types.Type):
    pass


_lanes: Any = cast(Any, LanesType)("Lanes")


@_numba.register_model(LanesType)
class _Model(_numba.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_INDEX, len(order)), order)
    return builder.shuffle_vector(vector, vector, mask)


def _spread(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(ir.Constant(_VECTOR, None), value, _INDEX(0))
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

    return _lanes(array, _index_type(array)), emit


def _store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return types.void(array, _index_type(array), _lanes), emit


def _store_first(_: Any, array: Any, index: Any, value: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        places = ir.Constant(_VECTOR, [float(lane) for lane in range(LANES)])
        limit = _spread(builder, builder.sitofp(arguments[3], _VECTOR.element))
        address = _address(context, builder, signature, arguments)
        operands = [arguments[2], address, _INDEX(8), builder.fcmp_ordered("<", places, limit)]
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        name = f"llvm.masked.store.v{LANES}f64.p0"
        builder.call(_cgutils.get_or_insert_function(builder.module, kind, name), operands)

    return types.void(array, _index_type(array), _lanes, types.intp), emit


def _zeros(_: Any) -> Any:
    return _lanes(), lambda *_: ir.Constant(_VECTOR, None)


def _total(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while (half := vector.type.count // 2) > 0:
            low = _shuffle(builder, vector, list(range(half)))
            vector = builder.fadd(low, _shuffle(builder, vector, list(range(half, 2 * half))))
        return builder.extract_element(vector, _INDEX(0))

    return types.float64(_lanes), emit


def _define(operation: Any, instruction: str) -> None:
    def typed(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            operands = arguments[0], _spread(builder, arguments[1])
            return getattr(builder, instruction)(*operands, flags=["contract"])

        return _lanes(_lanes, _lanes if right == _lanes else types.float64), emit

    apply = _numba.intrinsic(typed)

    def choose(left: Any, right: Any) -> Any:
        def call(left: Any, right: Any) -> Any:
            return apply(left, right)

        return call if left == _lanes else None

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
zeros: Callable[[], Lanes] = _numba.intrinsic(_zeros)
total: Callable[[Lanes], float] = _numba.intrinsic(_total)
