"""What came of feeding some sessions, before the commit."""

from dataclasses import dataclass, field

from service.errors import Problem, shown
from service.sessions.snapshot import Snapshot
from service.store.records import AnyWrite
from service.tally import Counts


@dataclass(slots=True)
class Outcome:
    """If `lenient`, a row or a session that cannot be taken is left out, and the others go on."""

    lenient: bool
    writes: list[AnyWrite] = field(default_factory=list)
    size: int = 0  # their bytes, apart from the rows
    counts: Counts = field(default_factory=Counts)
    sessions: int = 0
    created: int = 0
    expired: int = 0
    refused: dict[str, str] = field(default_factory=dict)  # by session, why it took no rows
    bad_rows: dict[int, str] = field(default_factory=dict)  # by number, why they were left out
    due: list[str] = field(default_factory=list)  # these have learning to do
    kept: list[Snapshot] = field(default_factory=list)  # these are worth keeping in memory
    # These must catch up first. If there are any, the rest is void.
    behind: list[str] = field(default_factory=list)

    def refuse(self, name: str, error: Problem) -> None:
        if not self.lenient:
            raise type(error)(f"Session {shown(name)}: {error}")
        self.refused[name] = str(error)

    def add(self, other: Outcome) -> None:
        self.writes += other.writes
        self.size += other.size
        self.counts = self.counts.plus(other.counts)
        self.sessions += other.sessions
        self.created += other.created
        self.expired += other.expired
        self.refused |= other.refused
        self.bad_rows |= other.bad_rows
        self.due += other.due
        self.kept += other.kept
