"""A crowd of any family's filters, which Python steps through: `crowds.advance` for the rest."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np

from estimators import sparse
from estimators.arrays import Ints
from estimators.filters.kalman.crowd import Advanced
from estimators.filters.protocol import Block, OverdueError, Record, RowError
from service.fleets.fleet import Batch
from service.sessions import heads
from service.sessions.budget import Budget
from service.sessions.engine import Engine
from service.sessions.heads import ESTIMATE, LEARNED, TAG, TIME
from service.sessions.slots import Slots

# Seconds for one member. The timeline takes any that needs longer, and knows what it may have.
_PATIENCE = 0.1


def engines(
    batch: Batch, places: Ints, fixed: Ints, slots: Slots, code: str
) -> list[Engine | None]:
    """By member. One that has learned has an engine only if it is in memory."""
    plain = batch.fleet.engine
    if len(plain.filter.start().numbers) >= heads.MOST_WORDS:
        return [None] * len(places)
    found: list[Engine | None] = [plain] * len(places)
    for k in np.flatnonzero(fixed[:, LEARNED]).tolist():
        held, marks = slots.published(batch.names[places[k]]), (fixed[k, TAG], fixed[k, LEARNED])
        found[k] = held.engine if held and heads.marks(held.session, code) == marks else None
    return found


def advance(
    members: Sequence[Engine], carries: Sequence[Ints], block: Block, bounds: Ints, budget: Budget
) -> Advanced:
    """From packed carries. If any member has `failed`, the rest of the outcome is void."""
    count, first = len(members), members[0]
    blank, width = cache(lambda own: own.filter.start()), heads.fixed_words(first)
    block, made = block._replace(patience=_PATIENCE), []
    outlier, failed = np.zeros(len(block.times), np.bool_), np.zeros(count, np.bool_)
    health = np.zeros((count, len(first.names.channels), 3))
    for k, (start, stop) in enumerate(pairwise(bounds.tolist())):
        engine, words, rows = members[k], sparse.unpack(carries[k]), block.at(slice(start, stop))
        carry = blank(engine).restored(words.tobytes())
        budget.afford()
        try:
            if engine.filter.cost(rows) > _PATIENCE:
                raise OverdueError
            carry, trace = engine.filter.run(carry, rows, Record.OUTLIERS)
        except RowError:
            failed[k] = True
            made.append(np.zeros(width, np.int64))
            continue
        except OverdueError:
            # Others are likely to be as slow, and would lose as much time here.
            failed[k:] = True
            made += [np.zeros(width, np.int64)] * (count - k)
            break
        outlier[start:stop] = trace.outlier
        made.append(heads.of_carry(engine, carry))
        if engine.learners:
            health[k] = [own[:3] for own in engine.filter.health(carry)]
    fixed = np.array([own[:width] for own in made])
    return Advanced(
        np.concatenate(made),
        np.cumsum(list(map(len, made))),
        fixed[:, TIME:ESTIMATE],
        fixed[:, ESTIMATE:].view(np.float64),
        health,
        outlier,
        failed,
    )
