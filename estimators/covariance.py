"""Checking and factoring a covariance matrix that may be singular or badly scaled."""

import numpy as np
from scipy.linalg import lapack

from estimators.arrays import Floats

# A matrix typed to six digits may miss symmetry or definiteness by this much, as a correlation.
TYPING_ERROR = 1e-5


def correlation_root(cov: Floats) -> tuple[Floats, Floats]:
    """Standard deviations, and as few rows G as will do with GᵀG the correlation matrix.

    Raises ValueError, with the reason, unless the matrix is a covariance.
    """
    if (np.diag(cov) < 0).any():
        raise ValueError("has a negative variance on its diagonal")
    std = np.sqrt(np.diag(cov))
    bound = np.outer(std, std)
    if (abs(cov - cov.T) > TYPING_ERROR * np.maximum(bound, abs(cov))).any():
        raise ValueError("is not symmetric")
    if (abs(cov) <= (1 + TYPING_ERROR) * bound).all():
        correlation = (cov + cov.T) / 2 / np.where(bound > 0, bound, 1.0)
        np.fill_diagonal(correlation, 1.0)
        upper, order, rank, _ = lapack.dpstrf(correlation, tol=len(cov) * 2e-15)
        root = np.zeros((rank, len(cov)))
        root[:, order - 1] = np.triu(upper)[:rank]
        if abs(root.T @ root - correlation).max() <= TYPING_ERROR:
            return std, root
    raise ValueError("is not positive semidefinite: its correlations are impossible")


def covariance_root(cov: Floats) -> Floats:
    """As few rows G as will do with GᵀG the covariance."""
    variances = cov.diagonal()
    if np.count_nonzero(cov) == np.count_nonzero(variances):
        return np.asarray(np.diag(np.sqrt(variances))[variances > 0], np.float64)
    std, root = correlation_root(cov)
    scaled: Floats = root * std
    return scaled[scaled.any(axis=1)]
