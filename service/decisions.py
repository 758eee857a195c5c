"""Deciding on probabilities that the client already has."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from estimators.arrays import Floats
from estimators.decisions.risk import rebalanced
from service.errors import Invalid, listed
from service.schemas.decisions import CLASSES, LossKeys, Names, Shares, checked, names_of, shares
from service.schemas.queries import CellsQuery
from service.sessions.budget import Budget
from service.tables.headings import Headings
from service.tables.labels import label_key
from service.tables.names import folded
from service.tables.numbers import read_table
from service.tables.results import Results
from service.tables.table import Table


class DecideSpec(LossKeys):
    """Probabilities, and what each action costs. Give `probabilities`, `combine` or `data`."""

    probabilities: Shares | None = Field(None, description="Of one case, by class.")
    combine: Annotated[list[Shares], Field(min_length=1)] | None = Field(
        None,
        description="The probabilities that several models give one case, each from evidence of "
        "its own. Needs `trained_priors`.",
    )
    classes: Names | None = Field(None, description=CLASSES)
    trained_priors: Shares | None = Field(
        None, description="The share of each class in the data behind the probabilities."
    )
    priors: Shares | None = Field(
        None, description="The share of each class where the decision is made, if that differs."
    )

    def _named(self, first: object = None) -> tuple[str, ...] | None:
        """The classes, by the first key that names them."""
        if self.classes is not None:
            return names_of("classes", self.classes)
        if (
            isinstance(first, dict)
            and isinstance(self.loss, dict)
            and first.keys() < self.loss.keys()
        ):
            first = None
        for given in (first, self.loss, self.trained_priors, self.priors):
            if isinstance(given, dict):
                return names_of("The list of classes", given)
        return None

    def _corrected(self, classes: tuple[str, ...], models: list[Floats]) -> Floats:
        if self.trained_priors is None:
            if self.combine is not None or self.priors is not None:
                raise Invalid(
                    f"{'combine' if self.combine else 'priors'} needs trained_priors: the share of "
                    "each class in the data behind the probabilities, which has to be divided out."
                )
            return models[0]
        priors = trained = shares("trained_priors", self.trained_priors, classes, self.classes)
        if unseen := [name for name, own in zip(classes, trained, strict=True) if own == 0]:
            raise Invalid(
                f"trained_priors is 0 for {listed(unseen)}, but a model says nothing of a class "
                "that it never saw. Give its true share, or take it out."
            )
        if self.priors is not None:
            priors = shares("priors", self.priors, classes, self.classes)
        with np.errstate(divide="ignore"):
            found = rebalanced(np.log(models).sum(axis=0), trained, priors, len(models))
        if (ruled_out := np.isnan(found[:, 0]) & ~np.isnan(models[0].sum(axis=1))).any():
            where = f"In row {ruled_out.argmax() + 1:,}, every" if len(found) > 1 else "Every"
            raise Invalid(
                f"{where} class has a probability of 0 in priors or in one of the models, so none "
                "is left. Give small probabilities in place of rounded zeros."
            )
        return found

    def decision(self) -> dict[str, Any]:
        if (self.probabilities is None) == (self.combine is None):
            raise _one_source()
        given = {f"combine[{place}]": own for place, own in enumerate(self.combine or ())}
        given = given or {"probabilities": self.probabilities or {}}
        if (classes := self._named(next(iter(given.values())))) is None:
            raise Invalid("Give classes to say which probability is which, or write them by name.")
        models = [shares(key, own, classes, self.classes)[None] for key, own in given.items()]
        return self.policy(classes, self.classes).decision(self._corrected(classes, models)[0])

    def decisions(self, table: Table, query: CellsQuery, budget: Budget) -> Results:
        """A class's column has its name, or `p_` and its name as in this service's own tables."""
        if self.probabilities is not None or self.combine is not None:
            raise _one_source()
        headings = list(Headings(table, query.rename).unused)
        marked = [heading.strip()[2:] for heading in headings if folded(heading).startswith("p_")]
        plain = [heading.strip() for heading in headings]
        classes = self._named() or names_of("The table's heading", marked or plain)
        keys = set(map(label_key, classes))
        if prefixed := not keys.isdisjoint(map(label_key, marked)):
            if extra := [name for name in marked if label_key(name) not in keys]:
                raise Invalid(
                    f"The table has probabilities for {listed(extra)}, but the classes are "
                    f"{listed(classes)}. Give a loss for every class, or rename the column."
                )
            plain = marked
        # A number is one class however it is spelled. Other headings are matched as ever.
        numbered: dict[object, str] = {
            label_key(n): n for n in plain if isinstance(label_key(n), float)
        }
        spelled = (
            name if name in plain else numbered.get(label_key(name), name) for name in classes
        )
        columns = ["p_" * prefixed + name for name in spelled]
        policy = self.policy(classes, self.classes)
        budget.hold(table.rows * (len(classes) + len(policy.choices)))
        numbers = read_table(table, columns, (), query, " Each class needs its probabilities.")
        given = checked(numbers.values, classes, "row {row}")
        found = self._corrected(classes, [given])
        complete = ~np.isnan(found.sum(axis=1))
        return Results(policy.table(found[complete]), complete, numbers.remarks)


def _one_source() -> Invalid:
    return Invalid(
        "Give one of probabilities (an object by class), data (a table with a column for each "
        "class) and combine (a list of several models' probabilities)."
    )
