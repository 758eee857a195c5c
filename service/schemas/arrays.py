"""Turning a spec's vectors, matrices, noises and priors into arrays by name."""

from collections.abc import Iterable, Sequence

import numpy as np
from pydantic import ConfigDict, Field

from estimators.arrays import Floats
from estimators.covariance import correlation_root
from service.errors import Invalid, listed, shown, suggestion
from service.schemas.values import Matrix, NoiseMatrix, NoiseVector, Strict, Vector


class Prior(Strict):
    """What is believed before any reading. A state left out by name is wholly unknown."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"mean": 20, "std": 2}]})

    mean: Vector = Field(description="The expected value of each state.")
    std: Vector | None = Field(None, description="Its standard deviation. Or give `cov`.")
    cov: Matrix | None = Field(None, description="The covariance of all the states.")


def check_names(key: str, given: Iterable[str], names: Sequence[str]) -> None:
    for name in set(given) - set(names):
        advice = suggestion(name, names) or f" The names are {listed(names)}."
        raise Invalid(f"{key} has the unknown name {shown(name)}.{advice}")


def vector(key: str, given: Vector | NoiseVector, names: Sequence[str]) -> Floats:
    """NaN for "learn", and for each name that an object leaves out."""
    if isinstance(given, dict):
        check_names(key, given, names)
        cells = [given.get(name, "learn") for name in names]
    else:
        cells = list(given) if isinstance(given, list) else [given] * len(names)
    if len(cells) != len(names):
        raise Invalid(f"{key} has {len(cells)} numbers, but needs one for each of {listed(names)}.")
    return np.array([np.nan if cell == "learn" else cell for cell in cells], np.float64)


def sizes(key: str, given: Vector | NoiseVector, names: Sequence[str]) -> Floats:
    found = vector(key, given, names)
    if (found < 0).any():
        raise Invalid(f"{key} cannot be negative.")
    return found


def rows_of(given: Matrix) -> list[list[float]]:
    return given if isinstance(given, list) else [[given]]


def matrix(key: str, given: Matrix, shape: tuple[int, int], meaning: str) -> Floats:
    rows = rows_of(given)
    if len(rows) != shape[0] or any(len(row) != shape[1] for row in rows):
        raise Invalid(f"{key} must have {shape[0]} row(s) of {shape[1]} number(s): {meaning}.")
    return np.array(rows, dtype=np.float64)


def covariance(
    prefix: str, std: NoiseVector | Vector | None, cov: Matrix | None, names: Sequence[str]
) -> Floats:
    """From `<prefix>std` or `<prefix>cov`. The diagonal is NaN for a name that is left out."""
    if std is not None and cov is not None:
        raise Invalid(f"Give {prefix}std or {prefix}cov, not both.")
    if std is not None:
        return np.diag(sizes(f"{prefix}std", std, names) ** 2)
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


def noise(
    kind: str, std: NoiseVector | None, cov: NoiseMatrix | None, names: Sequence[str]
) -> Floats:
    """A covariance, with NaN on its diagonal for each name that is to be learned."""
    if cov is None or cov == "learn":
        return covariance(f"{kind}_", "learn" if std is None else std, None, names)
    return covariance(f"{kind}_", std, cov, names)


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
