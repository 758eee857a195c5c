"""Prints 30 s of lidar and radar readings as CSV, from a cyclist who weaves along a curve."""

import math
import random

rng = random.Random(1)
px, py, speed, heading = 0.5, 0.5, 5.0, 0.0

print("t,x,y,range,bearing,range_rate,true_px,true_py")
for step in range(600):
    distance = math.hypot(px, py)
    closing = speed * (px * math.cos(heading) + py * math.sin(heading)) / distance
    lidar = [f"{rng.gauss(value, 0.15):.3f}" for value in (px, py)]
    seen = (distance, 0.3), (math.atan2(py, px), 0.03), (closing, 0.3)
    radar = [f"{rng.gauss(value, std):.3f}" for value, std in seen]
    cells = ["", "", *radar] if step % 2 else [*lidar, "", "", ""]
    print(step / 20, *cells, f"{px:.3f}", f"{py:.3f}", sep=",")
    px, py = px + speed * math.cos(heading) / 20, py + speed * math.sin(heading) / 20
    speed += 0.02 * math.cos(step / 50)
    heading += 0.01 + 0.02 * math.sin(step / 60)
