"""Every `kind` of fit."""

from typing import Any, get_args

from service.errors import Invalid, listed, shown, suggestion
from service.schemas.fits.correlation import CorrelationSpec
from service.schemas.fits.factors import PcaSpec, PlsSpec
from service.schemas.fits.hierarchical import HierarchicalSpec
from service.schemas.fits.linear import LinearFitSpec
from service.schemas.fits.mixture import MixtureSpec
from service.schemas.fits.network import MlpSpec
from service.schemas.fits.nonlinear import NonlinearFitSpec
from service.schemas.fits.posterior import PosteriorSpec
from service.schemas.fits.process import GpSpec
from service.schemas.fits.spec import FitSpec
from service.schemas.fits.support import SvmSpec
from service.schemas.models import parse_kind, validated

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
# Methods whose keys and models differ from the rest of their kind's.
POSTERIORS: dict[str, type[FitSpec]] = {"linear": HierarchicalSpec, "nonlinear": PosteriorSpec}


def _methods(spec: type[FitSpec]) -> tuple[str, ...]:
    return get_args(spec.model_fields["method"].annotation)


def parse_fit(document: Any) -> FitSpec:
    given = document if isinstance(document, dict) else {}
    kind, method = given.get("kind"), given.get("method")
    if isinstance(kind, str) and kind in POSTERIORS and method is not None:
        if method in _methods(POSTERIORS[kind]):
            return validated(POSTERIORS[kind], document, "fit")
        if method not in (known := _methods(FIT_KINDS[kind]) + _methods(POSTERIORS[kind])):
            advice = suggestion(str(method), known)
            raise Invalid(f"method is {shown(method)}, but must be one of {listed(known)}.{advice}")
    return parse_kind(FIT_KINDS, document, "fit")
