"""Estimates as they are reported: within their bounds, and within half a turn.

The belief itself stays normal. Cutting it at every row would count the bounds again and again.
"""

import numpy as np

from estimators import truncated
from estimators.arrays import Flags, Floats
from estimators.decisions.distributions import Part
from estimators.filters.adapter import Adapter, Prepared
from estimators.filters.protocol import LEVEL, Block, Carry, Estimate, Filter, Trace

_FREE = np.array([[-np.inf], [np.inf]])


class Confined(Adapter):
    def __init__(self, inner: Filter, bounds: Floats, angles: Flags) -> None:
        super().__init__(inner, {})
        self._bounds, self._angles = bounds, np.flatnonzero(angles)
        self._bounded = bool(np.isfinite(bounds).any())
        self._turns = np.where(angles, 2 * np.pi, np.inf)

    def _wrapped(self, mean: Floats) -> Floats:
        for i in self._angles.tolist():
            mean[..., i] -= 2 * np.pi * np.rint(mean[..., i] / (2 * np.pi))
        return mean

    def describe(self, carry: Carry) -> Estimate:
        estimate = self.inner.describe(carry)
        mean, std = self._wrapped(estimate.mean), estimate.std
        if not self._bounded:
            return estimate
        interval = truncated.interval(mean, std, self._bounds, LEVEL)
        return Estimate(
            *truncated.estimate(mean, std, estimate.cov, self._bounds), *estimate[3:5], interval
        )

    def distribution(self, carry: Carry) -> list[Part]:
        return [Part(self.normal(carry).wrapping(self._turns)._replace(bounds=self._bounds))]

    def prepare(self, block: Block, notes: Floats, before: int) -> Prepared:
        def finish(trace: Trace) -> Trace:
            if not len(trace.mean):
                return trace
            mean, bands = self._wrapped(trace.mean), trace.bands
            if not self._bounded:
                return trace
            if block.level:
                states = truncated.interval(mean, trace.std, self._bounds, block.level)
                readings = truncated.interval(
                    trace.expected, trace.expected_std, _FREE, block.level
                )
                bands = np.concatenate((states, readings), axis=1)
            mean, std, cov = truncated.estimate(mean, trace.std, trace.cov, self._bounds)
            return trace._replace(mean=mean, std=std, cov=cov, bands=bands)

        return Prepared(block, notes, finish)
