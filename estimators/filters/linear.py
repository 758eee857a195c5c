"""The linear Gaussian family: the Kalman filter and smoother."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from estimators.arrays import Flags, Floats
from estimators.filters.kalman import passes, portable
from estimators.filters.kalman.outliers import BLUR, MOVE, RUN, STRAIN
from estimators.filters.kalman.setup import Setup, set_up
from estimators.filters.linear_model import LinearModel, following
from estimators.filters.protocol import (
    NEVER,
    Block,
    Carry,
    DivergedError,
    Draw,
    Estimate,
    Health,
    Record,
    Trace,
)
from estimators.gaussian.belief import HEAD, MEAN, WEIGHTS

# Seconds a row, under which no gaps can make a block slow.
_CHEAP = 2e-6
NO_ROWS = np.empty((0, 0))
NO_MATRICES = np.empty((0, 0, 0))
_NO_SCORES = np.empty((0, 0, 0, 0))


def bare_trace(rows: int) -> Trace:
    return Trace(np.zeros(rows, np.bool_), NO_ROWS, NO_ROWS, NO_ROWS, NO_ROWS, NO_MATRICES, NO_ROWS)


class LinearFilter:
    def __init__(self, model: LinearModel, split: bool = True) -> None:
        self._channels, self._states = model.observation.shape
        unjudged = None
        # Added to a result, these make it NaN where the noise is not known yet.
        self._blanks: tuple[Floats, Floats, float] | None = None
        if (waiting := model.waiting) is not None and waiting.any():
            model, idle, unjudged = following(model, waiting)
            means, stds = np.where(idle, np.nan, 0.0), np.where(waiting, np.nan, 0.0)
            self._blanks = means, stds, np.nan if unjudged.all() else 0.0
        self._matrices, self._setup = model, set_up(model, unjudged, split)
        self._model = self._setup.model
        self._start = self._carry(self._setup, np.zeros(model.control.shape[1]), [NEVER, 0, NEVER])
        parts, n, _ = self._model.generator.shape
        self.row_cost: float = 1e-9 * (parts * (15 * n + n**3 / 10) + self._channels * n * n / 10)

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

    def whole(self) -> "LinearFilter":
        """The same filter with all its states in one belief, where they may become correlated."""
        return LinearFilter(self._matrices, split=False)

    def belief(self, carry: Carry) -> Floats:
        """A view of the belief in a whole filter's carry, as `gaussian.belief` lays it out."""
        view: Floats = self._opened(carry)[0].beliefs[0]
        return view

    @cached_property
    def pace(self) -> float:
        if self._model.discrete:
            return 0.0
        n = self._model.generator.shape[1]
        rates = np.linalg.eigvals(self._model.generator[:, :, :n])
        return float(abs(rates).max() / self._model.time_unit)

    def cost(self, block: Block) -> float:
        rows, model = len(block.times), self._model
        if self.row_cost < _CHEAP or (model.discrete and not block.step):
            return rows * self.row_cost
        # Each change of gap works out a new transition, and each doubling costs about a row.
        gaps = np.diff(block.times.astype(np.float64))
        gaps = gaps[(gaps > 0) & ~np.isclose(gaps, np.roll(gaps, 1), rtol=0, atol=1e4)]
        reach = block.step if model.discrete else model.span * model.time_unit
        doublings = np.log2(np.maximum(gaps / reach, 1)).sum() * (model.discrete or not model.ends)
        return float(rows + len(gaps) * model.nodes.shape[1] + doublings) * self.row_cost

    def start(self) -> Carry:
        return self._start

    def run(self, carry: Carry, block: Block, record: Record) -> tuple[Carry, Trace]:
        return self._pass(carry, block, NO_MATRICES, record)

    def smooth(
        self, carry: Carry, block: Block, later: Floats | None, record: Record
    ) -> tuple[Floats, Trace]:
        parts, n, width = self._model.generator.shape
        earlier = np.zeros((parts, n + 1, width + 2)) if later is None else later.copy()
        return earlier, self._pass(carry, block, earlier, record)[1]

    def describe(self, carry: Carry) -> Estimate:
        n, model = self._states, self._model
        mean, std, cov = np.empty(n), np.empty(n), np.zeros((n, n))
        sizes = model.generator.shape[1], model.channels.shape[1]
        likelihood = passes.describe(carry.numbers, *sizes, mean, std, cov)
        if self._blanks is not None:
            likelihood += self._blanks[2]
        return Estimate(*self._reported(mean, std, cov), likelihood)

    def _reported(self, mean: Floats, std: Floats, cov: Floats) -> tuple[Floats, Floats, Floats]:
        """Without what is not known yet, or is no user's concern. States run along last axes."""
        if self._blanks is not None:
            mean, std = mean + self._blanks[0], std + self._blanks[1]
            cov = cov + (self._blanks[1] + self._blanks[1][:, None]) if len(cov) else cov
        if (shown := self._matrices.shown) is None:
            return mean, std, cov
        cov = cov.take(shown, -1).take(shown, -2) if len(cov) else cov
        return mean.take(shown, -1), std.take(shown, -1), cov

    def _pass(
        self, carry: Carry, block: Block, later: Floats, record: Record
    ) -> tuple[Carry, Trace]:
        rows, n, m = len(block.times), self._states, self._channels
        trace = bare_trace(rows)
        if record:
            mean, std, expected, expected_std = (np.empty((rows, k)) for k in (n, n, m, m))
            cov, extra = NO_MATRICES, np.empty((rows, m if self._matrices.by_row else 0))
            if record == Record.COVARIANCES:
                # Each part fills only its own block.
                cov = (np.zeros if len(self._model.generator) > 1 else np.empty)((rows, n, n))
            trace = Trace(trace.outlier, mean, std, expected, expected_std, cov, extra)
        marks, numbers = carry.marks.copy(), carry.numbers.copy()
        failed = passes.run(self._model[:], marks, numbers, block[:], trace[:], later, _NO_SCORES)
        if failed >= 0:
            raise DivergedError(block.times.item(failed))
        if record:
            if len(cov) and (unknown := np.isnan(mean)).any():
                cov[unknown[:, :, None] | unknown[:, None, :]] = np.nan
            mean, std, cov = self._reported(mean, std, cov)
            trace = trace._replace(mean=mean, std=std, cov=cov)
        return Carry(marks, numbers), trace

    def health(self, carry: Carry) -> list[Health]:
        memories, found = self._opened(carry)[0].memories, {}
        for channels, memory in zip(self._model.channels.tolist(), memories.tolist(), strict=True):
            counts = zip(channels, *memory[: STRAIN + 1], memory[RUN], strict=False)
            for channel, readings, changes, strain, run in counts:
                found[channel] = Health(int(readings), int(changes), strain, 0 < run < MOVE)
        return [found[channel] for channel in range(self._channels)]

    def sample(
        self, carry: Carry, weights: Floats, gaps: Floats, count: int, rng: np.random.Generator
    ) -> Iterator[Draw]:
        (model, beliefs, memories), held = self._opened(carry)
        n, full = model.generator.shape[1], np.zeros(self._states)
        full[slice(None) if self._matrices.shown is None else self._matrices.shown] = weights
        parts = {part: w for part, w in enumerate(full.reshape(-1, n)) if w.any()}

        def scatter(directions: Floats, variances: Floats) -> Floats:
            used = variances[:n] > 0
            roots = directions[:n, :n][used] * np.sqrt(variances[:n, None][used])
            # Mirrored pairs halve the draws, and keep the median of a symmetric future exact.
            half = rng.standard_normal((count // 2, len(roots))) @ roots
            return np.concatenate((half, -half))

        paths = {
            part: beliefs[part, MEAN, :n]
            + scatter(beliefs[part, HEAD:], beliefs[part, WEIGHTS])
            + scatter(np.eye(n), memories[part, BLUR])
            for part in parts
        }
        roughness = 0.0
        for gap in [0.0, *gaps.tolist()]:
            for part, w in parts.items() if gap else ():
                matrix, control, directions, variances = passes.transition(model[:], part, gap)
                drift = held @ control[:, :n] + scatter(directions, variances)
                paths[part] = paths[part] @ matrix[:, :n] + drift
                roughness += float((directions[:, :n] @ w) ** 2 @ variances[:n])
            yield Draw(np.sum([paths[part] @ w for part, w in parts.items()], axis=0), roughness)
            roughness = 0.0

    def save(self, carry: Carry) -> dict[str, Any]:
        time, count, measured = carry.marks.tolist()
        saved = portable.to_names(self._matrices, *self._opened(carry))
        return {"time": time, "count": count, "last_measured": measured, **saved}

    def load(self, saved: dict[str, Any]) -> Carry:
        marks = [saved["time"], saved["count"], saved["last_measured"]]
        # Another family's carry has none of these.
        saved = {"parts": [], "sensors": {}, "inputs": {}} | saved
        return self._carry(*portable.from_names(self._matrices, self._setup, saved), marks)


def unobservable(model: LinearModel) -> Flags:
    """The states that are still unknown after as many full rows as there are states, and one."""
    m, n = model.observation.shape
    plain = LinearFilter(replace(model, process_cov=np.eye(n), measurement_cov=np.eye(m)))
    # Uneven gaps cannot all be whole turns of a cycle.
    gap = min(0.5 / plain.pace, 1e15) if plain.pace else min(model.time_unit or 1, 1e15)
    times = (np.cumsum(2 + np.sin(np.arange(n + 1))) * max(gap, 1)).astype(np.int64)
    block = Block(times, np.zeros((n + 1, m)), NO_ROWS, np.zeros((n + 1, model.control.shape[1])))
    return np.isnan(plain.describe(plain.run(plain.start(), block, Record.OUTLIERS)[0]).mean)
