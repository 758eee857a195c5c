"""The picture of a filter's run: a panel for each quantity, or for each group."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from estimators.arrays import Floats
from estimators.filters.protocol import Trace
from service.cli.pictures import Picture
from service.cli.pictures.panels import (
    ESTIMATE,
    MOST_PANELS,
    OUTLIER,
    REACH,
    READING,
    band,
    dots,
    finish,
    grid,
    label,
)
from service.readings import Readings
from service.schemas.spec import Names, class_columns
from service.sessions.batch import Filtered
from service.sessions.engine import Engine
from service.sessions.thinning import Sieve

_OTHER_SENSORS = "#e69f00", "#009e73", "#cc79a7"


class _Rows(NamedTuple):
    """One group's, in order of time."""

    frame: pl.DataFrame
    flagged: pl.DataFrame  # its outliers, before thinning
    dense: bool  # so that dots would show only the extremes that thinning keeps


Panel = Callable[[Axes, _Rows], None]


def _matrix(frame: pl.DataFrame, names: tuple[str, ...]) -> Floats:
    return np.array([frame[name].to_numpy() for name in names]).reshape(len(names), len(frame)).T


def _times(frame: pl.DataFrame) -> Any:
    return (times if (times := frame["t"]).dtype == pl.Datetime else times.cast(float)).to_numpy()


def _thinned(frame: pl.DataFrame, names: Names, dense: bool) -> _Rows:
    frame = frame if frame["t"].is_sorted() else frame.sort("t", maintain_order=True)
    flagged = frame.filter(frame["outlier"])
    flagged = flagged.gather_every(1 + len(flagged) // Picture.POINTS)
    if (sieve := Sieve.of(names, len(frame), Picture.POINTS)) is None:
        return _Rows(frame, flagged, dense)
    measured = _matrix(frame, tuple(f"{name}_measured" for name in names.channels))
    none, mean = np.empty((0, 0)), _matrix(frame, names.headings or names.states)
    shares = _matrix(frame, class_columns(names.classes))
    trace = Trace(frame["outlier"].to_numpy(), mean, none, none, none, none, shares)
    rows = Readings(np.arange(len(frame)), names.channels, measured)
    return _Rows(frame.filter(sieve.pick(rows, trace)), flagged, True)


def _series(engine: Engine, state: str, channels: list[str], axes: Axes, rows: _Rows) -> None:
    """A state with its sensors' readings; or with no state, what was expected of a channel."""
    frame, flagged = rows.frame, rows.flagged
    times, colors = _times(frame), (READING, *_OTHER_SENSORS) * len(channels)
    for channel, color in zip(channels, colors, strict=False):
        values = frame[f"{channel}_measured"].to_numpy()
        name = "readings" if len(channels) == 1 else f"readings of {label(channel)}"
        if rows.dense:
            there = ~np.isnan(values)
            axes.plot(times[there], values[there], color=color, alpha=0.6, lw=0.5, label=name)
        else:
            dots(axes, times, values, name, color)
        if len(own := flagged.filter(_blamed(engine, flagged, channel))):
            _outliers(axes, _times(own), own[f"{channel}_measured"])
    column = state or f"{channels[0]}_expected"
    mean, reach = frame[column].to_numpy(), REACH * frame[f"{column}_std"].to_numpy()
    axes.plot(times, mean, color=ESTIMATE, label="estimate", zorder=3)
    if not channels and (known := np.isfinite(mean + reach)).any():
        # The first guesses at a rate are wild, and would flatten the rest.
        settled = mean[reach <= 10 * np.median(reach[known])]
        axes.dataLim.intervaly = np.nanmin(settled), np.nanmax(settled)
    # A state that is not normal has no interval in its history.
    name = "± 2 std" if engine.names.intervals or engine.names.classes else "95% band"
    band(axes, times, mean - reach, mean + reach, name)
    axes.set_ylabel(label(state or f"{channels[0]} (expected)"))


def _blamed(engine: Engine, flagged: pl.DataFrame, channel: str) -> Any:
    """A flag is a whole row's. It goes to the channels that were far off, if any was."""
    names = engine.names.channels
    far = abs(_matrix(flagged, tuple(f"{name}_z" for name in names))) > engine.spec.outlier_z
    return far[:, names.index(channel)] | ~far.any(axis=1)


def _outliers(axes: Axes, x: Any, y: Any) -> None:
    axes.plot(x, y, "x", color=OUTLIER, markersize=5, label="outliers", zorder=4)


def _probabilities(classes: tuple[str, ...], axes: Axes, rows: _Rows) -> None:
    shares = _matrix(rows.frame, columns := class_columns(classes))
    labels = [label(name) for name in columns]
    axes.stackplot(_times(rows.frame), shares.T, labels=labels, step="post", alpha=0.75, lw=0)
    axes.set(ylim=(0, 1), ylabel="probability")


def _track(axes: Axes, rows: _Rows) -> None:
    lat, lon = (rows.frame[name].drop_nulls().to_numpy() for name in ("lat", "lon"))
    # A track across the date line stays in one piece.
    west = (lon[0] if len(lon) else 0) - 180

    def points(frame: pl.DataFrame, end: str) -> tuple[Floats, Floats]:
        return (frame[f"lon{end}"].to_numpy() - west) % 360 + west, frame[f"lat{end}"].to_numpy()

    dots(axes, *points(rows.frame, "_measured"))
    axes.plot(*points(rows.frame, ""), color=ESTIMATE, label="estimate")
    if len(lat):
        axes.set_aspect(1 / max(math.cos(math.radians(np.median(lat))), 0.01), "datalim")
    if len(rows.flagged):
        _outliers(axes, *points(rows.flagged, "_measured"))
    axes.set(xlabel="lon", ylabel="lat")
    axes.locator_params(nbins=5)


def _panels(engine: Engine) -> tuple[list[Panel], list[Panel]]:
    """Those of the readings and classes, and those of the states that no sensor reads as such."""
    names, series = engine.names, partial(partial, _series, engine)
    states = names.headings or names.states
    if engine.spec.kind == "gps":
        return [_track], [series(state, []) for state in states[2:]]
    labels = {channel for choice in names.choices for channel in choice.channels}
    sensors: dict[str, list[str]] = getattr(engine.spec, "quantities", None) or {
        name: [name] for name in names.channels if name not in labels
    }
    first: list[Panel] = [series(name * (name in states), own) for name, own in sensors.items()]
    first += [partial(_probabilities, names.classes)] * bool(names.classes)
    rest: list[Panel] = [series(state, []) for state in states if state not in sensors]
    return (first, rest) if first else (rest, [])


def draw(figure: Figure, engine: Engine, found: Filtered, keys: list[str], thinned: bool) -> None:
    assert found.frame is not None
    first, rest = _panels(engine)
    wanted = first if len(keys) > 1 else first + rest
    panels = wanted[:MOST_PANELS]
    shown = keys[: MOST_PANELS // len(panels)] or [""]
    count = len(shown) * len(panels)
    columns = 1 if len(shown) == 1 or count < 4 else len(panels) if 1 < len(panels) < 5 else 2
    columns = min(count, 3) if len(panels) == 1 and (count > 8 or _track in panels) else columns
    if _track in panels and len(shown) == 1:
        figure.set_size_inches(12, 5.5)
        cells = list(figure.subplot_mosaic([["a", "b"], ["a", "c"]]).values())
    else:
        cells = grid(figure, count, columns, 3 if _track in panels else 2.3, len(shown) == 1)
    for place, key in enumerate(shown):
        own = found.frame if len(keys) < 2 else found.frame.filter(found.owners == place)
        rows = _thinned(own, engine.names, thinned and len(own) > Picture.POINTS // 8)
        for number, panel in enumerate(panels):
            panel(axes := cells[place * len(panels) + number], rows)
            if key and (columns > 1 or number == 0):
                axes.set_title(label(key), loc="left", fontsize="medium")
    outliers = found.summary["outliers"]
    title = f"{engine.spec.kind}, with {outliers:,} outlier{'s' * (outliers != 1)}"
    title += f" in {len(keys):,} groups" * (len(keys) > 1)
    title += f"; the first {len(shown)} groups" * (len(shown) < len(keys))
    title += f"; the first {len(panels)} of {len(wanted)} panels" * (len(panels) < len(wanted))
    finish(figure, title)
