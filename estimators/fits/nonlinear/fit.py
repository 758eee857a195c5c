"""A nonlinear fit, from its start to a converged answer or a refusal."""

import math
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np

from estimators.arrays import Flags, Floats
from estimators.fits.curve import Curve
from estimators.fits.nonlinear import descent, doubts, refusals, searches
from estimators.fits.nonlinear.formula import Formula, Parameters
from estimators.fits.nonlinear.marquardt import marquardt
from estimators.fits.nonlinear.misfit import Misfit
from estimators.fits.nonlinear.tangent import Tangent
from estimators.fits.nonlinear.verdict import Verdict, judged, scattered
from estimators.fits.sample import Check, Sample, Unfittable
from estimators.fits.squares import EPSILON, Goodness, Solution, solve

Method = Literal[
    "levenberg_marquardt", "gradient_descent", "conjugate_gradient", "annealing", "genetic"
]
DESCENTS = {"gradient_descent": descent.steepest, "conjugate_gradient": descent.conjugate}
SEARCHES = {"annealing": searches.anneal, "genetic": searches.evolve}
LONG_ROWS, PILOT_ROWS = 40_000, 10_000  # a long sample is first fitted on some of its rows
_SCREENED = 200  # other starts, of which only the most promising are followed
_RESTARTS, _DEAR_RESTARTS = 12, 1
_SADDLES = 4
_FAINTEST = 1e-80


class NonlinearFit(NamedTuple):
    solution: Solution  # of the parameters that are not fixed; its mean is the best point
    goodness: Goodness
    noise: float  # the variance of a new reading about the curve
    evaluations: int

    def about(self, values: Floats, slopes: Floats) -> tuple[Curve, Floats]:
        """Functions of the parameters, by the delta method; and a root of their covariance."""
        spread = self.solution.spread(slopes)
        known = np.isfinite(values)
        if self.solution.null.size:
            known &= ~self.solution.leaves_open(slopes)
        # What no parameter moves is certain, even where the noise is not known.
        spread = np.where(spread == 0, 0.0, spread * math.sqrt(self.goodness.variance))
        variances = np.where(known, np.sum(spread**2, axis=1), np.nan)
        mean = np.where(known, values, np.nan)
        return Curve.single(mean, variances, self.noise, self.goodness.dof), spread

    def curve(self, formula: Formula, x: Floats) -> Curve:
        slopes = formula.slopes(self.solution.mean, x)
        return self.about(slopes[:, -1], slopes[:, :-1])[0]


def _aliased(misfit: Misfit, found: Verdict) -> bool:
    return doubts.aliased(misfit.formula, found.tangent.point, misfit.sample)


def _better(misfit: Misfit, first: Verdict | None, second: Verdict | None) -> Verdict | None:
    """The lower. Of two that are level, one that converged, one that is no alias, or the first."""
    if first is None or second is None:
        return first or second
    lead, slack = first.tangent.rss - second.tangent.rss, second.tangent.slack
    if first.converged != second.converged:
        slack = -slack if second.converged else first.tangent.slack
    elif abs(lead) <= 1e-6 * first.tangent.rss + slack:
        alias, other = (_aliased(misfit, own) for own in (first, second))
        if alias != other:
            return second if alias else first
    return second if lead > slack else first


def _swapped(start: Floats, found: Verdict, linear: Flags) -> bool:
    """Whether terms may have traded places or signs, as solved parameters let them.

    Those change sign by way of infinity when the others pass each other, or pass zero. Moving
    them all keeps to the terms that the start meant.
    """
    point = found.tangent.point
    if (start * point >= 0)[linear].all():
        return False
    before, after = (np.append(own[~linear], 0.0) for own in (start, point))
    return bool((np.subtract.outer(before, before) * np.subtract.outer(after, after) < 0).any())


def _run(misfit: Misfit, start: Floats, method: Method) -> Verdict | None:
    """Downhill from one start. None if there is no slope to go by."""

    def solving(solved: Flags) -> Verdict | None:
        here = Tangent.at(misfit, marquardt(misfit, start, solved))
        return here and judged(misfit, here)

    if method in DESCENTS:
        here = Tangent.at(misfit, start)
        here = here and descent.descended(misfit, here, DESCENTS[method])
        if here is None:
            return None
        # A descent stalls on a crease, where the step to the minimum never becomes short.
        creased = misfit.formula.cornered and here.within(1.0)
        return judged(misfit, here, polish=creased or descent.near(here))
    linear = misfit.formula.linear
    found = solving(linear)
    if not linear.any() or (found and found.converged and not _swapped(start, found, linear)):
        return found
    return _better(misfit, solving(np.zeros_like(linear)), found)


def _escaping(misfit: Misfit, start: Floats, method: Method) -> Verdict | None:
    found = _run(misfit, start, method)
    for _ in range(_SADDLES):
        if found and found.onward is not None:
            found = _run(misfit, found.onward, method)
    return found


def _sound(misfit: Misfit, found: Verdict | None) -> bool:
    """A curve that a constant beats, or that is in doubt, is likely to be in the wrong valley."""
    if found is None or not found.converged:
        return False
    if misfit.formula.linear.all():
        return True
    here, left = found.tangent, found.tangent.rss / max(misfit.scatter, 1e-300)
    if here.rss > misfit.scatter * (1 + 1e-6) + here.slack or _aliased(misfit, found):
        return False
    return here.exact or not doubts.patterned(misfit.formula, here.point, misfit.sample, left)


def _explored(misfit: Misfit, method: Method, seed: int) -> Verdict | None:
    """The lowest run. A minimum is no answer if a run that did not converge went lower."""
    start = misfit.parameters.start
    best = _escaping(misfit, start, method)
    if method in SEARCHES and len(start):
        found = searches.searched(misfit, SEARCHES[method], seed)
        best = _better(misfit, best, _escaping(misfit, found, method))
    if not _sound(misfit, best):
        others = list(islice(scattered(misfit), _SCREENED))
        others.sort(key=lambda other: misfit.projected(other, misfit.formula.linear)[0])
        for other in others[: _DEAR_RESTARTS if method in DESCENTS else _RESTARTS]:
            best = _better(misfit, best, _escaping(misfit, other, method))
    return best


def _piloted(misfit: Misfit, method: Method, seed: int) -> Verdict | None:
    sample, parameters = misfit.sample, misfit.parameters
    # One row from each stretch, at random, since even spacing would alias a cycle.
    edges = np.linspace(0, sample.rows, PILOT_ROWS + 1).astype(np.int64)
    rows = np.random.default_rng(seed).integers(edges[:-1], edges[1:])
    pilot = Misfit(misfit.formula, parameters, sample.at(rows), misfit.check)
    found = _explored(pilot, method, seed)
    misfit.evaluations += pilot.evaluations
    found = found and _escaping(misfit, found.tangent.point, method)
    if _sound(misfit, found):
        return found
    return _better(misfit, found, _escaping(misfit, parameters.start, method))


def fit(
    formula: Formula,
    parameters: Parameters,
    sample: Sample,
    method: Method,
    seed: int,
    check: Check,
) -> NonlinearFit:
    """Raises `Unfittable` unless it converges."""
    misfit = Misfit(formula, parameters, sample, check)
    if misfit.magnitude < _FAINTEST and sample.y.any():
        raise Unfittable("The readings are so small that the fit underflows. Use smaller units.")
    if method not in SEARCHES and misfit.rss(parameters.start) == math.inf:
        raise refusals.undefined(misfit)
    found = (_piloted if sample.rows >= LONG_ROWS else _explored)(misfit, method, seed)
    if found is None:
        raise refusals.undefined(misfit)
    if not found.converged:
        raise refusals.unconverged(misfit, found, method in DESCENTS, method in SEARCHES)
    here = found.tangent
    # A parameter on its bound is still uncertain, so it counts with the rest.
    solution = here.step if here.free.all() else solve(here.jacobian, here.residuals, here.blur)
    total = misfit.scatter if math.sqrt(misfit.scatter) > 8 * EPSILON * misfit.magnitude else 0.0
    goodness = Goodness.of(sample, solution.root.shape[1], here.rss, total)
    noise = goodness.variance * sample.typical**2
    return NonlinearFit(solution._replace(mean=here.point), goodness, noise, misfit.evaluations)
