"""One filter for every conjugate family, with forgetting toward the prior."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from estimators.arrays import Floats
from estimators.decisions.distributions import Part
from estimators.filters.conjugate import sweeps
from estimators.filters.conjugate.families import Family
from estimators.filters.conjugate.statistics import GAUSSIAN, PAIRS, Model
from estimators.filters.conjugate.sweeps import LIKELIHOOD, SIZE, TABLE
from estimators.filters.conjugate.tallies import NO_COUNT, NO_EXPOSURE
from estimators.filters.protocol import (
    LEVEL,
    NEVER,
    Block,
    Carry,
    DivergedError,
    Draw,
    Estimate,
    Health,
    Record,
    RowError,
    Trace,
)
from estimators.filters.saved import load_marks, save_marks
from estimators.filters.traces import NO_MATRICES, bare_trace
from estimators.quantiles import tails

_TAILS = tails(LEVEL)
# The normal scores at which a posterior's quantiles are worked out, to draw from it.
_SCORES = np.linspace(-5, 5, 161)


class Conjugate:
    pace = 0.0

    def __init__(self, family: Family, model: Model, channels: tuple[str, ...], unit: int) -> None:
        """`unit` is the nanoseconds in the gaps of `sample`."""
        self._family, self._model, self._channels, self._unit = family, model, channels, unit
        self._start = self._carry([NEVER, 0, NEVER], 0.0, 1.0, np.zeros_like(model.prior))
        m = len(channels)
        self.row_cost: float = 1e-9 * (30 * m + (m * m + m**3 / 12) * (model.family == GAUSSIAN))

    @staticmethod
    def _carry(marks: list[int], likelihood: float, size: float, table: Floats) -> Carry:
        return Carry(np.array([*marks, marks[0]]), np.append([likelihood, size], table))

    def cost(self, block: Block) -> float:
        return len(block.times) * self.row_cost + block.values.size * 1e-6 * (block.level > 0)

    def start(self) -> Carry:
        return self._start

    def run(self, carry: Carry, block: Block, record: Record) -> tuple[Carry, Trace]:
        return self._pass(carry, block, None, record)

    def smooth(
        self, carry: Carry, block: Block, later: Floats | None, record: Record
    ) -> tuple[Floats, Trace]:
        """`later` is a table of statistics, after its time in two halves that floats can hold."""
        earlier = np.zeros(2 + self._model.prior.size) if later is None else later.copy()
        return earlier, self._pass(carry, block, earlier, record)[1]

    def _pass(
        self, carry: Carry, block: Block, later: Floats | None, record: Record
    ) -> tuple[Carry, Trace]:
        (count, m), model = block.values.shape, self._model
        own = min(width := model.prior.shape[1], PAIRS)
        rows, sizes, trace = np.zeros((count, m, own)), np.empty((count, m)), bare_trace(count)
        before = after = NO_MATRICES
        if record:
            trace = trace._replace(expected=np.empty((count, m)), expected_std=np.empty((count, m)))
            after = np.empty((count, m, width if record == Record.COVARIANCES else own))
            before = np.empty_like(rows) if block.level else before
        marks, numbers = carry.marks.copy(), carry.numbers.copy()
        row, channel, reason = sweeps.forward(
            model[:], marks, numbers, block[:], trace[:], rows, sizes, before, after
        )
        if reason:
            raise self._refusal(block, row, channel, reason)
        if later is not None:
            table, anchor = later[2:].reshape(m, width), int(later[0]) * 2**32 + int(later[1])
            later[:2] = divmod(
                sweeps.backward(model[:], block[:], rows, table, anchor, after), 2**32
            )
        if record:
            trace = self._recorded(trace, before, after, sizes, block.level, record)
        return Carry(marks, numbers), trace

    def _refusal(self, block: Block, row: int, channel: int, reason: int) -> RowError:
        time, name = block.times.item(row), self._channels[channel]
        if reason == NO_COUNT:
            value = block.values.item(row, channel)
            return RowError(
                time,
                f"{name!r} is {value:.16g}, but a count is a whole number from 0 to 1e15. Correct "
                "it, or if it is an error code, give the model a range that leaves it out",
            )
        if reason == NO_EXPOSURE:
            exposure = block.inputs.item(row, 0)
            return RowError(
                time,
                f"the exposure is {'missing' if math.isnan(exposure) else f'{exposure:g}'}. Give "
                "each count the amount that it was counted over, which is above zero",
            )
        return DivergedError(time)

    @np.errstate(all="ignore")
    def _recorded(
        self,
        trace: Trace,
        before: Floats,
        after: Floats,
        sizes: Floats,
        level: float,
        record: Record,
    ) -> Trace:
        family = self._family
        mean, std = family.moments(after)
        trace = trace._replace(mean=_finite(mean), std=_finite(std), extra=np.empty((len(mean), 0)))
        if record == Record.COVARIANCES:
            trace = trace._replace(cov=self._covariance(after, std))
        if len(before):
            readings = family.band(before, sizes, trace.expected, trace.expected_std, level)
            bands = np.concatenate((family.quantiles(after, tails(level)), readings), axis=1)
            trace = trace._replace(bands=_finite(bands))
        return trace

    def _correlation(self, known: Floats) -> Floats:
        below = np.tril(self._family.correlation(known), -1)
        whole: Floats = below + below.swapaxes(-1, -2) + np.eye(len(self._channels))
        return whole

    def _covariance(self, known: Floats, std: Floats) -> Floats:
        products: Floats = std[..., None] * std[..., None, :]
        return products * self._correlation(known) if len(self._channels) > 1 else products

    @np.errstate(all="ignore")
    def describe(self, carry: Carry) -> Estimate:
        known = sweeps.posterior(self._model[:], *carry, 0.0)
        mean, std = self._family.moments(known)
        cov, likelihood = self._covariance(known, std), carry.numbers.item(LIKELIHOOD)
        return Estimate(mean, std, cov, likelihood, interval=self._family.quantiles(known, _TAILS))

    @np.errstate(all="ignore")
    def distribution(self, carry: Carry) -> list[Part]:
        return [Part(self._family.joint(sweeps.posterior(self._model[:], *carry, 0.0)))]

    def health(self, carry: Carry) -> list[Health]:
        return [Health(0, 0, 0.0, False)] * len(self._channels)

    def sample(
        self, carry: Carry, weights: Floats, gaps: Floats, count: int, rng: np.random.Generator
    ) -> Iterator[Draw]:
        """A path keeps its rank in each state's posterior as that fades: a Gaussian copula."""
        used, values = np.flatnonzero(weights), None
        with np.errstate(all="ignore"):
            related = self._correlation(sweeps.posterior(self._model[:], *carry, 0.0))
        cov = np.nan_to_num(related[np.ix_(used, used)])
        scores = rng.multivariate_normal(np.zeros(len(used)), cov, count, "ignore").T
        for ahead in [0.0, *(np.cumsum(gaps) * self._unit).tolist()]:
            if values is None or self._model.half_life < math.inf:
                known = sweeps.posterior(self._model[:], *carry, ahead)[used]
                with np.errstate(all="ignore"):
                    curves = self._family.quantiles(known, special.ndtr(_SCORES))
                pairs = zip(scores, curves, strict=True)
                values = weights[used] @ np.array([np.interp(z, _SCORES, c) for z, c in pairs])
            yield Draw(values, 0.0)

    def save(self, carry: Carry) -> dict[str, Any]:
        table = carry.numbers[TABLE:].reshape(self._model.prior.shape)
        return {
            **save_marks(carry, carry.numbers.item(LIKELIHOOD)),
            "statistics": {self._family.meaning: self._family.save(table, self._channels)},
            "size": carry.numbers.item(SIZE),
        }

    def load(self, saved: dict[str, Any]) -> Carry:
        own = saved.get("statistics", {}).get(self._family.meaning, {})
        table = self._family.load(own, self._channels)
        size = 1.0 if self._model.single else saved.get("size", 1.0)
        return self._carry(load_marks(saved), saved.get("log_likelihood") or 0.0, size, table)


def _finite(numbers: Floats) -> Floats:
    return np.where(np.isfinite(numbers), numbers, np.nan)
