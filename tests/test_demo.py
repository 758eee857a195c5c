"""`estimand serve --demo`."""

import os
import subprocess

from tests.calls import LEVEL, column, create, eventually, ok
from tests.server import SERVE, estimand, running, serving


def names(client, collection):
    return column(ok(client.get(f"/v1/{collection}"))["rows"], "name")


def test_the_demo_feeds_labelled_sensors_and_leaves_nothing_behind(tmp_path):
    env = {"TMPDIR": str(tmp_path), "ESTIMAND_STORE": str(tmp_path / "real.db")}
    options = {"env": os.environ | env | {"ESTIMAND_API_KEY": "k"}, "stdout": subprocess.PIPE}
    with running([*SERVE, "--demo"], **options) as (process, client):
        client.headers["Authorization"] = "Bearer k"
        assert f"{client.base_url}/ ".encode() in process.stdout.readline()
        eventually(lambda: names(client, "classifiers"), 60)
        found = [*names(client, "sessions"), *names(client, "fits"), *names(client, "classifiers")]
        assert len(found) == 7
        assert all(name.endswith(" (simulated)") for name in found)
        tank = "/v1/sessions/tank (simulated)"
        before = ok(client.get(tank))
        assert 0.04 < before["learned"]["measurement_std"]["depth"] < 0.06
        ok(client.delete("/v1/sessions/room (simulated)"), 204)
        count = before["state"]["count"]
        eventually(lambda: ok(client.get(f"{tank}/state"))["count"] > count + 1)
    assert not list(tmp_path.iterdir())


def test_the_demo_never_writes_to_a_real_store_or_service(tmp_path):
    assert estimand("serve", "--demo", "--store", tmp_path / "s.db").returncode == 2
    with serving(tmp_path / "s.db") as (_, client):
        create(client, LEVEL)
        assert estimand("serve", "--demo", "--port", client.base_url.port).returncode != 0
        assert names(client, "sessions") == ["s"]
