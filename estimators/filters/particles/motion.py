"""A model's dynamics as they act on a sample."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from estimators.arrays import Floats
from estimators.covariance import covariance_root
from estimators.filters.nonlinear.equations import Equations
from estimators.filters.nonlinear.stepping import timetable
from estimators.filters.particles import paths
from estimators.filters.particles.noises import MOST_UNIFORMS, Dice, Law
from estimators.filters.particles.streams import uniforms
from estimators.filters.protocol import Draw, OverdueError
from estimators.formulas.graph import CONSTANT
from estimators.lanes import LANES

_REDRAWS = 40
# The seconds that one stretch of simulated futures may take.
_PATIENCE = 10.0


class Motion:
    def __init__(self, equations: Equations, laws: Sequence[Law], process_cov: Floats) -> None:
        self._equations, self._process_cov = equations, process_cov
        root, own = covariance_root(process_cov), equations.noises_in(equations.dynamics)
        graph, names = equations.graph(MOST_UNIFORMS * len(own) + len(root) + 1)
        dice, n = Dice(graph, equations.shared), len(equations.states)
        drawn = {name: laws[equations.noises.index(name)].draw(dice) for name in own}
        if equations.discrete:
            nodes = shaken = [
                graph.add(formula.tape, names | drawn) for formula in equations.dynamics
            ]
        else:
            nodes = [graph.add(formula.tape, names) for formula in equations.dynamics]
            # The rates are affine in the noises, so their derivative along a draw is its effect.
            noisy = [graph.add(formula.tape, names | drawn) for formula in equations.dynamics]
            shaken = graph.tangents(noisy, {node: node for node in drawn.values()})
        for direction in root:
            z = dice.normal()
            for i in np.flatnonzero(direction).tolist():
                shaken[i] = dice.node("x + z*g", x=shaken[i], z=z, g=float(direction[i]))
        motion, shake = graph.program(nodes), graph.program([] if equations.discrete else shaken)
        work = len(motion.code) * (1 if equations.discrete else 7) + 2 * len(shake.code)
        self.cost: float = 1e-9 * (
            0.25 * work + dice.count + n * (0.5 if equations.discrete else 6)
        )
        steady = graph.degree(shaken, {*range(n), names["t"]}) == CONSTANT
        self.drive = paths.Drive(
            motion,
            shake,
            timetable(equations),
            dice.count,
            equations.bounds,
            equations.turning,
            equations.discrete,
            equations.timed,
            equations.cornered,
            steady,
            float(equations.unit),
            self.cost,
        )[:]

    def scatter(self, mean: Floats, root: Floats, count: int, key: int) -> Floats:
        """By state, draws from a normal distribution within the bounds. GᵀG is its covariance."""
        points, wanted = np.empty((len(mean), count)), np.arange(count)
        low, high = self._equations.bounds[..., None]
        for attempt in range(_REDRAWS):
            normals = special.ndtri(uniforms(key + attempt, len(root), len(wanted)))
            points[:, wanted] = drawn = mean[:, None] + np.einsum("ki,kp->ip", root, normals)
            if not len(wanted := wanted[((drawn < low) | (drawn > high)).any(axis=0)]):
                break
        return np.asarray(np.clip(points, low, high))

    def moved(
        self,
        points: Floats,
        held: Floats,
        time: int,
        since: float,
        gap: float,
        rng: np.random.Generator,
    ) -> Floats:
        """Over a gap that begins `since` after a time, in time units or steps. Lost points stay."""
        equations, count = self._equations, points.shape[1]
        unit = equations.step / equations.unit if equations.discrete else 1.0
        length, steps = (unit, int(gap)) if equations.discrete else (gap, 1)
        if steps * count * self.cost > _PATIENCE:
            raise OverdueError
        points = np.ascontiguousarray(np.pad(points, ((0, 0), (0, -count % LANES)), "edge"))
        logs, fault, key = np.zeros(points.shape[1]), np.zeros(3, np.int64), rng.integers(2**62)
        times = time / equations.unit + since * unit + length * np.arange(1, steps + 1)
        done = paths.wander(
            self.drive, points, logs, held, int(key), times, length, _PATIENCE, fault
        )
        if not done or 2 * np.count_nonzero(logs) > len(logs):
            raise equations.refusal(fault.tolist(), time, np.median(points, axis=1))
        return points[:, :count]

    def futures(
        self,
        points: Floats,
        held: Floats,
        time: int,
        weights: Floats,
        gaps: Floats,
        rng: np.random.Generator,
    ) -> Iterator[Draw]:
        """As a filter's `sample`, from points of equal weight."""
        values, since = weights @ points, 0.0
        yield Draw(values, 0.0)
        for gap in gaps.tolist():
            points = self.moved(points, held, time, since, gap, rng)
            before, values, since = values, weights @ points, since + gap
            added = float(weights @ self._process_cov @ weights) * gap
            yield Draw(values, min(added, float(np.var(values - before))))
