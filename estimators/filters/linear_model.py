"""A linear Gaussian model, as matrices."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from estimators.arrays import Flags, Floats, Ints

# Starts the label of a state that only follows its readings. No name starts with a space.
FOLLOWING = " latest "


class Labels(NamedTuple):
    """Names that say what each number means, whatever model it is in. Empty text means nothing."""

    states: tuple[str, ...] = ()
    channels: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class LinearModel:
    """x' = A·x + B·u + w, or dx/dt = A·x + B·u + w per `time_unit`; y = H·x + v."""

    dynamics: Floats
    control: Floats
    observation: Floats
    process_cov: Floats
    measurement_cov: Floats  # NaN on the diagonal for a sensor whose noise is not known yet
    prior_mean: Floats  # NaN for a state of which nothing is known
    prior_cov: Floats
    time_unit: int | None = None  # nanoseconds; None for a discrete model
    outlier_z: float = 5.0
    rejects: bool = False
    watched: bool = False  # keep count of the readings, as rejecting does anyway
    by_row: bool = False  # each row brings its own H; H itself is all ones, and A moves nothing
    share: float = 1.0  # of a degree of freedom in each reading
    blur: Floats | None = None  # by channel, the variance that averaging does not remove
    shown: Ints | None = None  # the states that are reported, if not all
    release: Ints | None = None  # by state, as in the kernel's traits
    waiting: Flags | None = None  # the states whose noise is not known yet
    fastest: float | None = None  # a bound on the eigenvalues of |A|, if its norm is far larger
    unscored: int = 0  # the first times, whose readings a wide prior takes up
    curved: Flags | None = None  # the channels whose row of H only stands in for a formula
    labels: Labels = Labels()  # noqa: RUF009

    @property
    def pace(self) -> float:
        """The fastest that a state turns or decays, in radians a nanosecond."""
        if self.time_unit is None:
            return 0.0
        return float(abs(np.linalg.eigvals(self.dynamics)).max() / self.time_unit)

    @property
    def direct(self) -> Flags:
        """By channel and state, where a sensor reads that state and no other."""
        seen = self.observation != 0
        found: Flags = seen & (seen.sum(axis=1, keepdims=True) == 1) & (not self.by_row)
        return found if self.curved is None else found & ~self.curved[:, None]


def following(model: LinearModel, waiting: Flags) -> tuple[LinearModel, Flags, Flags]:
    """A model in which waiting states take each direct reading as it is, or else stand idle.

    Also gives the idle states, and the channels that read waiting ones.
    """
    channels = np.count_nonzero(model.observation[:, waiting], axis=1) > 0
    direct = model.direct & waiting
    followed = np.count_nonzero(direct, axis=0) > 0
    idle, kept, known = waiting & ~followed, ~(waiting[:, None] | waiting), ~channels
    names = zip(model.labels.states, followed, idle, strict=False)
    states = tuple("" if off else FOLLOWING + name if on else name for name, on, off in names)
    # A row's own H replaces this one, which must keep the states in one part.
    observation = np.where(known[:, None] | direct | model.by_row, model.observation, 0.0)
    changed = replace(
        model,
        dynamics=model.dynamics * kept + np.diag(waiting * float(model.time_unit is None)),
        control=model.control * ~waiting[:, None],
        observation=observation,
        process_cov=np.where(kept, model.process_cov, np.diag(followed * 1e100)),
        measurement_cov=np.where(known[:, None] & known, model.measurement_cov, np.diag(channels)),
        prior_mean=np.where(followed, np.nan, np.where(idle, 0.0, model.prior_mean)),
        prior_cov=np.where(kept, model.prior_cov, np.diag(idle)),
        labels=model.labels._replace(states=states),
    )
    return changed, idle, channels
