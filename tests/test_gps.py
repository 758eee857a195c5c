"""Positions anywhere on Earth."""

import numpy as np
import pytest

from benchmarks import records
from tests.calls import S, column, create, filtered, get, numbers, ok, refused

GPS = {"kind": "gps", "measurement_std": 3, "process_std": 0.1}
# The length of a degree of latitude and of longitude on WGS 84, in metres, by latitude.
DEGREES = {0: (110574.3, 111319.5), 45: (111131.8, 78846.8), -75: (111618.4, 28902.0)}


def drive(lat, lon, count=300, noise=0.0, east=8, north=-6):
    errors = np.random.default_rng(0).normal(size=(count, 2)) * noise
    t = np.arange(count) - count + 1
    lats = lat + (north * t + errors[:, 0]) / DEGREES[lat][0]
    lons = (lon + (east * t + errors[:, 1]) / DEGREES[lat][1] + 180) % 360 - 180
    return [{"t": k, "lat": a, "lon": b} for k, (a, b) in enumerate(zip(lats, lons, strict=True))]


@pytest.mark.parametrize("lon", [0.001, 13.7, -179.999])
@pytest.mark.parametrize("lat", DEGREES)
def test_it_is_a_trend_in_metres_wherever_it_is(client, lat, lon):
    answer = filtered(client, GPS, drive(lat, lon))
    state, flat = answer["state"], {**GPS, "kind": "trend", "channels": ["y"]}
    expected = filtered(client, flat, [{"t": t, "y": 0} for t in range(300)])["state"]["std"]
    assert [*state["mean"].values()][:2] == pytest.approx([lat, lon], abs=1e-6)
    assert [*state["mean"].values()][2:] == pytest.approx([8, -6], abs=1e-3)
    metres = np.array([*state["std"].values()]) * [*DEGREES[lat], 1, 1]
    assert metres == pytest.approx(np.repeat([*expected.values()], 2), rel=1e-5)
    assert (
        state["position_std"] == answer["rows"][-1]["position_std"] == pytest.approx(expected["y"])
    )
    assert np.nanmax(abs(numbers(answer["rows"], "lon_z"))) < 0.1


def test_over_the_pole(client):
    away = (np.arange(61) - 30.5) * 10 / 111693.9
    rows = [{"t": t, "lat": 90 - abs(x), "lon": 10 if x < 0 else -170} for t, x in enumerate(away)]
    answer = filtered(client, GPS, rows)
    assert not any(column(answer["rows"], "outlier"))
    assert column(answer["rows"], "north_speed")[1:] == pytest.approx(
        [10] * 30 + [-10] * 30, abs=1e-3
    )


def test_the_noise_is_learned_in_metres_and_a_wild_fix_is_left_out(client):
    rows = drive(45, 7, 2000, 4)
    rows[1500] |= {"lat": 0, "lon": 0}
    rows[1600] |= {"lat": 999}
    answer = create(client, {"kind": "gps"}, rows)
    assert answer["learned"]["measurement_std"] == pytest.approx({"lat": 4, "lon": 4}, rel=0.04)
    assert answer["outliers"] == 2
    assert answer["state"]["mean"]["east_speed"] == pytest.approx(8, abs=0.05)
    pasted = filtered(client, {"kind": "gps", **answer["learned"]}, {"session": "s"})
    assert pasted["state"] == answer["state"]
    assert get(client, "diagnostics")["channels"]["lat"]["innovation_size"] == pytest.approx(
        1, abs=0.06
    )


def test_accuracy_speed_and_course(client):
    model = {**GPS, "measurement_std": {"lat": 3, "lon": 3, "speed": 0.2}}
    fix = {"t": 0, "lat": 45, "lon": 7, "accuracy": 12, "speed": 10, "course": 330}
    state = create(client, model, fix)["state"]
    assert [*state["mean"].values()] == pytest.approx([45, 7, -5, 75**0.5])
    assert (state["position_std"], state["std"]["east_speed"]) == pytest.approx((12, 0.2))
    (ahead,) = get(client, "forecast", steps=1, every=10)["rows"]
    assert (ahead["lat"] - 45) * DEGREES[45][0] == pytest.approx(10 * 75**0.5, rel=1e-4)
    assert (ahead["speed_expected"], ahead["course_expected"]) == pytest.approx((10, 330), abs=0.01)
    north = get(client, "crossing", state="lat", above=45 + 866 / DEGREES[45][0], horizon="5m")
    assert north["median"] == pytest.approx(100, abs=1)


def test_a_prior_is_in_degrees_and_its_spread_in_metres(client):
    prior = {"mean": [45, 7, 3, 4], "std": [50, 50, 1, 1]}
    state = ok(client.put(S, json={**GPS, "prior": prior}), 201)["state"]
    assert [*state["mean"].values(), state["position_std"]] == pytest.approx([45, 7, 3, 4, 50])


def test_a_fix_that_a_logger_repeats_counts_once_but_standing_still_is_seen(client):
    fixes = drive(0, 0, 60)
    repeated = [fix | {"t": fix["t"] + k / 10} for fix in fixes for k in range(10)][:-9]
    once, often = (filtered(client, GPS, rows)["state"] for rows in (fixes, repeated))
    assert often["std"] == pytest.approx(once["std"])
    parked = fixes + [fixes[-1] | {"t": 60 + t} for t in range(120)]
    assert filtered(client, GPS, parked)["state"]["mean"]["east_speed"] == pytest.approx(
        0, abs=0.01
    )


def test_a_real_drive_has_the_receivers_speeds(client, public_data):
    ours, theirs = records.drive_speeds(client, public_data)
    assert records.rms(ours - theirs) < 1.2


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"channels": ["lat"]}, "needs lat and lon"),
        ({"channels": ["lat", "lon", "speed"]}, "both speed and course"),
        ({"measurement_std": {"lat": 1, "lon": 2}}, "must be equal"),
        ({"process_std": None, "process_cov": 1}, "in metres"),
        ({"prior": {"mean": {"east_speed": 1}, "std": 1}}, "has a mean for"),
    ],
)
def test_wrong_keys_are_explained(client, keys, message):
    assert message in refused(client.put(S, json={**GPS, **keys}))


@pytest.mark.parametrize("pace", [0.2, 1])
def test_coarse_coordinates_keep_honest_error_bars(client, pace):
    truth = drive(45, 7, 900, 0, pace, 0.3 * pace)
    rows = [
        {key: round(value, 4) for key, value in row.items()}
        for row in drive(45, 7, 900, 0.5, pace, 0.3 * pace)
    ]
    answer = filtered(client, {"kind": "gps"}, rows)
    assert answer["learned"]["resolution"] == {"lat": 1e-4, "lon": 1e-4}
    misses = abs(numbers(answer["rows"], "lon") - numbers(truth, "lon"))
    assert np.mean(misses < 2 * numbers(answer["rows"], "lon_std")) > 0.9
    assert answer["state"] == filtered(client, {"kind": "gps", **answer["learned"]}, rows)["state"]
