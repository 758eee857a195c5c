"""Eight-byte words without their zeros. Padding makes zeros of most of a carry or a model.

Packed, they are their count, and then for each 64 a mask and those that are not zero.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe import numbers

from estimators.arrays import Ints
from estimators.compiled import entry, inline, kernel

_numbers: Any = numbers
trailing_zeros = _numbers.trailing_zeros


@inline
def room_for(count: int) -> int:
    return count + count // 64 + 2


@kernel
def pack_into(out: Ints, at: int, words: Ints, count: int) -> int:
    """Returns where the packed words end."""
    out[at] = count
    at += 1
    for start in range(0, count, 64):
        place, mask = at, 0
        at += 1
        for k in range(min(64, count - start)):
            out[at] = word = words[start + k]
            at += word != 0
            mask |= np.int64(word != 0).item() << k
        out[place] = mask
    return at


@kernel
def unpack_into(words: Ints, packed: Ints, at: int) -> int:
    """Returns their count."""
    count: int = packed[at]
    at += 1
    for k in range(count):
        words[k] = 0
    for start in range(0, count, 64):
        mask = packed[at]
        at += 1
        while mask:
            words[start + trailing_zeros(mask)] = packed[at]
            mask, at = mask & (mask - 1), at + 1
    return count


@entry
def pack(words: Ints) -> Ints:
    out = np.empty(room_for(len(words)) + 1, np.int64)
    return out[: pack_into(out, np.int64(0).item(), words, len(words))]


@entry
def unpack(packed: Ints) -> Ints:
    words = np.empty(packed[0], np.int64)
    unpack_into(words, packed, np.int64(0).item())
    return words


@entry
def record_starts(words: Ints, count: int, place: int) -> Ints:
    """Of records that follow one another, each of which has its own length at `place`."""
    starts, at = np.empty(count, np.int64), 0
    for k in range(count):
        starts[k] = at
        at += words[at + place]
    return starts
