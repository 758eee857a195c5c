"""The posterior density of a formula's parameters, in coordinates that have no bounds.

A *point* is a value for each parameter, and a *place* is its coordinates in a chart.
"""

import math
from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats, Ints
from estimators.compiled import allocator, entry, inline, kernel
from estimators.fits.posterior.priors import Noise, log_likelihood, log_prior
from estimators.formulas.interpreter import Program, execute, fill, prime
from estimators.formulas.tape import Op
from estimators.lanes import LANES, Lanes, if_equal, load, spread, store, total

_TILE = 128  # rows, or draws
# The columns of a parameter's terms. HOLD and PUSH are its prior near the origin, as a row of data.
ORIGIN, LOW, HIGH, BELOW, ABOVE, LAW, FIRST, SECOND, HOLD, PUSH = range(10)
_VECTORED = {Op.SIN, Op.COS, Op.EXP, Op.LOG, Op.ATAN2, Op.HYPOT, Op.DIVIDE, Op.SQRT}


class Model(NamedTuple):
    """All that the kernels need."""

    plain: Program
    sloped: Program  # its outputs are the slopes, and then the value
    table: Floats  # a row for each column, the readings and their weights, padded with no weight
    terms: Floats  # by parameter
    noise: Noise
    sheared: Ints  # the linear parameters that are counted from their best values given the others


class Room(NamedTuple):
    plain: Floats  # registers
    sloped: Floats
    gram: Floats


@inline
def _placed(terms: Floats, i: int, u: float) -> tuple[float, float, float]:
    """A parameter's value at the coordinate u, its slope by u, and the slope of that slope's log.

    With p and q the reciprocal distances from the origin to the bounds, the value is the origin
    plus (eᵘ − 1)/(p + q·eᵘ): a logarithm for one bound, and a logit for two.
    """
    origin, p, q = terms[i, ORIGIN], terms[i, BELOW], terms[i, ABOVE]
    if p + q == 0:
        return origin + u, 1.0, 0.0
    e = math.exp(u)
    d = p + q * e
    # Counting from whichever is nearest loses no digits.
    if p > 0 and e * (p + q) < d / 2:
        value = terms[i, LOW] + e * (p + q) / d / p
    elif q > 0 and p + q < d / 2:
        value = terms[i, HIGH] - (p + q) / d / q
    else:
        value = origin + math.expm1(u) / d
    return value, e * ((p + q) / d) / d, (p - q * e) / d


@allocator
def _registers(program: Program) -> Floats:
    R = np.empty((len(program.start), _TILE))
    prime(program, R)
    return R


@allocator
def room_for(model: Model) -> Room:
    size = len(model.sheared) + 1
    return Room(_registers(model.plain), _registers(model.sloped), np.empty((size, size)))


@inline
def _run(program: Program, table: Floats, R: Floats, point: Floats, first: int) -> int:
    """On a tile of rows. Returns how many there are."""
    columns, count = len(table) - 2, min(table.shape[1] - first, _TILE)
    for i in range(len(point) if first == 0 else 0):
        fill(R[columns + i], point[i], count)
    for i in range(columns):
        for c in range(0, count, LANES):
            store(R, (i, c), load(table, (i, first + c)))
    execute(program.code, program.tables, R, count)
    return count


@inline
def _weighed(table: Floats, R: Floats, register: int, is_value: bool, first: int, c: int) -> Lanes:
    """A slope, or the value less the reading, over each row's error."""
    found = load(R, (register, c))
    if is_value:
        found = found - load(table, (len(table) - 2, first + c))
    else:
        # A slope that is zero times infinity is on a flat tail.
        found = if_equal(found, found, found, 0.0)
    return found * load(table, (len(table) - 1, first + c))


@inline
def _product(
    table: Floats, R: Floats, outputs: Ints, i: int, j: int, first: int, count: int
) -> float:
    """Of two outputs, summed over a tile. The last output stands for the residuals."""
    last, sums = len(outputs) - 1, spread(0.0)
    for c in range(0, count, LANES):
        one = _weighed(table, R, outputs[i], i == last, first, c)
        sums = sums + one * _weighed(table, R, outputs[j], j == last, first, c)
    return total(sums)


@inline
def _squares(program: Program, table: Floats, R: Floats, point: Floats, pull: Floats) -> float:
    """The weighted sum of squares. With a sloped program, half its gradient is added to `pull`."""
    last, squares = len(program.outputs) - 1, 0.0
    for first in range(0, table.shape[1], _TILE):
        count = _run(program, table, R, point, first)
        squares += _product(table, R, program.outputs, last, last, first, count)
        for i in range(last):
            pull[i] += _product(table, R, program.outputs, i, last, first, count)
    return squares


@kernel
def _shear(model: Model, room: Room, place: Floats, point: Floats) -> float:
    """Move linear parameters from the origin to their least squares, plus U⁻¹ times their place.

    UᵀU is their normal equations' matrix. This straightens the thin, curved ridge along which they
    make up for the other parameters. Returns the log of the map's determinant.
    """
    which, G, outputs = model.sheared, room.gram, model.sloped.outputs
    size, stretch = len(which), 0.0
    for i in range(size):
        for j in range(size):
            G[i, j] = model.terms[which[i], HOLD] * (i == j)
        G[i, size] = -model.terms[which[i], PUSH]
    for first in range(0, model.table.shape[1], _TILE):
        count = _run(model.sloped, model.table, room.sloped, point, first)
        for i in range(size):
            for j in range(i, size + 1):
                other = which[j] if j < size else len(point)
                G[i, j] += _product(
                    model.table, room.sloped, outputs, which[i], other, first, count
                )
    for i in range(size):
        G[i, i] *= 1 + 1e-13
        for j in range(i, size + 1):
            for k in range(i):
                G[i, j] -= G[k, i] * G[k, j]
            G[i, j] = math.sqrt(G[i, i]) if i == j else G[i, j] / G[i, i]
        stretch -= math.log(G[i, i])
    for i in range(size - 1, -1, -1):
        move = place[which[i]] - G[i, size]
        for j in range(i + 1, size):
            move -= G[i, j] * G[size, j]
        G[size, i] = move / G[i, i]
        point[which[i]] += G[size, i]
    return stretch


@inline
def log_density(
    model: Model, room: Room, place: Floats, point: Floats, pull: Floats
) -> tuple[float, float, float]:
    """Of a place, with its point's own and the sum of squares.

    The point is filled in, and so is `pull` unless it is empty.
    """
    terms, prior, stretch, rss = model.terms, 0.0, 0.0, math.inf
    for i in range(len(place)):
        point[i], slope, _ = _placed(terms, i, place[i])
        if slope != 1:
            stretch += math.log(slope)
    if len(model.sheared):
        for i in model.sheared:
            point[i] = terms[i, ORIGIN]
        stretch += _shear(model, room, place, point)
    for i in range(len(place)):
        prior += log_prior(terms[i, LAW], terms[i, FIRST], terms[i, SECOND], point[i])[0]
        if not terms[i, LOW] <= point[i] <= terms[i, HIGH]:
            return -math.inf, -math.inf, rss
    if len(pull):
        rss = _squares(model.sloped, model.table, room.sloped, point, pull)
    else:
        rss = _squares(model.plain, model.table, room.plain, point, pull)
    own = prior + log_likelihood(model.noise, rss)
    if not abs(own + stretch) < math.inf:
        return -math.inf, -math.inf, math.inf
    return own + stretch, own, rss


@entry
def survey(model: Model, places: Floats, found: Floats, logs: Floats) -> None:
    """`found` has a layer for the points, and may have one for each kind of slope."""
    room, terms, none = room_for(model), model.terms, np.empty(0)
    for k in range(len(places)):
        point, pull = found[0, k], found[1, k] if len(found) > 1 else none
        logs[0, k], logs[1, k], logs[2, k] = log_density(model, room, places[k], point, pull)
        for i in range(len(pull)):
            _, slope, bend = _placed(terms, i, places[k, i])
            _, push, hold = log_prior(terms[i, LAW], terms[i, FIRST], terms[i, SECOND], point[i])
            pull[i] *= slope
            found[2, k, i], found[3, k, i] = push * slope, hold * slope * slope
            found[4, k, i], found[5, k, i] = slope, bend


@entry
def place(terms: Floats, places: Floats) -> None:
    for k in range(len(places)):
        for i in range(len(terms)):
            places[k, i] = _placed(terms, i, places[k, i])[0]


@entry
def _curves(program: Program, points: Floats, x: Floats, curves: Floats) -> None:
    R, columns = _registers(program), x.shape[1]
    for first in range(0, len(points), _TILE):
        count = min(len(points) - first, _TILE)
        for c in range(count):
            for i in range(points.shape[1]):
                R[columns + i, c] = points[first + c, i]
        for row in range(len(x)):
            for i in range(columns):
                fill(R[i], x[row, i], count)
            execute(program.code, program.tables, R, count)
            for c in range(count):
                curves[row, first + c] = R[program.outputs[0], c]


def curves(program: Program, points: Floats, x: Floats) -> Floats:
    """Rows × points."""
    found = np.empty((len(x), len(points)))
    _curves(program, np.array(points, order="C"), np.array(x, order="C"), found)
    return found


def row_seconds(program: Program) -> float:
    """Roughly, for one row at one point."""
    ops = program.code[:, 0].tolist()
    single = sum(op not in _VECTORED and op >= Op.MODULO and op != Op.CHAIN for op in ops)
    return 1e-9 * (1 + 0.3 * len(ops) + sum(op in _VECTORED for op in ops) + 15 * single)
