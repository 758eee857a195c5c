"""The presets: `level`, `trend` and `gps`."""

import math
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal, cast

import numpy as np
from pydantic import ConfigDict, Field

from estimators.arrays import Floats
from estimators.filters import gps, presets
from estimators.filters.linear_model import Labels
from estimators.filters.protocol import Block, Filter
from estimators.filters.seasons import Seasonal
from estimators.learning.series import summarise
from estimators.learning.template import Noise
from service.errors import Invalid, listed
from service.schemas import arrays
from service.schemas.gaussian import OUTLIERS, GaussianSpec, Outliers, Unit
from service.schemas.spec import Learned, Lesson, Names, Range, check_count, length_of
from service.schemas.values import Column, Columns, Duration, NoiseVector, Strict, must_be
from service.settings import Settings

LEVEL: dict[str, Any] = {"kind": "level", "channels": ["temp"]}
TREND: dict[str, Any] = {"kind": "trend", "channels": ["depth"], "time_unit": "1h"}
GPS: dict[str, Any] = {"kind": "gps"}

Fading = Literal["none"] | Duration
Damping = Annotated[
    Fading | dict[str, Fading], must_be('a duration or "none", or an object of those by name')
]
DAMPING = (
    "The duration over which the rate falls back to its long-run average, or `none`. Left out, it "
    "is learned along with the process noise."
)
Channels = Annotated[
    Columns | Annotated[dict[Column, Columns], Field(min_length=1)],
    must_be(
        'a list of column names, or lists by quantity such as {"temp": ["a", "b"]}. A name is 1 to '
        "200 printable characters, with no space at the ends"
    ),
]


class Season(Strict):
    """A pattern that repeats."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"period": "1d", "harmonics": 3}]})

    period: Duration = Field(description="How long one cycle takes.")
    harmonics: int = Field(
        3, strict=True, ge=1, le=1000, description="How many sine waves make its shape."
    )


class Preset(GaussianSpec):
    outliers: Outliers = Field("reject", description=OUTLIERS)

    def _dampings(self, given: Damping | None, names: list[str], process: Floats) -> list[float]:
        """Per time unit. Left out, it is learned if the process noise is."""
        by_name = given if isinstance(given, dict) else dict.fromkeys(names, given)
        arrays.check_names("damping", by_name, names)

        def rate(duration: Fading | None, variance: float) -> float:
            if duration is None:
                return math.nan if math.isnan(variance) else 0.0
            return 0.0 if duration == "none" else self.unit_length / length_of(duration)

        return [rate(by_name.get(name), q) for name, q in zip(names, process.tolist(), strict=True)]


class Signal(Preset):
    channels: Channels = Field(
        description="The columns that sensors fill, one for each quantity. Or, by quantity, a list "
        "of the sensors that measure it."
    )
    seasons: list[Season] = Field([], description="Patterns that repeat, such as day and night.")

    @property
    def order(self) -> int:
        return 1

    @property
    def fading(self) -> Damping | None:
        return "none"

    @property
    def quantities(self) -> dict[str, list[str]]:
        given = self.channels
        return given if isinstance(given, dict) else {name: [name] for name in given}

    def _shape(self) -> presets.Shape:
        # A week's seventh harmonic is a day's first, and two copies could not be told apart.
        cycles = {
            length_of(season.period) / harmonic
            for season in self.seasons
            for harmonic in range(1, season.harmonics + 1)
        }
        return presets.Shape(self.order, tuple(sorted(cycles, reverse=True)), self.unit_length)

    def names(self) -> Names:
        ends = ["", "_rate", "_acceleration"][: self.order] + ["_season"] * bool(self.seasons)
        sensors = self.quantities.values() if isinstance(self.channels, dict) else [self.channels]
        states = tuple(name + end for name in self.channels for end in ends)
        return Names(states, tuple(name for own in sensors for name in own))

    def check(self, settings: Settings) -> None:
        waves = 2 * sum(season.harmonics for season in self.seasons)
        check_count((self.order + waves) * len(self.channels), "states", settings)
        super().check(settings)

    def peers(self, channel: str) -> list[str]:
        own = next(sensors for sensors in self.quantities.values() if channel in sensors)
        return [name for name in own if name != channel]

    def ranges(self) -> dict[str, Range]:
        """A quantity's range is that of each of its sensors."""
        own = self.quantities
        shared = {name: span for key, span in self.range.items() for name in own.get(key, [key])}
        return shared | {key: span for key, span in self.range.items() if key not in own}

    def _process_noise(self) -> tuple[Floats, Floats]:
        """Between the quantities, and of each one's seasons. Only a name makes those drift."""
        names, std = list(self.quantities), self.process_std
        drifting = [f"{name}_season" for name in names] if self.seasons else []
        if isinstance(std, dict):
            cov = arrays.noise("process", std, self.process_cov, names + drifting)
            return cov[: len(names), : len(names)], cov.diagonal()[len(names) :]
        cov = arrays.noise("process", std, self.process_cov, names)
        return cov, cov.diagonal()[: len(drifting)] * 0

    def units(self, lags: bool = False) -> list[Unit]:
        shape, (cov, resolution) = self._shape()._replace(lags=lags), self.sensor_noise()
        process, seasons = self._process_noise()
        dampings = self._dampings(self.fading, list(self.quantities), process.diagonal())
        units, start = [], 0
        for k, (name, sensors) in enumerate(self.quantities.items()):
            own, start = slice(start, start + len(sensors)), start + len(sensors)
            variances = np.append(process[k, k], seasons[k : k + 1])
            given = Noise(variances, cov.diagonal()[own], resolution[own], dampings[k])
            template = partial(presets.quantity, shape, reads=(0,) * len(sensors))
            sources = (name, f"{name}_season")[: len(variances)]
            units.append(Unit(sources, tuple(sensors), template, given, self.order))
        return units

    def unheld(self) -> Filter:
        units, names = self.units(), self.names()
        lags = any(unit.given.damping > 0 for unit in units)
        # Quantities of one size are filtered apart, so the undamped get an idle state.
        units = self.units(lags) if lags and len(units) > 1 else units
        shape = self._shape()._replace(lags=lags)
        states = [shape.labels(unit.sources[0], unit.given.damping > 0) for unit in units]
        labels = Labels(tuple(name for own in states for name in own), names.channels)
        model = presets.side_by_side([unit.model() for unit in units], labels)
        if isinstance(self.process_cov, list):
            drives = [unit.template(unit.given.damping).directions[:1] for unit in units]
            model = presets.with_shared_noise(model, drives, self._process_noise()[0])
        if isinstance(self.measurement_cov, list):
            cov = self.sensor_noise()[0]
            np.fill_diagonal(cov, model.measurement_cov.diagonal())
            model = replace(model, measurement_cov=cov)
        wide = model.prior_cov.diagonal()[self.order :: shape.size]
        if self.prior is not None:
            model = presets.with_prior(model, *arrays.prior(self.prior, names.states))
        if not self.seasons:
            return self.linear_filter(model)
        owners = np.repeat(np.arange(len(units)), [len(unit.channels) for unit in units])
        return Seasonal(self.linear_filter(model), wide, owners)


class Level(Signal):
    """A quantity that wanders: a random walk for each channel, named as the channel."""

    model_config = ConfigDict(json_schema_extra={"examples": [LEVEL]})
    rehearsals = (LEVEL, LEVEL | {"hold": 1})

    kind: Literal["level"] = Field(description="The kind of model.")


class Trend(Signal):
    """A quantity with a rate that wanders: states `<channel>` and `<channel>_rate`."""

    model_config = ConfigDict(json_schema_extra={"examples": [TREND]})

    kind: Literal["trend"] = Field(description="The kind of model.")
    acceleration: bool = Field(
        False, strict=True, description="Add `<channel>_acceleration`, and let that wander."
    )
    damping: Damping | None = Field(None, description=DAMPING)

    @property
    def order(self) -> int:
        return 2 + self.acceleration

    @property
    def fading(self) -> Damping | None:
        return self.damping

    def document(self, units: list[Unit], noises: list[Noise]) -> Learned:
        learned = super().document(units, noises)
        if "damping" in learned and isinstance(self.damping, dict):
            learned["damping"] |= self.damping
        return learned


_FIX = ("lat", "lon")
# The two channels of a position or a velocity share one noise, which is learned under the first.
_LEADERS = {"lat": "lat", "lon": "lat", "speed": "speed", "course": "speed"}
_GPS_CHANNELS = (*_FIX, "accuracy", "speed", "course")


class Gps(Preset):
    """A position on Earth, in degrees, and its speed east and north. Noise is in metres."""

    model_config = ConfigDict(json_schema_extra={"examples": [GPS]})
    may_rest = True

    kind: Literal["gps"] = Field(description="The kind of model.")
    channels: list[Literal["lat", "lon", "accuracy", "speed", "course"]] = Field(
        list(_GPS_CHANNELS),  # type: ignore[arg-type]
        description="The columns to use. `accuracy` is in metres, `speed` in m/s, and `course` in "
        'degrees from north. `["lat", "lon"]` uses positions alone.',
    )
    damping: Damping | None = Field(None, description=DAMPING)

    @property
    def optional(self) -> tuple[str, ...]:
        return "speed", "course"

    def names(self) -> Names:
        moving = ("speed", "course") * ("speed" in self.channels)
        if not {*_FIX, *moving} <= set(self.channels) or ("course" in self.channels) > bool(moving):
            raise Invalid("channels needs lat and lon, and has both speed and course or neither.")
        inputs = ("accuracy",) * ("accuracy" in self.channels)
        return Names((*_FIX, "east_speed", "north_speed"), _FIX + moving, inputs, ("position_std",))

    def ranges(self) -> dict[str, Range]:
        return {"lat": (-90.0, 90.0), "lon": (-360.0, 360.0), **self.range}

    def _sizes(self, key: str, given: NoiseVector | None, names: tuple[str, ...]) -> Floats:
        """Of the position, and of the speed if that is among the names."""
        found = arrays.sizes(key, "learn" if given is None else given, names)
        if found[0] < found[1] or found[0] > found[1]:
            raise Invalid(f"In {key}, lat and lon are one distance in metres, so must be equal.")
        return np.append(np.fmax(found[0], found[1]), found[2:3])

    def units(self) -> list[Unit]:
        if self.process_cov is not None or self.measurement_cov is not None:
            raise Invalid("gps takes its noise as process_std and measurement_std, in metres.")
        process = self._sizes("process_std", self.process_std, _FIX) ** 2
        sensors = self._sizes("measurement_std", self.measurement_std, self.names().channels) ** 2
        damping = max(self._dampings(self.damping, list(_FIX), process.repeat(2)))
        steps = np.nan_to_num(self.sensor_noise()[1])
        steps = np.array([steps[:2].max() * gps.DEGREE, steps[2:3].sum()])
        given = Noise(process, np.append(sensors, 1.0)[:2], steps, damping)
        return [Unit(_FIX[:1], ("lat", "speed"), partial(gps.axis, self.unit_length), given, 2)]

    def learners(self) -> frozenset[str]:
        return frozenset(self.names().channels if super().learners() else ())

    def learn(self, lesson: Lesson) -> tuple[Learned, frozenset[str]]:
        # Steps show in degrees, and no longer along the axes that the noise is learned on.
        steps: Learned = {}
        if self.resolution is None and math.isnan(self.units()[0].given.sensors[0]):
            columns = (column[~np.isnan(column)] for column in lesson.block.values.T[:2])
            found = [summarise(column, math.nan).resolution for column in columns]
            if step := min(filter(None, found), default=0.0):
                steps = {"resolution": dict.fromkeys(_FIX, step)}
        learned, taught = GaussianSpec.learn(cast(Gps, self.knowing(steps)), lesson)
        learned = learned | steps if taught else learned
        return learned, frozenset(c for c in self.names().channels if _LEADERS[c] in taught)

    def records(self, block: Block, unit: Unit) -> Block:
        return gps.along_axes(gps.padded(block), gps.NO_FIX)[0]

    def document(self, units: list[Unit], noises: list[Noise]) -> Learned:
        learned = super().document(units, noises)
        for values in learned.values():
            values |= {"lon": values["lat"]} if "lat" in values else {}
            if "speed" not in self.channels:
                values.pop("speed", None)
        return learned

    def unheld(self) -> Filter:
        (unit,), names = self.units(), self.names()
        shape = presets.Shape(2, (), self.unit_length, unit.given.damping > 0)
        states = tuple(name for axis in "xyz" for name in shape.labels(f"Earth {axis}", True))
        channels = tuple(f"Earth {axis} {what}" for axis in "xyz" for what in unit.channels)
        model = presets.side_by_side([unit.model()] * 3, Labels(states, channels))
        if self.prior is not None:
            mean, cov = arrays.prior(self.prior, names.states)
            if self.prior.cov is not None or math.isnan(mean[:2].sum()) or abs(mean[0]) > 90:
                raise Invalid(f"A gps prior has a mean for {listed(_FIX)}, and a std in metres.")
            model = presets.with_prior(model, *gps.prior(mean, cov.diagonal()))
        return gps.Gps(self.linear_filter(model), len(names.channels))
