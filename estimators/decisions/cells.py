"""Exact probabilities, for conditions whose every comparison is on one of some independent lines.

Each line is cut wherever a comparison may change. The conditions are then constant in each cell,
so one point labels it.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from estimators.arrays import Floats, Ints
from estimators.decisions.scalars import REACH, Scalar
from estimators.formulas.conditions import Conditions
from estimators.formulas.graph import Graph
from estimators.formulas.interpreter import Program, evaluate
from estimators.formulas.tape import Op

# The most numbers that are worked out at once, for cells or in a search for cuts.
_MOST_NUMBERS = 4_000_000
# However many the classes, so many cells are allowed.
_ENOUGH_CELLS = 8192
_FAR = np.geomspace(REACH, 1e300, 1024)
_GRID = np.concatenate((-_FAR, np.linspace(-REACH, REACH, 4097), _FAR))
# Comparisons are searched so many at a time. A span with a change is cut into so many pieces.
_BATCH, _PIECES = 4, 32
# A cell that is this narrow beside its place, and this improbable, is the work of rounding.
_SLIVER, _SLIVER_MASS = 1e-12, 1e-9
_TWO_SIDED = (Op.LESS, Op.LESS_EQUAL, Op.EQUAL, Op.NOT_EQUAL, Op.MIN, Op.MAX)


class _Search(NamedTuple):
    signs: Program  # comparisons change only where one of these does
    phases: Program  # the angles of whatever repeats


class _Watch(NamedTuple):
    """What shows where one line's comparisons change."""

    cuts: list[float]  # those that have a closed form
    searches: list[_Search]


def _straight_cut(graph: Graph, test: int) -> float | None:
    """Of a comparison between scale·line + constant and zero."""
    for side, zero in (sides := graph.made_of(test)[1], sides[::-1]):
        op, operands = graph.made_of(side)
        if op == Op.ADD and graph.value_of(zero) == 0:
            (inner, factors), constant = graph.made_of(operands[0]), graph.value_of(operands[1])
            plain = inner == Op.MULTIPLY and graph.made_of(factors[0])[0] == Op.VARIABLE
            if plain and constant is not None and (scale := graph.value_of(factors[1])):
                return -constant / scale
    return None


def _search(conditions: Conditions, line: int, tests: list[int]) -> _Search:
    """Between changes in the sign of any step or of its slope, each step is monotone and smooth."""
    graph, curved = conditions.excerpt(tests)
    watched, phases = [], []
    for node in graph.behind(curved):
        op, operands = graph.made_of(node)
        watched += [node] * (op != Op.CONSTANT)
        if op in _TWO_SIDED:
            watched.append(graph.step(Op.SUBTRACT, *operands))
        elif op in (Op.SIN, Op.COS, Op.TAN):
            phases.append(operands[0])
        elif op == Op.MODULO:
            turns = graph.step(Op.DIVIDE, *operands)
            phases.append(graph.step(Op.MULTIPLY, turns, graph.constant(math.pi)))
            watched.append(graph.step(Op.SIN, phases[-1]))
    slopes = graph.tangents(watched, {line: graph.constant(1)})
    signs = [graph.step(Op.SIGN, node) for node in {*watched, *slopes}]
    return _Search(graph.program(signs), graph.program(phases))


def _watch(conditions: Conditions, line: int, tests: list[int]) -> _Watch:
    cuts = {test: _straight_cut(conditions.graph, test) for test in tests}
    curved = [test for test in tests if cuts[test] is None]
    batches = (curved[start : start + _BATCH] for start in range(0, len(curved), _BATCH))
    searches = [_search(conditions, line, batch) for batch in batches]
    return _Watch([cut for cut in cuts.values() if cut is not None], searches)


@lru_cache(maxsize=64)
def _watches(conditions: Conditions) -> list[_Watch] | None:
    """By line. None if some comparison is on several."""
    by_line: list[list[int]] = [[] for _ in conditions.lines]
    for test in conditions.tests:
        lines = [node for node in conditions.graph.behind([test]) if node < len(by_line)]
        if len(lines) > 1:
            return None
        by_line[lines[0]].append(test)
    return [_watch(conditions, line, tests) for line, tests in enumerate(by_line)]


def _mirrored(bits: Ints) -> Ints:
    """Between the bits of floats and integers that count them in order, either way."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)


def _searched(signs: Program, phases: Program, scalar: Scalar, lines: int) -> Floats | None:
    """Where a sign changes, to the nearest float. None if there are too many places to find."""

    def at(program: Program, values: Floats) -> Floats:
        return evaluate(program, np.repeat(values.reshape(-1, 1), lines, axis=1))

    grid = np.append(scalar.centre + scalar.scale * _GRID, (scalar.low, scalar.high))
    grid = np.unique(np.clip(grid, scalar.low, scalar.high))
    most = _MOST_NUMBERS // max(len(signs.outputs), lines)
    if len(grid) > most or (abs(np.diff(at(phases, grid), axis=0)) > 1).any():
        return None
    ranks, cuts = _mirrored(grid.view(np.int64))[None], [np.empty(0)]
    while 0 < ranks.size <= most:
        values = _mirrored(ranks).view(np.float64)
        found = np.nan_to_num(at(signs, values), nan=2.0).reshape(*ranks.shape, -1)
        changes = (found[:, 1:] != found[:, :-1]).any(axis=2)
        low, high = ranks[:, :-1][changes, None], ranks[:, 1:][changes, None]
        settled = (low + 1 >= high)[:, 0]
        cuts.append(values[:, 1:][changes][settled])
        low, high = low[~settled], high[~settled]
        # The span may be too long for a signed integer, though a piece of it is not.
        piece = np.maximum((high - low).view(np.uint64) // _PIECES, 1).astype(np.int64)
        ranks = np.hstack((np.minimum(low + piece * np.arange(_PIECES), high), high))
    return None if ranks.size else np.concatenate(cuts)


def _edges(watch: _Watch, scalar: Scalar, lines: int, check: Callable[[], None]) -> Floats | None:
    cuts = set(watch.cuts)
    for search in watch.searches if scalar.low < scalar.high else ():
        check()
        if (more := _searched(*search, scalar, lines)) is None:
            return None
        cuts.update(more.tolist())
    inside = (cut for cut in cuts if scalar.low < cut < scalar.high)
    return np.array([scalar.low, *sorted(inside), scalar.high])


def _products(masses: Iterable[Floats]) -> Floats:
    """Of each cell, from those along each line. The last line runs fastest."""
    return reduce(lambda found, own: (found[:, None] * own).ravel(), masses, np.ones(1))


def _without_slivers(edges: Floats, masses: Floats, scalar: Scalar) -> Floats:
    narrow = np.diff(edges) < _SLIVER * (abs(edges[1:]) + scalar.scale)
    return np.where(narrow & (masses < _SLIVER_MASS), 0.0, masses)


def exactly(
    conditions: Conditions, scalars: Sequence[Scalar], check: Callable[[], None]
) -> Floats | None:
    """The probability of each label, given each line's distribution. None if it takes sampling."""
    if (watches := _watches(conditions)) is None:
        return None
    cuts, middles, masses = [], [], []
    room = max(_MOST_NUMBERS // max(len(conditions.roots), len(scalars)), _ENOUGH_CELLS)
    for watch, scalar in zip(watches, scalars, strict=True):
        edges = _edges(watch, scalar, len(scalars), check)
        if edges is None or not (room := room // (len(edges) - 1)):
            return None
        if (own := scalar.masses(edges)) is None:
            return None
        cuts.append(edges)
        middles.append(edges[:-1] / 2 + edges[1:] / 2)
        masses.append(own / own.sum())
    points = np.empty((math.prod(map(len, middles)), len(middles)))
    before = 1
    for line, middle in enumerate(middles):
        points.reshape(before, len(middle), -1, len(middles))[..., line] = middle[:, None]
        before *= len(middle)
    labels, mass = conditions.labels(points), _products(masses)
    if (unplaced := labels >= len(conditions.roots) - 1).any():
        trimmed = map(_without_slivers, cuts, masses, scalars, strict=True)
        mass[unplaced] = _products(trimmed)[unplaced]
    return np.bincount(labels, mass, conditions.label_count).astype(np.float64)
