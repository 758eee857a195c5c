"""The hidden Markov family: filter, smoother and most likely path.

A carry's numbers are the log-likelihood, then a pair as `recursions` has it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from estimators import markov
from estimators.arrays import Floats
from estimators.decisions.distributions import Normal, Part
from estimators.filters.hidden.chain import Chain
from estimators.filters.hidden.emissions import CATEGORICAL, Emissions
from estimators.filters.hidden.recursions import KEPT, Steps, backward, forward
from estimators.filters.hidden.weights import logs_of, padded_rows, probabilities_of, weights_of
from estimators.filters.protocol import (
    NEVER,
    TIME,
    Block,
    Carry,
    Draw,
    Estimate,
    Health,
    Record,
    Trace,
)
from estimators.filters.saved import load_marks, save_marks
from estimators.filters.traces import NO_MATRICES, NO_ROWS, new_trace
from estimators.quantiles import HALVINGS

_NO_STATES = np.empty(0)


def _steps(before: int, block: Block) -> Steps:
    """How many lead into each row. Unsigned, since a gap may span all of int64."""
    times = np.concatenate(([before], block.times))
    steps = (times[1:] > times[:-1]).astype(np.uint64)
    if block.step:
        gaps = times[1:].view(np.uint64) - times[:-1].view(np.uint64)
        steps *= (gaps + block.step // 2) // block.step
    if before == NEVER:
        steps[:1] = 1
    return steps


class HiddenMarkov:
    pace = 0.0

    def __init__(
        self, states: tuple[str, ...], transition: Floats, prior: Floats, emissions: Emissions
    ) -> None:
        self._states, self._transition, self._emissions = states, transition, emissions
        self._chain = Chain(transition)
        with np.errstate(divide="ignore"):
            self._prior = np.log(prior)
        self._start = self._carry([NEVER, 0, NEVER, 0], 0.0, self._prior, self._prior)
        channels, n = len(emissions.means), len(states)
        self._step_cost: float = 1e-10 * n * n
        self.row_cost: float = 1e-9 * n * (5 + channels) + self._step_cost

    @staticmethod
    def _carry(marks: list[int], likelihood: float, logs: Floats, scores: Floats) -> Carry:
        return Carry(
            np.array(marks),
            np.append(likelihood, padded_rows(np.array([weights_of(logs), scores]), -np.inf)),
        )

    def _pair(self, carry: Carry) -> Floats:
        return carry.numbers[1:].reshape(2, -1)[:, : len(self._states)]

    def cost(self, block: Block) -> float:
        cost = len(block.times) * self.row_cost
        if block.step and len(block.times) > 1:
            cost += int(np.bitwise_count(_steps(NEVER, block)).sum()) * self._step_cost
        if block.level:
            searched = np.count_nonzero(self._emissions.kinds != CATEGORICAL)
            cost += 1e-8 * HALVINGS * len(block.times) * len(self._states) * int(searched)
        return cost

    def start(self) -> Carry:
        return self._start

    def run(self, carry: Carry, block: Block, record: Record) -> tuple[Carry, Trace]:
        return self._pass(carry, block, None, record)

    def smooth(
        self, carry: Carry, block: Block, later: Floats | None, record: Record
    ) -> tuple[Floats, Trace]:
        n = len(self._states)
        earlier = padded_rows(
            np.array([np.ones(n), np.zeros(n)]) if later is None else later[:, :n], -np.inf
        )
        return earlier, self._pass(carry, block, earlier, record)[1]

    def _pass(
        self, carry: Carry, block: Block, later: Floats | None, record: Record
    ) -> tuple[Carry, Trace]:
        (rows, m), n, emissions = block.values.shape, len(self._states), self._emissions
        steps = _steps(carry.marks.item(TIME), block)
        powers = self._chain.powers(int(steps.max(initial=0)))
        trace = new_trace(record, rows, 0, m, n + 1)
        shares = np.empty((rows, powers.shape[3])) if record and block.level else NO_ROWS
        kept = NO_MATRICES if later is None else np.empty((rows, KEPT, powers.shape[3]))
        marks, numbers = carry.marks.copy(), carry.numbers.copy()
        forward(emissions[:], powers, steps, marks, numbers, block[:], trace[:], shares, kept)
        if later is not None:
            backward(powers, steps, kept, later, trace.extra)
        if len(shares):
            moments = trace.expected, trace.expected_std
            trace = trace._replace(bands=emissions.bands(shares, block.stds, *moments, block.level))
        return Carry(marks, numbers), trace

    def describe(self, carry: Carry) -> Estimate:
        weights, scores = self._pair(carry)
        extra = np.concatenate((probabilities_of(weights), [scores.argmax()]))
        return Estimate(_NO_STATES, _NO_STATES, NO_ROWS, carry.numbers.item(0), extra)

    def distribution(self, carry: Carry) -> list[Part]:
        nothing, shares = Normal.of(_NO_STATES, NO_ROWS), probabilities_of(self._pair(carry)[0])
        return [Part(nothing, share, place) for place, share in enumerate(shares.tolist())]

    def health(self, carry: Carry) -> list[Health]:
        return [Health(0, 0, 0.0, False)] * len(self._emissions.means)

    def sample(
        self, carry: Carry, weights: Floats, gaps: Floats, count: int, rng: np.random.Generator
    ) -> Iterator[Draw]:
        start = probabilities_of(self._pair(carry)[0])
        return markov.visits(markov.Chain(self._transition), start, weights, gaps, count, rng)

    def save(self, carry: Carry) -> dict[str, Any]:
        """The logarithms of each possible state's probability and of the best path to it."""
        weights, scores = self._pair(carry)
        named = zip(self._states, logs_of(weights).tolist(), scores.tolist(), strict=True)
        hidden = {name: [log, score] if log > -np.inf else None for name, log, score in named}
        return {**save_marks(carry, carry.numbers.item(0)), "hidden": hidden}

    def load(self, saved: dict[str, Any]) -> Carry:
        """New states get their share of the prior, and the others divide the rest as they did."""
        hidden = saved.get("hidden", {})
        known = np.array([name in hidden for name in self._states])
        pair = np.array([hidden.get(name) or [-np.inf] * 2 for name in self._states]).T
        if pair[0].max() == -np.inf:
            known[:] = False
        else:
            pair -= pair.max(axis=1, keepdims=True)
            pair[0] -= np.logaddexp.reduce(pair[0])
            # They stay possible even if the prior gives them nothing.
            pair += np.log(max(1 - np.exp(self._prior[~known]).sum(), 1e-16))
        logs, scores = np.where(known, pair, self._prior)
        marks = [*load_marks(saved), int(known.any())]
        return self._carry(marks, saved.get("log_likelihood") or 0.0, logs, scores)
