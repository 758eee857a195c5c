"""Presets: linear models that need no matrices from the user."""

import numpy as np

from estimators.arrays import Floats
from estimators.filters.linear import LinearModel


def integrator(
    order: int,
    process_cov: Floats,
    measurement_cov: Floats,
    prior_mean: Floats,
    prior_cov: Floats,
    time_unit: int,
    outlier_z: float,
) -> LinearModel:
    """For each channel, `order` states: its value, its rate, and so on.

    White noise drives the last of them, so order 1 is a random walk. Both noises are by channel.
    """
    channels = np.eye(len(measurement_cov))
    last = np.zeros((order, order))
    last[-1, -1] = 1.0

    def repeated(outer: Floats, inner: Floats) -> Floats:
        return np.asarray(np.kron(outer, inner), np.float64)

    return LinearModel(
        dynamics=repeated(channels, np.eye(order, k=1)),
        control=np.zeros((len(channels) * order, 0)),
        observation=repeated(channels, np.eye(1, order)),
        process_cov=repeated(process_cov, last),
        measurement_cov=measurement_cov,
        prior_mean=prior_mean,
        prior_cov=prior_cov,
        time_unit=time_unit,
        outlier_z=outlier_z,
    )
