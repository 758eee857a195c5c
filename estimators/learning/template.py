"""A linear model whose noise is yet to be filled in."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from estimators.arrays import Flags, Floats, Ints
from estimators.filters.kalman.layout import Model
from estimators.filters.linear_model import LinearModel
from estimators.filters.protocol import Block, Carry, Trace


class Noise(NamedTuple):
    """NaN is to be learned, or could not be."""

    process: Floats  # variance by source
    sensors: Floats  # variance by channel
    resolution: Floats  # by channel; zero for none
    damping: float = 0.0  # per time unit; zero for none

    def or_else(self, older: Noise) -> Noise:
        """With the older values wherever nothing could be learned."""
        unheard = np.isnan(self.sensors)
        return self._replace(
            process=np.where(np.isnan(self.process), older.process, self.process),
            sensors=np.where(unheard, older.sensors, self.sensors),
            resolution=np.where(unheard, older.resolution, self.resolution),
        )


class Formulas(Protocol):
    """What runs in place of a model that only stands in."""

    def adapted(self, model: Model) -> Model: ...

    def __call__(
        self,
        model: Model,
        stds: Floats,
        carry: Carry,
        block: Block,
        trace: Trace,
        later: Floats,
        scores: Floats,
    ) -> float:
        """Advance a carry in place, given by part the standard deviations of their own noises.

        Returns how much of the block's patience that took.
        """


class Template(NamedTuple):
    """Each source of process noise adds its variance along some directions."""

    model: LinearModel  # with no noise but what matrices gave
    directions: Floats
    sources: Ints  # of each direction
    settled: Floats  # by source and state, the prior variance for each unit of the source's
    # The prior variance of each state that starts wide, given those of sources and best sensor.
    wide: Callable[[Floats, float], Floats] | None = None
    formulas: Formulas | None = None
    inner: int = 0  # the last sources are noises in the formulas, and their directions only a guide

    @staticmethod
    def by_state(model: LinearModel, sources: int) -> Template:
        """A source for each state, or none at all."""
        n = len(model.dynamics)
        return Template(model, np.eye(sources, n), np.arange(sources), np.zeros((sources, n)))

    @property
    def additive(self) -> Floats:
        """The directions, with zeros for those that add no noise themselves."""
        return np.asarray(
            self.directions * (self.sources < len(self.settled) - self.inner)[:, None]
        )

    def _waiting(self, sources: Flags, deaf: bool) -> Flags:
        """The states that unknown sources drive, or all of them if no sensor's noise is known."""
        n, anything = len(self.model.dynamics), bool(sources.any())
        if deaf or not anything or sources.all() or self.model.by_row or self.wide is not None:
            return np.full(n, deaf or anything)
        driven: Flags = np.count_nonzero(self.directions[sources[self.sources]], axis=0) > 0
        for _ in range(n):
            driven |= (self.model.dynamics != 0) @ driven
        return driven

    def filled(self, noise: Noise) -> LinearModel:
        """The model, whose states wait as far as their noise is unknown."""
        model, unknown = self.model, np.isnan(noise.process)
        process = np.where(unknown, 0.0, noise.process)
        # Rounding to steps of Δ is an error of variance Δ²/12. Noise that flickers between steps
        # lets an average see through it, and sooner the larger it is (Widrow and Kollár,
        # Quantization Noise, 2008).
        rounding = np.minimum(noise.resolution, 1e150) ** 2 / 12
        sensors, blur = np.maximum(noise.sensors, rounding), rounding
        if rounding.any():
            excess = np.minimum(np.fmax(sensors - rounding, 0), 100 * rounding)
            blur = rounding * np.exp(-excess / np.maximum(rounding, 1e-300) * np.pi**2 / 3)
        measurement_cov = model.measurement_cov.copy()
        np.fill_diagonal(measurement_cov, sensors)
        added = (self.additive.T * process[self.sources]) @ self.directions
        prior, mean = process @ self.settled, model.prior_mean
        if self.wide is not None:
            wide = self.wide(process, float(np.fmin.reduce(sensors)))
            prior, mean = np.fmax(prior, wide), np.where(wide > 0, 0.0, mean)
        return replace(
            model,
            process_cov=model.process_cov + added,
            measurement_cov=measurement_cov,
            prior_mean=mean,
            prior_cov=model.prior_cov + np.diag(prior),
            blur=blur,
            waiting=self._waiting(unknown, bool(np.isnan(sensors).all())),
        )
