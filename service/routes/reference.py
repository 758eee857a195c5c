"""Pieces of the OpenAPI reference. Routes read their own bodies, so they describe them here."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel

from service.decisions import DecideSpec
from service.routes import problems
from service.schemas.answers import ProblemDetails
from service.schemas.classifiers.kinds import CLASSIFIER_KINDS
from service.schemas.classifiers.spec import ClassifySpec
from service.schemas.fits.kinds import FIT_KINDS, POSTERIORS
from service.schemas.fleets import FleetKeys
from service.schemas.models import KINDS
from service.schemas.presets import LEVEL
from service.tables.formats import ARROW, CSV, JSON, NDJSON, PARQUET
from service.tables.multipart import MULTIPART

_BINARY = {"schema": {"type": "string", "format": "binary"}}
_ROW = {"type": "object", "additionalProperties": True}
_JSON_TABLE = {
    "description": 'One row, an array of rows, or `{"columns": {"name": [...]}}`.',
    "anyOf": [_ROW, {"type": "array", "items": _ROW}],
}
_MODELS = [{"$ref": f"#/components/schemas/{spec.__name__}"} for spec in KINDS.values()]

PROBLEMS: dict[int | str, dict[str, Any]] = {
    "default": {
        "description": "An error. `detail` says what is wrong, where, and how to fix it.",
        "content": {problems.MEDIA_TYPE: {"schema": ProblemDetails.model_json_schema()}},
    }
}


def answers(model: type[BaseModel], tables: bool = False) -> dict[int | str, dict[str, Any]]:
    others = dict.fromkeys((CSV, NDJSON, ARROW, PARQUET), _BINARY) if tables else {}
    return {200: {"model": model, "description": model.__doc__, "content": others}}


def _body(description: str, content: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "description": description, "content": content}}


def table_body(row: dict[str, Any]) -> dict[str, Any]:
    text = {"type": "string"}
    csv = f"{','.join(row)}\n{','.join(map(str, row.values()))}\n"
    content = {
        JSON: {"schema": _JSON_TABLE, "example": row},
        CSV: {"schema": text, "example": csv},
        NDJSON: {"schema": text},
        ARROW: _BINARY,
        PARQUET: _BINARY,
    }
    return _body("A table, optionally gzipped.", content)


def _example(spec: type[BaseModel]) -> Any:
    extra: Any = spec.model_config["json_schema_extra"]
    return extra["examples"][0]


def _of_kinds(kinds: Iterable[str]) -> dict[str, Any]:
    return {
        "type": "object",
        "required": ["kind", "data"],
        "properties": {"kind": {"enum": list(kinds)}},
        "additionalProperties": True,
    }


def _with_data(what: str, keys: dict[str, Any], examples: dict[str, Any]) -> dict[str, Any]:
    spec = {"type": "string", "description": f"The {what}, as JSON."}
    return _body(
        f'The keys of a {what}, plus `data`: a table, or `{{"session": name}}` for its readings.',
        {
            JSON: {
                "schema": keys | {"properties": keys["properties"] | {"data": _JSON_TABLE}},
                **examples,
            },
            MULTIPART: {
                "schema": {
                    "type": "object",
                    "required": ["spec", "data"],
                    "properties": {"spec": spec, "data": _BINARY["schema"]},
                }
            },
        },
    )


_CARRIED_ON = {
    "type": "object",
    "description": "A stored linear fit, to carry on as a regression. Other keys override.",
    "required": ["fit"],
    "properties": {"fit": {"type": "string"}},
}
_FOLLOWING = {
    "type": "object",
    "description": "A stored model, which the session then follows.",
    "required": ["model"],
    "properties": {"model": {"type": "string"}},
}
_EXAMPLES = {kind: {"value": _example(spec)} for kind, spec in KINDS.items()}
MODEL_BODY = _body(
    "A model, the name of a stored one, or a fit to carry on.",
    {JSON: {"schema": {"oneOf": [*_MODELS, _FOLLOWING, _CARRIED_ON]}, "examples": _EXAMPLES}},
)
STORED_MODEL_BODY = _body(
    "The keys of a model or of a fit to carry on, and optionally `by`.",
    {
        JSON: {
            "schema": {
                "type": "object",
                "properties": {"kind": {"enum": list(KINDS)}}
                | FleetKeys.model_json_schema()["properties"],
                "additionalProperties": True,
            },
            "examples": _EXAMPLES | {"by": {"value": LEVEL | {"by": ["site", "room"]}}},
        }
    },
)
FILTER_BODY = _with_data(
    "model",
    _of_kinds(KINDS),
    {"example": {**LEVEL, "data": [{"t": 0, "temp": 21.4}, {"t": 60, "temp": 21.9}]}},
)
# The example of every kind of fit reads these columns.
_FIT_DATA = {
    "x": [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11],
    "z": [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8],
    "y": [1.1, 1.2, 1.7, 1.8, 2.3, 2.9, 3.2, 4.1, 4.9, 6.0, 7.5, 9.1],
}
FIT_BODY = _with_data(
    "fit",
    _of_kinds(FIT_KINDS),
    {
        "examples": {
            own.get("method", own["kind"]): {"value": {**own, "data": {"columns": _FIT_DATA}}}
            for own in map(_example, [*FIT_KINDS.values(), *POSTERIORS.values()])
        }
    },
)
DECIDE_BODY = _with_data(
    "decision",
    DecideSpec.model_json_schema(),
    {
        "example": {
            "probabilities": {"sick": 0.2, "well": 0.8},
            "loss": {"sick": {"treat": 0, "wait": 9}, "well": {"treat": 1, "wait": 0}},
        }
    },
)
_LABELLED = {"x": _FIT_DATA["x"], "z": _FIT_DATA["z"], "state": ["well"] * 7 + ["sick"] * 5}
CLASSIFIER_BODY = _with_data(
    "classifier",
    _of_kinds(CLASSIFIER_KINDS),
    {
        "examples": {
            kind: {"value": {**_example(spec), "data": {"columns": _LABELLED}}}
            for kind, spec in CLASSIFIER_KINDS.items()
        }
    },
)
_CASE = {"x": 6.5, "z": 4}
CLASSIFY_BODY = _body(
    "A table, alone or as `data` beside the keys of a decision.",
    table_body(_CASE)["requestBody"]["content"]
    | _with_data(
        "decision",
        ClassifySpec.model_json_schema(),
        {"example": {"data": [_CASE], "priors": {"sick": 0.05, "well": 0.95}}},
    )["requestBody"]["content"],
)
IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "For 24 hours, a repeat of this request only gets the first answer again.",
    "schema": {"type": "string", "maxLength": 255},
}
