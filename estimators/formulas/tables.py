"""Lookup tables as smooth curves."""

import numpy as np
from scipy.interpolate import PchipInterpolator

from estimators.arrays import Floats


def pieces(x: Floats, y: Floats) -> Floats:
    """By piece, where it starts and then its cubic's coefficients from the highest.

    The curve overshoots no point (Fritsch and Butland, 1984). The first and last pieces go straight
    on, so that an estimate beyond the table still has a slope to come back along.
    """
    with np.errstate(all="ignore"):
        inner = np.column_stack((x[:-1], PchipInterpolator(x, y).c.T))
        slopes = np.diff(y) / np.diff(x)
    return np.vstack(([x[0], 0, 0, slopes[0], y[0]], inner, [x[-1], 0, 0, slopes[-1], y[-1]]))
