"""Every `kind` of model, and reading a spec."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from service.errors import Invalid, listed, shown, suggestion
from service.schemas.discovery import by_kind, specs_in
from service.schemas.spec import Spec
from service.schemas.values import Strict, explained

_SPECS = specs_in("service.schemas", Spec, but=("answers",))  # type: ignore[type-abstract]
KINDS = by_kind(_SPECS, first=("level", "trend"))


def validated[Schema: Strict](schema: type[Schema], document: Any, what: str) -> Schema:
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        raise explained(error.errors(), what) from None


def parse_kind[Schema: Strict](
    kinds: Mapping[str, type[Schema]], document: Any, what: str
) -> Schema:
    if not isinstance(document, dict) or "kind" not in document:
        raise Invalid(f"A {what} is a JSON object with a kind, one of {listed(kinds)}.")
    if not isinstance(kind := document["kind"], str) or kind not in kinds:
        advice = suggestion(str(kind), kinds)
        raise Invalid(f"kind is {shown(kind)}, but must be one of {listed(kinds)}.{advice}")
    return validated(kinds[kind], document, what)


def parse_spec(document: Any) -> Spec:
    return parse_kind(KINDS, document, "model")
