"""The terms of a design, of centred and scaled features, and the way back to the user's units.

*Features* are the inputs, then any other terms that are no product of inputs. The basis has
a constant, the inputs, their products and the other features: the order of a design's names.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats, Ints
from estimators.fits.design import Polynomial, polynomial
from estimators.fits.sample import NOTHING
from estimators.fits.squares import EPSILON, rounding

_GLANCE = 255  # rows


@lru_cache(maxsize=64)
def _products(inputs: int, degree: int) -> tuple[Polynomial, Ints]:
    """Those of degree two and up; and by term, from the constant on, the power of each input."""
    products = polynomial([""] * inputs, degree)
    powers = [np.zeros((1, inputs), np.int64), np.eye(inputs, dtype=np.int64)]
    for lower, factors in products.degrees:
        powers.append(powers[-1][lower] + powers[1][factors])
    return products, np.concatenate(powers)


class Basis(NamedTuple):
    inputs: int  # the leading features that have products; none at degree one
    degree: int
    centre: Floats
    scale: Floats

    @staticmethod
    def of(x: Floats, inputs: int, degree: int) -> Basis:
        """A centre that is one of the values and a scale that is a power of two round nothing."""
        some = np.sort(x[:: -(-len(x) // _GLANCE)], axis=0)
        centre = some[len(some) // 2].copy()
        reach = np.maximum(some[-1] - centre, centre - some[0])
        scale = np.ldexp(1.0, np.frexp(np.where(reach > 0, reach, centre))[1])
        return Basis(inputs * (degree > 1), max(degree, 1), centre, scale)

    @property
    def _powers(self) -> Ints:
        return _products(self.inputs, self.degree)[1]

    @property
    def width(self) -> int:
        return len(self._powers) + len(self.centre) - self.inputs

    @property
    def plain(self) -> Ints:
        """The places of the features themselves."""
        return np.append(np.arange(1, self.inputs + 1), np.arange(len(self._powers), self.width))

    def matrix(self, x: Floats, spare: int = 0) -> Floats:
        """Rows × terms, by column in memory, with some spare columns after them."""
        k, width = self.inputs, self.width
        out, rest = np.empty((width + spare, len(x))).T, len(self._powers)
        out[:, 0] = 1.0
        own = out[:, rest - k : width]
        np.subtract(x, self.centre, out=own)
        own *= 1 / self.scale
        if k:
            out[:, 1 : k + 1] = own[:, :k]
            _products(k, self.degree)[0].fill(out[:, k + 1 : rest], out[:, 1:], NOTHING)
        return out

    def to_user(self) -> Floats:
        """T, which takes weights of these terms to the coefficients of the design's own."""
        return self._substitution(-self.centre / self.scale, 1 / self.scale)

    def from_user(self) -> Floats:
        return self._substitution(self.centre, self.scale)

    def _substitution(self, offset: Floats, slope: Floats) -> Floats:
        """Each column is a term of offset + slope·x, multiplied out."""
        k, powers = self.inputs, self._powers
        count, whole = len(powers), np.zeros((self.width, self.width))
        others = np.arange(count, self.width)
        whole[0, others], whole[others, others] = offset[k:], slope[k:]
        whole[:count, :count] = 1.0
        for i, own in enumerate(powers.T):
            binomial = np.zeros((self.degree + 1, self.degree + 1))
            binomial[0, 0] = 1.0
            for a in range(self.degree):
                binomial[:, a + 1] = binomial[:, a] * offset[i]
                binomial[1:, a + 1] += binomial[:-1, a] * slope[i]
            having = np.flatnonzero(own)
            whole[:count, having] *= binomial[np.ix_(own, own[having])]
            whole[np.ix_(having, np.flatnonzero(own == 0))] = 0.0
        return whole

    def derivative(self, i: int) -> Floats:
        """From weights to those of the curve's slope along feature i."""
        slopes = np.zeros((self.width, self.width))
        if i >= self.inputs:
            slopes[0, self.plain[i]] = 1 / self.scale[i]
            return slopes
        places = {own.tobytes(): place for place, own in enumerate(self._powers)}
        for place in np.flatnonzero(self._powers[:, i]):
            own = self._powers[place]
            slopes[places[(own - self._powers[i + 1]).tobytes()], place] = own[i] / self.scale[i]
        return slopes

    def blur(self, lengths: Floats, rows: int, grain: Floats | float) -> Floats:
        """The error in columns of these lengths, with what the features lost as they were saved."""
        k, plain, count = self.inputs, self.plain, len(self._powers)
        saved = 8 * EPSILON * (lengths[plain] + lengths[0] * abs(self.centre) / self.scale)
        saved += lengths[0] * grain / self.scale
        blur = rounding(rows) * lengths
        blur[plain] += saved
        if k:
            shares = saved[:k] / np.maximum(np.maximum(lengths[1 : k + 1], saved[:k]), 1e-300)
            blur[k + 1 : count] += lengths[k + 1 : count] * (self._powers[k + 1 :] @ shares)
        return blur
