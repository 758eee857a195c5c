"""However readings arrive, a session gives what /v1/filter gives for those that are stored."""

import random
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.calls import CART, LEVEL, TREND, S, create, filtered, get, ok, paged, post

FLOW = {key: value for key, value in CART.items() if key != "transition"}
MODELS = [
    LEVEL,
    TREND,
    CART,
    {**CART, "step": 2},
    {**FLOW, "derivative": [[0, 1], [-0.3, -0.2]]},
    {**TREND, "channels": ["y", "z"]},
    {**LEVEL, "channels": ["y", "z"], "process_cov": [[2, 1], [1, 2]], "measurement_std": [0, 1]},
]


def random_row(rng, model):
    row = {"t": rng.randrange(120) / 2}
    for name in model["channels"] + model.get("inputs", []):
        row[name] = rng.choice([None, 1, 2, round(rng.gauss(0, 2), 2)])
    row["y_std"] = rng.choice([None, None, None, 0.5])
    return tuple(row.items())


def assert_invariant(client, rng, model, stored):
    data = [dict(row) for row in stored.elements()]
    # In time, then in value, with what is missing last.
    data.sort(
        key=lambda row: [
            (row[k] is None, row[k]) for k in ("t", "y", "z", "y_std", "u") if k in row
        ]
    )
    assert get(client, "state") == filtered(client, model, rng.sample(data, len(data)))["state"]
    assert get(client, "state")["count"] == len(data)
    for smoothed in (False, True):
        rows = filtered(client, model, data, smoothed=smoothed)["rows"]
        assert paged(client, "history", smoothed=smoothed, limit=rng.randint(10, 40)) == rows
        first = rng.randrange(0, 60, 2)
        some = get(client, "history", smoothed=smoothed, from_=first, to=first + 10)["rows"]
        assert some == [row for row in rows if first <= row["t"] <= first + 10]


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    ("store", "seed"),
    [("sqlite", seed) for seed in range(28)] + [("postgres", seed) for seed in range(28, 35)],
    indirect=["store"],
)
def test_shuffled_split_repeated_deleted_and_restarted(serve, seed):
    rng, model, stored = random.Random(seed), MODELS[seed % len(MODELS)], Counter()
    waiting = sorted(
        (random_row(rng, model) for _ in range(90)),
        key=lambda row: row[0][1] + rng.gauss(0, seed % 4 * 4),
    )
    with ExitStack() as running:
        client = running.enter_context(serve())
        create(client, model)
        while waiting:
            size = rng.choice([1, 1, 1, 2, 12])
            batch, waiting = waiting[:size], waiting[size:]
            batch += rng.sample(
                list(stored.elements()), min(stored.total(), rng.choice([0, 0, 0, 3]))
            )
            rng.shuffle(batch)
            answer = post(client, [dict(row) for row in batch])
            assert answer["accepted"] == (Counter(batch) - stored).total()
            assert answer["duplicates"] == len(batch) - answer["accepted"]
            stored |= Counter(batch)
            if (chance := rng.random()) < 0.1:
                first = rng.uniform(0, 60)
                span = {"from": first, "to": first + rng.choice([1, 8, 40])}
                ok(client.delete(f"{S}/measurements", params=span), 204)
                stored = Counter(
                    {r: k for r, k in stored.items() if not first <= r[0][1] <= span["to"]}
                )
            elif chance < 0.2:
                running.close()
                client = running.enter_context(serve())
            elif chance < 0.25:
                model = {**model, "measurement_std": rng.uniform(0.5, 2)}
                ok(client.put(S, json=model, params={"replace": True}))
            if rng.random() < 0.2:
                assert_invariant(client, rng, model, stored)
        assert_invariant(client, rng, model, stored)
        assert filtered(client, model, {"session": "s"})["state"] == get(client, "state")
