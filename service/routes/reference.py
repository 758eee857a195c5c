"""Pieces of the OpenAPI reference. Routes read their own bodies, so they describe them here."""

from typing import Any

from pydantic import BaseModel

from service.routes import problems
from service.routes.bodies import MULTIPART
from service.schemas.answers import ProblemDetails
from service.schemas.models import KINDS
from service.schemas.presets import LEVEL
from service.tables.formats import ARROW, CSV, JSON, NDJSON, PARQUET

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


MODEL_BODY = _body(
    "A model.",
    {
        JSON: {
            "schema": {"oneOf": _MODELS},
            "examples": {
                kind: {"value": spec.model_json_schema()["examples"][0]}
                for kind, spec in KINDS.items()
            },
        }
    },
)
FILTER_BODY = _body(
    'The keys of a model, plus `data`: a table, or `{"session": name}` for its stored readings.',
    {
        JSON: {
            "schema": {
                "type": "object",
                "required": ["kind", "data"],
                "properties": {"kind": {"enum": list(KINDS)}, "data": _JSON_TABLE},
                "additionalProperties": True,
            },
            "example": {**LEVEL, "data": [{"t": 0, "temp": 21.4}, {"t": 60, "temp": 21.9}]},
        },
        MULTIPART: {
            "schema": {
                "type": "object",
                "required": ["spec", "data"],
                "properties": {
                    "spec": {"type": "string", "description": "The model, as JSON."},
                    "data": _BINARY["schema"],
                },
            }
        },
    },
)
IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "For 24 hours, a repeat of this request only gets the first answer again.",
    "schema": {"type": "string", "maxLength": 255},
}
