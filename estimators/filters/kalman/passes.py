"""The entry points that Python calls."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from estimators.arrays import Floats, Ints
from estimators.compiled import allocator, entry, inline, kernel
from estimators.filters.kalman.backward import smooth_part
from estimators.filters.kalman.forward import Job, filter_part
from estimators.filters.kalman.layout import (
    Model,
    Work,
    channel_count,
    dynamics_of,
    new_journal,
    new_work,
)
from estimators.filters.kalman.outliers import BLUR, DOUBT, MEMORY
from estimators.filters.kalman.readings import Outputs
from estimators.filters.marks import mark
from estimators.filters.protocol import TIME, Block, Trace
from estimators.gaussian.belief import (
    HEAD,
    LIKELIHOOD,
    WEIGHTS,
    belief_in,
    blank_unknown,
    multiply_out,
)
from estimators.gaussian.factor import Factor, Scratch, new_scratch, triangularize_stack
from estimators.gaussian.rows import clear, copy_out, copy_rows, new_arena, padded
from estimators.gaussian.transition import span_gap

# Numba works out a plain tuple's type in half the time of a named one's, at every call.
Fields = tuple[Any, ...]


@allocator
def opened(numbers: Floats, parts: int, n: int, m: int) -> tuple[Floats, Floats, Floats]:
    """A carry's numbers are a belief per part, a memory per part, then the held inputs."""
    first = parts * (HEAD + 2 * n) * padded(n)
    second = first + parts * MEMORY * padded(max(n, m))
    states = numbers[:first].reshape((parts, HEAD + 2 * n, padded(n)))
    return states, numbers[first:second].reshape((parts, MEMORY, -1)), numbers[second:]


@entry
def run(
    arrays: Fields,
    marks: Ints,
    numbers: Floats,
    rows: Fields,
    outputs: Fields,
    later: Floats,
    scores: Floats,
) -> int:
    """Advance a carry in place, and smooth too if `later` has a place for each part.

    Returns the row at which the estimate overflowed, or −1.
    """
    model, block, trace = Model(*arrays), Block(*rows), Trace(*outputs)
    (parts, n, _), m = model.generator.shape, model.channels.shape[1]
    states, memories, held = opened(numbers, parts, n, m)
    out = trace, new_journal(len(block.times) if len(later) else 0, n, m, 0), scores
    work = new_work(model, 0, len(block.times))
    return run_parts(model, marks, states, memories, held, held.copy(), block, out, later, work)


def _sized(n: int) -> Callable[[Job], int]:
    """The presets' sizes get copies of their own, in which the compiler removes the loops."""

    @kernel
    def sized(job: Job) -> int:
        # Bare literals would make Numba compile every callee again.
        return filter_part(job, np.int64(n).item(), np.int64(1).item())

    return sized


_level, _trend, _curve = map(_sized, (1, 2, 3))


@inline
def run_parts(
    model: Model,
    marks: Ints,
    states: Floats,
    memories: Floats,
    held: Floats,
    held_before: Floats,
    block: Block,
    out: Outputs,
    later: Floats,
    work: Work,
) -> int:
    (parts, n, _), (trace, journal, _) = model.generator.shape, out
    for part in range(parts):
        copy_rows(work.state, states[part], HEAD + 2 * n, n)
        clear(work.drift, n)
        for j in range(len(held)):
            held[j] = held_before[j]
        m, memory = channel_count(model, part), memories[part]
        job = model, part, marks[TIME], held, memory, block, out, work
        if m != 1 or n > 3:
            failed = filter_part(job, n, m)
        else:
            failed = _level(job) if n == 1 else _trend(job) if n == 2 else _curve(job)
        if failed >= 0:
            return failed
        copy_rows(states[part], work.state, HEAD + 2 * n, n)
        if len(later):
            smooth_part(model, part, later[part], memory[BLUR], trace, journal, work)
    mark(marks, block)
    return -1


@entry
def describe(numbers: Floats, n: int, m: int, mean: Floats, std: Floats, cov: Floats) -> float:
    """Write out the parts' beliefs as one estimate, and return the log-likelihood."""
    states, memories, _ = opened(numbers, len(mean) // n, n, m)
    scratch = new_scratch(new_arena(2 * n + 10, n), 2 * n, n)
    return describe_parts(states, memories, mean, std, cov, scratch, n)


@kernel
def describe_parts(
    states: Floats,
    memories: Floats,
    mean: Floats,
    std: Floats,
    cov: Floats,
    scratch: Scratch,
    n: int,
) -> float:
    likelihood = 0.0
    for part in range(len(states)):
        belief, at = belief_in(states[part], n), part * n
        copy_out(mean, at, belief.mean, n)
        blank_unknown(mean, at, belief, n)
        multiply_out(scratch.stack[n:], belief, n)
        for i in range(n):
            for j in range(i + 1):
                cov[at + i, at + j] = cov[at + j, at + i] = scratch.stack[n + i, j]
            cov[at + i, at + i] += memories[part, DOUBT, i] + memories[part, BLUR, i]
        likelihood += belief.tally[LIKELIHOOD]
    for i in range(len(mean)):
        if math.isnan(mean[i]):
            for j in range(len(mean)):
                cov[i, j] = cov[j, i] = np.nan
        std[i] = math.sqrt(cov[i, i])
    return likelihood


@entry
def set_covariance(state: Floats, directions: Floats, n: int) -> None:
    """Give a belief the covariance that these directions of unit weight add up to."""
    scratch = new_scratch(
        new_arena(len(directions) + 5, max(len(directions), n)), len(directions), n
    )
    copy_rows(scratch.stack, directions, len(directions), n)
    for k in range(len(directions)):
        scratch.weights[k] = 1.0
    triangularize_stack(Factor(state[HEAD:], state[WEIGHTS]), scratch, len(directions), n)


@entry
def transition(arrays: Fields, part: int, gap: float) -> tuple[Floats, Floats, Floats, Floats]:
    """Over a gap: Aᵀ, Bᵀ, and the noise's directions and their weights. Rows are padded."""
    model = Model(*arrays)
    work = new_work(model, 0)
    _span(model, part, gap, work)
    step = work.stepper.current
    return step.matrix, step.control, step.noise.directions, step.noise.weights


@kernel
def _span(model: Model, part: int, gap: float, work: Work) -> None:
    span_gap(work.stepper, dynamics_of(model, part), gap, work.scratch, model.generator.shape[1])
