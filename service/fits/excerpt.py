"""Some of the rows that a stored fit was made from, kept so that it can be seen beside them."""

from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats
from service.fits.samples import Featured, given_stds
from service.schemas.fits.spec import FitSpec
from service.tables.numbers import Numbers

_MOST_ROWS, _MOST_CELLS = 1000, 50_000


class Excerpt(NamedTuple):
    """Stores keep these by name, as they do a model's arrays."""

    values: Floats  # of the spec's columns
    x: Floats  # their features, which may look back on rows that are not here
    measured: Floats  # by target
    stds: Floats  # by target, NaN where no column gave one

    @staticmethod
    def of(spec: FitSpec, numbers: Numbers, features: Featured) -> Excerpt:
        (x, used), measured = features, numbers.select(spec.targets)
        rows = np.flatnonzero(used & ~np.isnan(measured).all(axis=1) if spec.targets else used)
        width = len(spec.columns) + x.shape[1] + 2 * len(spec.targets)
        if len(rows) > (most := max(min(_MOST_ROWS, _MOST_CELLS // width), 10)):
            # Every so-manyth row could fall in step with a cycle.
            rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
        stds = np.full((len(rows), len(spec.targets)), np.nan)
        for place, target in enumerate(spec.targets):
            if (given := given_stds(spec, numbers, target)) is not None:
                stds[:, place] = given[rows]
        return Excerpt(numbers.select(spec.columns)[rows], x[rows], measured[rows], stds)
