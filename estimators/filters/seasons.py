"""Seasons start with a wide prior, and count as undetermined until the readings outweigh it.

An exactly diffuse start cannot serve. Within a small part of its period, a season differs from the
trend by less than rounding error, and the first readings would fix it at nonsense.
"""

import math

import numpy as np

from estimators.arrays import Flags, Floats, Ints
from estimators.decisions.distributions import Normal, Part
from estimators.filters.adapter import Adapter, Prepared
from estimators.filters.protocol import Block, Carry, Estimate, Filter, Trace

# A season is determined once its variance is under this share of its prior's.
_DETERMINED = 1e-10


def wide_variance(noise: float, wander: float) -> float:
    """From the sensor's variance, and that which the trend gains in the longest period."""
    return min(1e14 * (max(noise, min(wander, 1e4 * noise)) if noise else wander), 1e200)


class Seasonal(Adapter):
    """Each quantity shows its signal first and its season last. `owners` are each channel's."""

    def __init__(self, inner: Filter, priors: Floats, owners: Ints) -> None:
        super().__init__(inner, {})
        self._limits = np.where(priors > 0, np.sqrt(priors * _DETERMINED), math.inf)
        self._owners = owners

    def _unclear(self, std: Floats) -> tuple[Flags, Flags]:
        """By row, the quantities whose season is undetermined, and the states that are with it."""
        by_quantity = std.reshape(len(std), len(self._limits), -1)
        wide = by_quantity > self._limits[:, None]
        wide[:, :, :-1] = wide[:, :, :-1] & wide[:, :, -1:]
        wide[:, :, 1:-1] = wide[:, :, -1:]
        return wide[:, :, -1], wide.reshape(std.shape)

    def _finish(self, trace: Trace) -> Trace:
        if len(trace.mean):
            quantities, states = self._unclear(trace.std)
            channels = quantities[:, self._owners] & (
                trace.expected_std > self._limits[self._owners]
            )
            trace.mean[states] = trace.std[states] = np.nan
            trace.expected[channels] = trace.expected_std[channels] = np.nan
        return trace

    def prepare(self, block: Block, notes: Floats, before: int) -> Prepared:
        return Prepared(block, notes, self._finish)

    def describe(self, carry: Carry) -> Estimate:
        estimate = self.inner.describe(carry)
        if (states := self._unclear(estimate.std[None])[1][0]).any():
            estimate.mean[states] = estimate.std[states] = np.nan
            estimate.cov[states] = estimate.cov[:, states] = np.nan
        return estimate

    def distribution(self, carry: Carry) -> list[Part]:
        states = self.normal(carry)
        return [Part(Normal.of(states.mean + 0 * self.describe(carry).std, states.root))]
