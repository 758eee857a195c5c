"""Many linear filters in one call, each with its own noise, carry and rows.

A filter comes as words: the shapes of its arrays, and then the arrays, each on a cache line.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from estimators.arrays import Flags, Floats, Ints
from estimators.compiled import allocator, entry, inline, kernel
from estimators.filters.kalman import passes
from estimators.filters.kalman.layout import Journal, Model, Work, new_journal, new_work
from estimators.filters.kalman.outliers import STRAIN
from estimators.filters.kalman.passes import Fields
from estimators.filters.protocol import Block, Trace
from estimators.gaussian.rows import aligned, padded
from estimators.sparse import pack, pack_into, unpack_into

MARKS = 3
_ARRAYS = 16  # room for their shapes
_BITS = 16  # of a word, for each axis


class Crowd(NamedTuple):
    """Packed words, and for each member where its own start."""

    filters: Ints
    filter_at: Ints
    carries: Ints  # the marks, then the numbers
    carry_at: Ints
    bounds: Ints  # member k has the block's rows from bounds[k] to bounds[k + 1]


class Advanced(NamedTuple):
    carries: Ints  # packed, each after a gap
    ends: Ints  # of each
    marks: Ints
    estimates: Floats  # by member, each state's mean and then its std
    health: Floats  # by member and channel: readings, changes and strain
    outlier: Flags  # by row
    failed: Flags  # by member: the estimate overflowed


class _Open(NamedTuple):
    """The member in hand, unpacked, and views of it."""

    words: Ints
    shapes: Ints
    plain: Floats  # the model's fields that are no arrays
    shown: Ints
    blanks: Floats
    carry: Ints
    states: Floats
    memories: Floats
    held: Floats


class _Room(NamedTuple):
    work: Work
    journal: Journal
    trace: Trace
    scores: Floats
    held: Floats
    moments: tuple[Floats, Floats, Floats]


def packed_filter(model: Model, shown: Ints, blanks: Floats) -> Ints:
    """`blanks` is added to the mean and the std of each state that is shown."""
    arrays = [field for field in model if isinstance(field, np.ndarray)]
    plain = np.array([field for field in model if not isinstance(field, np.ndarray)], np.float64)
    arrays += [plain, shown, blanks]
    words = np.zeros(_ARRAYS + sum(-(-array.size // 8) * 8 for array in arrays), np.int64)
    at = _ARRAYS
    for place, array in enumerate(arrays):
        shape = (*array.shape, 1, 1, 1)[:4]
        words[place] = sum(length << _BITS * axis for axis, length in enumerate(shape))
        words[at : at + array.size] = array.ravel().view(np.int64)
        at += -(-array.size // 8) * 8
    return pack(words)


@allocator
def _shape(words: Ints, place: int) -> tuple[int, int, int, int]:
    word, low = words[place], (1 << _BITS) - 1
    return word & low, word >> _BITS & low, word >> 2 * _BITS & low, word >> 3 * _BITS


@allocator
def _array(words: Ints, place: int) -> Floats:
    at = size = 0
    for k in range(place + 1):
        a, b, c, d = _shape(words, k)
        at, size = at + padded(size), a * b * c * d
    return words[_ARRAYS + at : _ARRAYS + at + size].view(np.float64)


@allocator
def _stack(words: Ints, place: int) -> Floats:
    return _array(words, place).reshape(_shape(words, place)[:3])


@entry
def _advance(members: Fields, rows: Fields, outputs: Fields, gap: int, most: int) -> None:
    crowd, block, out = Crowd(*members), Block(*rows), Advanced(*outputs)
    # Bare literals would make Numba compile each callee again for each.
    k = member = np.int64(0).item()
    words, carry = aligned(k + 1, most)[0].view(np.int64), np.empty(most, np.int64)
    flat, deep, scores = np.empty((0, 0)), np.empty((0, 0, 0)), np.empty((0, 0, 0, 0))
    unpack_into(words, crowd.filters, crowd.filter_at[0])
    while member < len(crowd.carry_at):
        # These serve for as long as the members' filters have the same shapes.
        plain, channels = _array(words, k + 10), _array(words, k + 5).view(np.int64)
        model = Model(
            _stack(words, k),
            _stack(words, k + 1),
            _stack(words, k + 2),
            _array(words, k + 3).reshape(_shape(words, k + 3)),
            _array(words, k + 4).reshape(_shape(words, k + 4)[:2]),
            *_timing(plain),
            channels.reshape(_shape(words, k + 5)[:2]),
            _stack(words, k + 6),
            _stack(words, k + 7),
            _stack(words, k + 8),
            _stack(words, k + 9),
            *_ruling(plain),  # type: ignore[arg-type]
        )
        (parts, n, _), m = model.generator.shape, model.channels.shape[1]
        numbers = carry[MARKS : crowd.carries[crowd.carry_at[member]]].view(np.float64)
        states, memories, held = passes.opened(numbers, parts, n, m)
        shown, blanks = _array(words, k + 11).view(np.int64), _array(words, k + 12)
        moments = np.empty(parts * n), np.empty(parts * n), np.empty((parts * n, parts * n))
        own = _Open(
            words, words[:_ARRAYS].copy(), plain, shown, blanks, carry, states, memories, held
        )
        blank = Trace(out.outlier, flat, flat, flat, flat, deep, flat, deep)
        room = _Room(
            new_work(model, k), new_journal(k, n, m, k), blank, scores, held.copy(), moments
        )
        member = _run_alike(crowd, member, model, own, block, room, out, gap)


@inline
def _timing(plain: Floats) -> tuple[float, bool, bool, bool, float]:
    return plain[0], plain[1] > 0, plain[2] > 0, plain[3] > 0, plain[4]


@inline
def _ruling(plain: Floats) -> tuple[float, float, bool, bool, bool, bool]:
    return plain[5], plain[6], plain[7] > 0, plain[8] > 0, plain[9] > 0, plain[10] > 0


@kernel
def _run_alike(
    crowd: Crowd,
    first: int,
    shaped: Model,
    own: _Open,
    block: Block,
    room: _Room,
    out: Advanced,
    gap: int,
) -> int:
    """Returns the first member whose filter has other shapes, with that filter unpacked."""
    arrays: Any = shaped
    for k in range(first, len(crowd.carry_at)):
        if k > first and crowd.filter_at[k] != crowd.filter_at[k - 1]:
            unpack_into(own.words, crowd.filters, crowd.filter_at[k])
            for place in range(_ARRAYS):
                if own.words[place] != own.shapes[place]:
                    return k
        model = Model(*(arrays[:5] + _timing(own.plain) + arrays[10:15] + _ruling(own.plain)))
        count = unpack_into(own.carry, crowd.carries, crowd.carry_at[k])
        for j in range(len(own.held)):
            room.held[j] = own.held[j]
        a, b = crowd.bounds[k], crowd.bounds[k + 1]
        rows = Block(
            block.times[a:b], block.values[a:b], block.stds[a:b], block.inputs[a:b], *block[4:]
        )
        outputs = Trace(out.outlier[a:b], *room.trace[1:]), room.journal, room.scores
        parts = own.states, own.memories, own.held, room.held
        failed = passes.run_parts(
            model, own.carry, *parts, rows, outputs, room.trace.cov, room.work
        )
        out.failed[k] = failed >= 0
        out.ends[k] = pack_into(out.carries, gap + (out.ends[k - 1] if k else 0), own.carry, count)
        _report(k, model, own, room, out)
    return len(crowd.carry_at)


@inline
def _report(k: int, model: Model, own: _Open, room: _Room, out: Advanced) -> None:
    (mean, std, cov), (parts, m) = room.moments, model.channels.shape
    n = model.generator.shape[1]
    passes.describe_parts(own.states, own.memories, mean, std, cov, room.work.scratch, n)
    for j in range(MARKS):
        out.marks[k, j] = own.carry[j]
    for j in range(len(own.shown)):
        out.estimates[k, 2 * j] = mean[own.shown[j]] + own.blanks[2 * j]
        out.estimates[k, 2 * j + 1] = std[own.shown[j]] + own.blanks[2 * j + 1]
    for part in range(parts):
        for j in range(m):
            for row in range((STRAIN + 1) * (model.channels[part, j] >= 0)):
                out.health[k, model.channels[part, j], row] = own.memories[part, row, j]


def advance(crowd: Crowd, block: Block, states: int, gap: int) -> Advanced:
    """Run each of at least one member's rows. Every filter shows so many states."""
    count, lengths = len(crowd.carry_at), crowd.carries[crowd.carry_at]
    out = Advanced(
        np.empty(math.ceil(lengths.sum() * 65 / 64) + count * (gap + 3), np.int64),
        np.empty(count, np.int64),
        np.empty((count, MARKS), np.int64),
        np.empty((count, 2 * states)),
        np.empty((count, block.values.shape[1], STRAIN + 1)),
        np.zeros(len(block.times), np.bool_),
        np.empty(count, np.bool_),
    )
    most = max(lengths.max(), crowd.filters[crowd.filter_at].max())
    _advance(crowd[:], block[:], out[:], gap, int(most))
    return out._replace(carries=out.carries[: out.ends[-1]])
