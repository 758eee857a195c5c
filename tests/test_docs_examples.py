"""Every block of code in the README, the manual and examples/, against a real server.

A page's `sh` blocks run as one script, and then its `python` blocks as one program, in a folder
that has a copy of examples/. Its `json`, `csv` and `text` blocks must be among what they print.
A `console` block is for what CI cannot run. Any other block needs an entry in `recipes.RECIPES`.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from urllib.parse import quote

import pytest
import yaml

from tests.calls import LEVEL, create, ok
from tests.cluster import own_cluster
from tests.manual import blocks, inline_code, on_every_page, shows_json, shows_text
from tests.recipes import KEY, KEYED, RECIPES, Stage
from tests.server import ESTIMAND, ROOT, free_port, serving
from tests.stores import copy

SHOWN = {"json": shows_json, "csv": shows_text, "text": shows_text}
STRICT = 'set -e; curl() { command curl -sS --fail-with-body "$@" && echo || { echo; false; }; }\n'
# `estimand serve` gets a free port on loopback, and is stopped once it is ready. A read key makes
# it generate a full key there, as it would on a public address.
COMMAND = """#!/bin/sh
[ "$1" = serve ] || exec {estimand} "$@"
case "$*" in *--host*) export ESTIMAND_READ_KEY=reader ;; esac
{estimand} "$@" --host 127.0.0.1 --port {port} &
until curl -sf -o /dev/null 127.0.0.1:{port}/healthz; do kill -0 $! || exit 1; sleep 0.1; done
kill $!
wait
"""


def make_has_the_target(words):
    return subprocess.run(["make", "-n", *words], cwd=ROOT, capture_output=True).returncode == 0


def compose_has_the_services(words):
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    if words[0] == "--profile":
        profiles = {name for own in services.values() for name in own.get("profiles", [])}
        return words[1] in profiles | {"*"} and compose_has_the_services(words[2:])
    verb, *names = (word for word in words if not word.startswith("-"))
    return set(names[:1] if verb in ("run", "exec") else names) <= services.keys()


# All that a `console` block may hold, and what is checked instead of running it.
NOT_RUN = {
    "make ": make_has_the_target,
    "docker compose ": compose_has_the_services,
    "pip install ": lambda words: words == ["."],
}


def is_sound(command):
    return any(
        command.startswith(start) and check(shlex.split(command[len(start) :], comments=True))
        for start, check in NOT_RUN.items()
    )


@on_every_page
def test_commands_that_ci_cannot_run_name_what_exists(page):
    commands = "".join(blocks(page).get("console", [])).replace("\\\n", "").splitlines()
    commands += [
        code for code in inline_code(page) if code.startswith(("make ", "docker compose "))
    ]
    assert [command for command in commands if command and not is_sound(command)] == []


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """All pages share two: one with a key, and one without."""
    with ExitStack() as stack:

        @cache
        def server(keyed):
            folder = tmp_path_factory.mktemp("server")
            log = stack.enter_context((folder / "log").open("w"))
            env = os.environ | ({"ESTIMAND_API_KEY": KEY} if keyed else {})
            _, client = stack.enter_context(serving(folder / "estimand.db", env=env, stderr=log))
            client.headers["authorization"] = f"Bearer {KEY}"
            return client, folder

        yield server


@pytest.fixture
def stage(page, servers, tmp_path, monkeypatch):
    """An empty service, and a folder and an environment in which to follow the page."""
    if "--json" not in subprocess.getoutput("curl --help all"):
        pytest.skip("needs curl 7.82 or later")
    client, folder = servers(page.name in KEYED)
    for kind in ("sessions", "models", "fits", "classifiers"):
        for row in ok(client.get(f"/v1/{kind}"))["rows"]:
            ok(client.delete(f"/v1/{kind}/{quote(row['name'])}"), 204)

    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (programs := tmp_path / "bin").mkdir()
    for name, text in {
        "estimand": COMMAND.format(estimand=shlex.join(ESTIMAND), port=free_port()),
        "python3": f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n',
    }.items():
        (programs / name).write_text(text)
        (programs / name).chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(programs), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "*")
    # So that a command which is given no address cannot reach a service on the usual port.
    monkeypatch.setenv("ESTIMAND_URL", str(client.base_url))
    if page.name in KEYED:
        monkeypatch.setenv("ESTIMAND_API_KEY", KEY)
    return Stage(client, folder)


def run_shell(texts, stage):
    script, env = "".join(texts), dict(os.environ)
    with ExitStack() as stack:
        if "estimand.db" in script:
            create(stage.client, LEVEL, {"y": 1})
            copy(stage.folder / "estimand.db", "estimand.db", live=True)
        if "db.example" in script:
            address = stack.enter_context(own_cluster()).url.split("@")[1].split("/")[0]
            script = script.replace("db.example", address)
            env |= dict(
                zip(("PGHOST", "PGPORT"), address.split(":"), strict=True), PGUSER="postgres"
            )
        # With no terminal, a prompt for a password reads the input.
        result = subprocess.run(
            ["sh", "-c", STRICT + script],
            input="secret\nsecret\n",
            start_new_session=True,
            env=env,
            capture_output=True,
            text=True,
            timeout=300,
        )
    assert result.returncode == 0, result.stdout[-1000:] + result.stderr[-3000:]
    print(result.stdout, result.stderr, sep="\n")


def run_python(texts, _):
    exec("".join(texts), {})


@on_every_page
def test_examples_run_and_print_what_is_shown(page, stage, capsys):
    runners = {"sh": run_shell, "python": run_python} | RECIPES.get(page.name, {})
    found = blocks(page)
    assert found.keys() <= {*runners, *SHOWN, "console"}, "nothing runs or checks this language"
    for language, run in runners.items():
        if language in found:
            run([stage.localised(text) for text in found[language]], stage)
    printed = capsys.readouterr().out
    for language, shows in SHOWN.items():
        for block in found.get(language, []):
            assert shows(block, printed), f"{block}\nis not in\n{printed[-3000:]}"


@pytest.mark.parametrize("page", [ROOT / "docs" / "choosing.md"], ids=["choosing"])
def test_every_suggested_model_is_accepted(page, stage):
    models = [json.loads(code) for code in inline_code(page) if code.startswith("{")]
    assert models
    for place, model in enumerate(models):
        create(stage.client, model, path=f"/v1/sessions/{place}")


@pytest.mark.parametrize(
    ("shows", "block", "printed", "same"),
    [
        (shows_json, '{"a": 1.0, …}', 'x\n{"a": 1.001, "b": 2}\n', True),
        (shows_json, '{"a": 1.0}', '{"a": 1.0, "b": 2}', False),
        (shows_json, '{"a": 1.1, …}', '{"a": 1.0, "b": 2}', False),
        (shows_text, "t,y\n1,0.333\n2,…\n", "t,y\n0,1\n1,0.33333\n2,7\n", True),
        (shows_text, "1,0.35\n", "1,0.33333\n", False),
        (shows_text, "b\na\n", "a\nb\n", False),
    ],
)
def test_stale_output_is_noticed(shows, block, printed, same):
    assert shows(block, printed) is same
