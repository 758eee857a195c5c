"""Running totals of this process, for its metrics. Only the event loop changes them."""

from dataclasses import dataclass
from typing import NamedTuple


class Counts(NamedTuple):
    """What became of a request's rows."""

    accepted: int = 0
    duplicates: int = 0
    late: int = 0
    outliers: int = 0

    def plus(self, other: Counts) -> Counts:
        return Counts._make(map(sum, zip(self, other, strict=True)))


@dataclass(slots=True)
class Tally:
    accepted: int = 0
    duplicates: int = 0
    late: int = 0
    outliers: int = 0
    commits: int = 0
    commit_seconds: float = 0.0
    failures: int = 0  # commits that the store could not make
    conflicts: int = 0  # commits that another process got ahead of
    writable: bool = True  # whether the last commit worked

    def add(self, counts: Counts) -> None:
        self.accepted += counts.accepted
        self.duplicates += counts.duplicates
        self.late += counts.late
        self.outliers += counts.outliers
