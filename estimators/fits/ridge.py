"""Penalties on a linear fit, and leave-one-out scores for many strengths at the cost of one."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from estimators.arrays import Floats
from estimators.fits.basis import Basis
from estimators.fits.design import Cycle
from estimators.fits.folds import mean_loss
from estimators.fits.linear import LinearFit, Posterior, penalised
from estimators.fits.reduced import Reduced, Rows, Spectrum, blocks
from estimators.fits.sample import NOTHING, Check, Unfittable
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

    That miss is the residual over one less the leverage. A row that the others leave undetermined
    is missed as by `folds.unpredicted`. The strengths are all above zero.
    """
    least = float(strengths.min())
    spectrum = Spectrum.of(reduced, pull.times(math.sqrt(least)))
    precisions, moves = spectrum.at(strengths / least)
    variances, (mean, root, _) = 1 / precisions, spectrum.solution
    sums, alone = np.zeros(len(strengths)), np.zeros(len(strengths))
    level = reduced.data.sides[0] / reduced.data.matrix[0, 0]
    for block in blocks(reduced.basis, reduced.sample, 0.0, check):
        terms = block.T[:-1]
        along = root.T @ terms
        misses = moves @ along
        misses -= block[:, -1] - mean @ terms
        along *= along
        others = variances @ along
        np.subtract(1.0, others, out=others)
        misses /= others
        if others.min() < _ALONE:
            misses = np.where(lone := others < _ALONE, block[:, -1] - level * block[:, 0], misses)
            alone += lone.sum(axis=1)
        sums += np.einsum("ij,ij->i", misses, misses)
    return mean_loss(sums, alone, reduced.sample.rows)


def at_strength(reduced: Reduced, pull: Rows, strength: float, intercept: bool) -> LinearFit:
    return penalised(reduced, pull.times(math.sqrt(strength)), intercept)._replace(penalty=strength)


def _strengths(reduced: Reduced, pull: Rows) -> Floats:
    """From where the pull starts to tell to where it has taken over; or none, if it never tells."""
    if not pull.matrix.any():
        return NOTHING
    even = float(np.sum(reduced.data.matrix**2) / np.sum(pull.matrix**2))
    spectrum = Spectrum.of(reduced, pull.times(math.sqrt(even)))
    telling = (spectrum.pulled > 0) & (spectrum.seen > 1e-20)
    if not telling.any():
        return NOTHING
    turns = finite(np.log10(even * spectrum.seen[telling] / spectrum.pulled[telling]))
    low, high = turns.min() - 6, turns.max() + 3
    return np.logspace(low, high, min(round(_A_DECADE * (high - low)), _MOST_TRIED))


def tuned(reduced: Reduced, pull: Rows, intercept: bool, check: Check) -> LinearFit:
    """At the best strength by leave-one-out, with errors that allow for its being uncertain."""
    if not len(strengths := _strengths(reduced, pull)):
        return at_strength(reduced, pull, 0.0, intercept)
    parts = np.array_split(strengths, math.ceil(math.log10(strengths[-1] / strengths[0]) / 16))
    scores = np.concatenate([left_out(reduced, pull, part, check) for part in parts])
    if np.isnan(scores).all():
        raise Unfittable("The rows are too few to choose a penalty by. Give one, or add rows.")
    best = int(np.nanargmin(scores))
    found = at_strength(reduced, pull, float(strengths[best]), intercept)
    return found._replace(posterior=_averaged(reduced, pull, strengths, best, found.mode))


def _averaged(
    reduced: Reduced, pull: Rows, strengths: Floats, best: int, mean: Floats
) -> Posterior:
    """The spread about one strength's solution, over all of them as the evidence weighs them.

    The prior of its logarithm is the effective number of penalised parameters. One that leans
    further toward shrinking gives intervals that miss a slope of two standard errors too often.
    """
    sample, ratios = reduced.sample, strengths / strengths[0]
    spectrum = Spectrum.of(reduced, pull.times(math.sqrt(strengths[0])))
    precisions, moves = spectrum.at(ratios)
    data, held = spectrum.squares(ratios, reduced.rss(spectrum.solution.mean))
    squares, dof = np.maximum(data + ratios * held, 1e-320), max(sample.rows - spectrum.flat, 1)
    known = not math.isnan(sample.std)
    noises = np.full(len(ratios), sample.std**2) if known else squares / dof
    misfit = squares / noises if known else dof * np.log(squares)
    prior = (spectrum.seen / precisions) @ (spectrum.pulled > 0)
    weights = special.softmax(spectrum.occam(ratios, sample.rows) - misfit / 2 + np.log(prior))
    variances = weights @ (noises[:, None] / precisions + (moves - moves[best]) ** 2)
    solution, noise = spectrum.solution._replace(mean=mean), weights @ noises * sample.typical**2
    return Posterior.single(solution, variances, noise, math.inf if known else dof)
