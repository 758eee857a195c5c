"""The package as pip installs it, away from the checkout."""

import os
import re
import shutil
import subprocess
import sys

from tests.server import ROOT, running

# In another folder the kernels would compile anew, and pages need none.
SERVE = """
import sys, uvicorn, service.app as app
assert app.__file__.startswith(sys.path[0]), app.__file__
uvicorn.run(app.create_app(app.Settings(), lambda _: None), port=int(sys.argv[-1]))
"""


def test_the_installed_package_serves_the_dashboard_and_the_reference(tmp_path):
    source, target = tmp_path / "source", tmp_path / "site"
    for folder in ("estimators", "service"):
        shutil.copytree(ROOT / folder, source / folder, ignore=lambda *_: ["__pycache__"])
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    alone = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--target"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", *alone, target, source], check=True
    )
    env = os.environ | {"PYTHONPATH": str(target), "ESTIMAND_STORE": str(tmp_path / "s.db")}

    with running([sys.executable, "-P", "-c", SERVE], env=env) as (_, client):
        pages = ROOT / "service" / "dashboard"
        for file in filter(lambda own: own.is_file(), pages.rglob("*")):
            assert client.get(f"/dashboard/{file.relative_to(pages)}").content == file.read_bytes()
        assert "plotly.js" in client.get("/dashboard/plotly.min.js").text[:100]
        for page in ("/", "/docs"):
            linked = re.findall(r'(?:src|href)="([^#"]+)"', client.get(page).text)
            assert len(linked) >= 3
            assert all("//" not in own and client.get(own).is_success for own in linked)
