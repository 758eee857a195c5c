"""One write of line protocol: from its body to a single commit for all its fleets."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress, count
from typing import NamedTuple

import numpy as np

from estimators.arrays import Ints
from service.errors import Invalid, TooLarge, listed, sentence, shown
from service.fleets.fleet import Batch, Delivery, Fleet, Groups, check_sessions
from service.fleets.names import session_names
from service.fleets.outcome import Outcome
from service.fleets.registry import Fleets
from service.readings import Readings, join
from service.sessions.budget import Budget
from service.sessions.registry import Sessions
from service.settings import Settings
from service.tables.formats import Upload
from service.tables.lines import Lines, Point, Refusals
from service.tables.points import Fields, Places, Sieve, Timing
from service.tables.table import check_size

# With more tags than this, their values and commas alone are too long for a name.
_MOST_TAGS = 100
_MOST_UNKNOWN = 2**12


class Written(NamedTuple):
    stored: int
    ignored: int
    refused: int
    reasons: str


def _all_values(tags: list[dict[str, str]], sieve: Sieve) -> list[Sequence[str]]:
    sieve.refuse(
        np.fromiter(map(len, tags), np.int64) > _MOST_TAGS,
        "its tags are too many for a session's name. Give the model a `by`.",
    )
    return [[own[key] for key in sorted(own)] for own in tags]


class _Gathering:
    """The good lines of one fleet, in columns."""

    def __init__(self, fleet: Fleet, timing: Timing, refusals: Refusals) -> None:
        self._fleet, self._refusals = fleet, refusals
        self._fields, self._by = Fields(fleet.engine.layout, timing), Places(fleet.by)
        self.sessions = defaultdict[str, int](count().__next__)  # numbered as they appear
        self._owners: list[Ints] = []
        self._readings: list[Readings] = []
        self._numbers: list[Ints] = []
        self._columns: set[str] = set()
        self._usable = False
        self._first_ignored = self.ignored = self.rows = 0

    @property
    def width(self) -> int:
        """With the session, the time and the line's number."""
        return len(self._columns) + 3

    def add(self, points: list[Point]) -> None:
        sieve = Sieve(points, self._refusals)
        readings, usable = self._fields.read(points, sieve)
        if usable.all():
            self._usable = True
        else:
            self._usable |= bool(usable.any())
            if len(idle := sieve.numbers[sieve.good & ~usable]):
                self._first_ignored = self._first_ignored or idle.item(0)
                self.ignored += len(idle)
            sieve.good &= usable
        tags = [point["tags"] for point in points]
        values = self._by_values(tags, sieve) if self._fleet.by else _all_values(tags, sieve)
        numbers = sieve.numbers
        if not (good := sieve.good).all():
            values, readings, numbers = list(compress(values, good)), readings[good], numbers[good]
        names = session_names(self._fleet.name, values)
        self._owners.append(np.fromiter(map(self.sessions.__getitem__, names), np.int64))
        self._readings.append(readings)
        self._numbers.append(numbers)
        self._columns.update(readings.names)
        self.rows += len(readings)

    def _by_values(self, tags: list[dict[str, str]], sieve: Sieve) -> list[Sequence[str]]:
        columns = []
        for place, key in enumerate(self._fleet.by):
            values = [own.get(key) or self._spelled_otherwise(own, place) for own in tags]
            if "" in values:
                reason = f"model {shown(self._fleet.name)} needs one tag {shown(key)}."
                sieve.refuse(np.array([not value for value in values]), reason)
            columns.append(values)
        return list(zip(*columns, strict=True))

    def _spelled_otherwise(self, tags: dict[str, str], place: int) -> str:
        values = [value for key, value in tags.items() if self._by[key] == place]
        return values[0] if len(values) == 1 else ""

    def finish(self) -> Delivery | None:
        if self.ignored and not self._usable:
            # As with a table, no usable field at all means a misspelling.
            layout = self._fleet.engine.layout
            wanted = listed(name for name in layout.columns if name not in layout.stds)
            reason = f"no usable field: model {shown(self._fleet.name)} reads {wanted}."
            self._refusals.add(self._first_ignored, reason, self.ignored)
            self.ignored = 0
        if not self.rows:
            return None
        rows = join(self._readings).tagged(np.concatenate(self._numbers) - 1)
        self._readings.clear()
        names = sorted(self.sessions)
        ranks = np.argsort(np.fromiter(map(self.sessions.__getitem__, names), np.int64))
        owners = ranks[np.concatenate(self._owners)]
        groups = Groups(names, np.bincount(owners), np.argsort(owners, kind="stable"))
        return Delivery(self._fleet, groups, rows, timed=True, dates=True)

    def note(self, fed: Outcome) -> None:
        """Trace the rows and sessions that were left out back to their lines."""
        numbers = np.concatenate(self._numbers)
        bad = np.isin(numbers, list(fed.bad_rows))
        for line in numbers[bad].tolist():
            self._refusals.add(line, sentence(fed.bad_rows[line]))
            self.rows -= 1
        owners, numbers = np.concatenate(self._owners)[~bad], numbers[~bad]
        names, found = list(self.sessions), np.unique_all(owners)
        for owner, first, lines in zip(
            found.values, numbers[found.indices], found.counts, strict=True
        ):
            if reason := fed.refused.get(names[owner]):
                self._refusals.add(int(first), sentence(reason), int(lines))
                self.rows -= int(lines)


class _Write:
    """The work of one request, in steps between which its models are looked up."""

    def __init__(self, upload: Upload, settings: Settings) -> None:
        self._budget = Budget(settings, advice="Send fewer lines at a time.")
        self._body, self.refusals = bytes(upload.unpacked(settings)), Refusals()
        self._lines = Lines(self._body, self.refusals, settings)
        self.gatherings: dict[str, _Gathering] = {}
        self.batch = self._lines.batch()

    def step(self) -> list[Batch] | None:
        """Gather the last batch, and parse the next. At the end, the rows to store."""
        for measurement, points in self.batch.items():
            if (gathering := self.gatherings.get(measurement)) is None:
                reason = f"there is no model {shown(measurement)}."
                self.refusals.add(points[0]["number"], reason, len(points))
            else:
                gathering.add(points)
                check_size(gathering.rows, gathering.width, self._budget.settings)
                check_sessions(len(gathering.sessions), self._budget.settings)
        self._budget.afford()
        if self._lines.ended:
            self.batch = {}
            finished = (gathering.finish() for gathering in self.gatherings.values())
            return [Batch.of(own, self._budget.settings) for own in finished if own is not None]
        self.batch = self._lines.batch()
        return None

    def outcome(self, fed: Outcome | None) -> Written:
        gatherings = self.gatherings.values()
        for gathering in gatherings:
            if fed and (fed.refused or fed.bad_rows) and gathering.rows:
                gathering.note(fed)
        stored, ignored = sum(g.rows for g in gatherings), sum(g.ignored for g in gatherings)
        return Written(stored, ignored, self.refusals.count, self.refusals.explained(self._body))


async def write_lines(
    fleets: Fleets, sessions: Sessions, upload: Upload, timing: Timing
) -> Written:
    write = await sessions.compute(_Write, upload, sessions.settings)
    batches, unknown = None, set[str]()
    try:
        while batches is None:
            for name in write.batch.keys() - write.gatherings.keys() - unknown:
                if (fleet := await fleets.find(name)) is not None:
                    write.gatherings[name] = _Gathering(fleet, timing, write.refusals)
                elif len(unknown) < _MOST_UNKNOWN:
                    unknown.add(name)
            batches = await sessions.compute(write.step)
        fed = await fleets.feed(batches, timing.now) if batches else None
    except Invalid as error:
        # A fault of a line or a session is only noted, so this is a limit, which less would meet.
        raise TooLarge(str(error)) from None
    if write.refusals.count or (fed and (fed.refused or fed.bad_rows)):
        return await sessions.compute(write.outcome, fed)
    return write.outcome(fed)
