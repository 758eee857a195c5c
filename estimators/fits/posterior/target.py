"""A formula's posterior, with the chart that it is seen in."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estimators.arrays import Flags, Floats
from estimators.fits.nonlinear.misfit import Misfit
from estimators.fits.posterior import density
from estimators.fits.posterior.density import (
    ABOVE,
    BELOW,
    HIGH,
    HOLD,
    LAW,
    LOW,
    ORIGIN,
    PUSH,
    SECOND,
    Model,
    row_seconds,
)
from estimators.fits.posterior.priors import Noise, Prior
from estimators.fits.sample import SLICE, Check, pieces
from estimators.lanes import LANES


class Survey(NamedTuple):
    """By place. Where there is no density, its logarithm is −∞."""

    logs: Floats  # of the density of the place
    own: Floats  # of the point's
    rss: Floats
    points: Floats


class Slopes(NamedTuple):
    """By place and coordinate."""

    pull: Floats  # of half the sum of squares
    push: Floats  # of the log of the prior
    hold: Floats  # the prior's precision, roughly
    stretch: Floats  # of the value
    bend: Floats  # of the log of that


class Target(NamedTuple):
    """A posterior, with the chart that its places are in."""

    model: Model
    seconds: float  # that one place takes, roughly
    check: Check

    @staticmethod
    def of(misfit: Misfit, priors: Sequence[Prior], noise: Noise) -> Target:
        sample, parameters, formula = misfit.sample, misfit.parameters, misfit.formula
        weights = 1 / sample.stds if len(sample.stds) else np.ones(sample.rows)
        table = np.vstack((sample.x.T, sample.y, weights))
        table = np.array(np.pad(table, ((0, 0), (0, -sample.rows % LANES)), "edge"), order="C")
        table[-1, sample.rows :] = 0.0
        terms = np.zeros((len(priors), PUSH + 1))
        terms[:, LOW], terms[:, HIGH] = parameters.low, parameters.high
        terms[:, LAW : SECOND + 1] = priors
        seconds = 1e-7 * (1 + len(priors) / 3) + table.shape[1] * row_seconds(formula.plain)
        model = Model(formula.plain, formula.sloped, table, terms, noise, np.empty(0, np.int64))
        return Target(model, seconds, misfit.check)

    @property
    def origin(self) -> Floats:
        return self.model.terms[:, ORIGIN]

    @property
    def warped(self) -> Flags:
        return self.model.terms[:, BELOW] + self.model.terms[:, ABOVE] > 0

    def about(self, origin: Floats, warped: Flags | bool = True) -> Target:
        """In the chart whose zero is this point. What is not warped keeps its own units."""
        terms = self.model.terms.copy()
        terms[:, ORIGIN] = origin
        terms[:, BELOW] = np.where(warped, 1 / (origin - terms[:, LOW]), 0.0)
        terms[:, ABOVE] = np.where(warped, 1 / (terms[:, HIGH] - origin), 0.0)
        return self._replace(model=self.model._replace(terms=terms))

    def sheared(self, linear: Flags) -> Target:
        """With these parameters, which are not warped, counted from their best given the others."""
        survey, slopes = self.slopes(np.zeros((1, len(linear))))
        terms, precision = self.model.terms.copy(), self.model.noise.precision(survey.rss.item())
        terms[:, HOLD] = (slopes.hold[0] + 12 / (terms[:, HIGH] - terms[:, LOW]) ** 2) / precision
        terms[:, PUSH] = slopes.push[0] / precision
        model = self.model._replace(terms=terms, sheared=np.flatnonzero(linear).copy())
        return Target(model, self.seconds * (3 + linear.sum() ** 2 / 8), self.check)

    def places(self, points: Floats) -> Floats:
        terms, moves = self.model.terms, points - self.origin
        logs = np.log1p(moves * terms[:, BELOW]) - np.log1p(-moves * terms[:, ABOVE])
        places = np.where(self.warped, logs, moves)
        if len(which := self.model.sheared):
            # At each place the map is affine in these, so a few trials give its inverse.
            unit = self.model.noise.precision(self.survey(0 * moves[:1]).rss) ** -0.5
            for place, point in zip(places, points, strict=True):
                trials = np.tile(place, (len(which) + 1, 1))
                trials[:, which] = unit * np.eye(len(which) + 1, len(which))
                found = self.points(trials)[:, which]
                steps = np.linalg.solve((found[:-1] - found[-1]).T, point[which] - found[-1])
                place[which] = unit * steps
        return places

    def points(self, places: Floats) -> Floats:
        if len(self.model.sheared):
            return self.survey(places).points
        density.place(self.model.terms, found := np.array(places, order="C"))
        return found

    def _surveyed(self, places: Floats, layers: int) -> tuple[Survey, Floats]:
        parts, size = [], math.ceil(SLICE / self.seconds / (places.shape[1] if layers > 1 else 1))
        for some in pieces(len(places), size):
            self.check()
            own = np.array(places[some], order="C")
            found, logs = np.zeros((layers, *own.shape)), np.empty((3, len(own)))
            density.survey(self.model, own, found, logs)
            parts.append((logs, found))
        if len(parts) > 1:
            logs, found = (np.concatenate(own, axis=1) for own in zip(*parts, strict=True))
        return Survey(logs[0], logs[1], logs[2], found[0]), found[1:]

    def survey(self, places: Floats) -> Survey:
        return self._surveyed(places, 1)[0]

    def slopes(self, places: Floats) -> tuple[Survey, Slopes]:
        survey, layers = self._surveyed(places, 6)
        return survey, Slopes(*layers)

    def gradient(self, survey: Survey, slopes: Slopes) -> Floats:
        """Of the log of each place's density."""
        precision = np.reshape(self.model.noise.precision(survey.rss), (-1, 1))
        return np.asarray(slopes.push + slopes.bend - precision * slopes.pull)
