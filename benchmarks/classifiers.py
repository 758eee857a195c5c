"""Classifiers beside scikit-learn: the loss of their decisions, serving one row, and fitting.

The breast-cancer rows are those that scikit-learn ships (Wolberg, Street and Mangasarian, UCI).
"""

import json
import sys
import warnings

import numpy as np
import polars as pl
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import log_loss, make_scorer
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import TunedThresholdClassifierCV, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.report import Result, seconds
from benchmarks.traffic import wrk
from estimators.fits.folds import stratified
from tests.server import running, serving

MISS = 50
LOSS = {"1": {"treat": 0, "dismiss": MISS}, "0": {"treat": 1, "dismiss": 0}}
SHUFFLES, SECONDS = 5, 5
PATH = "/v1/classifiers/c"


class MixturePerClass(ClassifierMixin, BaseEstimator):
    """scikit-learn has no such classifier, so this is how its users make one."""

    def fit(self, x, y):
        self.classes_, self.counts_ = np.unique(y, return_counts=True)
        self.mixtures_ = [
            GaussianMixture(2, n_init=2, reg_covar=1e-3, random_state=0).fit(x[y == own])
            for own in self.classes_
        ]
        return self

    def predict_proba(self, x):
        densities = np.column_stack([own.score_samples(x) for own in self.mixtures_])
        return softmax(densities + np.log(self.counts_), axis=1)

    def predict(self, x):
        return self.classes_[self.predict_proba(x).argmax(axis=1)]


PEERS = {
    "logistic": LogisticRegression(max_iter=1000),
    "lda": LinearDiscriminantAnalysis(),
    "qda": QuadraticDiscriminantAnalysis(tol=1e-12),
    "naive_bayes": GaussianNB(),
    "mixture": MixturePerClass(),
}


def cancer():
    x, benign = load_breast_cancer(return_X_y=True)
    return x, 1 - benign


def simulated(rows, width, classes):
    rng = np.random.default_rng(rows)
    y, mixing = rng.integers(0, classes, rows), rng.normal(size=(width, width)) / width**0.5
    x = rng.normal(size=(rows, width)) + rng.normal(0, 2 / width**0.5, (classes, width))[y]
    return x @ (np.eye(width) + mixing / 2), y


def arrow(x, y):
    frame = pl.DataFrame(x, [f"x{place}" for place in range(x.shape[1])], orient="row")
    return frame.with_columns(y=y).write_ipc_stream(None).getvalue()


def put(client, table, **keys):
    client.delete(PATH)
    parts = {"spec": (None, json.dumps({"target": "y", **keys})), "data": ("a.arrow", table)}
    return client.put(PATH, files=parts).raise_for_status().json()


def cost(y, treated):
    return np.where(y == 1, MISS * (1 - treated), treated).mean()


def losses(client, kind):
    """One miss moves the figure by 0.09, so it is the mean of several shuffles."""
    (x, y), ours, plain, theirs = cancer(), [], [], []
    tuned = TunedThresholdClassifierCV(
        make_pipeline(StandardScaler(), PEERS[kind]),
        scoring=make_scorer(cost, greater_is_better=False),
    )
    for seed in range(SHUFFLES):
        answer = put(client, arrow(x, y), kind=kind, loss=LOSS, seed=seed)
        ours.append(answer["expected_loss"])
        plain.append(answer["most_probable"]["expected_loss"])
        folds = list(stratified(y, 5, "shuffled", seed))
        theirs.append(cost(y, cross_val_predict(tuned, x, y, cv=folds)))
    ours, plain, theirs = map(np.mean, (ours, plain, theirs))
    return Result(
        f"`{kind}` classifier: loss a row on breast-cancer data, where a miss costs {MISS}",
        f"{ours:.3f} (most probable class: {plain:.3f})",
        f"TunedThresholdClassifierCV {theirs:.3f}",
        theirs / ours,
        1,
    )


def fitting(client, kind, x, y):
    """Both tune or calibrate within each of five folds, and then fit all rows. Ours is by HTTP."""
    table, found = arrow(x, y), {}
    theirs = CalibratedClassifierCV(PEERS[kind], ensemble=False)
    if kind == "logistic":
        theirs = LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000)
    theirs, folds = make_pipeline(StandardScaler(), theirs), list(stratified(y, 5, "shuffled", 0))

    def peer():
        found["theirs"] = log_loss(
            y, cross_val_predict(theirs, x, y, cv=folds, method="predict_proba")
        )
        theirs.fit(x, y)

    def own():
        found.update(put(client, table, kind=kind))

    # The first may wait for a worker to start.
    own()
    rounds = [(seconds(own), seconds(peer)) for _ in range(3 if len(x) < 1000 else 1)]
    ours, its = np.min(rounds, axis=0)
    return Result(
        f"`{kind}` classifier: fitting and cross-validating {len(x):,} rows of {x.shape[1]} inputs",
        f"{ours:.3g} s, log loss {found['log_loss']:.3f}",
        f"scikit-learn {its:.3g} s, {found['theirs']:.3f}",
        its / ours,
        2,
    )


def one_row(client):
    x, y = cancer()
    put(client, arrow(x, y), kind="logistic", loss=LOSS)
    body = json.dumps({"data": [{f"x{place}": value for place, value in enumerate(x[0].tolist())}]})
    ours = wrk(client, SECONDS, "BODY", f"{PATH}/classify", body)[0]
    with running([sys.executable, "-m", "benchmarks.handmade_classifier"]) as (_, other):
        theirs = wrk(other, SECONDS, "BODY", f"{PATH}/classify", body)[0]
    reference = f"FastAPI + scikit-learn {theirs:,.0f}/s"
    return Result(
        "One-row `classify` requests, 30 inputs", f"{ours:,.0f}/s", reference, ours / theirs, 3
    )


def measure(folder):
    with serving(folder / "classifiers.db") as (_, client), threadpool_limits(1):
        yield one_row(client)
        with warnings.catch_warnings(action="ignore"):
            yield from (losses(client, kind) for kind in PEERS)
            for x, y in cancer(), simulated(40_000, 20, 3):
                yield from (fitting(client, kind, x, y) for kind in PEERS)
