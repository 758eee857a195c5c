"""The one driver: runs any filter over readings, for sessions and for `/v1/filter` alike."""

import weakref
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import orjson

from estimators.filters.protocol import Block, Carry, DivergedError, Record, Trace
from service.errors import Invalid
from service.readings import ID, Layout, Readings, join
from service.schemas.models import Spec, parse_spec
from service.schemas.values import check_distinct
from service.sessions.budget import Budget
from service.sessions.clock import Clock
from service.sessions.columns import forecast_headings, history_headings
from service.settings import Settings
from service.store.records import Checkpoint
from service.tables.times import date_text, seconds_text

# A late row replays about one chunk, so chunks are sized by cost, in seconds. The least keeps a
# large model's checkpoints from outweighing its readings by too much.
_CHUNK_COST, _CHUNK_LEAST, _CHUNK_MOST = 0.005, 256, 2048


class Replay(NamedTuple):
    carry: Carry
    checkpoints: tuple[Checkpoint, ...]  # between chunks
    open_rows: int  # after the last of them
    outliers: int  # among the tagged rows
    kept: list[tuple[Readings, Trace]]  # the tagged rows, if they were recorded


class Engine:
    """A model, built."""

    def __init__(self, spec: Spec) -> None:
        self.spec, self.text = spec, _text(spec)
        self.names = states, channels, inputs = spec.names()
        self.layout = Layout(channels, tuple(f"{name}_std" for name in channels), inputs)
        advice = "Rename the state, channel or input."
        for headings in (history_headings(self.names), forecast_headings(self.names)):
            check_distinct(headings, advice)
        check_distinct(("t", ID, *self.layout.names), advice)
        self.filter = spec.build()
        self.clock = Clock(spec.discrete, spec.step_length, spec.unit_length)
        self.chunk_rows = int(
            np.clip(_CHUNK_COST / self.filter.row_cost, _CHUNK_LEAST, _CHUNK_MOST)
        )
        self.width = 2 * len(states) + 4 * len(channels) + 2
        self._no_stds = np.empty((0, len(channels)))
        self._stds = frozenset(self.layout.stds)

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
        present = tuple(name for name in reversed(self.layout.names) if name in rows.names)
        return rows[np.lexsort([*rows.select(present).T, rows.times])]

    def _block(self, rows: Readings, step: int) -> Block:
        layout = self.layout
        return Block(
            self.clock.instant(rows.times),
            rows.select(layout.channels),
            self._no_stds if self._stds.isdisjoint(rows.names) else rows.select(layout.stds),
            rows.select(layout.inputs),
            step or self.clock.grid,
        )

    def replay(
        self,
        carry: Carry,
        pieces: Iterable[Readings],
        budget: Budget,
        record: bool = False,
        smoothed: bool = False,
        step: int = 0,
    ) -> Replay:
        """Run rows that come in order of time, all later than the carry.

        `record` keeps the trace of tagged rows. `step` overrides the length of a discrete step.
        """
        checkpoints, kept = [], []
        passed: list[tuple[Carry, Readings, Record]] = []
        rows, outliers = None, 0
        for chunk in self.chunks(pieces):
            if rows is not None:
                checkpoints.append(Checkpoint(rows.times.item(-1), carry.to_bytes()))
            rows = self.in_order(chunk)
            block = self._block(rows, step)
            budget.afford(self.filter.cost(block))
            level = Record.ROWS if record and rows.tags is not None else Record.OUTLIERS
            if smoothed and (passed or level):
                passed.append((carry, rows, level))
                level = Record.OUTLIERS
            try:
                carry, trace = self.filter.run(carry, block, level)
            except DivergedError as error:
                raise _diverged(rows.times.item(error.row)) from None
            if rows.tags is not None and np.count_nonzero(trace.outlier):
                outliers += int(np.count_nonzero(trace.outlier & (rows.tags >= 0)))
            if level:
                kept.append(_tagged(rows, trace))
        later = None
        for before, chunk, level in reversed(passed):
            budget.afford()
            budget.hold(len(chunk) * len(before.numbers))
            later, trace = self.filter.smooth(before, self._block(chunk, step), later, level)
            if level:
                kept.append(_tagged(chunk, trace))
        return Replay(carry, tuple(checkpoints), len(rows or ()), outliers, kept)


def _tagged(rows: Readings, trace: Trace) -> tuple[Readings, Trace]:
    if rows.tags is None or (wanted := rows.tags >= 0).all():
        return rows, trace
    return rows[wanted], Trace._make(part[wanted] if len(part) else part for part in trace)


def _diverged(time: int) -> Invalid:
    return Invalid(
        f"At time {seconds_text(time)} ({date_text(time)}), the estimate grows past what a number "
        "can hold. Nothing was changed. Look for a reading or an accuracy near there that is far "
        "out of scale with the model."
    )


def _text(spec: Spec) -> str:
    return spec.model_dump_json(exclude_unset=True, exclude_none=True)


class Engines:
    """Sessions with the same model share one engine."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._built: weakref.WeakValueDictionary[str, Engine] = weakref.WeakValueDictionary()

    def requested(self, document: object) -> Engine:
        spec = parse_spec(document)
        for what, names in spec.names()._asdict().items():
            if len(names) > self._settings.max_states:
                beyond = self._settings.beyond("max_states")
                raise Invalid(f"The model has {len(names):,} {what}, {beyond}.")
        return self.stored(_text(spec))

    def stored(self, text: str) -> Engine:
        """A stored model opens whatever the limits are now."""
        engine = self._built.get(text)
        if engine is None:
            engine = self._built[text] = Engine(parse_spec(orjson.loads(text)))
        return engine
