"""The linear Gaussian family: from a model's matrices to a filter."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from estimators.arrays import Floats, Ints
from estimators.covariance import correlation_root, covariance_root
from estimators.filters.kalman import passes
from estimators.filters.kalman.layout import Model
from estimators.filters.protocol import NEVER, Block, Carry, DivergedError, Estimate, Record, Trace
from estimators.gaussian.belief import HEAD, MEAN, TALLY, UNKNOWN
from estimators.gaussian.lanes import LANES
from estimators.gaussian.transition import NODES, REACH, TERMS

# Seconds a row, under which no gaps can make a block slow.
_CHEAP = 2e-6
_NO_ROWS = np.empty((0, 0))
_NO_MATRICES = np.empty((0, 0, 0))


@dataclass(frozen=True)
class LinearModel:
    """x' = A·x + B·u + w, or dx/dt = A·x + B·u + w per `time_unit`; y = H·x + v."""

    dynamics: Floats
    control: Floats
    observation: Floats
    process_cov: Floats
    measurement_cov: Floats
    prior_mean: Floats  # NaN for a state of which nothing is known
    prior_cov: Floats
    time_unit: int | None = None  # nanoseconds; None for a discrete model
    outlier_z: float = 5.0


class LinearFilter:
    """The Kalman filter and smoother."""

    def __init__(self, model: LinearModel) -> None:
        self._channels, self._states = model.observation.shape
        n, owners = _independent_parts(model)
        parts = [slice(start, start + n) for start in range(0, self._states, n)]
        channels = [np.flatnonzero(owners == part) for part in range(len(parts))]
        self._model = _lay_out(model, parts, channels)
        beliefs = np.array([_prior(model.prior_mean[p], model.prior_cov[p, p]) for p in parts])
        self._shape, self._size = beliefs.shape, beliefs.size
        numbers = np.append(beliefs, np.zeros(model.control.shape[1]))
        self._start = Carry(np.array([NEVER, 0, NEVER]), numbers)
        self.row_cost: float = 1e-9 * (
            len(parts) * (15 * n + n**3 / 10) + self._channels * n * n / 10
        )

    def cost(self, block: Block) -> float:
        rows, model = len(block.times), self._model
        if self.row_cost < _CHEAP or (model.discrete and not block.step):
            return rows * self.row_cost
        # Each change of gap works out a new transition, and each doubling costs about a row.
        gaps = np.diff(block.times.astype(np.float64))
        gaps = gaps[(gaps > 0) & ~np.isclose(gaps, np.roll(gaps, 1), rtol=0, atol=1e4)]
        reach = block.step if model.discrete else model.span * model.time_unit
        doublings = np.log2(np.maximum(gaps / reach, 1)).sum() * (model.discrete or not model.ends)
        return float(rows + len(gaps) * model.nodes.shape[1] + doublings) * self.row_cost

    def start(self) -> Carry:
        return self._start

    def run(self, carry: Carry, block: Block, record: Record) -> tuple[Carry, Trace]:
        return self._pass(carry, block, _NO_MATRICES, record)

    def smooth(
        self, carry: Carry, block: Block, later: Floats | None, record: Record
    ) -> tuple[Floats, Trace]:
        parts, n, width = self._model.generator.shape
        earlier = np.zeros((parts, n + 1, width + 2)) if later is None else later.copy()
        return earlier, self._pass(carry, block, earlier, record)[1]

    def describe(self, carry: Carry) -> Estimate:
        n = self._states
        mean, std, cov = np.empty(n), np.empty(n), np.zeros((n, n))
        beliefs = carry.numbers[: self._size].reshape(self._shape)
        return Estimate(mean, std, cov, passes.describe(beliefs, mean, std, cov))

    def _pass(
        self, carry: Carry, block: Block, later: Floats, record: Record
    ) -> tuple[Carry, Trace]:
        rows, n, m = len(block.times), self._states, self._channels
        columns = [np.empty((rows, k)) for k in (n, n, m, m)] if record else [_NO_ROWS] * 4
        cov = _NO_MATRICES
        if record == Record.COVARIANCES:
            # Each part fills only its own block.
            cov = np.zeros((rows, n, n)) if self._shape[0] > 1 else np.empty((rows, n, n))
        trace = Trace(np.zeros(rows, np.bool_), columns[0], columns[1], columns[2], columns[3], cov)
        marks, numbers = carry.marks.copy(), carry.numbers.copy()
        failed = passes.run(self._model[:], marks, numbers, block[:], trace[:], later)
        if failed >= 0:
            raise DivergedError(failed)
        if len(cov) and (unknown := np.isnan(trace.mean)).any():
            cov[unknown[:, :, None] | unknown[:, None, :]] = np.nan
        return Carry(marks, numbers), trace


def _independent_parts(model: LinearModel) -> tuple[int, Ints]:
    """The size of the smallest equal runs of states that never meet, and each channel's run."""
    seen = model.observation != 0
    count = seen.shape[1]
    states = np.nonzero((model.dynamics != 0) | (model.process_cov != 0) | (model.prior_cov != 0))
    sensors, sightings = np.nonzero(model.measurement_cov), np.nonzero(seen)
    for n in range(1, count):
        owners = seen.argmax(axis=1) // n
        if (
            count % n == 0
            and (states[0] // n == states[1] // n).all()
            and (owners[sightings[0]] == sightings[1] // n).all()
            and (owners[sensors[0]] == owners[sensors[1]]).all()
        ):
            return n, owners
    return count, np.zeros(len(seen), np.int64)


def _stack(matrices: Sequence[Floats]) -> Floats:
    """Stack matrices, padded with zeros to one shape whose rows start on cache lines."""
    width = -(-max(matrix.shape[1] for matrix in matrices) // LANES) * LANES
    shape = (len(matrices), max(len(matrix) for matrix in matrices), width)
    room = np.zeros(math.prod(shape) + LANES)
    skip = -(room.ctypes.data // 8) % LANES
    stacked = room[skip : skip + math.prod(shape)].reshape(shape)
    for out, matrix in zip(stacked, matrices, strict=True):
        out[: len(matrix), : matrix.shape[1]] = matrix
    return stacked


def _series(generators: Floats) -> tuple[Floats, float, bool]:
    """Terms of exp(F·span) − I for each part, the span, and whether the series ends."""
    norm = float(abs(generators).sum(axis=2).max())
    # A power of two scales without rounding, so a series that ends does so in exact zeros.
    span = 2.0 ** min(math.floor(math.log2(REACH) - math.log2(norm)), 200) if norm else 1.0
    terms = [generators * span]
    while len(terms) < TERMS and terms[-1].any():
        terms.append(terms[-1] @ terms[0] / (len(terms) + 1))
    ends = len(terms) <= NODES and not terms[-1].any()
    kept = np.stack(terms, axis=1)[:, : len(terms) - ends]
    parts, count, n, _ = kept.shape
    stacked = _stack(list(kept.reshape(parts, count * n, n)))
    return stacked.reshape(parts, count, n, stacked.shape[2]), span, ends


def _lay_out(model: LinearModel, parts: list[slice], channels: list[Ints]) -> Model:
    discrete = model.time_unit is None
    generators = np.array([model.dynamics[p, p].T for p in parts])
    series, span, ends = _series(np.zeros_like(generators) if discrete else generators)
    places, weights = np.polynomial.legendre.leggauss(series.shape[1] + 1 if ends else NODES)
    observations = [model.observation[c, p] for c, p in zip(channels, parts, strict=True)]
    sensor_covs = [model.measurement_cov[np.ix_(c, c)] for c in channels]
    correlated = np.triu(model.measurement_cov, 1).any()
    roots = [
        correlation_root(cov)[1] if correlated and cov.size else cov[:0] for cov in sensor_covs
    ]
    listed = np.full((len(parts), max(map(len, channels))), -1)
    for row, own in zip(listed, channels, strict=True):
        row[: len(own)] = own
    return Model(
        generator=_stack(list(generators)),
        control=_stack([model.control[p].T for p in parts]),
        noise=_stack([covariance_root(model.process_cov[p, p]) for p in parts]),
        series=series,
        nodes=np.array([(places + 1) / 2, weights / 2]),
        span=span,
        ends=ends,
        discrete=discrete,
        singular=discrete and bool(np.min(np.linalg.matrix_rank(generators)) < len(generators[0])),
        time_unit=float(model.time_unit or 1),
        channels=listed,
        observation=_stack(observations),
        observation_transposed=_stack([h.T for h in observations]),
        sensor_std=_stack([np.sqrt(np.diag(cov))[None] for cov in sensor_covs])[:, 0].copy(),
        correlation=_stack(roots),
        outlier_z=float(model.outlier_z),
    )


def _prior(mean: Floats, cov: Floats) -> Floats:
    n, unknown = len(mean), np.flatnonzero(np.isnan(mean))
    directions = _stack([covariance_root(cov)])[0]
    state = np.zeros((HEAD + 2 * n, directions.shape[1]))
    state[MEAN, :n] = np.nan_to_num(mean)
    state[TALLY, UNKNOWN] = len(unknown)
    state[HEAD + n + np.arange(len(unknown)), unknown] = 1.0
    passes.set_covariance(state, directions, n)
    return state
