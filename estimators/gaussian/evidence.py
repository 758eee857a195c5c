"""Readings as independent numbers, y = h·x + noise, which is the form the update takes."""

from typing import NamedTuple

from estimators.arrays import Floats
from estimators.compiled import allocator, inline, kernel
from estimators.gaussian.factor import Factor
from estimators.gaussian.rows import Arena, matrix, subtract_cleanly


class Evidence(NamedTuple):
    sensors: Floats
    values: Floats
    variances: Floats


@allocator
def new_evidence(arena: Arena, capacity: int, n: int) -> Evidence:
    vectors = matrix(arena, 2, capacity)
    return Evidence(matrix(arena, capacity, n), vectors[0], vectors[1])


@kernel
def decorrelate(evidence: Evidence, count: int, noise: Factor, n: int) -> None:
    """Make readings independent, given the triangular factor U·D·Uᵀ of their noise.

    The readings U⁻¹y have variances D and the same likelihood.
    """
    decorrelate_sensors(evidence, count, noise, n)
    decorrelate_values(evidence.values, count, noise)


@inline
def decorrelate_sensors(evidence: Evidence, count: int, noise: Factor, n: int) -> None:
    for j in range(count - 1, -1, -1):
        evidence.variances[j] = noise.weights[j]
        for i in range(j):
            share = noise.directions[j, i]
            if share != 0:
                subtract_cleanly(evidence.sensors[i], evidence.sensors[j], share, n)


@inline
def decorrelate_values(values: Floats, count: int, noise: Factor) -> None:
    for j in range(count - 1, 0, -1):
        value = values[j]
        for i in range(j):
            values[i] -= noise.directions[j, i] * value
