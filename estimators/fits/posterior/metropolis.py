"""Adaptive Metropolis-Hastings.

A step tries a draw from a mixture that covers the whole posterior. Every other step also tries a
random walk, in the shape of one of its parts. The mixture is fitted anew between runs and never
within one, so the draws that are kept come from a chain that leaves the posterior exactly as it is.
"""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import special

from estimators.arrays import Floats
from estimators.compiled import entry, inline
from estimators.fits.library import guarded
from estimators.fits.posterior.density import Model, log_density, room_for
from estimators.fits.posterior.landscape import Landscape
from estimators.fits.posterior.target import Target
from estimators.fits.sample import SLICE, Unfittable, pieces
from estimators.libraries import library

_WARM_UP = 100  # draws a chain
_ACCEPTED = 0.3  # the share of random walks that the step size is tuned to
_NUDGE = 1e-3  # standard deviations
_DEFENCE = 0.1  # the share of a mixture that goes to each safeguard
_FITTED_DRAWS, _MOST_PARTS = 4000, 16


class Proposal(NamedTuple):
    """A mixture of Student's t distributions of places."""

    weights: Floats
    centres: Floats
    roots: Floats
    dofs: Floats
    whitenings: Floats  # the roots' inverses
    heights: Floats  # the log of each weighted density at its centre

    @staticmethod
    def of(weights: Floats, centres: Floats, roots: Floats, dofs: Floats) -> Proposal:
        count = centres.shape[1]
        heights = special.gammaln((dofs + count) / 2) - special.gammaln(dofs / 2)
        heights += np.log(weights) - count / 2 * np.log(dofs * math.pi)
        heights -= np.linalg.slogdet(roots)[1]
        parts = weights, centres, roots, dofs, np.linalg.inv(roots), heights
        return Proposal(*(np.array(part, np.float64, order="C") for part in parts))

    @staticmethod
    def over(chart: Target, landscape: Landscape) -> Proposal:
        """A part for each peak, and one as wide as the prior for what lies between them."""
        peaks, count, noise = landscape.peaks, len(chart.origin), chart.model.noise
        dof = math.inf if noise.known else max(2 * noise.power - count, 1.0)
        widening = 1.0 if noise.known else math.sqrt(2 * noise.power / dof)
        own = Proposal.of(
            0.8 * landscape.shares + 0.2 / len(peaks),
            chart.places(np.array([peak.point for peak in peaks])),
            widening * np.array([peak.root for peak in peaks]),
            np.full(len(peaks), min(dof, 8.0 + 4 * count)),
        ).widened()
        low, middle, high = chart.places(landscape.quartiles)
        if not (wide := (high > low) & np.isfinite(high - low)).any():
            return own
        # A parameter with no prior loosens as the curve gets worse and the noise larger.
        near = np.outer([2, 2 * landscape.loosening], np.linalg.norm(own.roots[0], axis=1))
        roots = np.where(wide, (high - low) / 1.35, near)[..., None] * np.eye(count)
        centres = np.tile(np.where(wide, middle, own.centres[0]), (2, 1))
        broad = Proposal.of(np.full(2, 0.5), centres, roots, np.full(2, 4.0))
        return own.beside(broad, _DEFENCE)

    def beside(self, other: Proposal, share: float) -> Proposal:
        weights = np.append((1 - share) * self.weights, share * other.weights)
        return Proposal.of(weights, *map(np.concatenate, zip(self[1:4], other[1:4], strict=True)))

    def widened(self) -> Proposal:
        """With a wider copy of each part, for what their shapes miss."""
        wider = self._replace(roots=2 * self.roots, dofs=np.minimum(self.dofs, 2.0))
        return self.beside(wider, _DEFENCE)

    def carried(self, old: Target, new: Target) -> Proposal:
        """The same near each centre, in another chart."""
        count = self.centres.shape[1]
        nudges = _NUDGE * np.vstack((np.eye(count), -np.eye(count), np.zeros(count)))
        parts = zip(self.centres, self.roots, strict=True)
        found = np.array([new.places(old.points(own + nudges @ root.T)) for own, root in parts])
        roots = (found[:, :count] - found[:, count:-1]).mT / (2 * _NUDGE)
        if not np.isfinite(roots).all():
            raise np.linalg.LinAlgError
        return Proposal.of(self.weights, found[:, -1], roots, self.dofs)

    def refitted(self, places: Floats, parts: int) -> Proposal:
        """A mixture fitted to draws, with this one as its defence against what they missed."""
        places, count = places[:: -(-len(places) // _FITTED_DRAWS)], places.shape[1]
        parts = min(parts, len(np.unique(places[:, 0])) // (20 + 5 * count))
        with suppress(Unfittable, np.linalg.LinAlgError), guarded():
            centre = places.mean(axis=0)
            white = (places - centre) @ self.whitenings[0].T
            root = np.linalg.cholesky(white.T @ white / len(white))
            white, root = np.linalg.solve(root, white.T).T, self.roots[0] @ root
            found = (
                library("sklearn.mixture")
                .GaussianMixture(
                    max(parts, 1), reg_covar=1e-9, tol=0.01, max_iter=30, random_state=0
                )
                .fit(white)
            )
            return Proposal.of(
                found.weights_,
                centre + found.means_ @ root.T,
                root @ np.linalg.cholesky(found.covariances_),
                np.full(len(found.weights_), 3.0 + count),
            ).beside(self, _DEFENCE)
        return self

    def draws(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Places, and the log of their density."""
        places, logs = np.empty((count, self.centres.shape[1])), np.empty(count)
        _draw(self, rng, places, logs)
        return places, logs


@inline
def _log_proposal(proposal: Proposal, place: Floats) -> float:
    top, total = -math.inf, 0.0
    for k in range(len(proposal.weights)):
        distance = 0.0
        for i in range(len(place)):
            z = 0.0
            for j in range(len(place)):
                z += proposal.whitenings[k, i, j] * (place[j] - proposal.centres[k, j])
            distance += z * z
        dof = proposal.dofs[k]
        own = proposal.heights[k] - (dof + len(place)) / 2 * math.log1p(distance / dof)
        if own > top:
            top, total = own, total * math.exp(top - own) + 1
        else:
            total += math.exp(own - top)
    return top + math.log(total)


@inline
def _part(weights: Floats, share: float) -> int:
    k = 0
    while k < len(weights) - 1 and share >= weights[k]:
        share, k = share - weights[k], k + 1
    return k


@inline
def _move(start: Floats, root: Floats, size: float, normal: Floats, end: Floats) -> None:
    for i in range(len(end)):
        step = 0.0
        for j in range(len(end)):
            step += root[i, j] * normal[j]
        end[i] = start[i] + size * step


@entry
def _draw(proposal: Proposal, rng: np.random.Generator, places: Floats, logs: Floats) -> None:
    normal = np.empty(places.shape[1])
    for n in range(len(places)):
        k = _part(proposal.weights, rng.random())
        for i in range(len(normal)):
            normal[i] = rng.standard_normal()
        half = proposal.dofs[k] / 2
        size = math.sqrt(half / rng.standard_gamma(half))
        _move(proposal.centres[k], proposal.roots[k], size, normal, places[n])
        logs[n] = _log_proposal(proposal, places[n])


@entry
def _walk(
    model: Model,
    proposal: Proposal,
    rng: np.random.Generator,
    state: Floats,
    offers: Floats,
    ratios: Floats,
    tune: float,
    trail: Floats,
) -> None:
    """A step for each offer. The state, and each row of the trail, is a place, its sum of squares
    and the log of the walk's size. An offer's log density becomes its log ratio.
    """
    count, room, none = offers.shape[1], room_for(model), np.empty(0)
    place = state[:count]
    trial, point, normal = np.empty(count), np.empty(count), np.empty(count)
    height, _, state[-2] = log_density(model, room, place, point, none)
    offered = _log_proposal(proposal, place)
    for n in range(len(offers)):
        for walks in range(1 + (n + 1) % 2):
            if walks:
                for i in range(count):
                    normal[i] = rng.standard_normal()
                # Sizes of every order let it both leave a narrow place and cross a wide one.
                size = math.exp(state[-1] + 0.7 * rng.standard_normal())
                k = _part(proposal.weights, rng.random())
                _move(place, proposal.roots[k], size, normal, trial)
            else:
                for i in range(count):
                    trial[i] = offers[n, i]
            new, _, rss = log_density(model, room, trial, point, none)
            gain = new - height if walks else new - ratios[n] - (height - offered)
            taken = gain > -rng.standard_exponential()
            if taken:
                offered = _log_proposal(proposal, trial) if walks else ratios[n]
                height, state[-2] = new, rss
                for i in range(count):
                    place[i] = trial[i]
            if walks:
                state[-1] += tune * (taken - _ACCEPTED)
            else:
                ratios[n] = new - ratios[n]
        for i in range(len(state)):
            trail[n, i] = state[i]


class Chains:
    """They start far apart. After a run, `ratios` holds the log importance ratios of its offers."""

    def __init__(self, chart: Target, proposal: Proposal, chains: int, rng: np.random.Generator):
        self.chart, self._first, self.proposal, self._rng = chart, proposal, proposal, rng
        self._count = count = len(chart.origin)
        spread = proposal._replace(roots=2 * proposal.roots).draws(chains, rng)[0]
        self._states = np.zeros((chains, count + 2))
        self._states[:, :count] = spread * np.isfinite(chart.survey(spread).logs)[:, None]
        self._states[:, -1] = math.log(2.38 / math.sqrt(count))
        self.trail, self.ratios = np.empty((chains, 0, count + 2)), np.empty(0)
        self._parts = 2

    @property
    def seconds(self) -> float:
        """That a step takes, roughly."""
        return 1.5 * self.chart.seconds + 2e-8 * _MOST_PARTS * (1 + self._count**2 / 20)

    @property
    def places(self) -> Floats:
        return self.trail[..., :-2].reshape(-1, self._count)

    def _advance(self, state: Floats, kept: int, steps: int, tune: float) -> tuple[Floats, Floats]:
        parts = []
        for some in pieces(kept, math.ceil(SLICE / self.seconds / steps)):
            self.chart.check()
            offers, ratios = self.proposal.draws(len(range(kept)[some]) * steps, self._rng)
            trail = np.empty((len(offers), len(state)))
            _walk(self.chart.model, self.proposal, self._rng, state, offers, ratios, tune, trail)
            parts.append((trail[steps - 1 :: steps].copy(), ratios[::steps].copy()))
        return np.vstack([own for own, _ in parts]), np.concatenate([own for _, own in parts])

    def adapt(self) -> None:
        if self.trail.size:
            self._parts = min(2 * self._parts, _MOST_PARTS)
            self.proposal = self._first.refitted(self.places, self._parts)

    def run(self, kept: int, steps: int) -> Floats:
        """Parameters × chains × kept draws."""
        self.adapt()
        for state in self._states:
            self._advance(state, _WARM_UP, steps, 0.2 / math.sqrt(steps))
        runs = [self._advance(state, kept, steps, 0.0) for state in self._states]
        self.trail = np.array([trail for trail, _ in runs])
        self.ratios = np.concatenate([ratios for _, ratios in runs])
        return np.ascontiguousarray(self.chart.points(self.places).T).reshape(self._count, -1, kept)
