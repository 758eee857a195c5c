"""The shift and stretch of a bell that bring it nearest to the posterior, by KL(q‖p).

The bound on the evidence is averaged over fixed draws, which makes it a smooth function for L-BFGS
(Giordano, Ingram and Broderick 2024). Every correlation is kept.
"""

import numpy as np
from scipy import optimize

from estimators.arrays import Floats
from estimators.fits.posterior.laplace import Bell
from estimators.fits.posterior.target import Target

_ITERATIONS = 300
_VOID = 50.0  # how far below the peak a place with no density counts
_WIDEST = 6.0  # the log of a stretch


def fitted(chart: Target, bell: Bell, z: Floats) -> Bell:
    count = len(bell.centre)
    lower, floor = np.tril_indices(count, -1), chart.survey(bell.centre[None]).logs.item()

    def moved(numbers: Floats) -> Bell:
        stretch = np.diag(np.exp(numbers[count : 2 * count]))
        stretch[lower] = numbers[2 * count :]
        centre = bell.centre + bell.root @ numbers[:count]
        return bell._replace(centre=centre, root=bell.root @ stretch)

    def loss(numbers: Floats) -> tuple[float, Floats]:
        survey, slopes = chart.slopes(moved(numbers).places(z))
        gradients = chart.gradient(survey, slopes) @ bell.root
        # Past a point the drop counts by its logarithm, so that no one far draw rules the rest.
        drops = np.nan_to_num(floor - survey.logs, posinf=1e6)
        limit = _VOID + 5 * count
        excess = np.maximum(drops / limit, 1.0)
        drops = np.minimum(drops, limit) + limit * np.log(excess)
        usable = np.isfinite(survey.logs + gradients.sum(axis=1))[:, None]
        gradients = np.where(usable, gradients / excess[:, None], 0.0)
        logs, by_stretch = numbers[count : 2 * count], gradients.T @ z / len(z)
        slope = gradients.mean(axis=0), by_stretch.diagonal() * np.exp(logs) + 1, by_stretch[lower]
        return float(drops.mean() - logs.sum()), -np.concatenate(slope)

    start = np.zeros(2 * count + len(lower[0]))
    reach = np.full(len(start), 1e3)
    reach[count : 2 * count] = _WIDEST
    found = optimize.minimize(
        loss,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(-reach, reach),
        options={"maxiter": _ITERATIONS, "gtol": 1e-4, "ftol": 1e-9},
    )
    return moved(found.x)
