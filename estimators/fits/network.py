"""A multilayer perceptron."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import optimize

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
        found, layers = np.empty(len(x)), _layers(self.weights, sizes := self.sizes.tolist())
        for some in batches(len(x), max(sizes)):
            signals = _signals(self.inputs.applied(x[some]), sizes)
            found[some] = _forward(layers, signals, self.activation)
        return self.target.undone(found)


def _layers(weights: Floats, sizes: list[int]) -> list[Floats]:
    """Views of the weights."""
    layers, end = [], 0
    for before, after in pairwise(sizes):
        layers.append(weights[end : (end := end + (before + 1) * after)].reshape(-1, after))
    return layers


def _signals(z: Floats, sizes: list[int]) -> list[Floats]:
    """Room for what goes into each layer: units × rows, and a row of ones for the biases."""
    signals = [np.ones((units + 1, len(z))) for units in sizes[:-1]]
    signals[0][:-1] = z.T
    return signals


def _forward(layers: list[Floats], signals: list[Floats], activation: str) -> Floats:
    for layer, (before, after) in zip(layers, pairwise(signals), strict=False):
        sums = np.matmul(layer.T, before, out=after[:-1])
        if activation == "tanh":
            # NumPy's own tanh takes several times as long.
            np.exp(np.minimum(np.multiply(sums, 2, out=sums), 40, out=sums), out=sums)
            np.subtract(1, np.divide(2, np.add(sums, 1, out=sums), out=sums), out=sums)
        else:
            np.maximum(sums, 0, out=sums)
    return layers[-1][:, 0] @ signals[-1]


def weight_count(inputs: int, hidden: Sequence[int]) -> int:
    return sum((before + 1) * after for before, after in pairwise((inputs, *hidden, 1)))


class Layout(NamedTuple):
    hidden: Sequence[int]
    activation: str
    scale: bool
    seed: int


def _on_all_rows(
    z: Floats, y: Floats, layout: Layout, penalty: float, check: Check
) -> tuple[Floats, int]:
    """The start, loss and optimiser of `MLPRegressor(solver="lbfgs")`, in half its time."""
    sizes, random = [z.shape[1], *layout.hidden, 1], np.random.RandomState(layout.seed)
    start = random.uniform(-1, 1, weight_count(sizes[0], layout.hidden))
    pulls, signals = np.zeros(len(start)), _signals(z, sizes)
    for layer, pull in zip(_layers(start, sizes), _layers(pulls, sizes), strict=True):
        layer *= math.sqrt(6 / (sum(layer.shape) - 1))  # Glorot and Bengio (2010)
        pull[:-1] = penalty

    def loss(weights: Floats) -> tuple[float, Floats]:
        """By backpropagation (Bishop, §5.3). Each layer's errors take the place of its signals."""
        check()
        layers, gradient = _layers(weights, sizes), pulls * weights
        errors = (_forward(layers, signals, layout.activation) - y)[None]
        total = np.vdot(errors, errors) + gradient @ weights
        for place, slopes in reversed(list(enumerate(_layers(gradient, sizes)))):
            slopes += signals[place] @ errors.T
            if place:
                units, back = signals[place][:-1], np.dot(layers[place][:-1], errors)
                if layout.activation == "tanh":
                    np.subtract(1, np.square(units, out=units), out=units)
                else:
                    np.sign(units, out=units)
                errors = np.multiply(units, back, out=units)
        return float(total) / 2 / len(y), gradient / len(y)

    found = optimize.minimize(
        loss, start, jac=True, method="L-BFGS-B", options={"maxiter": ITERATIONS, "gtol": 1e-4}
    )
    return found.x, found.nit


def _in_batches(z: Floats, y: Floats, layout: Layout, penalty: float) -> tuple[Floats, int]:
    net = library("sklearn.neural_network").MLPRegressor(
        hidden_layer_sizes=layout.hidden,
        activation=layout.activation,
        random_state=layout.seed,
        # Adam charges alpha to each batch, and the penalty is for all the rows together.
        alpha=penalty * _BATCH / len(y),
        batch_size=_BATCH,
        learning_rate_init=0.003,
        max_iter=EPOCHS,
    )
    with guarded():
        net.fit(z, y)
    layers = zip(net.coefs_, net.intercepts_, strict=True)
    return np.concatenate([np.vstack(layer).ravel() for layer in layers]), net.n_iter_


def fit(sample: Sample, layout: Layout, penalty: float, check: Check) -> Network:
    hidden, activation, scale, _ = layout
    inputs, target = Scaling.of(sample.x, scale), Scaling.of(sample.y, scale)
    problem = inputs.applied(sample.x), target.applied(sample.y), layout, penalty
    whole = sample.rows <= WHOLE_ROWS
    weights, steps = _on_all_rows(*problem, check) if whole else _in_batches(*problem)
    sizes = np.array([sample.x.shape[1], *hidden, 1])
    if constant(sample.y):
        # Training only comes near, which in small units would be far.
        target = Scaling(sample.y[0], np.zeros(()))
    converged = steps < (ITERATIONS if whole else EPOCHS)
    return Network(inputs, target, activation, sizes, finite(weights), penalty, steps, converged)


def best_penalty(sample: Sample, layout: Layout, check: Check) -> float:
    """The noise's variance over the weights' prior variance, which held-out rows pick."""
    pilot = Pilot.of(sample, np.full(sample.x.shape[1], np.nan), layout.seed, check)
    noise = 0.25 if pilot is None else max(pilot.noise**2, 1e-3)
    if sample.rows > WHOLE_ROWS or sample.rows < _LEAST_TO_SPLIT:
        return noise
    few = sample.at(some_rows(sample.rows, TRIAL_ROWS, layout.seed))
    kept, held = map(few.at, next(holdout(few.rows, 0.25, "shuffled", layout.seed)))

    def loss(penalty: float) -> float:
        return float(size(held.y - fit(kept, layout, penalty, check).at(held.x)))

    return min((noise / variance for variance in PRIOR_VARIANCES), key=loss)
