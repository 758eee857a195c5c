"""Learning one template's noise: where to start, what to leave out, and whether to damp."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from estimators.arrays import Floats, Ints
from estimators.filters.protocol import Block
from estimators.learning.scoring import Likelihood, Trial, climb
from estimators.learning.series import summarise
from estimators.learning.template import Noise, Template

WINDOW = 16_384  # readings
# A variance that the readings cannot tell from zero stays at this many standard errors. Zero would
# promise a perfect sensor, or a state that never moves.
_CAUTION, _SLIGHT_CAUTION = 0.5, 0.05
# Outliers commoner than this are the noise.
_MOST_FLAGGED = 0.15
# Log-likelihood that damping must gain, and that new values must gain over a rival's.
_DAMPING_GAIN, _RIVAL_GAIN = 3.0, 12.0
# Log-likelihood that a rough fit may leave, and the readings under which no finer one is made: they
# fix a variance to a digit at best, and will soon be learned from again.
_ROUGH, _FEW = 0.01, 48
_LARGEST = 1e280
_OTHER_STARTS = 1e3, 1e-3, 1e-6


class Subject(NamedTuple):
    """What is to be learned."""

    template: Callable[[float], Template]  # by damping
    given: Noise
    order: int = 0  # of a preset: how many times its first source is summed to give a reading
    keeps: bool = False  # the filter will use its outliers
    live: bool = False  # the values are for readings yet to come, which may show more wander
    saved: dict[str, Any] | None = None  # the carry before the block, where the start matters


def _unsorted(times: Ints) -> Ints:
    """An order that scatters the rows of each time. In order of value, noise looks like a ramp."""
    if (times[1:] > times[:-1]).all():
        return np.arange(len(times))
    return np.lexsort((np.random.default_rng(0).random(len(times)), times))


class _Search:
    def __init__(self, subject: Subject, block: Block, check: Callable[[], None]) -> None:
        self._subject, self._check = subject, check
        given = subject.given
        self.plain = self._template(0.0 if math.isnan(given.damping) else given.damping)
        n, trials = len(self.plain.model.dynamics), 1 + np.isnan(np.append(*given[:2])).sum()
        # A large model learns from fewer rows, so that one pass takes a few hundredths of a second.
        most = 64 + 4 * n + int(3e7 / (trials * (15 * n + n**3 / 10 + len(given.sensors) * n)))
        block = block if self.plain.formulas else block.newest(most)
        block = block.at(_unsorted(block.times))
        values, m = block.values, len(given.sensors)
        resolution = np.where(
            np.isnan(given.sensors), given.resolution, np.fmax(given.resolution, 0)
        )
        self.scales, self._sizes = np.full(m, np.nan), np.zeros(m)
        for column, readings in enumerate(values.T):
            rows, j = np.flatnonzero(readings == readings), column % m
            usable, resolution[j], variance = summarise(readings[rows], resolution[j])
            self.scales[j] = np.fmax(self.scales[j], variance)
            self._sizes[j] = max(self._sizes[j], abs(readings[rows]).max(initial=0))
            readings[rows[~usable]] = np.nan
        # A sensor that has shown too little to learn from takes no part.
        self._unheard = np.isnan(self.scales) & np.isnan(given.sensors)
        values[:, np.tile(self._unheard, values.shape[1] // m)] = np.nan
        sensors = np.where(self._unheard, 1.0, given.sensors)
        self.given = given._replace(sensors=sensors, resolution=resolution)
        self._block = block
        self.times = block.times[(values == values).any(axis=1)].astype(np.float64)
        self._unknown = np.isnan(given.process), np.isnan(sensors)

    def prepare(self) -> Floats:
        """Set the bounds, and give variances to start from: ample, so that little is flagged."""
        (process, sensors), given = self._unknown, self.given
        model, gaps = self.plain.model, np.diff(self.times)
        gaps = np.sort(gaps[gaps > 0]) / (model.time_unit or math.inf)
        self.gap = (float(gaps[len(gaps) // 2]) if len(gaps) else 0.0) or 1.0
        seen, scales = model.observation, np.where(np.isnan(self.scales), np.inf, self.scales)
        if len(rows := self._block.observations):
            seen = np.sqrt((rows * rows).mean(axis=0))[None]
        start, pushed = np.full(len(process), np.inf), self.plain.directions * math.sqrt(self.gap)
        for _ in model.dynamics:
            ample, unset = (scales / (pushed @ seen.T) ** 2).min(axis=1), start == np.inf
            np.fmin.at(
                start, self.plain.sources, np.where(unset[self.plain.sources], ample, np.inf)
            )
            if (start < np.inf).all():
                break
            pushed = pushed @ model.dynamics.T * self.gap
        self._unseen = start == np.inf
        start = np.where(self._unseen, 1.0, start / 10)
        caution = np.full(len(process), _SLIGHT_CAUTION)
        share = 1 if self._subject.live else min(32 / len(self.times), 1)
        full = max(_CAUTION * share, _SLIGHT_CAUTION / 2)
        if self.plain.formulas:
            # With too little noise, formulas do not only lag: they can lose track for good.
            caution[:] = full
        if self._subject.order:
            caution[0] = full
            start[1:] /= 1000
        least = np.maximum(given.resolution**2 / 12, (self._sizes * 1e-14) ** 2)
        self._floors = np.concatenate((start[process] * 1e-60, least[sensors])) + 1e-280
        self._caution = np.concatenate((caution[process], np.full(sensors.sum(), _CAUTION)))
        # The nudge must outweigh the readings' own rounding.
        rounding = 2e-16 * (self._sizes / np.sqrt(np.maximum(scales, 1e-280))).max()
        self._nudge = min(max(3 * math.sqrt(rounding), 1e-5), 1e-2)
        self._robust = True
        return np.concatenate((start[process], scales[sensors])).clip(self._floors)

    def _template(self, damping: float) -> Template:
        template = self._subject.template(damping)
        gate = max(template.model.outlier_z, 5.0)
        return template._replace(model=replace(template.model, rejects=True, outlier_z=gate))

    def trials(self, damping: float | None = None) -> Callable[[Floats], Trial]:
        template = self.plain if damping is None else self._template(damping)
        likelihood = Likelihood(
            template, self.given, self._block, self._nudge, self.scales, self._subject.saved
        )
        if not self._robust:
            likelihood.keep_outliers()

        def trial_at(variances: Floats) -> Trial:
            self._check()
            return likelihood.at(np.maximum(variances, self._floors), self._floors, self._caution)

        return trial_at

    def fit(self, start: Floats) -> Trial:
        """Roughly the best fit with the damping that is given, or with none."""
        self._trial_at = self.trials()
        best = climb(self._trial_at, self._trial_at(start), _ROUGH)
        if self.plain.formulas and (best.failure or best.moves or best.flagged > 0.02):
            # A stand-in's scale is rough, and the wrong noise can make formulas lose their way.
            process = np.arange(len(start)) < np.count_nonzero(self._unknown[0])
            for factor in _OTHER_STARTS:
                if (
                    other := self._trial_at(start * factor**process)
                ).cost < best.cost - _RIVAL_GAIN:
                    best = climb(self._trial_at, other, _ROUGH)
            if best.failure is not None:
                raise best.failure
        # A filter that keeps its outliers never restarts, and needs the noise to follow a move.
        if self._robust and (best.flagged > _MOST_FLAGGED or (best.moves and self._subject.keeps)):
            self._robust = False
            return self.fit(start)
        return best

    def polish(self, best: Trial) -> Trial:
        return climb(self._trial_at, best, 1e-7)

    def damp(self, plain: Trial) -> tuple[Trial, float]:
        """The best fit with damping, if that is clearly better than none."""
        unit, order = self.plain.model.time_unit or 1, self._subject.order
        slowest, fastest = 20 * unit / (self.times[-1] - self.times[0]), 2 / self.gap
        # Near zero the gain is linear in the damping, so one slow trial shows if there is any.
        if slowest > fastest or self.trials(slowest)(plain.variances).cost > plain.cost - 1:
            return plain, 0.0
        # Damping removes the wander below its own frequency, and more noise must make up for that.
        noise = np.nanmin(self.noise(plain, 0).sensors)
        band = min((plain.variances[0] / max(noise, 1e-280) / self.gap) ** (0.5 / order), fastest)
        fits = {0.0: plain}

        def cost(damping: float) -> float:
            near = min(fits, key=lambda tried: abs(math.log((tried + slowest) / damping)))
            start = fits[near].variances.copy()
            start[0] *= ((band**2 + damping**2) / (band**2 + near**2)) ** (order - 1)
            trial_at = self.trials(damping)
            fits[damping] = climb(trial_at, trial_at(start), 0.3)
            return fits[damping].cost

        _descend(cost, min(max(band / 2, slowest), fastest), slowest / 2, fastest)
        damping = min(fits, key=lambda tried: fits[tried].cost)
        if fits[damping].cost > plain.cost - _DAMPING_GAIN:
            return plain, 0.0
        return climb(self.trials(damping), fits[damping], _ROUGH), damping

    def variances(self, noise: Noise) -> Floats:
        return np.concatenate((noise.process[self._unknown[0]], noise.sensors[self._unknown[1]]))

    def noise(self, trial: Trial, damping: float) -> Noise:
        process, sensors = self.given.process.copy(), self.given.sensors.copy()
        count = np.count_nonzero(self._unknown[0])
        process[self._unknown[0]] = trial.variances[:count]
        # No reading bears on these. A regression's coefficient then has had no reason to drift.
        process[self._unknown[0] & self._unseen] = 0.0 if self.plain.model.by_row else np.nan
        sensors[self._unknown[1]], sensors[self._unheard] = trial.variances[count:], np.nan
        return Noise(process, sensors, self.given.resolution, damping)


def _descend(cost: Callable[[float], float], start: float, least: float, most: float) -> None:
    """Try values a factor of three apart while the cost falls, then the parabola's lowest."""
    costs = {0: cost(start)}
    for way in (1, -1):
        place = min(costs, key=costs.__getitem__)
        while place + way not in costs and least <= start * 3.0 ** (place + way) <= most:
            place += way
            costs[place] = cost(start * 3.0**place)
            if not costs[place] < costs[place - way] - 0.1:
                break
    place = min(costs, key=costs.__getitem__)
    before, here, after = (costs.get(place + way, math.inf) for way in (-1, 0, 1))
    if 0 < (curve := before - 2 * here + after) < math.inf:
        cost(start * 3.0 ** (place + (before - after) / curve / 2))


@np.errstate(all="ignore")
def learn(
    subject: Subject, block: Block, rival: Noise | None, check: Callable[[], None]
) -> Noise | None:
    """The noise that fits best. None if the block shows too little, or a rival fits about as well.

    `check` is called between passes over the block, and may raise to end the search.
    """
    search = _Search(subject, block, check)
    if np.isnan(search.scales).all():
        return None
    start = search.prepare()
    if not len(start) or not np.isfinite(start).all():
        return None
    best, damping = search.fit(start), subject.given.damping
    if best.scored < len(start) + 2 or not math.isfinite(best.cost):
        return None
    enough = len(search.times) >= _FEW
    if math.isnan(damping):
        spanned = search.times[-1] > search.times[0]
        best, damping = search.damp(best) if enough and spanned else (best, 0.0)
    if enough and damping in (0, subject.given.damping):
        best = search.polish(best)
    if not best.variances.max() < _LARGEST:
        return None
    if rival is not None and (search.variances(rival) > 0).all():
        theirs = search.trials(rival.damping)(search.variances(rival))
        if theirs.cost < best.cost + _RIVAL_GAIN:
            return None
    return search.noise(best, damping)
