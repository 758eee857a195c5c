"""The modes side by side, with their states matched by name.

A *bank* is one flat array: the modes' log-probabilities, the log-likelihood, then the numbers of
each mode's carry.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple, Protocol

import numpy as np

from estimators import truncated
from estimators.arrays import Flags, Floats, Ints
from estimators.filters.protocol import Carry, Filter
from estimators.filters.switching.interaction import mix
from estimators.filters.switching.mixture import combine
from estimators.gaussian.belief import HEAD, LIKELIHOOD, MEAN, TALLY, UNKNOWN


class Gaussian(Filter, Protocol):
    """A filter with all its states in one belief, and no marks but the protocol's."""

    def whole(self) -> Gaussian: ...

    def belief(self, carry: Carry) -> Floats:
        """A view into the carry's numbers, which start with it."""

    def moved(
        self, carry: Carry, paths: Floats, since: float, gap: float, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Paths after a gap that begins `since` after the carry, and the noise that it adds."""


class Mode(NamedTuple):
    filter: Gaussian
    span: slice  # its numbers in a bank
    states: Ints  # the place of each state of its belief among those of all modes
    shown: Ints  # the same for the states that it reports

    def carry(self, marks: Ints, bank: Floats) -> Carry:
        return Carry(marks, bank[self.span])


def _belief_names(own: Gaussian, shown: Sequence[str]) -> list[str]:
    """A state that is not reported, such as a damped rate's average, goes by its saved label."""
    carry = Carry(own.start().marks, own.start().numbers.copy())
    belief = own.belief(carry)
    if (n := (len(belief) - HEAD) // 2) == len(shown):
        return list(shown)
    belief[MEAN, :n], belief[TALLY, UNKNOWN] = np.arange(n), 0
    reported = dict(zip(own.describe(carry).mean.tolist(), shown, strict=True))
    labels = own.save(carry)["parts"][0]["states"]
    # No reported name starts with a space.
    return [reported.get(place, f" {label or place}") for place, label in enumerate(labels)]


class Mixture(NamedTuple):
    """By row and quantity."""

    mean: Floats
    std: Floats
    bands: Floats  # only if a level was given


class Layout:
    """`modes` are filters and the states they report. `angles` is by state, then by channel."""

    def __init__(
        self,
        modes: Sequence[tuple[Gaussian, Sequence[str]]],
        states: Sequence[str],
        angles: Flags,
        bounds: Floats | None,
    ) -> None:
        self._bounds = bounds
        k, n = len(modes), len(states)
        known = {name: place for place, name in enumerate(states)}
        self.modes: list[Mode] = []
        self.size, tallies = k + 1, []
        for own, shown in modes:
            held = [known.setdefault(name, len(known)) for name in _belief_names(own, shown)]
            span = slice(self.size, self.size + len(own.start().numbers))
            self.modes.append(Mode(own, span, np.array(held), np.array([known[s] for s in shown])))
            tallies.append(self.size + TALLY * own.belief(own.start()).shape[1] + LIKELIHOOD)
            self.size = span.stop
        self.tallies, self.channel_angles = np.array(tallies), angles[n:].copy()
        self.angles = np.append(angles[:n], np.zeros(len(known) - n, np.bool_))
        sizes = np.array([len(mode.states) for mode in self.modes])
        where, padded = np.full((k, len(known)), -1), np.zeros((k, sizes.max()), np.int64)
        for j, mode in enumerate(self.modes):
            where[j, mode.states], padded[j, : sizes[j]] = np.arange(sizes[j]), mode.states
        starts = np.array([mode.span.start for mode in self.modes])
        self._mixing = starts, sizes, where[:, padded].swapaxes(0, 1).copy(), self.angles[padded]
        self.held = (where[:, :n] >= 0).T.copy()  # by reported state and mode

    def mix(self, bank: Floats, transition: Floats) -> None:
        mix(bank, *self._mixing, transition)

    def channels(self, logs: Floats, means: Floats, stds: Floats, level: float) -> Mixture:
        """From the modes' expected readings, by row, channel and mode, which are used up."""
        return _mixed(
            logs, means, stds, np.ones(means.shape[1:], np.bool_), self.channel_angles, level
        )

    def _side_by_side(self, estimates: Sequence[Sequence[Floats]]) -> Floats:
        """The means and then the standard deviations, by row, state and mode."""
        found = np.zeros((2, len(estimates[0][0]), *self.held.shape))
        for j, (mode, own) in enumerate(zip(self.modes, estimates, strict=True)):
            found[:, :, mode.shown, j] = own[:2]
        return found

    def _bands(
        self, logs: Floats, estimates: Sequence[Sequence[Floats]], bounds: Floats, level: float
    ) -> Floats:
        """Of modes that are each cut to the bounds. Every mode has the states that have any."""
        means, stds = self._side_by_side(estimates)
        rows, states = np.nonzero(truncated.is_near(means, stds, bounds[..., None]).any(axis=2))
        terms = np.exp(logs[rows]), means[rows, states], stds[rows, states]
        bands = _mixed(logs, means, stds, self.held, self.angles, level).bands
        if len(rows):
            bands[rows, states] = truncated.mixed_interval(*terms, bounds[:, states, None], level)
        return bands

    def states(
        self, logs: Floats, estimates: Sequence[Sequence[Floats]], level: float
    ) -> tuple[Mixture, Floats]:
        """From each mode's means, standard deviations and any covariances, by row.

        Between two states, a mode counts by the geometric mean of its weights in each, which keeps
        the covariance valid when they belong to different modes.
        """
        n, bands = len(self.held), None
        if (bounds := self._bounds) is not None:
            bands = self._bands(logs, estimates, bounds, level) if level else None
            estimates = [
                truncated.estimate(mean, std, cov, bounds[:, mode.shown])
                for mode, (mean, std, cov) in zip(self.modes, estimates, strict=True)
            ]
        apart, shares = self._side_by_side(estimates)
        mixture = _mixed(logs, apart, shares, self.held, self.angles, level * (bands is None))
        mixture = mixture if bands is None else mixture._replace(bands=bands)
        cov = np.zeros((len(estimates[0][2]), n, n))
        if len(cov):
            with np.errstate(all="ignore"):
                for j, (mode, (_, _, own)) in enumerate(zip(self.modes, estimates, strict=True)):
                    weights = np.sqrt(_outer(shares[:, mode.shown, j]))
                    term = weights * (own + _outer(apart[:, mode.shown, j]))
                    cov[:, mode.shown[:, None], mode.shown] += np.where(weights > 0, term, 0.0)
                cov[np.isnan(_outer(mixture.std))] = np.nan
        return mixture, cov


def _outer(vectors: Floats) -> Floats:
    return vectors[:, :, None] * vectors[:, None, :]


def _mixed(
    logs: Floats, means: Floats, stds: Floats, held: Flags, angles: Flags, level: float
) -> Mixture:
    z = -NormalDist().inv_cdf((1 - level) / 2) if level else np.nan
    out = np.empty((4, *means.shape[:2]))
    combine(logs, means, stds, held, angles, z, out)
    return Mixture(out[0], out[1], out[2:].transpose(1, 2, 0))
