"""The keys and findings that fits with parameters share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from estimators.arrays import Floats
from estimators.filters.protocol import LEVEL
from estimators.fits.curve import Curve
from estimators.fits.squares import Goodness
from service.schemas.fits.spec import Report

# Known errors are doubted when the residuals would be this rare under them.
_RARE = 1e-4


def by_name(names: Sequence[str], values: Floats) -> dict[str, Any]:
    return dict(zip(names, values.tolist(), strict=True))


def estimate(names: Sequence[str], parameters: Curve, cov: Floats) -> Report:
    return {
        "names": list(names),
        "mean": by_name(names, parameters.mean),
        "std": by_name(names, parameters.std),
        "cov": cov,
        "interval": by_name(names, np.column_stack(parameters.interval(LEVEL))),
    }


def information(log_likelihood: float, parameters: float, count: int) -> dict[str, float]:
    return {
        "log_likelihood": log_likelihood,
        "aic": 2 * parameters - 2 * log_likelihood,
        "bic": parameters * math.log(count) - 2 * log_likelihood,
    }


def criteria(goodness: Goodness) -> dict[str, float]:
    return information(goodness.log_likelihood, goodness.spent, goodness.rows)


def residuals(goodness: Goodness) -> Report:
    rss = goodness.rss
    return {
        "r2": 1 - rss / goodness.total if goodness.total > 0 else math.nan,
        "rss": rss,
        "residual_std": math.sqrt(goodness.residual_variance),
        "residual_std_ml": math.sqrt(rss / goodness.rows),
        "residual_dof": goodness.left,
        **({"chi2": rss / goodness.std**2} if goodness.known else {}),
    }


def misgivings(goodness: Goodness, terms: int, remedy: str) -> list[str]:
    """Too many terms for the rows, and known errors that the residuals belie."""
    found, count = [], goodness.rows
    if goodness.spent > count / 2:
        effect = "follow the noise" if goodness.left else "meet any readings exactly"
        unknown = "" if goodness.left or goodness.known else " Its errors are therefore null."
        found.append(
            f"The fit has too many terms for its rows: {terms:,} for {count:,}, so it can "
            f"{effect}.{unknown} {remedy}"
        )
    return found + belied(goodness)


def belied(goodness: Goodness) -> list[str]:
    found = []
    if goodness.known and goodness.left:
        chi2 = goodness.rss / goodness.std**2
        if special.chdtrc(goodness.left, chi2) < _RARE and chi2 > 1.2 * goodness.left:
            found.append(
                f"The residuals are {math.sqrt(chi2 / goodness.left):.3g} times the given errors, "
                "so the error bars are too narrow. Either the curve has the wrong shape, or the "
                "errors are larger: leave them out to have them estimated."
            )
    return found
