"""Room for a trace."""

import numpy as np

from estimators.filters.protocol import Record, Trace

NO_ROWS = np.empty((0, 0))
NO_MATRICES = np.empty((0, 0, 0))


def bare_trace(rows: int) -> Trace:
    return Trace(np.zeros(rows, np.bool_), NO_ROWS, NO_ROWS, NO_ROWS, NO_ROWS, NO_MATRICES, NO_ROWS)


def new_trace(record: Record, rows: int, n: int, m: int, extras: int) -> Trace:
    """For n states and m channels."""
    if not record:
        return bare_trace(rows)
    mean, std, expected, expected_std, extra = (np.empty((rows, k)) for k in (n, n, m, m, extras))
    cov = np.empty((rows, n, n)) if record == Record.COVARIANCES else NO_MATRICES
    return Trace(np.zeros(rows, np.bool_), mean, std, expected, expected_std, cov, extra)
