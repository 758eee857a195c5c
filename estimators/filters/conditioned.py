"""Regressions that filter in a well-conditioned basis, as batch fits do.

In the user's units, the terms and covariance of a polynomial in Unix time have no digits left. So
the filter reads the basis's weights, and the coefficients ride along as states that no row reads.
"""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from estimators.arrays import Floats
from estimators.covariance import covariance_root
from estimators.decisions.distributions import Part
from estimators.filters.adapter import Adapter, Prepared
from estimators.filters.linear import LinearFilter
from estimators.filters.linear_model import LinearModel
from estimators.filters.protocol import (
    LAST_MEASURED,
    NEVER,
    Block,
    Carry,
    Draw,
    Estimate,
    Filter,
    Health,
    Record,
    Trace,
)
from estimators.fits.basis import Basis
from estimators.fits.squares import finite

_ROUNDING = 1e-12
_MOST_GAIN = 300  # as a power of two


class Start(NamedTuple):
    """A belief about the weights of a basis."""

    basis: Basis
    mean: Floats
    directions: Floats  # rows whose outer products add up to the covariance
    unknown: Floats  # rows along which nothing is known


def _gain(basis: Basis) -> float:
    """Weights are held this many times over, so that the filter's pivots fall on them."""
    most = np.max((1 + abs(basis.centre)) / basis.scale, initial=1.0)
    return math.ldexp(1.0, min(basis.degree * (math.frexp(most)[1] + 1), _MOST_GAIN))


def _terms(basis: Basis, observations: Floats) -> Floats:
    """From rows of the design's terms."""
    with np.errstate(all="ignore"):
        own = basis.matrix(observations[:, basis.plain - basis.width])
    # A row that lacks a term comes as zeros, which may be far enough away to overflow.
    return np.where(np.isfinite(own), own, 0.0)


def centred_on(first: Floats, origin: Basis) -> Basis:
    """With the inputs of a row of terms as the centre, where their powers can be held."""
    centre = first[origin.plain - origin.width]
    held = abs(centre) < 2 ** (_MOST_GAIN / origin.degree)
    return origin._replace(
        centre=np.where(held & (np.arange(len(held)) < origin.inputs), centre, 0.0)
    )


def centred(block: Block, origin: Basis) -> Block:
    """With terms that span what its own do."""
    for row in np.flatnonzero(block.values == block.values)[:1]:
        terms = _terms(centred_on(block.observations[row], origin), block.observations)
        block = block._replace(observations=np.ascontiguousarray(terms))
    return block


class _Lifted(Adapter):
    """The states are the coefficients, then the weights. Raises `Unfittable` if they overflow."""

    def __init__(self, model: LinearModel, basis: Basis, notes: dict[str, int]) -> None:
        count = len(model.dynamics)
        self._basis, self._first = basis, basis.width - count
        with np.errstate(all="ignore"):
            weights = basis.from_user()[:, self._first :].T * _gain(basis)
            self._from_coefficients = np.hstack((np.eye(count), weights))
            drift = covariance_root(model.process_cov) @ self._from_coefficients
            process_cov = finite(drift.T @ drift)
        # Weights mean the same in a saved carry only if the basis is the same.
        meaning = (*model.labels.states, *notes), basis.centre.tolist(), basis.scale.tolist()
        mark, size = hashlib.sha256(repr(meaning).encode()).hexdigest()[:16], count + basis.width
        self._states = (
            *model.labels.states,
            *(f" weight {k} of {mark}" for k in range(basis.width)),
        )
        whole = replace(
            model,
            dynamics=np.eye(size) * (model.time_unit is None),
            control=np.zeros((size, 0)),
            observation=np.ones((1, size)),
            process_cov=process_cov,
            prior_mean=np.full(size, np.nan),
            prior_cov=np.zeros((size, size)),
            shown=np.arange(count),
            waiting=None,
            labels=model.labels._replace(states=self._states),
        )
        super().__init__(LinearFilter(whole), notes)

    def _believing(self, saved: dict[str, Any], start: Start) -> Carry:
        """An inner carry, with this belief in place of the saved one."""
        basis = start.basis
        with np.errstate(all="ignore"):
            lift = np.hstack((basis.to_user()[self._first :].T, np.eye(basis.width) * _gain(basis)))
            finite((start.directions @ lift) ** 2)
        return self.inner.load(self._lifted(saved, finite(lift), *start[1:]))

    def _lifted(self, saved: dict[str, Any], lift: Floats, *belief: Floats) -> dict[str, Any]:
        mean, directions, unknown = (own @ lift for own in belief)
        unknown[abs(unknown) <= _ROUNDING * (abs(belief[2]) @ abs(lift))] = 0.0
        size = len(self._states)
        part = {
            "states": self._states,
            "mean": mean,
            "directions": np.vstack((directions, np.zeros((size - len(directions), size)))),
            "unknown": unknown / abs(unknown).max(axis=1, keepdims=True),
            "unscored": 0,
            "doubt": np.zeros(size),
        }
        return saved | {"parts": [part]}

    def _basis_of(self, notes: Floats) -> Basis:
        return self._basis

    def prepare(self, block: Block, notes: Floats, before: int) -> Prepared:
        basis, terms = self._basis_of(notes), np.zeros((len(block.observations), len(self._states)))
        terms[:, -basis.width :] = _terms(basis, block.observations) / _gain(basis)
        return Prepared(block._replace(observations=terms), notes, lambda trace: trace)

    def wrote(self, saved: dict[str, Any]) -> bool:
        return any(tuple(part["states"]) == self._states for part in saved.get("parts", []))


class Continued(_Lifted):
    """Starts where a batch fit ended, and keeps its basis."""

    def __init__(self, model: LinearModel, start: Start) -> None:
        super().__init__(model, start.basis, {})
        self._start = self._believing(self.inner.save(self.inner.start()), start)
        self._plain = LinearFilter(model)

    def start(self) -> Carry:
        return self._start

    def load(self, saved: dict[str, Any]) -> Carry:
        if self.wrote(saved):
            return super().load(saved)
        saved = self._plain.save(self._plain.load(saved))
        part, count = saved["parts"][0], len(self._from_coefficients)
        rows = (np.array(part[key]).reshape(-1, count) for key in ("directions", "unknown"))
        lifted = self._lifted(saved, self._from_coefficients, np.array(part["mean"]), *rows)
        return super().load(lifted)


class _Far(_Lifted):
    """Its notes are the basis's centre."""

    def __init__(self, model: LinearModel, origin: Basis) -> None:
        super().__init__(model, origin, {"centre": len(origin.centre)})

    def _basis_of(self, notes: Floats) -> Basis:
        return self._basis._replace(centre=notes)

    def begun(self, blank: dict[str, Any], centre: Floats) -> Carry:
        """From a saved carry that has had no reading."""
        basis, every = self._basis_of(centre), np.eye(self._basis.width)
        nothing = Start(basis, np.zeros(len(every)), every[:0], every)
        return self._joined(self._believing(blank, nothing), centre)


class Centred:
    """A polynomial with an intercept, no prior and no drift. Its first reading sets the centre.

    While that is zero the plain filter serves, which is quicker and has a shorter carry.
    """

    def __init__(self, model: LinearModel, origin: Basis) -> None:
        self._model, self._origin, self._near = model, origin, LinearFilter(model)
        self.row_cost, self.pace = self._near.row_cost, self._near.pace

    @cached_property
    def _far(self) -> _Far:
        return _Far(self._model, self._origin)

    def cost(self, block: Block) -> float:
        return self._near.cost(block)

    def start(self) -> Carry:
        return self._near.start()

    def _own(self, carry: Carry) -> Filter:
        return self._near if len(carry.numbers) == len(self.start().numbers) else self._far

    def _anchored(self, carry: Carry, block: Block, centre: Floats) -> Carry:
        """`centre` holds if the block has no reading either."""
        if carry.marks[LAST_MEASURED] != NEVER:
            return carry
        for row in np.flatnonzero(block.values == block.values)[:1]:
            centre = centred_on(block.observations[row], self._origin).centre
        return self._far.begun(self._near.save(carry), centre) if centre.any() else carry

    def run(self, carry: Carry, block: Block, record: Record) -> tuple[Carry, Trace]:
        carry = self._anchored(carry, block, self._origin.centre)
        return self._own(carry).run(carry, block, record)

    def smooth(
        self, carry: Carry, block: Block, later: Floats | None, record: Record
    ) -> tuple[Floats, Trace]:
        """What later readings say is in their basis, so its centre goes back in a last row."""
        centre, count = self._origin.centre, len(self._origin.centre)
        if later is not None:
            later, centre = later[:, :-1].copy(), later[0, -1, :count]
        own = self._own(carry := self._anchored(carry, block, centre))
        earlier, trace = own.smooth(carry, block, later, record)
        earlier = np.pad(earlier, ((0, 0), (0, 1), (0, 0)))
        if own is not self._near:
            earlier[0, -1, :count] = self._far.split(carry)[1]
        return earlier, trace

    def describe(self, carry: Carry) -> Estimate:
        return self._own(carry).describe(carry)

    def distribution(self, carry: Carry) -> list[Part]:
        return self._own(carry).distribution(carry)

    def health(self, carry: Carry) -> list[Health]:
        return self._own(carry).health(carry)

    def sample(
        self, carry: Carry, weights: Floats, gaps: Floats, count: int, rng: np.random.Generator
    ) -> Iterator[Draw]:
        return self._own(carry).sample(carry, weights, gaps, count, rng)

    def save(self, carry: Carry) -> dict[str, Any]:
        return self._own(carry).save(carry)

    def load(self, saved: dict[str, Any]) -> Carry:
        far = "centre" in saved.get("notes", {}) and self._far.wrote(saved)
        return self._far.load(saved) if far else self._near.load(saved)
