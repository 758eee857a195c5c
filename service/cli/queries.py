"""A route's query parameters as a command's options."""

import argparse
from collections.abc import Iterator, Sequence
from typing import Any, Literal, get_args, get_origin

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from service.cli.wording import option
from service.schemas.queries import CellsQuery, FilterQuery, TableQuery

_QUERIES: dict[str, type[CellsQuery]] = {
    "filter": FilterQuery,
    "fit": CellsQuery,
    "send": TableQuery,
}
_VALUES = {"rename": "THEIRS:OURS", "timezone": "ZONE", "time": "COLUMN", "by": "COLUMN"}
_VALUES |= {"max_points": "N"}
# Where the route's description is about HTTP.
_HELP = {
    "format": "The format of OUT, whatever its suffix. Default CSV. json is the route's answer.",
    "rows": "Write only the final state and learned noise, as JSON.",
}


def _choices(annotation: Any) -> Iterator[str]:
    for part in get_args(annotation):
        yield from [part] if get_origin(annotation) is Literal else _choices(part)


def _add(group: Any, name: str, field: FieldInfo) -> None:
    text = _HELP.get(name, field.description or "").replace("`", "")
    keys: dict[str, Any] = {"dest": name, "help": text[0].lower() + text[1:].removesuffix(".")}
    if field.annotation is bool:
        keys["action"] = "store_false" if field.default else "store_true"
        name = "no_" * field.default + name
    else:
        keys["action"] = "append" if get_origin(field.annotation) is list else "store"
        keys |= {"choices": list(_choices(field.annotation)) or None, "metavar": _VALUES.get(name)}
    group.add_argument(option(name), **keys)


def parse_with_query(
    command: str, parser: argparse.ArgumentParser, arguments: Sequence[str]
) -> dict[str, Any]:
    """The command's own options, and the rest as its `query`."""
    kind, reading = _QUERIES[command], parser.add_argument_group("reading the table")
    reading.add_argument(
        "--input-format",
        choices=list(_choices(FilterQuery.model_fields["format"].annotation)),
        help="the table's format. Default by its suffix, or else CSV",
    )
    for name, field in kind.model_fields.items():
        _add(reading if name in TableQuery.model_fields else parser, name, field)
    options = vars(parser.parse_intermixed_args(arguments))
    given = {name: options.pop(name) for name in kind.model_fields if name in options}
    try:
        return options | {"query": kind(**given)}
    except ValidationError as error:
        wrong = error.errors()[0]
        reason = wrong["msg"].removeprefix("Value error, ").removeprefix("Input ")
        parser.error(f"argument {option(str(wrong['loc'][0]))}: {reason}")
