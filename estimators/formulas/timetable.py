"""When formulas of time change their course. An integrator could step over a pulse between two."""

import math

from estimators.arrays import Floats
from estimators.compiled import kernel
from estimators.formulas.graph import Graph
from estimators.formulas.interpreter import Program, execute
from estimators.formulas.parse import parse
from estimators.formulas.tape import Op
from estimators.lanes import LANES

# For y = op(a, b), what stays the same for as long as y neither jumps nor turns.
_SIGNS, _QUARTER = "a < 0; b < 0", "a*(2/pi) - a*(2/pi) % 1"
_COURSES = {
    op: [parse(text) for text in texts.split(";")]
    for ops, texts in {
        (Op.LESS, Op.LESS_EQUAL, Op.EQUAL, Op.NOT_EQUAL, Op.MIN, Op.MAX): "a < b; b < a",
        (Op.ABS, Op.SIGN, Op.COSH, Op.POWER): "a < 0",
        (Op.MULTIPLY, Op.HYPOT, Op.ATAN2): _SIGNS,
        (Op.SIN, Op.COS, Op.TAN): _QUARTER,
        (Op.MODULO,): "(a - y)/b + 0.5 - ((a - y)/b + 0.5) % 1",
    }.items()
    for op in ops
}


def courses(graph: Graph, nodes: list[int], time: int, unknown: set[int]) -> Program:
    """A program whose outputs all hold still while the nodes' terms in time alone keep one course.

    `unknown` are the variables that cannot be foreseen.
    """
    timed, unforeseen, found = {time}, set(unknown), []
    for node in graph.behind(nodes):
        op, operands = graph.made_of(node)
        if unforeseen.intersection(operands):
            unforeseen.add(node)
        elif moving := [operand for operand in operands if operand in timed]:
            timed.add(node)
            if op == Op.TABLE:
                found.append(graph.step(Op.PIECE, *operands))
            elif op != Op.MULTIPLY or len(moving) == 2:
                names = dict(zip("yab", (node, *operands), strict=False))
                found += [graph.add(course, names) for course in _COURSES.get(op, ())]
    return graph.program(list(dict.fromkeys(found)))


@kernel
def next_turn(
    program: Program, R: Floats, clock: int, start: float, done: float, gap: float
) -> tuple[float, float]:
    """The last time on the course of `start + done`, and how long after `start` the next begins.

    That is at most `gap`. The registers R are one set of lanes, with a spare one at the end, and
    R[clock] is the time.
    """
    low, high, offsets = done, gap, R[-1]
    while len(program.outputs):
        for k in range(LANES):
            offsets[k] = high if k == LANES - 1 else low + (high - low) * (k / (LANES - 1))
            R[clock, k] = start + offsets[k]
        execute(program.code, program.tables, R, len(R[0]))
        changed = LANES
        for place in program.outputs:
            for k in range(changed - 1, 0, -1):
                if abs(R[place, k] - R[place, 0]) > 0 or math.isnan(R[place, k]) != math.isnan(
                    R[place, 0]
                ):
                    changed = k
        if changed == LANES:
            break
        low, high = offsets[changed - 1], offsets[changed]
        if high - low < 4e-16 * (abs(start) + gap):
            return start + low, high
    return start + high, high
