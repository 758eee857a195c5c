"""Prints the comparison: `python -m benchmarks [part…]`."""

import platform
import shutil
import sys
import tempfile
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from llvmlite import binding

from benchmarks.report import HEADING
from service.cores import cores
from service.settings import Settings
from service.warmup import warm_up

PARTS = {
    "steps": "The filter and the smoother",
    "round_trips": "Filtering over HTTP",
    "formulas": "Formulas",
    "switching": "Modes",
    "hidden": "Hidden states",
    "traffic": "Requests",
    "volume": "Uploads and long sessions",
    "learning": "Learning and regression",
    "fleets": "Fleets",
    "large_fleets": "Large fleets",
    "postgres": "Fleets on PostgreSQL",
    "soak": "A soak",
    "stalls": "Posts during other work",
    "limits": "Limits",
    "commands": "The command line",
    "dashboard": "The dashboard",
    "fits": "Fits",
    "nist": "NIST's problems",
    "learners": "Other fits",
    "posteriors": "Posteriors",
    "classifiers": "Classifiers",
    "decisions": "Decisions",
    "survey": "The widest gaps",
    "accuracy": "Accuracy with no noise given",
}
PACKAGES = "numba numpy statsmodels dynamax kalman-py fast-kalman filterpy river particles hmmlearn"
PACKAGES += " scikit-learn lmfit emcee jax fastapi uvicorn polars"

parts = sys.argv[1:] or list(PARTS)
if not set(parts) <= set(PARTS):
    sys.exit(f"The parts are {', '.join(PARTS)}.")
if {"traffic", "classifiers", "fleets"} & set(parts) and not shutil.which("wrk"):
    sys.exit("The parts traffic, classifiers and fleets need the load generator wrk on PATH.")
warm_up(Settings())
versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES.split())
print(f"Python {platform.python_version()}, {versions}.")
print(f"{cores()} cores, {platform.machine()}, LLVM's `{binding.get_host_cpu_name()}`.")
# The stores go beside the checkout, since the temporary folder may be in memory.
with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=".") as folder:
    for part in parts:
        print(f"\n## {PARTS[part]}\n\nPart `{part}`.\n\n{HEADING}")
        for result in import_module(f"benchmarks.{part}").measure(Path(folder).resolve()):
            print(result.line(), flush=True)
