"""Reading a fit's spec, and the candidates that its `select` stands for."""

import math
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import combinations, product
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import ConfigDict, Field

from estimators.fits.folds import Split
from estimators.fits.sample import Check
from service.errors import Invalid, shown
from service.schemas.fits.kinds import parse_fit
from service.schemas.fits.spec import FitSpec
from service.schemas.models import validated
from service.schemas.values import Number, Strict, Whole, counted, must_be
from service.settings import Settings

_Values = Annotated[
    Annotated[list[Any], Field(min_length=1)] | Literal["subsets"],
    must_be('a list of values to try, or for inputs, "subsets"'),
]
_APPLIES = {"folds": {"cv"}, "fraction": {"holdout"}}
_APPLIES |= {"seed": {"cv", "holdout"}, "split": {"cv", "holdout"}}
# Estimates of time are rough, so only work this many times over the limit is refused unseen.
BENEFIT_OF_DOUBT = 20


class Select(Strict):
    """Try every combination of some values, and answer with the best."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"by": "cv", "over": {"degree": [0, 1, 2, 3]}}]}
    )

    by: Literal["cv", "loo", "holdout", "aic", "bic", "dic", "evidence"] = Field(
        "cv", description="The score. The lowest wins, except that the highest `evidence` does."
    )
    over: dict[str, _Values] = Field(
        min_length=1,
        description="Values by key. `fourier.x.harmonics` reaches into an object, and "
        '`"inputs":"subsets"` tries every subset of the inputs.',
    )
    folds: Whole = Field(5, ge=2, description="For `cv`.")
    fraction: Number = Field(0.25, gt=0, lt=1, description="The share that `holdout` scores.")
    split: Split = Field(
        "shuffled",
        description="`blocks` keeps neighbouring rows together; `forward` fits only on earlier "
        "ones.",
    )
    seed: Whole = Field(0, ge=0, lt=2**32, description="For shuffling.")

    @property
    def holds_out(self) -> bool:
        return self.by in ("cv", "loo", "holdout")

    def fits(self, rows: int) -> int:
        """How many one candidate takes."""
        return {"cv": min(self.folds, rows), "loo": rows}.get(self.by, 1)


class Candidate(NamedTuple):
    values: dict[str, Any]
    spec: FitSpec


class Plan(NamedTuple):
    """Without `select`, there is one candidate."""

    candidates: list[Candidate]
    select: Select | None = None


def taken_select(document: Any) -> Select | None:
    """Take `select` out of a spec."""
    given = document.pop("select", None) if isinstance(document, dict) else None
    return None if given is None else validated(Select, given, "select")


def parse_plan(document: Any, settings: Settings, check: Check) -> Plan:
    return planned(document, taken_select(document), parse_fit, settings, check)


def planned(
    document: Any,
    select: Select | None,
    parse: Callable[[Any], FitSpec],
    settings: Settings,
    check: Check,
) -> Plan:
    candidates: list[Candidate] = []
    seconds = 0.0
    for values in [{}] if select is None else _combinations(select, document, settings):
        check()
        try:
            spec = _retuned(candidates[-1], values) if candidates else None
            if spec is None:
                spec = parse(reduce(lambda own, pair: _with(own, *pair), values.items(), document))
                spec = spec.varying(values.keys())
                spec.check(settings)
                seconds += spec.seconds(1)
        except Invalid as error:
            # No inputs at all is a subset only where the kind can do without.
            if select and select.over.get("inputs") == "subsets" and not values["inputs"]:
                continue
            raise (Invalid(f"With {shown(values)}: {error}") if values else error) from None
        candidates.append(Candidate(values, spec))
        # Merely listing thousands of large candidates takes minutes and gigabytes.
        if select and seconds > BENEFIT_OF_DOUBT * settings.max_seconds:
            raise Invalid(
                f"The computation's seconds would be {settings.beyond('max_seconds')}, even for "
                "one row. Use fewer terms or candidates."
            )
    if not candidates:
        raise Invalid("No subset of the inputs makes a fit. Try the spec without select.")
    specs = [spec for _, spec in candidates]
    if not specs[0].targets and len({frozenset(spec.columns) for spec in specs}) > 1:
        raise Invalid("With no target, scores of different inputs do not compare. Keep them fixed.")
    return Plan(candidates, select)


def _retuned(last: Candidate, values: dict[str, Any]) -> FitSpec | None:
    return last.spec.retuned({k: v for k, v in values.items() if v is not last.values[k]})


def _combinations(
    select: Select, document: dict[str, Any], settings: Settings
) -> Iterator[dict[str, Any]]:
    for key in select.model_fields_set & _APPLIES.keys():
        if select.by not in _APPLIES[key]:
            raise Invalid(f"select.{key} does not apply to {select.by}. Leave it out.")
    inputs = document.get("inputs")
    inputs = inputs if isinstance(inputs, list) else []
    for key, values in select.over.items():
        if key.partition(".")[0] == "target":
            raise Invalid("Scores of different targets do not compare. Take target out of select.")
        if "." in key:
            document.setdefault(key.partition(".")[0], {})
        if values == "subsets" and not (key == "inputs" and inputs):
            raise Invalid('"subsets" is for the key inputs, which must list those to choose from.')
    count = math.prod(2 ** len(inputs) if v == "subsets" else len(v) for v in select.over.values())
    if count > settings.max_candidates:
        raise Invalid(
            f"select would try {counted(count)} candidates, {settings.beyond('max_candidates')}. "
            "Give fewer values, or fewer inputs to choose from."
        )
    lists = [_subsets(inputs) if v == "subsets" else v for v in select.over.values()]
    return (dict(zip(select.over, values, strict=True)) for values in product(*lists))


def _subsets(inputs: list[Any]) -> list[list[Any]]:
    return [list(some) for size in range(len(inputs) + 1) for some in combinations(inputs, size)]


def _with(document: Any, path: str, value: Any) -> Any:
    """A copy, with the value under a key or at a dotted path. A name may itself have a dot."""
    for key, inner in document.items():
        if path.startswith(f"{key}.") and isinstance(inner, dict):
            return document | {key: _with(inner, path[len(key) + 1 :], value)}
    return document | {path: value}
