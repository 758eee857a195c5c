"""Simulated futures, each of which follows its own sequence of modes."""

from collections.abc import Iterator

import numpy as np

from estimators.arrays import Floats, Ints
from estimators.filters.kalman.setup import moments_of
from estimators.filters.protocol import Carry, Draw
from estimators.filters.switching.bank import Layout
from estimators.markov import Chain, drawn


def futures(
    layout: Layout,
    chain: Chain,
    carry: Carry,
    weights: Floats,
    gaps: Floats,
    count: int,
    rng: np.random.Generator,
) -> Iterator[Draw]:
    """As in the filter, a state does not last through a mode that lacks it.

    A path that comes back from one borrows that state from a path that is in the mode it enters.
    """
    (n, k), bank = layout.held.shape, carry.numbers
    by_state, by_mode = np.append(weights[:n], np.zeros(len(layout.angles) - n)), weights[n:]
    carries = [mode.carry(carry.marks, bank) for mode in layout.modes]
    modes = drawn(np.exp(bank[None, :k]), np.zeros(count, np.int64), rng)
    paths, roughness, since, pools = np.zeros((count, len(by_state))), np.zeros(count), 0.0, []
    # The states of the paths in each mode. One that has no path keeps those it last had.
    for mode, own in zip(layout.modes, carries, strict=True):
        mean, root = moments_of(mode.filter.belief(own))
        pools.append(mean + rng.standard_normal((count, len(root))) @ root)
    lacks = np.array([~np.isin(np.arange(len(by_state)), mode.states) for mode in layout.modes])

    def borrow(j: int, rows: Ints) -> None:
        states, cells = layout.modes[j].states, np.ix_(rows, layout.modes[j].states)
        values = pools[j][rng.integers(len(pools[j]), size=len(rows))]
        paths[cells] = np.where(lacks[before[rows]][:, states], values, paths[cells])

    before = modes
    for j, mode in enumerate(layout.modes):
        paths[np.ix_(modes == j, mode.states)] = pools[j][modes == j]
    for j in np.argsort(bank[:k], kind="stable").tolist():
        borrow(j, np.arange(count))
    yield Draw(paths @ by_state + by_mode[modes], 0.0)
    for gap in gaps.tolist():
        before, modes = modes, drawn(chain.over(gap), modes, rng)
        for j, mode in enumerate(layout.modes):
            if len(rows := np.flatnonzero(modes == j)):
                borrow(j, rows)
                cells, weight = np.ix_(rows, mode.states), by_state[mode.states]
                pools[j], noise = mode.filter.moved(carries[j], paths[cells], since, gap, rng)
                paths[cells], roughness[rows] = pools[j], weight @ noise @ weight
        since += gap
        yield Draw(paths @ by_state + by_mode[modes], roughness.copy())
