"""Every `kind` of model, and reading a spec."""

from typing import Any

from pydantic import ValidationError

from service.errors import Invalid, listed, shown, suggestion
from service.schemas.conjugate import Categories, Gaussian, Rate
from service.schemas.hidden import Hmm
from service.schemas.linear import Linear, Regression
from service.schemas.nonlinear import Nonlinear
from service.schemas.presets import Gps, Level, Trend
from service.schemas.spec import Spec
from service.schemas.switching import Switching
from service.schemas.values import explained

KINDS: dict[str, type[Spec]] = {
    "level": Level,
    "trend": Trend,
    "gps": Gps,
    "linear": Linear,
    "regression": Regression,
    "nonlinear": Nonlinear,
    "switching": Switching,
    "hmm": Hmm,
    "rate": Rate,
    "categories": Categories,
    "gaussian": Gaussian,
}


def parse_spec(document: Any) -> Spec:
    if not isinstance(document, dict) or "kind" not in document:
        raise Invalid(f"A model is a JSON object with a kind, one of {listed(KINDS)}.")
    if not isinstance(kind := document["kind"], str) or kind not in KINDS:
        advice = suggestion(str(kind), KINDS)
        raise Invalid(f"kind is {shown(kind)}, but must be one of {listed(KINDS)}.{advice}")
    try:
        return KINDS[kind].model_validate(document)
    except ValidationError as error:
        raise explained(error.errors(), "model") from None
