"""Differential equations, against SciPy's integrator and closed forms."""

import math
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

from tests.calls import S, create, filtered, get, post, refused
from tests.nonlinear_models import WALK, without

FLOW = without(WALK, "transition")
EVERY = pytest.mark.parametrize("method", ["ekf", "ukf", "particle"])


def after(client, model, gap, start=0):
    return filtered(client, model, [{"t": start}, {"t": start + gap}])["state"]


SYSTEMS = {
    "pendulum": (
        {"a": "b", "b": "-9.81*sin(a) - 0.1*b + cos(2*t)"},
        lambda t, a, b: (
            [b, -9.81 * np.sin(a) - 0.1 * b + np.cos(2 * t)],
            [[0, 1], [-9.81 * np.cos(a), -0.1]],
        ),
    ),
    "predators": (
        {"a": "a - a*b", "b": "a*b - 2*b"},
        lambda t, a, b: ([a - a * b, a * b - 2 * b], [[1 - b, -a], [b, a - 2]]),
    ),
    "stiff": (
        {"a": "-a*b", "b": "1e4*(a^2 - b)"},
        lambda t, a, b: ([-a * b, 1e4 * (a * a - b)], [[-b, -a], [2e4 * a, -1e4]]),
    ),
}


@pytest.mark.parametrize("gap", [0.05, 1, 8])
@pytest.mark.parametrize("name", SYSTEMS)
def test_the_ekf_follows_its_moment_equations(client, name, gap):
    formulas, field = SYSTEMS[name]

    def moments(t, z):
        rates, J = map(np.array, field(t, *z[:2]))
        flow = J @ z[2:].reshape(2, 2)
        return np.append(rates, flow + flow.T + np.diag([1e-4, 4e-4]))

    exact = solve_ivp(
        moments, (0, gap), [1.2, 0.5, 1e-3, 0, 0, 1e-3], "Radau", rtol=1e-9, atol=1e-13
    ).y[:, -1]
    model = FLOW | {
        "states": ["a", "b"],
        "derivative": formulas,
        "observation": {"y": "a"},
        "method": "ekf",
    }
    model |= {"prior": {"mean": [1.2, 0.5], "std": 1e-3**0.5}, "process_std": [0.01, 0.02]}
    state, std = after(client, model, gap), np.sqrt(exact[[2, 5]])
    assert_allclose((list(state["mean"].values()) - exact[:2]) / std, 0, atol=1e-3)
    assert_allclose((state["cov"] - exact[2:].reshape(2, 2)) / np.outer(std, std), 0, atol=2e-3)


@EVERY
def test_a_known_state_with_no_noise_follows_the_equation(client, method):
    model = FLOW | {
        "derivative": {"x": "x*(1 - x)"},
        "prior": {"mean": 0.01, "std": 0},
        "process_std": 0,
    }
    state = after(client, model | {"method": method}, 5)
    assert_allclose(
        [state["mean"]["x"], state["std"]["x"]], [1 / (1 + 99 * math.exp(-5)), 0], 1e-4, 1e-8
    )


@EVERY
@pytest.mark.parametrize("days", [1, 2, 4])
def test_a_cycle_cannot_hide_in_a_gap_of_whole_periods(client, method, days):
    model = FLOW | {"derivative": {"x": "sin(2*pi*t)^2"}, "time_unit": "1d", "method": method}
    model |= {"prior": {"mean": 0, "std": 0.01}, "process_std": 0}
    assert after(client, model, 86400 * days)["mean"]["x"] == pytest.approx(days / 2, abs=1e-3)


@pytest.mark.parametrize("method", ["ekf", "ukf"])
@pytest.mark.parametrize("x", ["x", "max(x, x)"])
def test_a_long_rest_is_exact_and_takes_few_steps(serve, method, x):
    model = FLOW | {
        "derivative": {"x": f"-0.5*{x}"},
        "prior": {"mean": 8, "std": 0},
        "method": method,
    }
    with serve(max_seconds=0.5) as client:
        for gap, expected in ((1, [4.8522452777, 1.2642411177]), (3600, [0, 2]), (1e9, [0, 2])):
            state = after(client, model | {"process_std": 2**0.5}, gap)
            assert_allclose([state["mean"]["x"], state["cov"][0][0]], expected, 1e-7, 1e-7)


def test_the_ukf_has_the_mean_that_curvature_brings(client):
    model = FLOW | {"states": ["x", "v"], "derivative": {"x": "v^2", "v": 0}, "process_std": [0, 1]}
    # E[v²] is 1 + t.
    assert after(client, model, 2)["mean"]["x"] == pytest.approx(4, rel=1e-6)


@pytest.mark.parametrize(
    ("method", "variance"), [("ekf", 0.09 * math.e), ("particle", math.e * math.expm1(0.09))]
)
def test_noise_in_a_derivative_is_white_in_itos_sense(client, method, variance):
    model = without(FLOW, "process_std") | {
        "derivative": {"x": "x/2 + x*w"},
        "noises": {"w": {"std": 0.3}},
    }
    state = after(
        client, model | {"prior": {"mean": 1, "std": 0}, "method": method, "particles": 50_000}, 1
    )
    assert state["mean"]["x"] == pytest.approx(math.exp(0.5), rel=5e-3)
    assert state["cov"][0][0] == pytest.approx(variance, rel=0.03)
    assert "white" in refused(client.put(S, json=model | {"derivative": {"x": "w^2"}}))


@EVERY
def test_a_fast_start_is_followed_however_long_the_gap(client, method):
    model = FLOW | {"derivative": {"x": "-x^3"}, "prior": {"mean": 100, "std": 1}, "process_std": 0}
    assert after(client, model | {"method": method}, 5e7)["mean"]["x"] == pytest.approx(
        1e-4, rel=1e-3
    )


@EVERY
def test_a_tank_drains_to_its_bound_and_stays(client, method):
    model = FLOW | {"derivative": {"x": "-sqrt(x)"}, "bounds": {"x": [0, None]}, "method": method}
    model |= {"prior": {"mean": 4, "std": 0.01}, "process_std": 0.001}
    assert after(client, model, 2)["mean"]["x"] == pytest.approx(1, abs=2e-3)
    assert 0 <= after(client, model, 10)["mean"]["x"] < 0.01


@EVERY
def test_a_state_that_blows_up_is_refused(client, method):
    create(
        client,
        FLOW
        | {
            "derivative": {"x": "x^2"},
            "prior": {"mean": 1, "std": 0.01},
            "process_std": 0,
            "method": method,
        },
        {"t": 0},
    )
    message = refused(client.post(f"{S}/measurements", json={"t": 5, "y": 1}))
    assert "row 1, time 5" in message
    assert "derivative.x" in message
    assert post(client, {"t": 0.5})["state"]["mean"]["x"] == pytest.approx(2, abs=0.01)


@EVERY
@pytest.mark.parametrize(
    "keys",
    [{"derivative": {"x": "sin(1000*t)"}}, {"transition": {"x": "sin(x)"}, "step": "1ms"}],
    ids=["flow", "steps"],
)
def test_a_gap_that_would_take_too_long_is_refused_early(client, method, keys):
    create(
        client,
        FLOW | keys | {"method": method, "process_std": 0, "prior": {"mean": 0, "std": 1e-3}},
        {"t": 0},
    )
    started = time.monotonic()
    assert "MAX_SECONDS" in refused(client.post(f"{S}/measurements", json={"t": 1e9}))
    assert time.monotonic() - started < 30
    assert get(client, "state")["count"] == 1
    # This is slow enough to leave the event loop, and is then done in a thread.
    assert post(client, {"t": 20})["state"]["count"] == 2


SCHEDULES = {
    "where(t % 24 >= 6 and t % 24 < 7, 1, 0)": 7,
    "(sin(2*pi*t/24) > 0.99)": 7 * 24 * math.acos(0.99) / math.pi,
    "(abs(t - 100) < 0.25)": 0.5,
    "exp(-100*(t - 30)^2)": math.sqrt(math.pi) / 10,
    "max(0, 1 - 10*abs(t - 5*u))": 0.1,
    "dose(t)": 1,
}


@EVERY
@pytest.mark.parametrize("formula", SCHEDULES)
def test_no_pulse_in_time_is_stepped_over(client, method, formula):
    model = FLOW | {
        "derivative": {"x": formula},
        "time_unit": "1h",
        "method": method,
        "inputs": ["u"],
    }
    model |= {"tables": {"dose": {"x": [0, 50, 51, 52, 60], "y": [0, 0, 1, 0, 0]}}}
    model |= {"prior": {"mean": 0, "std": 0.01}, "process_std": 0}
    state = filtered(client, model, [{"t": 0, "u": 9}, {"t": 7 * 86400}])["state"]
    assert state["mean"]["x"] == pytest.approx(SCHEDULES[formula], abs=2e-3)


@EVERY
def test_a_schedule_is_kept_at_real_dates(client, method):
    model = FLOW | {"derivative": {"x": "(t % 3600 < 1)"}, "method": method, "process_std": 0}
    model |= {"prior": {"mean": 0, "std": 0.01}}
    assert after(client, model, 86400, 1.7e9)["mean"]["x"] == pytest.approx(24, abs=2e-3)


@pytest.mark.parametrize("method", ["ekf", "ukf"])
@pytest.mark.parametrize("rate", ["-x/2", "-0.02*sqrt(x)", "-0.01"])
def test_a_state_that_rests_on_its_bound_stays_there(serve, method, rate):
    model = FLOW | {"derivative": {"x": rate}, "bounds": {"x": [0, None]}, "method": method}
    model |= {"prior": {"mean": 1, "std": 0.1}, "process_std": 0.01}
    with serve(max_seconds=2) as client:
        for gap in (1e3, 1e7):
            # Reflected, the noise keeps these within 0.005 to 0.03 of the bound on average.
            assert 0.002 < after(client, model, gap)["mean"]["x"] < 0.05


@EVERY
@pytest.mark.parametrize(
    "keys",
    [{"derivative": {"x": 0.01}}, {"transition": {"x": "x + 0.01"}, "step": 1}],
    ids=["flow", "steps"],
)
def test_a_state_that_is_driven_into_its_bound_arrives(client, method, keys):
    model = (
        FLOW
        | keys
        | {"bounds": {"x": [0, 1]}, "prior": {"mean": 0.5, "std": 0.2}, "method": method}
    )
    state = after(client, model | {"process_std": 1e-4}, 300)
    assert 0.995 < state["interval"]["x"][0] <= state["interval"]["x"][1] <= 1


@pytest.mark.parametrize("method", ["ekf", "ukf"])
def test_robertsons_stiff_reactions(serve, method):
    def rates(_, x):
        slow, fast, fastest = 0.04 * x[0], 1e4 * x[1] * x[2], 3e7 * x[1] ** 2
        return [fast - slow, slow - fast - fastest, fastest]

    exact = solve_ivp(rates, (0, 1e6), [1, 0, 0], "Radau", rtol=1e-9, atol=1e-16).y[:, -1]
    model = FLOW | {
        "states": [*"abc"],
        "observation": {"y": "a"},
        "process_std": 0,
        "method": method,
    }
    model |= {
        "derivative": {"a": "1e4*b*c - .04*a", "b": ".04*a - 1e4*b*c - 3e7*b^2", "c": "3e7*b^2"}
    }
    with serve(max_seconds=2) as client:
        state = after(client, model | {"prior": {"mean": [1, 0, 0], "std": [1e-3, 0, 0]}}, 1e6)
    assert_allclose(list(state["mean"].values()), exact, 1e-3)


@EVERY
def test_a_thermostat_slides_along_its_switch(serve, method):
    model = FLOW | {"derivative": {"x": "(10 - x)/3600 + where(x < 20, 0.01, 0)"}, "method": method}
    model |= {"particles": 64}
    with serve(max_seconds=5) as client:
        state = after(
            client, model | {"prior": {"mean": 18, "std": 0.5}, "process_std": 0.003}, 7200
        )
    assert state["mean"]["x"] == pytest.approx(20, abs=max(2 * state["std"]["x"], 0.01))
