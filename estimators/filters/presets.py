"""Presets: linear models that need no matrices from the user."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from estimators.arrays import Floats
from estimators.filters.kalman.layout import BY_GAP, BY_LEVEL, KEPT
from estimators.filters.linear_model import Labels, LinearModel
from estimators.filters.seasons import wide_variance
from estimators.learning.template import Template


class Shape(NamedTuple):
    """How one quantity moves.

    Its states are the signal and `order` − 1 derivatives of its trend; with seasons, their sum and
    then their other coordinates; with `lags`, how far the rate is from its long-run average.
    """

    order: int
    cycles: tuple[float, ...]  # the seasons' periods in nanoseconds, longest first
    time_unit: int
    lags: bool = False

    @property
    def size(self) -> int:
        return self.order + 2 * len(self.cycles) + self.lags

    @property
    def shown(self) -> int:
        return self.order + bool(self.cycles)

    def labels(self, name: str, damped: bool) -> tuple[str, ...]:
        per = f" per {self.time_unit} ns"
        names = [name, f"{name} rate{per}", f"{name} acceleration{per}"][: self.order]
        waves = [
            f"{name} {wave} {period!r} ns" for period in self.cycles for wave in ("cos", "sin")
        ]
        waves[:1] = [f"{name} seasons {list(self.cycles)} ns"] * bool(waves)
        return (*names, *waves, *[f"{name} rate over average{per}" * damped] * self.lags)


@lru_cache(maxsize=32)
def quantity(shape: Shape, damping: float, reads: tuple[int, ...]) -> Template:
    """The model of a quantity whose sensors read these states, with nothing known of any state.

    White noise drives the last derivative. A second source makes the seasons change their shape.
    """
    shape = shape._replace(lags=shape.lags or damping > 0)
    n, order, waves = shape.size, shape.order, 2 * len(shape.cycles)
    F, directions = np.zeros((n, n)), np.zeros((1 + waves, n))
    mean, cov, release = np.full(n, np.nan), np.zeros((n, n)), np.full(n, BY_GAP)
    settled = np.zeros((1 + bool(waves), n))
    F[:order, :order], directions[0, order - 1] = np.eye(order, k=1), 1.0
    if shape.lags:
        mean[-1], release[-1] = 0.0, KEPT
    if damping and order == 2:
        F[1, -1] = F[-1, -1] = -damping
        directions[0, -1], settled[0, -1] = 1.0, 0.5 / damping
    elif damping:
        # Critically damped, so that the rate falls back without swinging past.
        F[-1, 2], F[2, 2], F[2, -1] = 1.0, -2 * damping, -(damping**2)
        settled[0, -1] = 0.25 / damping**3
    elif shape.lags:
        cov[-1, -1] = 1.0
    fastest = 2.5 * damping
    if waves:
        for place, period in zip(range(order, n, 2), shape.cycles, strict=False):
            turn = 2 * math.pi * shape.time_unit / period
            F[place, place + 1], F[place + 1, place] = turn, -turn
            fastest = max(fastest, turn)
        directions[1:, order : order + waves] = np.eye(waves)
        release[order : order + waves] = BY_LEVEL
        # The signal takes the trend's place, and the sum of the cosines the first one's. Early on
        # the parts are far less certain than the whole, and adding them up would lose its digits.
        basis = np.eye(n)
        basis[0, order : order + waves : 2] = basis[order, order : order + waves : 2] = 1.0
        F, directions = basis @ F @ np.rint(np.linalg.inv(basis)), directions @ basis.T
    model = LinearModel(
        dynamics=F,
        control=np.zeros((n, 0)),
        observation=np.eye(n)[list(reads)],
        process_cov=np.zeros((n, n)),
        measurement_cov=np.zeros((len(reads), len(reads))),
        prior_mean=mean,
        prior_cov=cov,
        time_unit=shape.time_unit,
        shown=np.arange(shape.shown) if shape.shown < n else None,
        release=release,
        fastest=fastest or None,
        unscored=order + waves if waves else 0,
    )

    def wide(process: Floats, noise: float) -> Floats:
        period = shape.cycles[0] / shape.time_unit
        wander = float(process[0]) * period ** (2 * order - 1) + float(process[1]) * period
        return np.where(release == BY_LEVEL, wide_variance(noise, wander), 0.0)

    sources = np.minimum(np.arange(1 + waves), 1)
    return Template(model, directions, sources, settled, wide if waves else None)


def side_by_side(models: Sequence[LinearModel], labels: Labels) -> LinearModel:
    """Quantities of one shape as one model, with the first one's options."""
    first, n = models[0], len(models[0].dynamics)
    if len(models) == 1:
        return replace(first, labels=labels)

    def joined(field: str) -> Floats:
        return np.concatenate([getattr(model, field) for model in models])

    square: dict[str, Any] = {
        field: block_diag(*(getattr(model, field) for model in models))
        for field in ("dynamics", "observation", "process_cov", "prior_cov")
    }
    flat: dict[str, Any] = {
        field: joined(field) for field in ("control", "prior_mean", "blur", "release", "waiting")
    }
    starts = n * np.arange(len(models))[:, None]
    return replace(
        first,
        **square,
        **flat,
        measurement_cov=np.diag(np.concatenate([m.measurement_cov.diagonal() for m in models])),
        shown=None if first.shown is None else (starts + first.shown).ravel(),
        fastest=max(model.fastest or 0.0 for model in models) or None,
        labels=labels,
    )


def with_shared_noise(model: LinearModel, drives: Sequence[Floats], cov: Floats) -> LinearModel:
    """With the covariance between the quantities' noises, each of which drives along one row."""
    between, directions = cov - np.diag(cov.diagonal()), block_diag(*drives)
    return replace(model, process_cov=model.process_cov + directions.T @ between @ directions)


def with_prior(model: LinearModel, mean: Floats, cov: Floats) -> LinearModel:
    """With a prior for the states that are shown."""
    given = ~np.isnan(mean)
    states = (np.arange(len(mean)) if model.shown is None else model.shown)[given]
    prior_mean, prior_cov = model.prior_mean.copy(), model.prior_cov.copy()
    prior_mean[states], prior_cov[np.ix_(states, states)] = mean[given], cov[np.ix_(given, given)]
    return replace(model, prior_mean=prior_mean, prior_cov=prior_cov)
