"""What a channel's readings show before any model is tried."""

import math
from typing import NamedTuple

import numpy as np

from estimators.arrays import Flags, Floats, Ints

# Fewer readings than this teach nothing.
LEAST_READINGS = 8


class Summary(NamedTuple):
    usable: Flags  # by reading
    resolution: float  # zero for none
    variance: float  # of the change from one reading to the next, halved; NaN if too few differ


def _quantile(values: Floats | Ints, share: float) -> float:
    place = int(share * len(values))
    return float(np.partition(values, place)[place])


def summarise(values: Floats, resolution: float) -> Summary:
    """`resolution` is NaN if it is to be taken from the readings."""
    usable = np.ones(len(values), np.bool_)
    if len(values) < LEAST_READINGS:
        return Summary(usable, 0.0, math.nan)
    changes, flickers = values[1:] - values[:-1], False
    if not changes.all():
        runs = _runs(changes)
        flickers = int(np.count_nonzero(runs == 1)) >= 4
        usable = ~np.repeat(_stuck(runs, changes), runs)
        usable[np.cumsum(runs) - runs] = True
        values = values[usable]
        changes = values[1:] - values[:-1]
    ordered = np.sort(values)
    if (code := _error_code(ordered)) is not None:
        inner = summarise(values[values != code], resolution)
        usable[usable] = values != code
        usable[usable] = inner.usable
        return inner._replace(usable=usable)
    steps = ordered[1:] - ordered[:-1]
    steps = steps[steps > 4e-16 * max(-ordered[0], ordered[-1])]
    # Two values are a switch, unless they flicker. Nothing then tells noise from signal.
    if len(steps) < 2 - flickers and not resolution > 0:
        return Summary(usable, 0.0, math.nan)
    if math.isnan(resolution):
        resolution = _resolution(steps, len(values))
    # The 70% point of |change| is 1.47 standard deviations of a reading, and ignores spikes.
    spread = abs(changes - _quantile(changes, 0.5))
    deviation = max(_quantile(spread, 0.7) / 1.47, resolution / 2)
    if len(steps) and deviation <= 1e-14 * max(-ordered[0], ordered[-1]):
        deviation = _quantile(steps, 0.5) / 1000
    return Summary(usable, resolution, deviation**2)


def _error_code(ordered: Floats) -> float | None:
    """A value such as −127, which comes often and lies far beyond all that the others do."""
    often = max(len(ordered) // 20, 3)
    for end in (ordered, ordered[::-1]):
        if end[0] == end[often] and len(rest := end[end != end[0]]) >= max(LEAST_READINGS, often):
            spread = abs(rest[len(rest) // 10] - rest[-1 - len(rest) // 10])
            if 0 < 5 * spread < abs(rest[0] - end[0]):
                return float(end[0])
    return None


def _runs(changes: Floats) -> Ints:
    """The lengths of the runs of one value."""
    return np.diff(np.flatnonzero(np.concatenate(([1.0], changes, [1.0]))))


def _stuck(runs: Ints, changes: Floats) -> Flags:
    """The runs that are too long for this sensor's usual ones to explain.

    Their lengths are taken as geometric, with a mean that a few long ones do not sway.
    """
    sizes = abs(changes[changes != 0])
    step = _quantile(sizes, 0.1) if len(sizes) else 0.0
    single = np.count_nonzero(abs(sizes - step) < step / 4)
    if single >= 4 and np.count_nonzero(sizes < 3.5 * step) < 1.1 * single:
        # A sensor that moves one step at a time is too coarse for its noise, and rests for long.
        return runs < 0
    usual = float(np.minimum(runs, 4 * _quantile(runs, 0.75)).mean())
    chance = max(1 - 1 / usual, 1 / len(runs))
    return chance ** (runs - 1.0) * len(runs) < 0.001


def stuck_for(values: Floats) -> int:
    """The length of the newest run of one value if it is suspiciously long, and otherwise zero."""
    runs = _runs(changes := np.diff(values))
    alone = len(runs) < 4 and runs[-1] >= max(50, 10 * runs[:-1].max(initial=0))
    unusual = runs[-1] >= max(10, 2 * runs[:-1].max(initial=0)) and _stuck(runs, changes)[-1]
    return int(runs[-1]) if alone or unusual else 0


def _resolution(steps: Floats, readings: int) -> float:
    """The step of which the gaps between distinct values are multiples, if there is one."""
    step = _quantile(steps, 0.1)
    step = _quantile(steps[steps < 1.5 * step], 0.5)
    # On a steep ramp no two values are one step apart, but two gaps differ by one.
    between = np.diff(np.sort(steps), prepend=0.0)
    exact = float(between[between > 1e-4 * step].min())
    multiples = steps[steps < 1e3 * step] / exact
    steep = len(steps) >= 8 and abs(multiples - np.rint(multiples)).max() < 1e-3
    if steep and exact < 0.75 * step and 2 * len(steps) >= readings:
        return float(f"{exact:.6g}")
    multiples = steps[steps < 8.5 * step] / step
    # Converted units leave steps uneven. But without many repeats, nearly even gaps are a ramp.
    repeats = 2 * len(steps) < readings
    fits = abs(multiples - np.rint(multiples)) <= (0.25 if repeats else 1e-4)
    lone = len(multiples) == 1 and len(steps) > 1 and not repeats
    if lone or np.count_nonzero(fits) < 0.9 * len(fits):
        return 0.0
    # The gap between two decimals carries the rounding error of both.
    return float(f"{step:.6g}")
