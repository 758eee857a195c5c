"""NIST's Statistical Reference Datasets, read from their own files."""

import re
from typing import NamedTuple

import numpy as np

LINEAR = "Norris Pontius NoInt1 NoInt2 Filip Longley Wampler1 Wampler2 Wampler3 Wampler4 Wampler5"
NONLINEAR = (
    "Misra1a Chwirut2 Chwirut1 Lanczos3 Gauss1 Gauss2 DanWood Misra1b Kirby2 Hahn1 Nelson MGH17 "
    "Lanczos1 Lanczos2 Gauss3 Misra1c Misra1d Roszman1 ENSO MGH09 Thurber BoxBOD Rat42 MGH10 "
    "Eckerle4 Rat43 Bennett5"
)


class Certified(NamedTuple):
    text: str
    columns: dict[str, list[float]]
    names: list[str]
    numbers: np.ndarray  # by parameter: any starting points, the value, and its standard error


def certified(path):
    lines = path.read_text().splitlines()
    data = np.array([line.split() for line in lines[60:] if line.strip()], float)
    columns = dict(zip(lines[59].split()[1:], data.T.tolist(), strict=True))
    rows = [line.replace("=", " ").split() for line in lines[:60]]
    rows = [row for row in rows if len(row) > 2 and re.fullmatch(r"[Bb]\d+", row[0])]
    rows = [row for row in rows if re.fullmatch(r"[-+.\dE]+", "".join(row[1:]))]
    numbers = np.array([row[1:] for row in rows], float)
    return Certified("\n".join(lines[:60]), columns, [row[0] for row in rows], numbers)


def linear_spec(problem):
    inputs, intercept = [name for name in problem.columns if name != "y"], "B0" in problem.names
    degree = (len(problem.names) - intercept) // len(inputs)
    spec = {"kind": "linear", "target": "y", "inputs": inputs, "degree": degree}
    return spec | {"intercept": intercept, "data": {"columns": problem.columns}}


def nonlinear_spec(problem, start):
    """From the file's own formula, and its first or second starting point: 0 or 1."""
    side, text = re.search(
        r"(log\[y\]|y) += (.*?)\+ +e\s", problem.text.split("Model:")[1], re.S
    ).groups()
    formula = " ".join(text.split()).translate(str.maketrans("[]", "()")).replace("arctan", "atan")
    columns = problem.columns | (
        {} if side == "y" else {"y": np.log(problem.columns["y"]).tolist()}
    )
    parameters = dict(zip(problem.names, problem.numbers[:, start].tolist(), strict=True))
    spec = {"kind": "nonlinear", "target": "y", "formula": formula, "parameters": parameters}
    return spec | {"data": {"columns": columns}}


def digits(found, wanted):
    """The fewest that agree, up to 15: relative to the value, or absolute where that is zero."""
    errors = abs(np.array(found, float) - wanted) / np.where(wanted == 0, 1, abs(wanted))
    return float(-np.log10(np.clip(np.nan_to_num(errors, nan=1).max(), 1e-15, 1))) + 0.0
