"""A whole filter from a few lines of NumPy, which take one row at a time."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from estimators.arrays import Floats
from estimators.decisions.distributions import Normal, Part
from estimators.filters.protocol import (
    COUNT,
    LAST_MEASURED,
    NEVER,
    TIME,
    Block,
    Carry,
    Draw,
    Estimate,
    Health,
    Record,
    Trace,
)
from estimators.filters.saved import load_marks, save_marks
from estimators.filters.traces import new_trace


class Rule(Protocol):
    """Pure functions of a *memory*, an array of fixed shape. Gaps are in time units.

    A number that is not finite stands for what the readings do not yet determine.
    """

    def start(self) -> Floats:
        """The memory before any row."""

    def predict(self, memory: Floats, gap: float) -> Floats: ...

    def update(self, memory: Floats, values: Floats) -> Floats:
        """By channel, with NaN for no reading."""

    def states(self, memory: Floats) -> tuple[Floats, Floats]:
        """Their mean and covariance."""

    def readings(self, memory: Floats) -> tuple[Floats, Floats]:
        """By channel, the next one's mean and standard deviation."""

    def transition(self, gap: float) -> Floats:
        """The matrix that carries the states' errors over a gap. Noise adds the rest."""


def _known(numbers: Floats) -> Floats:
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _root(cov: Floats) -> Floats:
    """Rows whose outer products add up to it. What is undetermined gets no spread."""
    cov = np.nan_to_num(_known(cov))
    std = np.sqrt(cov.diagonal().clip(0))
    unit = np.where(std > 0, std, 1.0)
    squares, axes = np.linalg.eigh(cov / unit / unit[:, None])
    return np.asarray((axes * np.sqrt(squares.clip(0))).T * std)


class Stepwise(NamedTuple):
    """Errors are taken as normal. A carry's numbers are the log-likelihood, then the memory."""

    rule: Rule
    names: tuple[str, ...]  # of the states
    unit: int  # the nanoseconds in a time unit
    gate: float  # standard deviations, past which a reading is flagged

    @property
    def row_cost(self) -> float:
        return 2e-5

    @property
    def pace(self) -> float:
        return 0.0

    def cost(self, block: Block) -> float:
        return len(block.times) * self.row_cost

    def _memory(self, carry: Carry) -> Floats:
        return carry.numbers[1:].reshape(self.rule.start().shape)

    def _moments(self, memory: Floats) -> tuple[Floats, Floats, Floats]:
        mean, cov = map(_known, self.rule.states(memory))
        return mean, np.sqrt(cov.diagonal()), cov

    def start(self) -> Carry:
        return Carry(np.array([NEVER, 0, NEVER]), np.append(0.0, self.rule.start()))

    @np.errstate(all="ignore")
    def run(self, carry: Carry, block: Block, record: Record) -> tuple[Carry, Trace]:
        marks, likelihood, memory = carry.marks.copy(), carry.numbers[0], self._memory(carry)
        trace = new_trace(record, len(block.times), len(self.names), block.values.shape[1], 0)
        for t, (time, values) in enumerate(zip(block.times.tolist(), block.values, strict=True)):
            if NEVER < (before := marks.item(TIME)) < time:
                memory = self.rule.predict(memory, (time - before) / self.unit)
            expected, spread = map(_known, self.rule.readings(memory))
            misses = (values - expected) / spread
            trace.outlier[t] = (abs(misses) > self.gate).any()
            likelihood -= np.nansum(misses**2 / 2 + np.log(spread * math.sqrt(math.tau)))
            sent, measured = not block.imagined[t : t + 1].any(), not np.isnan(values).all()
            if measured:
                memory = self.rule.update(memory, values)
            if measured and sent:
                marks[LAST_MEASURED] = time
            marks[TIME], marks[COUNT] = time, marks[COUNT] + sent
            if record:
                trace.expected[t], trace.expected_std[t] = expected, spread
                trace.mean[t], trace.std[t], cov = self._moments(memory)
                if record == Record.COVARIANCES:
                    trace.cov[t] = cov
        return Carry(marks, np.append(likelihood, memory)), trace

    def smooth(
        self, carry: Carry, block: Block, later: Floats | None, record: Record
    ) -> tuple[Floats, Trace]:
        raise NotImplementedError

    @np.errstate(all="ignore")
    def describe(self, carry: Carry) -> Estimate:
        return Estimate(*self._moments(self._memory(carry)), carry.numbers.item(0))

    def distribution(self, carry: Carry) -> list[Part]:
        mean, std, cov, *_ = self.describe(carry)
        return [Part(Normal.of(mean + 0 * std, _root(cov)))]

    def health(self, carry: Carry) -> list[Health]:
        with np.errstate(all="ignore"):
            return [Health(0, 0, 0.0, False) for _ in self.rule.readings(self._memory(carry))[0]]

    def sample(
        self, carry: Carry, weights: Floats, gaps: Floats, count: int, rng: np.random.Generator
    ) -> Iterator[Draw]:
        """The Gauss-Markov paths that agree with the forecast at every time."""
        memory, n = self._memory(carry), len(self.names)
        errors, cov = np.zeros((count, n)), np.zeros((n, n))
        for gap in [0.0, *gaps.tolist()]:
            memory = self.rule.predict(memory, gap) if gap else memory
            move = self.rule.transition(gap) if gap else np.eye(n)
            carried = move @ cov @ move.T
            mean, _, cov = map(np.nan_to_num, self._moments(memory))
            noise = _root(cov - carried)
            errors = errors @ move.T + rng.standard_normal((count, n)) @ noise
            yield Draw((mean + errors) @ weights, float(gap and np.sum((noise @ weights) ** 2)))

    @property
    def _meaning(self) -> str:
        """A saved memory serves only the same rule, of the same states."""
        return f"{type(self.rule).__name__} {self.rule.start().shape} of {self.names}"

    def save(self, carry: Carry) -> dict[str, Any]:
        # JSON has no NaN or infinity.
        memory = {self._meaning: [repr(number) for number in carry.numbers[1:].tolist()]}
        return {**save_marks(carry, carry.numbers.item(0)), "memory": memory}

    def load(self, saved: dict[str, Any]) -> Carry:
        memory = np.array(saved.get("memory", {}).get(self._meaning, self.rule.start()), np.float64)
        return Carry(
            np.array(load_marks(saved)), np.append(saved.get("log_likelihood") or 0.0, memory)
        )
