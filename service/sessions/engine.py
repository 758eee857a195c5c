"""The one driver: runs any filter over readings, for sessions and for `/v1/filter` alike."""

import copy
import gc
import math
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np
import orjson

from estimators.arrays import Flags, Floats, Ints
from estimators.filters.protocol import Block, Carry, OverdueError, Record, RowError, Trace
from service.errors import Invalid, listed
from service.readings import ID, Readings, join
from service.schemas.models import parse_spec
from service.schemas.spec import Learned, Spec, length_of
from service.schemas.values import check_distinct
from service.sessions.budget import Budget
from service.sessions.clock import Clock
from service.sessions.columns import forecast_headings, history_headings
from service.settings import Settings
from service.store.records import Checkpoint, Session
from service.tables.intake import Layout
from service.tables.times import date_text, seconds_text

# A late row replays about one chunk, so chunks are sized by cost, in seconds. The least keeps a
# large model's checkpoints from outweighing its readings by too much.
_CHUNK_COST, _CHUNK_LEAST, _CHUNK_MOST = 0.005, 256, 2048
_OLDEST_DATE = 10**17  # in 1973
# Picks the rows to keep, or takes them all itself.
type Sift = Callable[[Readings, Trace], Flags | None]


class BadRow(Invalid):
    """A filter cannot take a row that came with the request."""

    def __init__(self, message: str, rows: Sequence[int] = (), reason: str = "") -> None:
        super().__init__(message)
        self.rows, self.reason = rows, reason  # they count from one


class Replay(NamedTuple):
    carry: Carry
    checkpoints: tuple[Checkpoint, ...]  # between chunks
    open_rows: int  # after the last of them
    outliers: int  # among the tagged rows
    kept: list[tuple[Readings, Trace]]  # the tagged rows, if they were recorded


class Engine:
    """A model, built with what has been learned for it."""

    def __init__(self, spec: Spec) -> None:
        self.spec, self.text = spec, _text(spec)
        self.names = names = spec.names()
        stds = tuple(f"{name}_std" for name in names.channels)
        read = tuple(f"{name}_std" for name in names.channels if name not in names.without_std)
        self.layout = Layout(names.channels, read, names.inputs, names.choices)
        advice = "Rename the state, channel or input."
        for headings in (history_headings(names), forecast_headings(names)):
            check_distinct(headings, advice)
        check_distinct(("t", ID, *self.layout.columns), advice)
        self.clock = Clock(spec.discrete, length_of(spec.step), spec.unit_length)
        self.learners, self.retain = spec.learners(), length_of(spec.retain)
        self.window = spec.window if self.learners else None
        self.width = len(history_headings(names))
        self._no_stds, self._stds = np.empty((0, len(stds))), frozenset(read)
        self._all_stds = stds
        self._unlearned: Engine | None = None
        self._sizes: dict[bool, int] = {}
        self._build(None)

    def _build(self, learned: Learned | None) -> None:
        self.learned, self.filter = learned, self.spec.knowing(learned).build()
        self.learned_text = orjson.dumps(learned).decode() if learned else None
        self.chunk_rows = int(
            min(max(_CHUNK_COST / self.filter.row_cost, _CHUNK_LEAST), _CHUNK_MOST)
        )

    @property
    def size(self) -> int:
        """Roughly its bytes. All that have learned something share one figure."""
        if (learned := self.learned is not None) not in self._sizes:
            own = self.filter, self.learned, None if learned else self.spec
            self._sizes[learned] = _bytes_of(own) + 2 * len(self.learned_text or self.text)
        return self._sizes[learned]

    def knowing(self, learned: Learned | None) -> Engine:
        """The same model with these learned values in place of its own."""
        plain = self._unlearned or self
        if not learned:
            return plain
        engine = copy.copy(plain)
        engine._unlearned = plain
        engine._build(learned)
        return engine

    def check_table(self, rows: int, budget: Budget) -> None:
        """Refuse at once a table of estimates that would be too large or too slow."""
        budget.hold(rows * self.width)
        budget.afford(rows * self.filter.row_cost)

    def chunks(self, pieces: Iterable[Readings]) -> Iterator[Readings]:
        """Regroup rows that come in order of time, without parting those of one instant."""
        held: list[Readings] = []
        count, size = 0, self.chunk_rows
        for piece in pieces:
            held.append(piece)
            count += len(piece)
            if count <= size:
                continue
            rows, start = join(held), 0
            instants = self.clock.instant(rows.times)
            while count - start > size:
                stop = int(instants.searchsorted(instants[start + size - 1], "right"))
                if stop == count:
                    break
                yield rows[start:stop]
                start = stop
            held, count = [rows[start:]], count - start
        if count:
            yield join(held)

    def in_order(self, rows: Readings) -> Readings:
        """Rows of one time go by their values, so that the order of arrival never matters."""
        if len(rows) < 2 or (rows.times[1:] > rows.times[:-1]).all():
            return rows
        return rows[np.lexsort(self.order_keys(rows))]

    def order_keys(self, rows: Readings) -> list[Floats | Ints]:
        present = tuple(name for name in reversed(self.layout.names) if name in rows.names)
        return [*rows.select(present).T, rows.times]

    def block(
        self,
        rows: Readings,
        step: int = 0,
        imagined: bool = False,
        band: float = 0.0,
        patience: float = math.inf,
    ) -> Block:
        layout = self.layout
        block = Block(
            self.clock.instant(rows.times),
            rows.select(layout.channels),
            self._no_stds if self._stds.isdisjoint(rows.names) else rows.select(self._all_stds),
            rows.select(layout.inputs),
            step or self.clock.grid,
            level=band,
            patience=patience,
        )
        return (
            block._replace(imagined=rows.tags >= 0) if imagined and rows.tags is not None else block
        )

    def replay(
        self,
        carry: Carry,
        pieces: Iterable[Readings],
        budget: Budget,
        record: bool = False,
        smoothed: bool = False,
        step: int = 0,
        imagined: bool = False,
        sift: Sift | None = None,
        band: float = 0.0,
    ) -> Replay:
        """Run rows that come in order of time, all later than the carry.

        `record` keeps the trace of tagged rows, or of those that `sift` picks from them. `imagined`
        says that no sensor sent the tagged rows. `step` overrides the length of a discrete step.
        `band` is the probability in the trace's bands, if those are wanted.
        """
        if smoothed and not self.spec.smooths:
            raise Invalid("This model's method has no smoother. Leave out ?smoothed=true.")
        checkpoints, kept = [], list[tuple[Readings, Trace]]()
        passed: list[tuple[Carry, Readings, Record]] = []
        rows, outliers = None, 0
        for chunk in self.chunks(pieces):
            if rows is not None:
                checkpoints.append(Checkpoint(rows.times.item(-1), carry.to_bytes()))
            # Imagined rows of one time follow one another as they were asked for.
            asked = imagined and chunk.tags is not None and (chunk.tags >= 0).all()
            rows = chunk if asked else self.in_order(chunk)
            block = self.block(rows, step, imagined, band, budget.left)
            budget.afford(self.filter.cost(block))
            level = Record.ROWS if record and rows.tags is not None else Record.OUTLIERS
            if smoothed and (passed or level):
                passed.append((carry, rows, level))
                level = Record.OUTLIERS
            try:
                carry, trace = self.filter.run(carry, block, level)
            except (RowError, OverdueError) as error:
                raise self.refusal(error, rows, budget) from None
            if rows.tags is not None and np.count_nonzero(trace.outlier):
                outliers += int(np.count_nonzero(trace.outlier & (rows.tags >= 0)))
            if level:
                kept += _tagged(rows, trace, sift)
        later = None
        for before, chunk, level in reversed(passed):
            budget.afford()
            budget.hold(len(chunk) * len(before.numbers))
            later, trace = self.filter.smooth(
                before, self.block(chunk, step, imagined), later, level
            )
            if level:
                kept += _tagged(chunk, trace, sift)
        return Replay(carry, tuple(checkpoints), len(rows or ()), outliers, kept)

    def refusal(self, error: RowError | OverdueError, rows: Readings, budget: Budget) -> Invalid:
        """Rows go by their number in the request, if they came with it."""
        if isinstance(error, OverdueError):
            return budget.overdue()
        there = self.clock.instant(rows.times) == error.time
        tags = np.empty(0, np.int64) if rows.tags is None else rows.tags[there]
        numbers = (np.sort(tags[tags >= 0]) + 1).tolist()
        # Numbered rows and short counts of seconds are no dates.
        time = date_text(error.time) if error.time > _OLDEST_DATE else seconds_text(error.time)
        if not numbers:
            advice = "Nothing was changed. That is among the stored readings, which can be deleted."
            return Invalid(f"At time {time}, {error.reason}. {advice}")
        place = f"row{'s' * (len(numbers) > 1)} {listed(numbers)}"
        message = f"At {place}, time {time}, {error.reason}. Nothing was changed."
        return BadRow(message, numbers, error.reason)


def _tagged(rows: Readings, trace: Trace, sift: Sift | None) -> list[tuple[Readings, Trace]]:
    if rows.tags is not None and not (tagged := rows.tags >= 0).all():
        rows, trace = rows[tagged], trace.at(tagged)
    if sift is None or not len(rows):
        return [(rows, trace)]
    wanted = sift(rows, trace)
    return [] if wanted is None else [(rows[wanted], trace.at(wanted))]


def _bytes_of(root: object) -> int:
    seen, pending, total = set(), [root], 0
    while pending:
        item = pending.pop()
        if id(item) not in seen and not isinstance(item, ModuleType):
            seen.add(id(item))
            total += sys.getsizeof(item)
            if not callable(item):
                pending += [item.base] if isinstance(item, np.ndarray) else gc.get_referents(item)
    return total


def _text(spec: Spec) -> str:
    return spec.model_dump_json(exclude_unset=True, exclude_none=True)


class Engines:
    """Sessions with the same model share one engine."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._built: weakref.WeakValueDictionary[str, Engine] = weakref.WeakValueDictionary()

    def requested(self, document: object) -> Engine:
        spec = parse_spec(document)
        spec.check(self._settings)
        return self.stored(_text(spec))

    def stored(self, text: str) -> Engine:
        """A stored model opens whatever the limits are now."""
        engine = self._built.get(text)
        if engine is None:
            engine = self._built[text] = Engine(parse_spec(orjson.loads(text)))
        return engine

    def of(self, session: Session) -> Engine:
        return self.stored(session.model).knowing(orjson.loads(session.learned or "null"))
