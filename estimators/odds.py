"""Probabilities from their logarithms. On one row, SciPy's `softmax` takes three times as long."""

import numpy as np

from estimators.arrays import Floats


def normalised(logs: Floats) -> tuple[Floats, Floats]:
    """Rows × classes, in place, and the logarithm of each row's total. NaN if all are zero."""
    logs -= (top := logs.max(axis=1, keepdims=True))
    logs /= (total := np.exp(logs, out=logs).sum(axis=1, keepdims=True))
    return logs, (top + np.log(total))[:, 0]
