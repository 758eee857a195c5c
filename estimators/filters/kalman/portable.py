"""A linear filter's carry by name, in the form that stores keep for good.

Each part has its `states`, their `mean`, `directions` whose outer products add up to the
covariance, the `unknown` directions, each state's `doubt`, and the count still `unscored`.
`sensors` and `inputs` go by name.
"""

from typing import Any

import numpy as np

from estimators.arrays import Floats
from estimators.covariance import covariance_root
from estimators.filters.kalman.outliers import BY_SENSOR, DOUBT
from estimators.filters.kalman.setup import Setup, belief_of, moments_of
from estimators.filters.linear_model import FOLLOWING, LinearModel
from estimators.gaussian.belief import HEAD, LIKELIHOOD, TALLY, UNKNOWN, UNSCORED


def to_names(model: LinearModel, setup: Setup, held: Floats) -> dict[str, Any]:
    n, labels = setup.model.generator.shape[1], model.labels
    parts, sensors = [], {}
    for part, (belief, memory) in enumerate(zip(setup.beliefs, setup.memories, strict=True)):
        mean, directions = moments_of(belief)
        parts.append(
            {
                "states": labels.states[part * n : (part + 1) * n],
                "mean": mean.tolist(),
                "directions": directions.tolist(),
                "unknown": belief[HEAD + n :][: int(belief[TALLY, UNKNOWN]), :n].tolist(),
                "unscored": int(belief[TALLY, UNSCORED]),
                "doubt": memory[DOUBT, :n].tolist(),
            }
        )
        for j, channel in enumerate(setup.model.channels[part].tolist()):
            if channel >= 0:
                remembered = memory[: len(BY_SENSOR), j].tolist()
                sensors[labels.channels[channel]] = dict(zip(BY_SENSOR, remembered, strict=True))
    return {
        "parts": parts,
        "sensors": sensors,
        "inputs": dict(zip(labels.inputs, held.tolist(), strict=True)),
    }


def known_only(saved: dict[str, Any]) -> dict[str, Any]:
    """For formulas, which cannot start from a state that is wholly unknown."""
    return saved | {"parts": [part for part in saved.get("parts", []) if not part["unknown"]]}


def from_names(model: LinearModel, start: Setup, saved: dict[str, Any]) -> tuple[Setup, Floats]:
    """The start with what was saved, and the held inputs."""
    n, labels = start.model.generator.shape[1], model.labels
    beliefs, memories = start.beliefs.copy(), start.memories.copy()
    for part, memory in enumerate(memories):
        beliefs[part] = _belief(
            model, slice(part * n, (part + 1) * n), saved.get("parts", []), memory
        )
        for j, channel in enumerate(start.model.channels[part].tolist()):
            remembered = (
                saved.get("sensors", {}).get(labels.channels[channel], {}) if channel >= 0 else {}
            )
            memory[: len(BY_SENSOR), j] = [remembered.get(name) or 0.0 for name in BY_SENSOR]
    beliefs[0, TALLY, LIKELIHOOD] = saved["log_likelihood"] or 0.0
    held = np.array([saved.get("inputs", {}).get(name, 0.0) for name in labels.inputs], np.float64)
    return Setup(start.model, beliefs, memories), held


def _belief(model: LinearModel, own: slice, parts: list[dict[str, Any]], memory: Floats) -> Floats:
    states = model.labels.states[own]
    # A state that waits for its noise starts from the estimate, until it has a reading to follow.
    places = {name.removeprefix(FOLLOWING): place for place, name in enumerate(states) if name}
    places |= {name: place for place, name in enumerate(states) if name}
    mean, rows = model.prior_mean[own].copy(), [covariance_root(model.prior_cov[own, own])]
    same, unscored = None, model.unscored
    for part in parts:
        theirs = [place for place, name in enumerate(part["states"]) if name in places]
        ours = [places[part["states"][place]] for place in theirs]
        if not ours:
            continue
        unknown = np.array(part["unknown"]).reshape(-1, len(part["states"]))
        if tuple(part["states"]) == states:
            same, unknown, ours, theirs = unknown, unknown[:0], *[list(range(len(states)))] * 2
        unscored = min(unscored, len(states) - len(ours) + part["unscored"])
        mean[ours] = np.where(unknown.any(axis=0), np.nan, part["mean"])[theirs]
        memory[DOUBT, ours] = np.array(part["doubt"])[theirs] * model.rejects
        rows[0][:, ours] = 0.0
        rows.append(np.zeros((len(part["states"]), len(states))))
        rows[-1][:, ours] = np.array(part["directions"])[:, theirs]
    belief = belief_of(mean, np.concatenate(rows) * ~np.isnan(mean))
    belief[TALLY, UNSCORED] = unscored
    if same is not None:
        belief[TALLY, UNKNOWN] = len(same)
        belief[HEAD + len(states) :][: len(same), : len(states)] = same
    return belief
