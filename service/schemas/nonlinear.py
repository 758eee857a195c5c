"""Models that the user writes as formulas."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from pydantic import ConfigDict, Field

from estimators.arrays import Floats
from estimators.filters.linear_model import LinearModel
from estimators.filters.nonlinear.confined import Confined
from estimators.filters.nonlinear.equations import Equations
from estimators.filters.nonlinear.gaussian import NonlinearFilter, Sweep, following
from estimators.filters.nonlinear.stand_in import stand_in
from estimators.filters.particles.filter import ParticleFilter
from estimators.filters.particles.noises import Normal
from estimators.filters.particles.sensors import solvable
from estimators.filters.protocol import Filter
from estimators.learning.search import WINDOW
from estimators.learning.template import Noise, Template
from service.errors import Invalid, listed, shown
from service.readings import SECOND
from service.schemas import arrays
from service.schemas.equations import EquationKeys
from service.schemas.gaussian import GaussianSpec, Unit
from service.schemas.noises import RandomVariable
from service.schemas.spec import Learned, Names, Remedies, check_count, length_of
from service.schemas.values import NoiseMatrix, NoiseVector, Whole
from service.settings import Settings

NONLINEAR: dict[str, Any] = {
    "kind": "nonlinear",
    "states": ["angle", "speed"],
    "derivative": {"angle": "speed", "speed": "-g/length*sin(angle)"},
    "observation": {"offset": "length*sin(angle)"},
    "constants": {"g": 9.81, "length": 2},
    "prior": {"mean": 0, "std": 0.5},
    "process_std": [0, 0.1],
    "measurement_std": 0.05,
}
_SIMPLE: dict[str, Any] = {
    "kind": "nonlinear",
    "states": ["x"],
    "transition": {"x": "x"},
    "observation": {"y": "x"},
    "prior": {"mean": 0, "std": 1},
}
# Under so many effective particles, a sample's spread says little.
_FEW = 20
# The seconds that a pass of learning may take.
_PASS = 0.05


@lru_cache(maxsize=64)
def _equations(keys: str, unit: int, step: int) -> Equations:
    return EquationKeys.model_validate_json(keys).equations(unit, step)


_sweep = lru_cache(maxsize=64)(Sweep)


def _additive(
    kind: str,
    std: NoiseVector | None,
    cov: NoiseMatrix | None,
    names: tuple[str, ...],
    own: list[str],
) -> Floats:
    """Names whose formulas bring their `own` noise get no other, unless it is given."""
    if cov is None and (std is None or isinstance(std, dict)):
        std = dict.fromkeys(own, 0.0) | (std or {})
    return arrays.noise(kind, std, cov, names)


class Nonlinear(EquationKeys, GaussianSpec):
    """Any model, as formulas: in steps (`transition`) or in continuous time (`derivative`)."""

    model_config = ConfigDict(json_schema_extra={"examples": [NONLINEAR]})
    stays_known = True
    rehearsals = (_SIMPLE, _SIMPLE | {"method": "particle", "process_std": 1, "measurement_std": 1})

    kind: Literal["nonlinear"] = Field(description="The kind of model.")
    prior: arrays.Prior = Field(
        description="Roughly where every state starts, and how sure that is."
    )
    method: Literal["ukf", "ekf", "particle"] = Field(
        "ukf",
        description="The unscented or the extended Kalman filter; or the particle filter, for "
        "beliefs with several peaks and noise that is not normal.",
    )
    particles: Whole = Field(1000, ge=2, description="For the particle method, how many.")
    seed: Whole = Field(
        0,
        ge=0,
        lt=2**63,
        description="For the particle method. The same seed gives the same result.",
    )

    @property
    def discrete(self) -> bool:
        return self.transition is not None

    @property
    def sampled(self) -> bool:
        return self.method == "particle"

    @property
    def normal(self) -> bool:
        return not self.sampled

    @property
    def smooths(self) -> bool:
        return not self.sampled

    @property
    def window(self) -> int | None:
        passes = 1 + self.units()[0].unknowns
        return int(min(max(_PASS / passes / self._formulas().row_cost, 512), WINDOW))

    def _parsed(self) -> Equations:
        keys = self.model_dump_json(include=set(EquationKeys.model_fields))
        return _equations(keys, self.unit_length, length_of(self.step) or SECOND)

    def _formulas(self) -> Sweep:
        return _sweep(self._parsed(), self.method == "ukf")

    def meaning(self) -> dict[str, Any]:
        return super().meaning() | {"channels": self.sensed()}

    def names(self) -> Names:
        extras = ("effective_particles",) * self.sampled
        return Names(
            tuple(self.states),
            self.sensed(),
            tuple(self.inputs),
            extras,
            intervals=self.sampled or bool(np.isfinite(self._parsed().bounds).any()),
        )

    def check(self, settings: Settings) -> None:
        for what in ("states", "inputs", "noises", "tables"):
            check_count(len(getattr(self, what)), what, settings)
        check_count(len(self.sensed()), "channels", settings)
        for place, text in self.texts():
            if len(text) > settings.max_formula_characters:
                raise Invalid(
                    f"The formula {place} has {len(text):,} characters, "
                    f"{settings.beyond('max_formula_characters')}."
                )
        if self.sampled:
            self._check_particles(settings)
        else:
            self._check_gaussian()
        super().check(settings)

    def _check_gaussian(self) -> None:
        keys = ["log_likelihood"] * bool(self.log_likelihood)
        keys += [f"noises.{name}" for name, noise in self.noises.items() if noise.kind != "normal"]
        if keys:
            raise Invalid(f'{listed(keys)} needs "method":"particle".')
        equations = self._parsed()
        for name in equations.noises_in(equations.observation.values()):
            if np.isnan(self._stds()[equations.noises.index(name)]):
                raise Invalid(
                    f"The noise {shown(name)} is in a channel's formula, where it cannot be "
                    f"learned. Give its std."
                )

    def _check_particles(self, settings: Settings) -> None:
        if self.particles > settings.max_particles:
            raise Invalid(
                f"The model has {self.particles:,} particles, {settings.beyond('max_particles')}."
            )
        if (
            cells := 8 * self.particles * (len(self.states) + len(self.sensed()))
        ) > settings.max_cells:
            raise Invalid(
                f"The particles would take {cells:,} cells, {settings.beyond('max_cells')}. Use "
                "fewer."
            )
        if self.outliers == "reject":
            raise Invalid(
                "The particle method rejects nothing. For wild readings, add a noise such as "
                '{"kind":"student_t","scale":1,"df":3} to the channel\'s formula.'
            )
        equations, (unit,) = self._parsed(), self.units()
        sources = (*unit.sources, *unit.channels)
        variances = np.append(unit.given.process, unit.given.sensors).tolist()
        if missing := [
            name for name, variance in zip(sources, variances, strict=True) if variance != variance
        ]:
            raise Invalid(
                f"The particle method needs the noise of {listed(missing)}. Give process_std and "
                'measurement_std. To find them, run the model with "method":"ukf" and paste in '
                "what it has learned."
            )
        for name, variance in zip(unit.channels, unit.given.sensors.tolist(), strict=True):
            if variance == 0 and name not in self.log_likelihood and not solvable(equations, name):
                raise Invalid(
                    f"No particle could match a reading of {shown(name)}. Give it a "
                    "measurement_std over zero, a log_likelihood, or a noise of its own that is "
                    "only scaled and added."
                )

    def _stds(self) -> Floats:
        """Of each noise. NaN is to be learned, and a law that is not normal counts as one."""
        laws = [noise.law() for noise in self.noises.values()]
        return np.array([law.std if isinstance(law, Normal) else 1.0 for law in laws], np.float64)

    def sensor_noise(self) -> tuple[Floats, Floats]:
        equations = self._parsed()
        noisy = [name for name, f in equations.observation.items() if equations.noises_in([f])]
        cov = _additive(
            "measurement",
            self.measurement_std,
            self.measurement_cov,
            equations.channels,
            [*noisy, *self.log_likelihood],
        )
        return cov, super().sensor_noise()[1]

    def units(self) -> list[Unit]:
        equations, (sensors, resolution) = self._parsed(), self.sensor_noise()
        states, inner = equations.states, len(equations.noises)
        noisy = [
            name
            for name, f in zip(states, equations.dynamics, strict=True)
            if equations.noises_in([f])
        ]
        process = _additive("process", self.process_std, self.process_cov, states, noisy)
        mean, cov = arrays.prior(self.prior, states)
        if missing := [name for name, value in zip(states, mean, strict=True) if np.isnan(value)]:
            raise Invalid(
                f"Formulas need a place to start. Give prior a mean and a spread for "
                f"{listed(missing)}."
            )
        sources = () if isinstance(self.process_cov, list) else states
        model, effects = stand_in(
            equations, np.zeros_like(process) if sources else process, sensors, mean, cov
        )
        directions = np.vstack((np.eye(len(sources), len(states)), effects))
        template = Template(
            model,
            directions,
            np.arange(len(directions)),
            np.zeros_like(directions),
            formulas=None if self.sampled else self._formulas(),
            inner=inner,
        )
        variances = np.append(process.diagonal()[: len(sources)], self._stds() ** 2)
        return [
            Unit(
                (*sources, *equations.noises),
                equations.channels,
                lambda _: template,
                Noise(variances, sensors.diagonal(), resolution),
            )
        ]

    def unheld(self) -> Filter:
        equations, model = self._parsed(), self.ruled(self.units()[0].model())
        if self.sampled:
            return self._particles(equations, model)
        unheard = np.isnan(model.measurement_cov.diagonal())
        heard = [
            equations.observation[name]
            for name, off in zip(equations.channels, unheard, strict=True)
            if not off
        ]
        blind = model.waiting is not None and (model.waiting & equations.upstream(heard)).any()
        if blind or not heard:
            return following(equations, model)
        return NonlinearFilter(self._formulas(), model, np.nan_to_num(self._stds()))

    def core(self) -> Filter:
        if self.sampled or not (self.angles or self.bounds):
            return super().core()
        return Confined(super().core(), self._parsed().bounds, self._parsed().turning)

    def wrapping(self) -> frozenset[str]:
        turning = zip(self.sensed(), self._parsed().turning_channels, strict=True)
        return frozenset(self.angles).union(name for name, turns in turning if turns)

    def _particles(self, equations: Equations, model: LinearModel) -> Filter:
        cov = model.measurement_cov.copy()
        for j, name in enumerate(equations.channels):
            formula = equations.observation.get(name)
            if name in equations.likelihoods and not (
                cov[j, j] or (formula and equations.noises_in([formula]))
            ):
                # Nothing says how widely these readings scatter.
                cov[j, j] = np.nan
        laws = [noise.law() for noise in self.noises.values()]
        return ParticleFilter(
            equations, laws, replace(model, measurement_cov=cov), self.particles, self.seed
        )

    def document(self, units: list[Unit], noises: list[Noise]) -> Learned:
        (unit,), (noise,) = units, noises
        own = len(unit.sources) - len(self.noises)
        additive = unit._replace(
            sources=unit.sources[:own], given=unit.given._replace(process=unit.given.process[:own])
        )
        learned = super().document([additive], [noise._replace(process=noise.process[:own])])
        if np.isnan(self._stds()).any():
            stds = np.sqrt(noise.process[own:]).tolist()
            learned["noises"] = {
                name: {"std": std if std == std else "learn"}
                for name, std in zip(self.noises, stds, strict=True)
            }
        return learned

    def knowing(self, learned: Learned | None) -> Nonlinear:
        noises = {
            name: RandomVariable(**keys) for name, keys in (learned or {}).get("noises", {}).items()
        }
        return self.model_copy(update={**(learned or {}), "noises": self.noises | noises})

    def peers(self, channel: str) -> list[str]:
        text = self.observation.get(channel)
        return [name for name, own in self.observation.items() if own == text and name != channel]

    def unobservable(self) -> list[str]:
        equations = self._parsed()
        seen = equations.upstream(
            [*equations.observation.values(), *equations.likelihoods.values()]
        )
        return [name for name, bears in zip(self.states, seen, strict=True) if not bears]

    def remedies(self) -> Remedies:
        usual = super().remedies()
        check = "Check the formulas and their constants. A constant that is unsure can be a state."
        return Remedies(
            spread="Adjust the noise." if self.sampled else usual.spread,
            bias=f"{check} So can a sensor's offset.",
            pattern=check,
            silence=usual.silence,
            jumps="If their cause is known, make it an input.",
            spikes="Give the channel a Student-t noise." if self.sampled else usual.spikes,
        )

    def findings(self, extra: Floats) -> list[str]:
        if not (self.sampled and len(extra)) or extra.min() >= min(_FEW, self.particles / 4):
            return []
        rows = np.count_nonzero(extra < min(_FEW, self.particles / 4))
        return [
            f"The sample has degenerated: in {rows:,} of the newest {len(extra):,} rows its "
            f"{self.particles:,} particles were worth as few as {extra.min():.1f}, so the estimate "
            "may be off, and its error bars too narrow. Use more particles, a closer prior or more "
            'process noise; or, if the belief has one peak, "method":"ukf".'
        ]
