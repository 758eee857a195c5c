"""The limits on one computation."""

import time

from service.errors import Invalid
from service.settings import Settings


class Overdue(Invalid):
    """The time for a computation is up."""


class Budget:
    def __init__(
        self,
        settings: Settings,
        seconds: float | None = None,
        advice: str = "Use fewer rows at a time, or shorter gaps between them.",
    ) -> None:
        self.settings, self._advice = settings, advice
        self._deadline = time.monotonic() + (seconds or settings.max_seconds)

    @property
    def left(self) -> float:
        return self._deadline - time.monotonic()

    def advise(self, advice: str) -> None:
        """For the work from here on."""
        self._advice = advice

    def overdue(self) -> Overdue:
        return Overdue(
            f"The computation's seconds would be {self.settings.beyond('max_seconds')}. "
            f"Nothing was changed. {self._advice}"
        )

    def afford(self, seconds: float = 0) -> None:
        """Refuse if the time is up, or would be after work known to take this long."""
        if seconds > self.left:
            raise self.overdue()

    def generate(self, rows: int) -> None:
        if rows > self.settings.max_generated_rows:
            raise Invalid(
                f"That would generate {rows:,} rows, {self.settings.beyond('max_generated_rows')}. "
                "Ask for fewer, or for a coarser grid."
            )

    def hold(self, cells: int) -> None:
        if cells > self.settings.max_cells:
            raise Invalid(
                f"That would take {cells:,} cells, {self.settings.beyond('max_cells')}. "
                "Ask for fewer rows at a time."
            )
