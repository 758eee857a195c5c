"""From a stored linear fit to the model of a session that carries it on."""

import math
import time
from typing import Any

import numpy as np

from estimators.fits.linear import LinearFit
from estimators.fits.squares import triangle
from service.errors import Invalid, listed, shown
from service.fits.packing import Fitted
from service.fits.predicting import Predictor
from service.readings import DAY, SECOND
from service.schemas.design import DesignKeys
from service.schemas.fits.linear import DesignFit, LinearFitSpec
from service.schemas.models import validated


def _start(spec: DesignFit, model: LinearFit) -> dict[str, Any]:
    solution, width = model.posterior.solution, model.basis.width
    mean, directions = model.posterior.moments()
    directions = directions.T
    if len(directions) > width:
        directions = triangle([directions], width)
    # The filter tells what is determined by exact zeros.
    unknown = solution.null.T * solution.leaves_open(np.eye(width))
    return {
        "names": list(spec.names),
        "centre": model.basis.centre.tolist(),
        "scale": model.basis.scale.tolist(),
        "mean": mean.tolist(),
        "directions": directions.tolist(),
        "unknown": (unknown / abs(unknown).max(axis=1, keepdims=True, initial=1e-300)).tolist(),
    }


def _time(columns: tuple[str, ...], fitted: Fitted) -> dict[str, str]:
    """A session has one time, in seconds, where a fit takes every column as it comes."""
    dated = [name for name, dates in zip(columns, fitted.dated, strict=True) if dates]
    if "t" in columns and "t" not in dated:
        latest = fitted.spans[1, columns.index("t")] * SECOND
        if not fitted.t_is_seconds or latest > time.time_ns() + DAY:
            raise Invalid(
                "In a session t is the time in seconds, and the fit's t counts something else. "
                "Fit again with it under another name, as by ?rename=t:elapsed."
            )
        dated.append("t")
    if len(dated) > 1:
        raise Invalid(f"A session has one time, but the fit reads {listed(dated)}. Keep only one.")
    return {} if dated in ([], ["t"]) else {"time": dated[0]}


def carried_on(fit: Predictor, keys: dict[str, Any]) -> dict[str, Any]:
    """A regression with the fit's design, posterior and noise, unless other keys say otherwise."""
    spec = fit.spec
    if not isinstance(spec, DesignFit) or (
        isinstance(spec, LinearFitSpec) and spec.method == "total"
    ):
        raise Invalid("Only a linear fit, and not by method total, can carry on as a session.")
    if keys.get("kind", "regression") != "regression":
        raise Invalid(f"A fit carries on as a regression, not as {shown(keys['kind'])}.")
    if len(spec.targets) > 1 and keys.get("target") not in spec.targets:
        raise Invalid(f"A session has one target. Give target: one of {listed(spec.targets)}.")
    place = spec.targets.index(keys["target"]) if len(spec.targets) > 1 else 0
    own, design = fit.fitted[place], spec.model_dump(include=set(DesignKeys.model_fields))
    model = {"kind": "regression", "target": spec.targets[place], **design}
    model |= _time(spec.columns, own)
    linear = spec.linear(own.model)
    posterior = linear.posterior
    noise = math.sqrt(posterior.weights @ posterior.noises)
    if keys.get("measurement_cov") is None and not math.isnan(noise):
        model["measurement_std"] = noise
    if keys.get("prior") is not None:
        return model | keys
    changes = {key: value for key, value in keys.items() if key in design}
    if validated(DesignKeys, design | changes, "model").model_dump() != design:
        raise Invalid(
            f"The fit's posterior holds only for its own {listed(changes)}. Leave that out, or "
            "give a prior to take the posterior's place."
        )
    if math.isnan(noise):
        raise Invalid(
            "The fit has too few rows to tell its noise, and so has no posterior to carry on. "
            "Fit again with measurement_std."
        )
    recent = dict(zip(spec.columns, own.recent.T.tolist(), strict=True))
    earlier = {name: [None if math.isnan(v) else v for v in recent[name]] for name in spec.lags}
    return model | {"start": _start(spec, linear) | {"earlier": earlier}} | keys
