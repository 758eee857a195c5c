"""Gaussian process regression: exact for a few thousand rows, and on landmarks beyond."""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from estimators.arrays import Floats
from estimators.fits.curve import Curve
from estimators.fits.kernels import EXACT_ROWS, Expansion, Kernel, Landmarks, batches, some_rows
from estimators.fits.marginal import (
    JITTER,
    NOISE,
    SIGNAL,
    Freedom,
    Marginal,
    Peak,
    climbed,
    normal,
    search,
)
from estimators.fits.oddities import without_copies, without_spikes
from estimators.fits.rivals import Rivals, are_few
from estimators.fits.sample import Check, Sample, Unfittable
from estimators.fits.scaling import Scaling, constant, size

SEARCH_ROWS = 1000  # the search for hyperparameters starts on this many
PILOT_ROWS = 400
_CLUMPS, _CLUMP = 4, 200  # and the rows in each
_DETAIL = 0.05  # a gain in log likelihood, a row
_LEAST_DOF = 3.0
_COVERED = 1e-10  # the share of the prior variance that landmarks may leave out at a row


class Given(NamedTuple):
    """In the columns' own units, with NaN for what is to be estimated."""

    kernel: str
    lengths: Floats
    periods: Floats  # NaN for an input that has none
    signal_std: float = math.nan
    penalty: float = math.nan  # the noise's variance over the signal's
    centred: bool = True
    seed: int = 0


class Process(NamedTuple):
    mean: Expansion
    root: Floats  # lower triangular: the rows explain |root·k|² of the prior variance at k
    signal_std: float
    noise_std: float  # of a typical reading
    dof: float  # the rows' worth that it was estimated from; infinite if it was given
    log_likelihood: float
    estimated: int  # how many hyperparameters were
    gain: float  # in log likelihood, over noise alone
    uncovered: float  # the mean variance that the landmarks miss, over the noise's
    converged: bool
    rows: int  # that counted
    rivals: Rivals = Rivals()  # none, unless the rows are few

    def curve(self, x: Floats) -> Curve:
        kernel, points, weights, offset = self.mean
        mean, explained = np.empty(len(x)), np.empty(len(x))
        for some in batches(len(x), len(points)):
            likeness = kernel.between(kernel.placed(x[some]), points)
            mean[some] = likeness @ weights + offset
            if len(likeness) == 1:
                parts = blas.dtrmv(self.root, likeness[0], lower=True)[:, None]
            else:
                parts = blas.dtrmm(1.0, self.root, likeness.T, lower=True, overwrite_b=True)
            explained[some] = np.einsum("ij,ij->j", parts, parts)
        signal, noise = np.square([self.signal_std, self.noise_std])
        variance = signal * np.maximum(1 - explained, 0)
        if len(self.rivals.x):
            wider, noisier = self.rivals.spread(kernel, x, mean - offset)
            variance, noise = np.maximum(variance, wider), max(noise, noisier)
        return Curve.single(mean, variance, noise, self.dof)


def landmarks_for(rows: int) -> int:
    """Fewer for very many rows, since the work goes as rows × landmarks²."""
    return min(rows, EXACT_ROWS, max(int(math.sqrt(1.2e11 / max(rows, 1))), 200))


def tuning_seconds(rows: int, inputs: int, most: int) -> float:
    """Roughly, if at most so many rows are used."""
    count = min(rows, most)
    return min(25 + 2 * inputs, 100) * (3e-4 + count**2 * (2e-8 + 1e-9 * inputs + 3e-11 * count))


def _posed(sample: Sample, given: Given) -> tuple[Marginal, Freedom, Scaling]:
    x, y, noise = sample.x, sample.y, sample.std * sample.typical
    inputs, cyclic = Scaling.of(x), given.periods > 0
    lengths = np.where(cyclic, np.fmin(given.periods / math.tau, inputs.unit), inputs.unit)
    periods = given.periods if cyclic.any() else given.periods[:0]
    kernel = Kernel(given.kernel, Scaling(inputs.centre, lengths), periods)
    centre = Scaling.of(y, given.centred).centre
    unit = float(np.fmax(size(y - centre), noise)) or float(abs(centre)) or 1.0
    # A constant input says nothing of its length scale.
    stretches = np.where(np.isnan(given.lengths) & constant(x), 1.0, given.lengths / lengths)
    logs = np.append(np.log(stretches), 2 * np.log(np.array([given.signal_std, noise]) / unit))
    ratio = math.log(given.penalty)
    if not math.isnan(logs[NOISE] + ratio):
        logs[SIGNAL], ratio = logs[NOISE] - ratio, math.nan
    shares = (sample.stds / sample.typical) ** 2 if len(sample.stds) else np.ones(len(y))
    target = Scaling(centre, np.asarray(unit))
    return Marginal(kernel, x, target.applied(y), shares), Freedom(logs, ratio), target


def _tuned(marginal: Marginal, freedom: Freedom, seed: int, check: Check) -> Peak:
    rows = len(marginal.y)
    if not len(freedom.free):
        return Peak(math.nan, freedom.given)
    if rows < 3:
        raise Unfittable(
            f"{rows} complete row(s) are too few to tell a curve from its noise. Add rows, or give "
            "length_scale, signal_std and measurement_std."
        )
    peak = search(marginal.at(some_rows(rows, SEARCH_ROWS, seed)), freedom, check)
    if rows <= SEARCH_ROWS:
        return peak
    more = marginal.at(some_rows(rows, EXACT_ROWS, seed))
    return climbed(more, freedom, peak.logs, check)


class _Conditioned(NamedTuple):
    points: Floats
    weights: Floats
    root: Floats
    log_likelihood: float
    left: float  # the rows, less the trace of the hat matrix
    uncovered: float = 0.0


def _exact(marginal: Marginal, logs: Floats) -> _Conditioned:
    lower, weights, value = marginal.factored(logs, marginal.likeness(logs))
    root = lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]
    left = float(np.einsum("ij,ij->j", root, root) @ marginal.noises(logs))
    return _Conditioned(marginal.stretched(logs).placed(marginal.x), weights, root, value, left)


def _sparse(marginal: Marginal, logs: Floats, seed: int, check: Check) -> _Conditioned:
    """What the landmarks miss at a row counts as its noise (FITC; Snelson and Ghahramani 2006).

    That makes it a linear regression on their features F, with weights of prior variance 1.
    """
    x, y, noises = marginal.x, marginal.y, marginal.noises(logs)
    marks = Landmarks.of(marginal.stretched(logs), x, landmarks_for(len(y)), _COVERED, seed)
    count, typical = len(marks.points), noises.mean()
    gram, pull = np.zeros((count, count)), np.zeros(count)
    for some in batches(len(y), count):
        check()
        F, missed = marks.features(x[some])
        noises[some] += missed
        pull += (y[some] / noises[some]) @ F
        F /= np.sqrt(noises[some])[:, None]
        gram += F.T @ F
    strengths, axes = np.linalg.eigh(gram)
    strengths, pull = np.maximum(strengths, 0), pull @ axes
    mean, axes = pull / (1 + strengths), marks.weights(axes)
    distance = max(y**2 @ (1 / noises) - pull @ mean, 0) * np.exp(-logs[SIGNAL])
    spread = np.log1p(strengths).sum() + np.log(noises).sum() + len(y) * logs[SIGNAL]
    learned = strengths / (1 + strengths)
    # Reversed on both sides, QR gives a lower triangle with the same inner products.
    explaining = (axes * np.sqrt(learned)).T
    root = linalg.qr(explaining[:, ::-1], mode="r", check_finite=False)[0][::-1, ::-1]
    value, uncovered = normal(distance, spread, len(y)), float(noises.mean() / typical - 1)
    return _Conditioned(
        marks.points,
        axes @ mean,
        np.asfortranarray(root, np.float64),
        value,
        len(y) - learned.sum(),
        uncovered,
    )


def _closer(
    marginal: Marginal, freedom: Freedom, peak: Peak, seed: int, check: Check
) -> Peak | None:
    """From a few clumps of neighbouring rows, if they show detail that scattered ones hide."""
    if not np.isnan(freedom.given[:SIGNAL]).any():
        return None
    points, near = marginal.kernel.placed(marginal.x), []
    for centre in points[some_rows(len(points), _CLUMPS, seed)]:
        near.append(np.argpartition(np.sum((points - centre) ** 2, axis=1), _CLUMP)[:_CLUMP])
    clumps = marginal.at(np.unique(near))
    found = search(clumps, freedom, check, len(points))
    rival = clumps.factored(peak.logs, clumps.likeness(peak.logs))[2]
    return found if found.value - rival > _DETAIL * len(clumps.y) else None


def fit(sample: Sample, given: Given, check: Check) -> Process:
    sample = without_copies(sample) if math.isnan(sample.std) else sample
    marginal, freedom, target = _posed(sample, given)
    peak = _tuned(marginal, freedom, given.seed, check)
    if sample.rows <= EXACT_ROWS:
        found = _exact(marginal, peak.logs)
    else:
        peaks = filter(None, (peak, _closer(marginal, freedom, peak, given.seed, check)))
        tried = ((_sparse(marginal, own.logs, given.seed, check), own) for own in peaks)
        found, peak = max(tried, key=lambda pair: pair[0].log_likelihood)
    _, logs, converged = peak
    signal_std, noise_std = (np.exp(logs[SIGNAL:] / 2) * target.unit).tolist()
    dof = math.inf
    if np.isnan(freedom.given[NOISE]):
        dof = max(found.left - len(freedom.free), _LEAST_DOF)
        # The jitter took up its share of the scatter, which a new reading will have too.
        noise_std = math.hypot(noise_std, math.sqrt(JITTER) * signal_std)
    rivals = Rivals()
    if are_few(sample.rows, len(freedom.free)):
        rivals = Rivals.of(marginal, freedom, logs, float(target.unit), given.seed, check)
        # They allow for most of the doubt about the noise.
        dof = max(dof, sample.rows)
    return Process(
        Expansion(
            marginal.stretched(logs), found.points, found.weights * target.unit, target.centre
        ),
        found.root,
        signal_std,
        noise_std,
        dof,
        found.log_likelihood - sample.rows * math.log(target.unit),
        len(freedom.free),
        found.log_likelihood - marginal.patternless,
        found.uncovered,
        converged,
        sample.rows,
        rivals,
    )


def left_out(sample: Sample, given: Given) -> float:
    """The mean leave-one-out loss, where the lengths and the noise's share are given (5.12)."""
    if not 1 < sample.rows <= EXACT_ROWS:
        raise Unfittable(f"A gp is scored by loo on 2 to {EXACT_ROWS:,} rows. Select by cv.")
    marginal, freedom, target = _posed(sample, given)
    _, weights, root, *_ = _exact(marginal, freedom.kept(np.zeros(len(freedom.given))))
    if given.centred:
        # Without its row, the mean that the curve reverts to moves too.
        weights = weights + marginal.y / (sample.rows - 1) * (root.sum(axis=1) @ root)
    misses = weights / np.einsum("ij,ij->j", root, root) * target.unit
    return float(np.mean((misses / sample.stds if len(sample.stds) else misses) ** 2))


class Pilot(NamedTuple):
    """What a process on a few of the rows suggests to methods that cannot estimate it."""

    lengths: Floats  # of the rbf kernel
    noise: float  # its standard deviation, as a share of the target's
    spiked: bool  # whether wild rows were left out
    target: Scaling  # of the rest

    @staticmethod
    def of(
        sample: Sample, lengths: Floats, seed: int, check: Check, robust: bool = False
    ) -> Pilot | None:
        """None if the rows are too few for their inputs, or the target never varies in them."""
        few = without_copies(sample.at(some_rows(sample.rows, PILOT_ROWS, seed)))
        count, few = few.rows, without_spikes(few) if robust else few
        if few.rows < 4 * len(lengths) + 4 or constant(few.y):
            return None
        given = Given("rbf", lengths, np.full(len(lengths), np.nan), float(Scaling.of(few.y).unit))
        marginal, freedom, target = _posed(few, given)
        logs = search(marginal, freedom, check).logs
        return Pilot(
            marginal.stretched(logs).lengths, math.exp(logs[NOISE] / 2), few.rows < count, target
        )
