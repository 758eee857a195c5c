"""A mixture of Gaussians, fitted by expectation maximisation."""

import copy
import math
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import special

from estimators.arrays import Flags, Floats
from estimators.fits.kernels import some_rows
from estimators.fits.library import guarded
from estimators.fits.sample import Check, Unfittable
from estimators.fits.scaling import Scaling
from estimators.libraries import library

Shape = Literal["full", "tied", "diag", "spherical"]
FLOOR = 1e-6  # added to every scaled variance, so that no density is infinite
_FINE_FLOOR = 1e-14  # for groups that are truly narrow beside the distances between them
START_ROWS = 5000  # the starts are compared on this many
ITERATIONS = 1000
_TOLERANCE, _ROUGH_TOLERANCE = 1e-5, 1e-3


class Mixture(NamedTuple):
    """Components go by their means: along the first input, and then the next."""

    scaling: Scaling
    weights: Floats
    means: Floats  # components × inputs, scaled
    roots: Floats  # by component, the upper triangle R for which R·Rᵀ is its scaled precision
    converged: bool
    floor: float  # that was added to each scaled variance

    def log_joint(self, x: Floats) -> Floats:
        """Rows × components: the weight times the density, in the inputs' own units."""
        z = self.scaling.applied(x)
        distances = np.empty((len(x), len(self.weights)))
        for place, (mean, root) in enumerate(zip(self.means, self.roots, strict=True)):
            white = (z - mean) @ root
            distances[:, place] = np.einsum("ij,ij->i", white, white)
        heights = np.log(self.roots.diagonal(0, 1, 2)).sum(axis=1) + np.log(self.weights)
        heights -= np.log(self.scaling.unit).sum() + x.shape[1] * math.log(math.tau) / 2
        return np.asarray(heights - distances / 2)

    def log_density(self, x: Floats) -> Floats:
        return np.asarray(special.logsumexp(self.log_joint(x), axis=1))

    def memberships(self, x: Floats) -> tuple[Floats, Floats]:
        """Each component's probability at each row, and the row's log density."""
        joint = self.log_joint(x)
        top = joint.max(axis=1, keepdims=True)
        odds = np.exp(joint - top)
        total = odds.sum(axis=1, keepdims=True)
        return odds / total, (top + np.log(total))[:, 0]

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


def _kept(found: Any, scaling: Scaling) -> Mixture:
    (count, inputs), roots = found.means_.shape, found.precisions_cholesky_
    if found.covariance_type in ("diag", "spherical"):
        roots = roots.reshape(count, 1, -1) * np.eye(inputs)
    roots = np.broadcast_to(roots, (count, inputs, inputs))
    order = np.lexsort(found.means_.T[::-1])
    weights, means = found.weights_[order], found.means_[order]
    return Mixture(scaling, weights, means, roots[order], bool(found.converged_), found.reg_covar)


def _sharpened(found: Any, z: Floats, scaling: Scaling) -> Any:
    """With a lower floor, if the usual one widens a group that has rows enough for its own."""
    coarse = _kept(found, scaling)
    narrow = coarse.narrowest < 1e4 * FLOOR
    if not narrow.any() or (coarse.weights[narrow] * len(z) < 2 * z.shape[1] + 3).any():
        return found
    with suppress(ValueError):
        fine = copy.deepcopy(found).set_params(reg_covar=_FINE_FLOOR).fit(z)
        return found if _kept(fine, scaling).collapsed.any() else fine
    return found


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
    if (distinct := len(np.unique(few, axis=0))) < components and len(few) < len(z):
        few, distinct = z, len(np.unique(z, axis=0))
    if distinct < max(components, 2):
        raise Unfittable(
            f"{distinct:,} distinct row(s) are too few for {components:,} component(s). Add rows, "
            "or ask for fewer components."
        )
    random = np.random.RandomState(seed)

    def started() -> Any:
        check()
        found = (
            library("sklearn.mixture")
            .GaussianMixture(
                components,
                covariance_type=shape,
                tol=_ROUGH_TOLERANCE if rough else _TOLERANCE,
                reg_covar=FLOOR,
                max_iter=ITERATIONS,
                random_state=random,
                warm_start=True,
            )
            .fit(few)
        )
        return found if rough else _sharpened(found, few, scaling)

    with guarded():
        best = min(
            (started() for _ in range(starts if components > 1 else 1)),
            key=lambda found: (_kept(found, scaling).collapsed.sum(), -found.lower_bound_),
        )
        if len(few) < len(z):
            best.fit(z)
    return _kept(best, scaling)
