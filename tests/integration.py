"""Posteriors by brute force, on a grid of two parameters."""

from typing import NamedTuple

import numpy as np
from scipy import special


class Grid(NamedTuple):
    axes: tuple[np.ndarray, np.ndarray]
    logs: np.ndarray  # of the prior times the likelihood

    @staticmethod
    def of(log_density, first, second, nodes=601):
        """At the middles of equal cells between each pair of ends."""
        middles = (np.arange(nodes) + 0.5) / nodes
        axes = tuple(low + middles * (high - low) for low, high in (first, second))
        return Grid(axes, log_density(*np.meshgrid(*axes, indexing="ij")))

    @property
    def shares(self):
        return special.softmax(self.logs)

    @property
    def points(self):
        return np.array(np.meshgrid(*self.axes, indexing="ij"))

    @property
    def mean(self):
        return (self.points * self.shares).sum(axis=(1, 2))

    @property
    def std(self):
        return np.sqrt((self.points**2 * self.shares).sum(axis=(1, 2)) - self.mean**2)

    @property
    def mode(self):
        return self.points.reshape(2, -1)[:, self.logs.argmax()]

    @property
    def evidence(self):
        return special.logsumexp(self.logs) + sum(np.log(own[1] - own[0]) for own in self.axes)

    def below(self, place, values):
        """The probability that a parameter is under each value."""
        axis, shares = self.axes[place], self.shares.sum(axis=1 - place)
        return np.interp(values, axis, np.cumsum(shares) - shares / 2)


def noise_integrated(rss, rows, shape, scale):
    """The log likelihood under an inverse-gamma prior on the noise's variance."""
    power = shape + rows / 2
    constant = special.gammaln(power) - special.gammaln(shape) + shape * np.log(scale)
    return constant - rows / 2 * np.log(2 * np.pi) - power * np.log(scale + rss / 2)
