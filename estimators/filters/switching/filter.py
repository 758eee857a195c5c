"""The interacting multiple model filter. Each mode steps by its own filter, a row at a time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from time import monotonic
from typing import Any, NamedTuple, cast

import numpy as np

from estimators.arrays import Flags, Floats, Ints
from estimators.decisions.distributions import Normal, Part
from estimators.filters.kalman.sensing import AGREEMENT
from estimators.filters.linear_model import Labels
from estimators.filters.protocol import (
    LEVEL,
    NEVER,
    TIME,
    Block,
    Carry,
    Draw,
    Estimate,
    Health,
    OverdueError,
    Record,
    Trace,
)
from estimators.filters.switching.bank import Gaussian, Layout
from estimators.filters.switching.futures import futures
from estimators.filters.switching.mixture import weigh
from estimators.filters.traces import bare_trace
from estimators.markov import Chain, flow_of, visits

# The place in the marks of the time of the newest row that a sensor sent.
ANCHOR = 3
# One mode is taken to hold throughout a step, so a long gap is crossed in pieces: at most this
# many, and in continuous time no more than it takes to expect so many switches in each.
MOST_PIECES, _SWITCHES = 32, 0.2
# Seconds that Python spends on a row, and on each mode in it.
_ROW, _CALL = 8e-6, 12e-6
_IMAGINED = np.ones(1, np.bool_)


class SwitchingModel(NamedTuple):
    modes: Mapping[str, tuple[Gaussian, Sequence[str]]]  # each filter, and the states it reports
    labels: Labels
    transition: Floats  # over a step, or a time unit
    prior: Floats
    unit: int  # nanoseconds in a step, or in the time unit
    discrete: bool
    outlier_z: float
    angles: Flags  # by state and after those by channel, which ones wrap
    bounds: Floats | None  # a row of lows and one of highs, to which each mode is cut


def _inputs_by_instant(block: Block) -> Floats:
    """The first row of an instant takes its step, and so needs the inputs of those after it."""
    inputs = block.inputs.copy()
    for t in np.flatnonzero(block.times[1:] == block.times[:-1])[::-1] if inputs.size else ():
        inputs[t] = np.where(np.isnan(inputs[t + 1]), inputs[t], inputs[t + 1])
    return inputs


def _joined(traces: Sequence[Trace]) -> list[Floats]:
    """The means, standard deviations and covariances of one mode's rows."""
    parts = zip(*((trace.mean, trace.std, trace.cov) for trace in traces), strict=True)
    return [np.concatenate(part) for part in parts]


class SwitchingFilter:
    """The carry's numbers are a bank. After imagined rows, the bank from before them follows it.

    Real rows go on from that one, since mixing at more times would change their estimates.
    """

    def __init__(self, model: SwitchingModel) -> None:
        self._model, labels, self._k = model, model.labels, len(model.modes)
        modes = [(own.whole(), states) for own, states in model.modes.values()]
        self._layout = Layout(modes, labels.states, model.angles, model.bounds)
        self._modes = self._layout.modes
        self._chain = Chain(model.transition, None if model.discrete else flow_of(model.transition))
        with np.errstate(divide="ignore"):
            self._prior = np.log(model.prior)
        self._start = self._carry(self._prior, 0.0, [own.start() for own, _ in modes])
        mixing = 1e-9 * self._k * sum(50 + len(mode.states) ** 3 / 5 for mode in self._modes)
        self.row_cost: float = _ROW + mixing + sum(_CALL + own.row_cost for own, _ in modes)

    def _carry(self, logs: Floats, likelihood: float, carries: list[Carry]) -> Carry:
        bank = np.concatenate((logs, [likelihood], *(carry.numbers for carry in carries)))
        bank[self._layout.tallies] = 0.0
        return Carry(np.append(carries[0].marks, NEVER), bank)

    def _carries(self, carry: Carry) -> list[Carry]:
        return [mode.carry(carry.marks[:ANCHOR], carry.numbers) for mode in self._modes]

    @property
    def pace(self) -> float:
        own = 0.0 if self._model.discrete else self._chain.speed / self._model.unit
        return max(own, *(mode.filter.pace for mode in self._modes))

    def _pieces(self, before: int, now: int, step: int) -> list[tuple[int, float]]:
        """The end of each piece of a gap, and its length in steps or time units."""
        discrete, unit = self._model.discrete, self._model.unit
        if now == before or (before == NEVER and not discrete):
            return []
        if discrete and (before == NEVER or not step):
            return [(now, 1.0)]
        if discrete:
            grain, unit, length = step, 1, round((now - before) / step)
            count = min(length, MOST_PIECES)
        else:
            grain, length = 1, now - before
            count = int(min(length / unit * min(self._chain.speed / _SWITCHES, 1), MOST_PIECES))
        if count <= 1:
            return [(now, length / unit)]
        ends = pairwise(length * piece // count for piece in range(count + 1))
        return [(now - (length - end) * grain, (end - start) / unit) for start, end in ends]

    def cost(self, block: Block) -> float:
        gaps = pairwise(block.times.tolist())
        steps = 1 + sum(len(self._pieces(before, now, block.step)) or 1 for before, now in gaps)
        return steps * self.row_cost + sum(mode.filter.cost(block) for mode in self._modes)

    def start(self) -> Carry:
        return self._start

    def _blank(self, time: int, step: int) -> Block:
        labels = self._model.labels
        values, inputs = (np.full((1, len(own)), np.nan) for own in labels[1:])
        return Block(np.array([time]), values, values[:0], inputs, step, _IMAGINED)

    def _step(
        self, marks: Ints, bank: Floats, row: Block, record: Record, deadline: float
    ) -> tuple[Ints, list[Trace]]:
        """Run every mode over one row, in place."""
        traces = []
        for own, span, _, _ in self._modes:
            if (left := deadline - monotonic()) < 0:
                raise OverdueError
            (after, bank[span]), trace = own.run(
                Carry(marks, bank[span]), row._replace(patience=left), record
            )
            traces.append(trace)
        return after, traces

    def run(self, carry: Carry, block: Block, record: Record) -> tuple[Carry, Trace]:
        layout, k, (rows, m) = self._layout, self._k, block.values.shape
        marks, since = carry.marks[:ANCHOR].copy(), carry.marks.item(ANCHOR)
        bank, anchor = carry.numbers[: layout.size].copy(), carry.numbers[layout.size :]
        times, values, stds, _, step, imagined, *_ = block
        inputs, sent = _inputs_by_instant(block), set(times.tolist())
        if len(imagined):
            sent = set(times[~imagined | ~np.isnan(values).all(axis=1)].tolist())
        before, after = np.empty((2, rows, k))
        expected, spreads = np.empty((2, rows, m, k))
        kept: list[list[Trace]] = []
        # The clock can only refuse a block, so results do not depend on it.
        deadline, level = monotonic() + block.patience, max(record, Record.ROWS)
        spanned, transition = 1.0, self._model.transition
        for t, time in enumerate(times.tolist()):
            if time in sent and len(anchor):
                bank, anchor, marks[TIME] = anchor.copy(), anchor[:0], since
            elif time not in sent and not len(anchor) and time != marks.item(TIME):
                anchor, since = bank.copy(), marks.item(TIME)
            for end, gap in self._pieces(marks.item(TIME), time, step):
                if gap != spanned:
                    spanned, transition = gap, self._chain.over(gap)
                layout.mix(bank, transition)
                if end != time:
                    row = self._blank(end, step)
                    marks, _ = self._step(marks, bank, row, Record.OUTLIERS, deadline)
            at = slice(t, t + 1)
            row = Block(times[at], values[at], stds[at], inputs[at], step, imagined[at])
            marks, traces = self._step(marks, bank, row, level, deadline)
            for j, trace in enumerate(traces):
                expected[at, :, j], spreads[at, :, j] = trace.expected, trace.expected_std
            before[t] = bank[:k]
            weigh(bank, layout.tallies, values[t], expected[t], spreads[t])
            after[t] = bank[:k]
            if record:
                kept.append(traces)
        carry = Carry(np.append(marks, since if len(anchor) else NEVER), np.append(bank, anchor))
        readings = layout.channels(before, expected, spreads, block.level)
        if (angles := layout.channel_angles).any():
            # On the reading's own turn, the miss is a plain difference.
            turns = np.nan_to_num(np.rint((values - readings.mean) / math.tau))
            readings.mean[:] += math.tau * turns * angles
        outlier = self._flagged(values, readings.mean, readings.std)
        if not kept:
            return carry, bare_trace(rows)._replace(outlier=outlier)
        estimates = [_joined(own) for own in zip(*kept, strict=True)]
        states, cov = layout.states(after, estimates, block.level)
        trace = Trace(outlier, *states[:2], *readings[:2], cov, np.exp(after))
        if block.level:
            trace = trace._replace(bands=np.hstack((states.bands, readings.bands)))
        return carry, trace

    def _flagged(self, values: Floats, expected: Floats, std: Floats) -> Flags:
        gate = np.where(std == 0, AGREEMENT * abs(values), self._model.outlier_z * std)
        return np.asarray((abs(values - expected) > gate).any(axis=1))

    def describe(self, carry: Carry) -> Estimate:
        logs = carry.numbers[None, : self._k].copy()
        estimates = [
            [part[None] for part in mode.filter.describe(own)[:3]]
            for mode, own in zip(self._modes, self._carries(carry), strict=True)
        ]
        level = 0.0 if self._model.bounds is None else LEVEL
        (mean, std, bands), cov = self._layout.states(logs, estimates, level)
        found = Estimate(mean[0], std[0], cov[0], carry.numbers.item(self._k), np.exp(logs[0]))
        return found._replace(interval=bands[0]) if level else found

    def distribution(self, carry: Carry) -> list[Part]:
        held, parts = self._layout.held, []
        turns = np.where(self._layout.angles[: len(held)], math.tau, np.inf)
        for j, (mode, own) in enumerate(zip(self._modes, self._carries(carry), strict=True)):
            shown = cast(Normal, mode.filter.distribution(own)[0].states)
            mean, root = np.full(len(held), np.nan), np.zeros((len(shown.root), len(held)))
            mean[mode.shown], root[:, mode.shown] = shown.mean, shown.root
            states = Normal.of(mean, root).wrapping(turns)
            if self._model.bounds is not None:
                states = states._replace(bounds=self._model.bounds)
            parts.append(Part(states, math.exp(carry.numbers[j]), j, held[:, j]))
        return parts

    def smooth(
        self, carry: Carry, block: Block, later: Floats | None, record: Record
    ) -> tuple[Floats, Trace]:
        raise TypeError("A switching filter has no smoother.")

    def health(self, carry: Carry) -> list[Health]:
        best = int(carry.numbers[: self._k].argmax())
        return self._modes[best].filter.health(self._carries(carry)[best])

    def sample(
        self, carry: Carry, weights: Floats, gaps: Floats, count: int, rng: np.random.Generator
    ) -> Iterator[Draw]:
        if not weights[: -self._k].any():
            return visits(
                self._chain, np.exp(carry.numbers[: self._k]), weights[-self._k :], gaps, count, rng
            )
        own = Carry(carry.marks[:ANCHOR], carry.numbers)
        return futures(self._layout, self._chain, own, weights, gaps, count, rng)

    def save(self, carry: Carry) -> dict[str, Any]:
        """Each mode under its name, beside all of them merged, as a model with no modes saves."""
        k, bank, modes = self._k, carry.numbers, {}
        for j, (name, own) in enumerate(zip(self._model.modes, self._carries(carry), strict=True)):
            log = bank.item(j) if bank[j] > -math.inf else None
            modes[name] = {**self._modes[j].filter.save(own), "log_probability": log}
        merged = Carry(carry.marks, bank.copy())
        self._layout.mix(merged.numbers, np.full((k, k), 1 / k))
        fullest = max(range(k), key=lambda j: (len(self._modes[j].shown), bank[j]))
        saved = self._modes[fullest].filter.save(self._carries(merged)[fullest])
        return {**saved, "log_likelihood": max(bank.item(k), -1e308), "modes": modes}

    def load(self, saved: dict[str, Any]) -> Carry:
        """A new mode starts from the merged estimate. The others share what its prior leaves."""
        found = [saved.get("modes", {}).get(name) for name in self._model.modes]
        carries = [m.filter.load(own or saved) for m, own in zip(self._modes, found, strict=True)]
        known, logs = np.array([own is not None for own in found]), self._prior.copy()
        theirs = np.array([own["log_probability"] for own in found if own], np.float64)
        theirs[np.isnan(theirs)] = -np.inf
        if (total := np.logaddexp.reduce(theirs, initial=-np.inf)) > -np.inf:
            logs[known] = theirs - total + np.logaddexp.reduce(logs[known])
        return self._carry(logs, saved["log_likelihood"] or 0.0, carries)
