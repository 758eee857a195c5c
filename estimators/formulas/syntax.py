"""Text to a syntax tree, with every name and number masked from Python's parser.

Masking lets a column be called `yield` or `lambda`, and keeps `µ` from being normalised to
another letter. It also leaves the parser no string or odd literal to warn about.
"""

import ast
import re

_TOKEN = re.compile(
    r"(?P<word>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|[^\W\d]\w*)"
    r"|(?P<sign>\*\*|[<>=!]=|[-+*/%^<>(),])"
    r"|(?P<stray>\S)"
)
_LOGIC = ("and", "or", "not")
_ADVICE = {"=": "==", "&": "and", "|": "or", "!": "not", "~": "not"}


def read(text: str) -> tuple[ast.expr, dict[str, str]]:
    """The tree, and the word behind each of its `ast.Name`s. Raises ValueError."""
    words: dict[str, str] = {}
    source = []
    for match in _TOKEN.finditer(text):
        token = match[0]
        if match["stray"]:
            advice = f". Write {_ADVICE[token]!r}" if token in _ADVICE else ""
            raise ValueError(f"{token!r} at character {match.start() + 1} is not allowed{advice}")
        if match["word"] and token not in _LOGIC:
            mask = f"w{len(words)}"
            words[mask], token = token, mask
        source.append("**" if token == "^" else token)
    if not source:
        raise ValueError("it is empty")
    if source.count("(") != source.count(")"):
        raise ValueError("its brackets do not match")
    try:
        return ast.parse(" ".join(source), mode="eval").body, words
    except SyntaxError as error:
        if "too many nested" not in error.msg:
            raise ValueError(
                "an operator or a value is missing or out of place. Write, for example, 2*x + 1"
            ) from None
    except (RecursionError, MemoryError):  # The parser reports its own full stack as MemoryError.
        pass
    raise ValueError("it is nested too deeply")
