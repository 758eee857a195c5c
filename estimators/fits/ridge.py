"""Penalties on a linear fit, and leave-one-out scores for many strengths at the cost of one."""

import math
from collections.abc import Sequence

import numpy as np

from estimators.arrays import Floats
from estimators.fits.basis import Basis
from estimators.fits.design import Cycle
from estimators.fits.reduced import Reduced, Rows, Spectrum, blocks
from estimators.fits.sample import Check
from estimators.fits.squares import finite, triangle

# A row that the others leave this little to say about has no prediction without it.
_ALONE = 1e-10
_A_DECADE = 8  # strengths that are tried
_MOST_TRIED = 200


def pull_of(matrix: Floats) -> Rows:
    return Rows(finite(matrix), np.zeros(len(matrix)))


def slopes(basis: Basis, inputs: Sequence[str], cycles: Sequence[Cycle]) -> list[Floats]:
    """For each column among the inputs and cycles, the map from weights to the slope's weights."""
    found = {name: basis.derivative(i) for i, name in enumerate(inputs)}
    feature = len(inputs)
    for column, period, harmonics in cycles:
        slope = found.setdefault(column, np.zeros((basis.width, basis.width)))
        for k in range(1, harmonics + 1):
            rate = math.tau * k / period
            for wave, other, sign in ((feature, feature + 1, 1), (feature + 1, feature, -1)):
                share = sign * rate / basis.scale[wave]
                slope[0, basis.plain[wave]] = share * basis.centre[other]
                slope[basis.plain[other], basis.plain[wave]] = share * basis.scale[other]
            feature += 2
    return list(found.values())


def roughness(reduced: Reduced, maps: Sequence[Floats], order: int) -> Floats:
    """L, for which ‖L·w‖² is the mean over the rows of the curve's squared derivatives."""
    matrix: Floats = reduced.data.matrix / abs(reduced.data.matrix[0, 0])
    for _ in range(order):
        before = matrix
        matrix = triangle((np.asfortranarray(before @ own) for own in maps), len(before))
    return matrix


def left_out(reduced: Reduced, pull: Rows, strengths: Floats, check: Check) -> Floats:
    """The mean square of each row's miss by a fit without it, for multiples of the pull's squares.

    That miss is the residual over one less the leverage. The strengths are all above zero.
    """
    least = float(strengths.min())
    spectrum = Spectrum.of(reduced, pull.times(math.sqrt(least)))
    precisions, moves = spectrum.at(strengths / least)
    variances, (mean, root, _) = 1 / precisions, spectrum.solution
    sums, alone = np.zeros(len(strengths)), np.zeros(len(strengths), np.bool_)
    for block in blocks(reduced.basis, reduced.sample, 0.0, check):
        terms = block.T[:-1]
        along = root.T @ terms
        misses = moves @ along
        misses -= block[:, -1] - mean @ terms
        along *= along
        others = variances @ along
        np.subtract(1.0, others, out=others)
        alone |= others.min(axis=1) < _ALONE
        misses /= others
        sums += np.einsum("ij,ij->i", misses, misses)
    return np.where(alone, np.nan, sums / reduced.sample.rows)


def best_strength(reduced: Reduced, pull: Rows, check: Check) -> float:
    """By leave-one-out, from where the pull starts to tell to where it has taken over."""
    if not pull.matrix.any():
        return 0.0
    even = float(np.sum(reduced.data.matrix**2) / np.sum(pull.matrix**2))
    spectrum = Spectrum.of(reduced, pull.times(math.sqrt(even)))
    telling = (spectrum.pulled > 0) & (spectrum.seen > 1e-20)
    if not telling.any():
        return even
    turns = np.log10(even * spectrum.seen[telling] / spectrum.pulled[telling])
    low, high = turns.min() - 6, turns.max() + 3
    strengths = np.logspace(low, high, min(round(_A_DECADE * (high - low)), _MOST_TRIED))
    parts = np.array_split(strengths, math.ceil((high - low) / 16))
    scores = np.concatenate([left_out(reduced, pull, part, check) for part in parts])
    return even if np.isnan(scores).all() else float(strengths[np.nanargmin(scores)])
