"""The extended or unscented filter's pass over the rows."""

import math
from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats, Ints
from estimators.compiled import entry, inline, kernel
from estimators.elementary import wrapped
from estimators.filters.kalman.backward import smooth_part
from estimators.filters.kalman.layout import (
    EXPECTED,
    NOISE,
    QUANTITY,
    READING,
    SPREAD,
    Model,
    Sensors,
    Work,
    dynamics_of,
    new_journal,
    new_work,
    sensors_of,
)
from estimators.filters.kalman.outliers import BLUR, flag_dissent
from estimators.filters.kalman.passes import Fields, opened
from estimators.filters.kalman.readings import (
    Outputs,
    arbitrate,
    assimilate,
    keep,
    set_margin,
    unsettled,
)
from estimators.filters.kalman.sensing import factor_noise, gather, score, spread_of, take
from estimators.filters.marks import elapsed, mark
from estimators.filters.nonlinear.bounds import confine, halt
from estimators.filters.nonlinear.equations import DIVERGED, OBSERVATION
from estimators.filters.nonlinear.layout import (
    Curves,
    Room,
    directions_of,
    new_room,
    runaway,
    stop,
)
from estimators.filters.nonlinear.linearise import (
    READINGS,
    Function,
    Local,
    linearise,
    prepare,
    sound,
    unsound,
)
from estimators.filters.nonlinear.prediction import predict
from estimators.filters.nonlinear.stepping import set_known
from estimators.filters.protocol import NEVER, TIME, Block, Trace
from estimators.gaussian.belief import (
    HEAD,
    LIKELIHOOD,
    Belief,
    belief_in,
)
from estimators.gaussian.evidence import decorrelate
from estimators.gaussian.factor import (
    triangularize_stack,
)
from estimators.gaussian.rows import add, clear, copy, copy_rows, dot
from estimators.gaussian.transition import standstill, transition_in


@inline
def _expect(
    function: Function,
    curves: Curves,
    belief: Belief,
    sensors: Sensors,
    work: Work,
    room: Room,
    n: int,
    m: int,
) -> int:
    """Predict the readings. Returns how many directions of noise the formulas add, or −1."""
    by_channel = work.by_channel
    local = Local(by_channel[EXPECTED], work.transposed, room.reading)
    count = linearise(function, room.sensing, belief, room.vectors[0], local, READINGS, n, m)
    suspect = not sound(local, count, n, m)
    for j in range(m):
        y = by_channel[READING, j]
        if suspect and by_channel[NOISE, j] >= 0 and unsound(local, count, j, n):
            stop(room, OBSERVATION, j)
            return -1
        if curves.angle_channels[j]:
            # On the reading's own turn, the miss is a plain difference.
            local.value[j] = (
                wrapped(local.value[j]) if math.isnan(y) else y - wrapped(y - local.value[j])
            )
        for i in range(n):
            work.observation[j, i] = work.transposed[i, j]
    spread_of(belief, sensors, work, n, m)
    for k in range(count):
        for j in range(m):
            by_channel[SPREAD, j] += room.reading[k, j] ** 2
    return count


@inline
def _weigh_up(belief: Belief, sensors: Sensors, more: Floats, work: Work, n: int, m: int) -> int:
    """Collect the readings as independent readings of the linear model, and count them."""
    evidence, by_channel = work.evidence, work.by_channel
    count, place = gather(sensors, work, n, m), 0
    for j in range(m - 1, -1, -1):
        if by_channel[NOISE, j] >= 0:
            miss = by_channel[READING, j] - by_channel[EXPECTED, j]
            evidence.values[place] = dot(evidence.sensors[place], belief.mean, n) + miss
            for k in range(len(more)):
                evidence.variances[place] += more[k, j] ** 2
            place += 1
    if count > 1 and len(sensors.correlation):
        factor_noise(work.noise, sensors.correlation, by_channel[NOISE], more, work.scratch, m)
        decorrelate(evidence, count, work.noise, n)
    return count


class Job(NamedTuple):
    model: Model
    part: int
    curves: Curves
    moving: Function
    sensing: Function
    before: int
    held: Floats
    memory: Floats
    block: Block


@inline
def _filter(job: Job, outputs: Outputs, work: Work, room: Room, n: int, m: int) -> bool:
    model, part, curves, moving, sensing, before, held, memory, block = job
    trace, journal, _ = outputs
    dynamics, sensors = dynamics_of(model, part), sensors_of(model, part, work, True)
    belief, composes, gap = belief_in(work.state, n), len(journal.gaps) > 0, 0.0
    set_margin(memory, work, n)
    for t in range(len(block.times)):
        room.fault[1], now = t, block.times[t]
        whole = transition_in(journal.steps[t] if composes else room.fields[2], n)
        if composes:
            clear(work.drift, n)
            standstill(whole, work.drift, n)
            copy(room.origin, belief.mean, n)
        if curves.confined:
            confine(belief, curves, n)
        fresh = now != before
        if fresh:
            if not predict(
                moving,
                curves,
                dynamics,
                belief,
                held,
                block,
                t,
                before,
                whole,
                composes,
                work,
                room,
                n,
            ):
                return False
            gap = elapsed(before, now) / curves.unit
            if curves.confined:
                halt(belief, curves, whole, composes, work.stepper, work.scratch, n)
        if composes:
            # This takes in what bounds and wrapping did to the mean.
            copy(work.drift, belief.mean, n)
            for i in range(n):
                add(work.drift, whole.matrix[i], -room.origin[i], n)
        take(sensors, block, t, work, n, m)
        set_known(room.sensing, held, now / curves.unit, gap, n)
        more = _expect(sensing, curves, belief, sensors, work, room, n, m)
        if more < 0:
            return False
        flagged = score(belief, memory, sensors, block, t, trace, work, n, m)
        if model.peers:
            flagged |= flag_dissent(
                memory, work.by_channel, sensors.traits[QUANTITY], float(now), sensors.gate, m
            )
        disputed, moved = (
            model.rejects and (flagged or unsettled(memory, m)),
            fresh and before != NEVER,
        )
        kicked = arbitrate(
            model,
            part,
            belief,
            memory,
            sensors,
            block,
            t,
            outputs,
            work,
            flagged,
            disputed,
            moved,
            n,
            m,
        )
        count = _weigh_up(belief, sensors, room.reading[:more], work, n, m)
        assimilate(part, belief, sensors, block, t, outputs, work, count, False, n, m)
        if runaway(belief, n) >= 0 or not belief.tally[LIKELIHOOD] < math.inf:
            return stop(room, DIVERGED, 0)
        keep(part, belief, memory, t, outputs, work, 1.0, kicked, False, n)
        before = now
    return True


@kernel
def _begin(
    model: Model,
    part: int,
    curves: Curves,
    moving: Function,
    sensing: Function,
    work: Work,
    room: Room,
    n: int,
) -> None:
    prepare(moving, room.moving, curves.stds[part], n)
    prepare(sensing, room.sensing, curves.stds[part], n)
    for k in range(model.noise.shape[1]):
        copy(work.scratch.stack[k], model.noise[part, k], n)
        work.scratch.weights[k] = 1.0
    triangularize_stack(room.own, work.scratch, model.noise.shape[1], n)


@entry
def sweep(
    arrays: Fields,
    formulas: tuple[Fields, Fields, Fields],
    marks: Ints,
    numbers: Floats,
    rows: Fields,
    outputs: Fields,
    later: Floats,
    scores: Floats,
    fault: Ints,
) -> float:
    """As the linear filter's `run`. Returns the patience that it spent, or NaN with a fault."""
    model, block, trace = Model(*arrays), Block(*rows), Trace(*outputs)
    curves, moving, sensing = Curves(*formulas[0]), Function(*formulas[1]), Function(*formulas[2])
    (parts, n, _), m = model.generator.shape, model.channels.shape[1]
    states, memories, held = opened(numbers, parts, n, m)
    work = new_work(model, max(directions_of(moving, n), directions_of(sensing, n)))
    room = new_room(curves, moving, sensing, model.noise.shape[1], model.discrete, fault, n)
    patience, held_before = min(block.patience, 1e6), held.copy()
    room.patience[0] = patience
    kept = len(block.times) if len(later) else 0
    out = trace, new_journal(kept, n, m, kept), scores
    for part in range(parts):
        copy_rows(work.state, states[part], HEAD + n, n)
        for j in range(len(held)):
            held[j] = held_before[j]
        _begin(model, part, curves, moving, sensing, work, room, n)
        job = Job(model, part, curves, moving, sensing, marks[TIME], held, memories[part], block)
        # Small models get copies of their own, in which the compiler removes loops.
        if n == 2 and m == 1:
            done = _filter(job, out, work, room, np.int64(2).item(), np.int64(1).item())
        else:
            done = _filter(job, out, work, room, n, m)
        copy_rows(states[part], work.state, HEAD + n, n)
        if not done:
            return math.nan
        if len(later):
            smooth_part(model, part, later[part], memories[part, BLUR], trace, out[1], work)
    mark(marks, block)
    return float(patience - room.patience[0])
