"""What a session held: its readings, history and earlier states, recomputed from the log."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from estimators.arrays import Floats, Ints
from estimators.filters.protocol import TIME, Carry
from service.errors import Invalid
from service.readings import ARRIVED, EARLIEST, ID, LATEST, SECOND, Readings, join
from service.schemas.queries import HistoryQuery, SessionHistoryQuery
from service.sessions import future, legs
from service.sessions.budget import Budget
from service.sessions.clock import Clock, series
from service.sessions.columns import Run
from service.sessions.engine import Replay
from service.sessions.snapshot import Source
from service.sessions.thinning import Sieve
from service.store.view import View
from service.tables.output import frame_of
from service.tables.table import Table, named_columns
from service.tables.times import time_series, time_text

_PAGE_CELLS = 2_000_000
_CHUNKS_APART = 3


class Window(NamedTuple):
    """A span of time, inclusive, and the rows in a page of it. None asks for it whole."""

    first: int = EARLIEST
    last: int = LATEST
    limit: int | None = None


_ALL = Window()


class Page(NamedTuple):
    frame: pl.DataFrame
    next: int | None  # where the next page starts
    total: int | None = None  # the rows before thinning, if that was asked for


def _scan(
    source: Source, window: Window, view: View, budget: Budget, instants: bool
) -> tuple[int, int | None]:
    """How many rows the page has, and where the next starts. Rows of one time stay together."""
    if window == _ALL and source.session.folded is None:
        return source.session.count, None
    clock, count, edge = source.engine.clock, 0, None
    for piece in view.readings(source.session.id, window.first, window.last):
        times = clock.instant(piece.times) if instants else piece.times
        if edge is None and window.limit is not None and count + len(times) >= window.limit:
            edge = times[window.limit - count - 1]
        inside = len(times) if edge is None else int(times.searchsorted(edge, "right"))
        count += inside
        budget.afford()
        if inside < len(times):
            return count, piece.times.item(inside)
    return count, None


def newest_span(source: Source, view: View, rows: int, within: Window = _ALL) -> Window:
    clock = source.engine.clock
    for piece in view.readings(source.session.id, *clock.rounding_into(*within[:2]), backward=True):
        if len(piece) >= rows:
            return within._replace(first=clock.instant(piece.times.item(-rows)))
        rows -= len(piece)
    return within


def capped(window: Window, width: int) -> Window:
    """A page of a wide table has fewer rows."""
    return window._replace(limit=window.limit and min(window.limit, _PAGE_CELLS // width))


def measurements(source: Source, window: Window, view: View, budget: Budget) -> Page:
    layout = source.engine.layout
    required = layout.channels + layout.inputs
    count, following = _scan(source, capped(window, len(required)), view, budget, False)
    budget.hold(count * (len(required) + 1))
    last = window.last if following is None else following - 1
    rows = source.engine.in_order(join(list(view.readings(source.session.id, window.first, last))))
    # Columns of an earlier model are kept, and shown.
    names = tuple(name for name in dict.fromkeys(required + rows.names) if name != ARRIVED)
    columns: dict[str, pl.Series | Floats] = {"t": time_series(rows.times, source.dates)}
    columns |= dict(zip(names, rows.select(names).T, strict=True))
    if rows.ids is not None:
        columns[ID] = pl.Series(rows.ids.tolist(), dtype=pl.String)
    return Page(frame_of(columns), following)


def carry_at(source: Source, time: int, view: View, budget: Budget) -> Carry:
    resume, carry = source.rewind(view, time)
    if source.engine.clock.instant(time) < carry.marks.item(TIME):
        raise Invalid(
            f"The readings up to {time_text(carry.marks.item(TIME), source.dates)} were folded "
            "into the state, as the model's retain asks. Give a time from then on."
        )
    pieces = view.readings(source.session.id, resume, source.engine.clock.latest(time))
    return future.carry_at(source, source.engine.replay(carry, pieces, budget).carry, time, budget)


def history(
    source: Source, window: Window, query: SessionHistoryQuery, view: View, budget: Budget
) -> Page:
    if query.last is not None:
        window = newest_span(source, view, query.last, window)
    replay, following = retrace(source, window, query, view, budget)
    page = Page(history_frame(source.run(replay), query), following)
    if query.max_points is None:
        return page
    # Rows are tagged from zero, and thinning keeps the last.
    tags = [rows.tags.max() for rows, _ in replay.kept if rows.tags is not None and len(rows)]
    return page._replace(total=int(max(tags, default=-1)) + 1)


def history_frame(run: Run, query: HistoryQuery) -> pl.DataFrame:
    return run.history() if query.every is None else run.grid()


def retrace(
    source: Source, window: Window, query: HistoryQuery, view: View, budget: Budget
) -> tuple[Replay, int | None]:
    """A page of either history, and where the next starts. One that is thinned is whole."""
    if query.max_points is not None:
        window = window._replace(limit=None)
    if query.every is None:
        return recall(source, window, query, view, budget)
    return _grid(source, window, query, view, budget)


def history_size(
    source: Source, window: Window, query: HistoryQuery, view: View, budget: Budget
) -> int:
    """The rows of all its pages, before any thinning."""
    clock, whole = source.engine.clock, window._replace(limit=None)
    if query.every is None:
        return _scan(source, Window(*clock.rounding_into(*whole[:2])), view, budget, True)[0]
    gap = clock.length("every", query.every)
    if clock.counts_rows:
        return len(_nth_times(source, whole, gap // SECOND, view))
    return grid_span(clock, view.extent(source.session.id), whole, gap)[1]


def recall(
    source: Source, window: Window, query: HistoryQuery, view: View, budget: Budget
) -> tuple[Replay, int | None]:
    """A page's rows, thinned if that is asked for, and where the next page starts."""
    engine, key, most, smoothed = source.engine, source.session.id, query.max_points, query.smoothed
    first, last = engine.clock.rounding_into(window.first, window.last)
    page = capped(Window(first, last, window.limit), engine.width)
    count, following = _scan(source, page, view, budget, True)
    budget.hold(min(count, most or count) * engine.width)
    last = last if following is None else following - 1
    sieve = Sieve.of(engine.names, count, most, query.extremes == "all")
    run = partial(
        engine.replay, budget=budget, record=True, smoothed=smoothed, sift=sieve and sieve.pick
    )

    def wanted() -> Iterator[Readings]:
        number = 0
        for piece in view.readings(key, first, last):
            piece = engine.in_order(piece)
            yield piece.tagged(np.arange(number, number + len(piece)))
            number += len(piece)

    # With no checkpoints, as after a full disk, every leg would start from the first row.
    if count > legs.LEG_ROWS and not smoothed and view.checkpoint_before(key, last):
        route = legs.throughout(wanted())
        if sieve and not sieve.estimates:
            route = legs.reaching(wanted(), sieve.picks(wanted()))
        replay = legs.replayed(source, route, view, run)
    else:
        resume, carry = source.rewind(view, first)
        later = view.readings(key, last + 1, LATEST) if smoothed else ()
        pieces = chain(view.readings(key, resume, first - 1), wanted(), later)
        replay = run(carry, pieces if count else [])
    return sieve.finish(replay) if sieve else replay, following and engine.clock.instant(following)


def _grid(
    source: Source, window: Window, query: HistoryQuery, view: View, budget: Budget
) -> tuple[Replay, int | None]:
    """States at regular times: the history of rows with nothing measured, put among the rest."""
    engine, clock = source.engine, source.engine.clock
    if query.extremes != "all":
        raise Invalid("A grid has no readings to take extremes from. Leave out ?extremes=.")
    window, gap = capped(window, engine.width), clock.length("every", query.every)
    if clock.counts_rows:
        times = _nth_times(source, window, gap // SECOND, view)
    else:
        times = _regular_times(source, window, gap, view, budget)
    following = None
    if window.limit is not None and len(times) > window.limit:
        times, following = times[: window.limit], times.item(window.limit)
    engine.check_table(len(times), budget)
    sieve = Sieve.of(engine.names, len(times), query.max_points)
    run = partial(
        engine.replay,
        budget=budget,
        record=True,
        smoothed=query.smoothed,
        imagined=True,
        sift=sieve and sieve.pick,
    )
    # A grid row goes last in its instant, after every reading that rounds to it.
    points, key = Readings.unmeasured(times + clock.latest(0)).tagged(), source.session.id
    if not len(times):
        replay = run(engine.filter.start(), [])
    elif not query.smoothed and _far_apart(source, times, view):
        each = enumerate(points.times.tolist())
        route = ([*view.readings(key, time, time), points[k : k + 1]] for k, time in each)
        replay = legs.replayed(source, route, view, run)
    else:
        resume, carry = source.rewind(view, times.item(0))
        last = LATEST if query.smoothed else points.times.item(-1)
        replay = run(carry, _interleaved(view.readings(key, resume, last), points))
    return sieve.finish(replay) if sieve else replay, following


def _far_apart(source: Source, times: Ints, view: View) -> bool:
    """Whether so many rows lie between them that each is sooner reached from a checkpoint."""
    key, between = source.session.id, _CHUNKS_APART * source.engine.chunk_rows
    if source.session.count < between * (len(times) - 1) or not (extent := view.extent(key)):
        return False
    share = (min(times.item(-1), extent[1]) - times.item(0)) / max(extent[1] - extent[0], 1)
    far = share * source.session.count > between * (len(times) - 1)
    return far and view.checkpoint_before(key, times.item(-1)) is not None


def grid_span(
    clock: Clock, extent: tuple[int, int] | None, window: Window, gap: int
) -> tuple[int, int]:
    """A grid's first time, and its count. There is no state before the first row."""
    if extent is None:
        return 0, 0
    oldest, newest = map(clock.instant, extent)
    start = oldest if window.first == EARLIEST else clock.instant(window.first)
    start += max(0, -((start - oldest) // gap)) * gap
    end = newest if window.last == LATEST else clock.instant(window.last)
    return start, max(0, (end - start) // gap + 1)


def _regular_times(source: Source, window: Window, gap: int, view: View, budget: Budget) -> Ints:
    """One more than a page, from the window's start."""
    start, count = grid_span(source.engine.clock, view.extent(source.session.id), window, gap)
    budget.generate(count)
    if count == 0:
        return np.empty(0, np.int64)
    return series(start, gap, count if window.limit is None else min(count, window.limit + 1))


def _nth_times(source: Source, window: Window, n: int, view: View) -> Ints:
    found, seen = [np.empty(0, np.int64)], 0
    for piece in view.readings(source.session.id, window.first, window.last):
        distinct = piece.times[np.r_[True, piece.times[1:] != piece.times[:-1]]]
        found.append(distinct[-seen % n :: n])
        seen += len(distinct)
        if window.limit is not None and seen > window.limit * n:
            break
    return np.concatenate(found)


def _interleaved(pieces: Iterable[Readings], points: Readings) -> Iterator[Readings]:
    for piece in pieces:
        due = int(points.times.searchsorted(piece.times[-1], "right"))
        yield join([piece, points[:due]]).by_time() if due else piece
        points = points[due:]
    yield points


def session_table(source: Source, view: View, budget: Budget) -> Table:
    frame = measurements(source, Window(), view, budget).frame
    return Table(named_columns(frame.columns, frame.get_columns()), frame.height)
