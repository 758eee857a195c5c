"""Long work in a thread, done so that the event loop never waits long for the interpreter.

A thread that runs Python keeps the interpreter for 5 ms after another asks for it, and a post
asks dozens of times. One call into C keeps it for as long as that call takes.
"""

import time
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

# Python gets through this many cells in a fraction of a millisecond.
CELLS_A_TURN = 512
_BYTES_A_TURN = 2**18
_ROWS_A_SLICE = 2**19


def give_way() -> None:
    time.sleep(0)


def in_turns[Item](items: Iterable[Item], each: int = 1) -> Iterator[Item]:
    """The items, with a chance for other threads to run between every `each` and the next."""
    for count, item in enumerate(items):
        if count and not count % each:
            give_way()
        yield item


def slices(series: pl.Series) -> Iterator[pl.Series]:
    """At least one. Each step on text makes a copy, which for a slice stays small."""
    return (series.slice(k, _ROWS_A_SLICE) for k in range(0, len(series) or 1, _ROWS_A_SLICE))


def count_byte(text: bytes, byte: bytes, start: int = 0, stop: int | None = None) -> int:
    """Several times quicker than `bytes.count`, and other threads run meanwhile."""
    codes = np.frombuffer(text, np.uint8)[start:stop]
    pieces = (codes[k : k + _BYTES_A_TURN] for k in range(0, len(codes), _BYTES_A_TURN))
    return sum(int(np.count_nonzero(piece == byte[0])) for piece in pieces)
