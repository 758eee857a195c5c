"""Every `kind` of fit."""

from service.schemas.fits.linear import LinearFitSpec
from service.schemas.fits.nonlinear import NonlinearFitSpec
from service.schemas.fits.spec import FitSpec

FIT_KINDS: dict[str, type[FitSpec]] = {
    "linear": LinearFitSpec,
    "nonlinear": NonlinearFitSpec,
}
