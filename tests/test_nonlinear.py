"""The extended and unscented filters, against the Kalman filter, FilterPy and exact moments."""

import math

import numpy as np
import pytest
from filterpy import kalman
from numpy.testing import assert_allclose
from scipy import stats

from tests.calls import S, create, filtered, get, numbers, ok, post, refused, timed
from tests.nonlinear_models import (
    PENDULUM,
    WALK,
    as_formulas,
    example,
    random_linear,
    random_rows,
    swing,
    without,
)

both = pytest.mark.parametrize("method", ["ekf", "ukf"])


@both
@pytest.mark.parametrize("seed", range(24))
def test_linear_formulas_give_the_kalman_filter_and_smoother(client, seed, method):
    rng = np.random.default_rng(seed)
    model = random_linear(rng, continuous=seed % 2)
    rows = random_rows(rng, model, 40)
    for smoothed in (False, True):
        exact = filtered(client, model, rows, smoothed=smoothed)
        found = filtered(client, as_formulas(model, method, seed % 3), rows, smoothed=smoothed)
        for name in exact["rows"][0]:
            assert_allclose(numbers(found["rows"], name), numbers(exact["rows"], name), 1e-9, 1e-10)
        for key in ("cov", "log_likelihood"):
            assert_allclose(found["state"][key], exact["state"][key], 1e-9, 1e-12)


def radar(x):
    px, py, vx, vy = x.ravel()
    distance = math.hypot(px, py)
    return np.array([[distance], [math.atan2(py, px)], [(px * vx + py * vy) / distance]])


def radar_slopes(x):
    px, py, vx, vy = x.ravel()
    r, turn = math.hypot(px, py), vx * py - vy * px
    return np.array(
        [
            [px / r, py / r, 0, 0],
            [-py / r**2, px / r**2, 0, 0],
            [py * turn / r**3, -px * turn / r**3, px / r, py / r],
        ]
    )


def test_the_ekf_matches_filterpys_with_jacobians_by_hand(client):
    rng, peer = np.random.default_rng(1), kalman.ExtendedKalmanFilter(4, 3)
    peer.x, peer.P = np.array([[-9.0], [4], [0], [-1]]), np.eye(4)
    peer.R, rows, means, before = np.diag([0.3, 0.03, 0.3]) ** 2, [], [], None
    for t in np.cumsum(rng.integers(1, 9, 80)) / 32:
        # The target passes behind the radar, where its bearing leaps by a turn.
        z = radar(np.array([-9, 4 - t, 0, -1])) + rng.normal(size=(3, 1)) * [[0.3], [0.03], [0.3]]
        dt, before = 0 if before is None else t - before, t
        push = np.vstack((np.eye(2) * dt**2 / 2, np.eye(2) * dt))
        peer.F, peer.Q = np.eye(4) + dt * np.eye(4, k=2), 9 * push @ push.T
        peer.predict()
        peer.update(
            z,
            radar_slopes,
            radar,
            residual=lambda a, b: a - b - [[0], [math.tau], [0]] * np.rint((a - b) / math.tau),
        )
        rows.append(
            dict(zip(("t", "range", "bearing", "range_rate"), (t, *z.ravel()), strict=True))
        )
        means.append(peer.x.ravel())
    model = example("tracking", "straight.json") | {"prior": {"mean": [-9, 4, 0, -1], "std": 1}}
    answer = filtered(client, model, rows)
    assert_allclose(
        np.transpose([numbers(answer["rows"], k) for k in model["states"]]), means, 1e-9, 1e-10
    )
    assert_allclose(answer["state"]["cov"], peer.P, 1e-9, 1e-12)
    assert abs(numbers(answer["rows"], "bearing_z")).max() < 4


def test_the_ukf_matches_filterpys_in_one_dimension(client):
    points = kalman.JulierSigmaPoints(1, kappa=2)
    peer = kalman.UnscentedKalmanFilter(
        1, 1, 1, np.exp, lambda x, _: 0.8 * x + np.sin(x) / 5, points
    )
    peer.Q, peer.R, readings = np.array([[0.04]]), np.array([[0.25]]), [1.2, 0.7, 2.5, 1.9, 1.1]
    for y in readings:
        peer.predict()
        peer.sigmas_f = points.sigma_points(peer.x, peer.P)
        peer.update(y)
    model = WALK | {"transition": {"x": "0.8*x + sin(x)/5"}, "observation": {"y": "exp(x)"}}
    state = filtered(client, model | {"process_std": 0.2, "measurement_std": 0.5}, timed(readings))[
        "state"
    ]
    assert_allclose([state["mean"]["x"], state["cov"][0][0]], [peer.x[0], peer.P[0, 0]], 1e-11)


def test_the_ukf_has_the_exact_moments_of_squares_in_many_dimensions(client):
    names, mean, std = [*"abcdef"], np.arange(6.0), np.linspace(0.5, 3, 6)
    model = WALK | {"states": names, "transition": {k: k for k in names}, "process_std": 0}
    model |= {"observation": {"y": " + ".join(f"{k}^2" for k in names) + " + r^2"}}
    model |= {"noises": {"r": {"std": 2}}, "prior": {"mean": [*mean], "std": [*std]}}
    (row,) = filtered(client, without(model, "measurement_std"), [{"y": 90}])["rows"]
    variance = (4 * mean**2 * std**2 + 2 * std**4).sum() + 2 * 2**4
    assert_allclose(
        [row["y_expected"], row["y_expected_std"] ** 2], [mean @ mean + std @ std + 4, variance]
    )


@both
def test_noises_inside_formulas_are_the_covariance_they_make(client, method):
    rows = [{"y": 1, "z": 2}, {"y": 2}, {"y": 0, "z": 1}, {"z": 5}]
    model = {"states": ["x", "v"], "channels": ["y", "z"], "prior": {"mean": 0, "std": 2}}
    exact = model | {
        "kind": "linear",
        "transition": [[1, 1], [0, 1]],
        "observation": [[1, 0], [0, 1]],
    }
    exact |= {"process_cov": [[1, 2], [2, 4]], "measurement_cov": [[9, 18], [18, 37]]}
    model |= {"kind": "nonlinear", "method": method, "noises": {"a": {"std": 2}, "r": {"std": 3}}}
    model |= {"transition": {"x": "max(x, x) + v + a/2", "v": "v + a"}, "measurement_std": {"z": 1}}
    model |= {"observation": {"y": "max(x, x) + r", "z": "v + 2*r"}}
    for ours, theirs in zip(
        *(filtered(client, m, rows, smoothed=True)["rows"] for m in (model, exact)), strict=True
    ):
        assert ours == pytest.approx(theirs, abs=1e-10)


def test_inputs_t_and_dt_are_those_of_each_step(client):
    model = WALK | {
        "states": ["x", "gaps", "times"],
        "inputs": ["u"],
        "step": "1m",
        "time_unit": "30s",
    }
    model |= {"transition": {"x": "x + u", "gaps": "gaps + dt^2", "times": "times + t"}}
    model |= {"prior": {"mean": 0, "std": 0}, "process_std": 0, "observation": {"y": "u*dt"}}
    rows = filtered(client, model, [{"t": 60, "u": 1}, {"t": 240, "u": 10}, {"t": 300}])["rows"]
    found = [[row[k] for k in ("x", "gaps", "times", "y_expected")] for row in rows]
    assert found == [[1, 0, 2, 0], [13, 12, 20, 60], [23, 16, 30, 20]]


@both
@pytest.mark.parametrize("x", ["x", "max(x, x)"])
def test_a_sharp_sensor_after_a_wide_prior(client, method, x):
    model = WALK | {
        "states": ["x", "v"],
        "transition": {"x": f"{x} + v*dt", "v": "v"},
        "method": method,
    }
    model |= {
        "observation": {"y": x},
        "prior": {"mean": 0, "std": 1e5},
        "process_std": 0,
        "measurement_std": 1e-4,
    }
    state = create(client, model, timed([2, 5, 8, 11]))["state"]
    assert_allclose(list(state["mean"].values()), [11, 3], 1e-10)
    assert_allclose(state["cov"], [[7e-9, 3e-9], [3e-9, 2e-9]], 1e-8)


@both
@pytest.mark.parametrize("x", ["x", "max(x, x)"])
def test_the_update_sees_the_steps_own_noise(client, method, x):
    model = WALK | {"method": method, "transition": {"x": x}, "observation": {"y": x}}
    state = create(client, model, {"y": 3})["state"]
    assert_allclose([state["mean"]["x"], state["cov"][0][0]], [2, 2 / 3], 1e-13)


@both
@pytest.mark.parametrize("x", ["x", "atan2(sin(x), cos(x))", "x % (2*pi)"])
def test_angles_wrap_in_the_miss_the_state_and_the_mean(client, method, x):
    model = WALK | {
        "method": method,
        "transition": {"x": x},
        "angles": ["x", "y"],
        "process_std": 0,
    }
    two = math.radians(2)
    heading = {"prior": {"mean": math.radians(179), "std": two}, "measurement_std": two}
    answer = filtered(
        client, model | heading | {"observation": {"y": x}}, [{"y": math.radians(-177)}]
    )
    (row,), state = answer["rows"], answer["state"]
    assert_allclose(np.degrees([state["mean"]["x"], row["x"], row["x_std"]]), [-179, -179, 2**0.5])
    assert row["y_z"] == pytest.approx(2**0.5)
    for std in (1.5, 3):
        state = filtered(client, model | {"prior": {"mean": 0, "std": std}}, [{"t": 1}])["state"]
        assert_allclose([state["mean"]["x"], state["std"]["x"]], [0, std], atol=1e-12)


@both
def test_a_spinning_wheel_is_smoothed_as_its_unwrapped_angle_is(client, method):
    turned = 0.9 * np.arange(60) + np.random.default_rng(2).normal(size=60) / 10
    model = {
        "states": ["a", "w"],
        "prior": {"mean": [0, 1], "std": 0.3},
        "process_std": 0.02,
        "measurement_std": 0.1,
    }
    exact = model | {
        "kind": "linear",
        "derivative": [[0, 1], [0, 0]],
        "observation": [[1, 0]],
        "channels": ["y"],
    }
    model |= {
        "kind": "nonlinear",
        "derivative": {"a": "w", "w": 0},
        "observation": {"y": "a"},
        "angles": ["a"],
        "method": method,
    }
    ours = filtered(client, model, timed(turned % math.tau), smoothed=True)["rows"]
    theirs = filtered(client, exact, timed(turned), smoothed=True)["rows"]
    assert_allclose(numbers(ours, "a"), np.angle(np.exp(1j * numbers(theirs, "a"))), atol=1e-9)
    for name in ("w", "a_std", "y_z"):
        assert_allclose(numbers(ours, name), numbers(theirs, name), atol=1e-9)


CHARGE = WALK | {
    "bounds": {"x": [0, 1]},
    "prior": {"mean": 0.97, "std": 0.05},
    "process_std": 0,
    "measurement_std": 0.05,
}


@pytest.mark.parametrize("method", ["ekf", "ukf", "particle"])
def test_a_bounded_state_and_its_intervals_stay_inside(client, method):
    state = create(client, CHARGE | {"method": method, "particles": 50_000}, {"y": 1.07})["state"]
    std = 0.05 / 2**0.5
    exact, error = (
        stats.truncnorm(-1.02 / std, -0.02 / std, 1.02, std),
        1e-3 if method == "particle" else 1e-12,
    )
    found = [state["mean"]["x"], state["std"]["x"], *state["interval"]["x"]]
    assert_allclose(found, [exact.mean(), exact.std(), *exact.interval(0.95)], atol=error)
    ok(
        client.put(
            S, json=CHARGE | {"method": method, "process_std": 0.2}, params={"replace": True}
        )
    )
    post(client, [{"y": y} for y in [1.3] * 30 + [-0.2] * 30])
    for row in get(client, "forecast", steps=50, level=0.999)["rows"]:
        assert 0 <= row["x_interval_low"] < row["x"] < row["x_interval_high"] <= 1
    history = numbers(get(client, "history", smoothed=method != "particle")["rows"], "x")
    assert 0 <= history.min() < 0.05 < 0.95 < history.max() <= 1


def test_bounds_are_not_counted_again_at_every_row(client):
    first, *_, last = filtered(client, CHARGE, [{"t": t} for t in range(200)])["rows"]
    assert (last["x"], last["x_std"]) == (first["x"], first["x_std"])


def test_sigma_points_that_leave_a_domain_come_back(client):
    model = WALK | {
        "observation": {"y": "sqrt(x)"},
        "prior": {"mean": 1, "std": 3},
        "process_std": 0.01,
    }
    state = filtered(client, model | {"measurement_std": 0.1}, [{"y": 2}] * 60)["state"]
    assert state["mean"]["x"] == pytest.approx(4, abs=0.1)


@both
def test_error_bars_cover_a_pendulum(client, method):
    rng, misses = np.random.default_rng(3), {False: [], True: []}
    for _ in range(40):
        truth, y = swing(rng, 300)
        for smoothed, found in misses.items():
            rows = filtered(client, PENDULUM | {"method": method}, timed(y), smoothed=smoothed)[
                "rows"
            ]
            found.append((numbers(rows, "a") - truth[:, 0], numbers(rows, "a_std")))
    for found in misses.values():
        assert 0.92 < np.mean([abs(miss) < 1.96 * std for miss, std in found]) < 0.98
    assert np.std([m for m, _ in misses[True]]) < 0.8 * np.std([m for m, _ in misses[False]])


@both
def test_spikes_are_rejected_and_a_real_move_is_followed(client, method):
    model = WALK | {"observation": {"y": "x + x^3/100"}, "method": method, "outliers": "reject"}
    model |= {"process_std": 0.001, "measurement_std": 0.1}
    rows = filtered(client, model, timed([0.0] * 20 + [50.0] + [0.0] * 20 + [5 + 1.25] * 20))[
        "rows"
    ]
    assert rows[20]["outlier"]
    assert_allclose(numbers(rows[20:41], "x"), 0, atol=1e-9)
    assert_allclose(numbers(rows[48:], "x"), 5, atol=0.15)


@pytest.mark.parametrize(
    ("file", "marks"),
    [("straight.json", [0.11, 0.11, 0.52, 0.52]), ("model.json", [0.09, 0.10, 0.40, 0.30])],
)
def test_udacitys_lidar_and_radar(client, public_data, file, marks):
    path = public_data / "sensors/udacity/obj_pose-laser-radar-synthetic-input.txt"
    rows, truth = [], []
    for sensor, *cells in map(str.split, path.read_text().splitlines()):
        names = ["x", "y"] if sensor == "L" else ["range", "bearing", "range_rate"]
        rows.append(dict(zip(names, map(float, cells), strict=False), t=int(cells[len(names)])))
        truth.append([float(cell) for cell in cells[len(names) + 1 :][:4]])
    create(client, example("tracking", file))
    history = post(client, rows, precision="us", rows=True)["rows"]
    found = {name: numbers(history, name) for name in get(client, "state")["names"]}
    if "speed" in found:
        found["vx"], found["vy"] = found["speed"] * [
            np.cos(found["heading"]),
            np.sin(found["heading"]),
        ]
    misses = np.transpose([found[name] for name in ("px", "py", "vx", "vy")]) - truth
    errors = np.sqrt((misses**2).mean(axis=0))
    assert (errors <= marks).all()


@pytest.mark.parametrize("method", ["ekf", "ukf", "particle"])
@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (
            {"observation": {"y": "x + log(u)"}},
            ["observation.y", "'x + log(u)'", "no finite value"],
        ),
        ({"transition": {"x": "x + sqrt(u)"}}, ["transition.x", "'x + sqrt(u)'", "near x = "]),
        ({"transition": {"x": "x*where(u < 0, 1e200, 1)"}}, ["transition.x", "diverges"]),
    ],
)
def test_a_formula_that_fails_names_itself_and_the_row(client, method, keys, words):
    create(client, WALK | {"method": method, "inputs": ["u"]} | keys, [{"y": 1, "u": 1}] * 3)
    before = get(client, "state"), get(client, "measurements")
    rows = [{"t": 5, "y": 1, "u": 1}, {"t": 9, "y": 1, "u": 1}, {"t": 7, "y": 1, "u": -1}]
    message = refused(client.post(f"{S}/measurements", json=rows))
    assert all(word in message for word in ["row 3, time 7", *words]), message
    assert (get(client, "state"), get(client, "measurements")) == before


@pytest.mark.parametrize("method", ["ekf", "ukf", "particle"])
def test_a_channel_that_is_not_measured_cannot_fail(client, method):
    model = WALK | {"method": method, "observation": {"y": "x", "z": "log(x - 100)"}}
    (row,) = filtered(client, model, [{"y": 3}])["rows"]
    assert (row["x"], row["z_expected"]) == (pytest.approx(2, abs=0.1), None)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (
            {"transition": {"x": "x + drfit"}, "constants": {"drift": 1}},
            "character 5 is unknown. Did you mean 'drift'?",
        ),
        (
            {"observation": {"y": "ocb(x)"}, "tables": {"ocv": {"x": [0, 1], "y": [0, 1]}}},
            "Did you mean 'ocv'",
        ),
        ({"observation": {"y": "__import__('os')"}}, "observation.y"),
        ({"transition": {}}, "no formula for 'x'"),
        ({"transition": {"x": "x", "z": "x"}}, "unknown name 'z'"),
        ({"derivative": {"x": 0}}, "one of transition"),
        ({"observation": {}}, "Give observation"),
        ({"prior": {"mean": {}, "std": {}}}, "place to start"),
        ({"constants": {"x": 1}}, "two things"),
        ({"constants": {"dt": 1}}, "could not use the name"),
        ({"angles": ["q"]}, "unknown name"),
        ({"bounds": {"x": [1, 0]}}, "lowest, highest"),
        ({"noises": {"q": {"std": 1}}}, "must be used"),
        ({"noises": {"q": {"kind": "uniform", "low": 0}}}, "'high', 'low'"),
        ({"noises": {"r": {}}, "observation": {"y": "x + r"}}, "Give its std"),
        ({"tables": {"f": {"x": [0, 0], "y": [0, 1]}}}, "twice"),
        ({"log_likelihood": {"y": "-(y - x)^2"}}, '"method":"particle"'),
        ({"transition": {"x": "x" + " " * 2000}}, "MAX_FORMULA_CHARACTERS"),
        ({"method": "particle", "particles": 10**7}, "MAX_PARTICLES"),
        ({"method": "particle", "process_std": "learn"}, "paste in"),
        ({"method": "particle", "measurement_std": 0}, "No particle could match"),
        ({"method": "particle", "outliers": "reject"}, "student_t"),
    ],
    ids=str,
)
def test_a_wrong_model_is_explained(client, keys, words):
    assert words in refused(client.put(S, json=WALK | keys))
