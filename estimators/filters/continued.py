"""A regression that starts where a batch fit ended, and keeps the fit's well-conditioned basis.

In the user's units, the terms and covariance of a polynomial in Unix time have no digits left. So
the filter reads the basis's weights, and the coefficients ride along as states that no row reads.
"""

import hashlib
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from estimators.arrays import Floats
from estimators.covariance import covariance_root
from estimators.filters.adapter import Adapter, Prepared
from estimators.filters.linear import LinearFilter
from estimators.filters.linear_model import LinearModel
from estimators.filters.protocol import Block, Carry
from estimators.fits.basis import Basis
from estimators.fits.squares import finite

_ROUNDING = 1e-12


class Start(NamedTuple):
    """A belief about the weights of a basis."""

    basis: Basis
    mean: Floats
    directions: Floats  # rows whose outer products add up to the covariance
    unknown: Floats  # rows along which nothing is known


class Continued(Adapter):
    """The states are the coefficients, then the weights. Raises `Unfittable` if they overflow."""

    def __init__(self, model: LinearModel, start: Start) -> None:
        basis, count = start.basis, len(model.dynamics)
        first, size = basis.width - count, count + basis.width
        self._plain, self._basis, self._features = LinearFilter(model), basis, basis.plain - first
        with np.errstate(all="ignore"):
            from_weights = np.hstack((basis.to_user()[first:].T, np.eye(basis.width)))
            self._from_coefficients = np.hstack((np.eye(count), basis.from_user()[:, first:].T))
            drift = covariance_root(model.process_cov) @ self._from_coefficients
            process_cov = finite(drift.T @ drift)
            finite((start.directions @ from_weights) ** 2)
        # Weights mean the same in a saved carry only if the basis is the same.
        mark = hashlib.sha256(
            repr((model.labels.states, *map(np.ndarray.tolist, basis[2:]))).encode()
        )
        weights = (f" weight {place} of {mark.hexdigest()[:16]}" for place in range(basis.width))
        self._states = (*model.labels.states, *weights)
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
        super().__init__(LinearFilter(whole), {})
        blank = self.inner.save(self.inner.start())
        self._start = self.inner.load(self._lifted(blank, from_weights, *start[1:]))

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

    def start(self) -> Carry:
        return self._start

    def prepare(self, block: Block, notes: Floats, before: int) -> Prepared:
        terms = np.zeros((len(block.observations), len(self._states)))
        with np.errstate(all="ignore"):
            own = self._basis.matrix(block.observations[:, self._features])
        # A row that lacks a term comes as zeros, which may be far enough away to overflow.
        terms[:, -self._basis.width :] = np.where(np.isfinite(own), own, 0.0)
        return Prepared(block._replace(observations=terms), notes, lambda trace: trace)

    def load(self, saved: dict[str, Any]) -> Carry:
        if any(tuple(part["states"]) == self._states for part in saved.get("parts", [])):
            return super().load(saved)
        saved = self._plain.save(self._plain.load(saved))
        part, count = saved["parts"][0], len(self._from_coefficients)
        rows = (np.array(part[key]).reshape(-1, count) for key in ("directions", "unknown"))
        lifted = self._lifted(saved, self._from_coefficients, np.array(part["mean"]), *rows)
        return super().load(lifted)
