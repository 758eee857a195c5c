"""From a table's numbers to the complete rows that one spec fits for one target."""

import math

import numpy as np

from estimators.arrays import Flags, Floats
from estimators.fits.sample import NOTHING, Sample
from service.schemas.fits.spec import FitSpec, Weighing
from service.tables.numbers import Numbers

Featured = tuple[Floats, Flags]  # every row's features, and whether it has them all
# An error of zero counts as this share of the smallest other, or else of the readings' size.
_BESIDE_OTHERS, _BESIDE_READINGS = 1e-6, 1e-14
_NEXT_TO_ZERO = 1e-150  # its square would underflow


def std_columns(spec: FitSpec) -> list[str]:
    names = [f"{target}_std" for target in spec.targets] if isinstance(spec, Weighing) else []
    return [name for name in names if name not in spec.columns and name not in spec.targets]


def given_stds(spec: FitSpec, numbers: Numbers, target: str) -> Floats | None:
    name = f"{target}_std"
    return numbers.column(name) if name in numbers.names and name in std_columns(spec) else None


def complete_rows(x: Floats) -> Flags:
    # A sum is NaN if any term is, and none overflows within ±1e150.
    return np.asarray(~np.isnan(x @ np.ones(x.shape[1])))


def featured(spec: FitSpec, numbers: Numbers) -> Featured:
    return (x := spec.features(numbers.select(spec.columns))), complete_rows(x)


def sampled(
    spec: FitSpec, numbers: Numbers, target: str | None, features: Featured | None = None
) -> tuple[Sample, Flags]:
    """Every row, and which of them are complete."""
    x, complete = features or featured(spec, numbers)
    if target is None or (y := numbers.column(target)) is None:
        return Sample(x), complete
    complete = complete & (y == y)
    if not isinstance(spec, Weighing):
        return Sample(x, y), complete
    std, stds = float(spec.errors()[spec.targets.index(target)]), given_stds(spec, numbers, target)
    if stds is None or np.isnan(stds).all():
        return Sample(x, y, NOTHING, _above_zero(y) if std < _NEXT_TO_ZERO else std), complete
    stds = np.where(np.isnan(stds), std, stds)
    if (stds == 0).any():
        least = stds.min(initial=math.inf, where=stds > 0) * _BESIDE_OTHERS
        stds[stds == 0] = least if least < math.inf else _above_zero(y)
    return Sample(x, y, stds, 1.0), complete & (stds == stds)


def _above_zero(y: Floats) -> float:
    return _BESIDE_READINGS * max(float(np.fmax.reduce(abs(y), initial=0.0)), 1e-100)


def only(sample: Sample, rows: Flags) -> Sample:
    return sample if rows.all() else sample.at(rows)
