"""What the routes' code needs, to run in a command: settings, kernels, and its input."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from estimators import compiled
from service.cli.process import Misuse
from service.cli.terminal import progress, say, say_skipped
from service.errors import CannotStart, Invalid, listed
from service.sessions.engine import Engine
from service.settings import Settings
from service.tables.formats import BY_NAME, CSV, JSON, Upload, media_of_file
from service.tables.intake import Intake
from service.tables.json_text import filled
from service.tables.table import Table
from service.warmup import cache_folder

# Built without the environment, whose settings are the service's.
_LIMITS: dict[str, Any] = {name: 2**56 for name in Settings.model_fields if name.startswith("max_")}
_LIMITS["max_seconds"] = math.inf
UNLIMITED = Settings.model_construct(**_LIMITS)
_COMPILING = "Compiling for this machine. This can take a minute, once for each kind of model."


@contextmanager
def kernels() -> Iterator[None]:
    """Each is loaded from the service's cache, or compiled into it, when it is first called."""
    given = os.environ.get("ESTIMAND_CACHE")
    compiled.cache_in(cache_folder(Path(given) if given else None))
    with compiled.on_compile(lambda: say(_COMPILING)):
        yield


@contextmanager
def _reading(name: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotStart(f"Cannot read {name}: {error.strerror}.") from None
    except Invalid as error:
        if (message := str(error)).startswith("The body"):
            message = name + message.removeprefix("The body")
            raise Invalid(message + advice * ("cannot be read" in message)) from None
        raise


def read_spec(spec: str) -> Any:
    inline = spec.lstrip().startswith(("{", "["))
    with _reading("SPEC" if inline else spec):
        text = os.fsencode(spec) if inline else Path(spec).read_bytes()
        document = filled(Upload(text, JSON).json(UNLIMITED), UNLIMITED)
    if isinstance(document, dict) and "data" in document:
        raise Invalid('SPEC has "data". Leave that out, and give the table as IN.')
    return document


def check_source(source: str) -> None:
    if source == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise Misuse("name the table's file, or pipe it to standard input")


def read_source(
    source: str,
    form: str | None,
    labels: frozenset[str] = frozenset(),
    keys: tuple[str, ...] = (),
) -> Table:
    media = BY_NAME[form] if form else media_of_file(source)
    advice = "" if media else " If it is not CSV, give --input-format."
    with _reading("Standard input" if source == "-" else source, advice):
        # Before any progress, since the command that writes to the pipe may show its own.
        body = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
        with progress("Reading"):
            return Upload(body, media or CSV).table(UNLIMITED, labels, keys)


def say_unread(engine: Engine, intake: Intake) -> None:
    """What the table had that was skipped, and what it lacked."""
    say_skipped(intake.counts)
    present = {*intake.readings.names, *engine.spec.optional}
    if lacking := [name for name in engine.layout.channels if name not in present]:
        say(f"The table has no column for {listed(lacking)}. Map one with --rename theirs:ours.")
