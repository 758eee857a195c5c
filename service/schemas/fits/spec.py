"""What fitting, selection and prediction need from a fit of any kind."""

from abc import abstractmethod
from collections.abc import Collection, Hashable, Sequence
from typing import Annotated, Any, ClassVar, Self

from numpy.typing import NDArray
from pydantic import Field

from estimators.arrays import Floats
from estimators.fits.curve import Curve
from estimators.fits.folds import HELD_OUT_FOLDS
from estimators.fits.posterior.draws import Draws
from estimators.fits.sample import Check, Sample
from service.errors import Invalid, shown
from service.schemas import arrays
from service.schemas.values import Column, Columns, Strict, Vector, check_distinct, must_be
from service.settings import Settings

# Keys of an answer. Arrays may stand in it, and NaN and infinity become null.
Report = dict[str, Any]
Target = Annotated[Column | Columns, must_be("the name of a column, or a list of them")]
TARGET = "The column to explain. With a list, each is fitted on its own."


class FitSpec(Strict):
    """A *model* is what `fit` returns: an instance of `stored`. With several targets, each has one.

    Its fields are arrays, numbers, text, or NamedTuples of those. Stores keep them by name, so
    a field that is renamed or changes its meaning needs a migration.
    """

    stored: ClassVar[type[Any]]
    if_missing: ClassVar[str] = ""  # more advice, for a column that the table lacks
    labelled: ClassVar[bool] = False  # whether a sample's `y` stands for labels
    # Fits of y that are run at start, and between them call every kernel that the kind adds.
    rehearsals: ClassVar[tuple[dict[str, Any], ...]] = ()

    kind: str

    @property
    def targets(self) -> tuple[str, ...]:
        target: str | list[str] | None = getattr(self, "target", None)
        return (target,) if isinstance(target, str) else tuple(target or ())

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """Those that `features` reads."""

    @property
    def depth(self) -> int:
        """How many earlier rows a row's features look back on."""
        return 0

    @property
    def has_variance(self) -> bool:
        """Whether `curve` gives errors. If not, they are taken from held-out residuals."""
        return True

    def check(self, settings: Settings) -> None:
        """Refuse a new spec that contradicts itself or is past a limit, before any data is read."""
        check_distinct(self.columns, "Give each input once.")
        check_distinct(self.targets, "Give each target once.")
        for target in set(self.targets).intersection(self.columns) if not self.depth else ():
            raise Invalid(f"The target {shown(target)} cannot explain itself. Take it out.")

    def varying(self, keys: Collection[str]) -> Self:
        """As one of the candidates among which these keys vary."""
        return self

    def retuned(self, changes: dict[str, Any]) -> Self | None:
        """A checked copy with other values, if the kind can make one sooner than by parsing."""
        return None

    def features(self, values: Floats) -> Floats:
        """A sample's `x`, from the whole table's `columns`. A row with NaN in it is incomplete."""
        return values

    @abstractmethod
    def seconds(self, rows: int) -> float:
        """Roughly how long one `fit` takes. Err high if it cannot call `check` as it goes."""

    def refits(self, rows: int) -> int:
        """How many more fits the answer's held-out figures take."""
        return 0 if self.has_variance else HELD_OUT_FOLDS

    def cells(self, rows: int) -> int:
        """The numbers in the largest array that `fit` holds."""
        return rows * len(self.columns)

    @abstractmethod
    def fit(self, sample: Sample, check: Check) -> Any:
        """Any scaling is learned here, from this sample alone. Raises `Unfittable`."""

    @abstractmethod
    def report(self, model: Any, sample: Sample) -> Report:
        """The kind's own keys of the answer, with `findings` if it has any."""

    def criteria(self, model: Any, sample: Sample) -> dict[str, float]:
        """Whichever the kind has of `log_likelihood`, `aic`, `bic` and `evidence`."""
        return {}

    def settled(self, model: Any) -> Self:
        """For the refits that give held-out errors: with any slow choice made as in the model."""
        return self

    def curve(self, model: Any, x: Floats) -> Curve:
        """With a target: what it is expected to be at complete rows, at most 4,096 at a time."""
        raise NotImplementedError

    def table(self, model: Any, x: Floats) -> dict[str, NDArray[Any]]:
        """With no target: the columns that `predict` gives for such rows."""
        raise Invalid(f"A fit of kind {self.kind} has nothing to predict.")

    def drawn(self, model: Any) -> tuple[tuple[str, ...], Draws]:
        """The parameters' names, and draws from their posterior."""
        raise Invalid(
            "Only a posterior has draws. Fit by method bayes or hierarchical, or a formula by mcmc."
        )

    def losses(self, model: Any, sample: Sample) -> Floats:
        """By held-out row: its squared error, or with no target, minus its log density."""
        if not self.targets:
            raise Invalid("This fit has nothing to score held-out rows by. Leave out select.")
        misses = sample.y - self.curve(model, sample.x).mean
        return sample.weighed(misses) ** 2

    @property
    def shortcut(self) -> Hashable | None:
        """If `left_out` applies, what the specs have in common that it can score together."""
        return None

    def left_out(self, rivals: Sequence[Any], sample: Sample, check: Check) -> Floats:
        """For each spec of this one's `shortcut`, its mean leave-one-out loss, without refits."""
        raise NotImplementedError


class Weighing(FitSpec):
    """A fit that takes known errors: a key for all rows, or a column `<target>_std`."""

    measurement_std: Vector | None = Field(
        None,
        description="The known error of a reading, by target. Left out, it is estimated from "
        "the residuals.",
    )

    def errors(self) -> Floats:
        """By target, with NaN where it is not known."""
        given = {} if self.measurement_std is None else self.measurement_std
        return arrays.sizes("measurement_std", given, self.targets)

    def check(self, settings: Settings) -> None:
        super().check(settings)
        self.errors()
