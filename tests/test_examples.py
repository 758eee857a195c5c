"""Each example finds the truth that it simulates. `test_docs` runs their READMEs."""

import subprocess
import sys

import numpy as np
import pytest

from tests.calls import column, filtered_file, numbers
from tests.nonlinear_models import EXAMPLES, example


def run(client, folder, name, file="model.json", **params):
    data = folder / "data.csv"
    data.write_bytes(subprocess.check_output([sys.executable, EXAMPLES / name / "simulate.py"]))
    return filtered_file(client, example(name, file), data, **params)


@pytest.mark.parametrize(
    ("name", "state", "error"),
    [("tracking", "px", 0.1), ("pendulum", "angle", 0.02), ("battery", "charge", 0.01)],
)
def test_the_estimate_is_close_and_its_error_bars_cover(client, tmp_path, name, state, error):
    rows = run(client, tmp_path, name)["rows"][20:]
    misses = numbers(rows, state) - numbers(rows, f"true_{state}")
    assert np.sqrt(np.mean(misses**2)) < error
    assert np.mean(abs(misses) < 1.96 * numbers(rows, f"{state}_std")) > 0.8


def test_the_pendulums_length_and_noise_are_found(client, tmp_path):
    answer = run(client, tmp_path, "pendulum")
    assert answer["state"]["mean"]["length"] == pytest.approx(1.2, abs=0.02)
    assert answer["learned"]["measurement_std"]["offset"] == pytest.approx(0.03, rel=0.1)
    assert answer["learned"]["process_std"]["speed"] == pytest.approx(0.1, rel=0.3)


def test_the_turning_model_fits_the_cyclist_better(client, tmp_path):
    turning, straight = (
        run(client, tmp_path, "tracking", file) for file in ("model.json", "straight.json")
    )
    assert turning["state"]["log_likelihood"] > straight["state"]["log_likelihood"]


def test_the_machines_path_is_found(client, tmp_path):
    rows = run(client, tmp_path, "machine", smoothed=True)["rows"]
    assert np.mean(np.equal(column(rows, "most_likely"), column(rows, "truth"))) > 0.9
