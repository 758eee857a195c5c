"""Prints the comparison: `python -m benchmarks [part…]`."""

import platform
import shutil
import sys
import tempfile
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from benchmarks.report import HEADING
from service.settings import Settings
from service.warmup import warm_up

PARTS = ["traffic", "volume", "steps", "formulas", "switching", "hidden", "learning", "accuracy"]
PARTS += ["fits", "nist", "learners", "limits", "stalls"]
PARTS += ["posteriors", "decisions", "classifiers", "fleets", "commands", "dashboard", "soak"]
PACKAGES = "numba numpy statsmodels dynamax kalman-py fast-kalman filterpy river particles hmmlearn"
PACKAGES += " scikit-learn lmfit emcee jax fastapi uvicorn"

parts = sys.argv[1:] or PARTS
if not set(parts) <= set(PARTS):
    sys.exit(f"The parts are {', '.join(PARTS)}.")
if {"traffic", "classifiers", "fleets"} & set(parts) and not shutil.which("wrk"):
    sys.exit("The parts traffic, classifiers and fleets need the load generator wrk on PATH.")
warm_up(Settings())
print(
    f"Python {platform.python_version()}",
    *(f"{p} {version(p)}" for p in PACKAGES.split()),
    sep=", ",
)
print(HEADING)
# The stores go beside the checkout, since the temporary folder may be in memory.
with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=".") as folder:
    for part in parts:
        for result in import_module(f"benchmarks.{part}").measure(Path(folder).resolve()):
            print(result.line(), flush=True)
