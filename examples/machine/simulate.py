"""Prints ten hours of readings as CSV, from a machine that behaves as model.json says."""

import json
import random
from datetime import datetime, timedelta
from pathlib import Path

model = json.loads(Path(__file__).with_name("model.json").read_text())
vibration, jams, alarm = model["emissions"].values()
rng = random.Random(2)


def pick(chances):
    return rng.choices(list(chances), chances.values())[0]


def count(rate):
    """Events in one step, with exponential waits between them."""
    events, waited = 0, rng.expovariate(rate)
    while waited < 1:
        events, waited = events + 1, waited + rng.expovariate(rate)
    return events


print("t,vibration,jams,alarm,truth")
state = pick(model["prior"])
for minute in range(600):
    state = pick(model["transition"][state])
    time = datetime(2026, 3, 2, 6) + timedelta(minutes=minute)
    shaking = rng.gauss(vibration["mean"][state], vibration["std"][state])
    cells = count(jams["rate"][state]), pick(alarm["probabilities"][state]), state
    print(time.isoformat(), f"{shaking:.2f}", *cells, sep=",")
