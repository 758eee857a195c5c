"""The examples in the README and the manual, run as printed against a real server."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from service.settings import Settings
from tests.server import ROOT, serving

PAGES = [
    ROOT / "README.md",
    *sorted((ROOT / "docs").glob("*.md")),
    *sorted(ROOT.glob("examples/*/README.md")),
]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def alike(shown, printed):
    """But for the rounding of the numbers that are shown."""
    if isinstance(shown, dict) and isinstance(printed, dict):
        return shown.keys() == printed.keys() and all(alike(shown[k], printed[k]) for k in shown)
    if isinstance(shown, list) and isinstance(printed, list):
        return len(shown) == len(printed) and all(map(alike, shown, printed))
    return printed == (pytest.approx(shown, rel=0.01) if isinstance(shown, float) else shown)


def curl_is_recent():
    if not shutil.which("curl"):
        return False
    return "--json" in subprocess.check_output(["curl", "--help", "all"], text=True)


@pytest.mark.skipif(not curl_is_recent(), reason="needs curl 7.82 or later")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "sh")], ids=lambda page: str(page.relative_to(ROOT))
)
def test_examples_run_and_print_what_is_shown(page, tmp_path):
    strict = 'set -e; curl() { command curl -sS --fail-with-body --noproxy "*" "$@"; echo; }\n'
    strict += f'python3() {{ {shlex.quote(sys.executable)} "$@"; }}\n'
    with serving(tmp_path / "s.db") as (_, client):
        script = "".join(blocks(page, "sh")).replace("localhost:8000", str(client.base_url))
        result = subprocess.run(
            ["sh", "-c", strict + script], cwd=ROOT, capture_output=True, text=True
        )
    assert result.returncode == 0, result.stdout[-1000:] + result.stderr
    for shown in map(json.loads, blocks(page, "json")):
        answers = [json.loads(line) for line in result.stdout.splitlines() if line[:1] == "{"]
        assert any(alike(shown, printed) for printed in answers), shown


def test_every_setting_is_in_the_manual():
    named = set(re.findall(r"ESTIMAND_(\w+)", (ROOT / "docs" / "operating.md").read_text()))
    assert named == {name.upper() for name in Settings.model_fields}
