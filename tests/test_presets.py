"""Seasons, acceleration, damping and hold."""

import numpy as np
import polars as pl
import pytest

from benchmarks import records
from tests.calls import S, column, create, filtered, get, numbers, post, refused, timed

TREND = {"kind": "trend", "channels": ["y"], "measurement_std": 0.5, "process_std": 0.2}
T = np.round(np.cumsum(np.random.default_rng(0).exponential(size=40)), 3)
Y = np.sin(T) + T / 3 + np.random.default_rng(1).normal(size=40) / 2
EARLY, LATE = np.minimum.outer(T, T) - T[0], np.maximum.outer(T, T) - T[0]


def assert_kriged(client, model, cov, basis):
    """The smoothed signal is that of a Gaussian process with this covariance and a free mean."""
    system = np.block([[cov + np.eye(40) / 4, basis], [basis.T, np.zeros((basis.shape[1],) * 2)]])
    sides = np.vstack((cov, basis.T))
    weights = np.linalg.solve(system, sides)
    data = {"columns": {"t": T.tolist(), "y": Y.tolist()}}
    rows = filtered(client, {**model, "outliers": "keep"}, data, smoothed=True)["rows"]
    assert column(rows, "y") == pytest.approx(Y @ weights[:40], abs=1e-7)
    variances = cov.diagonal() - (weights * sides).sum(axis=0)
    assert numbers(rows, "y_std") ** 2 == pytest.approx(variances, rel=1e-5)
    return rows


def test_acceleration(client):
    cov = EARLY**3 * (10 * LATE**2 - 5 * EARLY * LATE + EARLY**2) / 120
    assert_kriged(client, {**TREND, "acceleration": True}, 0.04 * cov, np.vander(T, 3))
    rows = timed([t * t for t in range(9)])
    mean = filtered(client, {**TREND, "acceleration": True}, rows)["state"]["mean"]
    assert mean == pytest.approx({"y": 64, "y_rate": 16, "y_acceleration": 2})


@pytest.mark.parametrize("tau", [0.05, 3, 200])
def test_damping_is_an_integrated_ornstein_uhlenbeck_rate_about_a_free_average(client, tau):
    def growth(time):
        return 0.04 * tau**3 * (time / tau + np.expm1(-time / tau)) / 2

    cov = growth(EARLY) + growth(LATE) - growth(LATE - EARLY)
    assert_kriged(client, {**TREND, "damping": tau}, cov, np.vander(T, 2))


@pytest.mark.parametrize("extra", [{}, {"acceleration": True}])
def test_a_damped_rate_falls_back_to_its_average_and_not_to_zero(client, extra):
    values = [2.0 * t + 3 * max(t - 1990, 0) for t in range(2000)]
    create(client, {**TREND, **extra, "damping": "20s", "outliers": "keep"}, timed(values))
    assert get(client, "state")["mean"]["y_rate"] > 4
    assert get(client, "state", ahead=500)["mean"]["y_rate"] == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize("drift", [0, 0.1])
def test_seasons(client, drift):
    turns = [2 * np.pi / 7 * k for k in (1, 2)]
    waves = np.column_stack([wave(turn * T) for turn in turns for wave in (np.sin, np.cos)])
    cov = EARLY * (0.04 + drift**2 * sum(np.cos(turn * (LATE - EARLY)) for turn in turns))
    model = {**TREND, "kind": "level", "seasons": [{"period": 7, "harmonics": 2}]}
    model["process_std"] = {"y": 0.2, "y_season": drift} if drift else 0.2
    assert_kriged(client, model, cov, np.column_stack((np.ones(40), waves)))


def test_the_signal_is_whole_and_the_season_its_share(client):
    seasons = [{"period": "1d", "harmonics": 1}, {"period": "7d", "harmonics": 7}]
    hours = np.arange(400)
    share = 3 * np.sin(hours * np.pi / 12) + np.cos(hours * np.pi / 84)
    rows = timed((10 + hours / 50 + share).tolist(), 3600)
    model = {**TREND, "process_std": 0, "seasons": seasons, "time_unit": "1h"}
    mean = create(client, model, rows)["state"]["mean"]
    assert mean == pytest.approx({"y": rows[-1]["y"], "y_rate": 0.02, "y_season": share[-1]})


def test_a_season_longer_than_the_record_does_not_spoil_the_estimate(client):
    y = 20 + np.random.default_rng(2).normal(size=3000) / 10
    create(
        client,
        {"kind": "trend", "channels": ["y"], "seasons": [{"period": "1d"}]},
        timed(y.tolist()),
    )
    rows = get(client, "history")["rows"]
    assert (abs(numbers(rows, "y") - 20) < 5 * numbers(rows, "y_std")).all()
    assert rows[-1]["y_std"] < 0.03
    assert rows[-1]["y_season"] is None


def test_quantities_with_different_damping_are_as_if_alone(client):
    data = {"columns": {"t": T.tolist(), "y": Y.tolist(), "z": (Y**2).tolist()}}
    model = {**TREND, "channels": ["y", "z"], "damping": {"z": 4}}
    both = filtered(client, model, data)["state"]["mean"]
    y = filtered(client, TREND, data)["state"]["mean"]
    z = filtered(client, {**TREND, "channels": ["z"], "damping": 4}, data)["state"]["mean"]
    assert both == pytest.approx(y | z)


def test_mauna_loa_beats_seasonal_naive_with_drift(client, public_data):
    ours, naive, covered = records.co2_forecasts(client, public_data, range(1975, 2000))
    assert records.rms(ours) < 0.9 * records.rms(naive)
    assert 0.9 < pl.Series(covered).mean() < 0.99


HELD = {**TREND, "measurement_std": 0.1, "process_std": 0.001, "hold": "24h"}
RAMP = timed([100, 101, 102, 103], 60)


@pytest.mark.parametrize("outliers", ["keep", "reject"])
@pytest.mark.parametrize("process", [1e-5, 1e-3, 0.1])
def test_silence_brings_the_rate_back_to_zero(client, outliers, process):
    model = {**HELD, "outliers": outliers, "process_std": process}
    assert create(client, model, RAMP)["state"]["mean"]["y_rate"] == pytest.approx(1 / 60)
    state = get(client, "state", at=3780)
    assert state["mean"] == {"y": pytest.approx(103, abs=0.2), "y_rate": pytest.approx(0, abs=2e-4)}
    assert (state["count"], state["last_measured"]) == (4, 180)
    assert state["std"]["y"] >= 0.1


def test_a_hold_ends_with_its_time_or_with_a_row_of_nothing_measured(client):
    model = {**HELD, "kind": "level", "process_std": 0.1, "hold": "1h", "channels": ["y", "z"]}
    create(client, model, [*RAMP, {"t": 200, "z": 1}])

    def variance(at):
        return get(client, "state", at=at)["std"]["y"] ** 2

    assert variance(3700) < 3
    assert variance(13_780) == pytest.approx(100, rel=0.03)
    post(client, {"t": 700, "y": "unavailable"})
    assert variance(3700) == pytest.approx(30, rel=0.03)


@pytest.mark.usefixtures("small_chunks")
def test_asking_about_a_silence_changes_nothing(client):
    create(client, HELD, [*RAMP, {"t": 9000, "y": 104}])
    grid = get(client, "history", every=500)["rows"]
    assert column(grid, "y")[3:18] == pytest.approx([103] * 15, abs=0.05)
    for row in grid[1::4]:
        state = get(client, "state", at=row["t"])
        assert (row["y"], row["y_std"]) == pytest.approx((state["mean"]["y"], state["std"]["y"]))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"seasons": [{"period": "1d", "harmonics": 200}]}, "ESTIMAND_MAX_STATES"),
        ({"seasons": [{"harmonics": 2}]}, "period"),
        ({"damping": {"z": 5}}, "unknown name 'z'"),
        ({"damping": "soon"}, "duration"),
        ({"kind": "level", "damping": 5}, "'damping' is unknown"),
        ({"channels": {"y": ["a"], "z": ["a"]}}, "two columns"),
        ({"resolution": -1}, "negative"),
        ({"outliers": "drop"}, "'keep' or 'reject'"),
    ],
)
def test_wrong_keys_are_explained(client, keys, message):
    assert message in refused(client.put(S, json={**TREND, **keys}))
