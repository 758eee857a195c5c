"""What the integrators of beliefs and of particles share."""

from estimators.compiled import inline
from estimators.filters.nonlinear.equations import Equations
from estimators.formulas.interpreter import Program
from estimators.formulas.timetable import courses


def timetable(equations: Equations) -> Program:
    """For `next_turn`. Its variables are those that every program starts with."""
    graph, names = equations.graph(len(equations.noises))
    own = {name: equations.shared + place for place, name in enumerate(equations.noises)}
    timed = [f for f in equations.dynamics if "t" in f.tape.names and not equations.discrete]
    nodes = [graph.add(formula.tape, names | own) for formula in timed]
    return courses(graph, nodes, names["t"], {*range(len(equations.states)), *own.values()})


@inline
def overdue(patience: float, work: float, done: float, gap: float) -> bool:
    """Whether to give up on a gap. Two seconds' work shows the pace well enough to do so early."""
    return patience < 0 or (work > 2 and work * (gap - done) > patience * done)
