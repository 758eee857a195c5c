"""The kinds of value that specs and queries share, and how a wrong one is explained."""

import math
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from service.errors import Invalid, listed, sentence, shown, suggestion
from service.readings import LATEST
from service.tables.cells import LARGEST, NUMBER
from service.tables.times import UNITS

_DURATION = re.compile(rf"(?P<count>{NUMBER.pattern}) ?(?P<unit>{'|'.join(UNITS)})?", re.ASCII)
_LONG_NUMBER = re.compile(r"(?<=equal to )-?[\d.]{20,}")


class Strict(BaseModel):
    """Refuses unknown keys, and suggests the nearest."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, dict) else ():
            if key not in known:
                advice = suggestion(key, known) or f" Known here: {', '.join(known) or 'none'}."
                raise ValueError(f"{shown(key)} is unknown.{advice}")
        return given


def must_be(description: str) -> WrapValidator:
    """One plain message in place of one for each branch of a union."""

    def check(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(f"must be {description}, not {shown(value)}") from None

    return WrapValidator(check)


def check_name(name: str) -> str:
    if not (0 < len(name) <= 200 and name.isprintable()) or "/" in name or "\ufffd" in name:
        raise ValueError(f"a name is 1 to 200 printable characters without '/', not {shown(name)}")
    return name


def check_column(name: str) -> str:
    if not (0 < len(name) <= 200 and name.isprintable() and name == name.strip()):
        raise ValueError(
            f"{shown(name)} must be 1 to 200 printable characters, with no space at the ends"
        )
    return name


def parse_duration(duration: float | str) -> tuple[int, bool]:
    """Nanoseconds, and whether a unit was written. Raises ValueError."""
    match = _DURATION.fullmatch(str(duration).strip())
    if match is None:
        raise ValueError(
            f"{shown(duration)} is not a duration. Write seconds, or text such as '250ms', '5m', "
            "'1.5h' or '7d'"
        )
    length = Decimal(match["count"]) * UNITS[match["unit"] or "s"]
    if not 0 <= length <= LATEST:
        raise ValueError(f"{shown(duration)} must be between zero and 290 years")
    return round(length), match["unit"] is not None


def _check_duration(duration: float | str) -> float | str:
    if parse_duration(duration)[0] == 0:
        raise ValueError("must be at least a nanosecond")
    return duration


Number = Annotated[float, Field(strict=True, ge=-LARGEST, le=LARGEST)]
Whole = Annotated[int, Field(strict=True)]
Vector = Annotated[
    Number | list[Number] | dict[str, Number],
    must_be("a number, a list of numbers, or an object of numbers by name (each within ±1e150)"),
]
Learnable = Number | Literal["learn"]
NoiseVector = Annotated[
    Learnable | list[Learnable] | dict[str, Learnable],
    must_be('a number (within ±1e150) or "learn", or a list or an object by name of those'),
]
Matrix = Annotated[
    Number | list[list[Number]],
    must_be("a matrix: a list of rows of numbers such as [[1, 0]] (each within ±1e150)"),
]
NoiseMatrix = Annotated[
    Learnable | list[list[Number]],
    must_be('"learn", or a matrix: a list of rows of numbers (each within ±1e150)'),
]
Duration = Annotated[
    Number | str, must_be("seconds, or text such as '5m'"), AfterValidator(_check_duration)
]
Column = Annotated[str, AfterValidator(check_column)]
Columns = Annotated[list[Column], Field(min_length=1)]


def explained(errors: Iterable[Mapping[str, Any]], what: str) -> Invalid:
    """Pydantic's errors as sentences about a spec or a query."""
    sentences = []
    for error in list(errors)[:5]:
        place = ".".join(str(part) for part in error["loc"] if part not in ("query", "path"))
        message = (
            error["msg"].removeprefix("Value error, ").replace("Field required", "is required")
        )
        message = _LONG_NUMBER.sub(lambda number: f"{float(number[0]):g}", message)
        if error["type"] not in ("value_error", "missing"):
            message = f"{message.replace('Input should', 'should')}, not {shown(error['input'])}"
        sentences.append(sentence(f"{shown(place)}: {message}" if place else message))
    return Invalid(f"In the {what}, {' '.join(sentences)}")


def counted(count: int) -> str:
    """However large it is."""
    return f"{count:,}" if count < 10**18 else f"about 1e{math.log10(count):.0f}"


def check_distinct(names: Iterable[str], advice: str) -> None:
    seen: set[str] = set()
    if twice := {name for name in names if name in seen or seen.add(name)}:  # type: ignore[func-returns-value]
        raise Invalid(f"There would be two columns called {listed(sorted(twice))}. {advice}")
