"""The estimates of a switching model, beside FilterPy, plain filters and simulated truth."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm
from scipy.stats import norm

from estimators.filters.protocol import Block, Record
from estimators.filters.switching.filter import SwitchingFilter
from estimators.markov import Chain, flow_of
from service.schemas.models import parse_spec
from tests.calls import CART, LEVEL, TREND, create, filtered, get, numbers, timed

STICKY = [[0.97, 0.03], [0.05, 0.95]]
PARKED = {**LEVEL, "process_cov": 1e-4}


def switching(transition=STICKY, keys=None, **modes):
    return {"kind": "switching", "modes": modes, "transition": transition, **(keys or {})}


def walk(process_std, measurement_std=1, **keys):
    noise = {"process_std": process_std, "measurement_std": measurement_std}
    return {"kind": "linear", "channels": ["y"], "transition": 1, "observation": 1, **noise, **keys}


VAN = switching(parked=PARKED, moving=TREND)


def test_it_matches_filterpy(client):
    kalman = pytest.importorskip("filterpy.kalman")
    rng, modes, peers = np.random.default_rng(0), {}, []
    P, prior = np.array([[0.9, 0.1, 0], [0.1, 0.7, 0.2], [0.3, 0, 0.7]]), [0.5, 0.3, 0.2]
    for name in "abc":
        peer, (A, G) = kalman.KalmanFilter(3, 2), rng.normal(size=(2, 3, 3))
        peer.F, peer.Q, peer.B = A / 3, G @ G.T, rng.normal(size=(3, 1))
        peer.H, peer.R = rng.normal(size=(2, 3)), np.array([[1, 0.3], [0.3, 2]])
        peer.x = rng.normal(size=3)
        given = {"transition": peer.F, "control": peer.B, "observation": peer.H}
        given |= {"process_cov": peer.Q, "measurement_cov": peer.R}
        modes[name] = {key: matrix.tolist() for key, matrix in given.items()}
        modes[name] |= {"kind": "linear", "prior": {"mean": peer.x.tolist(), "std": 1}}
        peers.append(peer)
    imm, y, u = kalman.IMMEstimator(peers, prior, P), *rng.normal(size=(2, 150, 2))
    data = [{"y": own.tolist(), "u0": push} for own, push in zip(y, u[:, 0], strict=True)]
    answer = filtered(client, switching(P.tolist(), {"prior": prior}, **modes), data)
    likelihood = 0
    for row, reading, push in zip(answer["rows"], y, u[:, :1], strict=True):
        imm.predict(push)
        ahead = imm.cbar
        imm.update(reading)
        likelihood += np.log(ahead @ imm.likelihood)
        assert_allclose([row[f"x{i}"] for i in range(3)], imm.x, atol=1e-11)
        assert_allclose([row[f"x{i}_std"] ** 2 for i in range(3)], imm.P.diagonal(), atol=1e-11)
        assert_allclose([row[f"p_{name}"] for name in modes], imm.mu, atol=1e-11)
    assert_allclose(answer["state"]["cov"], imm.P, atol=1e-11)
    assert_allclose(list(answer["state"]["probabilities"].values()), imm.mu, atol=1e-11)
    assert answer["state"]["log_likelihood"] == pytest.approx(likelihood, abs=1e-9)


@pytest.mark.parametrize(
    "mode",
    [
        LEVEL,
        {**TREND, "acceleration": True},
        {**TREND, "channels": ["y", "z"], "damping": 5, "resolution": 0.5},
        {**LEVEL, "channels": {"q": ["y", "z"]}},
        CART,
        {**CART, "step": 0.5},
    ],
)
def test_identical_modes_are_the_plain_filter(client, mode):
    rng, mode = np.random.default_rng(1), {**mode, "outliers": "keep"}
    times = np.cumsum(rng.choice([0, 1, 1, 2.5, 40], 80))
    data = [{"t": t} | {name: rng.normal() for name in "yzu" if rng.random() < 0.7} for t in times]
    plain, mixed = (filtered(client, m, data) for m in (mode, switching(a=mode, b=mode)))
    for name in plain["rows"][0]:
        ours, theirs = numbers(mixed["rows"], name), numbers(plain["rows"], name)
        assert_allclose(ours, theirs, rtol=1e-8, atol=1e-9, err_msg=name)
    for key in ("cov", "log_likelihood", "count", "last_measured"):
        assert_allclose(mixed["state"][key], plain["state"][key], rtol=1e-8, atol=1e-9)


def test_error_bars_and_probabilities_are_honest(client):
    rng, mode, x, truth = np.random.default_rng(2), 0, 0.0, []
    for _ in range(6000):
        mode = rng.choice(2, p=STICKY[mode])
        x += rng.normal() * (0.05, 2)[mode]
        truth.append((mode, x))
    modes, x = np.array(truth).T
    model = switching(calm=walk(0.05), wild=walk(2))
    rows = filtered(client, model, timed(x + rng.normal(size=len(x))))["rows"]
    z, p = (numbers(rows, "x0") - x) / numbers(rows, "x0_std"), numbers(rows, "p_wild")
    assert np.mean(abs(z) < 1.96) == pytest.approx(0.95, abs=0.015)
    for band in (p < 0.2, (p > 0.2) & (p < 0.8), p > 0.8):
        assert modes[band].mean() == pytest.approx(p[band].mean(), abs=0.05)


def test_a_state_that_a_mode_lacks_is_not_pulled_to_zero(client):
    x = np.cumsum(np.repeat([0, 3, 0], 100)) + 1000.0
    rows = filtered(client, VAN, timed(x + np.random.default_rng(3).normal(size=300)))["rows"]
    moving, rate = numbers(rows, "p_moving"), numbers(rows, "y_rate")
    assert max(moving[30:100].mean(), moving[230:].mean()) < 0.2
    assert moving[120:200].mean() > 0.9
    assert rate[120:200].mean() == pytest.approx(3, abs=0.05)


def test_different_states_match_a_dense_filter_that_fills_in_each_modes_own(client):
    rng, held = np.random.default_rng(5), [[*range(11)], [9, 2, 0], [11, 0, 1, 2]]
    P, modes, dense, beliefs = 0.7 * np.eye(3) + 0.1, {}, [], []
    for j, own in enumerate(held):
        A, H = rng.normal(size=(len(own), len(own))) / 4, rng.normal(size=(1, len(own)))
        keys = {"transition": A.tolist(), "observation": H.tolist(), "prior": {"mean": 1, "std": 1}}
        modes[f"m{j}"] = walk(1, states=[f"s{s}" for s in own], **keys)
        dense.append((A, H[0]))
        beliefs.append((np.ones(len(own)), np.eye(len(own))))
    values, p = 3 * rng.normal(size=40), np.full(3, 1 / 3)
    for y in values:
        joint, before, beliefs = p[:, None] * P, beliefs, []
        p = joint.sum(axis=0)
        for j, (own, (A, h)) in enumerate(zip(held, dense, strict=True)):
            means, covs, w = [], [], joint[:, j] / p[j]
            for theirs, (m, C) in zip(held, before, strict=True):
                take, keep = 1.0 * np.equal.outer(own, theirs), np.diag(~np.isin(own, theirs))
                means.append(take @ m + keep @ before[j][0])
                covs.append(take @ C @ take.T + keep @ before[j][1] @ keep)
            C = np.tensordot(w, covs, 1) + np.cov(np.transpose(means), aweights=w, ddof=0)
            m, C = A @ (w @ means), A @ C @ A.T + np.eye(len(own))
            s = h @ C @ h + 1
            p[j] *= norm.pdf(y, h @ m, np.sqrt(s))
            beliefs.append((m + C @ h * (y - h @ m) / s, C - np.outer(C @ h, C @ h) / s))
        p /= p.sum()
    state = filtered(client, switching(P.tolist(), **modes), timed(values))["state"]
    assert_allclose(list(state["probabilities"].values()), p, atol=1e-11)
    assert_allclose(np.array(state["cov"])[3:9, 3:9], beliefs[0][1][3:9, 3:9], atol=1e-11)
    shared = np.average([beliefs[0][0][9], beliefs[1][0][0]], weights=p[:2])
    assert state["mean"]["s9"] == pytest.approx(shared, abs=1e-11)
    assert np.linalg.eigvalsh(state["cov"]).min() > 0


@pytest.mark.parametrize("every", [1, 3])
def test_readings_spent_on_a_diffuse_start_do_not_move_the_probabilities(client, every):
    model = switching(steady=TREND, speeding={**TREND, "acceleration": True})
    values = [t * t if t % every == 0 else None for t in range(5 * every)]
    rows = filtered(client, model, timed(values))["rows"]
    unmoved = [np.linalg.matrix_power(STICKY, t).mean(axis=0)[0] for t in range(len(rows))]
    assert_allclose(numbers(rows, "p_steady")[: 3 * every], unmoved[: 3 * every], rtol=1e-12)
    assert abs(rows[3 * every]["p_steady"] - unmoved[3 * every]) > 0.01
    assert rows[every]["y_acceleration"] is None
    assert rows[-1]["y_acceleration"] == pytest.approx(2, abs=0.5)


def test_a_silent_channel_does_not_stop_the_others_mixing(client):
    both = {"channels": ["y", "z"], "process_cov": None}
    model = switching(parked={**PARKED, **both, "process_std": 0.01}, moving={**TREND, **both})
    data = timed([0, 0.2, 0.1, 0, 3, 6, 9, 12, 12, 12.3])
    wide, narrow = (filtered(client, m, data)["rows"] for m in (model, VAN))
    assert wide[-1]["z"] is None
    for name in ("y", "y_std", "y_rate", "p_moving"):
        assert_allclose(numbers(wide, name), numbers(narrow, name), atol=1e-10)


def test_a_mode_that_cannot_see_a_state_learns_it_from_the_others(client):
    model = switching(sound=walk(0.1), failed=walk(0.1, 100, observation=0))
    rows = filtered(client, model, timed([50, 51, 50, 49, 50, -80, 50]))["rows"]
    assert numbers(rows, "p_failed")[4:].round().tolist() == [0, 1, 0]
    assert_allclose(numbers(rows, "x0")[1:], 50, atol=1)


def test_rows_of_one_time_share_a_transition(client):
    model = switching(calm=walk(0.1, prior={"mean": 0, "std": 1}), wild=walk(2))
    pairs = [{"t": t // 2, "y": y} for t, y in enumerate([0, 1, 4, 5, 3, 6])]
    means = [{"t": t, "y": y, "y_std": 0.5**0.5} for t, y in enumerate([0.5, 4.5, 4.5])]
    twice, once = (filtered(client, model, data)["state"] for data in (pairs, means))
    for key in ("mean", "std", "probabilities"):
        assert twice[key] == pytest.approx(once[key], rel=1e-10)


@pytest.mark.parametrize("wild", [1e3, 1e20, -1e150])
def test_wild_readings_leave_sound_probabilities(client, wild):
    answer = filtered(client, VAN, timed([0, 0, 0, 0, wild, *[0] * 1500]))
    rows = answer["rows"]
    assert_allclose(numbers(rows, "p_parked") + numbers(rows, "p_moving"), 1, rtol=1e-12)
    assert rows[4]["outlier"]
    assert rows[4]["p_moving"] == 1
    assert abs(rows[-1]["y"]) < 0.01
    assert rows[-1]["p_parked"] > 0.8


def test_without_switches_it_is_bayes_rule_and_underflow_is_no_end(client):
    start, data = {"prior": {"mean": 0, "std": 1}}, timed([0, 60, *[0] * 1500])
    modes = {"calm": walk(0.01, **start), "wild": walk(9, **start), "never": walk(1, **start)}
    model = switching(np.eye(3).tolist(), {"prior": {"calm": 0.5, "wild": 0.5}}, **modes)
    calm, wild, _ = (filtered(client, own, data)["state"] for own in modes.values())
    answer = filtered(client, model, data)
    state, both = answer["state"], np.logaddexp(calm["log_likelihood"], wild["log_likelihood"])
    assert answer["rows"][1]["p_calm"] < 1e-250
    assert state["probabilities"] == {"calm": 1, "wild": 0, "never": 0}
    assert state["log_likelihood"] == pytest.approx(both - np.log(2))
    assert state["mean"] == pytest.approx(calm["mean"])


def test_exact_readings_prove_and_refute_an_exact_mode(client):
    model = switching(stuck=walk(0, 0), free=walk(1, 0))
    rows = filtered(client, model, timed([1, 1, 1.1, 1.1]))["rows"]
    assert numbers(rows, "p_stuck")[1:].tolist() == [1, 0, 1]
    assert numbers(rows, "x0").tolist() == [1, 1, 1.1, 1.1]


def test_missed_steps_are_predicted_through(client):
    model = switching(keys={"step": 1}, calm=walk(0.1), wild=walk(2))
    data = timed([1, 2, None, None, None, None, 7, None, 8])
    full, sparse = (filtered(client, model, d) for d in (data, [r for r in data if r["y"]]))
    assert full["state"] == sparse["state"] | {"count": 9}
    create(client, model, data)
    far = get(client, "state", ahead=10**9)
    assert far["probabilities"]["calm"] == pytest.approx(5 / 8, rel=1e-12)
    assert far["std"]["x0"] ** 2 == pytest.approx(1e9 * (5 * 0.01 + 3 * 4) / 8, rel=1e-6)


@pytest.mark.parametrize("gap", [1e-9, 0.3, 1, 7.5, 1e12])
def test_a_matrix_that_rates_can_give_follows_them(gap):
    rates = np.array([[-3, 3, 0], [0.1, -0.3, 0.2], [0, 0, 0]])
    P = expm(rates)
    assert_allclose(Chain(P, flow_of(P)).over(gap), expm(rates * min(gap, 1e3)), atol=1e-12)


@pytest.mark.parametrize(
    "P", [STICKY, [[0, 1], [1, 0]], [[0.5, 0.5], [0.5, 0.5]], [[1, 0], [1, 0]], [[1, 0], [0, 1]]]
)
def test_any_matrix_holds_over_one_time_unit(client, P):
    model = switching(P, {"time_unit": "1m", "prior": [0.9, 0.1]}, parked=PARKED, moving=TREND)
    rows = filtered(client, model, [{"t": t, "y": None} for t in (0, 60, 61, 1e6)])["rows"]
    assert rows[1]["p_parked"] == pytest.approx((np.array([0.9, 0.1]) @ P)[0], abs=1e-15)
    assert abs(rows[2]["p_parked"] - rows[1]["p_parked"]) < 1 / 60
    assert 0 <= rows[3]["p_parked"] <= 1


def test_forecast_bands_are_quantiles_of_the_mixture(client):
    start = {"prior": {"mean": 0, "std": 0}}
    drifting = walk(3, prior={"mean": 10, "std": 0})
    model = switching([[1, 0], [0, 1]], {"prior": [0.8, 0.2]}, a=walk(0, **start), b=drifting)
    create(client, model)
    for step, row in enumerate(get(client, "forecast", steps=3, level=0.9)["rows"], 1):
        ends = np.array([row["y_low"], row["y_high"]])
        below = 0.8 * norm.cdf(ends) + 0.2 * norm.cdf(ends, 10, np.sqrt(9 * step + 1))
        assert_allclose(below, [0.05, 0.95], rtol=1e-12)


def test_entering_a_mode_follows_the_exponential_law(client):
    P = expm(np.array([[-0.01, 0.01], [2, -2]]))
    create(client, VAN | {"transition": P.tolist(), "prior": [1, 0]}, {"t": 0, "y": 0})
    answer = get(client, "crossing", state="moving", horizon=200)
    assert answer["probability"] == pytest.approx(1 - np.exp(-2), abs=0.02)
    assert answer["median"] == pytest.approx(100 * np.log(2), rel=0.08)


def test_crossing_a_level_matches_a_simulation(client):
    start = {"prior": {"mean": 0, "std": 0}, "control": 1}
    modes = {"calm": walk(0.05, **start | {"control": 0}), "rising": walk(0.5, **start)}
    create(client, switching(keys={"prior": [1, 0]}, **modes), {"u0": 0.3})
    rng, rising, x, top = np.random.default_rng(4), *np.zeros((3, 40_000))
    for step in range(41):
        rising = rng.random(len(x)) < np.where(rising, 0.95, 0.03)
        x = x + np.where(rising, 0.3, 0) + np.where(rising, 0.5, 0.05) * rng.normal(size=len(x))
        top = np.maximum(top, x * (step > 0))
    answer = get(client, "crossing", above=4, horizon=40)
    assert answer["probability"] == pytest.approx(np.mean(top >= 4), abs=0.025)


def test_angles_mix_across_the_seam():
    def near(mean):
        return walk(0.01, prior={"mean": mean, "std": 0.1})

    def run(model):
        built = SwitchingFilter(model)
        block = Block(np.arange(3), np.full((3, 1), np.nan), np.empty((0, 1)), np.empty((3, 0)))
        return built.run(built.start(), block, Record.COVARIANCES)[1]

    seam, plain = (
        parse_spec(switching(a=near(a), b=near(b))).core()._model
        for a, b in ((np.pi - 0.1, 0.3 - np.pi), (-0.1, 0.3))
    )
    seam, plain = run(seam._replace(angles=np.ones(2, bool))), run(plain)
    assert_allclose(seam.mean, plain.mean - np.pi, rtol=1e-12)
    assert_allclose(seam.expected, plain.expected - np.pi, rtol=1e-12)
    assert_allclose(seam.cov, plain.cov, rtol=1e-12)
