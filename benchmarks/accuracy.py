"""Accuracy with no noise given, through HTTP. PUBLIC_DATA names the public records."""

import os
import warnings
from pathlib import Path

import numpy as np
from statsmodels.tsa.statespace.structural import UnobservedComponents

from benchmarks import records, signals
from benchmarks.records import rms
from benchmarks.report import Result
from benchmarks.signals import score
from tests.calls import S, create, filtered, filtered_file, numbers, post
from tests.server import serving

ROWS, SEEDS = 4000, 16


def span(values, form):
    return f"{np.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def simulated(client):
    for make in (signals.level, signals.ramp, signals.seasons):
        trials = []
        for seed in range(2 * SEEDS):
            rng, scale = np.random.default_rng(100 + seed), 10.0 ** (seed // 2 - 6)
            plain = make(rng, signals.times(rng, ROWS, seed % 2))
            signal, spiked = plain.scaled(scale), signals.with_spikes(rng, plain).scaled(scale)
            runs = [({}, signal), (signal.noise, signal), ({}, spiked)]
            (error, coverage), (least, _), (disturbed, _) = (
                score(filtered(client, signal.model | noise, run.data)["rows"], signal.truth)
                for noise, run in runs
            )
            trials.append((coverage, error / least, disturbed / error))
        coverages, errors, spikes = np.transpose(trials)
        name, margin = make.__name__, min(coverages.min() / 0.9, 0.99 / coverages.max())
        yield Result(f"{name}: coverage", span(coverages, ".1%"), "90% to 99%", margin, 1)
        yield Result(
            f"{name}: RMSE over true noise's", span(errors, ".3f"), "1.1", 1.1 / errors.max(), 1
        )
        yield Result(f"{name}: with 1% spikes", span(spikes, ".3f"), "1.2", 1.2 / spikes.max(), 1)


def live(client):
    """The estimates as a device sees them: each from the readings and the learning so far."""
    for make in (signals.level, signals.ramp, signals.seasons):
        trials = []
        for seed in range(SEEDS):
            rng, rows = np.random.default_rng(200 + seed), []
            signal = make(rng, signals.times(rng, ROWS // 2, seed % 2))
            client.delete(S)
            create(client, signal.model)
            for t, y in zip(signal.t, signal.y, strict=True):
                state = post(client, {"t": t, "y": y})["state"]
                rows.append({"y": state["mean"]["y"], "y_std": state["std"]["y"]})
            knowing = filtered(client, signal.model | signal.noise, signal.data)["rows"]
            error, coverage = score(rows, signal.truth)
            trials.append((coverage, error / score(knowing, signal.truth)[0]))
        coverages, errors = np.transpose(trials)
        ours = f"coverage {span(coverages, '.1%')}, RMSE {span(errors, '.3f')}"
        margin = min(np.median(coverages) / 0.9, 1.1 / np.median(errors))
        yield Result(f"{make.__name__}: live", ours, "medians of 90% and 1.1", margin, 1)


def hard(client):
    for make in signals.HARD:
        signal = make(np.random.default_rng(100), np.arange(float(ROWS)))
        error, coverage = score(filtered(client, signal.model, signal.data)["rows"], signal.truth)
        raw, ours = rms(signal.y - signal.truth), f"RMSE {error:.3g}, coverage {coverage:.1%}"
        yield Result(make.__name__, ours, f"the readings {raw:.3g}", raw / error, 1)


def mauna_loa(client, folder):
    years = range(1975, 2000)
    ours, naive, covered = records.co2_forecasts(client, folder, years)
    ours, errors, inside = (rms(ours), np.mean(covered)), [], []
    seasons = [{"period": 365.25 / 7, "harmonics": 3}]
    for past, future in records.co2_splits(folder, years):
        peer = UnobservedComponents(past["co2"].to_numpy(), "lltrend", freq_seasonal=seasons)
        with warnings.catch_warnings(action="ignore"):
            forecast = peer.fit(disp=False, maxiter=500).get_forecast(records.WEEKS)
        errors.append(forecast.predicted_mean - future)
        inside += (abs(errors[-1]) < 1.96 * forecast.se_mean)[~np.isnan(future)].tolist()
    text = f"RMSE {ours[0]:.3f} ppm, coverage {ours[1]:.1%}"
    yield Result("Mauna Loa", text, f"seasonal-naive {rms(naive):.3f}", rms(naive) / ours[0], 1)
    theirs = f"statsmodels {rms(errors):.3f}, {np.mean(inside):.1%}"
    yield Result("Mauna Loa", text, theirs, rms(errors) / ours[0], 1)


def others(client, folder):
    found = filtered_file(client, {"kind": "level", "channels": ["volume"]}, folder / "nile.csv")
    ours = [found["learned"][key]["volume"] ** 2 for key in ("measurement_std", "process_std")]
    off = abs(np.divide(ours, [15099, 1469.1]) - 1).max()
    yield Result("The Nile", f"{ours[0]:.1f}, {ours[1]:.1f}", "15099, 1469.1", 0.005 / off, 1)
    path = folder / "sensors/nab/machine_temperature_system_failure.csv"
    rows = filtered_file(client, {"kind": "level", "channels": ["value"]}, path)["rows"]
    worst = max(
        abs(numbers(rows, "value") - numbers(rows, "value_measured")) / numbers(rows, "value_std")
    )
    yield Result("A failing machine: the farthest reading", f"{worst:.1f} std", "10", 10 / worst, 1)
    ours, theirs = records.drive_speeds(client, folder)
    text = f"RMSE {rms(ours - theirs):.2f} m/s, median {np.nanmedian(abs(ours - theirs)):.2f}"
    ratio = theirs.std() / rms(ours - theirs)
    yield Result(
        "A drive's speed",
        text,
        f"the receiver's {theirs.mean():.1f} ± {theirs.std():.1f}",
        ratio,
        1,
    )


def measure(folder):
    with serving(folder / "accuracy.db") as (_, client):
        yield from simulated(client)
        yield from live(client)
        yield from hard(client)
        if data := os.environ.get("PUBLIC_DATA"):
            yield from others(client, Path(data))
            yield from mauna_loa(client, Path(data))
