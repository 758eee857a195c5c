"""What the spec of a family that takes one row at a time need not say."""

from abc import abstractmethod

from pydantic import Field

from estimators.filters.protocol import Filter
from estimators.filters.stepwise import Rule, Stepwise
from service.schemas.spec import Names, Spec
from service.schemas.values import Columns


class StepwiseSpec(Spec):
    channels: Columns = Field(description="The columns of readings.")

    @abstractmethod
    def rule(self) -> Rule: ...

    def states(self) -> list[str]:
        return self.channels

    @property
    def smooths(self) -> bool:
        return False

    def names(self) -> Names:
        channels = tuple(self.channels)
        return Names(tuple(self.states()), channels, without_std=frozenset(channels))

    def core(self) -> Filter:
        return Stepwise(self.rule(), self.names().states, self.unit_length, self.outlier_z)
