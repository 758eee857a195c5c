"""What the store holds, and the changes that it takes."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import orjson

from service.errors import TooLarge
from service.readings import LATEST, Readings, join

_LARGEST_BLOCK = 900 * 2**20
FitPart = Literal["answer", "models", "excerpt"]
Collection = Literal["fits", "classifiers"]  # each is a table, with names of its own


class Session(NamedTuple):
    id: int  # never reused, so that neither is a version
    version: int
    name: str
    model: str  # JSON
    count: int = 0  # type: ignore[assignment]
    dates: bool | None = None  # whether it answers in dates or seconds; None with no readings
    stamped: int = 0  # the last time that the server's clock gave a row
    learned: str | None = None  # JSON
    schedule: str | None = None  # JSON: when to learn again
    folded: int | None = None  # rows up to this time are in the fold, and no longer stored
    due: int | None = None  # when more may be old enough to fold
    fleet: int | None = None  # the stored model that it follows
    followed: int | None = None  # the version of that which it last caught up with

    @property
    def basis(self) -> tuple[object, ...]:
        """All but the readings that its states follow from."""
        return self.id, self.model, self.learned, self.folded


class Entry(NamedTuple):
    """A session as the store has it now."""

    session: Session
    head: bytes | None  # as `sessions/heads.py` writes it. Only a cache.
    behind: bool  # its stored model has been replaced since it last caught up


class StoredModel(NamedTuple):
    id: int
    version: int
    name: str
    model: str  # JSON
    keys: str  # a JSON list: the columns that name its sessions


class StoredBlock(NamedTuple):
    """Rows in order of time. A session's blocks never overlap in time."""

    first: int
    last: int
    names: str  # a JSON list
    data: bytes  # little-endian: the times as int64, then the values row by row as float64
    ids: str | None  # a JSON list

    @staticmethod
    def of(rows: Readings) -> StoredBlock:
        ids = None if rows.ids is None else orjson.dumps(rows.ids.tolist()).decode()
        names = orjson.dumps(rows.names).decode()
        data = b"".join(_packed(rows))
        block = StoredBlock(rows.times.item(0), rows.times.item(-1), names, data, ids)
        if block.size > _LARGEST_BLOCK:
            raise TooLarge("The rows at one time would take over 900 MiB. Give each its own time.")
        return block

    @property
    def size(self) -> int:
        return len(self.data) + len(self.ids or "")

    def followed_by(self, rows: Readings) -> StoredBlock:
        if rows.ids is not None or self.ids or orjson.dumps(rows.names).decode() != self.names:
            return StoredBlock.of(join([self.readings(), rows]))
        (times, values), cut = _packed(rows), len(self.data) // (len(rows.names) + 1)
        data = b"".join((self.data[:cut], times, self.data[cut:], values))
        return StoredBlock(self.first, rows.times.item(-1), self.names, data, None)

    def readings(self) -> Readings:
        names = tuple(orjson.loads(self.names))
        count = len(self.data) // 8 // (len(names) + 1)
        numbers = np.frombuffer(bytearray(self.data), "<f8")
        ids = None if self.ids is None else np.array(orjson.loads(self.ids), dtype=object)
        values = numbers[count:].reshape(count, len(names))
        return Readings(numbers[:count].view("<i8"), names, values, ids)


def _packed(rows: Readings) -> tuple[bytes, bytes]:
    return rows.times.astype("<i8", copy=False).tobytes(), rows.values.astype(
        "<f8", copy=False
    ).tobytes()


class Checkpoint(NamedTuple):
    """A filter's carry after every row up to and including a time. Only a cache."""

    through: int
    carry: bytes


class Receipt(NamedTuple):
    """The answer to a request that had an Idempotency-Key."""

    key: str
    request: bytes  # a hash
    answer: bytes
    expires: int


class Write(NamedTuple):
    """One request's change to one session.

    A write that drops anything must be its session's first in a commit, since drops go first.
    """

    session: Session  # as it is afterwards
    expected: int | None  # the version before, or None for a new session
    blocks: tuple[StoredBlock, ...] = ()  # each replaces any that starts at the same time
    checkpoints: tuple[Checkpoint, ...] = ()
    drop_blocks: tuple[int, int] | None = None  # those that start in this span
    drop_checkpoints: int | None = None  # those from this time on
    receipt: Receipt | None = None
    delete: bool = False
    fold: str | None = None  # JSON: the state at `session.folded`; empty to drop it
    parked: int | None = None  # where more of its blocks wait
    head: bytes | None = None
    lesson: bool = False  # it has learning to do, which any process may take up
    kernel: bytes | None = None  # its filter as a member of a crowd. Only a cache.

    @property
    def touched(self) -> int:
        """No reading before this time changes."""
        first = self.blocks[0].first if self.blocks else LATEST
        return min(first, self.drop_blocks[0]) if self.drop_blocks else first

    @property
    def appends(self) -> bool:
        """Whether rows only go on the end. That keeps the model and fleet, and empties no field."""
        return bool(self.blocks) and self.drop_blocks is None and self.expected is not None

    @property
    def light(self) -> bool:
        """Whether staging it takes only microseconds."""
        if self.delete or self.drop_checkpoints is not None or len(self.blocks) > 1 or self.fold:
            return False
        size = len(self.session.model) + len(self.head or b"")
        size += self.blocks[0].size if self.blocks else 0
        return size + (len(self.receipt.answer) if self.receipt else 0) < 8192


class CrowdWrite(NamedTuple):
    """Rows added to the ends of many sessions of one fleet. Sequences go by session."""

    fleet: StoredModel
    created: Sequence[str]  # the names of the first sessions, which are new
    ids: Sequence[int]
    versions: Sequence[int]  # as they are afterwards: one more than before
    counts: Sequence[int]
    dates: Sequence[int]
    stamped: Sequence[int]
    lessons: Sequence[int]
    heads: Sequence[bytes]
    due: int | None  # for those that have none
    # A block each. It goes on the end of any that starts at the same time, and has these names.
    names: str
    width: int  # how many
    firsts: Sequence[int]
    lasts: Sequence[int]
    data: Sequence[bytes]
    checkpoints: Sequence[tuple[int, Checkpoint]]  # by id. New sessions have none.

    def part(self, start: int, stop: int) -> CrowdWrite:
        """Of some of its sessions. The last of them all bring the checkpoints."""
        own = {name: getattr(self, name)[start:stop] for name in _BY_SESSION}
        return self._replace(**own, checkpoints=self.checkpoints if stop >= len(self.ids) else ())


_BY_SESSION = (
    *("created", "ids", "versions", "counts", "dates", "stamped", "lessons", "heads"),
    *("firsts", "lasts", "data"),
)


class Draft(NamedTuple):
    """A span of new sessions' ids. Nobody sees those sessions from `open` until `publish`."""

    fleet: int
    first: int
    last: int
    step: Literal["open", "publish", "drop"] = "open"


class Parked(NamedTuple):
    """Blocks that wait, under a negative number, for the write that gives them to a session.

    With no blocks, those that are waiting there are dropped.
    """

    place: int
    blocks: tuple[StoredBlock, ...]


class ModelWrite(NamedTuple):
    model: StoredModel
    expected: int | None  # the version before, or None for a new model
    delete: bool = False


class FleetReceipt(NamedTuple):
    fleet: int
    receipt: Receipt


class StoredFit(NamedTuple):
    id: int
    name: str
    count: int  # type: ignore[assignment]
    digest: bytes  # of what was asked, and the numbers that it read
    spec: str  # JSON: the candidate that won


class FitPiece(NamedTuple):
    """A fit's `answer` is JSON, and its `models` a .npz as `fits/packing.py` writes it."""

    fit: int
    part: FitPart
    start: int
    data: bytes


class FitWrite(NamedTuple):
    """A large fit takes many commits, so that no reading waits for long. Its row goes last."""

    collection: Collection
    pieces: tuple[FitPiece, ...] = ()
    drop: int | None = None  # the fit whose row and pieces go first
    fit: StoredFit | None = None


AnyWrite = Write | CrowdWrite | Draft | Parked | ModelWrite | FleetReceipt | FitWrite
