"""A multilayer perceptron."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from estimators.arrays import Floats, Ints
from estimators.fits.folds import holdout
from estimators.fits.kernels import batches, some_rows
from estimators.fits.library import guarded
from estimators.fits.process import Pilot
from estimators.fits.sample import Check, Sample
from estimators.fits.scaling import Scaling, constant, size
from estimators.fits.squares import finite
from estimators.libraries import library

WHOLE_ROWS = 5000  # up to this many, each step of training takes every row
ITERATIONS, EPOCHS = 2000, 200
TRIAL_ROWS = 1000
PRIOR_VARIANCES = (1 / 16, 1 / 4, 1.0)
_BATCH = 200
_LEAST_TO_SPLIT = 20


class Network(NamedTuple):
    inputs: Scaling
    target: Scaling
    activation: str
    sizes: Ints  # of each layer, from the inputs to the one output
    weights: Floats  # layer after layer: a row for each unit before it, then a row of biases
    penalty: float
    iterations: int
    converged: bool

    def at(self, x: Floats) -> Floats:
        found, sizes = np.empty(len(x)), self.sizes.tolist()
        for some in batches(len(x), max(sizes)):
            signal, end = self.inputs.applied(x[some]), 0
            for before, after in pairwise(sizes):
                if start := end:
                    signal = np.tanh(signal) if self.activation == "tanh" else signal.clip(0)
                end += (before + 1) * after
                layer = self.weights[start:end].reshape(-1, after)
                signal = signal @ layer[:-1] + layer[-1]
            found[some] = signal[:, 0]
        return self.target.undone(found)


def weight_count(inputs: int, hidden: Sequence[int]) -> int:
    return sum((before + 1) * after for before, after in pairwise((inputs, *hidden, 1)))


class Layout(NamedTuple):
    hidden: Sequence[int]
    activation: str
    scale: bool
    seed: int


def _training(rows: int, penalty: float) -> dict[str, Any]:
    if rows <= WHOLE_ROWS:
        return {"solver": "lbfgs", "alpha": penalty, "max_iter": ITERATIONS}
    # Adam charges alpha to each batch, and the penalty is for all the rows together.
    alpha = penalty * _BATCH / rows
    return {"alpha": alpha, "batch_size": _BATCH, "learning_rate_init": 0.003, "max_iter": EPOCHS}


def fit(sample: Sample, layout: Layout, penalty: float) -> Network:
    hidden, activation, scale, seed = layout
    inputs, target = Scaling.of(sample.x, scale), Scaling.of(sample.y, scale)
    net = library("sklearn.neural_network").MLPRegressor(
        hidden_layer_sizes=hidden,
        activation=activation,
        random_state=seed,
        **_training(sample.rows, penalty),
    )
    with guarded():
        net.fit(inputs.applied(sample.x), target.applied(sample.y))
    layers = zip(net.coefs_, net.intercepts_, strict=True)
    weights = finite(np.concatenate([np.vstack(layer).ravel() for layer in layers]))
    sizes = np.array([sample.x.shape[1], *hidden, 1])
    if constant(sample.y):
        # Training only comes near, which in small units would be far.
        target = Scaling(sample.y[0], np.zeros(()))
    converged = net.n_iter_ < net.max_iter
    return Network(inputs, target, activation, sizes, weights, penalty, net.n_iter_, converged)


def best_penalty(sample: Sample, layout: Layout, check: Check) -> float:
    """The noise's variance over the weights' prior variance, which held-out rows pick."""
    pilot = Pilot.of(sample, np.full(sample.x.shape[1], np.nan), layout.seed, check)
    noise = 0.25 if pilot is None else max(pilot.noise**2, 1e-3)
    if sample.rows > WHOLE_ROWS or sample.rows < _LEAST_TO_SPLIT:
        return noise
    few = sample.at(some_rows(sample.rows, TRIAL_ROWS, layout.seed))
    kept, held = map(few.at, next(holdout(few.rows, 0.25, "shuffled", layout.seed)))

    def loss(penalty: float) -> float:
        check()
        return float(size(held.y - fit(kept, layout, penalty).at(held.x)))

    return min((noise / variance for variance in PRIOR_VARIANCES), key=loss)
