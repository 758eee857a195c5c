"""The commands and their arguments."""

import argparse
import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from service.cli.process import one_thread_each

_STORE = "a SQLite file, or a postgresql:// URL"
_URL = "http://localhost:8000"
_EXITS = "Exit status: 0 on success, 1 on failure, 2 for wrong arguments, 130 if interrupted."
_SERVE = "Run the HTTP service. Keys and limits are ESTIMAND_* environment variables."
_BACKUP = """Save a store of either kind as a SQLite store, as it is at this moment. The service may
keep running. A generated key is saved beside it, in DEST.key."""
_COPY = """Copy a store, with its generated key, wholly or not at all. SOURCE is not changed.
To keep a password off the command line, put it in PGPASSWORD."""
_KEY = """Print the key that allows everything: ESTIMAND_API_KEY if it is set, or else the one
that was generated for the store."""
_FILTER = """Run a model over a table, and write a row of estimates for each of its rows. It needs
no server, and has no limit on size or time. For example:
estimand filter '{"kind": "trend", "channels": ["depth"]}' tank.csv -o clean.csv"""
_FIT = """Fit a table, and write the answer as JSON. It needs no server, and has no limit on size or
time. For example: estimand fit '{"kind": "linear", "target": "y", "inputs": ["x"]}' data.csv"""
_SEND = """Upload a table of any size to a session, in chunks. After a failure, run the same command
again: no row is lost or doubled. The key is taken from ESTIMAND_API_KEY."""


def _place(text: str) -> object:
    from service.settings import place_of

    try:
        return place_of(text)
    except ValueError as error:
        # For any other error, argparse would repeat the text, and so a password.
        raise argparse.ArgumentTypeError(error) from None


def _file(text: str) -> Path:
    if "://" in text:
        raise argparse.ArgumentTypeError("give a file. To fill a database, use estimand copy")
    return Path(text)


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"give a whole number, not {text!r}")
    return int(text)


def _add_source(own: argparse.ArgumentParser, name: str) -> None:
    own.add_argument(
        "source",
        nargs="?",
        default="-",
        metavar=name,
        help="a table in any format, gzipped or not (standard input)",
    )


def _add_local(own: argparse.ArgumentParser, what: str, output: str) -> None:
    own.add_argument("spec", metavar="SPEC", help=f"the {what}: a JSON file, or the JSON itself")
    _add_source(own, "IN")
    own.add_argument("-o", "--output", metavar="OUT", help=f"{output} (standard output)")
    own.add_argument("--plot", metavar="FILE", help="also draw a picture: .png, .svg or .pdf")


def _add_send(send: argparse.ArgumentParser) -> None:
    send.add_argument("name", metavar="SESSION", help="the name of a session that exists")
    _add_source(send, "FILE")
    send.add_argument(
        "--url",
        default=os.environ.get("ESTIMAND_URL") or _URL,
        help=f"the service's address (ESTIMAND_URL, or else {_URL})",
    )
    send.add_argument(
        "--fleet", action="store_true", help="SESSION is a stored model, and rows name its sessions"
    )
    send.add_argument(
        "--after", metavar="T", help="number rows that have no time on from this time (0)"
    )
    send.add_argument(
        "--chunk-rows", type=_whole, metavar="N", help="rows in a request (about 8 MiB of them)"
    )
    send.add_argument(
        "--retries", type=_whole, default=8, metavar="N", help="for each request that fails (8)"
    )


def parse(arguments: Sequence[str]) -> dict[str, Any]:
    """The options, with `run`, the function that takes them, and the command's `parser`."""
    parser = argparse.ArgumentParser(
        prog="estimand", description="A streaming estimation service.", epilog=_EXITS
    )
    parser.add_argument("--version", action="version", version=version("estimand"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, module: str, summary: str, description: str) -> argparse.ArgumentParser:
        own = commands.add_parser(
            name, help=summary, description=description, argument_default=argparse.SUPPRESS
        )
        own.set_defaults(run=f"{module}:{name}_command", parser=own)
        return own

    serve = command("serve", "stores", "run the HTTP service", _SERVE)
    serve.add_argument("--host", help="address to listen on (127.0.0.1); any other needs a key")
    serve.add_argument("--port", type=int, help="port to listen on (8000)")
    serve.add_argument("--workers", type=int, metavar="N", help="processes (1); needs PostgreSQL")
    serve.add_argument(
        "--demo", action="store_true", help="feed simulated sensors into a throwaway store"
    )
    filtering = command("filter", "filtering", "run a model over a table, with no server", _FILTER)
    _add_local(filtering, "model", "the table to write, in the format of its suffix")
    filtering.add_argument(
        "--summary", metavar="FILE", help="also write the final state and learned noise, as JSON"
    )
    _add_local(command("fit", "fitting", "fit a table, with no server", _FIT), "fit", "the answer")
    _add_send(command("send", "sending", "upload a large table to a session", _SEND))
    backup = command("backup", "stores", "save a store as a file, while the service runs", _BACKUP)
    backup.add_argument("destination", type=_file, metavar="DEST", help="the file to make")
    backup.add_argument("--force", action="store_true", help="replace an earlier backup at DEST")
    copy = command("copy", "stores", "copy a store into an empty one, to move or restore it", _COPY)
    copy.add_argument("source", type=_place, metavar="SOURCE", help=_STORE)
    copy.add_argument("destination", type=_place, metavar="DEST", help=f"{_STORE}, with no data")
    copy.add_argument("--live", action="store_true", help="copy even if a service runs on SOURCE")
    key = command("key", "stores", "print the key that requests need", _KEY)
    for own in (serve, backup, key):
        own.add_argument("--store", help=f"{_STORE} (ESTIMAND_STORE, or else estimand.db)")
    if not arguments or arguments[0] not in ("filter", "fit", "send"):
        return vars(parser.parse_args(arguments))
    one_thread_each()
    # The routes' queries take half a second to import, which no other command should wait for.
    from service.cli.queries import parse_with_query

    return parse_with_query(arguments[0], commands.choices[arguments[0]], arguments[1:])
