"""What every filter offers. A filter is pure: it reads no clock and changes no argument."""

import math
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

import numpy as np

from estimators.arrays import Flags, Floats, Ints
from estimators.decisions.distributions import Part

NEVER = -(2**63)
# Places in `Carry.marks`. A family may add its own after these.
TIME, COUNT, LAST_MEASURED = 0, 1, 2
# The probability in an estimate's own interval.
LEVEL = 0.95


class RowError(ValueError):
    """The filter cannot take the row at this time. The reason reads on from "At row 3, "."""

    def __init__(self, time: int, reason: str) -> None:
        super().__init__(time, reason)
        self.time, self.reason = time, reason


class DivergedError(RowError):
    """The estimate left the range of floating point at this time."""

    def __init__(self, time: int) -> None:
        super().__init__(
            time,
            "the estimate grows past what a number can hold. Look for a reading or an accuracy "
            "near there that is far out of scale with the model",
        )


class OverdueError(Exception):
    """The block would take longer than its `patience`."""


class Block(NamedTuple):
    """Rows in order of time. Rows that share a time must share a block.

    NaN means "not given": no reading, the model's own accuracy, or the input as it was.
    """

    times: Ints  # nanoseconds
    values: Floats  # by row and channel
    stds: Floats  # as `values`, or with no rows
    inputs: Floats  # by row and input
    step: int = 0  # nanoseconds in a discrete step; zero for one step per distinct time
    imagined: Flags = np.empty(0, np.bool_)  # by row, those that no sensor sent; or empty
    observations: Floats = np.empty((0, 0))  # each row's own sensor row, or no rows
    level: float = 0.0  # the probability in the trace's bands; zero if none are wanted
    patience: float = math.inf  # seconds, for a filter whose `cost` cannot foresee its work

    def at(self, rows: Ints | slice) -> Block:
        return Block._make(p[rows] if isinstance(p, np.ndarray) and len(p) else p for p in self)

    def newest(self, count: int) -> Block:
        return self.at(slice(-count, None))


class Carry(NamedTuple):
    """All that a filter remembers, as two flat arrays, so that any family's can be stored."""

    marks: Ints
    numbers: Floats

    def to_bytes(self) -> bytes:
        return self.marks.tobytes() + self.numbers.tobytes()

    def restored(self, data: bytes) -> Carry:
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
    extra: Floats  # columns of the family's own, any classes' probabilities first
    # By row, then by state and after those by channel, a low and a high at the block's `level`.
    # Left empty, they are those of normal distributions.
    bands: Floats = np.empty((0, 0, 2))

    def at(self, rows: Flags | Ints | slice) -> Trace:
        return Trace._make(part[rows] if len(part) else part for part in self)


class Estimate(NamedTuple):
    mean: Floats
    std: Floats
    cov: Floats
    log_likelihood: float
    extra: Floats = np.empty(0)
    interval: Floats = np.empty((0, 2))  # by state, at LEVEL; or empty, if it is the normal one


class Health(NamedTuple):
    """What has come in on one channel. Only a model that is watched keeps count."""

    readings: int
    changes: int  # readings that differed from the one before
    strain: float  # the recent mean of z², less one
    doubted: bool  # the newest were held back, and may yet prove to be a move


class Draw(NamedTuple):
    """A state's value on many possible futures, at one time."""

    values: Floats
    # The variance that noise has added to it since the time before: on all paths, or on each.
    roughness: float | Floats


class Filter(Protocol):
    @property
    def row_cost(self) -> float:
        """Roughly the least time that a row takes, in seconds."""

    @property
    def pace(self) -> float:
        """The fastest that a state turns or decays, in radians a nanosecond."""

    def cost(self, block: Block) -> float:
        """The least time that a block takes, counting what its gaps add."""

    def start(self) -> Carry:
        """The carry before any row."""

    def run(self, carry: Carry, block: Block, record: Record) -> tuple[Carry, Trace]:
        """Absorb rows that are later than the carry. A forecast is a run with nothing measured."""

    def describe(self, carry: Carry) -> Estimate:
        """The estimate that a carry holds."""

    def distribution(self, carry: Carry) -> list[Part]:
        """The mixture that `describe` sums up."""

    def smooth(
        self, carry: Carry, block: Block, later: Floats | None, record: Record
    ) -> tuple[Floats, Trace]:
        """As `run`, but each row's estimate also uses the rows after it.

        Blocks are smoothed from last to first. `later` is what this returned for the next block.
        A family that cannot smooth says so in its spec, and is never asked.
        """

    def health(self, carry: Carry) -> list[Health]:
        """By channel."""

    def sample(
        self, carry: Carry, weights: Floats, gaps: Floats, count: int, rng: np.random.Generator
    ) -> Iterator[Draw]:
        """Futures of weights·state: at the carry's time, then after each gap.

        Gaps are in time units, or steps. The weighted states must be determined. Readings that
        are held back play no part. Weights for any classes follow those of the states: a class
        counts as one on the paths that are in it.
        """

    def save(self, carry: Carry) -> dict[str, Any]:
        """A carry as JSON by name, which outlasts the layout of its arrays and the model itself."""

    def load(self, saved: dict[str, Any]) -> Carry:
        """The start, with whatever a saved carry knew under the same names."""
