"""A linear model with the shape and rough scale of some formulas.

It holds their additive noise and prior, and tells learning where to start. No estimate uses its
matrices.
"""

from functools import lru_cache

import numpy as np

from estimators.arrays import Floats
from estimators.filters.linear_model import Labels, LinearModel
from estimators.filters.nonlinear.equations import Equations
from estimators.formulas.interpreter import evaluate


@lru_cache(maxsize=16)
def _slopes(equations: Equations, moving: bool, point: tuple[float, ...]) -> Floats:
    """By formula, and then by state and noise. Where one matters at all, its slope is not zero."""
    formulas = (
        equations.dynamics
        if moving
        else [equations.observation[name] for name in equations.channels]
    )
    varied, shared = (*equations.states, *equations.noises), equations.shared
    n, k = len(equations.states), len(equations.noises)
    graph, names = equations.graph(len(varied), equations.noises)
    seeds = {names[name]: shared + k + place for place, name in enumerate(varied)}
    program = graph.program(graph.tangents([graph.add(f.tape, names) for f in formulas], seeds))
    gap = equations.step / equations.unit
    known = np.concatenate((point, np.ones(len(equations.inputs)), [gap, gap], np.zeros(k)))
    slopes = evaluate(program, np.hstack((np.tile(known, (n + k, 1)), np.eye(n + k)))).T
    used = [set(formula.tape.names) for formula in formulas]
    matters = np.array([[name in own for name in varied] for own in used]).reshape(slopes.shape)
    return np.where((abs(slopes) > 1e-30) & (abs(slopes) < 1e30), slopes, matters)


def stand_in(
    equations: Equations, process: Floats, sensors: Floats, mean: Floats, cov: Floats
) -> tuple[LinearModel, Floats]:
    """The model, and by noise the direction in which it moves the states."""
    # The mean itself is often a special place, such as zero.
    n, point = len(mean), np.clip(mean + 0.3 * np.sqrt(cov.diagonal()), *equations.bounds)
    moving = _slopes(equations, True, tuple(point))
    formulas = [
        equations.observation.get(c) or equations.likelihoods[c] for c in equations.channels
    ]
    plain = np.array([equations.plain(name) is not None for name in equations.channels])
    observation = equations.reads(formulas).astype(np.float64)
    if not equations.likelihoods:
        observation = _slopes(equations, False, tuple(point))[:, :n]
    model = LinearModel(
        moving[:, :n],
        np.zeros((n, len(equations.inputs))),
        observation,
        process,
        sensors,
        mean,
        cov,
        None if equations.discrete else equations.unit,
        curved=~plain | equations.turning_channels,
        labels=Labels(equations.states, equations.channels, equations.inputs),
    )
    return model, moving[:, n:].T
