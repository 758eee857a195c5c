"""Pearson's correlation of two series with gaps, and the delay at which it is strongest.

At a delay d, row t of the first series is paired with row t + d of the second.
"""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, special

from estimators.arrays import Floats, Ints
from estimators.fits.sample import Check
from estimators.fits.scaling import Scaling, constant

_LEAST_OVERLAP = 4  # rows; fewer are in line too easily
# Transforms give an overlap's variance well only if it is this share of the whole series' or more.
_RESOLVED = 1e-9
_DIRECT_ROWS, _DIRECT_DELAYS = 10**7, 200  # what may be spent on the overlaps where it is less
_CHANCE = 0.01
_TIE_ERRORS, _TIE_R = 3.0, 0.002


class Pairs(NamedTuple):
    """By pair, in the order of `itertools.combinations`. NaN marks what is not determined."""

    r: Floats
    counts: Floats
    delays: Floats
    delayed_r: Floats
    delayed_counts: Floats
    significant: (
        Floats  # 1 if unrelated series as smooth as these would seldom give such a delayed R
    )
    at_edge: Floats  # 1 if the delay is the furthest that was tried
    tied: Floats  # 1 if another delay has as strong an R


def pearson(first: Floats, second: Floats, delay: int) -> tuple[float, int]:
    """With the number of rows where both have a value."""
    start, rows = max(-delay, 0), len(first) - abs(delay)
    a, b = first[start : start + rows], second[start + delay : start + delay + rows]
    if not (both := ~np.isnan(a + b)).all():
        a, b = a[both], b[both]
    if len(a) < 2 or constant(a) or constant(b):
        return math.nan, len(a)
    r = Scaling.of(a).applied(a) @ Scaling.of(b).applied(b) / len(a)
    return min(max(float(r), -1.0), 1.0), len(a)


class _Series(NamedTuple):
    values: Floats
    # Of the powers of the standardised values: the 0th, 1st and 2nd, with zeros in the gaps.
    sums: Floats  # by delay, over the rows that have a partner in a series with no gaps
    spectra: NDArray[np.complex128]  # where no series has gaps, of the 1st alone
    length: int  # of the transforms
    memory: float  # the correlation of each row with the next
    whole: bool
    varies: bool

    @staticmethod
    def of(values: Floats, delays: Ints, gaps: bool) -> _Series:
        known, rows = values == values, len(values)
        z = np.zeros(rows)
        if varies := bool(known.any() and not constant(values[known])):
            z[known] = Scaling.of(values[known]).applied(values[known])
        powers, running = np.array([known, z, z * z]), np.zeros((3, rows + 1))
        np.cumsum(powers, axis=1, out=running[:, 1:])
        sums = running[:, rows - np.maximum(delays, 0)] - running[:, np.maximum(-delays, 0)]
        length = fft.next_fast_len(rows + int(delays[-1]), True)
        spectra = fft.rfft(powers if gaps else z, length)
        spectra = np.broadcast_to(spectra, (3, spectra.shape[-1]))
        memory = pearson(values, values, 1)[0]
        return _Series(values, sums, spectra, length, memory, bool(known.all()), varies)


def _profile(a: _Series, b: _Series, delays: Ints) -> tuple[Floats, Floats]:
    """R and the overlap at each delay, from sums over that overlap alone."""

    def crossed(i: int | slice, j: int | slice) -> Floats:
        return np.asarray(fft.irfft(a.spectra[i].conj() * b.spectra[j], a.length)[..., delays])

    n, sa, saa = a.sums if b.whole else crossed(slice(None), 0)
    sb, sbb = b.sums[1:, ::-1] if a.whole else crossed(0, slice(1, None))
    n, rows = np.rint(n), len(a.values)
    va, vb = saa - sa * sa / n, sbb - sb * sb / n
    r = np.clip((crossed(1, 1) - sa * sb / n) / np.sqrt(va * vb), -1, 1)
    enough = n >= max(n.max() / 2, _LEAST_OVERLAP)
    blurred = enough & (np.minimum(va, vb) <= _RESOLVED * rows)
    r[blurred | ~enough] = np.nan
    if a.varies and b.varies:
        places = np.flatnonzero(blurred)
        most = min(_DIRECT_ROWS // rows + 1, _DIRECT_DELAYS)
        for place in places[np.argsort(abs(delays[places]))[:most]]:
            r[place] = pearson(a.values, b.values, int(delays[place]))[0]
    return r, n


def _fisher(r: float) -> float:
    return math.atanh(min(abs(r), 1 - 1e-15))


def _tops(r: Floats, least: float) -> Iterator[int]:
    """The strongest place in each stretch of one sign, if it comes near `least`."""
    signs = np.sign(r)
    ends = np.flatnonzero(np.diff(signs, prepend=2.0, append=2.0))
    for stretch in np.flatnonzero(np.maximum.reduceat(abs(r), ends[:-1]) >= 0.7 * least):
        start, stop = ends[stretch : stretch + 2]
        yield int(start + abs(r[start:stop]).argmax())


def _summit(r: Floats, place: int) -> float:
    """The peak's height between rows, by a parabola, since a period is seldom a whole number."""
    if not 0 < place < len(r) - 1:
        return abs(float(r[place]))
    before, at, after = r[place - 1 : place + 2] * np.sign(r[place])
    return float(at + (after - before) ** 2 / max(8 * (2 * at - before - after), 1e-12))


def _strongest(r: Floats, n: Floats, delays: Ints) -> list[int]:
    """The place, and then any others that are as good.

    A periodic signal has many peaks that only noise tells apart. Of those, a positive R goes
    before a negative one, and then the shortest delay.
    """
    tried, r = np.count_nonzero(r == r), np.nan_to_num(r)
    equals = np.flatnonzero(abs(r) >= abs(r).max() - 1e-9)
    best = int(equals[abs(delays[equals]).argmin()])
    error = 1 / math.sqrt(n[best] - 3)
    if _fisher(r[best]) < -special.ndtri(_CHANCE / 2 / tried) * error:
        return [best]
    least = min(math.tanh(_fisher(r[best]) - _TIE_ERRORS * error), abs(r[best]) - _TIE_R)
    # A rival must itself be well clear of what noise reaches.
    least = max(least, 0.8 * abs(r[best]))
    rivals = [top for top in _tops(r, least) if _summit(r, top) >= least]
    rivals = [best, *(top for top in rivals if abs(abs(r[top]) - abs(r[best])) > 1e-9), *equals]
    return sorted(set(rivals), key=lambda top: (r[top] < 0, abs(delays[top]), -delays[top]))


def _beyond_chance(a: _Series, b: _Series, r: float, overlap: int, tried: int) -> bool:
    """Smooth series have fewer independent rows, and fewer independent delays (Bartlett 1935)."""
    memory = max(float(np.nan_to_num(a.memory * b.memory)), 0.0)
    share = (1 - memory) / (1 + memory)
    reach = -special.ndtri(_CHANCE / 2 / max(tried * share, 1))
    return bool(_fisher(r) * math.sqrt(max(overlap * share - 3, 0)) >= reach)


def _pair(a: _Series, b: _Series, delays: Ints) -> tuple[float, ...]:
    level = pearson(a.values, b.values, 0)
    if len(delays) == 1:
        return *level, 0 * level[0], *level, 0, 0, 0
    r, n = _profile(a, b, delays)
    if np.isnan(r).all():
        return *level, math.nan, math.nan, 0, 0, 0, 0
    place, *others = _strongest(r, n, delays)
    delay, tried = int(delays[place]), delays[r == r]
    at_edge = delay != 0 and delay in (tried[0], tried[-1])
    delayed = pearson(a.values, b.values, delay)
    return (
        *level,
        delay,
        *delayed,
        _beyond_chance(a, b, *delayed, len(tried)),
        at_edge,
        len(others) > 0,
    )


def pairs(values: Floats, reach: int, check: Check) -> Pairs:
    """Rows are evenly spaced, with NaN in the gaps. Delays go as far as `reach` either way."""
    series, found = [], []
    delays, gaps = np.arange(-reach, reach + 1), bool(np.isnan(values).any())
    for column in values.T:
        check()
        series.append(_Series.of(np.ascontiguousarray(column), delays, gaps))
    for a, b in combinations(series, 2):
        check()
        found.append(_pair(a, b, delays))
    return Pairs(*np.array(found, np.float64).T)
