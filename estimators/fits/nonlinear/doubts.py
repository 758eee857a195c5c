"""Signs that a minimum is not the one that was meant. Both need a formula of one column."""

import numpy as np

from estimators.arrays import Floats
from estimators.fits.nonlinear.formula import Formula
from estimators.fits.sample import Sample

_FEWEST, _MOST = 12, 4096  # rows
_POOR = 0.1  # the share of the scatter that is left
_SMOOTH = 0.5  # Durbin and Watson's statistic, which is 2 for noise
_BETWEEN = 0.381966  # of the way to the next row: no simple fraction, which a wave could share


def patterned(formula: Formula, point: Floats, sample: Sample, left: float) -> bool:
    """Whether the curve leaves much of the scatter, and what it leaves is no noise."""
    if sample.x.shape[1] != 1 or sample.rows < _FEWEST or not left > _POOR:
        return False
    some = sample.at(slice(None, None, -(-sample.rows // _MOST)))
    residuals = (some.y - formula.values(point, some.x))[np.argsort(some.x[:, 0], kind="stable")]
    return bool(np.sum(np.diff(residuals) ** 2) < _SMOOTH * np.sum(residuals**2))


def aliased(formula: Formula, point: Floats, sample: Sample) -> bool:
    """Whether the curve is smooth from row to row, yet swings widely between them."""
    if not formula.waves or sample.x.shape[1] != 1:
        return False
    x = np.unique(sample.x[:_MOST])[:, None]
    at_rows = formula.values(point, x)
    between = formula.values(point, x[:-1] + _BETWEEN * np.diff(x, axis=0))
    swings = np.sum((between - at_rows[:-1] - _BETWEEN * np.diff(at_rows)) ** 2)
    return bool(swings > np.sum(np.diff(at_rows) ** 2))
