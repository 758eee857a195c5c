"""Every `kind` of fit."""

from service.schemas.fits.correlation import CorrelationSpec
from service.schemas.fits.factors import PcaSpec, PlsSpec
from service.schemas.fits.linear import LinearFitSpec
from service.schemas.fits.mixture import MixtureSpec
from service.schemas.fits.network import MlpSpec
from service.schemas.fits.nonlinear import NonlinearFitSpec
from service.schemas.fits.process import GpSpec
from service.schemas.fits.spec import FitSpec
from service.schemas.fits.support import SvmSpec

FIT_KINDS: dict[str, type[FitSpec]] = {
    "linear": LinearFitSpec,
    "nonlinear": NonlinearFitSpec,
    "gp": GpSpec,
    "svm": SvmSpec,
    "mlp": MlpSpec,
    "pca": PcaSpec,
    "pls": PlsSpec,
    "mixture": MixtureSpec,
    "correlation": CorrelationSpec,
}
