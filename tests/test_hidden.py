"""Hidden Markov models, against enumeration of every path."""

import itertools
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from tests.calls import S, column, create, filtered, get, numbers, ok, post, refused, timed

STATES = ["a", "b", "c"]
MOVES = np.array([[0.6, 0.3, 0.1], [0.2, 0.5, 0.3], [0.0, 0.45, 0.55]])
PRIOR, MEANS, STDS, RATES = [0.7, 0.3, 0], [0, 1.5, 3], [1, 0.5, 2], [0.5, 2, 6]
ALARMS = np.array([[0.8, 0.2, 0], [0.3, 0.5, 0.2], [0.1, 0.2, 0.7]])
LABELS = ["off", "low", "high"]
MODEL = {
    "kind": "hmm",
    "states": STATES,
    "transition": MOVES.tolist(),
    "prior": PRIOR,
    "emissions": {
        "y": {"mean": MEANS, "std": STDS},
        "k": {"rate": RATES},
        "alarm": {"labels": LABELS, "probabilities": ALARMS.tolist()},
    },
}
COIN = {
    "kind": "hmm",
    "states": ["a", "b"],
    "transition": [[1, 0], [0, 1]],
    "emissions": {"y": {"mean": [0, 1], "std": 0.1}},
}


def probabilities(rows, states=STATES):
    return np.column_stack([numbers(rows, f"p_{state}") for state in states])


def likelihoods(row):
    found = np.ones(3)
    if "y" in row:
        found *= stats.norm.pdf(row["y"], MEANS, row.get("y_std", STDS))
    if "k" in row:
        found *= stats.poisson.pmf(row["k"], RATES)
    return found * ALARMS[:, LABELS.index(row["alarm"])] if "alarm" in row else found


def enumerated(rows, steps):
    """Each row's probabilities and state on the best path, and the log-likelihood."""
    paths = np.array(list(itertools.product(range(3), repeat=steps[-1] + 1)))
    joint = (PRIOR @ MOVES)[paths[:, 0]] * MOVES[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    for row, step in zip(rows, steps, strict=True):
        joint *= likelihoods(row)[paths[:, step]]
    shares = [np.bincount(paths[:, step], joint, 3) / joint.sum() for step in steps]
    return np.array(shares), [STATES[s] for s in paths[joint.argmax(), steps]], np.log(joint.sum())


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("grid", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_filter_smoother_and_best_path_match_enumeration(client, seed, grid):
    rng, rows = np.random.default_rng(seed), []
    times = [0, 1, 1, 4, 5, 5, 5, 7, 8]
    for t, y in sorted(zip(times, rng.normal(1.5, 2, 9).tolist(), strict=True)):
        others = {"k": int(rng.poisson(2)), "alarm": str(rng.choice(LABELS)), "y_std": 0.7}
        rows.append({"t": t, "y": y} | {k: v for k, v in others.items() if rng.random() < 0.5})
    rows[3] = {"t": 4}
    steps = times if grid else np.unique(times, return_inverse=True)[1]
    state = create(client, MODEL | {"step": 1} if grid else MODEL, rows)["state"]

    shares, path, likelihood = enumerated(rows, steps)
    smoothed = get(client, "history", smoothed=True)["rows"]
    assert_allclose(probabilities(smoothed), shares, rtol=1e-10)
    assert column(smoothed, "most_likely") == path
    assert state["log_likelihood"] == pytest.approx(likelihood, rel=1e-12)
    assert list(state["probabilities"].values()) == pytest.approx(shares[-1])
    assert (state["most_likely"], state["names"], state["count"]) == (path[-1], [], 9)
    for count, row in enumerate(get(client, "history")["rows"], 1):
        shares, path, _ = enumerated(rows[:count], steps[:count])
        assert_allclose(probabilities([row])[0], shares[-1], rtol=1e-10)
        assert row["most_likely"] == path[-1]


def test_a_grid_fills_missed_steps_as_empty_rows_would(client):
    rows = [{"t": 0, "y": 0.1}, {"t": 3, "k": 7}, {"t": 6, "alarm": "off"}]
    create(client, MODEL | {"step": 1}, rows)
    given = {row["t"]: row for row in rows}
    shares, path, _ = enumerated([given.get(t, {}) for t in range(7)], range(7))
    grid = get(client, "history", every=1, smoothed=True)["rows"]
    assert_allclose(probabilities(grid), shares, rtol=1e-10)
    assert column(grid, "most_likely") == path


def test_the_longest_gap_reaches_the_stationary_distribution_at_once(client):
    rows = [{"t": -9e9, "y": 0}, {"t": 1.7e9}]
    state = filtered(client, MODEL | {"step": "1ns"}, rows, smoothed=True)["state"]
    assert_allclose(list(state["probabilities"].values()), np.linalg.matrix_power(MOVES, 999)[0])


def test_forecasts_are_the_mixtures_moments_and_quantiles(client):
    now = create(client, MODEL, {"y": 0.3})["state"]["probabilities"]
    for ahead, row in enumerate(get(client, "forecast", steps=3, level=0.8)["rows"], 1):
        p = list(now.values()) @ np.linalg.matrix_power(MOVES, ahead)
        assert_allclose(probabilities([row])[0], p)
        variance = p @ (np.square(STDS) + np.square(MEANS)) - (p @ MEANS) ** 2
        assert (row["y_expected"], row["y_expected_std"] ** 2) == pytest.approx(
            (p @ MEANS, variance)
        )
        below = [p @ stats.norm.cdf(row[end], MEANS, STDS) for end in ("y_low", "y_high")]
        assert below == pytest.approx([0.1, 0.9], abs=1e-12)
        counts = stats.poisson.cdf(np.arange(40)[:, None], RATES) @ p
        assert [row["k_low"], row["k_high"]] == counts.searchsorted([0.1, 0.9]).tolist()
        assert [row[f"alarm_{label}_expected"] for label in LABELS] == pytest.approx(p @ ALARMS)
        assert (row["alarm_low_low"], row["alarm_low_high"]) == (0, 1)
    (row,) = ok(client.post(f"{S}/predict", json={"t": 2, "y_std": 9}))["rows"]
    below = probabilities([row])[0] @ stats.norm.cdf(row["y_high"], MEANS, 9)
    assert below == pytest.approx(0.975)


@pytest.mark.usefixtures("small_chunks")
def test_a_state_recovers_from_any_improbability(client):
    values = np.array([0.0] * 40 + [1e4, 1 - 1e4] + [1.0] * 40 + [0.51])
    answer = filtered(client, COIN, timed(values.tolist()), smoothed=True)
    logs = stats.norm.logpdf(values[:, None], [0, 1], 0.1).sum(axis=0) + np.log(0.5)
    assert_allclose(numbers(answer["rows"], "p_b"), special.expit(1), rtol=1e-5)
    assert set(column(answer["rows"], "most_likely")) == {"b"}
    assert answer["state"]["log_likelihood"] == pytest.approx(special.logsumexp(logs), rel=1e-12)
    assert np.flatnonzero(column(answer["rows"], "outlier")).tolist() == [40, 41]


@pytest.mark.parametrize(
    "reading",
    [
        {"k": -1},
        {"k": 0.5},
        {"y": 1e150},
        {"y": 0.2, "y_std": 0},
        {"alarm_off": 1, "alarm_low": 1},
        {"alarm_off": 0, "alarm_low": 0, "alarm_high": 0},
    ],
)
def test_an_impossible_reading_is_flagged_and_left_out(client, reading):
    other = {"k": 3} if "y" in reading else {"y": 1}
    answer = create(client, MODEL, [{"y": 0}, other | reading, {"y": 2}])
    assert answer["outliers"] == 1
    assert answer["state"] == filtered(client, MODEL, [{"y": 0}, other, {"y": 2}])["state"]


def test_a_label_that_only_a_ruled_out_state_gives_is_impossible(client):
    model = MODEL | {"prior": {"a": 1}, "transition": np.eye(3).tolist()}
    answer = create(client, model, {"alarm": "high"})
    assert (answer["outliers"], answer["state"]["probabilities"]["a"]) == (1, 1)


def test_a_zero_alone_rules_its_label_out(client):
    p = PRIOR @ MOVES * (1 - ALARMS[:, 0])
    state = create(client, MODEL, {"alarm_off": 0})["state"]
    assert list(state["probabilities"].values()) == pytest.approx(p / p.sum())


@pytest.mark.parametrize(("chance", "horizon"), [(0.05, 30), (1e-5, 150_000)])
def test_crossing_counts_even_the_briefest_visit(client, chance, horizon):
    create(client, COIN | {"transition": [[1 - chance, chance], [1, 0]]}, {"y": 0})
    answer = get(client, "crossing", state="b", horizon=horizon)
    assert answer["probability"] == pytest.approx(stats.geom.cdf(horizon, chance), abs=0.025)
    assert answer["median"] - 1 == pytest.approx(stats.geom.median(chance), rel=0.1)
    assert "no level" in refused(client.get(f"{S}/crossing?state=b&above=1&horizon=3"))


def simulated(rng, moves, count):
    path = [0]
    for _ in range(count):
        path.append(rng.choice(3, p=moves[path[-1]]))
    path = np.array(path[1:])
    return {
        "y": rng.normal(np.take(MEANS, path) * 9, np.take(STDS, path)).tolist(),
        "k": rng.poisson(np.take(RATES, path) / 30).tolist(),
        "alarm": [str(rng.choice(LABELS, p=ALARMS[state])) for state in path],
    }


@pytest.mark.parametrize("leaving", [0.001, 0.02, 0.3])
def test_diagnostics_pass_a_true_model_and_fault_a_wrong_one(client, leaving):
    moves = (1 - leaving) * np.eye(3) + leaving * MOVES
    emissions = MODEL["emissions"] | {
        "y": {"mean": [9 * mean for mean in MEANS], "std": STDS},
        "k": {"rate": [rate / 30 for rate in RATES]},
    }
    model = MODEL | {"transition": moves.tolist(), "emissions": emissions}
    create(client, model, {"columns": simulated(np.random.default_rng(1), moves, 2000)})
    assert get(client, "diagnostics")["findings"] == []
    emissions["k"] = {"rate": 2}
    ok(client.put(S, json=model, params={"replace": True}))
    assert "'k' are biased" in " ".join(get(client, "diagnostics")["findings"])


def test_thinning_keeps_a_peak_of_probability(client):
    emissions = {"y": {"mean": [0, 1], "std": 0.3}}
    values = [0.0] * 50 + [0.7] * 6 + [0.0] * 50 + [0.8] + [0.0] * 50
    model = COIN | {"transition": [[0.999, 0.001], [0.01, 0.99]], "emissions": emissions}
    create(client, model, timed(values))
    peak = max(column(get(client, "history")["rows"], "p_b"))
    assert max(column(get(client, "history", max_points=8)["rows"], "p_b")) == peak > 0.9


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"transition": [[0.5, 0.4], [0, 1]]}, "transition from 'a' add up to 0.9."),
        ({"transition": {"a": {"a": 1}}}, "transition from 'b' add up to 0."),
        ({"transition": {"a": {"aa": 1}}}, "Did you mean 'a'"),
        ({"transition": [[2, -1], [0, 1]]}, "cannot be negative"),
        ({"transition": [[1]]}, "2 row(s) of 2"),
        ({"prior": {"a": 3}}, "prior add up to 3"),
        ({"states": ["a", "a"]}, "two columns called 'p_a'"),
        ({"time_unit": "1m"}, "use step"),
        ({"emissions": {"y": {"mean": 1}}}, "Give mean and std"),
        ({"emissions": {"y": {"mean": {"a": 1}, "std": 1}}}, "y.mean needs a number for 'b'"),
        ({"emissions": {"y": {"mean": 1, "std": 0}}}, "above zero"),
        ({"emissions": {"y": {"rate": -1}}}, "from zero up"),
        ({"emissions": {"y": {"probabilities": [[1, 0], [0, 1]]}}}, "needs labels"),
        ({"emissions": {"y": {"probabilities": {"a": {"": 1}}}}}, "printable"),
        ({"emissions": {"y": {"probabilities": {}, "labels": [1, "on"]}}}, "the same cells"),
        ({"emissions": {"t": {"probabilities": [[1, 0]] * 2, "labels": [1, 2]}}}, "called 't'"),
        ({"states": [f"s{k}" for k in range(257)]}, "ESTIMAND_MAX_STATES"),
        ({"emissions": {"y": {"probabilities": {}, "labels": [*range(257)]}}}, "MAX_STATES"),
    ],
)
def test_a_wrong_model_is_explained(client, change, words):
    assert words in refused(client.put(S, json=COIN | change))


def test_many_states_take_a_gap_in_few_steps(client):
    n = 256
    moves = np.roll(np.eye(n), 1, axis=1).tolist()
    model = {"kind": "hmm", "states": [f"s{k}" for k in range(n)], "transition": moves, "step": 1}
    create(client, model | {"prior": {"s0": 1}, "emissions": {"y": {"rate": 1}}}, {"t": 0})
    start = time.process_time()
    assert post(client, {"t": 10**9 + 6})["state"]["most_likely"] == f"s{(10**9 + 7) % n}"
    assert time.process_time() - start < 10
