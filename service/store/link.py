"""One connection to either database. They share their SQL, with parameters written ?1, ?2…"""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from typing import Any, ClassVar


class Link(ABC):
    # What the two spell differently.
    begin_reading: ClassVar[str]
    begin_writing: ClassVar[str]
    blob: ClassVar[str]  # the type
    each: ClassVar[str]  # the `key`, from zero, and the text `value` of each item of JSON list ?1
    kind: ClassVar[str]  # of the JSON in column {}
    sessions: ClassVar[str]  # the table, without any drafts
    update: ClassVar[str]  # the verb. After a failure, the whole transaction is rolled back.
    unlocked: ClassVar[str]  # ends a query that passes over rows which others are changing

    @property
    @abstractmethod
    def alive(self) -> bool:
        """Whether an idle link is worth using again."""

    @abstractmethod
    def rows(self, query: str, *values: Any) -> list[Any]:
        """Several threads may ask at once, and take turns."""

    @abstractmethod
    def stream(self, query: str) -> Generator[Any]:
        """Rows one at a time. The link does nothing else until this is closed."""

    @abstractmethod
    def run(self, statement: str, *values: Any) -> int:
        """Returns how many rows it changed."""

    @abstractmethod
    def many(self, statement: str, types: str, columns: Sequence[Sequence[Any]]) -> int:
        """Run a statement in which {} is a query that gives these as column1, column2…

        `types` has a letter for each: i for integers, t for text and b for bytes.
        """

    @abstractmethod
    def close(self) -> None: ...
