"""The `estimand` command, run in this process."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

from service.cli import main


class Ran(NamedTuple):
    status: int
    out: bytes
    err: str

    def ok(self):
        assert self.status == 0, self.err
        return self.out

    def json(self):
        return json.loads(self.ok())

    def refused(self, status=1):
        assert (self.status, self.out) == (status, b""), self.err
        return self.err.splitlines()[-1]


def run(*arguments, stdin=b""):
    """A dict is passed as JSON."""
    out, err, status = io.TextIOWrapper(io.BytesIO()), io.StringIO(), 0
    piped = mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
    with piped, redirect_stdout(out), redirect_stderr(err):
        try:
            main([json.dumps(own) if isinstance(own, dict) else str(own) for own in arguments])
        except SystemExit as stop:
            status = stop.code
    out.flush()
    return Ran(status, out.buffer.getvalue(), err.getvalue())
