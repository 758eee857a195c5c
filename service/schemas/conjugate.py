"""Rates, shares and averages, which need no noise to be given or learned."""

import math
from abc import abstractmethod
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import ConfigDict, Field

from estimators.filters.adapter import WholeRows
from estimators.filters.conjugate import families
from estimators.filters.conjugate.filter import Conjugate
from estimators.filters.conjugate.statistics import Model
from estimators.filters.protocol import Filter
from service.errors import Invalid, listed
from service.readings import SECOND
from service.schemas import arrays
from service.schemas.labels import Labels, choice, distribution
from service.schemas.spec import Names, Remedies, Spec, check_count, length_of
from service.schemas.values import Column, Columns, Duration, Number, Strict, Vector, must_be
from service.settings import Settings

RATE: dict[str, Any] = {"kind": "rate", "channels": ["calls"], "time_unit": "1m", "half_life": "1h"}
CATEGORIES: dict[str, Any] = {"kind": "categories", "channels": ["good", "rework", "scrap"]}
GAUSSIAN: dict[str, Any] = {"kind": "gaussian", "channels": ["length", "width"], "half_life": "1d"}
# A prior's numbers stay between this and its inverse, so that their products stay finite.
_LEAST = 1e-100
_DRIFT = "If it changes over time, give a half_life, or a shorter one."

Weight = Annotated[Number, Field(ge=1e-6, le=1e15)]


class RatePrior(Strict):
    """What is believed of each rate before any count. A channel left out is wholly unknown."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"mean": 4, "std": 2}]})

    mean: Vector = Field(description="The expected rate, by channel.")
    std: Vector = Field(description="How far off that may be, as a standard deviation.")


class SharesPrior(Strict):
    """What is believed of the shares before any count."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"mean": [0.9, 0.1], "weight": 20}]})

    mean: Vector | None = Field(None, description="The expected shares. Default equal.")
    weight: Weight = Field(1.0, description="How many items this belief is worth.")


class ReadingsPrior(arrays.Prior):
    """Readings to start from, as if `weight` of them had had this mean and this scatter."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"mean": 20, "std": 2, "weight": 5}]})

    weight: Weight = Field(1.0, description="How many readings this belief is worth.")


class Tallied(Spec):
    may_rest = True

    half_life: Duration | None = Field(
        None,
        description="A reading this old counts half, and what is forgotten gives way to the prior. "
        "Left out, all readings count the same.",
    )

    @abstractmethod
    def family(self) -> families.Family: ...

    def meaning(self) -> dict[str, Any]:
        return super().meaning() | {"half_life": length_of(self.half_life)}

    def core(self) -> Filter:
        with np.errstate(all="ignore"):
            family, names = self.family(), self.names()
        if not np.isfinite(family.prior).all():
            raise Invalid("The prior is too large for a number to hold. Use other units.")
        half_life = float(length_of(self.half_life) or math.inf)
        first_span = length_of(self.step) / SECOND or math.nan
        model = Model(
            family.code, family.prior, half_life, self.outlier_z, first_span, bool(names.choices)
        )
        return Conjugate(family, model, names.channels, self.unit_length)

    def remedies(self) -> Remedies:
        return Remedies(
            spread=f"The model takes the readings as independent, from one source. {_DRIFT}",
            bias=_DRIFT,
            pattern="For a cycle, use a level with seasons.",
            jumps="A shorter half_life follows them sooner.",
            spikes="They are used in full. A count must not be a running total.",
            horizon=_DRIFT,
            undetermined="Post more, or give a prior or a longer half_life.",
        )


def _names(states: list[str], channels: list[str]) -> Names:
    return Names(tuple(states), tuple(channels), intervals=True, without_std=frozenset(channels))


class Rate(Tallied):
    """How often something happens. Each row counts the events since the row before."""

    model_config = ConfigDict(json_schema_extra={"examples": [RATE]})

    kind: Literal["rate"] = Field(description="The kind of model.")
    channels: Columns = Field(description="Columns of counts. Each has a state, `<channel>_rate`.")
    exposure: Column | None = Field(
        None,
        description="A column that says how much each row's counts were taken over, such as "
        "kilometres driven. Rates are then per unit of it, rather than per `time_unit`.",
    )
    prior: RatePrior | None = Field(None, description="Left out, the counts alone decide.")

    def names(self) -> Names:
        names = _names([f"{channel}_rate" for channel in self.channels], self.channels)
        return names._replace(inputs=(self.exposure,) if self.exposure else ())

    def family(self) -> families.Family:
        prior = self.prior or RatePrior(mean={}, std={})
        states = dict(zip(self.names().states, self.channels, strict=True))

        def by_channel(given: Vector) -> Vector:
            if not isinstance(given, dict):
                return given
            return {states.get(name, name): value for name, value in given.items()}

        both = arrays.Prior(mean=by_channel(prior.mean), std=by_channel(prior.std), cov=None)
        mean, cov = arrays.prior(both, self.channels)
        std = np.sqrt(cov.diagonal())
        wrong = (mean < _LEAST) | (mean > 1e50 * std) | (mean < 1e-50 * std)
        if wrong.any():
            named = listed(np.array(self.channels)[wrong].tolist())
            raise Invalid(
                f"prior needs a mean and a std above zero, and of like size, for {named}."
            )
        unit = 1.0 if self.exposure else self.unit_length / SECOND
        return families.GammaPoisson(mean, std, unit, self.exposure)


class Categories(Tallied):
    """The share of items that fall in each category."""

    model_config = ConfigDict(json_schema_extra={"examples": [CATEGORIES]})
    rehearsals = (CATEGORIES,)

    kind: Literal["categories"] = Field(description="The kind of model.")
    channels: Annotated[
        Annotated[list[Column], Field(min_length=2)]
        | Annotated[dict[Column, Labels], Field(min_length=1, max_length=1)],
        must_be('two or more columns, or one with its labels: {"result": ["good", "scrap"]}'),
    ] = Field(
        description="A column of counts for each category. Or one column with a label in each "
        'row, as `{"result": ["good", "scrap"]}`.'
    )
    prior: SharesPrior | None = Field(None, description="Left out, equal shares worth one item.")

    def check(self, settings: Settings) -> None:
        if isinstance(self.channels, dict):
            check_count(sum(map(len, self.channels.values())), "labels", settings)
        super().check(settings)

    def names(self) -> Names:
        if isinstance(self.channels, list):
            return _names(self.channels, self.channels)
        own = choice(*next(iter(self.channels.items())))
        return _names(list(own.channels), list(own.channels))._replace(choices=(own,))

    def family(self) -> families.Family:
        names, prior = self.names(), self.prior or SharesPrior(mean=None, weight=1.0)
        given = 1 / len(names.states) if prior.mean is None else prior.mean
        if isinstance(given, dict) and names.choices:
            (own,) = names.choices
            given = {
                own.channels[p] if (p := own.place(k)) >= 0 else k: v for k, v in given.items()
            }
        shares = distribution("prior.mean", given, names.states)
        if none := [name for name, p in zip(names.states, shares, strict=True) if p < _LEAST]:
            raise Invalid(f"prior.mean needs a share above zero for {listed(none)}.")
        return families.Dirichlet(shares * prior.weight, self.prior is not None)

    @property
    def optional(self) -> tuple[str, ...]:
        return self.names().channels

    def build(self) -> Filter:
        # A category without its count would be taken to have had no items.
        return self.core() if (limits := self.limits()) is None else WholeRows(self.core(), limits)


class Gaussian(Tallied):
    """The average of readings whose scatter is unknown too."""

    model_config = ConfigDict(json_schema_extra={"examples": [GAUSSIAN]})

    kind: Literal["gaussian"] = Field(description="The kind of model.")
    channels: Columns = Field(description="Columns of readings. Each one's average is a state.")
    prior: ReadingsPrior | None = Field(None, description="Left out, the readings alone decide.")

    def names(self) -> Names:
        return _names(self.channels, self.channels)

    def family(self) -> families.Family:
        weight = self.prior.weight if self.prior else 1.0
        return families.NormalInverseWishart(*arrays.prior(self.prior, self.channels), weight)
