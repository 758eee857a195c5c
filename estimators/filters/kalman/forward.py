"""The Kalman filter's pass over the rows, for one part of a model.

With even gaps and the same sensors, the covariance converges. A step that moves it by no more
than rounding error is made to leave it unchanged, so the next step like it would repeat the same
arithmetic, and reuses the gains instead. The rule looks at one step only, so results do not
depend on how rows are split into blocks, down to the last bit.
"""

import math

from estimators.arrays import Floats
from estimators.compiled import inline, kernel
from estimators.filters.kalman.layout import (
    EXPECTED,
    NOISE,
    QUANTITY,
    Model,
    Work,
    cross,
    dynamics_of,
    sensors_of,
)
from estimators.filters.kalman.outliers import flag_dissent
from estimators.filters.kalman.readings import (
    Outputs,
    arbitrate,
    assimilate,
    keep,
    set_margin,
    unsettled,
)
from estimators.filters.kalman.sensing import (
    factor_noise,
    gather,
    score,
    spread_of,
    take,
)
from estimators.filters.marks import elapsed, input_at, steps_between
from estimators.filters.protocol import Block
from estimators.gaussian.belief import (
    LIKELIHOOD,
    UNSCORED,
    belief_in,
    extent,
    forget,
    predict_covariance,
    predict_mean,
    rank,
)
from estimators.gaussian.evidence import decorrelate
from estimators.gaussian.factor import (
    copy_factor,
    same_to_rounding,
)
from estimators.gaussian.rows import add, clear, combine
from estimators.gaussian.transition import Dynamics

VAST = 1e250
# With the model: the part, the time before the block, the held inputs and the part's memory.
Job = tuple[Model, int, int, Floats, Floats, Block, Outputs, Work]


@inline
def _gap(model: Model, block: Block, before: int, now: int) -> float:
    if now == before or model.still:
        return 0.0
    if model.discrete:
        return float(steps_between(block, before, now))
    return elapsed(before, now) / model.time_unit


@kernel
def _drive(
    drift: Floats, held: Floats, block: Block, t: int, dynamics: Dynamics, control: Floats, n: int
) -> None:
    """Set what the inputs add over the gap before row t, and hold those given at its time."""
    clear(drift, n)
    for j in range(len(held)):
        before = held[j]
        held[j] = input_at(block, t, j, before)
        add(drift, control[j], before, n)
        if dynamics.discrete:
            # The new input drives only the last step of the gap.
            add(drift, dynamics.control[j], -before, n)
            add(drift, dynamics.control[j], held[j], n)


@inline
def filter_part(job: Job, n: int, m: int) -> int:
    """Filter the belief in the job's work. Returns the row at which it overflowed, or −1."""
    model, part, before, held, memory, block, outputs, work = job
    trace = outputs[0]
    dynamics = dynamics_of(model, part)
    sensors = sensors_of(model, part, work, len(block.observations) > 0)
    belief, step = belief_in(work.state, n), work.stepper.current
    evidence, scratch, by_channel = work.evidence, work.scratch, work.by_channel
    spanned, steady, kin = 0.0, False, sensors.traits[QUANTITY]
    set_margin(memory, work, n)
    for place in range(len(work.gaps)):
        work.gaps[place] = 0.0
    for t in range(len(block.times)):
        gap, time = _gap(model, block, before, block.times[t]), float(block.times[t])
        repeat = take(sensors, block, t, work, n, m) and steady and gap == spanned
        if gap > 0 and gap != spanned:
            cross(gap, dynamics, work, n)
            spanned = gap
        if len(held) and block.times[t] != before:
            _drive(work.drift, held, block, t, dynamics, step.control, n)
        before, fresh = block.times[t], block.times[t] != before
        if gap > 0:
            predict_mean(belief, step, work.drift, scratch, n)
        while True:
            if not repeat:
                steady = gap > 0 and rank(belief) == 0
                copy_factor(work.previous, belief.factor, n)
                if gap > 0:
                    predict_covariance(belief, dynamics, step, scratch, n)
                if gap > 0 and not extent(belief, n) < VAST:
                    # An unstable model has outgrown floating point. Refusing the row would refuse
                    # every later one too, and so wide a belief says nothing anyway.
                    forget(belief, n)
                    gap, steady = math.inf, False
                spread_of(belief, sensors, work, n, m)
            combine(by_channel[EXPECTED], belief.mean, sensors.transposed, n, m)
            flagged = score(belief, memory, sensors, block, t, trace, work, n, m)
            if model.peers:
                flagged |= flag_dissent(memory, by_channel, kin, time, sensors.gate, m)
            disputed = model.rejects and (flagged or unsettled(memory, m))
            if not (repeat and disputed):
                break
            repeat = False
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
            gap > 0,
            n,
            m,
        )
        count = gather(sensors, work, n, m)
        if count > 1 and len(sensors.correlation):
            if not repeat:
                factor_noise(
                    work.noise, sensors.correlation, by_channel[NOISE], by_channel[:0], scratch, m
                )
            decorrelate(evidence, count, work.noise, n)
        steady &= (
            assimilate(part, belief, sensors, block, t, outputs, work, count, repeat, n, m)
            and not disputed
        )
        if belief.tally[UNSCORED] > 0 and count > 0 and fresh:
            belief.tally[UNSCORED] -= 1
        if not repeat:
            steady = steady and same_to_rounding(belief.factor, work.previous, n)
            if steady:
                copy_factor(belief.factor, work.previous, n)
        # The likelihood alone may overflow, to minus infinity.
        if not (math.isfinite(extent(belief, n)) and belief.tally[LIKELIHOOD] < math.inf):
            return t
        keep(part, belief, memory, t, outputs, work, gap, kicked, repeat, n)
    return -1
