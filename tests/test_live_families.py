"""Decisions on the state of every family, and the quantiles that `predict` decides on."""

import json
import math
import random
from math import inf

import numpy as np
import pytest
from scipy import integrate, stats

from estimators import compiled
from service.schemas.models import parse_spec
from tests.calls import LEVEL, TREND, S, create, get, ok, post, refused, timed
from tests.deciding import LOPSIDED, ask, between, chance, decided
from tests.test_contract import ODD
from tests.test_families import every_model, readings
from tests.test_live_decisions import close

STILL = {"kind": "nonlinear", "states": ["x"], "transition": {"x": "x"}, "observation": {"y": "x"}}
STILL |= {"process_std": 0, "measurement_std": 1, "prior": {"mean": 0.1, "std": 0.5}}
PAIR = STILL | {"states": ["x", "w"], "transition": {"x": "x", "w": "w"}}
HMM = {"kind": "hmm", "states": ["good", "worn", "very bad"], "prior": [0.5, 0.3, 0.2]}
HMM |= {"transition": np.eye(3).tolist(), "emissions": {"y": {"mean": [0, 2, 9], "std": 1}}}


def switching(prior, **modes):
    stay = np.eye(len(modes)).tolist()
    return {"kind": "switching", "modes": modes, "transition": stay, "prior": prior}


def decisions(client, rows, under, over, channel="y"):
    found = client.post(f"{S}/predict", json=rows, params={"under": under, "over": over})
    return [row[f"{channel}_decision"] for row in ok(found)["rows"]]


@every_model
def test_every_model_agrees_with_its_state_and_its_bands(client, model):
    create(client, model, readings(random.Random(0), model))
    state, names = get(client, "state", ahead=2), parse_spec(model).names()
    if names.classes:
        assert ok(ask(client, ahead=2))["probabilities"] == state["probabilities"]
    for name in state["names"]:
        mean, std = state["mean"][name], state["std"][name]
        if std is None:
            assert decided(client, f"`{name}` > 0", ahead=2)["action"] is None
        elif name not in model.get("angles", ()) and model["kind"] != "gps":
            z = np.linspace(-8, 8, 161)
            classes = {
                f"c{k}": f"`{name}` < {mean + std * (own + 0.05)}" for k, own in enumerate(z)
            }
            found = ok(ask(client, classes | {"rest": "else"}, ahead=2))
            shares = np.array(list(found["probabilities"].values()))[:-1]
            assert found["exact"]
            assert [shares @ z, shares @ z**2] == pytest.approx([0, 1], abs=0.03), name
    row = {"t": 99} | dict.fromkeys(names.inputs, 1)
    for under, over, end in [(39, 1, "high"), (1, 39, "low")]:
        (found,) = ok(client.post(f"{S}/predict?under={under}&over={over}", json=row))["rows"]
        for name in names.channels:
            assert found[f"{name}_decision"] == pytest.approx(found[f"{name}_{end}"])
    assert [len(kernel.signatures) for kernel in compiled.ENTRIES] == [1] * len(compiled.ENTRIES)


def test_a_bounded_state_stays_inside(client):
    create(client, PAIR | {"bounds": {"x": [0, 9]}})
    cut = stats.truncnorm(-0.2, 17.8, 0.1, 0.5)
    assert chance(client, "x < 0 or x > 9") == 0
    assert chance(client, "x > 8") == close(between(8, 9, 0.1, 0.5) / between(0, 9, 0.1, 0.5))
    assert chance(client, "x < 0.2") == close(cut.cdf(0.2))
    expected = cut.expect(lambda x: stats.norm.sf(1 - x, 0.1, 0.5))
    assert chance(client, "x + w > 1", False) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("std", [0.1, 2, 30])
def test_an_angle_wraps(client, std):
    create(client, PAIR | {"angles": ["x"], "prior": {"mean": [3.1, 0], "std": [std, 1e-9]}})
    turns = [math.tau * k for k in range(-60, 60)]
    expected = sum(between(k - math.pi, k - 1, 3.1, std) for k in turns)
    assert chance(client, "x < -1") == close(expected)
    assert chance(client, "x + w < -1", False) == pytest.approx(expected, abs=2e-3)
    assert chance(client, "abs(x) > pi") == 0
    ahead = sum(between(k - math.pi / 3, k + math.pi / 3, 3.1, std) for k in turns)
    assert chance(client, "cos(x) > 0.5") == close(ahead)


def test_particles_keep_their_weights_and_both_peaks(client):
    model = STILL | {"observation": {"y": "x^2"}, "method": "particle", "particles": 40_000}
    create(client, model | {"prior": {"mean": 0.1, "std": 1}}, {"y": 2})

    def mass(low, high):
        density = lambda x: math.exp(-((x - 0.1) ** 2) / 2 - (2 - x * x) ** 2 / 2)  # noqa: E731
        return integrate.quad(density, low, high)[0]

    assert chance(client, "abs(x) < 0.5") == pytest.approx(mass(-0.5, 0.5) / mass(-9, 9), abs=0.01)
    assert not decided(client, "x > 1")["findings"]
    assert "more particles" in decided(client, "x > 4", loss=LOPSIDED)["findings"][0]


def test_gps_is_in_degrees_and_right_at_the_seam_and_the_pole(client):
    model = {"kind": "gps", "measurement_std": 10, "process_std": 1}
    create(client, model, {"t": 0, "lat": 0, "lon": 179.9999})
    # On the equator, WGS 84 has these metres in a degree of latitude and of longitude.
    north, east = between(1e-4 * 110574.276, inf, 0, 10), between(1e-4 * 111319.491, inf, 0, 10)
    assert chance(client, "lat > 0.0001") == close(north, 1e-6)
    assert chance(client, "lat > 0.0001 and lon < 0") == close(north * east, 1e-6)
    assert decided(client, "east_speed > 0")["action"] is None
    create(client, model, {"t": 0, "lat": 90, "lon": 0}, pole := f"{S}2")
    expected = math.exp(-((1e-4 * 111693.98 / 10) ** 2) / 2)
    assert chance(client, "lat < 89.9999", False, pole) == pytest.approx(expected, abs=2e-3)


def test_seasons_count_once_they_are_determined(client):
    values = [math.sin(t * math.tau / 12) for t in range(60)]
    create(client, LEVEL | {"seasons": [{"period": 12}]}, timed(values[:2]))
    assert decided(client, "y_season > 0")["action"] is None
    post(client, timed(values))
    state, w = get(client, "state", ahead=3), np.array([1, -1])
    mean, std = w @ list(state["mean"].values()), math.sqrt(w @ state["cov"] @ w)
    assert chance(client, "y - y_season > 4", ahead=3) == close(between(4, inf, mean, std), 1e-9)


@pytest.mark.parametrize("start", [0, 2e6])
def test_coefficients_go_by_their_names(client, start):
    u = np.arange(-4.0, 5.0)
    y = 0.1 * u * u + np.cos(u)
    model = {"kind": "regression", "target": "y", "inputs": ["x"], "degree": 2}
    rows = [{"x": start + own, "y": value} for own, value in zip(u, y, strict=True)]
    create(client, model | {"measurement_std": 0.5}, rows)
    terms = np.vander(u, 3)
    cov = 0.25 * np.linalg.inv(terms.T @ terms)
    mean = np.linalg.lstsq(terms, y)[0]
    for name in ("x^2", "x ** 2", "`x^2`"):
        expected = between(0.2, inf, mean[0], math.sqrt(cov[0, 0]))
        assert chance(client, f"{name} > 0.2") == close(expected, 1e-7)
    if not start:
        w = np.array([9, 3, 1])
        expected = between(2, inf, w @ mean, math.sqrt(w @ cov @ w))
        assert chance(client, "intercept + 3*x + 9*x^2 > 2") == close(expected, 1e-9)
        expected = 2 * between(0.1, inf, 0, math.sqrt(cov[1, 1]))
        assert chance(client, "(x)^2 > 0.01") == close(expected, 1e-9)


def test_hidden_states_are_classes_alone_or_in_groups(client):
    create(client, HMM, {"y": 1.5})
    odds = HMM["prior"] * stats.norm.pdf(1.5, [0, 2, 9])
    good, worn, bad = odds / odds.sum()
    found = ok(client.post(f"{S}/decide"))
    assert list(found["probabilities"].values()) == close([good, worn, bad])
    assert (found["action"], found["exact"]) == ("worn", True)
    keys = {"loss": [[0, 1e20], [1, 0], [1, 0]], "actions": ["stop", "run"]}
    found = ok(ask(client, ["very bad", "good", "worn"], **keys))
    assert found["expected_loss"] == close({"stop": good + worn, "run": 1e20 * bad})
    assert chance(client, "worn or very bad") == close(worn + bad)
    assert "Did you mean 'worn'" in refused(ask(client, ["good", "warn", "very bad"]))


def test_a_switching_state_is_a_mixture_joint_with_its_modes(client):
    parked = LEVEL | {"prior": {"mean": 0, "std": 1}}
    moving = TREND | {"prior": {"mean": [10, 2], "std": [2, 1]}}
    create(client, switching([0.7, 0.3], parked=parked, moving=moving))
    assert chance(client, "4 < y < 5") == close(0.7 * between(4, 5) + 0.3 * between(4, 5, 10, 2))
    assert chance(client, "parked and y > 30") == close(0.7 * between(30, inf))
    guarded, bare = (decided(client, text) for text in ("y_rate > 3 and moving", "y_rate > 3"))
    assert guarded["probabilities"]["yes"] == close(0.3 * between(1, inf))
    assert not guarded["findings"]
    assert bare["probabilities"]["yes"] == close(between(1, inf))
    assert "'parked' has no 'y_rate'" in bare["findings"][0]

    def below(value):
        return stats.norm.cdf(value, [0, 10], np.sqrt([2, 5])) @ [0.7, 0.3]

    for under, over in [(1, 1), (9, 1), (1, 1e6)]:
        (found,) = decisions(client, {"t": 0}, under, over)
        assert below(found) == close(under / (under + over), 1e-8)


def test_modes_are_each_cut_to_their_bounds_here_and_in_the_state(client):
    terms = {"empty": (0.01, 0.02), "full": (0.9, 0.2)}
    modes = {
        name: STILL | {"bounds": {"x": [0, 1]}, "prior": {"mean": mean, "std": std}}
        for name, (mean, std) in terms.items()
    }
    create(client, switching([0.7, 0.3], **modes))
    cut = [
        stats.truncnorm(-mean / std, (1 - mean) / std, mean, std) for mean, std in terms.values()
    ]

    def mixed(method, *arguments):
        return np.dot([0.7, 0.3], [getattr(own, method)(*arguments) for own in cut])

    state = get(client, "state")
    assert chance(client, "x < 0.02") == close(mixed("cdf", 0.02))
    assert state["mean"]["x"] == close(mixed("mean"), 1e-9)
    assert state["std"]["x"] ** 2 == close(mixed("moment", 2) - mixed("mean") ** 2, 1e-9)
    assert mixed("cdf", state["interval"]["x"]) == close([0.025, 0.975], 1e-6)


def test_rates_are_gamma(client):
    model = {"kind": "rate", "channels": ["y", "z"], "exposure": "hours"}
    create(client, model)
    assert decided(client, "y_rate > 1")["action"] is None
    post(client, {"t": 0, "y": 3, "z": 7, "hours": 2})
    y, z = (stats.gamma(shape, scale=0.5) for shape in (3.5, 7.5))
    assert chance(client, "y_rate > 300") == close(y.sf(300))
    assert chance(client, "y_rate < 1e-30 and 1/z_rate < 0.1") == close(y.cdf(1e-30) * z.sf(10))
    assert chance(client, "y_rate + z_rate > 9") == close(stats.gamma.sf(18, 11))
    for ratio in (1, 30):
        expected = stats.beta.sf(ratio / (1 + ratio), 3.5, 7.5)
        assert chance(client, f"y_rate > {ratio}*z_rate") == close(expected)
        assert chance(client, f"y_rate/z_rate > {ratio}", False) == close(expected, ratio / 300)
    for under, over in [(1, 1), (9, 1), (1, 3), (1e9, 1)]:
        expected = stats.nbinom.ppf(under / (under + over), 3.5, 2 / 7)
        assert decisions(client, {"t": 1, "hours": 5}, under, over) == [expected]


def test_shares_are_dirichlet(client):
    model = {"kind": "categories", "channels": ["y", "b", "c"]}
    create(client, model | {"prior": {"mean": [0.5, 0.25, 0.25], "weight": 4}})
    post(client, {"t": 0, "y": 2, "b": 30, "c": 8})
    assert chance(client, "y > 0.99") == close(stats.beta.sf(0.99, 4, 40))
    assert chance(client, "y + c < 0.001") == close(stats.beta.cdf(0.001, 13, 31))
    assert chance(client, "y + b + c > 0.999") == 1
    assert chance(client, "y > 3*c") == close(stats.beta.sf(0.75, 4, 9))
    y, _, c = np.random.default_rng(0).dirichlet([4, 31, 9], 400_000).T
    assert chance(client, "c - y > 0.1", False) == pytest.approx(np.mean(c - y > 0.1), abs=3e-3)
    for under, over in [(1, 1), (9, 1), (1, 999)]:
        for name, a in [("y", 4), ("b", 31)]:
            expected = stats.betabinom.ppf(under / (under + over), 40, a, 44 - a)
            assert decisions(client, {"t": 1}, under, over, name) == [expected]


def test_a_gaussians_mean_is_students(client):
    data = np.random.default_rng(0).multivariate_normal([1, 2], [[1, 0.8], [0.8, 2]], 6)
    rows = [{"t": t, "y": y, "z": z} for t, (y, z) in enumerate(data.tolist())]
    create(client, {"kind": "gaussian", "channels": ["y", "z"]}, rows[:1])
    assert decided(client, "y > 1")["action"] is None
    post(client, rows)
    y, gap = (stats.t(5, own.mean(), stats.sem(own)) for own in (data[:, 0], data @ [1, -1]))
    assert chance(client, "y > 1e9") == close(y.sf(1e9))
    assert chance(client, "abs(y - z) > 3") == close(gap.sf(3) + gap.cdf(-3))
    joint = stats.multivariate_t(data.mean(axis=0), np.cov(data.T) / 6, 5, seed=0)
    assert chance(client, "y < 1 and z < 2", False) == pytest.approx(joint.cdf([1, 2]), abs=2e-3)
    reading = stats.t(5, y.mean(), stats.sem(data[:, 0]) * math.sqrt(7))
    for under, over in [(1, 1), (9, 1)]:
        expected = reading.ppf(under / (under + over))
        assert decisions(client, {"t": 9}, under, over) == close([expected], 1e-9)


def test_a_normal_readings_decision_is_its_quantile(client):
    create(client, LEVEL, {"t": 0, "y": 3})
    reading = stats.norm(3, np.sqrt([4, 3]))
    for under, over in [(2, 2), (9, 1), (1, 1e9)]:
        found = decisions(client, [{"t": 4}, {"t": 2}], under, over)
        assert found == close(reading.ppf(under / (under + over)).tolist(), 1e-7)
    assert "y_decision" not in ok(client.post(f"{S}/predict", json={"t": 4}))["rows"][0]
    assert "y_decision" in client.post(f"{S}/predict?under=1&over=2&format=csv", json=[]).text


def test_a_hidden_models_counts_take_the_least_that_reaches_the_quantile(client):
    emissions = {"y": {"rate": [1, 20, 50]}}
    emissions["light"] = {"labels": ["on", "off"], "probabilities": [[0.1, 0.9]] * 3}
    create(client, HMM | {"emissions": emissions})
    below = stats.poisson.cdf(np.arange(200)[:, None], [1, 20, 50]) @ HMM["prior"]
    for under, over in [(2, 3), (9, 1), (1, 9), (1e6, 1)]:
        expected = below.searchsorted(under / (under + over))
        assert decisions(client, {"t": 1}, under, over) == [expected]
    on = parse_spec(HMM | {"emissions": emissions}).names().channels[1]
    assert [decisions(client, {"t": 1}, under, 1, on) for under in (9, 9.01)] == [[0], [1]]


def test_a_particle_readings_decision_reaches_past_the_sample(client):
    create(client, STILL | {"method": "particle", "particles": 4000, "measurement_std": 3})
    for under in (1, 9, 1e8):
        expected = stats.norm.ppf(under / (under + 1), 0.1, math.hypot(0.5, 3))
        assert decisions(client, {"t": 1}, under, 1) == pytest.approx([expected], abs=0.1)


def test_a_speeds_decision_is_never_negative(client):
    model = {"kind": "gps", "channels": ["lat", "lon", "speed", "course"], "process_std": 0}
    fix = {"t": 0, "lat": 50, "lon": 8, "course": 30}
    for speed in (0.5, 90):
        ok(client.delete(S), 404 if speed < 1 else 204)
        create(client, model | {"measurement_std": 1}, fix | {"speed": speed})
        reading = stats.rice(speed / math.sqrt(2), scale=math.sqrt(2))
        for under, over in [(1, 99), (1, 1), (99, 1)]:
            expected = reading.ppf(under / (under + over))
            assert decisions(client, {"t": 1}, under, over, "speed") == close([expected], 1e-6)


def test_a_name_collides_with_the_decision_only_when_that_is_asked_for(client):
    create(client, TREND | {"channels": ["y", "y_decision"]}, {"t": 0, "y": 1})
    ok(client.post(f"{S}/predict", json={"t": 1}))
    assert "'y_decision'" in refused(client.post(f"{S}/predict?under=1&over=2", json={"t": 1}))


FORMS = ["{a} > {k}", "{a}*{k} <= {b}/{k}", "log({a}) > {k}", "{a}^{k} == {b}", "{k} < {k}"]
FORMS += ["tan({a}*{k}) < {k} or {b} != {k}", "where({a} > {k}, {b} < 0, {a} % {k} > 0)", "{a}"]
NUMBERS = ["0", "1", "-1", "0.5", "1e-320", "1e308", "-1e308", "1e150", "(0/0)", "(1/0)"]


@every_model
def test_odd_questions_never_fail(client, model):
    rng, names = random.Random(repr(model)), parse_spec(model).names()
    create(client, model, readings(rng, model)[: rng.choice([0, 1, 3, 60])] or None)
    known = [f"`{name}`" for name in names.states + names.classes]
    for _ in range(10):
        classes = {
            name: rng.choice(FORMS).format(a=rng.choice(known), b=rng.choice(known), k=k)
            for name, k in zip("ab"[: rng.randint(1, 2)], rng.sample(NUMBERS, 2), strict=False)
        }
        body = {"classes": classes | {"c": "else"}, "ahead": rng.choice([0, 1, 50])}
        if rng.random() < 0.3:
            body[rng.choice(["classes", "at", "ahead", "loss", "reject_loss"])] = rng.choice(ODD)
        headers = {"content-type": "application/json"}
        response = client.post(f"{S}/decide", content=json.dumps(body), headers=headers)
        assert response.status_code in (200, 422), body
        if response.is_success and (found := response.json())["action"] is not None:
            assert min(found["probabilities"].values()) >= 0, body
            assert sum(found["probabilities"].values()) == pytest.approx(1), body
        elif response.is_success:
            assert "do not determine" in found["findings"][0], body
