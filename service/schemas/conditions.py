"""A decision on a session's state: classes by condition, a loss and a moment."""

from functools import lru_cache
from typing import Annotated

from pydantic import Field, StrictInt

from estimators.formulas.conditions import Conditions, is_condition
from estimators.formulas.parse import parse
from estimators.formulas.tape import Tape
from service.errors import Invalid, listed, sentence, shown
from service.schemas.decisions import LossKeys, Names, Policy, in_order, names_of
from service.schemas.queries import StateQuery
from service.schemas.values import Column, Number, must_be
from service.settings import Settings

ELSE = "else"
# Between them, the conditions may be as long as this many formulas.
_FORMULAS = 10
_ALWAYS = parse("0 < 1")
Moment = Annotated[StrictInt | Number | str, must_be("a number or text")]


class Classes:
    """Conditions on states and modes. The name of a mode is true in that mode."""

    def __init__(
        self, texts: tuple[tuple[str, str], ...], states: tuple[str, ...], modes: tuple[str, ...]
    ) -> None:
        self._states, self._modes = states, modes
        self._truths = [name for name in modes if name not in states]
        self._tapes = [self._read(name, text, name == texts[-1][0]) for name, text in texts]
        self._named = {name for tape in self._tapes for name in tape.names}.difference(states)
        self._by_mode: dict[str | None, Conditions] = {}

    def _read(self, name: str, text: str, last: bool) -> Tape:
        if text.strip().lower() == ELSE:
            if last:
                return _ALWAYS
            raise Invalid(
                f"The class {shown(name)} is {ELSE!r}, so those after it could never match. The "
                "first match wins: put it last, and keep your JSON writer from sorting the keys."
            )
        place = f"the condition of {shown(name)}, {shown(text)},"
        try:
            tape = parse(text, dict.fromkeys([*self._states, *self._truths]), verbatim=True)
        except ValueError as error:
            raise Invalid(f"In {place} {sentence(error)}") from None
        if not is_condition(tape, self._truths):
            example = f"{self._states[0]} > 2" if self._states else self._truths[0]
            raise Invalid(
                f"In {place} a number stands where true or false belongs. Write a test such as "
                f"{shown(example)}, join tests with and, or and not, or write {ELSE!r}."
            )
        return tape

    def in_mode(self, place: int | None) -> Conditions:
        mode = (
            None if place is None or self._modes[place] not in self._named else self._modes[place]
        )
        if mode not in self._by_mode:
            truths = {name: float(name == mode) for name in self._named}
            self._by_mode[mode] = Conditions(self._tapes, self._states, truths)
        return self._by_mode[mode]


# A client mostly asks one question again and again.
_classes = lru_cache(maxsize=64)(Classes)


class LiveDecideSpec(LossKeys):
    """Classes of a session's state, and what each action costs in each."""

    classes: (
        Annotated[
            dict[Column, str] | Names,
            must_be('conditions by class, such as {"high": "depth > 2", "fine": "else"}'),
        ]
        | None
    ) = Field(
        None,
        description="By class, a condition on the states. The first that holds wins, and `else` "
        "takes the rest. The rows of a `loss` that is a matrix are in this order. Left out, they "
        "are the hidden states of an `hmm` or the modes of a `switching` model, and a list of "
        "those only orders a matrix.",
    )
    at: Moment | None = Field(None, description=StateQuery.model_fields["at"].description)
    ahead: Moment | None = Field(None, description=StateQuery.model_fields["ahead"].description)

    def moment(self, query: StateQuery) -> StateQuery:
        """The query, with the body's `at` or `ahead`."""
        own = {key: str(v) for key, v in (("at", self.at), ("ahead", self.ahead)) if v is not None}
        if own and (query.at, query.ahead) != (None, None):
            raise Invalid("Give at or ahead once: in the body or in the query, not both.")
        return query.model_copy(update=own) if own else query

    def question(
        self, states: tuple[str, ...], modes: tuple[str, ...], settings: Settings
    ) -> tuple[Classes | None, Policy]:
        """There are no conditions if the classes are the modes."""
        if isinstance(self.classes, dict):
            policy = self.policy(names_of("classes", self.classes), list(self.classes))
            _check_lengths(self.classes, settings)
            return _classes(tuple(self.classes.items()), states, modes), policy
        if not modes:
            raise Invalid(
                f'Give classes a condition for each class, such as {{"high": "{states[0]} > 2", '
                f'"fine": "{ELSE}"}}. The states are {listed(states)}.'
            )
        if self.classes is not None:
            in_order("classes", dict.fromkeys(names_of("classes", self.classes)), modes)
        return None, self.policy(modes, self.classes)


def _check_lengths(texts: dict[str, str], settings: Settings) -> None:
    most, beyond = settings.max_formula_characters, settings.beyond("max_formula_characters")
    for name, text in texts.items():
        if len(text) > most:
            raise Invalid(f"The condition of {shown(name)} has {len(text):,} characters, {beyond}.")
    if (total := sum(map(len, texts.values()))) > _FORMULAS * most:
        raise Invalid(
            f"The conditions have {total:,} characters between them, which is more than "
            f"{_FORMULAS} times {beyond}. Use fewer classes."
        )
