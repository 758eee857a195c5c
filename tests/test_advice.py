"""Crossings and diagnostics."""

import time

import numpy as np
import pytest
from scipy import stats

from benchmarks import signals
from tests.calls import CART, S, create, get, post, refused, timed

WALK = {"kind": "level", "channels": ["y"], "measurement_std": 0, "process_std": 2}
LEVEL = {"kind": "level", "channels": ["y"]}


@pytest.mark.parametrize("way", [{"above": 10}, {"below": -10}])
def test_a_random_walk_follows_the_reflection_principle(client, way):
    create(client, WALK, {"t": 100, "y": 0})
    answer = get(client, "crossing", state="y", horizon=400, **way)
    assert answer["probability"] == pytest.approx(2 * stats.norm.sf(10 / 40), abs=0.02)
    passage = stats.levy(scale=25)
    assert answer["median"] - 100 == pytest.approx(passage.median(), rel=0.1)
    assert answer["low"] - 100 == pytest.approx(passage.ppf(0.025), rel=0.15)
    assert answer["high"] is None


def test_a_steady_ramp_crosses_when_the_line_does(client):
    model = {**WALK, "kind": "trend", "measurement_std": 1, "process_std": 0}
    state = create(client, model, timed([t / 2 for t in range(20)]))["state"]
    answer = get(client, "crossing", state="y", above=50, horizon="7d")
    assert (answer["probability"], answer["median"]) == (1, pytest.approx(100, abs=0.2))
    for name, share in (("low", 0.025), ("high", 0.975)):
        line = np.array([1, answer[name] - 19])
        spread = np.sqrt(line @ state["cov"] @ line)
        assert stats.norm.sf(50, answer[name] / 2, spread) == pytest.approx(share, abs=0.008)
    assert get(client, "crossing", state="y", above=50, horizon=20)["median"] is None
    there = get(client, "crossing", state="y", above=3, horizon=20)
    assert there == {"probability": 1, "median": 19, "low": 19, "high": 19, "findings": []}


def test_a_discrete_model_counts_steps_and_keeps_its_input(client):
    model = {**CART, "process_std": 0, "prior": {"mean": 0, "std": 0}}
    create(client, model, {"u": 1})
    # The position is 0, 1, 2.9, 5.61, 9.049…
    assert get(client, "crossing", state="x", above=5, horizon=3)["median"] == 4
    assert get(client, "crossing", state="x", above=6, horizon=3)["probability"] == 0


def test_a_peak_between_now_and_the_horizon_counts(client):
    model = {**WALK, "measurement_std": 0.01, "process_std": 0, "seasons": [{"period": "1d"}]}
    create(client, model, timed(np.sin(np.arange(97) * np.pi / 12).tolist(), 3600))
    answer = get(client, "crossing", state="y", above=0.5, horizon="30d")
    assert (answer["probability"], answer["median"]) == (1, pytest.approx(98 * 3600, abs=120))


@pytest.mark.parametrize("period", [1200, 2400, 7200])
@pytest.mark.parametrize("hours", [8, 72])
@pytest.mark.parametrize("shape", [np.sin, lambda turn: np.arcsin(np.sin(turn)) * 2 / np.pi])
def test_a_cycling_cold_room_raises_no_unexplained_alarm(client, shape, hours, period):
    t = np.arange(hours * 60) * 60
    y = 4 + shape(2 * np.pi * t / period) + np.random.default_rng(0).normal(size=len(t)) / 20
    create(client, {"kind": "trend", "channels": ["y"]}, timed(y.tolist(), 60))
    answer = get(client, "crossing", state="y", above=8, horizon="6h")
    assert answer["probability"] < 0.05 or "such a horizon" in answer["findings"][0]
    if hours == 72 and answer["probability"] >= 0.05:
        assert "does not fit" in answer["findings"][0]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("make", [signals.level, signals.ramp, signals.seasons])
def test_a_model_that_fits_has_no_findings(client, make, seed):
    rng = np.random.default_rng(seed)
    signal = make(rng, signals.times(rng, 3000, seed % 2))
    state = create(client, signal.model, signal.data)["state"]
    report = get(client, "diagnostics")
    assert (report["findings"], report["observable"]) == ([], True)
    assert report["channels"]["y"]["innovation_size"] == pytest.approx(1, abs=0.06)
    far = state["mean"]["y"] + 1000
    assert get(client, "crossing", state="y", above=far, horizon=150)["findings"] == []


def test_what_is_not_known_yet_is_null_and_said(client):
    create(client, LEVEL)
    for _ in range(2):
        answer = get(client, "crossing", state="y", above=2, horizon=5)
        assert (answer["probability"], answer["median"]) == (None, None)
        assert answer["findings"] == get(client, "diagnostics")["findings"] != []
        post(client, {"t": 0, "y": 1})


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("state=z&above=1&horizon=1", "no state"),
        ("state=y&horizon=1", "one of"),
        ("state=y&above=1&below=0&horizon=1", "one of"),
        ("state=y&above=nan&horizon=1", "finite"),
        ("state=y&above=1&horizon=0", "more than zero"),
        ("state=y&above=1", "horizon"),
    ],
)
def test_a_wrong_question_is_explained(client, query, message):
    create(client, WALK, {"t": 0, "y": 0})
    assert message in refused(client.get(f"{S}/crossing?{query}"))


NOISE = np.random.default_rng(1).normal(size=600)
STEPS = np.arange(600)
GIVEN = {**LEVEL, "measurement_std": 1, "process_std": 0.02}


@pytest.mark.parametrize(
    ("model", "values", "finding"),
    [
        (GIVEN, 2 * NOISE, "too narrow. Leave measurement_std"),
        (GIVEN, NOISE / 5, "too wide"),
        (GIVEN, NOISE + STEPS / 50, "use kind trend, or add"),
        (GIVEN, NOISE * 0.7 + np.sin(STEPS / 3), "add seasons"),
        (LEVEL, NOISE + 40 * (STEPS % 15 == 14), "40 of the newest 600"),
        (LEVEL, np.where(STEPS < 560, NOISE, 0.25), "its last 40 readings are all 0.25"),
        ({**GIVEN, "range": {"y": [-9, 9]}}, NOISE - 127 * (STEPS == 9), "outside its range"),
        ({**GIVEN, "channels": ["y", "z"]}, NOISE, "'z' is silent"),
    ],
)
def test_each_fault_is_found(client, model, values, finding):
    create(client, model, timed(values.tolist()))
    assert finding in " ".join(get(client, "diagnostics")["findings"])


def test_the_figures_are_those_of_the_history(client):
    create(client, GIVEN, timed((NOISE + STEPS / 200).tolist()))
    z = np.array([row["y_z"] for row in get(client, "history")["rows"][1:]])
    figures = get(client, "diagnostics")["channels"]["y"]
    assert (figures["bias"], figures["innovation_size"] ** 2) == pytest.approx(
        (z.mean(), np.mean(z**2))
    )
    assert figures["autocorrelation"] == pytest.approx(np.corrcoef(z[1:], z[:-1])[0, 1], abs=0.01)


def test_a_device_that_has_stopped_is_silent(client):
    create(client, GIVEN, timed(NOISE.tolist(), start=round(time.time()) - 7200))
    assert get(client, "diagnostics")["channels"]["y"]["silent"]


def test_states_that_no_sensor_reveals_are_named(client):
    create(client, {**CART, "observation": [[0, 1]]}, [{"y": 1}] * 5)
    report = get(client, "diagnostics")
    assert (report["observable"], report["undetermined"]) == (False, ["x"])
    assert "No reading can determine 'x'" in report["findings"][0]


def test_jumps_that_the_model_cannot_foresee_are_said(client):
    signal = signals.square_wave(np.random.default_rng(0), np.arange(3994.0), 100)
    create(client, LEVEL, signal.data)
    for horizon in (10, 60):
        assert "does not fit" in get(client, "crossing", below=1000, horizon=horizon)["findings"][0]
    assert "has jumped 20 times" in get(client, "diagnostics")["findings"][0]


def test_a_low_spike_makes_no_high_crossing_likely(client):
    create(client, GIVEN, timed([*NOISE, -127]))
    answer = get(client, "crossing", above=30, horizon=60)
    assert (answer["probability"], len(answer["findings"])) == (0, 1), answer
    assert "was an outlier" in answer["findings"][0]
