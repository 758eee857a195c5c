"""The tables that describe a run: history rows, grid rows and forecast rows."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import polars as pl

from estimators.arrays import Flags, Floats, Ints
from estimators.filters.protocol import Trace
from service.readings import Readings, join
from service.schemas.spec import LIKELIEST, Names
from service.sessions.clock import Clock
from service.tables.output import frame_of
from service.tables.times import time_series

_STATE = ("", "_std")
_INTERVAL = ("_interval_low", "_interval_high")
_HISTORY = ("_measured", "_expected", "_expected_std", "_z")
_FORECAST = ("_expected", "_expected_std", "_low", "_high")


def _headings(names: tuple[str, ...], ends: tuple[str, ...]) -> list[str]:
    return [name + end for name in names for end in ends]


def grid_headings(names: Names) -> list[str]:
    states = names.headings or names.states
    return ["t", *_headings(states, _STATE), *names.extras * (not names.extras_ahead_only)]


def history_headings(names: Names) -> list[str]:
    return [*grid_headings(names), *_headings(names.channels, _HISTORY), "outlier"]


def forecast_headings(names: Names) -> list[str]:
    return [
        *grid_headings(names),
        *_headings(names.channels, _FORECAST),
        *names.extras * names.extras_ahead_only,
        *_headings(names.states * names.intervals, _INTERVAL),
    ]


def decision_headings(names: Names) -> list[str]:
    return _headings(names.channels, ("_decision",))


def _side_by_side(*matrices: Floats) -> list[Floats]:
    return [matrix[:, place] for place in range(matrices[0].shape[1]) for matrix in matrices]


def z_scores(measured: Floats, expected: Floats, expected_std: Floats) -> Floats:
    return (measured - expected) / np.where(expected_std > 0, expected_std, np.nan)


class Run(NamedTuple):
    """The tagged rows of a replay, in the order of their tags."""

    names: Names
    times: pl.Series
    measured: Floats
    outlier: Flags
    mean: Floats
    std: Floats
    expected: Floats
    expected_std: Floats
    extra: Floats
    bands: Floats

    @staticmethod
    def of(
        kept: list[tuple[Readings, Trace]],
        names: Names,
        clock: Clock,
        dates: bool,
        owners: Ints | None = None,
    ) -> Run:
        """Of several replays, one after another, if `owners` numbers each row's."""
        rows = join([rows for rows, _ in kept])
        order: Ints | slice = slice(None)
        if (tags := rows.tags) is not None:
            tags = tags if owners is None else tags + owners * (tags.max(initial=0) + 1)
            if (tags[1:] < tags[:-1]).any():
                order = np.argsort(tags, kind="stable")

        def joined(field: str, *shape: int) -> Floats:
            parts = [part for _, trace in kept if len(part := getattr(trace, field))]
            if not parts:
                return np.empty((0, *shape))
            return np.asarray(parts[0] if len(parts) == 1 else np.concatenate(parts))[order]

        n, m = len(names.states), len(names.channels)
        return Run(
            names,
            time_series(clock.instant(rows.times[order]), dates),
            rows.select(names.channels)[order],
            np.concatenate([np.empty(0, np.bool_), *(trace.outlier for _, trace in kept)])[order],
            joined("mean", n),
            joined("std", n),
            joined("expected", m),
            joined("expected_std", m),
            joined("extra", len(names.extras)),
            joined("bands", n + m, 2),
        )

    @staticmethod
    def of_states(names: Names, times: pl.Series, mean: Floats, std: Floats, extra: Floats) -> Run:
        """With only what `grid` shows."""
        none = np.empty((0, 0))
        return Run(names, times, none, np.empty(0, np.bool_), mean, std, none, none, extra, none)

    def _frame(self, headings: list[str], *others: Floats | Flags) -> pl.DataFrame:
        extra = () if self.names.extras_ahead_only else self.extra.T
        columns = [self.times, *_side_by_side(self.mean, self.std), *extra, *others]
        named = dict(zip(headings, columns, strict=True))
        if self.names.classes and LIKELIEST in self.names.extras:
            places = pl.Series(self.extra[:, self.names.extras.index(LIKELIEST)], nan_to_null=True)
            named[LIKELIEST] = pl.Series(self.names.classes).gather(places.cast(pl.UInt32))
        return frame_of(named)

    def grid(self) -> pl.DataFrame:
        return self._frame(grid_headings(self.names))

    def history(self) -> pl.DataFrame:
        z = z_scores(self.measured, self.expected, self.expected_std)
        channels = _side_by_side(self.measured, self.expected, self.expected_std, z)
        return self._frame(history_headings(self.names), *channels, self.outlier)

    def _ends(self, level: float) -> tuple[Floats, Floats]:
        """By row, then by state and after those by channel. Any bands are at this level."""
        if len(self.bands):
            return self.bands[..., 0], self.bands[..., 1]
        centre = np.hstack((self.mean, self.expected))
        reach = -NormalDist().inv_cdf((1 - level) / 2) * np.hstack((self.std, self.expected_std))
        return centre - reach, centre + reach

    def decisions(self, level: float, end: int) -> pl.DataFrame:
        """One end of each channel's band: 0 for the low, and 1 for the high."""
        columns = self._ends(level)[end][:, len(self.names.states) :].T
        return frame_of(dict(zip(decision_headings(self.names), columns, strict=True)))

    def forecast(self, level: float) -> pl.DataFrame:
        n, (low, high) = len(self.names.states), self._ends(level)
        channels = _side_by_side(self.expected, self.expected_std, low[:, n:], high[:, n:])
        extra = self.extra.T if self.names.extras_ahead_only else ()
        intervals = _side_by_side(low[:, :n], high[:, :n]) * self.names.intervals
        return self._frame(forecast_headings(self.names), *channels, *extra, *intervals)
