"""Calling scikit-learn, which only fits. Predictions need NumPy alone."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from estimators.fits.sample import Unfittable

# Whatever it warns of, each fit checks for itself and tells the client.
warnings.filterwarnings("ignore", module=r"sklearn\.")


@contextmanager
def guarded() -> Iterator[None]:
    """Its arguments are checked beforehand, so a complaint means that the arithmetic failed."""
    try:
        yield
    except ValueError as error:
        raise Unfittable(
            'The fit\'s numbers overflow or lose all precision. Give "scale":true and no '
            "length_scale, or use units that bring the columns nearer to 1."
        ) from error
