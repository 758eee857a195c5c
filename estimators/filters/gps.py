"""Positions on Earth, filtered in metres along three axes through its centre.

There the motion is linear and has no seam or pole. Each axis is a `trend` with the same noise.
A fix gives three coordinates, but has two degrees of freedom.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from estimators.arrays import Floats
from estimators.decisions.distributions import Normal, Part, Warped
from estimators.filters.adapter import Adapter, Prepared
from estimators.filters.presets import Shape, quantity
from estimators.filters.protocol import Block, Carry, Draw, Estimate, Filter, Health, Trace
from estimators.learning.template import Template
from estimators.quantiles import tails

# WGS 84: the equator's radius in metres, and the eccentricity squared.
RADIUS, ECCENTRICITY = 6378137.0, 6.69437999014e-3
DEGREE = RADIUS * np.pi / 180
LAT, LON, SPEED, COURSE = range(4)
# A logger that is faster than its receiver writes each fix many times. One that has not changed
# for this long, in nanoseconds, is a receiver standing still.
_STALE = 1.5e9
# The notes are the last position, and when it first came.
NO_FIX = np.full(3, np.nan)
# Degrees are as good as straight while the error is under this share of the way to Earth's axis.
_FLAT = 1e-3
# Past this many standard deviations, the error across the course only adds its mean square.
_FAST = 100.0
_TURNS = np.array([np.inf, 360.0, np.inf, np.inf])


def axis(time_unit: int, damping: float) -> Template:
    """One axis, with a sensor of position and one of speed."""
    template = quantity(Shape(2, (), time_unit), damping, (0, 1))
    observation = template.model.observation * [[1], [1e9 / time_unit]]
    return template._replace(model=replace(template.model, observation=observation, share=2 / 3))


def _frames(lat: Floats, lon: Floats) -> tuple[Floats, Floats, Floats]:
    """East, north and up, by row and axis. Angles are in radians."""
    sin, cos, across, along = np.sin(lat), np.cos(lat), np.sin(lon), np.cos(lon)
    east = np.array([-across, along, 0 * lon])
    north, up = [-sin * along, -sin * across, cos], [cos * along, cos * across, sin]
    return east.T, np.array(north).T, np.array(up).T


def _radii(lat: Floats) -> tuple[Floats, Floats]:
    """The radii of curvature along the meridian, and across it."""
    squash = 1 - ECCENTRICITY * np.sin(lat) ** 2
    across = RADIUS / np.sqrt(squash)
    return across * (1 - ECCENTRICITY) / squash, across


class _Places:
    """Points near the surface, and the map from metres along the axes to what users see."""

    def __init__(self, points: Floats) -> None:
        x, y, z = points.T
        lat, lon = np.arctan2(z, np.hypot(x, y) * (1 - ECCENTRICITY)), np.arctan2(y, x)
        # That is exact on the surface, and this corrects it for a forecast that has left it.
        for _ in range(2):
            lat = np.arctan2(z + ECCENTRICITY * _radii(lat)[1] * np.sin(lat), np.hypot(x, y))
        self.lat, self.lon = np.degrees(lat), np.degrees(lon)
        self.east, self.north, _ = _frames(lat, lon)
        along, across = _radii(lat)
        self.per_north, self.per_east = np.degrees(1 / along), np.degrees(1 / across / np.cos(lat))

    def parts(self, vectors: Floats) -> tuple[Floats, Floats]:
        return (self.east * vectors).sum(axis=1), (self.north * vectors).sum(axis=1)

    def spreads(self, stds: Floats) -> tuple[Floats, Floats]:
        """East and north, for errors that are independent between axes."""
        return np.linalg.norm(self.east * stds, axis=1), np.linalg.norm(self.north * stds, axis=1)


def _states(axes: Floats) -> Floats:
    """From rows of a position and a speed for each axis."""
    here = _Places(axes[:, ::2])
    return np.column_stack((here.lat, here.lon, *here.parts(axes[:, 1::2])))


def along_axes(block: Block, notes: Floats) -> tuple[Block, Floats]:
    """A block with a position and a speed for each axis, and the notes after it."""
    rows = len(block.times)
    lat, lon, speed, course = block.values.T
    fixes = np.concatenate((notes[None], np.column_stack((lat, lon, block.times))))
    fixed, places = ~np.isnan(lat + lon), np.arange(1, rows + 1)
    latest = np.maximum.accumulate(np.concatenate(([0], places * fixed)))
    moved = fixed & (fixes[1:, :2] != fixes[latest[:-1], :2]).any(axis=1)
    current = fixes[np.maximum.accumulate(places * moved)]
    stale = fixed & ~moved & (fixes[1:, 2] - current[:, 2] < _STALE)
    lat = np.radians(current[:, LAT])
    east, north, up = _frames(lat, np.radians(current[:, LON]))
    values = np.empty((rows, 3, 2))
    values[:, :, 0] = up * _radii(lat)[1][:, None] * [1, 1, 1 - ECCENTRICITY]
    # Phones give −1 for a speed or a course that they do not know. Standing still needs no course.
    course = np.where((speed < 0) | (course == -1), np.nan, course)
    course = np.radians(np.where(speed == 0, 0.0, course))[:, None]
    values[:, :, 1] = speed[:, None] * (east * np.sin(course) + north * np.cos(course))
    values[~fixed, :, 0] = values[stale] = np.nan
    stds = np.full((rows, 3, 2), np.nan)
    # An accuracy of zero or less is how receivers say that they have none.
    accuracy = np.where(block.inputs > 0, block.inputs, np.nan)
    stds[:, :, 0] = accuracy if accuracy.shape[1] else np.nan
    if len(block.stds):
        own = np.fmax(block.stds[:, LAT], block.stds[:, LON])[:, None]
        stds[:, :, 0] = np.where(np.isnan(own), stds[:, :, 0], own)
        stds[:, :, 1] = block.stds[:, SPEED, None]
    columns = values.reshape(rows, 6), stds.reshape(rows, 6), np.empty((rows, 0))
    return Block(block.times, *columns, 0, block.imagined), current[-1] if rows else notes


def prior(mean: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """For the axes, from the four states' means and their variances in metres."""
    lat, lon, east, north = mean.tolist()
    fix = [[lat, lon, np.hypot(east, north), np.degrees(np.arctan2(east, north)) % 360]]
    block = Block(np.zeros(1, np.int64), np.array(fix), np.empty((0, 4)), np.empty((1, 0)))
    axes = along_axes(block, NO_FIX)[0].values[0]
    spread = np.tile(variances.reshape(2, 2).max(axis=1), 3)
    return axes, np.diag(np.where(np.isnan(axes), 0.0, spread))


def _nearest(degrees: Floats, reading: Floats) -> Floats:
    """The same angle, within half a turn of the reading if there is one."""
    turned: Floats = degrees + 360 * np.nan_to_num(np.rint((reading - degrees) / 360))
    return turned


def padded(block: Block) -> Block:
    """With columns for speed and course, if the model has no such channels."""
    if block.values.shape[1] > SPEED:
        return block
    values, stds = (np.hstack((given, given * np.nan)) for given in (block.values, block.stds))
    return block._replace(values=values, stds=stds)


class Gps(Adapter):
    """States lat, lon, east speed and north speed. The extra is the position's error in metres."""

    def __init__(self, inner: Filter, channels: int) -> None:
        super().__init__(inner, {"last fix": len(NO_FIX)})
        self._channels, self.row_cost = channels, inner.row_cost + 5e-7

    def prepare(self, block: Block, notes: Floats, before: int) -> Prepared:
        block = padded(block)
        return Prepared(
            *along_axes(block, notes),
            lambda trace: self._banded(self._shown(trace, block.values), block.level),
        )

    def _banded(self, trace: Trace, level: float) -> Trace:
        """A speed is the length of a normal vector, and so has Rice's distribution."""
        if not (level and len(trace.mean) and self._channels > SPEED):
            return trace
        shares, speed = tails(level), trace.mean.shape[1] + SPEED
        mean = np.hstack((trace.mean, trace.expected))[..., None]
        std = np.hstack((trace.std, trace.expected_std))[..., None]
        bands = mean + std * special.ndtri(shares)
        slow = (mean[:, speed] < _FAST * std[:, speed])[:, 0]
        ratio, unit = mean[slow, speed] / std[slow, speed], std[slow, speed]
        bands[:, speed] = np.hypot(bands[:, speed], std[:, speed])
        bands[slow, speed] = unit * np.sqrt(special.chndtrix(shares, 2, ratio**2))
        return trace._replace(bands=bands)

    def _shown(self, trace: Trace, readings: Floats) -> Trace:
        if not len(trace.mean):
            return trace
        here = _Places(trace.mean[:, ::2])
        east, north = here.spreads(trace.std[:, ::2])
        mean = here.lat, here.lon, *here.parts(trace.mean[:, 1::2])
        std = north * here.per_north, east * here.per_east, *here.spreads(trace.std[:, 1::2])
        there = _Places(trace.expected[:, ::2])
        to_east, to_north = there.parts(trace.expected[:, 1::2])
        speed, course = np.hypot(to_east, to_north), np.degrees(np.arctan2(to_east, to_north)) % 360
        turned = _nearest(there.lon, readings[:, LON]), _nearest(course, readings[:, COURSE])
        off_east, off_north = there.spreads(trace.expected_std[:, ::2])
        off = np.hypot(*there.spreads(trace.expected_std[:, 1::2])) / np.sqrt(2)
        aim = np.degrees(np.arctan2(off, speed))
        expected = there.lat, turned[0], speed, turned[1]
        expected_std = off_north * there.per_north, off_east * there.per_east, off, aim
        return trace._replace(
            mean=np.column_stack(mean),
            std=np.column_stack(std),
            expected=np.column_stack(expected[: self._channels]),
            expected_std=np.column_stack(expected_std[: self._channels]),
            extra=np.hypot(east, north)[:, None] / np.sqrt(2),
        )

    def _linearised(self, carry: Carry) -> tuple[Estimate, _Places, Floats]:
        """The axes' estimate, its place, and each state's weights on theirs."""
        axes = super().describe(carry)
        here, weights = _Places(axes.mean[None, ::2]), np.zeros((4, 6))
        weights[:2, ::2] = here.north[0] * here.per_north, here.east[0] * here.per_east
        weights[2:, 1::2] = here.east[0], here.north[0]
        return axes, here, weights

    def describe(self, carry: Carry) -> Estimate:
        axes, here, weights = self._linearised(carry)
        mean = np.concatenate((here.lat, here.lon, weights[2:, 1::2] @ axes.mean[1::2]))
        cov = np.nan_to_num(weights) @ np.nan_to_num(axes.cov) @ np.nan_to_num(weights).T
        blank = 0 * (mean + np.repeat([axes.std[::2].sum(), axes.std[1::2].sum()], 2))
        cov = (cov + cov.T) / 2 + blank + blank[:, None]
        radius = np.hypot(*here.spreads(axes.std[None, ::2])) / np.sqrt(2)
        return Estimate(mean, np.sqrt(cov.diagonal()), cov, axes.log_likelihood, radius)

    def distribution(self, carry: Carry) -> list[Part]:
        axes, (mean, std, _, _, radius, _) = self.normal(carry), self.describe(carry)
        if radius.item() > _FLAT * np.hypot(axes.mean[0], axes.mean[2]):
            source = Normal.of(np.nan_to_num(axes.mean), axes.root)
            return [Part(Warped(source, _states, ~np.isnan(std)))]
        root = axes.root @ np.nan_to_num(self._linearised(carry)[2]).T
        return [Part(Normal.of(mean + 0 * std, root).wrapping(_TURNS))]

    def health(self, carry: Carry) -> list[Health]:
        by_axis = super().health(carry)
        position, speed = max(by_axis[::2]), max(by_axis[1::2])
        return [position, position, speed, speed][: self._channels]

    def sample(
        self, carry: Carry, weights: Floats, gaps: Floats, count: int, rng: np.random.Generator
    ) -> Iterator[Draw]:
        """Along the plane that touches the Earth at the estimate."""
        axes, _, by_state = self._linearised(carry)
        ours = weights @ by_state
        offset = weights @ self.describe(carry).mean - ours @ axes.mean
        for values, roughness in super().sample(carry, ours, gaps, count, rng):
            yield Draw(values + offset, roughness)
