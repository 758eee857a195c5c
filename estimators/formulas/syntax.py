"""Text to a syntax tree, with every name and number masked from Python's parser.

Masking lets a column be called `yield` or `lambda`, and keeps `µ` from being normalised to
another letter. It also leaves the parser no string or odd literal to warn about.
"""

import ast
import re
from bisect import bisect
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

_WORD = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|[^\W\d]\w*"
_OTHERS = r"(?P<sign>\*\*|[<>=!]=|[-+*/%^<>(),])|(?P<stray>\S)"
_TOKEN = re.compile(f"(?P<word>{_WORD})|{_OTHERS}")
_LOGIC = ("and", "or", "not")
_ADVICE = {"=": "==", "&": "and", "|": "or", "!": "not", "~": "not"}


def quoted(word: str) -> str:
    return repr(word if len(word) <= 40 else word[:39] + "…")


def _spelling(name: str) -> str:
    """A pattern for a name of several tokens, however they are spaced."""
    pieces, pattern = re.findall(r"\*\*|[\w.]+|\S", name), ""
    for piece, following in pairwise([*pieces, ""]):
        pattern += r"(?:\^|\*\*)" if piece in ("^", "**") else re.escape(piece)
        pattern += r"(?![\w.])" * bool(re.match(r"[\w.]", piece)) + r"\s*" * bool(following)
    return pattern


def _spellings(names: Sequence[str]) -> dict[str, str]:
    """Longest first. A name that is one token, or has no letter, would hide a number."""
    odd = [name for name in names if re.search(r"[^\W\d]", name) and not re.fullmatch(_WORD, name)]
    return {name: _spelling(name) for name in sorted(odd, key=len, reverse=True)}


class Source(NamedTuple):
    """The tokens of a text, and the column at which each stands in its masked form."""

    tokens: list[re.Match[str]]
    columns: list[int]
    spellings: dict[str, str]

    def _token(self, column: int) -> re.Match[str]:
        return self.tokens[max(bisect(self.columns, column) - 1, 0)]

    def word(self, name: ast.Name) -> str:
        return self._token(name.col_offset)[0]

    def literal(self, word: str) -> str | None:
        """The name that a word stands for, if it is in backticks or has several tokens."""
        if word.startswith("`"):
            return word[1:-1]
        if word in self.spellings:
            return word
        return next((name for name, own in self.spellings.items() if re.fullmatch(own, word)), None)

    def place(self, column: int) -> str:
        return _place(self._token(column))


def _place(token: re.Match[str]) -> str:
    return f"{quoted(token[0])} at character {token.start() + 1}"


def _check_order(tokens: list[re.Match[str]]) -> None:
    """Refuse what Python would read in a way of its own, or blame on the wrong place."""
    opened, after_value = [], False
    for token in tokens:
        text, word = token[0], bool(token["word"]) and token[0] not in _LOGIC
        if token["stray"]:
            advice = f". Write {_ADVICE[text]!r}" if text in _ADVICE else ""
            raise ValueError(f"{_place(token)} is not allowed{advice}")
        if word and after_value and text.lower() in _LOGIC:
            raise ValueError(f"{_place(token)} must be in lower case")
        if word and after_value:
            raise ValueError(f"an operator is missing before {_place(token)}. Write 2*x, not 2x")
        if text == "(":
            opened.append(token)
        elif text == ")" and not (opened and opened.pop()):
            raise ValueError(f"the bracket {_place(token)} closes nothing")
        after_value = word or text == ")"
    if opened:
        raise ValueError(f"the bracket {_place(opened[-1])} is never closed")
    if not after_value:
        raise ValueError(
            f"a value is missing after {_place(tokens[-1])}" if tokens else "it is empty"
        )


def read(text: str, names: Sequence[str] = ()) -> tuple[ast.expr, Source]:
    """Each of `names` is one word, even `x^2`, and so is text in backticks. Raises ValueError."""
    pattern, spellings = _TOKEN, _spellings(names)
    if names:
        words = "|".join(("`[^`]+`", *spellings.values(), _WORD))
        pattern = re.compile(f"(?P<word>{words})|{_OTHERS}")
    source, masked = Source(list(pattern.finditer(text)), [0], spellings), []
    _check_order(source.tokens)
    for token in source.tokens:
        word = token["word"] and token[0] not in _LOGIC
        masked.append("w" if word else "**" if token[0] == "^" else token[0])
        source.columns.append(source.columns[-1] + len(masked[-1]) + 1)
    source.columns.pop()
    try:
        return ast.parse(" ".join(masked), mode="eval").body, source
    except SyntaxError as error:
        if "too many nested" not in error.msg:
            raise ValueError(f"{source.place((error.offset or 1) - 1)} is out of place") from None
    except RecursionError, MemoryError:  # The parser reports its own full stack as MemoryError.
        pass
    raise ValueError("it is nested too deeply")
