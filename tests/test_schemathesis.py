"""Requests generated from the OpenAPI schema, aimed at things that exist."""

import copy
import json
import random
from collections import Counter

import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from service.tables.formats import JSON
from tests.calls import LEVEL, create, get, ok, timed
from tests.fuzzing import LIMITS, SEED, TIMES, assert_unspoiled, no_hang
from tests.test_contract import ODD

CASES = {"GET": 6, "POST": 14, "PUT": 14, "DELETE": 2}  # for each operation
NEEDED = {"above": 2, "horizon": "20"}


def examples(operation):
    body = operation.get("requestBody", {}).get("content", {}).get(JSON, {})
    named = {name: own["value"] for name, own in body.get("examples", {}).items()}
    return named or ({"example": body["example"]} if "example" in body else {})


def places(value):
    for key in list(value) if isinstance(value, dict) else range(min(len(value), 3)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def mutated(valid, generated, rng):
    """A valid body, with a few values replaced by odd or generated ones."""
    body, grafts = copy.deepcopy((valid, generated if isinstance(generated, dict) else {}))
    if grafts.get("kind") == body.get("kind") and grafts:
        body |= dict(rng.sample(list(grafts.items()), min(len(grafts), 2)))
    for _ in range(rng.choice([0, 1, 1, 2])):
        holder, key = rng.choice(list(places(body)))
        holder[key] = copy.deepcopy(rng.choice([*ODD, *grafts.values(), 2, 3, 0.5, 1e-9, 1e9]))
    return body


class Service:
    """Every example of the reference, stored under its own name."""

    def __init__(self, client, document):
        self.client, self.paths = client, document["paths"]
        self.stored = {
            path.split("/")[2]: examples(item["put"])
            for path, item in self.paths.items()
            if "put" in item
        }
        self.statuses, self.rows = Counter(), {}
        for collection, named in self.stored.items():
            for name in named:
                self.restore(collection, name)

    def restore(self, collection, name):
        path = f"/v1/{collection}/{name}"
        self.client.delete(path)
        body = self.stored[collection][name]
        assert self.client.put(path, json=body, params={"replace": True}).status_code < 500
        if collection in ("sessions", "models"):
            columns = [*body.get("channels", body.get("observation", ["lat", "lon"]))]
            columns += [
                *body.get("inputs", []),
                *body.get("emissions", []),
                body.get("target", "y"),
            ]
            self.rows[collection, name] = dict.fromkeys(
                [c for c in columns if isinstance(c, str)], 1
            )
            rows = [
                {"t": t, "session": "ab"[t % 2], **self.rows[collection, name]} for t in range(12)
            ]
            self.client.post(f"{path}/measurements", json=rows, params={"bad_values": "skip"})

    def body(self, case, collection, name, rng):
        valid = examples(self.paths[case.path][case.method.lower()])
        if case.path.endswith("/measurements") or case.path.endswith("sessions/{name}/predict"):
            valid = {name: {"t": rng.randrange(30), "session": "a", **self.rows[collection, name]}}
        kind = case.body.get("kind") if isinstance(case.body, dict) else None
        alike = [own for own in valid.values() if own.get("kind") == kind] or list(valid.values())
        return mutated(rng.choice(alike), case.body, rng) if alike else None

    def send(self, case, rng):
        request = case.as_transport_kwargs(base_url="http://localhost")
        url, query = request["url"], request["params"] or {}
        collection, name = [*case.path.split("/"), ""][2], None
        if "{name}" in case.path and rng.random() < 0.9:
            name = rng.choice(list(self.stored[collection]))
            url = case.path.format(name=name)
        if rng.random() < 0.8:
            # With all its parameters at random, a request is nearly always refused at the door.
            query = {key: own for key, own in query.items() if rng.random() < 0.2}
            query |= NEEDED if case.path.endswith("crossing") else {}
            query |= {"replace": True} if case.method == "PUT" else {}
        options = {"content": b""}
        if case.method in ("POST", "PUT") and (name or "{" not in case.path) and rng.random() < 0.8:
            options = {"content": json.dumps(self.body(case, collection, name, rng)), "media": JSON}
        elif case.media_type == JSON:
            options = {"content": json.dumps(case.body, default=repr), "media": JSON}
        elif case.media_type and isinstance(request.get("data"), str | bytes):
            options = {"content": _bytes(request["data"]), "media": case.media_type}
        headers = {key: _bytes(own) for key, own in (case.headers or {}).items()}
        headers["content-type"] = options.get("media", "")
        with no_hang():
            answer = self.client.request(
                case.method,
                url,
                params={key: own for key, own in query.items() if _sendable(own)},
                headers=headers,
                content=options["content"],
                follow_redirects=False,
            )
        assert answer.status_code < 500, answer.text
        self.statuses[answer.status_code] += 1
        if name and answer.is_success and case.method != "GET":
            if collection == "sessions" and self.client.get(f"/v1/sessions/{name}").is_success:
                assert_unspoiled(self.client, name)
            if collection == "models" and case.method == "POST":
                for row in ok(self.client.get(f"/v1/models/{name}/state"))["rows"]:
                    assert_unspoiled(self.client, row["session"])
            if case.method != "POST":
                self.restore(collection, name)


def _bytes(value):
    return value if isinstance(value, bytes) else str(value).encode(errors="replace")


def _sendable(value):
    return max(str(value), default="") < "\ud800" or str(value) == _bytes(value).decode()


def test_no_request_fails_hangs_or_spoils_a_session(serve, no_workers):
    with serve(**LIMITS) as client:
        create(client, LEVEL, timed([1, 2, 4]))
        before, document = get(client, "history"), ok(client.get("/openapi.json"))
        service, rng = Service(client, document), random.Random(SEED)
        for result in schemathesis.openapi.from_dict(document).get_all_operations():
            # An event stream never ends.
            if not (operation := result.ok()).path.endswith("/events"):
                for case in generated(operation):
                    service.send(case, rng)
        assert get(client, "history") == before
        for row in ok(client.get("/v1/sessions"))["rows"]:
            assert_unspoiled(client, row["name"])
    print(service.statuses)
    assert service.statuses[200] > service.statuses.total() / 4


def generated(operation):
    cases = []

    @seed(SEED)
    @settings(
        max_examples=CASES[operation.method.upper()] * TIMES,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of(*(operation.as_strategy(generation_mode=mode) for mode in GenerationMode)))
    def collect(case):
        cases.append(case)

    collect()
    return cases
