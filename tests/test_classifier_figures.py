"""Cross-validated figures, calibration and selection, with the published results."""

import numpy as np
import polars as pl
import pytest
from scipy import special
from sklearn import metrics

from estimators.fits.folds import stratified
from tests.calls import column, refused
from tests.classifiers import (
    KINDS,
    C,
    blobs,
    classified,
    in_process,  # noqa: F401
    inputs,
    log_loss,
    probabilities,
    put,
    put_file,
    stored,
    trained,
)

CANCER = {"malignant": {"treat": 0, "dismiss": 50}, "benign": {"treat": 1, "dismiss": 0}}


@pytest.mark.parametrize(("kind", "right"), [("lda", 176), ("qda", 177)])
def test_wine_leaving_one_out(client, public_data, kind, right):
    """Aeberhard, Coomans and de Vel (1992)."""
    path, spec = public_data / "classification/wine.csv", {"kind": kind, "target": "class"}
    answer = stored(put_file(client, spec | {"folds": "loo"}, path.read_bytes()))
    assert sum(answer["confusion"][name][name] for name in answer["classes"]) == right
    rows, hits, surprises = pl.read_csv(path).to_dicts(), 0, []
    for place, row in enumerate(rows):
        stored(put(client, spec, rows[:place] + rows[place + 1 :]))
        found = classified(client, row)["rows"][0]
        hits += found["action"] == row["class"]
        surprises.append(-np.log(found[f"p_{row['class']}"]))
    assert (hits, len(rows)) == (right, 178)
    assert answer["log_loss"] == pytest.approx(np.mean(surprises), rel=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_breast_cancer_costs_less_under_its_loss(client, public_data, kind):
    content = (public_data / "classification/breast_cancer.csv").read_bytes()
    answer = stored(put_file(client, {"kind": kind, "target": "class", "loss": CANCER}, content))
    acted, likeliest = answer["confusion"], answer["most_probable"]["confusion"]
    ours = (50 * acted["malignant"]["dismiss"] + acted["benign"]["treat"]) / 569
    plain = (50 * likeliest["malignant"]["benign"] + likeliest["benign"]["malignant"]) / 569
    assert answer["expected_loss"] == pytest.approx(ours)
    assert answer["most_probable"]["expected_loss"] == pytest.approx(plain)
    assert ours < min(0.6 * plain, 357 / 569)
    if kind in ("qda", "naive_bayes"):
        assert answer["calibration"]["applied"]
        assert answer["log_loss"] < answer["calibration"]["log_loss_without"] / 2


@pytest.mark.parametrize("kind", ["logistic", "naive_bayes"])
def test_figures_are_those_of_requests_that_never_saw_the_rows(client, kind):
    x, y = blobs(90)
    x = np.column_stack((x, x, x))
    keys = {"folds": 3, "seed": 4, "calibrate": True}
    answer, found = trained(client, kind, x, y, reject_loss=0.3, **keys), np.empty((90, 3))
    for kept, held in stratified(y, 3, "shuffled", 4):
        trained(client, kind, x[kept], y[kept], **keys)
        found[held] = probabilities(client, x[held])
    actions = np.where(found.max(axis=1) < 0.7, 3, found.argmax(axis=1))
    counts = [list(own.values()) for own in answer["confusion"].values()]
    assert counts == metrics.confusion_matrix(y, actions)[:3].tolist()
    assert answer["expected_loss"] == pytest.approx(
        np.where(actions == 3, 0.3, actions != y).mean()
    )
    assert answer["accuracy"] == metrics.accuracy_score(y, found.argmax(axis=1))
    assert answer["log_loss"] == pytest.approx(metrics.log_loss(y, found))
    assert sum(column(answer["calibration"]["rows"], "count")) == found.size
    for band in answer["calibration"]["rows"]:
        own = found[:, k := int(band["class"])]
        inside = (band["low"] <= own) & (own < band["high"])
        wanted = inside.sum(), own[inside].mean(), np.mean(y[inside] == k)
        assert (band["count"], band["predicted"], band["observed"]) == pytest.approx(wanted)


@pytest.mark.parametrize("seed", range(10))
def test_folds_share_out_every_label(seed):
    rng, split = np.random.default_rng(seed), ["shuffled", "blocks"][seed % 2]
    y = rng.geometric(0.4, rng.integers(2, 60)) - 1
    folds = list(stratified(y, rng.integers(2, 9), split, seed))
    assert sorted(np.concatenate([held for _, held in folds])) == list(range(len(y)))
    assert all(len(held) and sorted([*kept, *held]) == list(range(len(y))) for kept, held in folds)
    assert np.ptp([np.bincount(y[held], minlength=60) for _, held in folds], axis=0).max() <= 1
    if split == "blocks":
        assert (np.diff(np.concatenate([held[y[held] == 0] for _, held in folds])) > 0).all()


def test_calibration_repairs_the_tails_of_naive_bayes(client):
    """Eight copies of one input count its evidence eight times. The true log odds are known."""
    rng = np.random.default_rng(0)
    y = (rng.random(4000) < 0.2).astype(int)
    x, at = 2.5 * y + rng.normal(size=4000), np.linspace(-1, 3.5, 10)
    truth = 2.5 * at - 2.5**2 / 2 + np.log(0.2 / 0.8)
    for calibrate, (least, most) in {"auto": (0, 0.7), False: (10, 99)}.items():
        trained(client, "naive_bayes", np.outer(x, np.ones(8)), y, calibrate=calibrate, folds=2)
        found = special.logit(probabilities(client, np.outer(at, np.ones(8)))[:, 1])
        assert least < abs(found - truth).max() < most


def test_a_few_close_errors_call_for_no_calibration(client, public_data):
    content = (public_data / "classification/iris.csv").read_bytes()
    answer = stored(put_file(client, {"kind": "lda", "target": "class"}, content))
    assert not answer["calibration"]["applied"]


def test_a_model_that_is_right_is_left_alone_unless_told(client):
    y = np.arange(600) % 2
    x = np.random.default_rng(0).normal(size=(600, 2)) + y[:, None]
    assert not trained(client, "lda", x, y)["calibration"]["applied"]
    assert trained(client, "lda", x, y, calibrate=True)["calibration"]["applied"]


@pytest.mark.parametrize("kind", KINDS[:4])
def test_noise_is_neither_flattered_nor_trusted(client, kind):
    x, y = np.random.default_rng(1).normal(size=(400, 25)), (np.arange(400) % 4 == 0).astype(int)
    answer, entropy = trained(client, kind, x[:100], y[:100]), special.entr([0.25, 0.75]).sum()
    assert "not clearly better" in str(answer["findings"])
    assert log_loss(probabilities(client, x[100:]), y[100:]) < entropy + 0.08


def test_a_loss_beyond_what_the_rows_can_show_is_named(client):
    answer = trained(client, "lda", *blobs(60, classes=2), loss=[[0, 1], [1000, 0]], classes=[0, 1])
    assert "One miss of '1' costs 1000 times" in str(answer["findings"])


def test_select_over_kinds_and_inputs(client):
    rng, y = np.random.default_rng(0), np.arange(120) % 2
    x = rng.normal(size=(120, 2)) * np.column_stack((1 + 5 * y, np.ones(120)))
    over = {"kind": ["logistic", "qda"], "inputs": "subsets"}
    answer = stored(put(client, {"penalty": 1, "select": {"over": over}}, inputs(x, y=y)))
    assert answer["selected"] == {"kind": "qda", "inputs": ["x0"]}
    assert len(answer["candidates"]) == 6
    assert min(column(answer["candidates"], "score")) == pytest.approx(answer["log_loss"])
    assert classified(client, {"x0": 9})["rows"][0]["action"] == "1"


@pytest.mark.parametrize(
    "keys", [{"by": "loo"}, {"by": "holdout", "split": "blocks"}, {"split": "forward"}]
)
def test_select_scores_classes_that_a_fold_has_not_seen(client, keys):
    x, y = blobs(16, 2)
    data, select = inputs(x, y=np.sort(y)), keys | {"over": {"shrinkage": [1, 9]}}
    answer = stored(put(client, {"kind": "lda", "select": select, "folds": 2}, data))
    assert all(0 < score < 9 for score in column(answer["candidates"], "score"))


def test_select_refuses_what_it_cannot_score(client):
    def detail(**select):
        return refused(
            client.put(C, json={"kind": "lda", "target": "y", "select": select, "data": []})
        )

    assert "Select by cv" in detail(by="aic", over={"shrinkage": [1]})
    assert "give it to classify" in detail(over={"loss": [None]})
    assert "'penalty' is unknown" in detail(over={"penalty": [1]})
