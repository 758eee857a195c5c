"""Maximum likelihood for a template's variances, by Fisher scoring.

One pass of the filter runs the trial variances beside copies in which one of them is nudged. The
differences between their innovations give the gradient and the information (Harvey, Forecasting,
Structural Time Series Models and the Kalman Filter, 1989, §3.4.5). Steps are relative, so units
never enter. The filter rejects outliers as it goes, and scores them by a heavy tail.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from estimators.arrays import Floats
from estimators.compiled import entry
from estimators.covariance import covariance_root
from estimators.filters.kalman import passes
from estimators.filters.kalman.layout import STD
from estimators.filters.kalman.outliers import MOVE
from estimators.filters.kalman.portable import from_names, known_only
from estimators.filters.kalman.setup import set_up, stack
from estimators.filters.protocol import NEVER, Block, Carry, OverdueError, RowError
from estimators.filters.traces import NO_MATRICES, bare_trace
from estimators.gaussian.belief import WEIGHTS
from estimators.learning.template import Noise, Template

# The most that a variance shrinks or grows in one step.
_STRIDE = 50.0
# Less information than this about a variance's logarithm is rounding error.
_NOTHING = 1e-7


class Trial(NamedTuple):
    variances: Floats
    cost: float  # minus the log-likelihood
    scored: float  # readings
    flagged: float  # their share, less one move's, for the sensor with the least
    moves: float  # restarts after the first few readings, for the sensor with the fewest
    step: Floats  # the relative change that scoring proposes
    promise: float  # what it should save
    failure: RowError | None = None  # why formulas could not be run


@entry
def _propose(
    scores: Floats, share: float, nudge: float, floors: Floats, caution: Floats, step: Floats
) -> tuple[float, float, float, float, float]:
    """Set the step within bounds. Returns a trial's cost, scored, flagged, moves and promise.

    A variance stops shrinking at `floors` times itself, or at `caution` standard errors.
    """
    p, (_, rows, m, _) = len(step), scores.shape
    room, cost = np.zeros((p + 7, max(p, m))), 0.0
    information, gradient, by_error, by_size = room[:p], room[p], room[p + 1], room[p + 2]
    flags, fits, runs, restarts = room[p + 3], room[p + 4], room[p + 5], room[p + 6]
    for t in range(rows):
        for j in range(m):
            z, size = scores[0, t, j, 0], scores[0, t, j, 1]
            if z == math.inf:
                cost += size / 2
                flags[j], runs[j] = flags[j] + 1, runs[j] + 1
                restarts[j] += runs[j] == MOVE and fits[j] > 16
            elif not math.isnan(z):
                cost += (share * size + z * z) / 2
                fits[j], runs[j] = fits[j] + 1, 0.0
                for a in range(p):
                    dz, by_size[a] = scores[a + 1, t, j, 0] - z, scores[a + 1, t, j, 1] - size
                    if not abs(dz) < 1:
                        dz = by_size[a] = 0.0
                    by_error[a] = dz + z * by_size[a] / 2
                    gradient[a] += (share * by_size[a] / 2 + z * dz) / nudge
                    for b in range(a + 1):
                        both = by_error[a] * by_error[b] + share * by_size[a] * by_size[b] / 2
                        information[a, b] += both
    scored, flagged, moves = 0.0, 1.0, math.inf
    for j in range(m):
        if flags[j] + fits[j] > 0:
            scored += flags[j] + fits[j]
            flagged = min(flagged, (flags[j] - MOVE) / (flags[j] + fits[j]))
            moves = min(moves, restarts[j])
    for a in range(p):
        step[a] = 0.0
        for b in range(a + 1):
            information[b, a] = information[a, b] = information[a, b] / nudge**2
    # Coordinate descent on the quadratic, which takes bounds in its stride.
    promise = 0.0
    for _ in range(2000):
        saved = 0.0
        for a in range(p):
            curve, slope = information[a, a], gradient[a]
            if curve > _NOTHING:
                for b in range(p):
                    slope += information[a, b] * step[b]
                least = max(1 / _STRIDE, floors[a], min(caution[a] / math.sqrt(curve), 1.0))
                change = min(max(step[a] - slope / curve, least - 1), _STRIDE) - step[a]
                step[a] += change
                saved -= change * (slope + curve * change / 2)
        promise += saved
        if saved <= 1e-8 * promise:
            break
    return cost, scored, flagged, moves, promise


class Likelihood:
    """Of a block, as a function of the variances that `given` leaves out: process, then sensors.

    A block with several times the model's channels holds that many independent records. `scales`
    are rough variances of the sensors. A `saved` carry takes the place of the prior.
    """

    def __init__(
        self,
        template: Template,
        given: Noise,
        block: Block,
        nudge: float,
        scales: Floats,
        saved: dict[str, Any] | None,
    ) -> None:
        process, sensors = np.isnan(given.process), np.isnan(given.sensors)
        known = np.concatenate((given.process, given.sensors, [1.0]))
        self._places = np.flatnonzero(np.isnan(known))
        p, m = len(self._places), len(sensors)
        records = block.values.shape[1] // m
        noise = given._replace(
            process=np.zeros(len(process)), sensors=np.where(sensors, scales, given.sensors)
        )
        filled, held = template.filled(noise), np.zeros(block.inputs.shape[1])
        setup = set_up(filled, split=False)
        if saved is not None:
            setup, held = from_names(filled, setup, known_only(saved))
        single, beliefs, memories = setup
        self._formulas, self._time = template.formulas, NEVER if saved is None else saved["time"]
        self._paced = False
        self._inner = slice(len(process) - template.inner, len(process))
        single = self._formulas.adapted(single) if self._formulas else single
        fixed = covariance_root(template.model.process_cov)
        parts = (p + 1) * records
        tiled: dict[str, Any] = {
            name: array.repeat(parts, axis=0)
            for name, array in single._asdict().items()
            if isinstance(array, np.ndarray) and name not in ("nodes", "noise")
        }
        tiled["channels"] += np.arange(parts)[:, None] % records * m
        self._directions = stack([np.concatenate((template.additive, fixed))])
        self._sources = np.concatenate((template.sources, np.full(len(fixed), -1)))
        tiled["noise"] = self._directions.repeat(parts, axis=0)
        self._model = single._replace(**tiled, still=single.still and not given.process.any())
        self._sensors = np.flatnonzero(sensors)
        self._settled = template.settled if template.settled.any() else None
        self._trials = known[None].repeat(parts, axis=0)
        self._nudges = (1 + nudge * np.eye(p + 1, p, -1)).repeat(records, axis=0)
        beliefs = beliefs.repeat(parts, axis=0)
        self._start = np.concatenate((beliefs.ravel(), np.tile(memories.ravel(), parts), held))
        self._shape, self._block, self._trace = beliefs.shape, block, bare_trace(len(block.times))
        self._scores = np.empty((parts, len(block.times), m, 2))
        self._share, self._nudge = template.model.share, nudge

    def keep_outliers(self) -> None:
        self._model = self._model._replace(gate=math.inf, rejects=False, peers=False)

    def at(self, variances: Floats, floors: Floats, caution: Floats) -> Trial:
        model, trials, numbers = self._model, self._trials, self._start.copy()
        trials[:, self._places] = self._nudges * variances
        stds = np.sqrt(trials)
        np.multiply(self._directions, stds[:, self._sources, None], model.noise)
        sensors = self._sensors
        model.traits[:, STD, sensors] = stds[:, self._places[len(variances) - len(sensors) :]]
        if (settled := self._settled) is not None:
            beliefs = numbers[: math.prod(self._shape)].reshape(self._shape)
            beliefs[:, WEIGHTS, : settled.shape[1]] += trials[:, : len(settled)] @ settled
        scores, step = self._scores, np.zeros(len(variances))
        scores.fill(np.nan)
        carry, block = Carry(np.array([self._time, 0, NEVER]), numbers), self._block
        if self._formulas is not None:
            try:
                spent = self._formulas(
                    model,
                    stds[:, self._inner].copy(),
                    carry,
                    block,
                    self._trace,
                    NO_MATRICES,
                    scores,
                )
            except RowError as error:
                return Trial(variances, math.inf, 0, 0, 0, step, 0, error)
            except OverdueError:
                if not self._paced:
                    raise
                return Trial(variances, math.inf, 0, 0, 0, step, 0)
            # Absurd noise can make an equation very slow to follow, and is no use anyway.
            self._block = block if self._paced else block._replace(patience=10 * spent + 0.01)
            self._paced = True
        elif passes.run(model[:], *carry, block[:], self._trace[:], NO_MATRICES, scores) >= 0:
            return Trial(variances, math.inf, 0, 0, 0, step, 0)
        by_trial = scores.reshape(len(variances) + 1, -1, *scores.shape[2:])
        cost, scored, flagged, moves, promise = _propose(
            by_trial, self._share, self._nudge, floors / variances, caution, step
        )
        return Trial(variances, cost, scored, flagged, moves, step, promise)


def climb(trial_at: Callable[[Floats], Trial], best: Trial, tolerance: float) -> Trial:
    """The best trial that scoring reaches from another."""
    stretch = 1.0
    for _ in range(60):
        if not best.promise > tolerance:
            break
        for reach in (stretch, 0.4, 0.1):
            # A reading that crosses the gate makes the cost jump, so a step may fail all the way.
            trial = trial_at(best.variances * (1 + best.step) ** reach)
            if trial.cost < best.cost:
                break
        else:
            break
        # The information is only the curvature's average, so near the top each step is a fixed
        # share of the one before. Aitken's rule sums them.
        length, stretch = float(best.step @ best.step), 1.0
        if 0 < length < 0.25:
            stretch = max(reach / max(1 - float(trial.step @ best.step) / length, reach / 3), 0.3)
        best, saved = trial, best.cost - trial.cost
        if saved < tolerance:
            break
    return best
