"""The joint distribution of a filter's states, in the form that its family gives it.

A *line* is a weighted sum of the states, and comes as a row of weights whose largest is one.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy import special

from estimators import truncated
from estimators.arrays import Flags, Floats
from estimators.decisions import scalars
from estimators.decisions.scalars import REACH, Scalar
from estimators.fits.squares import lengths

_ROUNDING = 1e-12


class CancelledError(Exception):
    """A line's terms cancel so nearly that rounding hides its spread."""


class Sampler(NamedTuple):
    """Turns rows of independent standard normal scores into rows of the lines' values."""

    dimensions: int
    values: Callable[[Floats], Floats]


class Continuous(Protocol):
    @property
    def known(self) -> Flags:
        """The states that are determined. Lines weigh no others."""

    def apart(self, lines: Floats) -> list[Scalar] | None:
        """Each line's distribution, if they are independent and all have a closed form."""

    def sampler(self, lines: Floats) -> Sampler: ...


class Cloud(NamedTuple):
    points: Floats  # by state and point
    weights: Floats

    @property
    def known(self) -> Flags:
        return np.asarray(np.isfinite(self.points).all(axis=1))


class Part(NamedTuple):
    """One term of a mixture."""

    states: Continuous | Cloud
    weight: float = 1.0
    mode: int | None = None  # the place of its hidden state or mode
    held: Flags | None = None  # the states that its mode has, if not all


def _along(root: Floats, lines: Floats) -> Floats:
    """A root of the lines' covariance, without what rounding leaves of terms that cancel."""
    found, terms = root @ lines.T, abs(root) @ abs(lines.T)
    kept = np.where(abs(found) > _ROUNDING * terms, found, 0.0)
    sizes, lost = lengths(kept), lengths(found - kept) + 1e-15 * lengths(terms)
    # Where nothing at all is left, the line is known exactly.
    if ((sizes > 0) & (sizes < 100 * lost)).any():
        raise CancelledError
    return kept


def _fewest(root: Floats) -> Floats:
    """With no more rows than columns, since Sobol points are most even in few dimensions."""
    root = root[root.any(axis=1)]
    return np.asarray(np.linalg.qr(root, "r"), np.float64) if len(root) > root.shape[1] else root


class Normal(NamedTuple):
    """Each state is then cut to its own bounds, keeping its rank, or wrapped into its turn."""

    mean: Floats  # NaN where undetermined
    root: Floats  # rows whose outer products add up to the covariance
    bounds: Floats  # a row of lows and one of highs
    turns: Floats  # the length of a whole turn; infinite for a state that does not wrap

    @staticmethod
    def of(mean: Floats, root: Floats) -> Normal:
        endless = np.full(len(mean), np.inf)
        root = np.where(np.isnan(mean), 0.0, root)
        return Normal(mean, root, np.array([-endless, endless]), endless)

    @property
    def known(self) -> Flags:
        return ~np.isnan(self.mean)

    def wrapping(self, turns: Floats) -> Normal:
        mean, angles = self.mean.copy(), turns < np.inf
        mean[angles] = scalars.wrapped(mean[angles], turns[angles])
        return self._replace(mean=mean, turns=turns)

    def borrowing(self, other: Normal, states: Flags) -> Normal:
        """With these states as they are in another, and independent of the rest."""
        root = np.vstack((self.root * ~states, other.root * states))
        return self._replace(mean=np.where(states, other.mean, self.mean), root=root)

    def _bent(self, lines: Floats) -> Flags:
        """The states in these lines that can reach a bound, or half a turn."""
        room = np.minimum(self.mean - self.bounds[0], self.bounds[1] - self.mean)
        room = np.minimum(room, self.turns / 2 - abs(self.mean))
        return np.asarray(lines.any(axis=0) & (room < REACH * lengths(self.root)))

    def _centres(self, lines: Floats) -> Floats:
        return lines @ np.where(self.known, self.mean, 0.0)

    def apart(self, lines: Floats) -> list[Scalar] | None:
        root, bent, found = _along(self.root, lines), self._bent(lines), []
        stds = lengths(root)
        if len(lines) > 1:
            unit = root[:, stds > 0] / stds[stds > 0]
            if unit.shape[1] > len(unit) or (abs(np.triu(unit.T @ unit, 1)) > _ROUNDING).any():
                return None
        moments = zip(self._centres(lines).tolist(), stds.tolist(), strict=True)
        for line, (mean, std) in zip(lines, moments, strict=True):
            if not line[bent].any():
                found.append(scalars.normal(mean, std))
            elif np.count_nonzero(line) > 1:
                return None
            elif (turn := self.turns.item(state := int(line.argmax()))) < np.inf:
                found.append(scalars.wrapped_normal(mean, std, turn))
            else:
                found.append(scalars.normal(mean, std, *self.bounds[:, state].tolist()))
        return found

    def sampler(self, lines: Floats) -> Sampler:
        bent, count = self._bent(lines), len(lines)
        plain, weights = lines * ~bent, lines[:, bent].T
        root = _fewest(np.hstack((_along(self.root, plain), self.root[:, bent])))
        centres, mean, std = self._centres(plain), self.mean[bent], lengths(root[:, count:])
        turns, bounds = self.turns[bent], self.bounds[:, bent]
        cut = turns == np.inf

        def values(scores: Floats) -> Floats:
            moves = scores @ root
            states, z = mean + moves[:, count:], moves[:, count:][:, cut] / std[cut]
            tails = special.log_ndtr(z), special.log_ndtr(-z)
            states[:, cut] = truncated.quantiles(mean[cut], std[cut], bounds[:, cut], *tails)
            states[:, ~cut] = scalars.wrapped(states[:, ~cut], turns[~cut])
            return np.asarray(centres + moves[:, :count] + states @ weights)

        return Sampler(len(root), values)


class Warped(NamedTuple):
    """States that are a function of normally distributed numbers."""

    source: Normal
    states: Callable[[Floats], Floats]  # from rows to rows
    known: Flags

    def apart(self, lines: Floats) -> None:
        return None

    def sampler(self, lines: Floats) -> Sampler:
        dimensions, source = self.source.sampler(np.eye(len(self.source.mean)))
        return Sampler(dimensions, lambda scores: self.states(source(scores)) @ lines.T)


def _log_gammas(shapes: Floats, scores: Floats) -> Floats:
    """The logarithms of standard gamma numbers that have the ranks of normal scores."""
    shapes, tail, low = (
        np.broadcast_to(shapes, scores.shape),
        special.ndtr(-abs(scores)),
        scores < 0,
    )
    found = np.empty(scores.shape)
    found[low] = special.gammaincinv(shapes[low], tail[low])
    found[~low] = special.gammainccinv(shapes[~low], tail[~low])
    # Near zero, where small shapes underflow, the distribution function is xᵃ/Γ(a + 1).
    least = (special.log_ndtr(scores) + special.gammaln(shapes + 1)) / shapes
    return np.where(found > 1e-300, np.log(found), least)


class Gammas(NamedTuple):
    """Independent of one another."""

    shapes: Floats  # NaN where undetermined
    scales: Floats

    @property
    def known(self) -> Flags:
        return np.isfinite(self.shapes * self.scales)

    def apart(self, lines: Floats) -> list[Scalar] | None:
        if (np.count_nonzero(lines, axis=0) > 1).any():
            return None
        found = []
        for line in lines:
            sides = [side for side in (line > 0, line < 0) if side.any()]
            scales = [abs(line * self.scales)[side] for side in sides]
            if any(np.ptp(own) > _ROUNDING * own.max() for own in scales):
                return None
            # Gamma numbers of one scale add up to another.
            terms = *(self.shapes[side].sum() for side in sides), *(own[0] for own in scales)
            found.append((scalars.gamma if len(sides) == 1 else scalars.contest)(*terms))
        return found

    def sampler(self, lines: Floats) -> Sampler:
        used = lines.any(axis=0)
        shapes, weights = self.shapes[used], (lines * self.scales)[:, used].T
        return Sampler(len(shapes), lambda scores: np.exp(_log_gammas(shapes, scores)) @ weights)


class Shares(NamedTuple):
    """A Dirichlet distribution. Shares that every line weighs alike add up to one of another."""

    counts: Floats  # NaN where undetermined

    @property
    def known(self) -> Flags:
        return np.full(len(self.counts), not np.isnan(self.counts).any())

    def _pooled(self, lines: Floats) -> tuple[Floats, Floats]:
        weights, pools = np.unique(lines.T, axis=0, return_inverse=True)
        return weights, np.bincount(pools, self.counts).astype(np.float64)

    def apart(self, lines: Floats) -> list[Scalar] | None:
        weights, counts = self._pooled(lines)
        if len(counts) == 1:
            return [scalars.point(value) for value in weights[0].tolist()]
        if len(lines) == 1 and np.sign(weights[:, 0]).tolist() == [-1, 0, 1]:
            return [scalars.contest(counts[2], counts[0], weights.item(2), -weights.item(0))]
        if weights.shape != (2, 1):
            return None
        return [scalars.beta(counts.item(1), counts.item(0), weights.item(0), weights.item(1))]

    def sampler(self, lines: Floats) -> Sampler:
        weights, counts = self._pooled(lines)
        return Sampler(
            len(counts), lambda scores: special.softmax(_log_gammas(counts, scores), 1) @ weights
        )


class Students(NamedTuple):
    """A multivariate t. Where degrees of freedom differ, the states' divisors share a rank."""

    centres: Floats  # NaN where undetermined
    root: Floats  # of the scale matrix
    freedoms: Floats

    @property
    def known(self) -> Flags:
        return ~np.isnan(self.centres)

    def apart(self, lines: Floats) -> list[Scalar] | None:
        freedoms = self.freedoms[used := lines.any(axis=0)]
        if len(lines) > 1 or np.ptp(freedoms) > _ROUNDING * freedoms.max():
            return None
        centre, scale = lines[0, used] @ self.centres[used], lengths(_along(self.root, lines))
        return [scalars.student(float(centre), scale.item(), freedoms.item(0))]

    def sampler(self, lines: Floats) -> Sampler:
        used = lines.any(axis=0)
        root, centres, weights = _fewest(self.root[:, used]), self.centres[used], lines[:, used].T
        halves, places = np.unique(self.freedoms[used] / 2, return_inverse=True)

        def values(scores: Floats) -> Floats:
            logs = _log_gammas(halves, np.repeat(scores[:, :1], len(halves), axis=1))
            widening = (np.sqrt(halves) * np.exp(-logs / 2))[:, places]
            return np.asarray((centres + scores[:, 1:] @ root * widening) @ weights)

        return Sampler(len(root) + 1, values)
