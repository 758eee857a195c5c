"""The linear Gaussian family: the Kalman filter and smoother."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from estimators.arrays import Flags, Floats, Ints
from estimators.filters.kalman import crowd, passes
from estimators.filters.kalman.family import NO_SCORES, Blanks, KalmanFilter
from estimators.filters.kalman.outliers import BLUR
from estimators.filters.kalman.setup import moments_of, set_up
from estimators.filters.linear_model import LinearModel, following
from estimators.filters.protocol import (
    Block,
    Carry,
    DivergedError,
    Draw,
    Record,
    Trace,
)
from estimators.filters.traces import NO_ROWS

# Seconds a row, under which no gaps can make a block slow.
_CHEAP = 2e-6


class LinearFilter(KalmanFilter):
    def __init__(self, model: LinearModel, split: bool = True) -> None:
        unjudged, blanks = None, None
        if (waiting := model.waiting) is not None and waiting.any():
            model, idle, unjudged = following(model, waiting)
            means, stds = np.where(idle, np.nan, 0.0), np.where(waiting, np.nan, 0.0)
            blanks = Blanks(means, stds, np.nan if unjudged.all() else 0.0)
        super().__init__(model, set_up(model, unjudged, split), blanks)
        parts, n, _ = self._model.generator.shape
        self.row_cost: float = 1e-9 * (parts * (15 * n + n**3 / 10) + self._channels * n * n / 10)

    def _advance(self, carry: Carry, block: Block, trace: Trace, later: Floats) -> None:
        if (
            failed := passes.run(self._model[:], *carry, block[:], trace[:], later, NO_SCORES)
        ) >= 0:
            raise DivergedError(block.times.item(failed))

    def packed(self) -> Ints:
        """As a member of a crowd."""
        zeros, shown = np.zeros(self._states), self._matrices.shown
        blanks = np.column_stack(self._reported(zeros, zeros, NO_ROWS)[:2]).ravel()
        shown = np.arange(self._states) if shown is None else shown
        return crowd.packed_filter(self._model, shown, blanks)

    def whole(self) -> LinearFilter:
        """The same filter with all its states in one belief, where they may become correlated."""
        return LinearFilter(self._matrices, split=False)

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

    def sample(
        self, carry: Carry, weights: Floats, gaps: Floats, count: int, rng: np.random.Generator
    ) -> Iterator[Draw]:
        (model, beliefs, memories), _ = self._opened(carry)
        n, full = model.generator.shape[1], np.zeros(self._states)
        full[slice(None) if self._matrices.shown is None else self._matrices.shown] = weights
        parts = {part: w for part, w in enumerate(full.reshape(-1, n)) if w.any()}
        paths = {}
        for part in parts:
            mean, root = moments_of(beliefs[part], memories[part, BLUR])
            paths[part] = mean + _scatter(root, count, rng)
        roughness = 0.0
        for gap in [0.0, *gaps.tolist()]:
            for part, w in parts.items() if gap else ():
                paths[part], noise = self.moved(carry, paths[part], 0.0, gap, rng, part)
                roughness += float(w @ noise @ w)
            yield Draw(np.sum([paths[part] @ w for part, w in parts.items()], axis=0), roughness)
            roughness = 0.0

    def moved(
        self,
        carry: Carry,
        paths: Floats,
        since: float,
        gap: float,
        rng: np.random.Generator,
        part: int = 0,
    ) -> tuple[Floats, Floats]:
        (count, n), held = paths.shape, self._opened(carry)[1]
        matrix, control, directions, variances = passes.transition(self._model[:], part, gap)
        root = directions[:, :n] * np.sqrt(variances[:n, None])
        return paths @ matrix[:, :n] + held @ control[:, :n] + _scatter(
            root, count, rng
        ), root.T @ root


def _scatter(root: Floats, count: int, rng: np.random.Generator) -> Floats:
    root = root[root.any(axis=1)]
    # Mirrored pairs halve the draws, and keep the median of a symmetric future exact.
    half = rng.standard_normal(((count + 1) // 2, len(root))) @ root
    return np.concatenate((half, -half))[:count]


def unobservable(model: LinearModel) -> Flags:
    """The states that are still unknown after as many full rows as there are states, and one."""
    m, n = model.observation.shape
    plain = LinearFilter(replace(model, process_cov=np.eye(n), measurement_cov=np.eye(m)))
    # Uneven gaps cannot all be whole turns of a cycle.
    gap = min(0.5 / plain.pace, 1e15) if plain.pace else min(model.time_unit or 1, 1e15)
    times = (np.cumsum(2 + np.sin(np.arange(n + 1))) * max(gap, 1)).astype(np.int64)
    block = Block(times, np.zeros((n + 1, m)), NO_ROWS, np.zeros((n + 1, model.control.shape[1])))
    return np.isnan(plain.describe(plain.run(plain.start(), block, Record.OUTLIERS)[0]).mean)
