"""Turning a spec's vectors, matrices, noises and priors into arrays by name."""

from collections.abc import Sequence

import numpy as np
from pydantic import ConfigDict, Field

from estimators.arrays import Floats
from estimators.covariance import correlation_root
from service.errors import Invalid, listed, shown, suggestion
from service.schemas.values import Matrix, Strict, Vector


class Prior(Strict):
    """What is believed before any reading. A state left out by name is wholly unknown."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"mean": 20, "std": 2}]})

    mean: Vector = Field(description="The expected value of each state.")
    std: Vector | None = Field(None, description="Its standard deviation. Or give `cov`.")
    cov: Matrix | None = Field(None, description="The covariance of all the states.")


def vector(key: str, given: Vector, names: Sequence[str]) -> Floats:
    """NaN for each name that an object leaves out."""
    if isinstance(given, dict):
        for name in given.keys() - set(names):
            advice = suggestion(name, names) or f" The names are {listed(names)}."
            raise Invalid(f"{key} has the unknown name {shown(name)}.{advice}")
        return np.array([given.get(name, np.nan) for name in names])
    if isinstance(given, list) and len(given) != len(names):
        raise Invalid(f"{key} has {len(given)} numbers, but needs one for each of {listed(names)}.")
    return np.full(len(names), given, dtype=np.float64)


def rows_of(given: Matrix) -> list[list[float]]:
    return given if isinstance(given, list) else [[given]]


def matrix(key: str, given: Matrix, shape: tuple[int, int], meaning: str) -> Floats:
    rows = rows_of(given)
    if len(rows) != shape[0] or any(len(row) != shape[1] for row in rows):
        raise Invalid(f"{key} must have {shape[0]} row(s) of {shape[1]} number(s): {meaning}.")
    return np.array(rows, dtype=np.float64)


def covariance(prefix: str, std: Vector | None, cov: Matrix | None, names: Sequence[str]) -> Floats:
    """From `<prefix>std` or `<prefix>cov`. The diagonal is NaN for a name that is left out."""
    if std is not None and cov is not None:
        raise Invalid(f"Give {prefix}std or {prefix}cov, not both.")
    if std is not None:
        stds = vector(f"{prefix}std", std, names)
        if (stds < 0).any():
            raise Invalid(f"{prefix}std cannot be negative.")
        return np.diag(stds**2)
    if cov is None:
        raise Invalid(f"Give {prefix}std, a standard deviation, or {prefix}cov, a matrix.")
    if len(names) > 1 and not isinstance(cov, list):
        raise Invalid(
            f"{prefix}cov is one number, but covers {listed(names)}. Give {prefix}std for the "
            f"same standard deviation on each, or a {len(names)} by {len(names)} matrix."
        )
    meaning = f"a row and a column for each of {listed(names)}"
    result = matrix(f"{prefix}cov", cov, (len(names), len(names)), meaning)
    try:
        correlation_root(result)
    except ValueError as error:
        raise Invalid(f"{prefix}cov is not a covariance matrix. It {error}.") from None
    return (result + result.T) / 2


def noise(kind: str, std: Vector | None, cov: Matrix | None, names: Sequence[str]) -> Floats:
    result = covariance(f"{kind}_", std, cov, names)
    if absent := [name for name, v in zip(names, np.diag(result), strict=True) if np.isnan(v)]:
        raise Invalid(
            f"{kind}_std leaves out {listed(absent)}. Give each a value; zero is allowed."
        )
    return result


def prior(given: Prior | None, states: Sequence[str]) -> tuple[Floats, Floats]:
    """The mean, with NaN for unknown states, and the covariance of the others."""
    if given is None:
        return np.full(len(states), np.nan), np.zeros((len(states), len(states)))
    mean = vector("prior.mean", given.mean, states)
    cov = covariance("prior.", given.std, given.cov, states)
    no_mean, no_std = np.isnan(mean), np.isnan(np.diag(cov))
    # One number for all means all the states that the other half names.
    unknown = no_mean | no_std
    for absent, half in ((no_mean, given.mean), (no_std, given.std)):
        if not isinstance(half, float) and (absent != unknown).any():
            odd = [
                state for state, differs in zip(states, absent != unknown, strict=True) if differs
            ]
            raise Invalid(f"prior needs both a mean and a spread for {listed(odd)}, or neither.")
    return np.where(unknown, np.nan, mean), np.where(unknown[:, None] | unknown, 0.0, cov)
