"""The routes' messages speak of bodies and query parameters. These are the commands' words."""

import re
import shlex

_PARAMETER = re.compile(r"(?<!\S)\?([a-z_]+)=([\w:]*)")
_RENAME = re.compile(r"\?rename=(.+:other)(?=\.$)")
_PHRASES = {
    " Send a table of readings.": "",
    " Send the whole file.": "",
    " Send it again.": "",
    " Nothing was changed.": "",
    "Send only one": "Keep only one",
    "the server's clock": "this machine's clock",
    "is application/x-ndjson": "needs --input-format ndjson",
    "send the mode alone to /v1/filter": "give the mode alone to estimand filter --no-rows",
}


def option(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


def _as_option(found: re.Match[str]) -> str:
    parameter, value = found.groups()
    return option(parameter) if value in ("", "true") else f"{option(parameter)} {value}"


def reworded(message: str) -> str:
    for theirs, ours in _PHRASES.items():
        message = message.replace(theirs, ours)
    message = _RENAME.sub(lambda found: f"--rename {shlex.quote(found[1])}", message)
    return _PARAMETER.sub(_as_option, message)
