"""The extended and unscented filters and smoothers."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from estimators.arrays import Floats
from estimators.filters.kalman.family import NO_SCORES, Blanks, KalmanFilter
from estimators.filters.kalman.layout import STD, Model
from estimators.filters.kalman.outliers import BLUR
from estimators.filters.kalman.portable import known_only
from estimators.filters.kalman.setup import GAUSS_LEGENDRE, moments_of, set_up, stack
from estimators.filters.linear import LinearFilter
from estimators.filters.linear_model import LinearModel
from estimators.filters.nonlinear.equations import Equations
from estimators.filters.nonlinear.layout import Curves
from estimators.filters.nonlinear.linearise import function_of
from estimators.filters.nonlinear.stepping import timetable
from estimators.filters.nonlinear.sweep import sweep
from estimators.filters.particles.motion import Motion
from estimators.filters.particles.noises import Normal
from estimators.filters.protocol import TIME, Block, Carry, Draw, Trace

# A restart must stay within reach of the linearisation, so it is far less vague than a linear one.
_VAGUE = 10.0


class Sweep:
    """Formulas that are ready to run in place of a linear model's matrices."""

    def __init__(self, equations: Equations, unscented: bool) -> None:
        self.equations, n, m = equations, len(equations.states), len(equations.channels)
        sensors = [equations.observation[name] for name in equations.channels]
        moving = function_of(
            equations, equations.dynamics, equations.turning & equations.discrete, unscented
        )
        sensing = function_of(equations, sensors, equations.turning_channels, unscented)
        self._functions = moving[:], sensing[:]
        self._adds_noise = sensing.unscented or len(sensing.noises) > 0
        work = len(moving.code) * -(-(n + len(moving.noises)) * (1 + moving.unscented) // 8)
        step = 1e-9 * (60 + 15 * n + n**3 / 5 + 2 * work) * (1 if equations.discrete else 30)
        self.row_cost: float = step + 1e-9 * (2 * len(sensing.code) + m * n * n / 5)
        confined = bool(equations.turning.any() or np.isfinite(equations.bounds).any())
        self._curves = Curves(
            np.empty((0, 0)),
            equations.bounds,
            equations.turning,
            equations.turning_channels,
            GAUSS_LEGENDRE[-1],
            float(equations.unit),
            step,
            confined,
            equations.timed,
            equations.cornered,
            timetable(equations),
        )[1:]

    def adapted(self, model: Model) -> Model:
        """A stand-in's arrays, as the formulas need them."""
        parts, m = model.channels.shape
        correlation = model.correlation
        if self._adds_noise and not correlation.size:
            correlation = stack([np.eye(m)] * parts)
        # Any step may be singular, but only an exact sensor can tell.
        exact = bool((model.traits[:, STD, :m] == 0).any())
        return model._replace(
            vague=_VAGUE, correlation=correlation, singular=exact and model.discrete
        )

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
        formulas, fault = ((stds, *self._curves), *self._functions), np.zeros(3, np.int64)
        spent = sweep(model[:], formulas, *carry, block[:], trace[:], later, scores, fault)
        if math.isnan(spent):
            mean = carry.numbers[: len(self.equations.states)]
            raise self.equations.refusal(fault.tolist(), block.times.item(fault[1]), mean)
        return spent


def following(equations: Equations, model: LinearModel) -> LinearFilter:
    """Until the noise is known, states that are read as they are follow their readings."""
    n, plain = len(equations.states), list(map(equations.plain, equations.channels))
    rows = [
        np.ones(n) if name is None else np.eye(n)[equations.states.index(name)] for name in plain
    ]
    curved = np.array([name is None for name in plain])
    return LinearFilter(
        replace(model, observation=np.array(rows), curved=curved, waiting=np.ones(n, np.bool_))
    )


class NonlinearFilter(KalmanFilter):
    """`model` is the stand-in, with the additive noise and the prior. `stds` are the noises'."""

    def __init__(self, formulas: Sweep, model: LinearModel, stds: Floats) -> None:
        setup, blanks = set_up(model, split=False), None
        if model.waiting is not None and model.waiting.any():
            blank = np.where(model.waiting, np.nan, 0.0)
            blanks = Blanks(blank, blank, 0.0)
        super().__init__(model, setup._replace(model=formulas.adapted(setup.model)), blanks)
        self._sweep, self._stds, self.row_cost = formulas, stds[None].copy(), formulas.row_cost

    def whole(self) -> NonlinearFilter:
        return self

    def cost(self, block: Block) -> float:
        return len(block.times) * self.row_cost

    def _advance(self, carry: Carry, block: Block, trace: Trace, later: Floats) -> None:
        self._sweep(self._model, self._stds, carry, block, trace, later, NO_SCORES)

    @cached_property
    def _motion(self) -> Motion:
        laws = [Normal(std) for std in self._stds[0].tolist()]
        return Motion(self._sweep.equations, laws, self._matrices.process_cov)

    def sample(
        self, carry: Carry, weights: Floats, gaps: Floats, count: int, rng: np.random.Generator
    ) -> Iterator[Draw]:
        (_, (belief,), (memory,)), held = self._opened(carry)
        points = self._motion.scatter(
            *moments_of(belief, memory[BLUR]), count, int(rng.integers(2**62))
        )
        return self._motion.futures(points, held, carry.marks.item(TIME), weights, gaps, rng)

    def moved(
        self, carry: Carry, paths: Floats, since: float, gap: float, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        points = self._motion.moved(
            paths.T, self._opened(carry)[1], carry.marks.item(TIME), since, gap, rng
        )
        return points.T, self._matrices.process_cov * gap

    def load(self, saved: dict[str, Any]) -> Carry:
        return super().load(known_only(saved))
