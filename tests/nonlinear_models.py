"""Models from formulas that several tests share, and linear ones in disguise."""

import json
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[1] / "examples"
WALK = {
    "kind": "nonlinear",
    "states": ["x"],
    "transition": {"x": "x"},
    "observation": {"y": "x"},
    "prior": {"mean": 0, "std": 1},
    "process_std": 1,
    "measurement_std": 1,
}
PENDULUM = {
    "kind": "nonlinear",
    "states": ["a", "w"],
    "transition": {"a": "a + 0.05*w", "w": "w - 0.05*9.81*sin(a + 0.05*w)"},
    "observation": {"y": "sin(a)"},
    "prior": {"mean": [0.7, 0], "std": 0.1},
    "process_std": [0.002, 0.03],
    "measurement_std": 0.1,
}


def example(name, file="model.json"):
    return json.loads((EXAMPLES / name / file).read_text())


def without(model, *keys):
    return {key: value for key, value in model.items() if key not in keys}


def swing(rng, rows):
    """PENDULUM's true states, and its readings."""
    a, w, states = 0.7 + 0.1 * rng.normal(), 0.1 * rng.normal(), []
    for first, second in rng.normal(size=(rows, 2)) * PENDULUM["process_std"]:
        a, w = a + 0.05 * w + first, w - 0.05 * 9.81 * np.sin(a + 0.05 * w) + second
        states.append((a, w))
    states = np.array(states)
    return states, np.sin(states[:, 0]) + 0.1 * rng.normal(size=rows)


def random_linear(rng, continuous):
    n, m = rng.integers(1, 5), rng.integers(1, 4)
    A, G, L = rng.normal(size=(3, n, n))
    A = A / abs(np.linalg.eigvals(A)).max() * 0.9 - np.eye(n) * continuous
    S = rng.normal(size=(m, m))
    model = {
        "kind": "linear",
        "derivative" if continuous else "transition": A.tolist(),
        "control": rng.normal(size=(n, 1)).tolist(),
        "observation": rng.normal(size=(m, n)).tolist(),
        "process_cov": (G @ G.T / 4).tolist(),
        "measurement_cov": (S @ S.T + np.eye(m)).tolist(),
        "prior": {"mean": rng.normal(size=n).tolist(), "cov": (L @ L.T).tolist()},
    }
    return model if continuous or rng.random() < 0.5 else model | {"step": 1}


def random_rows(rng, model, count):
    """Uneven, with repeated times, missing values, inputs and accuracies."""
    times = np.cumsum(rng.choice([0, 1, 1, 1, 3], count)).tolist()
    names = [f"y{j}" for j in range(len(model["observation"]))] + ["u0"]
    rows = [{"t": t} | {k: rng.normal() for k in names if rng.random() < 0.8} for t in times]
    return [row | {"y0_std": 1.7} if rng.random() < 0.2 else row for row in rows]


def as_formulas(model, method, disguised=True):
    """max(x, x) is x, but keeps the filters from noticing that the model is linear."""
    key = "derivative" if "derivative" in model else "transition"
    states = [f"x{i}" for i in range(len(model[key]))]
    terms = [f"max({x}, {x})" if disguised else x for x in states]

    def summed(row):
        return " + ".join(f"{a!r}*{x}" for a, x in zip(row, terms, strict=True))

    rows = zip(states, model[key], model["control"], strict=True)
    return without(model, "control") | {
        "kind": "nonlinear",
        "method": method,
        "states": states,
        "inputs": ["u0"],
        key: {x: f"{summed(row)} + {b!r}*u0" for x, row, (b,) in rows},
        "observation": {f"y{j}": summed(row) for j, row in enumerate(model["observation"])},
    }
