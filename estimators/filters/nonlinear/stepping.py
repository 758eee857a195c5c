"""What beliefs and particles share as formulas move them."""

from estimators.arrays import Floats
from estimators.compiled import inline
from estimators.filters.nonlinear.equations import Equations
from estimators.formulas.interpreter import Program, fill
from estimators.formulas.timetable import courses


def timetable(equations: Equations) -> Program:
    """For `next_turn`. Its variables are those that every program starts with."""
    graph, names = equations.graph(noises=equations.noises)
    timed = [f for f in equations.dynamics if "t" in f.tape.names and not equations.discrete]
    nodes = [graph.add(formula.tape, names) for formula in timed]
    varied = {names[name] for name in (*equations.states, *equations.noises)}
    return courses(graph, nodes, names["t"], varied)


@inline
def set_known(R: Floats, held: Floats, time: float, gap: float, n: int) -> int:
    """Fill the registers of the inputs, t and dt. Returns the first register after those."""
    for j in range(len(held)):
        fill(R[n + j], held[j], R.shape[1])
    fill(R[n + len(held)], time, R.shape[1])
    fill(R[n + len(held) + 1], gap, R.shape[1])
    return n + len(held) + 2


@inline
def overdue(patience: float, work: float, done: float, gap: float) -> bool:
    """Whether to give up on a gap. Two seconds' work shows the pace well enough to do so early."""
    return patience < 0 or (work > 2 and work * (gap - done) > patience * done)
