"""From a model's matrices to the arrays that the passes read."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estimators.arrays import Flags, Floats, Ints
from estimators.compiled import entry
from estimators.covariance import correlation_root, covariance_root
from estimators.filters.kalman import passes
from estimators.filters.kalman.layout import QUANTITY, RELEASE, SHARE, STD, Model
from estimators.filters.kalman.outliers import BLUR, MEMORY, VAGUE
from estimators.filters.linear_model import LinearModel
from estimators.gaussian.belief import HEAD, MEAN, TALLY, UNKNOWN, UNSCORED, WEIGHTS
from estimators.gaussian.transition import NODES, REACH, TERMS, expand
from estimators.lanes import LANES

# Gauss-Legendre places in [0, 1] and their weights, by their number less one.
GAUSS_LEGENDRE = [
    np.array([(places + 1) / 2, weights / 2])
    for places, weights in map(np.polynomial.legendre.leggauss, range(1, NODES + 1))
]


class Setup(NamedTuple):
    model: Model
    beliefs: Floats  # the prior, by part
    memories: Floats


def _width(n: int) -> int:
    return -(-n // LANES) * LANES


def stack(matrices: Sequence[Floats]) -> Floats:
    """Stack matrices, padded with zeros to one shape whose rows start on cache lines."""
    width = _width(max(matrix.shape[1] for matrix in matrices))
    shape = (len(matrices), max(map(len, matrices)), width)
    room = np.zeros(math.prod(shape) + LANES)
    room = room[-(room.ctypes.data // 8) % LANES :]
    stacked = room[: math.prod(shape)].reshape(shape)
    for place, matrix in enumerate(matrices):
        stacked[place, : len(matrix), : matrix.shape[1]] = matrix
    return stacked


def _independent_parts(model: LinearModel) -> tuple[int, Ints]:
    """The size of the smallest equal runs of states that never meet, and each channel's run."""
    seen = model.observation != 0
    count = seen.shape[1]
    states = np.nonzero((model.dynamics != 0) | (model.process_cov != 0) | (model.prior_cov != 0))
    sensors, sightings = np.nonzero(model.measurement_cov), np.nonzero(seen)
    for n in range(1, count):
        if count % n == 0 and (states[0] // n == states[1] // n).all():
            owners = seen.argmax(axis=1) // n
            if (owners[sightings[0]] == sightings[1] // n).all() and (
                owners[sensors[0]] == owners[sensors[1]]
            ).all():
                return n, owners
    return count, np.zeros(len(seen), np.int64)


@entry
def _powers(terms: Floats, generators: Floats, span: float) -> int:
    count = 0
    for part in range(len(generators)):
        count = max(count, expand(terms[part], generators[part], span, terms.shape[2]))
    return count


def _series(generators: Floats, fastest: float | None) -> tuple[Floats, float, bool]:
    """Terms of exp(F·span) − I for each part, the span, and whether the series ends."""
    parts, n, width = generators.shape
    norm = fastest or float(abs(generators).sum(axis=2).max())
    # A power of two scales without rounding, so a series that ends does so in exact zeros.
    span = 2.0 ** min(math.floor(math.log2(REACH) - math.log2(norm)), 200) if norm else 1.0
    terms = np.zeros((parts, TERMS, n, width))
    count = _powers(terms, generators, span)
    kept = count if count < NODES else TERMS
    stacked = stack(list(terms[:, :kept].reshape(parts, kept * n, width)))
    return stacked.reshape(parts, kept, n, width), span, count < NODES


def belief_of(mean: Floats, directions: Floats) -> Floats:
    """From a mean that is NaN where nothing is known, and directions of unit weight."""
    n, unknown = len(mean), np.isnan(mean)
    state = np.zeros((HEAD + 2 * n, _width(n)))
    state[MEAN, :n] = np.where(unknown, 0.0, mean)
    state[TALLY, UNKNOWN] = count = np.count_nonzero(unknown)
    state[HEAD + n : HEAD + n + count, :n] = np.eye(n)[unknown]
    passes.set_covariance(state, stack([directions])[0], n)
    return state


def moments_of(belief: Floats, blur: Floats | None = None) -> tuple[Floats, Floats]:
    """The mean, and directions of unit weight. `blur` adds a variance to each state."""
    n = (len(belief) - HEAD) // 2
    root = belief[HEAD : HEAD + n, :n] * np.sqrt(belief[WEIGHTS, :n, None])
    return belief[MEAN, :n], root if blur is None else np.vstack((root, np.diag(np.sqrt(blur[:n]))))


def set_up(model: LinearModel, unjudged: Flags | None = None, split: bool = True) -> Setup:
    """Unless told not to, splits the model into parts that are filtered apart."""
    m, count = model.observation.shape
    n, owners = _independent_parts(model) if split and m > 1 else (count, np.zeros(m, np.int64))
    parts = [slice(start, start + n) for start in range(0, count, n)]
    channels = [np.flatnonzero(owners == part) for part in range(len(parts))]
    observations = [model.observation[c, p] for c, p in zip(channels, parts, strict=True)]
    discrete, most = model.time_unit is None, max(map(len, channels))
    generators = stack([model.dynamics[p, p].T for p in parts])
    series, span, ends = _series(generators * 0 if discrete else generators, model.fastest)
    noise = model.measurement_cov
    variances = noise.diagonal()
    correlated = np.count_nonzero(noise) > np.count_nonzero(variances)
    listed = np.full((len(parts), most), -1)
    traits = np.zeros((len(parts), RELEASE + 1, max(n, most)))
    memories = np.zeros((len(parts), MEMORY, _width(max(n, most))))
    roots, peers = [], False
    for part, (own, h) in enumerate(zip(channels, observations, strict=True)):
        listed[part, : len(own)] = own
        traits[part, STD, : len(own)] = np.sqrt(variances[own])
        firsts: dict[bytes, int] = {}
        for j, channel in enumerate(own.tolist()):
            judged = unjudged is None or not unjudged[channel]
            traits[part, SHARE, j] = model.share * judged
            plain = judged and not (model.curved is not None and model.curved[channel])
            traits[part, QUANTITY, j] = firsts.setdefault(h[j].tobytes(), j) if plain else j
            peers |= bool(traits[part, QUANTITY, j] != j)
        if model.release is not None:
            traits[part, RELEASE, :n] = model.release[parts[part]]
        sensor_cov = noise[np.ix_(own, own)] if correlated else noise[:0, :0]
        roots.append(correlation_root(sensor_cov)[1] if sensor_cov.size else sensor_cov)
    if model.blur is not None and model.blur.any():
        memories[:, BLUR, :n] = _blur(model, model.blur).reshape(-1, n)
    arrays = Model(
        generator=generators,
        control=stack([model.control[p].T for p in parts]),
        noise=stack([covariance_root(model.process_cov[p, p]) for p in parts]),
        series=series,
        nodes=GAUSS_LEGENDRE[series.shape[1] if ends else -1],
        span=span,
        ends=ends,
        discrete=discrete,
        singular=discrete and bool(np.linalg.matrix_rank(generators).min() < n),
        time_unit=float(model.time_unit or 1),
        channels=listed,
        observation=stack(observations),
        observation_transposed=stack([h.T for h in observations]),
        traits=traits,
        correlation=stack(roots),
        gate=float(model.outlier_z) ** 2,
        vague=VAGUE,
        rejects=model.rejects,
        watched=model.watched or model.rejects,
        peers=peers and model.rejects,
        still=model.by_row and not model.process_cov.any(),
    )
    priors = [belief_of(model.prior_mean[p], covariance_root(model.prior_cov[p, p])) for p in parts]
    beliefs = np.array(priors)
    beliefs[:, TALLY, UNSCORED] = model.unscored
    return Setup(arrays, beliefs, memories)


def _blur(model: LinearModel, by_channel: Floats) -> Floats:
    """A state is blurred as much as the best of the sensors that read it directly."""
    direct = model.direct
    scaled = by_channel[:, None] / np.where(direct, model.observation, 1.0) ** 2
    least = np.where(direct, scaled, np.inf).min(axis=0)
    return np.where(least < np.inf, least, 0.0)
