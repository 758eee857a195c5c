"""A stored posterior's draws, as a table."""

import numpy as np
import polars as pl

from service.errors import Invalid, listed
from service.fits.predicting import Predictor
from service.schemas.values import check_distinct
from service.tables.output import frame_of


def draws_table(fit: Predictor, target: str | None) -> pl.DataFrame:
    targets = fit.spec.targets
    if (target is None and len(targets) > 1) or (target is not None and target not in targets):
        raise Invalid(f"Give ?target=, one of {listed(targets)}.")
    with np.errstate(all="ignore"):
        names, draws = fit.spec.drawn(fit.fitted[targets.index(target) if target else 0].model)
    columns = [*zip(names, draws.points.T, strict=True), ("measurement_std", np.sqrt(draws.noises))]
    if draws.chains:
        columns.append(("chain", np.arange(len(draws.points)) * draws.chains // len(draws.points)))
    check_distinct((name for name, _ in columns), "Fit again with that one under another name.")
    return frame_of(dict(columns))
