"""A short way for what devices post all day: one JSON row of numbers, under the model's names.

It gives what `intake.read_readings` would. Whatever is at all unusual takes that way, which also
explains what is wrong.
"""

from typing import Any

import numpy as np

from service.readings import Readings
from service.tables.cells import LARGEST
from service.tables.clock import TimeColumn, read_clock
from service.tables.intake import Intake, Layout, Options

_TIMES = ("t", "time", "timestamp")
_NUMBERS = (float, int)
_FIRST = np.zeros(1, np.int64)


def read_lone_row(row: Any, layout: Layout, options: Options, now: int) -> Intake | None:
    if type(row) is not dict or options.rename or options.time or options.bad_values == "skip":
        return None
    names, values = [], []
    for name in layout.names:
        if type(value := row.get(name, "")) in _NUMBERS and abs(value) <= LARGEST:
            names.append(name)
            values.append(value)
    if not names or names[0] in layout.stds or layout.choices:
        return None
    if len(names) > 1 and any(row[name] < 0 for name in names if name in layout.stds):
        return None
    timing = None
    if len(row) > len(names):
        time, *others = row.keys() - names
        if others or time not in _TIMES or time in layout.names or type(row[time]) is list:
            return None
        clock = TimeColumn(time, [row[time]], time)
        timing = read_clock(clock, options, options.precision, False, now)
    times, dates = timing or (_FIRST, False)
    readings = Readings(times, tuple(names), np.array([values], np.float64), None, _FIRST)
    return Intake(readings, timing is not None, dates, {}, {})
