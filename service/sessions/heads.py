"""A session's head: its newest estimate and carry, kept in the store as eight-byte words.

A session has one if others than its slot may change it. It spares them a replay, and a fleet reads
thousands at once. The places below come first, then each state's mean and std and any extras, and
then the packed carry, unless that is large. It is a cache: one with another tag is ignored.
"""

import hashlib
from functools import lru_cache

import numpy as np

from estimators import sparse
from estimators.arrays import Ints
from estimators.filters import crowds
from estimators.filters.protocol import LAST_MEASURED as MEASURED_MARK
from estimators.filters.protocol import NEVER, Carry
from service.sessions import learning
from service.sessions.engine import Engine
from service.sessions.snapshot import Snapshot, Source
from service.sessions.timeline import Change
from service.store.records import Entry, Session, StoredBlock, Write

# What it holds for, its words, and what was learned, as a hash or zero.
TAG, LENGTH, LEARNED = range(3)
# As in the session, with −1 and `NEVER` for none.
ID, VERSION, DATES, STAMPED, FOLDED = range(3, 8)
# As in the snapshot, and whether it has learning to do.
OPEN_ROWS, REVIEW_AT, LESSON = range(8, 11)
# The tail's first time, its bytes or zero, and a hash of its names.
TAIL_FIRST, TAIL_SIZE, TAIL_NAMES = range(11, 14)
# The carry's first marks.
TIME, COUNT, LAST_MEASURED = range(14, 17)
ESTIMATE = 17
# A kernel is the tag, its words and what was learned, and then the packed filter.
FILTER = LEARNED + 1
MOST_WORDS = 8192


@lru_cache(maxsize=256)
def hashed(*parts: object) -> int:
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True) | 1


def tag_of(code: str, fleet: int | None, followed: int | None, model: str) -> int:
    return hashed(code, fleet, followed, model)


def marks(session: Session, code: str) -> tuple[int, int]:
    """The tag, and the hash of what was learned."""
    learned = hashed(session.learned) if session.learned else 0
    return tag_of(code, session.fleet, session.followed, session.model), learned


def fixed_words(engine: Engine) -> int:
    """How many come before the carry."""
    names = engine.names
    return ESTIMATE + 2 * len(names.states) + len(names.extras) * (not names.extras_ahead_only)


def of_carry(engine: Engine, carry: Carry) -> Ints:
    """A head whose words before `TIME` are yet to be filled."""
    fixed, estimate = fixed_words(engine), engine.filter.describe(carry)
    packed = np.empty(0, np.int64)
    if np.count_nonzero(carry.numbers) < MOST_WORDS:
        packed = sparse.pack(np.concatenate((carry.marks, carry.numbers.view(np.int64))))
    words = np.empty(fixed + len(packed), np.int64)
    words[TIME:ESTIMATE], words[fixed:] = carry.marks[: MEASURED_MARK + 1], packed
    numbers, end = words[ESTIMATE:fixed].view(np.float64), 2 * len(estimate.mean)
    numbers[:end:2], numbers[1:end:2] = estimate.mean, estimate.std
    numbers[end:] = estimate.extra[: len(numbers) - end]
    return words


def head_of(snapshot: Snapshot, code: str) -> Ints:
    session, tail = snapshot.session, snapshot.tail
    words, (tag, learned) = of_carry(snapshot.engine, snapshot.carry), marks(session, code)
    lesson = session.fleet is not None and learning.due(snapshot) is not None
    words[:TIME] = (
        *(tag, len(words), learned, session.id, session.version),
        -1 if session.dates is None else session.dates,
        session.stamped,
        NEVER if session.folded is None else session.folded,
        *(snapshot.open_rows, snapshot.review_at, lesson),
        *((tail.first, tail.size, hashed(tail.names, tail.ids is None)) if tail else (0, 0, 0)),
    )
    return words


def sealed(change: Change, code: str, with_kernel: bool = False) -> Write:
    """The write, with the head of its outcome."""
    snapshot, write = change
    words, kernel = head_of(snapshot, code), None
    if (
        with_kernel
        and words[LEARNED]
        and (own := crowds.packed(snapshot.engine.filter)) is not None
    ):
        kernel = np.append([words[TAG], FILTER + len(own), words[LEARNED]], own).tobytes()
    return write._replace(head=words.tobytes(), lesson=bool(words[LESSON]), kernel=kernel)


def current(entry: Entry, code: str) -> Ints | None:
    """The entry's head, if this code wrote it."""
    words = np.frombuffer(entry.head or bytes(8), np.int64)
    return words if words[TAG] == marks(entry.session, code)[0] else None


def restored(source: Source, words: Ints, tail: StoredBlock | None) -> Snapshot | None:
    """None if the head has no carry."""
    engine = source.engine
    if len(words) == (fixed := fixed_words(engine)):
        return None
    carry = engine.filter.start().restored(sparse.unpack(words[fixed:].copy()).tobytes())
    open_rows, review_at = words[OPEN_ROWS : REVIEW_AT + 1].tolist()
    return Snapshot(source.session, engine, carry, open_rows, tail, review_at)
