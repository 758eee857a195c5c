"""Simulated futures, each of which follows its own sequence of modes."""

from collections.abc import Iterator

import numpy as np

from estimators.arrays import Floats
from estimators.filters.protocol import TIME, Block, Carry, Draw, Record
from estimators.filters.switching.bank import Gaussian, Layout
from estimators.gaussian.belief import HEAD, MEAN, TALLY, UNKNOWN, WEIGHTS
from estimators.markov import Chain, drawn


def _moments(belief: Floats) -> tuple[Floats, Floats]:
    """The mean, and directions of unit weight."""
    n = (len(belief) - HEAD) // 2
    return belief[MEAN, :n], belief[HEAD : HEAD + n, :n] * np.sqrt(belief[WEIGHTS, :n, None])


def _carried(own: Gaussian, carry: Carry, row: Block, paths: Floats) -> tuple[Floats, Floats]:
    """Where a mode takes each path by the row's time, and the directions of the noise it adds.

    The mode is asked about exactly known states on either side of the paths' mean, and taken as
    linear between them. For a linear mode that is exact.
    """
    exact = Carry(carry.marks, carry.numbers.copy())
    belief, middle = own.belief(exact), paths.mean(axis=0)
    belief[WEIGHTS] = belief[TALLY, UNKNOWN] = 0.0

    def after(state: Floats) -> tuple[Floats, Floats]:
        belief[MEAN, : len(state)] = state
        return _moments(own.belief(own.run(exact, row, Record.OUTLIERS)[0]))

    apart = paths - middle
    spread = np.sqrt(np.einsum("ps,ps->s", apart, apart) / len(paths))
    slopes = np.array([after(middle + h)[0] - after(middle - h)[0] for h in np.diag(spread)])
    mean, noise = after(middle)
    return mean + apart @ (slopes / np.where(spread > 0, 2 * spread, 1.0)[:, None]), noise


def futures(
    layout: Layout,
    chain: Chain,
    carry: Carry,
    weights: Floats,
    steps: Iterator[tuple[float, Block]],
    count: int,
    rng: np.random.Generator,
) -> Iterator[Draw]:
    """`steps` are gaps, each with an empty row at its end.

    As in the filter, the states that a path's mode lacks go on as the modes that have them say.
    """
    (n, k), bank, marks = layout.held.shape, carry.numbers, carry.marks.copy()
    by_state, by_mode = np.zeros(len(layout.angles)), weights[n:]
    by_state[:n] = weights[:n]
    modes = drawn(np.exp(bank[None, :k]), np.zeros(count, np.int64), rng)
    order = [(j, layout.modes[j]) for j in np.argsort(bank[:k], kind="stable").tolist()]

    def scattered(moments: list[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
        """Each path's states from its own mode, else from the likeliest; and its roughness."""
        paths, variances = np.empty((count, len(by_state))), np.zeros(k)
        settled = np.zeros(paths.shape, np.bool_)
        for (j, mode), (mean, noise) in zip(order, moments, strict=True):
            own, values = mode.states, mean + rng.standard_normal((count, len(noise))) @ noise
            paths[:, own] = np.where(settled[:, own], paths[:, own], values)
            settled[:, own] |= (modes == j)[:, None]
            variances[j] = np.square(noise @ by_state[own]).sum()
        return paths, variances[modes]

    beliefs = [mode.filter.belief(mode.carry(marks, bank)) for _, mode in order]
    paths = scattered([_moments(belief) for belief in beliefs])[0]
    yield Draw(paths @ by_state + by_mode[modes], 0.0)
    for gap, row in steps:
        modes = drawn(chain.over(gap), modes, rng)
        paths, roughness = scattered(
            [_carried(m.filter, m.carry(marks, bank), row, paths[:, m.states]) for _, m in order]
        )
        marks[TIME] = row.times[0]
        yield Draw(paths @ by_state + by_mode[modes], roughness)
