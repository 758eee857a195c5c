"""Simulated signals whose truth is known. Tests use them too."""

from typing import NamedTuple

import numpy as np


class Signal(NamedTuple):
    model: dict  # with no noise
    t: np.ndarray
    truth: np.ndarray
    y: np.ndarray
    noise: dict | None = None  # the true one, where the model can hold it

    def scaled(self, scale, offset=0.0):
        def times(values):
            return (
                {k: times(v) for k, v in values.items()} if type(values) is dict else values * scale
            )

        return self._replace(
            truth=self.truth * scale + offset,
            y=self.y * scale + offset,
            noise=self.noise and times(self.noise),
        )

    @property
    def data(self):
        return {"columns": {"t": self.t.tolist(), "y": self.y.tolist()}}


LEVEL = {"kind": "level", "channels": ["y"]}
TREND = {"kind": "trend", "channels": ["y"]}


def times(rng, count, uneven):
    return (
        np.round(np.cumsum(0.01 + rng.exponential(size=count)), 3)
        if uneven
        else np.arange(count * 1.0)
    )


def _walk(rng, t, std):
    return np.cumsum(rng.normal(size=len(t)) * std * np.sqrt(np.diff(t, prepend=t[0])))


def _glide(rng, t, std):
    """The integral of a random walk, drawn exactly."""
    gaps = np.diff(t, prepend=t[0])
    kicks = rng.normal(size=len(t)) * std * np.sqrt(gaps)
    within = rng.normal(size=len(t)) * std * np.sqrt(gaps**3 / 12)
    return np.cumsum((np.cumsum(kicks) - kicks / 2) * gaps + within)


def _read(rng, model, t, truth, process):
    noise = {"measurement_std": 1.0, "process_std": process}
    return Signal(model, t, truth, truth + rng.normal(size=len(t)), noise)


def level(rng, t, wander=0.1):
    return _read(rng, LEVEL, t, 20 + _walk(rng, t, wander), wander)


def ramp(rng, t, wander=0.003):
    return _read(rng, TREND, t, 0.3 * t + _glide(rng, t, wander), wander)


def seasons(rng, t, wander=0.05):
    turn = 2 * np.pi * t / 48
    truth = _walk(rng, t, wander) + 8 * np.sin(turn) + 3 * np.cos(2 * turn)
    model = {**LEVEL, "seasons": [{"period": 48, "harmonics": 2}]}
    return _read(rng, model, t, truth, wander)


def with_spikes(rng, signal, share=0.01):
    size = rng.choice([-1, 1], len(signal.y)) * rng.uniform(10, 100, len(signal.y))
    return signal._replace(y=signal.y + size * (rng.random(len(size)) < share))


def quantised(rng, t, noise=0.02):
    """A room through a sensor with steps of 0.5."""
    truth = 21 + 1.5 * np.sin(t / 300)
    return Signal(LEVEL, t, truth, np.round(2 * (truth + noise * rng.normal(size=len(t)))) / 2)


def square_wave(rng, t, half=80):
    truth = 2000.0 * (t // half % 2)
    return Signal(LEVEL, t, truth, truth + 3 * rng.normal(size=len(t)))


def sawtooth(rng, t):
    """A tank that fills steadily, and is emptied at once."""
    truth = 0.5 * (t % 400)
    return Signal(TREND, t, truth, truth + rng.normal(size=len(t)))


def triangle(rng, t):
    truth = abs(t % 600 - 300) * 2
    return Signal(TREND, t, truth, truth + rng.normal(size=len(t)))


def stuck(rng, t):
    """A sensor that freezes for the middle half of its record, as does the quantity."""
    signal = level(rng, t)
    truth, y, first, last = signal.truth.copy(), signal.y.copy(), len(t) // 4, 3 * len(t) // 4
    shift = truth[last] - y[first]
    truth[last:], y[last:] = truth[last:] - shift, y[last:] - shift
    truth[first:last] = y[first:last] = y[first]
    return Signal(LEVEL, t, truth, y)


def heavy_tails(rng, t):
    signal = level(rng, t)
    return Signal(LEVEL, t, signal.truth, signal.truth + rng.standard_t(2.5, len(t)))


def bursts(rng, t):
    """Interference that spoils two readings in a row."""
    signal = level(rng, t)
    hits = np.convolve(rng.random(len(t)) < 0.01, [1, 1], "same")
    return Signal(LEVEL, t, signal.truth, signal.y + hits * rng.normal(size=len(t)) * 200)


HARD = [quantised, square_wave, sawtooth, triangle, stuck, heavy_tails, bursts]


def score(rows, truth, skip=256):
    """The RMSE of a history, and how often its 95% band covers the truth."""
    mean, std = (np.array([row[name] for row in rows[skip:]], float) for name in ("y", "y_std"))
    errors = mean - truth[skip:]
    return float(np.sqrt(np.mean(errors**2))), float(np.mean(abs(errors) <= 1.96 * std))
