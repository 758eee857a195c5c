"""Rows that would mislead an estimate of the noise: copies, and spikes."""

import numpy as np
from scipy.spatial import KDTree

from estimators.fits.folds import alike
from estimators.fits.sample import Sample
from estimators.fits.scaling import Scaling

_COPIED = 0.8  # the share of repeated inputs whose target is the same too
_NEIGHBOURS = 5
_WILD = 9.0  # median deviations, or six standard ones
_MOST_WILD = 0.2


def without_copies(sample: Sample) -> Sample:
    """Repeats that nearly always agree exactly were sent again, and are no proof of low noise."""
    if not (repeats := sample.rows - 1 - alike(sample.x).max()):
        return sample
    firsts = np.unique(alike(np.column_stack((sample.x, sample.y))), return_index=True)[1]
    return sample.at(np.sort(firsts)) if sample.rows - len(firsts) > _COPIED * repeats else sample


def without_spikes(sample: Sample) -> Sample:
    """A spike is far from its neighbours' median, beside their scatter and the usual miss."""
    if sample.rows <= 2 * _NEIGHBOURS:
        return sample
    points = Scaling.of(sample.x).applied(sample.x)
    around = sample.y[KDTree(points).query(points, _NEIGHBOURS + 1)[1]]
    middle = np.median(around[:, 1:], axis=1)
    misses, scatter = abs(sample.y - middle), np.median(abs(around - middle[:, None]), axis=1)
    wild = misses > _WILD * np.maximum(scatter, np.median(misses))
    # Without a spread of their own, the others are a flat stretch and no measure of wildness.
    return sample.at(~wild) if wild.mean() < _MOST_WILD and np.ptp(sample.y[~wild]) else sample
