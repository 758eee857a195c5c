"""Tables that would mislead a classifier, were they taken at face value."""

import numpy as np
import pytest
from scipy import special

from tests.calls import refused, table
from tests.classifiers import (
    KINDS,
    C,
    classified,
    in_process,  # noqa: F401
    log_loss,
    probabilities,
    put,
    stored,
    trained,
)


def test_an_input_keeps_its_form_as_dates_or_numbers(client):
    y, days = np.arange(20) // 10, [f"2026-01-{day:02}" for day in range(1, 21)]
    spec = {"kind": "lda", "inputs": ["made"]}
    stored(put(client, spec, table(made=days, y=y)))
    assert classified(client, {"made": "2026-01-01"}) == classified(client, {"made": 1767225600})
    for row in {"made": 2026}, {"made": 46023, "note": "a"}:
        assert "held dates" in refused(client.post(f"{C}/classify", json=row))
    stored(put(client, spec, table(made=days, y=y), timezone="Asia/Tokyo"))
    assert "Asia/Tokyo" in refused(client.post(f"{C}/classify", json={"made": "2026-01-01"}))
    assert classified(client, {"made": "2026-01-01T00:00Z"})
    stored(put(client, spec, table(made=2000 + np.arange(20) % 13, y=y)))
    assert "held numbers" in refused(client.post(f"{C}/classify", json={"made": "2006-01-01"}))


def shifted(rows, width, apart, seed=0):
    """Two Gaussian classes that differ in the first input."""
    y, x = np.arange(rows) % 2, np.random.default_rng(seed).normal(size=(rows, width))
    x[:, 0] += apart * y
    return x, y


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("times", [(5, 5), (1, 8)])
def test_copies_of_rows_earn_no_confidence(client, kind, times):
    (x, y), (new, truth) = shifted(40, 20, 1.5), shifted(1000, 20, 1.5, seed=1)
    rows = np.arange(40).repeat(np.take(times, y))
    answer = trained(client, kind, x[rows], y[rows])
    assert f"{len(rows) - 40} row(s) are copies" in answer["findings"][0]
    assert answer["log_loss"] > 0.2
    assert log_loss(probabilities(client, new, priors={"0": 0.5, "1": 0.5}), truth) < 0.8


def test_selection_is_not_won_by_recalling_copies(client):
    x, y = shifted(40, 20, 1.5)
    keys = {"select": {"over": {"penalty": [1e-3, 10]}}, "calibrate": False}
    assert trained(client, "logistic", x.repeat(5, 0), y.repeat(5), **keys)["penalty"] == 10


@pytest.mark.parametrize("noise", [0, 0.2])
def test_rows_that_repeat_by_chance_are_no_copies(client, noise):
    rng = np.random.default_rng(0)
    site = rng.integers(12, size=600)
    y = (site % 2) ^ (rng.random(600) < noise)
    answer = stored(put(client, {"kind": "logistic"}, table(site=[f"s{k}" for k in site], y=y)))
    assert answer["accuracy"] == pytest.approx(np.mean(y == site % 2))


@pytest.mark.parametrize("kind", KINDS)
def test_a_stray_value_does_not_flatten_its_input(client, kind):
    (x, y), (new, truth) = shifted(300, 3, 2.5), shifted(1000, 3, 2.5, seed=1)
    x[[5, 8], 0] = -9999
    answer = trained(client, kind, x, y, folds=2)
    assert answer["dropped"] == 2
    assert "'x0' has 2, such as -9999 in row 6" in answer["findings"][0]
    best = special.expit(np.outer(2.5 * new[:, 0] - 2.5**2 / 2, [-1, 1]))
    assert log_loss(probabilities(client, new), truth) < log_loss(best, truth) + 0.04
    assert trained(client, kind, x, y, folds=2, strays="keep")["dropped"] == 0


@pytest.mark.parametrize("far", [[0, 1, 2], range(3, 28, 2)])
def test_far_values_that_go_with_a_class_are_kept(client, far):
    x, y = shifted(300, 2, 1)
    y[:3], x[far, 1] = 2, 1e4
    assert trained(client, "lda", x, y)["dropped"] == 0


@pytest.mark.parametrize("kind", KINDS)
def test_three_rows_give_no_certainty(client, kind):
    trained(client, kind, [[1], [1.1], [2]], ["a", "a", "b"])
    found = probabilities(client, [[1], [2]])
    assert found.argmax(axis=1).tolist() == [0, 1]
    assert found.min() > 1e-4


@pytest.mark.parametrize("direction", [1, -1])
def test_a_counter_with_rows_missing_does_not_give_away_sorted_labels(client, direction):
    rng = np.random.default_rng(0)
    sample = np.delete(np.arange(66), [3, 4, 20, 31, 50, 60])[::direction]
    data = table(sample=sample, has_id=rng.integers(2, size=60), y=np.arange(60) // 30)
    assert stored(put(client, {"kind": "lda"}, data))["inputs"] == ["has_id"]


def test_classes_must_be_the_labels(client):
    data = table(x=[1, 2, 4, 3, 7, 9], y=list("aabbcc"))
    for classes, cause in ("ab", "misses the class 'c'"), ("abcd", "'d', which is no class"):
        assert cause in refused(put(client, {"kind": "lda", "classes": list(classes)}, data))


def test_an_input_may_be_named_like_a_key(client):
    stored(put(client, {"kind": "lda"}, table(Priors=[0, 1, 5, 7], y=list("aabb"))))
    assert client.post(f"{C}/classify", json={"priors": 6}).json()["rows"][0]["action"] == "b"


@pytest.mark.parametrize("codes", [["1.1", "1.10", "2"], ["01", "1", "2"], ["1", "1.0", "2"]])
def test_codes_that_are_one_number_are_never_merged_unasked(client, codes):
    response = put(client, {"kind": "lda"}, table(x=np.cos(np.arange(12)), y=codes * 4))
    if "1.0" in codes:
        assert stored(response)["classes"] == ["1", "2"]
    else:
        assert "the same number" in refused(response)
