"""The design keys that `regression` sessions and linear fits share."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field

from estimators.fits.design import Cycle, Design
from estimators.formulas.tape import Tape
from service.errors import Invalid, listed, shown
from service.readings import SECOND
from service.schemas.equations import tape_of_columns
from service.schemas.values import (
    Column,
    Number,
    Strict,
    Whole,
    counted,
    must_be,
    parse_duration,
)
from service.settings import Settings

LONGEST_LAG = 10_000


def _length(period: float | str) -> float:
    # A number is in its column's units, so it is not rounded to nanoseconds.
    return parse_duration(period)[0] / SECOND if isinstance(period, str) else period


def _check_period(period: float | str) -> float | str:
    if _length(period) <= 0:
        raise ValueError("must be more than zero")
    return period


Period = Annotated[
    Number | str, must_be("a number, or text such as '1d'"), AfterValidator(_check_period)
]


class Fourier(Strict):
    """A cycle in a column, as a sine and a cosine for each harmonic."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"period": "1d", "harmonics": 2}]})

    period: Period = Field(
        description="A number in the column's own units, or a duration for a column of seconds."
    )
    harmonics: Whole = Field(1, ge=1, description="How many multiples of the frequency to use.")


class DesignKeys(Strict):
    """The terms by which a linear model explains its target."""

    inputs: list[Column] = Field([], description="The columns that explain it.")
    intercept: bool = Field(True, strict=True, description="Whether there is a constant term.")
    degree: Whole = Field(
        1, ge=0, description="Use all products of up to this many inputs: `x^2`, `x1*x2`…"
    )
    fourier: dict[Column, Fourier] = Field(
        {}, description="Cycles by column. Their terms are `x_sin1`, `x_cos1`, `x_sin2`…"
    )
    lags: dict[Column, list[Whole]] = Field(
        {},
        description='Earlier values by column, the target included. `{"x":[1,2]}` gives `x_lag1` '
        "and `x_lag2`: x one and two rows before.",
    )
    terms: list[str] = Field(
        [], description="Formulas of columns, such as `log(x)`. Each is named as its text."
    )

    def cycles(self) -> list[Cycle]:
        return [Cycle(name, _length(f.period), f.harmonics) for name, f in self.fourier.items()]

    def design(self, targets: Sequence[str], plain: bool = False) -> Design:
        """Call `check_limits` first. A `plain` design has no intercept and no products."""
        self._check_lags()
        formulas = [(text.strip(), self._tape(text)) for text in self.terms]
        for target in targets:
            self._check_target(target, formulas)
        intercept, degree = (False, 1) if plain else (self.intercept, self.degree)
        inputs = self.inputs if self.degree else []
        design = Design.of(inputs, intercept, degree, self.cycles(), self.lags, formulas)
        if twice := [name for name, count in Counter(design.names).items() if count > 1]:
            raise Invalid(
                f"There would be two parameters called {listed(twice)}. Give each term once, or "
                "rename the column."
            )
        return design

    def check_limits(self, settings: Settings, limit: str) -> None:
        """`limit` names the setting for the number of terms."""
        if len(text := max(self.terms, key=len, default="")) > settings.max_formula_characters:
            beyond = settings.beyond("max_formula_characters")
            raise Invalid(f"The term {shown(text)} has {len(text):,} characters, {beyond}.")
        if self.degree > 1 and not self.inputs:
            raise Invalid("degree applies to inputs, but there are none. Give inputs.")
        # Where both are large, the binomial itself would take long.
        exact = min(len(self.inputs), self.degree) <= 1000
        count = math.comb(len(self.inputs) + self.degree, self.degree) - 1 if exact else 10**600
        count += self.intercept + sum(2 * cycle.harmonics for cycle in self.fourier.values())
        count += sum(map(len, self.lags.values())) + len(self.terms)
        if count > getattr(settings, limit):
            raise Invalid(
                f"There would be {counted(count) if exact else 'over 1e600'} terms, "
                f"{settings.beyond(limit)}. Lower degree or "
                "harmonics, or give fewer inputs, lags or terms."
            )
        if count == 0:
            raise Invalid("There are no terms. Give inputs, fourier, lags, terms or an intercept.")

    def _check_lags(self) -> None:
        for column, lags in self.lags.items():
            place = f"lags of {shown(column)}"
            if not lags:
                raise Invalid(f"{place} is empty. List how many rows to look back, such as [1, 2].")
            if min(lags) < 1:
                raise Invalid(
                    f"{place} has {shown(min(lags))}, but a lag is at least 1. A row's own values "
                    "belong in inputs."
                )
            if max(lags) > LONGEST_LAG:
                raise Invalid(f"{place} has {shown(max(lags))}, over the limit of {LONGEST_LAG:,}.")

    def _tape(self, text: str) -> Tape:
        term = f"The term {shown(text)}"
        tape = tape_of_columns(term, text)
        if not text.strip().isprintable():
            raise Invalid(f"{term} names a parameter, so write it on one line, with plain spaces.")
        if re.search(r"\bpi\b", text) and "pi" in (*self.inputs, *self.fourier, *self.lags):
            raise Invalid(f"{term} would take pi as 3.14…, not as the column. Rename the column.")
        return tape

    def _check_target(self, target: str, formulas: list[tuple[str, Tape]]) -> None:
        uses = [("inputs", tuple(self.inputs)), ("fourier", tuple(self.fourier))]
        uses += [(f"the term {shown(text)}", tape.names) for text, tape in formulas]
        for place, columns in uses:
            if target in columns:
                raise Invalid(
                    f"The target {shown(target)} cannot explain itself, but is in {place}. "
                    "For its earlier values, use lags."
                )
