"""The keys of every Gaussian model, and its noise: given, or learned name by name."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Literal, NamedTuple, cast

import numpy as np
from pydantic import Field

from estimators.arrays import Floats
from estimators.filters.adapter import within
from estimators.filters.hold import Holding, with_silences
from estimators.filters.linear import LinearFilter
from estimators.filters.linear_model import LinearModel
from estimators.filters.protocol import Block, Filter
from estimators.learning import search
from estimators.learning.template import Noise, Template
from service.errors import Invalid
from service.readings import SECOND
from service.schemas import arrays
from service.schemas.spec import Learned, Lesson, Remedies, Spec, length_of
from service.schemas.values import Duration, NoiseMatrix, NoiseVector, Vector
from service.settings import Settings

Outliers = Literal["keep", "reject"]
OUTLIERS = "`reject` holds back a flagged reading, and follows the third in a row. `keep` uses it."
REMEDIES = Remedies(
    spread="Leave measurement_std and process_std out of the model, and they will be learned.",
    bias="If the quantity is on the move, use kind trend, or add acceleration. If other sensors "
    "measure it, calibrate this one.",
    pattern="If it cycles, add seasons; if it has momentum, use kind trend.",
    jumps='If they come at fixed times, add seasons; or give "outliers":"keep" to count them as '
    "wander.",
    spikes='To keep them out of the estimate, give "outliers":"reject".',
    silence="If it reports only on change, give the model a hold.",
    horizon="If the signal cycles, add seasons with its period.",
)


class Unit(NamedTuple):
    """A part of a model that learns on its own."""

    sources: tuple[str, ...]  # of process noise. Damping goes by the first
    channels: tuple[str, ...]
    template: Callable[[float], Template]
    given: Noise
    order: int = 0

    @property
    def unknowns(self) -> int:
        return int(np.isnan(self.given.process).sum() + np.isnan(self.given.sensors).sum())

    def model(self) -> LinearModel:
        """As far as it is known."""
        given, damping = self.given, self.given.damping
        noise = given._replace(resolution=np.fmax(given.resolution, 0))
        return self.template(0.0 if math.isnan(damping) else damping).filled(noise)


class GaussianSpec(Spec):
    process_std: NoiseVector | None = Field(
        None,
        description="How far the state wanders in one step, or in one `time_unit`. By state; for "
        "presets, by quantity. What is left out is learned.",
    )
    process_cov: NoiseMatrix | None = Field(None, description="The same as a covariance matrix.")
    measurement_std: NoiseVector | None = Field(
        None, description="The sensor's noise, by channel. What is left out is learned."
    )
    measurement_cov: NoiseMatrix | None = Field(
        None, description="The same as a covariance matrix."
    )
    prior: arrays.Prior | None = Field(None, description="Left out, the data alone decides.")
    outliers: Outliers = Field("keep", description=OUTLIERS)
    hold: Duration | None = Field(
        None, description="For sensors that report on change: how long a reading stands."
    )
    resolution: Vector | None = Field(
        None,
        description="The sensor's smallest step, by channel. Left out, learned with its noise.",
    )

    @property
    def normal(self) -> bool:
        return True

    @property
    def quiet_for(self) -> int:
        return length_of(self.hold)

    def meaning(self) -> dict[str, Any]:
        return super().meaning() | {"hold": self.quiet_for}

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if (most := max(unit.unknowns for unit in self.units())) > settings.max_learned:
            raise Invalid(
                f"The model leaves {most} noises to be learned together, "
                f"{settings.beyond('max_learned')}. Give process_std or measurement_std."
            )
        if self.hold is not None and self.discrete and self.step is None:
            raise Invalid("hold is a duration, so a model with a transition also needs a step.")

    @abstractmethod
    def units(self) -> list[Unit]: ...

    @abstractmethod
    def unheld(self) -> Filter:
        """The filter, before `hold` and `range`."""

    def records(self, block: Block, unit: Unit) -> Block:
        """What a unit's template reads of a block."""
        channels = self.names().channels
        if unit.channels == channels:
            return block
        own = [channels.index(name) for name in unit.channels]
        values, stds = block.values.take(own, 1), block.stds.take(own, 1)
        rows = np.flatnonzero((values == values).any(axis=1))
        stds = stds[rows] if len(stds) else stds
        return Block(block.times[rows], values[rows], stds, block.inputs[rows], block.step)

    def sensor_noise(self) -> tuple[Floats, Floats]:
        """The sensors' covariance and their resolution, with NaN for what is not given."""
        channels = self.names().channels
        cov = arrays.noise("measurement", self.measurement_std, self.measurement_cov, channels)
        return cov, arrays.sizes(
            "resolution", {} if self.resolution is None else self.resolution, channels
        )

    def ruled(self, model: LinearModel) -> LinearModel:
        """With what the keys say of outliers and held readings."""
        blur = model.blur
        if self.hold is not None and blur is not None:
            # Repeats of one reading share its error, so they must not average it away.
            blur = np.fmax(blur, model.measurement_cov.diagonal())
        rejects = self.outliers == "reject"
        return replace(model, blur=blur, watched=True, outlier_z=self.outlier_z, rejects=rejects)

    def linear_filter(self, model: LinearModel) -> Filter:
        return LinearFilter(self.ruled(model))

    def core(self) -> Filter:
        if self.hold is None:
            return self.unheld()
        return Holding(self.unheld(), self.names().channels, self.quiet_for)

    def wrapping(self) -> frozenset[str]:
        """The states and channels that are angles."""
        return frozenset()

    def remedies(self) -> Remedies:
        rejects = self.outliers == "reject"
        return REMEDIES._replace(spikes="The estimate leaves them out.") if rejects else REMEDIES

    def learners(self) -> frozenset[str]:
        return frozenset(name for unit in self.units() if unit.unknowns for name in unit.channels)

    def learn(self, lesson: Lesson) -> tuple[Learned, frozenset[str]]:
        block, units, taught = lesson.block, self.units(), set()
        if (limits := self.limits()) is not None:
            block = within(block, limits)[0]
        if self.hold is not None:
            block = with_silences(block, self.quiet_for)
        noises = [unit.given for unit in units]
        if lesson.previous:
            known = cast(GaussianSpec, self.knowing(lesson.previous))
            noises = [unit.given for unit in known.units()]
        for place, unit in enumerate(units):
            asked = lesson.channels.intersection(unit.channels)
            if unit.unknowns and asked:
                subject = search.Subject(
                    unit.template,
                    unit.given,
                    unit.order,
                    self.outliers == "keep",
                    lesson.live,
                    lesson.saved,
                )
                rival = noises[place] if asked <= lesson.contested else None
                if found := search.learn(subject, self.records(block, unit), rival, lesson.check):
                    noises[place] = found.or_else(noises[place])
                    heard = zip(unit.channels, found.sensors.tolist(), strict=True)
                    taught |= {name for name, variance in heard if not math.isnan(variance)}
        return self.document(units, noises) if taught else lesson.previous, frozenset(taught)

    def document(self, units: list[Unit], noises: list[Noise]) -> Learned:
        """Each key in which something is learned. It has the given names too, to paste whole."""
        learned: Learned = {}
        keys = set()

        def add(key: str, names: Iterable[str], given: Floats, found: Floats) -> None:
            for name, was, now in zip(names, given.tolist(), found.tolist(), strict=True):
                if not math.isnan(now) and (now or key.endswith("_std") or was == 0):
                    learned.setdefault(key, {})[name] = now
                    keys.update([key] * math.isnan(was))

        for unit, noise in zip(units, noises, strict=True):
            given = unit.given
            add("measurement_std", unit.channels, given.sensors, np.sqrt(noise.sensors))
            add("process_std", unit.sources, given.process, np.sqrt(noise.process))
            add("resolution", unit.channels, given.resolution, noise.resolution)
            if noise.damping > 0:
                seconds = np.array([self.unit_length / SECOND / noise.damping])
                add("damping", unit.sources[:1], np.array([given.damping]), seconds.clip(1e-9, 9e9))
        return {key: values for key, values in learned.items() if key in keys}
