"""Every `kind` of classifier."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from estimators.arrays import Floats, Ints
from estimators.classifiers.gaussians import Lda, Mixtures, NaiveBayes, Qda
from estimators.classifiers.logistic import Logistic
from estimators.classifiers.scorers import Independent, Linear, Quadratic, Trainer
from estimators.fits.sample import Check
from service.schemas.classifiers.spec import ClassifierSpec
from service.schemas.fits.learner import Penalty
from service.schemas.models import parse_kind
from service.schemas.values import Number, Whole

_LOSS = {"sick": {"treat": 0, "wait": 9}, "well": {"treat": 1, "wait": 0}}
_KIND = "The kind of classifier."


def _example(kind: str, **keys: Any) -> ConfigDict:
    example: dict[str, Any] = {"kind": kind, "target": "state", "inputs": ["x", "z"], **keys}
    return ConfigDict(json_schema_extra={"examples": [example]})


def _factoring_seconds(rows: int, width: int) -> float:
    return 1e-9 * width * min(rows, width) * (rows + 5 * min(rows, width))


class LogisticSpec(ClassifierSpec):
    """Multinomial logistic regression: log odds that are linear in the inputs."""

    model_config = _example("logistic", loss=_LOSS)
    stored, strength_key = Linear, "penalty"

    kind: Literal["logistic"] = Field(description=_KIND)
    penalty: Penalty | None = Field(
        None,
        description="Times half the sum of the squared weights of standardised inputs, this is "
        "added to the total log loss. Left out, it is chosen on held-out rows.",
    )

    def seconds(self, rows: int) -> float:
        return 6e-3 + rows * (2e-6 + 2e-7 * self.width) + _factoring_seconds(rows, self.width)

    def trainer(self, z: Floats, labels: Ints, check: Check) -> Trainer:
        return Logistic(z, labels, check)


class _GaussianSpec(ClassifierSpec):
    strength_key = "shrinkage"

    shrinkage: Number | None = Field(
        None,
        ge=0,
        le=1e12,
        description="So many rows' worth of pull toward a covariance that the classes share, and "
        "toward uncorrelated inputs. Left out, it is 0 if the rows are enough, and else chosen on "
        "held-out rows.",
    )

    def seconds(self, rows: int) -> float:
        return 2e-3 + rows * (1e-6 + 6e-8 * self.width) + _factoring_seconds(rows, self.width)


class LdaSpec(_GaussianSpec):
    """Linear discriminant analysis: Gaussian classes with one covariance."""

    model_config = _example("lda")
    stored = Linear

    kind: Literal["lda"] = Field(description=_KIND)

    def trainer(self, z: Floats, labels: Ints, check: Check) -> Trainer:
        return Lda(z, labels, check)


class QdaSpec(_GaussianSpec):
    """Quadratic discriminant analysis: Gaussian classes, each with its own covariance."""

    model_config = _example("qda", folds="loo")
    stored = Quadratic

    kind: Literal["qda"] = Field(description=_KIND)

    def cells_by_class(self, rows: int) -> int:
        return max(super().cells_by_class(rows), 6 * min(rows, self.width) ** 2)

    def trainer(self, z: Floats, labels: Ints, check: Check) -> Trainer:
        return Qda(z, labels, check)


class NaiveBayesSpec(_GaussianSpec):
    """Gaussian inputs that are independent within each class."""

    model_config = _example("naive_bayes", calibrate=True)
    stored = Independent

    kind: Literal["naive_bayes"] = Field(description=_KIND)

    def seconds(self, rows: int) -> float:
        return 2e-3 + rows * (1e-6 + 6e-8 * self.width)

    def trainer(self, z: Floats, labels: Ints, check: Check) -> Trainer:
        return NaiveBayes(z, labels, check)


class MixtureClassifierSpec(QdaSpec):
    """Classes that are each a mixture of Gaussians."""

    model_config = _example("mixture", components=2)

    kind: Literal["mixture"] = Field(description=_KIND)  # type: ignore[assignment]
    components: Whole = Field(
        2, ge=1, le=100, description="The groups in each class, as far as its rows allow."
    )
    starts: Whole = Field(2, ge=1, le=1000, description="How many to try. The likeliest is kept.")

    def seconds(self, rows: int) -> float:
        return self.components * (super().seconds(rows) * 4 + self.starts * 0.02)

    def cells_by_class(self, rows: int) -> int:
        return self.components * super().cells_by_class(rows)

    def trainer(self, z: Floats, labels: Ints, check: Check) -> Trainer:
        return Mixtures(z, labels, check, self.components, self.starts, self.seed)


CLASSIFIER_KINDS: dict[str, type[ClassifierSpec]] = {
    "logistic": LogisticSpec,
    "lda": LdaSpec,
    "qda": QdaSpec,
    "naive_bayes": NaiveBayesSpec,
    "mixture": MixtureClassifierSpec,
}
_KEYS = {key for spec in CLASSIFIER_KINDS.values() for key in spec.model_fields}


def parse_classifier(document: Any) -> ClassifierSpec:
    return parse_kind(CLASSIFIER_KINDS, document, "classifier")


def parse_among_kinds(document: dict[str, Any]) -> ClassifierSpec:
    """Where the kind varies, each takes those of the keys that it has."""
    if spec := CLASSIFIER_KINDS.get(str(document.get("kind"))):
        foreign = _KEYS - spec.model_fields.keys()
        document = {key: value for key, value in document.items() if key not in foreign}
    return parse_classifier(document)
