"""Random numbers by key and place. None depends on those before it, so any can be drawn again.

A stream is SplitMix64 (Steele, Lea and Flood, OOPSLA 2014), started from its key.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types

from estimators.arrays import Floats
from estimators.compiled import entry, inline, kernel
from estimators.lanes import LANES, LANES_TYPE, Lanes, spread_out, store

_numba: Any = extending
_GOLDEN = 0x9E3779B97F4A7C15
_ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)


def _bits(builder: Any, key: Any, place: Any) -> Any:
    """Of one integer or of a vector of them."""
    z = builder.add(key, builder.mul(place, key.type(_GOLDEN)))
    for shift, factor in _ROUNDS:
        z = builder.mul(builder.xor(z, builder.lshr(z, z.type(shift))), z.type(factor))
    return z


def _one(_: Any, key: Any, place: Any) -> Any:
    signature = types.int64(types.int64, types.int64)
    return signature, lambda context, builder, signature, given: _bits(builder, *given)


def _eight(_: Any, key: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        keys, first = (spread_out(builder, value) for value in given)
        bits = _bits(builder, keys, builder.add(first, first.type(list(range(LANES)))))
        # As the digits of a number between one and two.
        bits = builder.or_(builder.lshr(bits, bits.type(12)), bits.type(1023 << 52))
        return builder.bitcast(bits, ir.VectorType(ir.DoubleType(), LANES))

    return LANES_TYPE(types.int64, types.int64), emit


_integer: Callable[[int, int], int] = _numba.intrinsic(_one)
_digits: Callable[[int, int], Lanes] = _numba.intrinsic(_eight)


@inline
def keyed(key: int, number: int) -> int:
    """The key of a stream of its own."""
    return _integer(_integer(key, 1), number)


@inline
def uniform(key: int, place: int) -> Lanes:
    """The numbers from this place on, each strictly between zero and one."""
    return _digits(key, place) - (1 - 2.0**-53)


@kernel
def roll(registers: Floats, key: int, first: int, count: int) -> None:
    """Fill registers with the uniform numbers of the points from `first` on."""
    for k in range(len(registers)):
        own = keyed(key, k)
        for c in range(0, count, LANES):
            store(registers, (k, c), uniform(own, first + c))


@entry
def uniforms(key: int, rows: int, count: int) -> Floats:
    numbers = np.empty((rows, count + 7 & -LANES))
    roll(numbers, key, np.int64(0).item(), count)
    return numbers[:, :count]
