"""What classifiers of every kind share, and what may be said when classifying."""

from abc import abstractmethod
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, StrictBool

from estimators.arrays import Floats, Ints
from estimators.classifiers.assessment import surprises
from estimators.classifiers.scorers import Trainer
from estimators.classifiers.training import Classifier, Recipe, train
from estimators.fits.sample import Check, Sample
from service.errors import Invalid
from service.schemas.decisions import CLASSES, LossKeys, Names, Shares
from service.schemas.fits.spec import FitSpec, Report
from service.schemas.labels import choice
from service.schemas.values import Column, Columns, Whole, must_be
from service.settings import Settings
from service.tables.labels import Choice

Folds = Annotated[
    Annotated[Whole, Field(ge=2, le=10**9)] | Literal["loo"],
    must_be('a whole number from 2 up, or "loo" to leave out each row in turn'),
]


class RuleKeys(LossKeys):
    classes: Names | None = Field(None, description=CLASSES)


class ClassifySpec(RuleKeys):
    """How to decide on these rows. Left out, the loss is the one stored with the classifier."""

    priors: Shares | None = Field(
        None, description="The share of each class here, if it differs from the fitted rows'."
    )


class ClassifierSpec(RuleKeys, FitSpec):
    """The model is a `Classifier`, and `stored` is the type of its scorer."""

    labelled = True
    strength_key: ClassVar[str]  # the kind's name for how much it is regularised

    target: Column = Field(description="The column of labels: text, numbers, or true and false.")
    inputs: Columns = Field(
        description="The columns to learn from. Left out of a request, all others, but for "
        "identifiers, times, free text and columns that are mostly empty."
    )
    categories: dict[Column, Names] = Field(
        {},
        description="The labels of each input that holds labels, not amounts. Those of a column "
        "of text are found in the data.",
    )
    calibrate: Annotated[StrictBool | Literal["auto"], must_be('true, false or "auto"')] = Field(
        "auto", description="`auto` calibrates if that lowers the log loss of held-out rows."
    )
    strays: Literal["drop", "keep"] = Field(
        "drop", description="For rows with a lone value far from all the others, such as -9999."
    )
    folds: Folds = Field(5, description="For the answer's figures. `loo` leaves out each row.")
    split: Literal["shuffled", "blocks"] = Field(
        "shuffled", description="`blocks` holds out runs of neighbouring rows, for a time series."
    )
    seed: Whole = Field(0, ge=0, lt=2**32, description="For whatever is drawn at random.")

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.inputs)

    @property
    def choices(self) -> list[Choice]:
        return [choice(name, own) for name, own in self.categories.items() if name in self.inputs]

    @property
    def width(self) -> int:
        """How many features there are."""
        return sum(len(self.categories.get(name, "x")) for name in self.inputs)

    @property
    def terms(self) -> list[str]:
        """The features' names."""
        labels = {own.column: [f"{own.column}={k}" for k in own.labels] for own in self.choices}
        return [term for name in self.inputs for term in labels.get(name, [name])]

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if self.width > settings.max_terms:
            raise Invalid(
                f"With a term for each label, the inputs make {self.width:,} terms, "
                f"{settings.beyond('max_terms')}. Give fewer inputs."
            )

    def features(self, values: Floats) -> Floats:
        """An input of labels becomes a column of ones and zeros for each."""
        if not self.categories:
            return values
        rows = []
        for name, column in zip(self.inputs, values.T, strict=True):
            if labels := self.categories.get(name):
                rows += [
                    np.where(column == column, column == k, np.nan) for k in range(len(labels))
                ]
            else:
                rows.append(column)
        return np.array(rows).T

    def refits(self, rows: int) -> int:
        return rows if self.folds == "loo" else min(self.folds, rows)

    def cells(self, rows: int) -> int:
        return rows * self.width

    def cells_by_class(self, rows: int) -> int:
        """The numbers that each class adds to the largest array that `fit` holds."""
        return 2 * max(rows, self.width)

    @abstractmethod
    def trainer(self, z: Floats, labels: Ints, check: Check) -> Trainer: ...

    def fit(self, sample: Sample, check: Check) -> Classifier:
        calibrate = None if self.calibrate == "auto" else self.calibrate
        strength = getattr(self, self.strength_key)
        return train(
            sample, Recipe(self.trainer, strength, calibrate, self.split, self.seed), check
        )

    def losses(self, model: Classifier, sample: Sample) -> Floats:
        labels = np.union1d(model.seen, sample.y.astype(np.int64))
        return surprises(model.among(labels, sample.x), np.searchsorted(labels, sample.y))

    def report(self, model: Classifier, sample: Sample) -> Report:
        return {self.strength_key: model.strength}
