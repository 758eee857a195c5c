"""The particle filter, against the Kalman filter and a fine grid."""

import sqlite3

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from estimators.filters.protocol import Block, Record
from service.schemas.models import parse_spec
from tests.calls import S, create, filtered, get, numbers, ok, post, refused, timed
from tests.nonlinear_models import WALK, as_formulas, random_linear, random_rows, without

CLOUD = WALK | {"method": "particle", "particles": 50_000}


@pytest.mark.parametrize("seed", range(8))
def test_linear_formulas_give_the_kalman_filter_within_monte_carlo_error(client, seed):
    rng = np.random.default_rng(seed)
    model = random_linear(rng, continuous=seed % 2)
    rows = random_rows(rng, model, 20)
    for k, row in enumerate(rows):
        # The readings are drawn from what the model expects.
        said = filtered(client, model, rows[: k + 1])["rows"][-1]
        for name in sorted(row.keys() & {"y0", "y1", "y2"}):
            row[name] = rng.normal(said[f"{name}_expected"], said[f"{name}_expected_std"] / 2)
    exact = filtered(client, model, rows)
    found = filtered(client, as_formulas(model, "particle") | {"particles": 30_000}, rows)
    # Five standard errors, of a sample that earlier resampling has made worth a quarter as much.
    error = 10 / numbers(found["rows"], "effective_particles").min() ** 0.5
    for name in [*exact["state"]["names"], "y0_expected"]:
        std = numbers(exact["rows"], f"{name}_std")
        assert_allclose(
            numbers(found["rows"], name) / std, numbers(exact["rows"], name) / std, atol=error
        )
        assert_allclose(numbers(found["rows"], f"{name}_std"), std, error)
    assert found["state"]["log_likelihood"] == pytest.approx(
        exact["state"]["log_likelihood"], abs=2 * error
    )


def grid_filter(readings, prior, step, likelihood):
    """By row: the mean, the standard deviation and the 95% interval. Then the log-likelihood."""
    x = np.linspace(-30, 30, 2401)
    p, kernel, found, score = prior(x) * 0.025, step(x[:, None], x) * 0.025, [], 0
    for y in readings:
        p = kernel @ p * likelihood(y, x)
        score, p = score + np.log(p.sum()), p / p.sum()
        ends = np.interp([0.025, 0.975], np.cumsum(p) - p / 2, x)
        found.append([p @ x, np.sqrt(p @ x**2 - (p @ x) ** 2), *ends])
    return np.array(found), score


def assert_matches(answer, grid, error):
    found, score = grid
    ours = np.transpose([numbers(answer["rows"], name) for name in ("x", "x_std")])
    assert_allclose((ours - found[:, :2]) / found[:, 1:2], 0, atol=error)
    assert_allclose(answer["state"]["interval"]["x"], found[-1, 2:], atol=2 * error * found[-1, 1])
    assert answer["state"]["log_likelihood"] == pytest.approx(score, abs=3 * error)


def test_a_belief_with_two_peaks_matches_a_grid(client):
    readings = [2.1, 3.5, 1.2, 4.4, 0.3, 2.9, 3.3, 1.8, 5.0, 2.6]
    model = CLOUD | {
        "transition": {"x": "x/2 + 10*x/(1 + x^2) + 0.2"},
        "observation": {"y": "x^2/10"},
    }
    grid = grid_filter(
        readings,
        stats.norm.pdf,
        lambda new, x: stats.norm.pdf(new, x / 2 + 10 * x / (1 + x * x) + 0.2),
        lambda y, x: stats.norm.pdf(y, x * x / 10),
    )
    assert grid[0][-1, 2] < -4 < 4 < grid[0][-1, 3]
    assert_matches(filtered(client, model | {"particles": 200_000}, timed(readings)), grid, 0.04)


LAWS = {
    "normal": ({"std": 2}, stats.norm(0, 2).pdf),
    "student_t": ({"scale": 0.7, "df": 4}, stats.t(4, 0, 0.7).pdf),
    "uniform": ({"low": -2.0125, "high": 3.0125}, stats.uniform(-2.0125, 5.025).pdf),
    "mixture": (
        {"weights": [0.6, 0.3, 0.1], "mean": [0, 2, -1], "std": [0.5, 1, 3]},
        lambda e: (
            0.6 * stats.norm.pdf(e, 0, 0.5)
            + 0.3 * stats.norm.pdf(e, 2)
            + 0.1 * stats.norm.pdf(e, -1, 3)
        ),
    ),
}


@pytest.mark.parametrize("kind", LAWS)
def test_each_law_as_process_and_as_sensor_noise(client, kind):
    (keys, density), readings = LAWS[kind], [0.5, 2, -1, 1.5, 3, 0]
    model = without(CLOUD, "process_std", "measurement_std")
    model |= {
        "noises": dict.fromkeys("qr", keys | {"kind": kind}),
        "transition": {"x": "x + q"},
        "observation": {"y": "x - 2*r"},
    }
    grid = grid_filter(
        readings,
        stats.norm.pdf,
        lambda new, x: density(new - x),
        lambda y, x: density((x - y) / 2) / 2,
    )
    assert_matches(filtered(client, model, timed(readings)), grid, 0.04)


def test_any_log_likelihood(client):
    counts = [0, 3, 1, 7, 4, 0, 2]
    model = without(CLOUD, "observation", "measurement_std") | {
        "log_likelihood": {"y": "y*x - exp(x) - lgamma(y + 1)"}
    }
    grid = grid_filter(
        counts, stats.norm.pdf, stats.norm.pdf, lambda y, x: stats.poisson.pmf(y, np.exp(x))
    )
    answer = filtered(client, model, timed(counts))
    assert_matches(answer, grid, 0.04)
    assert answer["rows"][0]["y_expected"] is None


def test_weights_do_not_underflow():
    built = parse_spec(CLOUD | {"particles": 3, "process_std": 0, "measurement_std": 0.1}).build()
    carry = built.start()
    carry.numbers[:3] = 0, 0.001, 0.002
    block = Block(np.array([1]), np.array([[5.0]]), np.empty((0, 1)), np.empty((1, 0)))
    carry, trace = built.run(carry, block, Record.ROWS)
    weights = np.exp(carry.numbers[8:11])
    assert_allclose(weights / weights.sum(), [0.18634546, 0.30721636, 0.50643818], atol=1e-8)
    assert trace.outlier[0]


def test_a_reading_that_no_particle_allows_is_flagged_and_skipped(client):
    model = without(CLOUD, "measurement_std") | {
        "observation": {"y": "x + r"},
        "noises": {"r": {"kind": "uniform", "low": -1, "high": 1}},
    }
    _, wild, _ = filtered(client, model, timed([0, 90, 0]))["rows"]
    _, blank, _ = filtered(client, model, timed([0, None, 0]))["rows"]
    assert wild["outlier"]
    assert (wild["x"], wild["x_std"]) == (blank["x"], blank["x_std"])


def test_forecasts_have_the_samples_quantiles(client):
    create(
        client,
        CLOUD | {"observation": {"y": "exp(x)"}, "process_std": 0.5, "measurement_std": 1e-3},
        {"t": 0},
    )
    for step, row in enumerate(get(client, "forecast", steps=3, level=0.8)["rows"], 2):
        ends = stats.norm.interval(0.8, 0, (1 + step / 4) ** 0.5)
        assert_allclose([row["x_interval_low"], row["x_interval_high"]], ends, atol=0.04)
        assert_allclose(np.log([row["y_low"], row["y_high"]]), ends, atol=0.04)


def test_the_seed_decides(client):
    states = [
        filtered(client, CLOUD | {"seed": seed}, timed([1, 2]))["state"] for seed in (7, 7, 8)
    ]
    assert states[0] == states[1] != states[2]


def test_constants_that_are_states_keep_an_honest_spread(client):
    rng = np.random.default_rng(1)
    u = rng.normal(2, 1, 3000)
    data = {"columns": {"u": u.tolist(), "y": (0.5 - 0.3 * u + rng.normal(size=3000)).tolist()}}
    model = CLOUD | {
        "states": ["a", "b"],
        "inputs": ["u"],
        "transition": {"a": "a", "b": "b"},
        "observation": {"y": "a + b*u"},
        "process_std": 0,
    }
    found, exact = (
        filtered(client, model | {"method": method, "particles": 2000}, data, rows=False)["state"]
        for method in ("particle", "ekf")
    )
    for name, std in exact["std"].items():
        assert found["mean"][name] == pytest.approx(exact["mean"][name], abs=0.7 * std)
        assert found["std"][name] == pytest.approx(std, rel=0.3)


def test_angles_are_averaged_across_the_cut(client):
    model = CLOUD | {
        "angles": ["x"],
        "prior": {"mean": 3.1, "std": 0.2},
        "process_std": 0,
        "measurement_std": 0.2,
    }
    answer = filtered(client, model, [{"y": -3}])
    mean, std = (3.1 + 2 * np.pi - 3) / 2 - 2 * np.pi, 0.2 / 2**0.5
    state = answer["state"]
    assert_allclose(
        [state["mean"]["x"], state["std"]["x"], *state["interval"]["x"]],
        [mean, std, *stats.norm.interval(0.95, mean, std)],
        atol=0.01,
    )
    assert answer["rows"][0]["y_z"] == pytest.approx((2 * np.pi - 6.1) / 0.2 / 2**0.5, abs=0.03)


def test_a_degenerate_sample_is_a_finding(client):
    create(client, CLOUD | {"particles": 500}, timed([0.3, -0.5, 1.1]))
    assert get(client, "diagnostics")["findings"] == []
    post(client, {"t": 3, "y": 0.5, "y_std": 1e-4})
    assert "degenerated" in get(client, "diagnostics")["findings"][0]
    assert "no smoother" in refused(client.get(f"{S}/history?smoothed=true"))


def test_particles_are_not_written_with_each_reading(serve, tmp_path):
    with serve() as client:
        create(client, CLOUD)
        states = [post(client, {"y": k % 3})["state"] for k in range(300)]
    with sqlite3.connect(tmp_path / "estimand.db") as store:
        assert store.execute("SELECT count(*) FROM checkpoints").fetchone() == (1,)
    with serve() as client:
        assert ok(client.get(S))["state"] == states[-1]


@pytest.mark.parametrize("method", ["ekf", "ukf", "particle"])
def test_a_crossing_follows_the_reflection_principle(client, method):
    model = without(WALK, "transition") | {"derivative": {"x": 0}, "prior": {"mean": 0, "std": 0}}
    create(client, model | {"method": method}, {"t": 0})
    answer = get(client, "crossing", above=2, horizon=16)
    assert answer["probability"] == pytest.approx(2 * stats.norm.sf(0.5), abs=0.025)
    assert answer["median"] == pytest.approx((2 / stats.norm.isf(0.25)) ** 2, rel=0.1)
