"""A fleet of every kind of model, fed in pieces, late and twice."""

import random

import pytest

from estimators import compiled
from tests.calls import CART, TREND, eventually, post
from tests.test_families import MODELS, readings
from tests.test_fleets import M, agrees, fleet

LINEAR = {
    "known": TREND | {"range": {"y": [1, 4]}},
    "stepped": CART | {"step": 2},
    "probes": {"kind": "level", "channels": {"y": ["a", "b"], "z": ["c"]}},
    "two trends": {"kind": "trend", "channels": ["y", "z"], "acceleration": True},
}
CASES = [("sqlite", kind) for kind in MODELS | LINEAR]
CASES += [("postgres", kind) for kind in (*LINEAR, "hmm", "particle")]


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(("store", "kind"), CASES, indirect=["store"])
def test_every_kind_of_fleet_equals_the_batch_filter(serve, kind):
    model = (MODELS | LINEAR)[kind]
    rng, compiled_before = random.Random(1), [len(own.signatures) for own in compiled.ENTRIES]
    rows = {value: readings(rng, model) for value in "abc"}
    everything = sorted(
        ({"session": value, **row} for value in rows for row in rows[value]),
        key=lambda row: row["t"],
    )
    late = [everything.pop(rng.randrange(len(everything))) for _ in range(4)]
    with serve() as client:
        fleet(client, model)
        while everything:
            size = rng.choice([1, 3, 6, 30])
            part, everything = everything[:size], everything[size:]
            assert post(client, rng.sample(part, len(part)), M)["accepted"] == len(part)
        assert post(client, late + part, M)["duplicates"] == len(part)
        for value in rows:
            eventually(lambda value=value: agrees(client, value, rows[value]))
    assert [len(own.signatures) for own in compiled.ENTRIES] == compiled_before
