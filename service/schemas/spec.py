"""What sessions need from a model of any family."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from pydantic import Field

from estimators.filters.protocol import Block, Filter
from service.errors import Invalid
from service.readings import DAY, SECOND
from service.schemas.values import Duration, Strict, parse_duration
from service.settings import Settings

# Values under a model's own keys, then by name.
Learned = dict[str, dict[str, Any]]
# Rounding the latest time to a longer grid would leave the range of int64.
_LONGEST_STEP = 500 * DAY


class Names(NamedTuple):
    states: tuple[str, ...]
    channels: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()  # the filter's own columns
    extras_ahead_only: bool = False  # they belong to forecasts, and not to estimates


class Lesson(NamedTuple):
    """One attempt to learn."""

    block: Block
    check: Callable[[], None]  # raises when the time is up
    previous: Learned  # stands wherever the block teaches nothing
    channels: frozenset[str]  # only what these sensors bear on is learned
    contested: frozenset[str] = frozenset()  # and for these, only if it is clearly better
    live: bool = False  # the values are for readings yet to come, more than for these


def length_of(duration: Duration | None) -> int:
    """In nanoseconds, or zero."""
    return 0 if duration is None else parse_duration(duration)[0]


class Spec(Strict):
    # Whether rows with no time are predicted from the state as it is, rather than after a step.
    predicts_in_place: ClassVar[bool] = False

    kind: str
    step: Duration | None = Field(
        None,
        description="The time between rows that have none. For a discrete model, also the grid "
        "that times round to; missed steps are predicted through.",
    )
    time_unit: Duration | None = Field(
        None, description="The unit of rates and process noise in continuous time. Default 1s."
    )
    retain: Duration | None = Field(
        None,
        description="Readings older than this, by both arrival and time, are folded into the "
        "state and deleted. Left out, all are kept.",
    )

    @property
    def unit_length(self) -> int:
        return length_of(self.time_unit) or SECOND

    @property
    def discrete(self) -> bool:
        return False

    def meaning(self) -> dict[str, Any]:
        """What two specs share if they are the same model."""
        durations = {key: length_of(getattr(self, key)) for key in ("step", "retain")}
        return self.model_dump() | durations | {"time_unit": self.unit_length}

    def learns_as(self, other: "Spec") -> bool:
        """Whether values learned for one model mean the same in the other."""
        aside = dict.fromkeys(("retain", "prior", "range", "hold", "outliers", "outlier_z"))
        return self.meaning() | aside == other.meaning() | aside

    def check(self, settings: Settings) -> None:
        """Refuse a new model that is past a limit, before it is built."""
        names = self.names()
        for what in ("states", "channels", "inputs"):
            if (count := len(getattr(names, what))) > settings.max_states:
                raise Invalid(f"The model has {count:,} {what}, {settings.beyond('max_states')}.")
        if self.discrete and length_of(self.step) > _LONGEST_STEP:
            raise Invalid("A discrete step can be at most 500d. Leave it out to take a step a row.")

    @abstractmethod
    def names(self) -> Names: ...

    @abstractmethod
    def build(self) -> Filter: ...

    @abstractmethod
    def learners(self) -> frozenset[str]:
        """The channels whose readings bear on something that the model leaves to be learned."""

    @abstractmethod
    def learn(self, lesson: Lesson) -> tuple[Learned, frozenset[str]]:
        """All that is now learned, and the channels whose readings the lesson taught from."""

    def knowing(self, learned: Learned | None) -> "Spec":
        """The model with learned values pasted in."""
        return self.model_copy(update=learned) if learned else self
