"""The `estimand` command. Each part imports what it needs, so that none waits for the others'."""

import gc
import io
import sys
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

from service.cli.parser import parse
from service.cli.process import Misuse
from service.cli.terminal import say
from service.cli.wording import reworded
from service.errors import CannotStart, Problem


def main(arguments: Sequence[str] | None = None) -> None:
    # It is None if the shell closed it, to hear no messages.
    sys.stderr = sys.stderr or io.StringIO()
    # At the usual rate, a tenth of the time to start goes on scanning the libraries' objects.
    gc.set_threshold(100_000)
    try:
        _run(parse(sys.argv[1:] if arguments is None else arguments))
    except KeyboardInterrupt:
        sys.exit(130)


def _run(options: dict[str, Any]) -> None:
    from pydantic import ValidationError

    from service.logs import redacted

    parser, command = options.pop("parser"), options.pop("run")
    try:
        resolve_name(f"{__name__}.{command}")(**options)
        return
    except Misuse as error:
        parser.error(str(error))
    except ValidationError as error:
        wrong = error.errors()[0]
        say(f"setting {wrong['loc'][0]}: {wrong['msg']}.")
    except CannotStart as error:
        say(redacted(str(error)))
    except Problem as error:
        say(reworded(str(error)))
    except MemoryError:
        say("There is not enough memory for this.")
    sys.exit(1)
