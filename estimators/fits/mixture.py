"""A mixture of Gaussians, fitted by expectation maximisation."""

import math
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
from scipy.linalg import lapack

from estimators.arrays import Flags, Floats
from estimators.fits.folds import alike
from estimators.fits.kernels import some_rows
from estimators.fits.library import guarded
from estimators.fits.sample import NOTHING, Check, Unfittable, pieces
from estimators.fits.scaling import Scaling
from estimators.fits.squares import EPSILON
from estimators.libraries import library
from estimators.odds import normalised

Shape = Literal["full", "tied", "diag", "spherical"]
FLOOR = 1e-6  # added to every scaled variance, so that no density is infinite
_FINE_FLOOR = 1e-14  # for groups that are truly narrow beside the distances between them
START_ROWS = 5000  # the starts are compared on this many
ITERATIONS = 1000
_TOLERANCE, _ROUGH_TOLERANCE = 1e-5, 1e-3
_CELLS_A_BLOCK = 2**16  # few enough to stay in the processor's cache


def _offsets(z: Floats, means: Floats) -> Iterator[tuple[slice, Floats]]:
    """Some rows at a time, from each mean: components × inputs × rows."""
    for some in pieces(len(z), max(_CELLS_A_BLOCK // max(means.size, 1), 64)):
        yield some, np.ascontiguousarray(z[some].T) - means[:, :, None]


def _log_joint(z: Floats, weights: Floats, means: Floats, roots: Floats) -> Floats:
    """Rows × components, by component in memory. Roots may come as their diagonals alone."""
    whole, joint = roots.ndim == 3, np.empty((len(means), len(z)))
    for some, offsets in _offsets(z, means):
        white = roots.mT @ offsets if whole else roots[:, :, None] * offsets
        np.einsum("kir,kir->kr", white, white, out=joint[:, some])
    heights = np.log(roots.diagonal(0, 1, 2) if whole else roots).sum(axis=1) + np.log(weights)
    joint *= -0.5
    joint += heights[:, None] - z.shape[1] * math.log(math.tau) / 2
    return joint.T


def inverse_roots(covs: Floats) -> Floats:
    """The upper triangles R for which R·Rᵀ is each one's inverse."""
    roots = np.asarray(np.linalg.cholesky(covs, upper=True), np.float64)
    for root in roots if roots.size else ():
        root[:] = lapack.dtrtri(root)[0]
    return roots


def moments(z: Floats, shares: Floats, whole: bool = True) -> tuple[Floats, Floats, Floats]:
    """By component: its count, its mean, and its scatter or only the diagonal of that."""
    counts = shares.sum(axis=0) + 10 * EPSILON
    means = shares.T @ z / counts[:, None]
    scatters = np.zeros(means.shape + means.shape[1:] * whole)
    for some, offsets in _offsets(z, means):
        weighed = offsets * shares.T[:, None, some]
        scatters += weighed @ offsets.mT if whole else np.vecdot(weighed, offsets)
    return counts, means, scatters


class Mixture(NamedTuple):
    """Components go by their means: along the first input, and then the next."""

    scaling: Scaling
    weights: Floats
    means: Floats  # components × inputs, scaled
    roots: Floats  # by component, the upper triangle R for which R·Rᵀ is its scaled precision
    converged: bool
    floor: float  # that was added to each scaled variance
    # As `roots`, with a believable width for each component. Empty if all have one.
    fair_roots: Floats = NOTHING

    @property
    def fair(self) -> Mixture:
        """For scoring, since the height of a collapsed component would beat any honest fit."""
        return self._replace(roots=self.fair_roots) if len(self.fair_roots) else self

    def log_joint(self, x: Floats) -> Floats:
        """Rows × components: the weight times the density, in the inputs' own units."""
        joint = _log_joint(self.scaling.applied(x), self.weights, self.means, self.roots)
        joint -= np.log(self.scaling.unit).sum()
        return joint

    def log_density(self, x: Floats) -> Floats:
        return np.asarray(np.logaddexp.reduce(self.log_joint(x), axis=1))

    def memberships(self, x: Floats) -> tuple[Floats, Floats]:
        """Each component's probability at each row, and the row's log density."""
        return normalised(self.log_joint(x))

    @property
    def scaled_covs(self) -> Floats:
        inverses = np.linalg.inv(self.roots)
        return np.asarray(inverses.mT @ inverses, np.float64)

    @property
    def narrowest(self) -> Floats:
        """By component, its least scaled variance along any direction."""
        return np.asarray(np.linalg.norm(self.roots, 2, axis=(1, 2)) ** -2)

    @property
    def collapsed(self) -> Flags:
        """The components that along some direction have little width but the floor's."""
        return self.narrowest < 2 * self.floor


def parameters(components: int, inputs: int, shape: Shape) -> int:
    whole = math.comb(inputs + 1, 2)
    each = {"full": whole, "tied": 0, "diag": inputs, "spherical": 1}[shape]
    return components * (1 + inputs + each) - 1 + whole * (shape == "tied")


def _maximised(z: Floats, shares: Floats, shape: Shape, floor: float) -> tuple[Floats, ...]:
    """The likeliest weights, means and roots, given each row's shares (Bishop, §9.2.2)."""
    counts, means, scatters = moments(z, shares, whole := shape in ("full", "tied"))
    if shape == "tied":
        covs = scatters.sum(axis=0, keepdims=True) / counts.sum()
    elif shape == "spherical":
        covs = scatters.mean(axis=1, keepdims=True).repeat(z.shape[1], axis=1) / counts[:, None]
    else:
        covs = (scatters.T / counts).T
    roots = inverse_roots(covs + floor * np.eye(z.shape[1])) if whole else (covs + floor) ** -0.5
    return counts / counts.sum(), means, roots


def _settled(found: Mixture, z: Floats) -> Flags:
    """The components with rows enough to tell their own width."""
    return np.asarray(found.weights * len(z) >= 2 * z.shape[1] + 3)


def _with_fair_roots(found: Mixture, z: Floats) -> Mixture:
    """A collapsed component of a few rows gets the usual width of the others.

    And none is narrower in any direction than the readings' last digit: at a variance of Δ²/2π, its
    density times Δ is already a probability of one.
    """
    covs, roots = found.scaled_covs, found.roots
    if not (settled := _settled(found, z) | ~found.collapsed).all():
        usual = np.diag(z.var(axis=0))
        if settled.any():
            usual = np.average(covs[settled], 0, found.weights[settled])
        covs[~settled] += usual
        roots = inverse_roots(covs)
    steps = np.array([np.diff(np.unique(own)).min(initial=np.ptp(own)) for own in z.T])
    # Along these axes a component has a variance of one, and the last digit has these widths.
    _, widths, axes = np.linalg.svd(steps[:, None] / math.sqrt(math.tau) * roots)
    if settled.all() and widths.max() <= 1:
        return found
    added = np.sqrt(np.maximum(widths**2 - 1, 0))[..., None] * axes @ np.linalg.inv(roots)
    return found._replace(fair_roots=inverse_roots(covs + added.mT @ added))


class _Climb(NamedTuple):
    """Expectation maximisation on scaled rows."""

    scaling: Scaling
    shape: Shape
    tolerance: float
    check: Check

    def run(self, z: Floats, shares: Floats, floor: float) -> tuple[Mixture, float]:
        """From these shares, with the mean log density that it reaches."""
        found, height = _maximised(z, shares, self.shape, floor), -math.inf
        for _ in range(ITERATIONS):
            self.check()
            shares, densities = normalised(_log_joint(z, *found))
            before, height = height, float(densities.mean())
            if not math.isfinite(height):
                raise ValueError("the densities overflow")
            found = _maximised(z, shares, self.shape, floor)
            if converged := abs(height - before) < self.tolerance:
                break
        weights, means, roots = found
        roots = roots if roots.ndim == 3 else roots[:, None] * np.eye(z.shape[1])
        roots = np.broadcast_to(roots, (*means.shape, z.shape[1]))
        order = np.lexsort(means.T[::-1])
        parts = weights[order], means[order], roots[order]
        return Mixture(self.scaling, *parts, converged, floor), height

    def onward(self, z: Floats, found: Mixture, floor: float) -> tuple[Mixture, float]:
        return self.run(z, normalised(_log_joint(z, *found[1:4]))[0], floor)

    def sharpened(self, z: Floats, found: Mixture, height: float) -> tuple[Mixture, float]:
        """With a lower floor, if the usual one widens a group that has rows enough for its own."""
        narrow = found.narrowest < 1e4 * FLOOR
        if narrow.any() and _settled(found, z)[narrow].all():
            with suppress(ValueError):
                if not (fine := self.onward(z, found, _FINE_FLOOR))[0].collapsed.any():
                    return fine
        return found, height


def _distinct(z: Floats, enough: int) -> int:
    """How many different rows there are, unless the first few show that they are enough."""
    early = int(alike(z[: 2 * enough]).max()) + 1
    return early if early >= enough else int(alike(z).max()) + 1


def _starts(z: Floats, components: int, count: int, seed: int, check: Check) -> Iterator[Floats]:
    """The shares that each run of k-means gives, unless an earlier one grouped the rows alike."""
    random, seen = np.random.RandomState(seed), set[int]()
    for _ in range(count):
        check()
        means = library("sklearn.cluster").KMeans(components, n_init=1, random_state=random).fit(z)
        _, firsts, groups = np.unique(means.labels_, return_index=True, return_inverse=True)
        if (key := zlib.crc32(firsts[groups])) not in seen:
            seen.add(key)
            yield np.eye(components)[means.labels_]


def fit(
    x: Floats,
    components: int,
    shape: Shape,
    scale: bool,
    starts: int,
    seed: int,
    check: Check,
    rough: bool = False,
) -> Mixture:
    """The likeliest of the starts, among those with the fewest collapsed components.

    A `rough` fit is only good for telling which rows belong together.
    """
    scaling = Scaling.centring(x, scale)
    z = scaling.applied(x)
    few = z[some_rows(len(z), max(START_ROWS, 20 * components), seed)]
    if (distinct := _distinct(few, enough := max(components, 2))) < components:
        few, distinct = z, _distinct(z, enough)
    if distinct < enough:
        raise Unfittable(
            f"{distinct:,} distinct row(s) are too few for {components:,} component(s). Add rows, "
            "or ask for fewer components."
        )
    climb = _Climb(scaling, shape, _ROUGH_TOLERANCE if rough else _TOLERANCE, check)

    def climbed(shares: Floats) -> tuple[Mixture, float]:
        found = climb.run(few, shares, FLOOR)
        return found if rough else climb.sharpened(few, *found)

    with guarded():
        best, _ = min(
            map(climbed, _starts(few, components, starts if components > 1 else 1, seed, check)),
            key=lambda found: (found[0].collapsed.sum(), -found[1]),
        )
        if len(few) < len(z):
            best, _ = climb.onward(z, best, best.floor)
        return best if rough else _with_fair_roots(best, z)
