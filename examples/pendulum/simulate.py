"""Prints a minute of readings as CSV, from a pendulum of 1.2 m that a draught disturbs."""

import math
import random

rng = random.Random(1)
LENGTH, TICK = 1.2, 0.001
angle, speed = 0.9, 0.0

print("t,offset,true_angle")
for tick in range(60_000):
    # The camera gives about 20 frames a second, at uneven times.
    if rng.random() < 0.02:
        print(f"{tick * TICK:.3f},{rng.gauss(LENGTH * math.sin(angle), 0.03):.4f},{angle:.4f}")
    speed -= (9.81 / LENGTH * math.sin(angle) + 0.05 * speed) * TICK
    speed += rng.gauss(0, 0.1 * math.sqrt(TICK))
    angle += speed * TICK
