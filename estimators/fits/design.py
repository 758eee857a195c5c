"""The design matrix of a linear model: raw columns in, a column for each parameter out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from estimators.arrays import Floats, Ints
from estimators.formulas.graph import program_of
from estimators.formulas.interpreter import Program, evaluate
from estimators.formulas.tape import Tape


class Cycle(NamedTuple):
    column: str
    period: float
    harmonics: int


class _Terms(Protocol):
    """Neighbouring columns of the matrix, computed together."""

    @property
    def names(self) -> Sequence[str]: ...

    def fill(self, out: Floats, values: Floats, earlier: Floats) -> None: ...


class Polynomial(NamedTuple):
    """The terms of degree two and up. Each is one of the degree below, times an input."""

    names: list[str]
    inputs: int
    degrees: list[tuple[Ints, Ints]]

    def fill(self, out: Floats, values: Floats, earlier: Floats) -> None:
        terms = inputs = np.ascontiguousarray(values[:, : self.inputs].T)
        start = 0
        for lower, factors in self.degrees:
            terms = terms.take(lower, axis=0)
            terms *= inputs.take(factors, axis=0)
            out[:, start : start + len(lower)] = terms.T
            start += len(lower)


def polynomial(inputs: Sequence[str], degree: int) -> Polynomial:
    names, degrees = [], []
    # A term is the name of its leading factors, its last input, and that input's power.
    terms = [("", place, 1) for place in range(len(inputs))]
    below = list(inputs)
    for _ in range(degree - 1):
        pairs = [(i, j) for i, (_, last, _) in enumerate(terms) for j in range(last, len(inputs))]
        terms = [
            (terms[i][0], j, terms[i][2] + 1) if j == terms[i][1] else (f"{below[i]}*", j, 1)
            for i, j in pairs
        ]
        below = [head + inputs[j] + (f"^{power}" if power > 1 else "") for head, j, power in terms]
        names += below
        degrees.append((np.array([i for i, _ in pairs]), np.array([j for _, j in pairs])))
    return Polynomial(names, len(inputs), degrees)


class _Fourier(NamedTuple):
    names: list[str]
    place: int
    period: float
    multiples: Floats
    peaks: Floats  # in turns: a quarter for a sine, none for a cosine

    def fill(self, out: Floats, values: Floats, earlier: Floats) -> None:
        # fmod is exact, so a Unix time loses nothing.
        within = np.fmod(values[:, self.place], self.period)
        turns = self.multiples * within / self.period - self.peaks
        # Measured from the nearest zero crossing, a wave that is only ever sampled at its
        # crossings is exactly zero, not rounding noise that would earn a huge coefficient.
        away = 0.25 - np.abs(turns - np.rint(turns))
        lost = np.spacing(abs(values[:, self.place])) * self.multiples / self.period
        away[abs(away) <= np.minimum(4 * lost, 1e-9)] = 0.0
        out[:] = np.sin(2 * np.pi * away).T


def _fourier(cycle: Cycle, place: int) -> _Fourier:
    harmonics = range(1, cycle.harmonics + 1)
    names = [f"{cycle.column}_{wave}{k}" for k in harmonics for wave in ("sin", "cos")]
    multiples = np.repeat(np.array(harmonics, dtype=np.float64), 2)
    peaks = np.tile([0.25, 0.0], cycle.harmonics)
    return _Fourier(names, place, cycle.period, multiples[:, None], peaks[:, None])


class _Lags(NamedTuple):
    names: list[str]
    places: Ints
    lags: Ints

    def fill(self, out: Floats, values: Floats, earlier: Floats) -> None:
        if len(values) == 1:
            out[0] = earlier[-self.lags, self.places]
            return
        # Joining `earlier` to `values` would copy the whole depth for a block of any size.
        for term, place, lag in zip(out.T, self.places.tolist(), self.lags.tolist(), strict=True):
            term[:lag] = earlier[-lag:, place][: len(values)]
            term[lag:] = values[:-lag, place]


class _Formula(NamedTuple):
    names: list[str]
    program: Program
    places: Ints

    def fill(self, out: Floats, values: Floats, earlier: Floats) -> None:
        out[:] = evaluate(self.program, values.take(self.places, axis=1))


@dataclass(frozen=True, eq=False)
class Design:
    """`names` are the parameters, `columns` what is read, and `depth` the largest lag."""

    names: tuple[str, ...]
    columns: tuple[str, ...]
    depth: int
    _intercept: bool
    _inputs: int
    _derived: tuple[_Terms, ...]

    @classmethod
    def of(
        cls,
        inputs: Sequence[str],
        intercept: bool,
        degree: int,
        cycles: Sequence[Cycle],
        lags: Mapping[str, Sequence[int]],
        formulas: Sequence[tuple[str, Tape]],
    ) -> Design:
        """The caller checks the counts first, and that `names` are distinct afterwards."""
        lagged = [(column, lag) for column, steps in lags.items() for lag in steps]
        read = [*inputs, *(cycle.column for cycle in cycles), *(column for column, _ in lagged)]
        read += [name for _, tape in formulas for name in tape.names]
        place = {column: i for i, column in enumerate(dict.fromkeys(read))}

        def places(columns: Sequence[str]) -> Ints:
            return np.array([place[column] for column in columns], dtype=np.int64)

        derived: list[_Terms] = [polynomial(inputs, degree)] if inputs and degree > 1 else []
        derived += [_fourier(cycle, place[cycle.column]) for cycle in cycles]
        if lagged:
            sources, steps = zip(*lagged, strict=True)
            labels = [f"{column}_lag{lag}" for column, lag in lagged]
            derived.append(_Lags(labels, places(sources), np.array(steps)))
        derived += [
            _Formula([text], program_of(tape), places(tape.names)) for text, tape in formulas
        ]
        names = ["intercept"] * intercept + [*inputs]
        names += [name for terms in derived for name in terms.names]
        depth = max((lag for _, lag in lagged), default=0)
        return cls(tuple(names), tuple(place), depth, intercept, len(inputs), tuple(derived))

    def matrix(self, values: Floats, earlier: Floats) -> Floats:
        """Rows × `names`, with NaN for each term that is missing or not finite.

        `values` is rows × `columns`, and `earlier` the `depth` rows before them, oldest first.
        A row's result is the same to the bit whatever block it comes in.
        """
        out = np.empty((len(values), len(self.names)))
        start = self._intercept + self._inputs
        if self._intercept:
            out[:, 0] = 1.0
        out[:, self._intercept : start] = values[:, : self._inputs]
        if self._derived:
            with np.errstate(all="ignore"):
                for terms in self._derived:
                    terms.fill(out[:, start : start + len(terms.names)], values, earlier)
                    start += len(terms.names)
        out[~np.isfinite(out)] = np.nan
        return out
