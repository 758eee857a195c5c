"""Every `kind` of fit."""

from itertools import filterfalse
from typing import Any

from service.errors import Invalid, listed, shown, suggestion
from service.schemas.discovery import by_kind, literals, specs_in
from service.schemas.fits.spec import FitSpec
from service.schemas.models import parse_kind, validated


def _is_method(spec: type[FitSpec]) -> bool:
    """Whether it shares its kind with another spec, and has to be asked for by its `method`."""
    method, kind = spec.model_fields.get("method"), literals(spec, "kind")
    shared = sum(literals(other, "kind") == kind for other in _SPECS) > 1
    return shared and method is not None and method.is_required()


_SPECS = list(specs_in("service.schemas.fits", FitSpec, but=("answers", "plan")))  # type: ignore[type-abstract]
FIT_KINDS = by_kind(filterfalse(_is_method, _SPECS), first=("linear", "nonlinear"))
# Methods whose keys and models differ from the rest of their kind's.
POSTERIORS = by_kind(filter(_is_method, _SPECS))


def parse_fit(document: Any) -> FitSpec:
    given = document if isinstance(document, dict) else {}
    kind, method = given.get("kind"), given.get("method")
    if isinstance(kind, str) and kind in POSTERIORS and method is not None:
        if method in (own := literals(POSTERIORS[kind], "method")):
            return validated(POSTERIORS[kind], document, "fit")
        if method not in (known := literals(FIT_KINDS[kind], "method") + own):
            advice = suggestion(str(method), known)
            raise Invalid(f"method is {shown(method)}, but must be one of {listed(known)}.{advice}")
    return parse_kind(FIT_KINDS, document, "fit")
