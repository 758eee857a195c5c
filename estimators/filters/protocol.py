"""What every filter offers. A filter is pure: it reads no clock and changes no argument."""

from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np

from estimators.arrays import Flags, Floats, Ints

NEVER = -(2**63)
# Places in `Carry.marks`. A family may add its own after these.
TIME, COUNT, LAST_MEASURED = 0, 1, 2


class DivergedError(ArithmeticError):
    """The estimate left the range of floating point at this row of the block."""

    def __init__(self, row: int) -> None:
        super().__init__(row)
        self.row = row


class Block(NamedTuple):
    """Rows in order of time. Rows that share a time must share a block.

    NaN means "not given": no reading, the model's own accuracy, or the input as it was.
    """

    times: Ints  # nanoseconds
    values: Floats  # by row and channel
    stds: Floats  # as `values`, or with no rows
    inputs: Floats  # by row and input
    step: int = 0  # nanoseconds in a discrete step; zero for one step per distinct time


class Carry(NamedTuple):
    """All that a filter remembers, as two flat arrays, so that any family's can be stored."""

    marks: Ints
    numbers: Floats

    def to_bytes(self) -> bytes:
        return self.marks.tobytes() + self.numbers.tobytes()

    def restored(self, data: bytes) -> "Carry":
        """The carry that `to_bytes` wrote, for the filter that this one belongs to."""
        marks = np.frombuffer(data, np.int64, len(self.marks))
        return Carry(marks.copy(), np.frombuffer(data, np.float64, offset=marks.nbytes).copy())


class Record(IntEnum):
    """How much of a trace to keep. Each level includes those before it."""

    OUTLIERS = 0
    ROWS = 1
    COVARIANCES = 2


class Trace(NamedTuple):
    """What happened at each row. NaN means undetermined; what is not recorded has no rows."""

    outlier: Flags
    mean: Floats
    std: Floats
    expected: Floats  # each channel, before the update
    expected_std: Floats  # sensor noise included
    cov: Floats


class Estimate(NamedTuple):
    mean: Floats
    std: Floats
    cov: Floats
    log_likelihood: float


class Filter(Protocol):
    @property
    def row_cost(self) -> float:
        """Roughly the least time that a row takes, in seconds."""

    def cost(self, block: Block) -> float:
        """The same for a whole block, counting what its gaps add."""

    def start(self) -> Carry:
        """The carry before any row."""

    def run(self, carry: Carry, block: Block, record: Record) -> tuple[Carry, Trace]:
        """Absorb rows that are later than the carry. A forecast is a run with nothing measured."""

    def describe(self, carry: Carry) -> Estimate:
        """The estimate that a carry holds."""

    def smooth(
        self, carry: Carry, block: Block, later: Floats | None, record: Record
    ) -> tuple[Floats, Trace]:
        """As `run`, but each row's estimate also uses the rows after it.

        Blocks are smoothed from last to first. `later` is what this returned for the next block.
        """
