"""What a heading says: a name, and perhaps a unit."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

TIME_NAMES = ("t", "time", "timestamp", "date", "datetime")
BRACKETED = re.compile(r"[(\[]([^()\[\]]*)[)\]]")
_SYMBOL = r"(?:[kmcdhnuµμ]?(?:[msgvawjlnt]|pa|bar|wh|ah|hz|ohm)|[cfkh]|deg ?[cf]?|min|rad)[23²³]?"
UNIT = re.compile(
    rf"{BRACKETED.pattern}|[%°].{{0,3}}|pp[mb]|rpm|psi|lux|db|{_SYMBOL}(?:/{_SYMBOL})?",
    re.IGNORECASE,
)
_LAST_BRACKETS = re.compile(BRACKETED.pattern + "$")
# NumPy starts its heading row with "# ", and our own CSV guards a heading with an apostrophe.
_PREFIX = re.compile(r"^(?:# |'(?=[=+\-@]))")


def caseless(heading: str) -> str:
    return " ".join(unicodedata.normalize("NFC", heading).casefold().split())


def folded(heading: str) -> str:
    """The name alone: `temp` for `Temp (°C)`, and for `Temp, °F (S/N: 1017)`."""
    if heading.isascii() and heading.isidentifier():
        return heading.lower()
    name = _LAST_BRACKETS.sub("", _PREFIX.sub("", caseless(heading))).strip()
    before, _, after = name.rpartition(", ")
    return before if before and UNIT.fullmatch(after) else name


def short_names(headings: Sequence[str]) -> dict[str, str]:
    """Each without its unit if that leaves it distinct, so that tables match with or without."""
    bare, names = Counter(map(folded, headings)), {}
    for heading in headings:
        name = folded(heading)
        shorter = name and name != caseless(heading) and bare[name] == 1
        names[heading] = name if shorter else heading.strip()
    return names
