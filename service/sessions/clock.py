"""How a model counts time: its grid, the times of untimed rows, and lengths in a query."""

from dataclasses import dataclass

import numpy as np

from estimators.arrays import Ints
from service.errors import Invalid, shown
from service.readings import EARLIEST, LATEST, SECOND
from service.schemas.values import parse_duration


@dataclass(frozen=True)
class Clock:
    """Rows are stored with their own time, and filtered at its *instant*: the time on the grid."""

    discrete: bool
    step: int  # zero if the model has none
    unit: int

    @property
    def grid(self) -> int:
        return self.step if self.discrete else 0

    @property
    def numbers_rows(self) -> bool:
        """Whether untimed rows are numbered, rather than given the server's time."""
        return self.discrete or self.step > 0

    @property
    def counts_rows(self) -> bool:
        """Whether each distinct time is one step, however far apart they are."""
        return self.discrete and not self.step

    def instant[Time: (int, Ints)](self, time: Time) -> Time:
        return (time + self.grid // 2) // self.grid * self.grid if self.grid else time

    def earliest(self, time: int) -> int:
        """The first time that shares this one's instant."""
        return max(self.instant(time) - self.grid // 2, EARLIEST)

    def latest(self, time: int) -> int:
        return min(self.instant(time) + max(self.grid - 1, 0) // 2, LATEST)

    def rounding_into(self, first: int, last: int) -> tuple[int, int]:
        """The span of times whose instants lie in this span."""
        if self.grid and (first, last) != (EARLIEST, LATEST):
            return self.earliest(first + -first % self.grid), self.latest(last - last % self.grid)
        return first, last

    def length(self, parameter: str, text: str | None) -> int:
        """Nanoseconds in `ahead` or `every`, which count steps for a discrete model."""
        if text is None:
            return self.step or self.unit
        try:
            length, has_unit = parse_duration(text)
        except ValueError as error:
            raise Invalid(f"?{parameter}=: {error}.") from None
        if parameter == "every" and length == 0:
            raise Invalid("?every= must be more than zero.")
        if not self.discrete:
            return length
        one = self.step if has_unit else SECOND
        if one == 0 or length % one:
            raise Invalid(
                f"?{parameter}= counts steps for a discrete model, and {shown(text)} is not a "
                "whole number of them. Write a number such as 3."
            )
        return length // one * (self.step or SECOND)


def check_reach(time: int) -> None:
    if time > LATEST:
        raise Invalid("That would reach past the year 2260, the last that times can hold.")


def series(start: int, gap: int, count: int) -> Ints:
    """`count` times, `gap` apart, from `start` on."""
    check_reach(start + gap * max(count - 1, 0))
    return start + min(gap, LATEST) * np.arange(count)
