"""A Markov chain over a gap of any length. Matrices have a row for each class that is left."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from estimators.arrays import Flags, Floats, Ints
from estimators.filters.protocol import Draw

# Rates past this empty a class to rounding error in one unit, so no matrix can show them.
_FASTEST = 40.0


def _stochastic(matrix: Floats) -> Floats:
    """Rounding in a row's sum would otherwise double with each squaring."""
    scaled: Floats = matrix / matrix.sum(axis=1, keepdims=True)
    return scaled


def power(matrix: Floats, steps: int) -> Floats:
    """The matrix over whole steps, by repeated squaring."""
    result = np.eye(len(matrix))
    for bit in f"{steps:b}":
        result = _stochastic(result @ result @ matrix if bit == "1" else result @ result)
    return result


class Flow:
    """exp(rates·gap) for gaps up to one, as a Poisson number of jumps (Jensen's uniformisation).

    No term is negative, so small probabilities keep their digits and impossible moves stay so.
    """

    def __init__(self, rates: Floats) -> None:
        self.rates, self._speed = rates, float(-rates.diagonal().min()) or 1.0
        jump, terms = np.eye(len(rates)) + rates / self._speed, [np.eye(len(rates))]
        for count in range(1, int(self._speed + 8 * math.sqrt(self._speed)) + 16):
            terms.append(terms[-1] @ jump / count)
        self._terms, self._counts = np.reshape(terms, (len(terms), -1)), np.arange(len(terms))

    def over(self, gap: float) -> Floats:
        summed = (self._speed * gap) ** self._counts @ self._terms
        return _stochastic(summed.reshape(self.rates.shape))


def flow_of(matrix: Floats) -> Flow | None:
    """The rates that give this matrix in one unit of time, if its logarithm holds such."""
    try:
        with np.errstate(all="ignore"):
            values, vectors = np.linalg.eig(matrix)
            logarithm = (vectors * np.log(values + 0j)) @ np.linalg.inv(vectors)
    except np.linalg.LinAlgError:
        return None
    rates = np.where(matrix > 0, logarithm.real.clip(0), 0.0)
    np.fill_diagonal(rates, 0.0)
    if not rates.max() < _FASTEST:
        return None
    flow = Flow(rates - np.diag(rates.sum(axis=1)))
    return flow if np.allclose(flow.over(1.0), matrix, rtol=1e-6, atol=1e-14) else None


class Chain:
    """`matrix` holds over one unit. Without a flow, a fraction f of one takes it with chance f."""

    def __init__(self, matrix: Floats, flow: Flow | None = None) -> None:
        self._matrix, self._flow, self._still = matrix, flow, np.eye(len(matrix))
        rates = matrix - self._still if flow is None else flow.rates
        # The highest rate at which a class is left.
        self.speed = float(abs(rates.diagonal()).max())

    def over(self, gap: float) -> Floats:
        whole, rest = divmod(gap, 1.0)
        matrix = self._matrix if whole == 1 else power(self._matrix, int(whole)) if whole else None
        if matrix is not None and not rest:
            return matrix
        if self._flow is None:
            part = (1 - rest) * self._still + rest * self._matrix
        else:
            part = self._flow.over(rest)
        return part if matrix is None else matrix @ part

    def until(self, ends: Flags) -> Chain:
        """The same chain, but these classes are never left."""
        if self._flow is None:
            return Chain(np.where(ends[:, None], self._still, self._matrix))
        flow = Flow(self._flow.rates * ~ends[:, None])
        return Chain(flow.over(1.0), flow)


def drawn(matrix: Floats, rows: Ints, rng: np.random.Generator) -> Ints:
    """A class from each of these rows of probabilities."""
    sums, k = matrix.cumsum(axis=1), matrix.shape[1]
    # All the rows' sums in one rising run, for one search.
    rungs = (sums / sums[:, -1:] + np.arange(len(matrix))[:, None]).ravel()
    reached: Ints = rungs.searchsorted(rows + rng.random(len(rows)), "right")
    return np.asarray(np.minimum(reached - rows * k, k - 1))


def visits(
    chain: Chain, start: Floats, weights: Floats, gaps: Floats, count: int, rng: np.random.Generator
) -> Iterator[Draw]:
    """The weight of each path's class: at the start, and then after each gap.

    A visit between two of the times must not be missed, so a path stays in a class with weight.
    """
    over, classes = (
        lru_cache(4)(chain.until(weights != 0).over),
        drawn(start[None], np.zeros(count, np.int64), rng),
    )
    yield Draw(weights[classes], 0.0)
    for gap in gaps.tolist():
        classes = drawn(over(gap), classes, rng)
        yield Draw(weights[classes], 0.0)
