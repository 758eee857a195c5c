"""Why a nonlinear fit has no answer, and what to do about it."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from estimators.arrays import Floats
from estimators.fits.nonlinear.misfit import Misfit
from estimators.fits.nonlinear.verdict import Flaw, Verdict
from estimators.fits.sample import Unfittable
from estimators.formulas.syntax import quoted

_FAR = 10


def _settings(names: Sequence[str], values: Floats) -> str:
    return ", ".join(f"{name} = {value:.8g}" for name, value in zip(names, values, strict=True))


def undefined(misfit: Misfit) -> Unfittable:
    """For a start at which the formula, a derivative or the sum of squares is not finite."""
    formula, (names, start, _, _) = misfit.formula, misfit.parameters
    opening = f"At the start ({_settings(names, start)})" if names else "With these parameters"
    for part, what in ((slice(-1, None), "value"), (slice(-1), "slope")):
        for block in misfit.blocks:
            bad = ~np.isfinite(formula.slopes(start, block.x)[:, part]).all(axis=1)
            if bad.any():
                row = _settings(formula.columns, block.x[bad.argmax()])
                place = f" in the row where {row}" if row else ""
                return Unfittable(
                    f"{opening}, the formula has no finite {what}{place}. Look for a division by "
                    "zero, a log or root of a number that is not positive, or an exp that "
                    "overflows. Give a start, or min and max, that avoid it, or leave the row out."
                )
    return Unfittable(
        f"{opening}, the squares of the residuals overflow. Give a start nearer to the answer, or "
        "use units that bring the columns nearer to 1."
    )


def unconverged(misfit: Misfit, last: Verdict, descended: bool, searched: bool) -> Unfittable:
    names = misfit.parameters.names
    culprits = ", ".join(map(quoted, compress(names, last.culprits))) or "the parameters"
    if last.flaw is Flaw.FLAT:
        cause = (
            f"It is on a plateau, where small changes in {culprits} make no difference or cancel "
            "out. A parameter may have run away, a term may have vanished, or the formula may "
            "jump where it needs a smooth step such as tanh."
        )
    elif last.flaw is Flaw.SADDLE:
        cause = f"It is on a saddle, from which a change in {culprits} still leads down."
    else:
        cause = (
            f"The sum of squares still falls with a change in {culprits}. There may be no best "
            "value, or it may lie where the formula has none."
        )
    remedy = "Give a start nearer to the answer, set min and max, or use a simpler formula."
    x = misfit.sample.x
    for name, low, high in zip(misfit.formula.columns, x.min(axis=0), x.max(axis=0), strict=True):
        if 0 < _FAR * (high - low) < abs(low):
            remedy += f" {quoted(name)} is far from zero for its range: write ({name}{-low:+.15g})."
    if descended:
        remedy += ' "method":"levenberg_marquardt" copes far better with correlated parameters.'
    elif not searched:
        remedy += ' "method":"genetic" searches more widely.'
    return Unfittable(
        f"The fit did not converge in {misfit.evaluations:,} evaluations. It stopped at "
        f"{_settings(names, last.tangent.point)}. {cause} {remedy}"
    )
