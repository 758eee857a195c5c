"""The demo's models, and the simulations that feed them: a row for each second, without end."""

import math
from collections.abc import Callable, Iterator
from itertools import count
from random import Random
from typing import Any, NamedTuple

Row = dict[str, float]
_METRES_A_DEGREE = 111_195


def _tank(rng: Random) -> Iterator[Row]:
    """It fills and drains, and now and then its sensor catches an echo."""
    for second in count():
        depth = 1.5 + 0.4 * math.sin(second / 55) + 0.1 * math.sin(second / 23)
        echo = rng.choice((-1, 1)) * rng.uniform(0.45, 0.6) * (second % 83 == 40)
        yield {"depth": round(depth + echo + rng.gauss(0, 0.05), 4)}


def _room(rng: Random) -> Iterator[Row]:
    """A good probe and a poor one."""
    temp = 21.0
    while True:
        temp += rng.gauss(0, 0.03) + (21 - temp) / 2000
        yield {"wall": round(rng.gauss(temp, 0.15), 3), "ceiling": round(rng.gauss(temp, 0.4), 3)}


def _van(rng: Random) -> Iterator[Row]:
    """Laps of a winding course, in the Sahara."""
    for second in count():
        turn = second / 60
        reach = 160 + 40 * math.sin(3 * turn)
        east, north = (rng.gauss(reach * part(turn), 5) for part in (math.cos, math.sin))
        lat = 24 + north / _METRES_A_DEGREE
        yield {"lat": lat, "lon": 12 + east / _METRES_A_DEGREE / math.cos(math.radians(lat))}


def _pump(rng: Random) -> Iterator[Row]:
    """It wears, fails and is mended."""
    for second in count():
        level = 2 if second % 220 < 110 else 3 if second % 220 < 180 else 5
        yield {"vibration": round(rng.gauss(level, 0.6), 3)}


def _cart(rng: Random) -> Iterator[Row]:
    """It shuttles between two stops."""
    place = 0.0
    for second in count():
        place += (second % 70 >= 40) * (-1) ** (second // 70)
        yield {"x": round(rng.gauss(place, 1), 3)}


class Sensor(NamedTuple):
    name: str
    model: dict[str, Any]
    rows: Callable[[Random], Iterator[Row]]


PRESETS = (
    Sensor("tank", {"kind": "trend", "channels": ["depth"], "time_unit": "1m"}, _tank),
    Sensor("room", {"kind": "level", "channels": {"temp": ["wall", "ceiling"]}}, _room),
    Sensor("van", {"kind": "gps", "channels": ["lat", "lon"]}, _van),
)
_PUMP = {
    "kind": "hmm",
    "step": "1s",
    "states": ["healthy", "worn", "failed"],
    "transition": [[0.99, 0.01, 0], [0.005, 0.98, 0.015], [0.025, 0, 0.975]],
    "emissions": {"vibration": {"mean": [2, 3, 5], "std": 0.6}},
}
_CART = {
    "kind": "switching",
    "modes": {
        "parked": {"kind": "level", "channels": ["x"], "measurement_std": 1, "process_std": 0.01},
        "moving": {"kind": "trend", "channels": ["x"], "measurement_std": 1, "process_std": 0.2},
    },
    "transition": [[0.975, 0.025], [0.03, 0.97]],
}
OTHERS = (Sensor("pump", _PUMP, _pump), Sensor("cart", _CART, _cart))


def pump_curve(rng: Random) -> dict[str, Any]:
    flows = [round(rng.uniform(1, 9), 2) for _ in range(80)]
    return {
        "kind": "linear",
        "target": "power",
        "inputs": ["flow"],
        "select": {"by": "loo", "over": {"degree": [0, 1, 2, 3, 4, 5]}},
        "data": [{"flow": x, "power": rng.gauss(4 + 0.9 * x * x - 2 * x, 3)} for x in flows],
    }


def bearings(rng: Random) -> dict[str, Any]:
    usual = {"good": (1.5, 44), "worn": (2.6, 50), "failing": (3.9, 59)}
    rows = [
        {"vibration": rng.gauss(usual[state][0], 0.6), "temp": rng.gauss(usual[state][1], 5)}
        | {"state": state}
        for state in rng.choices(list(usual), (5, 3, 2), k=600)
    ]
    return {"kind": "lda", "target": "state", "data": rows}
