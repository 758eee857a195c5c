"""Losses, the reject option, changed priors and combined models, through /v1/decide."""

import io
import json
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from tests.calls import column, numbers, ok, refused, table, vector

CANCER = {"cancer": {"treat": 0, "dismiss": 1000}, "normal": {"treat": 1, "dismiss": 0}}
EVEN = {"a": 0.5, "b": 0.5}


def ask(client, **body):
    return client.post("/v1/decide", json=body)


@pytest.mark.parametrize(("nudge", "action"), [(1 + 1e-12, "treat"), (1 - 1e-12, "dismiss")])
def test_the_action_flips_at_one_in_1001(client, nudge, action):
    probabilities = {"normal": 1 - nudge / 1001, "cancer": nudge / 1001}
    matrix = {"classes": ["cancer", "normal"], "actions": ["treat", "dismiss"]}
    for loss in ({"loss": CANCER}, matrix | {"loss": [[0, 1000], [1, 0]]}):
        assert ok(ask(client, probabilities=probabilities, **loss))["action"] == action


def test_three_classes_with_their_own_actions(client):
    costs = {"run": [0, 10, 100], "inspect": [2, 1, 20], "replace": [8, 8, 3]}
    probabilities = {"ok": 0.7, "worn": 0.2, "failing": 0.1}
    loss = {c: {a: own[k] for a, own in costs.items()} for k, c in enumerate(probabilities)}
    answer = ok(ask(client, probabilities=probabilities, loss=loss))
    assert answer["action"] == "inspect"
    assert answer["expected_loss"] == pytest.approx({"run": 12, "inspect": 3.6, "replace": 7.5})
    turned = {a: dict(zip(probabilities, own, strict=True)) for a, own in costs.items()}
    assert "Turn it round" in refused(ask(client, probabilities=probabilities, loss=turned))


@pytest.mark.parametrize("seed", range(20))
def test_any_loss_in_any_order_agrees_with_fractions(client, seed):
    rng = np.random.default_rng(seed)
    classes, actions = (
        rng.permutation(list(s[: rng.integers(1, 7)])) for s in ("abcdef", "uvwxyz")
    )
    # A vast cost that no action avoids must not hide the differences between them.
    loss = {c: {a: int(rng.integers(-99, 99)) for a in rng.permutation(actions)} for c in classes}
    loss[classes[0]] = dict.fromkeys(actions, 1e30)
    p = rng.dirichlet(np.ones(len(classes)), 30)
    data = table(**dict(sorted(zip(classes, p.T, strict=True))))
    for given, row in zip(p, ok(ask(client, data=data, loss=loss))["rows"], strict=True):
        pairs = list(zip(map(Fraction, given), classes, strict=True))
        risks = {a: sum(own * Fraction(loss[c][a]) for own, c in pairs) for a in actions}
        assert risks[row["action"]] == min(risks.values())
        assert_allclose([row[f"loss_{a}"] for a in risks], np.array([*risks.values()], float))


def test_rejecting(client):
    data = table(a=[0.5, 0.75, 0.9, np.nan], b=[0.5, 0.25, 0.1, 0.5])
    for keys in ({"reject_below": 0.75}, {"reject_loss": 0.25}):
        rows = ok(ask(client, data=data, **keys))["rows"]
        assert column(rows, "action") == ["reject", "a", "a", None]
    level = {"a": 0.7, "b": 0.2, "c": 0.1}
    assert ok(ask(client, probabilities=level, reject_loss=0.3, reject_below=0.7))["action"] == "a"
    unsure = {"cancer": 0.01, "normal": 0.99}
    assert ok(ask(client, probabilities=unsure, loss=CANCER, reject_loss=0.5))["action"] == "reject"
    assert "0-1 loss only" in refused(
        ask(client, probabilities=unsure, loss=CANCER, reject_below=1)
    )
    parts = {"a": {"accept": 0, "reject": 1}, "b": {"accept": 5, "reject": 0}}
    assert ok(ask(client, probabilities=EVEN, loss=parts))["action"] == "reject"
    assert "another name" in refused(ask(client, probabilities=EVEN, loss=parts, reject_loss=1))


def test_changed_priors_and_combined_models_follow_bayes_rule(client):
    trained, priors = np.array([0.2, 0.3, 0.5]), np.array([0.9, 0.09, 0.01])
    likelihoods = stats.norm([0, 1, 2]).pdf(np.array([[0.3], [1.9], [1.2]]))

    def posterior(prior, likelihood):
        return (prior * likelihood / (prior @ likelihood)).tolist()

    keys = {"classes": ["x", "y", "z"], "trained_priors": trained.tolist()}
    models = [posterior(trained, own) for own in likelihoods]
    answer = ok(ask(client, probabilities=models[0], priors=priors.tolist(), **keys))
    assert_allclose(vector(answer, "probabilities"), posterior(priors, likelihoods[0]))
    for prior, more in ((trained, {}), (priors, {"priors": priors.tolist()})):
        answer = ok(ask(client, combine=models, **keys, **more))
        assert_allclose(vector(answer, "probabilities"), posterior(prior, likelihoods.prod(axis=0)))


def test_combining_many_sure_models_does_not_underflow(client):
    models = [{"a": 1e-200, "b": 1}, {"a": 1, "b": 1e-200}] * 50 + [{"a": 0.75, "b": 0.25}]
    answer = ok(ask(client, combine=models, trained_priors=EVEN))
    assert answer["probabilities"] == pytest.approx({"a": 0.75, "b": 0.25}, rel=1e-9)


def test_its_own_table_can_be_decided_again(client):
    body = {"data": table(cancer=[0.01, 1e-4], normal=[0.99, 0.9999])}
    csv = client.post("/v1/decide?format=csv", json=body).content
    assert pl.read_csv(io.BytesIO(csv))["action"].to_list() == ["normal", "normal"]
    for spec, actions in (({"loss": CANCER}, ["treat", "dismiss"]), ({}, ["normal", "normal"])):
        parts = {"spec": (None, json.dumps(spec)), "data": ("p.csv", csv)}
        rows = ok(client.post("/v1/decide", files=parts))["rows"]
        assert column(rows, "action") == actions
        assert_allclose(numbers(rows, "p_cancer"), [0.01, 1e-4])


def test_the_columns_of_a_table(client):
    row = {"cancer": 1, "normal": 0, "p_cancer": 1e-4, "p_normal": 0.9999}
    assert ok(ask(client, data=row, loss=CANCER))["rows"][0]["action"] == "dismiss"
    for data in ({"0": 0.2, "1": 0.8}, {"p_0": 0.2, "p_1": 0.8}):
        assert ok(ask(client, data=data, classes=[False, True]))["rows"][0]["action"] == "true"
    p = np.random.default_rng(0).dirichlet(np.ones(4), 500)
    for written in (p.round(2), p.round(3), p.round(5), p.astype(np.float32)):
        assert len(ok(ask(client, data=table(**dict(zip("abcd", written.T, strict=True)))))["rows"])


def test_rounded_probabilities_and_other_spellings(client):
    answer = ok(ask(client, probabilities={"AA": 0.33, "Aa": 0.33, "aa": 0.33}))
    assert_allclose(vector(answer, "probabilities"), 1 / 3)
    loss = {"true": {"go": 0, "stop": 1}, "0.0": {"go": 9, "stop": 0}}
    assert ok(ask(client, probabilities=[0.2, 0.8], classes=[0, 1], loss=loss))["action"] == "stop"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"probabilities": {"a": 0.5, "b": 0.49}}, "add up to 0.99, not 1"),
        ({"probabilities": {"a": 0.7, "b": 0.295}}, "add up to 0.995"),
        ({"probabilities": {"cancer": 0.02}, "loss": CANCER}, "misses the class 'normal'"),
        ({"data": {"p_cancer": 0.5, "p_normal": 0.5, "p_x": 0}, "loss": CANCER}, "for 'x'"),
        ({"probabilities": {"a": 30, "b": 70}}, "percentages"),
        ({"probabilities": {"a": -0.2, "b": 1.2}}, "'a' is -0.2"),
        ({"probabilities": [0.5, 0.5]}, "Give classes"),
        ({"probabilities": {}}, "has 0 names"),
        ({"data": [EVEN, {"a": 0.9, "b": 0.9}]}, "In row 2"),
        ({"data": [EVEN], "loss": CANCER}, "no column 'cancer'"),
        ({"data": [EVEN], "probabilities": EVEN}, "Give one of"),
        ({}, "Give one of"),
        ({"probabilities": EVEN, "loss": {"a": {"go": 1}}}, "misses the class 'b'"),
        ({"probabilities": EVEN, "loss": {"a": {"go": 1}, "b": {}}}, "misses the action 'go'"),
        ({"probabilities": EVEN, "loss": {"a": {}, "b": {}, "c": {}}}, "misses the class 'c'"),
        ({"probabilities": EVEN, "loss": [[0, 1], [1, 0]]}, "give classes"),
        ({"probabilities": EVEN, "classes": ["a", "b"], "loss": [[0, 1, 2]] * 2}, "in actions"),
        ({"probabilities": EVEN, "classes": ["a", "b"], "loss": [[0, 1]]}, "one for each class"),
        ({"probabilities": EVEN, "actions": ["go"]}, "needs a loss"),
        ({"probabilities": EVEN, "priors": EVEN}, "priors needs trained_priors"),
        ({"combine": [EVEN, EVEN]}, "combine needs trained_priors"),
        ({"combine": [EVEN, {"a": 1}], "trained_priors": EVEN}, "combine[1] misses the class 'b'"),
        ({"combine": [{"a": 1, "b": 0}, {"a": 0, "b": 1}], "trained_priors": EVEN}, "none is left"),
        ({"probabilities": EVEN, "trained_priors": {"a": 1, "b": 0}}, "never saw"),
    ],
)
def test_a_refusal_names_its_cause(client, body, cause):
    assert cause in refused(ask(client, **body))
