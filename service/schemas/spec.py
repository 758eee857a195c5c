"""What sessions need from a model of any family."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from estimators.arrays import Floats
from estimators.filters.adapter import Bounded
from estimators.filters.protocol import Block, Filter
from service.errors import Invalid, shown
from service.readings import DAY, SECOND
from service.schemas import arrays
from service.schemas.values import Duration, Number, Strict, must_be, parse_duration
from service.settings import Settings
from service.tables.labels import Choice

# Values under a model's own keys, then by name.
Learned = dict[str, dict[str, Any]]
# Rounding the latest time to a longer grid would leave the range of int64.
_LONGEST_STEP = 500 * DAY
# The extra that holds a class, by its place. Answers show the class's name.
LIKELIEST = "most_likely"
_OTHERWISE = "Try other values in the model, or another kind."

Range = Annotated[
    tuple[Number | None, Number | None], must_be("[lowest, highest], with null for no bound")
]


class Names(NamedTuple):
    states: tuple[str, ...]
    channels: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()  # the filter's own columns
    extras_ahead_only: bool = False  # they belong to forecasts, and not to estimates
    classes: tuple[str, ...] = ()  # the first extras are their probabilities
    intervals: bool = False  # the states have intervals of their own, rather than normal ones
    choices: tuple[Choice, ...] = ()  # columns of labels, which fill some of the channels
    without_std: frozenset[str] = frozenset()  # channels for which a row has no accuracy to give
    headings: tuple[str, ...] = ()  # of the states in tables, if not their names


def class_columns(classes: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"p_{name}" for name in classes)


class Remedies(NamedTuple):
    """What findings advise, as whole sentences."""

    spread: str = _OTHERWISE  # for error bars of the wrong size, where nothing is learned
    bias: str = _OTHERWISE
    pattern: str = _OTHERWISE
    jumps: str = _OTHERWISE
    spikes: str = "They are used in full."
    horizon: str = ""
    silence: str = ""
    undetermined: str = (
        "Post more that bear on them, or give a prior. In a regression, drop any input that is "
        "constant or repeats another."
    )


class Lesson(NamedTuple):
    """One attempt to learn."""

    block: Block
    check: Callable[[], None]  # raises when the time is up
    previous: Learned  # stands wherever the block teaches nothing
    channels: frozenset[str]  # only what these sensors bear on is learned
    contested: frozenset[str] = frozenset()  # and for these, only if it is clearly better
    live: bool = False  # the values are for readings yet to come, more than for these
    saved: dict[str, Any] | None = None  # for a model with a `window`, the carry before the block


def length_of(duration: Duration | None) -> int:
    """In nanoseconds, or zero."""
    return 0 if duration is None else parse_duration(duration)[0]


def one_dynamics[Given](transition: Given | None, derivative: Given | None) -> tuple[str, Given]:
    """The key that a model gives, and its value."""
    if transition is not None and derivative is None:
        return "transition", transition
    if derivative is not None and transition is None:
        return "derivative", derivative
    raise Invalid("Give one of transition (for steps) and derivative (for continuous time).")


def check_count(count: int, what: str, settings: Settings) -> None:
    if count > settings.max_states:
        raise Invalid(f"The model has {count:,} {what}, {settings.beyond('max_states')}.")


def spans(key: str, given: dict[str, Range], names: tuple[str, ...]) -> Floats | None:
    """A row of lows and one of highs, by name, with NaN for no bound."""
    if not given:
        return None
    arrays.check_names(key, given, names)
    ends = np.array([given.get(name, (None, None)) for name in names], np.float64).T
    for place in np.flatnonzero(ends[0] > ends[1]):
        raise Invalid(f"The {key} of {shown(names[place])} must be [lowest, highest].")
    return ends


class Spec(Strict):
    # Whether rows with no time are predicted from the state as it is, rather than after a step.
    predicts_in_place: ClassVar[bool] = False
    # Whether one unchanging reading is nothing unusual.
    may_rest: ClassVar[bool] = False
    # Whether a state that is determined now is so at any time ahead.
    stays_known: ClassVar[bool] = False
    # Models that are run at start, and between them call every kernel that the kind adds.
    rehearsals: ClassVar[tuple[dict[str, Any], ...]] = ()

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
    outlier_z: Number = Field(
        5.0, gt=0, description="Flag a reading this many standard deviations from the expected."
    )
    range: dict[str, Range] = Field(
        {}, description="By channel. Readings outside are stored and flagged, but never used."
    )

    @property
    def unit_length(self) -> int:
        return length_of(self.time_unit) or SECOND

    @property
    def discrete(self) -> bool:
        return False

    @property
    def optional(self) -> tuple[str, ...]:
        """The channels that rows often lack."""
        return ()

    @property
    def quiet_for(self) -> int:
        """How long a working sensor may say nothing, in nanoseconds."""
        return 0

    @property
    def normal(self) -> bool:
        """Whether the misses of a model that fits are normally distributed."""
        return False

    @property
    def smooths(self) -> bool:
        return True

    @property
    def window(self) -> int | None:
        """For a model that cannot pick up just anywhere from its prior, the rows to learn from."""
        return None

    def meaning(self) -> dict[str, Any]:
        """What two specs share if they are the same model."""
        durations = {key: length_of(getattr(self, key)) for key in ("step", "retain")}
        return self.model_dump() | durations | {"time_unit": self.unit_length}

    def learns_as(self, other: Spec) -> bool:
        """Whether values learned for one model mean the same in the other."""
        aside = dict.fromkeys(("retain", "prior", "range", "hold", "outliers", "outlier_z"))
        return self.meaning() | aside == other.meaning() | aside

    def check(self, settings: Settings) -> None:
        """Refuse a new model that is past a limit, before it is built."""
        names = self.names()
        for what in ("states", "channels", "inputs"):
            check_count(len(getattr(names, what)), what, settings)
        if self.discrete and length_of(self.step) > _LONGEST_STEP:
            raise Invalid("A discrete step can be at most 500d. Leave it out to take a step a row.")

    @abstractmethod
    def names(self) -> Names: ...

    @abstractmethod
    def core(self) -> Filter:
        """The filter, before `range`."""

    def remedies(self) -> Remedies:
        return Remedies()

    def ranges(self) -> dict[str, Range]:
        return self.range

    def limits(self) -> Floats | None:
        """A row of lows and one of highs, by channel, with NaN for no bound."""
        return spans("range", self.ranges(), self.names().channels)

    def build(self) -> Filter:
        return self.core() if (limits := self.limits()) is None else Bounded(self.core(), limits)

    def peers(self, channel: str) -> list[str]:
        """The other sensors of a channel's quantity."""
        return []

    def unobservable(self) -> list[str]:
        """The states that no readings could determine."""
        return []

    def findings(self, extra: Floats) -> list[str]:
        """What the family's own columns show to be wrong, given those of the newest rows."""
        return []

    def learners(self) -> frozenset[str]:
        """The channels whose readings bear on something that the model leaves to be learned."""
        return frozenset()

    def learn(self, lesson: Lesson) -> tuple[Learned, frozenset[str]]:
        """All that is now learned, and the channels whose readings the lesson taught from."""
        return lesson.previous, frozenset()

    def knowing(self, learned: Learned | None) -> Spec:
        """The model with learned values pasted in."""
        return self.model_copy(update=learned) if learned else self
