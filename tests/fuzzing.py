"""What the fuzzers share. FUZZ_SEED and FUZZ_TIMES ask for other and longer runs."""

import faulthandler
import os
import sys
from contextlib import contextmanager
from urllib.parse import quote

from tests.calls import eventually, ok

SEED, TIMES = int(os.environ.get("FUZZ_SEED", 0)), int(os.environ.get("FUZZ_TIMES", 1))
# Small, so that work that is allowed is soon done, and anything else stands out.
LIMITS = {"max_seconds": 2, "max_cells": 10**6, "max_generated_rows": 10**4}
LIMITS |= {"max_particles": 2000, "max_terms": 100, "max_candidates": 50}


@contextmanager
def no_hang():
    """A stuck thread cannot be stopped, so this shows where it is and ends the process."""
    faulthandler.dump_traceback_later(60, exit=True, file=sys.__stderr__)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def assert_unspoiled(client, name):
    """The session's state is what /v1/filter gives for its stored readings."""
    # The test client decodes a path twice.
    path = f"/v1/sessions/{quote(quote(name))}"

    def agrees():
        session = ok(client.get(path))
        model = _knowing(session["model"], session["learned"] or {})
        body = model | {"data": {"session": name}}
        again = ok(client.post("/v1/filter", json=body, params={"rows": False}))
        return again["state"] == session["state"]

    # Learning may still be under way in the background.
    eventually(agrees, 5)


def _knowing(model, learned):
    both = {k for k in learned if isinstance(model.get(k), dict) and isinstance(learned[k], dict)}
    return model | learned | {key: _knowing(model[key], learned[key]) for key in both}
