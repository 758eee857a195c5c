"""What linear, extended and unscented filters share: the carry, the trace and the estimate."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from estimators.arrays import Floats
from estimators.decisions.distributions import Normal, Part
from estimators.filters.kalman import passes, portable
from estimators.filters.kalman.backward import nothing_later
from estimators.filters.kalman.outliers import BLUR, DOUBT, MOVE, RUN, STRAIN
from estimators.filters.kalman.setup import Setup, moments_of
from estimators.filters.linear_model import LinearModel
from estimators.filters.protocol import (
    NEVER,
    Block,
    Carry,
    Estimate,
    Health,
    Record,
    Trace,
)
from estimators.filters.saved import load_marks, save_marks
from estimators.filters.traces import NO_MATRICES, new_trace
from estimators.gaussian.belief import LIKELIHOOD, TALLY

NO_SCORES = np.empty((0, 0, 0, 0))


class Blanks(NamedTuple):
    """Added to a result, these make it NaN where the noise is not known yet."""

    means: Floats
    stds: Floats
    likelihood: float


class KalmanFilter(ABC):
    def __init__(self, model: LinearModel, setup: Setup, blanks: Blanks | None) -> None:
        self._channels, self._states = model.observation.shape
        self._matrices, self._setup, self._model, self._blanks = model, setup, setup.model, blanks
        self._start = self._carry(setup, np.zeros(model.control.shape[1]), [NEVER, 0, NEVER])

    @abstractmethod
    def _advance(self, carry: Carry, block: Block, trace: Trace, later: Floats) -> None:
        """Run the kernel, which changes all but the block in place."""

    @staticmethod
    def _carry(setup: Setup, held: Floats, marks: list[int]) -> Carry:
        numbers = np.concatenate((setup.beliefs.ravel(), setup.memories.ravel(), held))
        return Carry(np.array(marks), numbers)

    def _opened(self, carry: Carry) -> tuple[Setup, Floats]:
        """A carry's beliefs and memories, and its held inputs."""
        _, beliefs, memories = self._setup
        first, second = beliefs.size, beliefs.size + memories.size
        beliefs = carry.numbers[:first].reshape(beliefs.shape)
        memories = carry.numbers[first:second].reshape(memories.shape)
        return Setup(self._model, beliefs, memories), carry.numbers[second:]

    def belief(self, carry: Carry) -> Floats:
        """A view of the belief in a whole filter's carry, as `gaussian.belief` lays it out."""
        view: Floats = self._opened(carry)[0].beliefs[0]
        return view

    @cached_property
    def pace(self) -> float:
        return self._matrices.pace

    def start(self) -> Carry:
        return self._start

    def run(self, carry: Carry, block: Block, record: Record) -> tuple[Carry, Trace]:
        return self._pass(carry, block, NO_MATRICES, record)

    def smooth(
        self, carry: Carry, block: Block, later: Floats | None, record: Record
    ) -> tuple[Floats, Trace]:
        earlier = nothing_later(*self._model.generator.shape) if later is None else later.copy()
        return earlier, self._pass(carry, block, earlier, record)[1]

    def describe(self, carry: Carry) -> Estimate:
        n, model = self._states, self._model
        mean, std, cov = np.empty(n), np.empty(n), np.zeros((n, n))
        sizes = model.generator.shape[1], model.channels.shape[1]
        likelihood = passes.describe(carry.numbers, *sizes, mean, std, cov)
        if self._blanks is not None:
            likelihood += self._blanks.likelihood
        return Estimate(*self._reported(mean, std, cov), likelihood)

    def distribution(self, carry: Carry) -> list[Part]:
        """From the factor, since a covariance has lost the digits of a difference of states."""
        (_, beliefs, memories), _ = self._opened(carry)
        n = self._states // len(beliefs)
        root = np.zeros((2 * self._states, self._states))
        for part, (belief, memory) in enumerate(zip(beliefs, memories, strict=True)):
            own = moments_of(belief, memory[DOUBT] + memory[BLUR])[1]
            root[2 * n * part : 2 * n * (part + 1), n * part : n * (part + 1)] = own
        if (shown := self._matrices.shown) is not None:
            root = root[:, shown]
        mean, std, *_ = self.describe(carry)
        return [Part(Normal.of(np.where(np.isfinite(std), mean, np.nan), root))]

    def _reported(self, mean: Floats, std: Floats, cov: Floats) -> tuple[Floats, Floats, Floats]:
        """Without what is not known yet, or is no user's concern. States run along last axes."""
        if self._blanks is not None:
            mean, std = mean + self._blanks.means, std + self._blanks.stds
            cov = cov + (self._blanks.stds + self._blanks.stds[:, None]) if len(cov) else cov
        if (shown := self._matrices.shown) is None:
            return mean, std, cov
        cov = cov.take(shown, -1).take(shown, -2) if len(cov) else cov
        return mean.take(shown, -1), std.take(shown, -1), cov

    def _pass(
        self, carry: Carry, block: Block, later: Floats, record: Record
    ) -> tuple[Carry, Trace]:
        rows, n, m = len(block.times), self._states, self._channels
        trace = new_trace(record, rows, n, m, m if self._matrices.by_row else 0)
        mean, std, cov = trace.mean, trace.std, trace.cov
        if len(self._model.generator) > 1:
            # Each part fills only its own block.
            cov.fill(0.0)
        carry = Carry(carry.marks.copy(), carry.numbers.copy())
        self._advance(carry, block, trace, later)
        if record:
            if len(cov) and (unknown := np.isnan(mean)).any():
                cov[unknown[:, :, None] | unknown[:, None, :]] = np.nan
            mean, std, cov = self._reported(mean, std, cov)
            trace = trace._replace(mean=mean, std=std, cov=cov)
        return carry, trace

    def health(self, carry: Carry) -> list[Health]:
        memories, found = self._opened(carry)[0].memories, {}
        for channels, memory in zip(self._model.channels.tolist(), memories.tolist(), strict=True):
            counts = zip(channels, *memory[: STRAIN + 1], memory[RUN], strict=False)
            for channel, readings, changes, strain, run in counts:
                found[channel] = Health(int(readings), int(changes), strain, 0 < run < MOVE)
        return [found[channel] for channel in range(self._channels)]

    def save(self, carry: Carry) -> dict[str, Any]:
        setup, held = self._opened(carry)
        likelihood = float(setup.beliefs[:, TALLY, LIKELIHOOD].sum())
        return save_marks(carry, likelihood) | portable.to_names(self._matrices, setup, held)

    def load(self, saved: dict[str, Any]) -> Carry:
        setup, held = portable.from_names(self._matrices, self._setup, saved)
        return self._carry(setup, held, load_marks(saved))
