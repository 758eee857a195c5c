"""Running many filters of one model at once, for the families that can."""

import numpy as np

from estimators.arrays import Ints
from estimators.filters.adapter import Bounded
from estimators.filters.kalman import crowd
from estimators.filters.kalman.crowd import Advanced, Crowd
from estimators.filters.linear import LinearFilter
from estimators.filters.protocol import Block, Filter


def packed(own: Filter) -> Ints | None:
    """The filter as a member of a crowd, if it can be one."""
    inner = own.inner if type(own) is Bounded else own
    return inner.packed() if type(inner) is LinearFilter else None


def advance(plain: Filter, members: Crowd, block: Block, states: int, gap: int) -> Advanced:
    """The members differ from `plain` only in what they have learned."""
    wild = None
    if isinstance(plain, Bounded):
        block, wild = plain.usable(block)
    out = crowd.advance(members, block, states, gap)
    return out if wild is None else out._replace(outlier=out.outlier | np.any(wild, axis=1))
