"""Prints an hour of readings as CSV, from a nearly full cell under a load that comes and goes."""

import json
import math
import random
from pathlib import Path

model = json.loads(Path(__file__).with_name("model.json").read_text())
capacity, resistance, slow_resistance, relaxation = model["constants"].values()
rng = random.Random(1)
charge, lag = 0.98, 0.0

print("t,current,voltage,true_charge")
for time in range(0, 3600, 10):
    current = 2.0 if time % 600 < 400 else 0.5
    resting = 3.5 + 0.45 * charge + 0.25 * charge**2 - 0.5 * math.exp(-20 * charge)
    voltage = resting - lag - resistance * current
    print(f"{time},{current},{rng.gauss(voltage, 0.01):.4f},{charge:.4f}")
    charge -= 10 * current / (3600 * capacity)
    lag += (slow_resistance * current - lag) * -math.expm1(-10 / relaxation)
