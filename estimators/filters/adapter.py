"""Filters that prepare rows for another filter, and translate its answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from estimators.arrays import Flags, Floats
from estimators.decisions.distributions import Normal, Part
from estimators.filters.protocol import (
    TIME,
    Block,
    Carry,
    Draw,
    Estimate,
    Filter,
    Health,
    Record,
    Trace,
)


class Prepared(NamedTuple):
    block: Block
    notes: Floats  # as they are after the block
    finish: Callable[[Trace], Trace]


class Adapter(ABC):
    """What it remembers is `notes`: groups of numbers by name, NaN at first, that end the carry."""

    def __init__(self, inner: Filter, notes: dict[str, int]) -> None:
        self.inner, self._notes, self._count = inner, notes, sum(notes.values())
        self.row_cost = inner.row_cost

    @abstractmethod
    def prepare(self, block: Block, notes: Floats, before: int) -> Prepared:
        """`before` is the time of the row before the block."""

    def split(self, carry: Carry) -> tuple[Carry, Floats]:
        cut = len(carry.numbers) - self._count
        return Carry(carry.marks, carry.numbers[:cut]), carry.numbers[cut:]

    def _joined(self, carry: Carry, notes: Floats) -> Carry:
        return Carry(carry.marks, np.append(carry.numbers, notes)) if self._count else carry

    @property
    def pace(self) -> float:
        return self.inner.pace

    def cost(self, block: Block) -> float:
        return self.inner.cost(block)

    def start(self) -> Carry:
        return self._joined(self.inner.start(), np.full(self._count, np.nan))

    def run(self, carry: Carry, block: Block, record: Record) -> tuple[Carry, Trace]:
        carry, notes = self.split(carry)
        block, notes, finish = self.prepare(block, notes, carry.marks.item(TIME))
        carry, trace = self.inner.run(carry, block, record)
        return self._joined(carry, notes), finish(trace)

    def smooth(
        self, carry: Carry, block: Block, later: Floats | None, record: Record
    ) -> tuple[Floats, Trace]:
        carry, notes = self.split(carry)
        block, _, finish = self.prepare(block, notes, carry.marks.item(TIME))
        earlier, trace = self.inner.smooth(carry, block, later, record)
        return earlier, finish(trace)

    def describe(self, carry: Carry) -> Estimate:
        return self.inner.describe(self.split(carry)[0])

    def distribution(self, carry: Carry) -> list[Part]:
        return self.inner.distribution(self.split(carry)[0])

    def normal(self, carry: Carry) -> Normal:
        """The distribution of an inner filter that is Gaussian."""
        return cast(Normal, Adapter.distribution(self, carry)[0].states)

    def health(self, carry: Carry) -> list[Health]:
        return self.inner.health(self.split(carry)[0])

    def sample(
        self, carry: Carry, weights: Floats, gaps: Floats, count: int, rng: np.random.Generator
    ) -> Iterator[Draw]:
        return self.inner.sample(self.split(carry)[0], weights, gaps, count, rng)

    def save(self, carry: Carry) -> dict[str, Any]:
        carry, notes = self.split(carry)
        saved, numbers = self.inner.save(carry), iter(notes.tolist())
        own = {name: [next(numbers) for _ in range(size)] for name, size in self._notes.items()}
        return {**saved, "notes": saved.get("notes", {}) | own}

    def load(self, saved: dict[str, Any]) -> Carry:
        notes: list[float | None] = []
        for name, size in self._notes.items():
            notes += ([None] * size + saved.get("notes", {}).get(name, []))[-size:]
        return self._joined(self.inner.load(saved), np.array(notes, np.float64))


def within(block: Block, bounds: Floats) -> tuple[Block, Flags]:
    """The block without the readings that are out of range, and where those were."""
    wild = outside(block.values, bounds)
    return block._replace(
        values=np.where(wild, np.nan, block.values)
    ) if wild.any() else block, wild


def outside(values: Floats, bounds: Floats) -> Flags:
    """Which readings lie outside their channel's bounds: a row of lows, and one of highs."""
    wild: Flags = (values < bounds[0]) | (values > bounds[1])
    return wild


class Bounded(Adapter):
    """Flags readings outside their range, and does not use them."""

    def __init__(self, inner: Filter, bounds: Floats) -> None:
        super().__init__(inner, {})
        self._bounds = bounds

    def usable(self, block: Block) -> tuple[Block, Flags]:
        return within(block, self._bounds)

    def prepare(self, block: Block, notes: Floats, before: int) -> Prepared:
        usable, wild = self.usable(block)
        if usable is block:
            return Prepared(block, notes, lambda trace: trace)
        flagged = wild.any(axis=1)
        return Prepared(
            usable, notes, lambda trace: trace._replace(outlier=trace.outlier | flagged)
        )


class WholeRows(Bounded):
    """With one reading outside its range, none of the row is used."""

    def prepare(self, block: Block, notes: Floats, before: int) -> Prepared:
        usable, notes, finish = super().prepare(block, notes, before)
        spoiled = outside(block.values, self._bounds).any(axis=1, keepdims=True)
        return Prepared(
            usable._replace(values=np.where(spoiled, np.nan, block.values)), notes, finish
        )
