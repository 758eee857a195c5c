"""The particle filter. Its carry is the sample itself."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import optimize, special

from estimators.arrays import Floats
from estimators.covariance import covariance_root
from estimators.decisions import distributions, scalars
from estimators.filters.linear_model import LinearModel
from estimators.filters.nonlinear.equations import Equations
from estimators.filters.particles import portable
from estimators.filters.particles.motion import Motion
from estimators.filters.particles.noises import Law
from estimators.filters.particles.sensors import sensing_of
from estimators.filters.particles.sift import (
    EFFECTIVE,
    MASS,
    SCORE,
    TALLY,
    Cloud,
    Plan,
    describe,
    sift,
)
from estimators.filters.particles.streams import uniforms
from estimators.filters.protocol import (
    LEVEL,
    NEVER,
    TIME,
    Block,
    Carry,
    Draw,
    Estimate,
    Health,
    Record,
    Trace,
)
from estimators.filters.saved import load_marks, save_marks
from estimators.filters.traces import new_trace
from estimators.lanes import LANES
from estimators.quantiles import tails

# A band's end that fewer points than this lie beyond is found without drawing the sensor's noise.
_FEW = 20


def _quantiles(values: Floats, weights: Floats, level: float, around: Floats) -> Floats:
    """By row of values, the ends of a central interval. An angle's lie `around` its mean."""
    ends = np.full((len(values), 2), np.nan)
    for place, (row, centre) in enumerate(zip(values, around.tolist(), strict=True)):
        if centre == centre:
            row = centre + (row - centre + np.pi) % (2 * np.pi) - np.pi
        order = np.argsort(row)
        summed = np.cumsum(np.where(np.isfinite(row), weights, 0.0)[order])
        if summed[-1] > 0:
            shares = summed[-1] * tails(level)
            ends[place] = row[order[summed.searchsorted(shares)]]
    return ends


def _blurred_band(values: Floats, weights: Floats, std: float, level: float) -> list[float]:
    """The ends of a central interval, for weighted values with normal noise added."""
    usable, tail = np.isfinite(values) & (weights > 0), (1 - level) / 2
    weights, reach = weights[usable] / weights[usable].sum(), float(special.ndtri(tail))

    def lowest(centres: Floats) -> float:
        def excess(z: float) -> float:
            return float(special.ndtr(z - spaced) @ weights) - tail

        spaced = (centres - centres.min()) / std
        found = optimize.brentq(excess, reach - 1, 2 * spaced.max() + 1, xtol=1e-9, disp=False)
        return float(centres.min() + std * found)

    return [lowest(values[usable]), -lowest(-values[usable])]


class ParticleFilter:
    """`model` is the stand-in, with the additive noise and the prior."""

    def __init__(
        self, equations: Equations, laws: Sequence[Law], model: LinearModel, count: int, seed: int
    ) -> None:
        self._equations, self._matrices, self._count, self._seed = equations, model, count, seed
        self._motion, n = Motion(equations, laws, model.process_cov), len(equations.states)
        self._sensing = sensing = sensing_of(
            equations, laws, model.measurement_cov, model.outlier_z
        )
        stirred = model.process_cov.diagonal() > 0
        stirred |= [bool(equations.noises_in([formula])) for formula in equations.dynamics]
        links = equations.reads(equations.dynamics)
        while (new := links[:, stirred].any(axis=1) & ~stirred).any():
            stirred |= new
        # Half of Silverman's width, as Musso, Oudjane and Le Gland advise where modes may be many.
        still = n - np.count_nonzero(stirred)
        roughness = (4 / (still + 2) / count) ** (1 / (still + 4)) / 2
        plan = Plan(
            count, seed, np.argsort(~stirred, kind="stable"), int(n - still), float(roughness)
        )
        self._model, self._width = (plan[:], self._motion.drive, sensing[:]), count + -count % LANES
        own = 1e-9 * (3 + 0.25 * len(sensing.program.code) + sensing.uniforms + len(sensing.stds))
        self.row_cost: float = 3e-7 + count * (self._motion.cost + own)

    @cached_property
    def pace(self) -> float:
        return self._matrices.pace

    def cost(self, block: Block) -> float:
        return len(block.times) * self.row_cost

    def _carry(
        self, points: Floats, logs: Floats, held: Floats, score: float, marks: list[int]
    ) -> Carry:
        tally, weights, padding = np.zeros(TALLY), np.exp(logs), (0, self._width - self._count)
        tally[[SCORE, MASS, EFFECTIVE]] = (
            score,
            weights.sum(),
            weights.sum() ** 2 / (weights**2).sum(),
        )
        parts = (
            np.pad(points, ((0, 0), padding), "edge").ravel(),
            np.pad(logs, padding, constant_values=-np.inf),
            tally,
            held,
        )
        return Carry(np.array(marks), np.concatenate(parts))

    def _opened(self, carry: Carry) -> Cloud:
        n, numbers = len(self._equations.states), carry.numbers
        first, second = n * self._width, (n + 1) * self._width
        points, rest = numbers[:first].reshape(n, -1), numbers[second:]
        return Cloud(points, numbers[first:second], rest[:TALLY], rest[TALLY:])

    def _scatter(self, mean: Floats, root: Floats) -> Floats:
        return self._motion.scatter(mean, root, self._count, 100 * self._seed % 2**62)

    @cached_property
    def _start(self) -> Carry:
        model, held = self._matrices, np.zeros(len(self._equations.inputs))
        points = self._scatter(model.prior_mean, covariance_root(model.prior_cov))
        return self._carry(points, np.zeros(self._count), held, 0.0, [NEVER, 0, NEVER])

    def start(self) -> Carry:
        return self._start

    def _advance(self, carry: Carry, block: Block, trace: Trace) -> Floats:
        readings, fault = np.empty((len(self._sensing.stds), self._width)), np.zeros(3, np.int64)
        cloud = self._opened(carry)
        if not sift(self._model, carry.marks, cloud, block[:], trace[:], readings, fault):
            middle = np.median(cloud.points, axis=1)
            raise self._equations.refusal(fault.tolist(), block.times.item(fault[1]), middle)
        return readings

    def run(self, carry: Carry, block: Block, record: Record) -> tuple[Carry, Trace]:
        (rows, m), n = block.values.shape, len(self._equations.states)
        carry = Carry(carry.marks.copy(), carry.numbers.copy())
        trace = new_trace(record, rows, n, m, 1)
        if not (record and block.level):
            self._advance(carry, block, trace)
            return carry, trace
        bands = np.empty((rows, n + m, 2))
        for t in range(rows):
            row, own = block.at(slice(t, t + 1)), trace.at(slice(t, t + 1))
            bands[t] = self._bands(self._opened(carry), self._advance(carry, row, own), row, own)
        return carry, trace._replace(bands=bands)

    def _bands(self, cloud: Cloud, readings: Floats, row: Block, trace: Trace) -> Floats:
        stds, equations = self._sensing.stds, self._equations
        if len(row.stds):
            stds = np.where(np.isnan(row.stds[0]), stds, row.stds[0])
        values = np.vstack((cloud.points, readings + stds[:, None] * self._normals))
        angles = np.append(equations.turning, equations.turning_channels)
        around = np.where(angles, np.append(trace.mean, trace.expected), np.nan)
        bands = _quantiles(values, weights := np.exp(cloud.logs), row.level, around)
        if cloud.tally[EFFECTIVE] * (1 - row.level) / 2 < _FEW:
            # Noise that is lost in the spread of the points would add nothing.
            noisy = (stds > 1e-9 * trace.expected_std[0]) & ~equations.turning_channels
            for j in np.flatnonzero(noisy).tolist():
                bands[len(cloud.points) + j] = _blurred_band(
                    readings[j], weights, stds[j], row.level
                )
        return bands

    @cached_property
    def _normals(self) -> Floats:
        """Evenly spread draws, in an order that has nothing to do with the points'."""
        order = np.argsort(uniforms(0, 1, self._width)[0])
        return np.asarray(special.ndtri((order + 0.5) / self._width))

    def describe(self, carry: Carry) -> Estimate:
        (points, logs, tally, _), angles = self._opened(carry), self._equations.turning
        mean, cov = describe(points, weights := np.exp(logs), angles)
        interval = _quantiles(points, weights, LEVEL, np.where(angles, mean, np.nan))
        extra = tally[EFFECTIVE : EFFECTIVE + 1]
        return Estimate(mean, np.sqrt(cov.diagonal()), cov, tally.item(SCORE), extra, interval)

    def distribution(self, carry: Carry) -> list[distributions.Part]:
        (points, logs, _, _), angles = self._opened(carry), self._equations.turning
        weights = np.exp(logs)
        points = points[:, weights > 0]
        points[angles] = scalars.wrapped(points[angles], 2 * np.pi)
        return [distributions.Part(distributions.Cloud(points, weights[weights > 0]))]

    def smooth(
        self, carry: Carry, block: Block, later: Floats | None, record: Record
    ) -> tuple[Floats, Trace]:
        raise NotImplementedError("A sample's ancestors are too few to give honest error bars.")

    def health(self, carry: Carry) -> list[Health]:
        return [Health(0, 0, 0.0, False)] * len(self._equations.channels)

    def sample(
        self, carry: Carry, weights: Floats, gaps: Floats, count: int, rng: np.random.Generator
    ) -> Iterator[Draw]:
        points, logs, _, held = self._opened(carry)
        even = portable.evened(points, logs, count)
        return self._motion.futures(even, held, carry.marks.item(TIME), weights, gaps, rng)

    def save(self, carry: Carry) -> dict[str, Any]:
        (points, logs, tally, held), equations = self._opened(carry), self._equations
        mean, cov = describe(points, np.exp(logs), equations.turning)
        sample = points[:, : self._count], logs[: self._count]
        return {
            **save_marks(carry, tally.item(SCORE)),
            **portable.to_names(equations.states, *sample, mean, cov),
            "inputs": dict(zip(equations.inputs, held.tolist(), strict=True)),
        }

    def load(self, saved: dict[str, Any]) -> Carry:
        equations, points = (
            self._equations,
            self._scatter(*portable.normal_part(self._matrices, saved)),
        )
        logs = portable.restore(points, equations.states, saved)
        held = np.array([saved.get("inputs", {}).get(name, 0.0) for name in equations.inputs])
        points = np.clip(points, *equations.bounds[..., None])
        return self._carry(points, logs, held, saved["log_likelihood"] or 0.0, load_marks(saved))
