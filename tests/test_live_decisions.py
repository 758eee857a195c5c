"""Decisions on a Gaussian state: exact answers, sampled ones, moments and refusals."""

import math
import random
from math import inf

import numpy as np
import pytest
from scipy import integrate, stats

from tests.calls import CART, LEVEL, TREND, S, create, get, ok, post, refused, timed
from tests.deciding import LOPSIDED, ask, believing, between, chance, decided

RELATED = [[1, 0.6], [0.6, 1]]


def close(value, rel=1e-11):
    return pytest.approx(value, rel=rel, abs=0)


def test_the_action_flips_at_one_in_1001(client):
    believing(client, [0], [[1]])
    edge, keys = stats.norm.isf(1 / 1001), {"actions": ["treat", "dismiss"]}
    keys["loss"] = [[0, 1000], [1, 0]]
    assert decided(client, f"x > {edge - 1e-9}", **keys)["action"] == "treat"
    assert decided(client, f"x > {edge + 1e-9}", **keys)["action"] == "dismiss"
    assert decided(client, "x > 0.1", reject_below=0.6)["action"] == "reject"
    assert decided(client, "x > 0", loss=LOPSIDED, reject_loss=0.4) == {
        "action": "reject",
        "probabilities": {"yes": 0.5, "no": 0.5},
        "expected_loss": {"act": 0.5, "wait": 5e8},
        "t": None,
        "exact": True,
        "findings": [],
    }


def test_conditions_on_one_state_are_exact_far_into_the_tail(client):
    believing(client, [0], [[1]])
    turns = [math.tau * k for k in range(-7, 8)]
    for condition, spans in {
        "x > 37": [(37, inf)],
        "-2*x >= 74": [(-inf, -37)],
        "1 < x and x < 2": [(1, 2)],
        "30 < x < 30.000000001": [(30, 30.000000001)],
        "-1e-20 < x < 1e-20": [(-1e-20, 1e-20)],
        "abs(x - 5) > 32": [(-inf, -27), (37, inf)],
        "x^2 > 900": [(-inf, -30), (30, inf)],
        "exp(x) > 1e10": [(math.log(1e10), inf)],
        "x > 0 and log(x) < -300": [(0, math.exp(-300))],
        "1/x > 4": [(0, 0.25)],
        "not (x < 3 or x > sqrt(16))": [(3, 4)],
        "max(x, 2 - x) < 3": [(-1, 3)],
        "(x > 1) + (x > 2) == 1": [(1, 2)],
        "sin(x) > 0.5": [(k + math.pi / 6, k + 5 * math.pi / 6) for k in turns],
        "x % 2 < 0.5": [(k, k + 0.5) for k in range(-20, 20, 2)],
        "x == 1": [],
    }.items():
        expected = sum(between(*span) for span in spans)
        assert chance(client, condition) == close(expected), condition
        assert decided(client, f"not ({condition})")["probabilities"]["no"] == close(expected)
    assert chance(client, "(x - 5.01)^2 < 1e-12") == close(between(5.009999, 5.010001), 1e-8)


def test_the_first_match_wins(client):
    believing(client, [1], [[0.25]])
    found = ok(ask(client, {"c": "x > 9", "b": "x > 2", "never": "x > 3", "a": "x <= 2"}))
    expected = [between(9, inf, 1, 0.5), between(2, 9, 1, 0.5), 0, between(-inf, 2, 1, 0.5)]
    assert list(found["probabilities"].values()) == close(expected)


def test_hundreds_of_curved_conditions_stay_exact(client):
    believing(client, [0], [[1]])
    found = ok(ask(client, {f"c{k}": f"abs(x) < {k}/10" for k in range(300)} | {"rest": "else"}))
    assert found["exact"]
    assert found["probabilities"]["c299"] == close(2 * between(29.8, 29.9))


@pytest.mark.parametrize("seed", range(3))
def test_random_bands_of_a_weighted_sum_are_exact(client, seed):
    rng = np.random.default_rng(seed)
    mean, root = rng.normal(size=3), rng.normal(size=(3, 3))
    believing(client, mean.tolist(), root @ root.T)
    for _ in range(20):
        w = rng.normal(size=3)
        centre, std = w @ mean, np.linalg.norm(w @ root)
        cuts = np.sort(centre + std * rng.uniform(-36, 36, 4)).tolist()
        classes = {
            f"c{k}": f"{k + 1}*({w[0]}*x + {w[1]}*y) < ({cut} - {w[2]}*z)*{k + 1}"
            for k, cut in enumerate(cuts)
        }
        found = ok(ask(client, classes | {"rest": "else"}))
        spans = zip([-inf, *cuts], [*cuts, inf], strict=True)
        assert found["exact"]
        assert list(found["probabilities"].values()) == close(
            [between(*span, centre, std) for span in spans], 1e-9
        )


def test_independent_states_and_known_ones_are_exact(client):
    believing(client, [0, 0, 0.3], np.diag([1, 4, 0]))
    assert chance(client, "x > 9 and abs(y) < 2") == close(between(9, inf) * between(-1, 1))
    assert chance(client, "x > 20 or y > 40") == close(2 * between(20, inf))
    assert [chance(client, f"z {sign} 0.3") for sign in ("==", ">=", ">", "!=")] == [1, 1, 0, 0]


def test_a_difference_keeps_the_digits_that_its_covariance_loses(client):
    model = {"kind": "linear", "states": ["a", "b"], "transition": [[1, 0], [0, 1]]}
    model |= {"observation": [[1, -1]], "process_std": 0, "measurement_std": 1e-6}
    create(client, model | {"prior": {"mean": 0, "std": 1000}}, {"y0": 0})
    assert chance(client, "a - b > 3e-6") == close(between(3, inf), 1e-5)


def both_over(level):
    """For states with the covariance RELATED."""
    return integrate.quad(
        lambda x: stats.norm.pdf(x) * stats.norm.sf(level, 0.6 * x, 0.8), level, level + 9, epsabs=0
    )[0]


def test_other_conditions_are_sampled_with_a_fixed_seed(client):
    believing(client, [0, 0], RELATED)
    assert chance(client, "x > 1 and y > 1", False) == pytest.approx(both_over(1), abs=1e-3)
    assert chance(client, "x*y > 0", False) == pytest.approx(2 * both_over(0), abs=1e-3)
    assert decided(client, "x*y > 30") == decided(client, "x*y > 30")
    assert chance(client, "sin(1e6*x) > 0", False) == pytest.approx(0.5, abs=0.02)


def test_rare_classes_are_found_and_weighed(client):
    believing(client, [0, 0], RELATED)
    believing(client, [0, 0], np.eye(2), apart := f"{S}2")
    for path, condition, expected in [
        (S, "x > 5 and y > 5", both_over(5)),
        (S, "x > 6 or 1000*y < -5900", between(6, inf) + between(5.9, inf)),
        (apart, "hypot(x, y) > 6", math.exp(-18)),
        (apart, "hypot(x - 3, y - 4) < 0.01", stats.ncx2.cdf(1e-4, 2, 25)),
        (apart, "hypot(x, y) < 1e-4", 5e-9),
    ]:
        assert chance(client, condition, False, path) == close(expected, 0.1), condition
        rest = decided(client, f"not ({condition})", path)["probabilities"]["no"]
        assert rest == close(expected, 0.1), condition


@pytest.mark.parametrize("stake", [1e9, 1e40])
def test_a_class_that_no_plain_draw_hits_still_decides(client, stake):
    believing(client, [0, 0], np.eye(2))
    loss = {"yes": {"act": 0, "wait": stake}, "no": {"act": 1, "wait": 0}}
    for odds, action in [(2, "act"), (0.5, "wait")]:
        found = decided(client, f"x^2 + y^2 > {-2 * math.log(odds / stake)}", loss=loss)
        assert (found["action"], found["findings"]) == (action, [])
    impossible = decided(client, "x*y > 1 and x*y < 0", loss=LOPSIDED)
    assert (impossible["action"], impossible["findings"]) == ("wait", [])


def test_a_doubt_that_sampling_cannot_settle_is_reported(client):
    believing(client, [0, 0], np.eye(2))
    assert "not enough to settle" in decided(client, "x*y > 0")["findings"][0]
    for keys in ({"reject_below": 0.75}, {"reject_loss": 0.25}):
        assert decided(client, "min(x, y) > 0", **keys)["findings"]
        assert not decided(client, "min(x, y) > 1", **keys)["findings"]


@pytest.mark.parametrize("model", [TREND, CART], ids=["continuous", "discrete"])
def test_at_and_ahead_mean_what_they_do_for_state(client, model):
    create(client, model, timed([1, 2, 2.5, 4, 5, 5.5], gap=2))
    before, classes = (
        ok(client.get(S)),
        {"yes": f"{get(client, 'state')['names'][0]} > 6", "no": "else"},
    )
    for moment in ({}, {"ahead": 3}, {"ahead": "0"}, {"at": 5}, {"at": "10"}, {"at": 14.5}):
        state, found = get(client, "state", **moment), ok(ask(client, classes, **moment))
        mean, std = (next(iter(state[key].values())) for key in ("mean", "std"))
        assert found["t"] == state["t"]
        assert found["probabilities"]["yes"] == close(between(6, inf, mean, std))
        assert found == ok(client.post(f"{S}/decide", json={"classes": classes}, params=moment))
    assert ok(client.get(S)) == before


def test_an_outlier_in_doubt_widens_the_answer_as_it_does_the_state(client):
    create(client, LEVEL | {"resolution": 0.5}, timed([0, 0.5, 0, 0, 0.5, 40]))
    for moment in ({}, {"ahead": 9}):
        state, found = get(client, "state", **moment), decided(client, "y > 9", **moment)
        expected = between(9, inf, state["mean"]["y"], state["std"]["y"])
        assert found["probabilities"]["yes"] == close(expected)
        assert expected > 0.1
        assert "outlier" in found["findings"][0]


def test_an_undetermined_state_gives_no_action(client):
    create(client, TREND, timed([1]))
    found = decided(client, "y + y_rate > 0", loss=LOPSIDED)
    assert (found["action"], found["exact"]) == (None, None)
    assert {*found["probabilities"].values(), *found["expected_loss"].values()} == {None}
    assert "'y_rate'" in found["findings"][0]
    assert chance(client, "y > 1") == 0.5
    assert decided(client, "y > 1", ahead=1)["action"] is None
    create(client, {"kind": "level", "channels": ["y"]}, timed([1, 2]), young := f"{S}2")
    assert "eight readings" in decided(client, "y > 0", young)["findings"][1]


def test_refusals_name_the_cause(client):
    believing(client, [0, 0], RELATED)
    rest = {"b": "else"}
    for classes, keys, cause in [
        ({"a": "x > 1", "b": "x < 0"}, {}, "probability 0.341, the state is in none"),
        ({"a": "x > 30", "b": "x < 20"}, {}, "in none of the classes"),
        ({"a": "x*y > 20", "b": "x*y < 12"}, {}, "in none of the classes"),
        ({"a": "xx > 1"} | rest, {}, "Did you mean 'x'"),
        ({"a": "x + 1"} | rest, {}, "true or false"),
        ({"a": "x and y > 1"} | rest, {}, "true or false"),
        ({"a": "x = 1"} | rest, {}, "Write '=='"),
        ({"a": "log(x) > 1"} | rest, {}, "'a' has no value with probability 0.5"),
        (rest | {"a": "x > 1"}, {}, "put it last"),
        ({"a": "x > 1" + " + 1" * 500} | rest, {}, "MAX_FORMULA_CHARACTERS"),
        ({f"c{k}": "x > 1" + " + 1" * 400 for k in range(20)}, {}, "between them"),
        (None, {}, "The states are 'x', 'y'"),
        (["a", "b"], {}, "a condition for each class"),
        ({"a": 1}, {}, "must be conditions by class"),
        ({}, {}, "0 names"),
        ({"a": "x > 1"} | rest, {"loss": {"a": {"go": 1}}}, "misses the class 'b'"),
        (rest, {"at": 1, "ahead": 1}, "not both"),
        (rest, {"ahead": "soon"}, "not a duration"),
        (rest, {"ahaed": 1}, "Did you mean 'ahead'"),
    ]:
        assert cause in refused(ask(client, classes, **keys))
    twice = client.post(f"{S}/decide?ahead=1", json={"classes": rest, "ahead": 2})
    assert "once" in refused(twice)
    refused(ask(client, rest, f"{S}2"), 404)


def test_conditions_that_meet_leave_no_gap(client):
    believing(client, [0, 9], RELATED)
    for a, b in [
        ("x > 1", "x < 1"),
        ("10*x > 3*0.7", "x < 0.21"),
        ("exp(x) > 1", "exp(x) < 1"),
        ("x*y > 1", "x*y < 1"),
        ("log(y) > 2", "log(y) < 2"),
    ]:
        assert sum(ok(ask(client, {"a": a, "b": b}))["probabilities"].values()) == close(1)


def random_condition(rng, depth=2):
    """As text that Python and NumPy can also run."""

    def number(depth):
        if depth == 0:
            return rng.choice(["x", "x", "y", f"{rng.uniform(-2, 2):.2f}"])
        form = rng.choice(["({} + {})", "({} - {})", "({}*{})", "abs({})", "cos({})", "tanh({})"])
        return form.format(number(depth - 1), number(rng.randrange(depth)))

    if depth == 0:
        return f"({number(rng.randrange(3))} {rng.choice('<>')} {rng.uniform(-1, 1):.3f})"
    sides = (random_condition(rng, rng.randrange(depth)) for _ in range(2))
    return f"({rng.choice([' & ', ' | ']).join(sides)})"


@pytest.mark.parametrize("cov", [np.eye(2), RELATED], ids=["independent", "related"])
def test_random_conditions_match_plain_simulation(client, cov):
    believing(client, [0.3, -0.2], cov)
    x, y = np.random.default_rng(1).multivariate_normal([0.3, -0.2], cov, 100_000).T
    rng, names = random.Random(2), {"x": x, "y": y, "cos": np.cos, "tanh": np.tanh}
    for _ in range(25):
        text = random_condition(rng)
        found = decided(client, text.replace("&", "and").replace("|", "or"))["probabilities"]
        assert found["yes"] == pytest.approx(np.mean(eval(text, names)), abs=0.008), text


def test_a_long_computation_stops_at_the_limit(serve):
    with serve(max_seconds=0.05) as client:
        believing(client, [0, 0], RELATED)
        classes = {f"c{k}": f"sin(x*y) > {2 + k}" for k in range(500)}
        assert "simpler conditions" in refused(ask(client, classes | {"rest": "else"}))
        post(client, {"y0": 1})


@pytest.mark.parametrize(("degree", "span"), [(1, 1800), (2, 1800), (3, 86_400), (2, 3e7)])
def test_a_curve_in_unix_time_is_decided_rightly_or_refused(client, degree, span):
    model = {"kind": "regression", "target": "y", "inputs": ["x"], "degree": degree}
    rows = [{"x": x, "y": 1} for x in np.linspace(1.7e9, 1.7e9 + span, 30)]
    create(client, model | {"measurement_std": 0.02}, rows)
    at = 1.7e9 + span / 2
    curve = "+".join(f"{at**k}*`x{f'^{k}' * (k > 1)}`" for k in range(1, degree + 1))
    classes = {"high": f"intercept + {curve} > 1.01", "low": "else"}
    response = client.post(f"{S}/decide", json={"classes": classes})
    if degree > 1 and span < 1e6:
        assert "cancel" in refused(response)
    else:
        std = 0.02 * np.linalg.norm(
            np.linalg.pinv(np.vander(np.linspace(-1, 1, 30), degree + 1))[-1]
        )
        high = ok(response)["probabilities"]["high"]
        assert high == pytest.approx(stats.norm.sf(0.01 / std), rel=1e-3)
