"""How readings weigh a sample."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estimators.arrays import Flags, Floats
from estimators.filters.nonlinear.equations import Equations
from estimators.filters.particles.noises import MOST_UNIFORMS, Dice, Law
from estimators.formulas.graph import AFFINE
from estimators.formulas.interpreter import Program


class Sensing(NamedTuple):
    """The program's own variables are the readings, their accuracies, and uniform numbers."""

    program: Program  # by channel, a reading without additive noise; then its log-likelihood
    uniforms: int
    stds: Floats  # of the additive noise; NaN where only a log-likelihood describes it
    correlation: Floats
    stated: Flags  # the channels with a log-likelihood of the user's own
    dense: Flags  # those with any
    angles: Flags
    gate: float  # the z² past which a reading is flagged


def solvable(equations: Equations, channel: str) -> str | None:
    """A noise of this channel's alone that a reading can be solved for, if there is one."""
    formula = equations.observation[channel]
    others = equations.noises_in(f for name, f in equations.observation.items() if name != channel)
    for noise in equations.noises_in([formula]):
        graph, names = equations.graph(noises=[noise])
        node = graph.add(formula.tape, names)
        if noise not in others and graph.degree([node], {names[noise]}) == AFFINE:
            return noise
    return None


def sensing_of(equations: Equations, laws: Sequence[Law], cov: Floats, outlier_z: float) -> Sensing:
    m, first = len(equations.channels), equations.shared
    own = equations.noises_in(equations.observation.values())
    graph, names = equations.graph(2 * m + MOST_UNIFORMS * len(own) + 1)
    dice, by_name = Dice(graph, first + 2 * m), dict(zip(equations.noises, laws, strict=True))
    given = {
        name + end: first + k * m + j
        for j, name in enumerate(equations.channels)
        for k, end in enumerate(("", "_std"))
    }
    names |= {name: by_name[name].draw(dice) for name in own}
    readings, densities = [graph.constant(math.nan)] * m, [graph.constant(math.nan)] * m
    stds = np.sqrt(cov.diagonal())
    for j, channel in enumerate(equations.channels):
        if formula := equations.observation.get(channel):
            readings[j] = graph.add(formula.tape, names)
        if channel in equations.likelihoods:
            densities[j] = graph.add(equations.likelihoods[channel].tape, given | names)
        elif formula and stds[j] == 0 and (noise := solvable(equations, channel)):
            # The reading is base + gain·noise.
            base = graph.add(formula.tape, names | {noise: graph.constant(0)})
            (gain,) = graph.tangents([readings[j]], {names[noise]: graph.constant(1)})
            miss = dice.node("y - base", y=first + j, base=base)
            if equations.turning_channels[j]:
                miss = dice.node("(e + pi) % (2*pi) - pi", e=miss)
            density = by_name[noise].density(dice, dice.node("e/g", e=miss, g=gain))
            densities[j] = dice.node("d - log(abs(g))", d=density, g=gain)
    bound = np.outer(stds, stds)
    correlation = np.divide(cov, bound, out=np.eye(m), where=bound > 0)
    stated = np.array([name in equations.likelihoods for name in equations.channels])
    return Sensing(
        graph.program(readings + densities),
        dice.count,
        stds,
        correlation,
        stated,
        np.array(densities) != graph.constant(math.nan),
        equations.turning_channels,
        outlier_z**2,
    )
