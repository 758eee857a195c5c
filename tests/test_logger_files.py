"""Real exports, against a reading of each with the standard library."""

import csv
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tests.calls import LEVEL, create, ok, paged, upload


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def hobo(text):
    return datetime.strptime(text + " -0800", "%m/%d/%y %I:%M:%S %p %z")


def millis(text):
    return float(Decimal(text) / 1000)


# The channel, the parameters, the lines of data, the places of time and value, and the time's rule.
FILES = {
    "sensors/loggers/campbell_toa5_HC2S3.dat": ("AirTemp_HC2S3_S01", {}, (4, None), 0, 2, utc),
    "sensors/loggers/hobo_U23-001_HOBOware.csv": ("temp", {}, (2, None), 1, 2, hobo),
    "sensors/loggers/home_assistant_history_energy.csv": (
        ("y", {"rename": "state:y"}, (1, None), 2, 1, utc)
    ),
    "sensors/loggers/phyphox_gyroscope.csv": ("absolute", {}, (1, None), 0, 4, float),
    "sensors/loggers/semicolon_decimal_comma_energy_2014.csv": (
        ("totaal", {"time": "Vanaf"}, (1, -1), 0, 6, utc)
    ),
    "formats/home-sensor-data.csv": ("temp", {}, (2, None), 5, 2, float),
    "co2_weekly.csv": ("co2", {}, (1, None), 0, 1, utc),
    "sensors/nab/machine_temperature_system_failure.csv": ("value", {}, (1, None), 0, 1, utc),
    "sensors/car_drives/2014-03-26-000-Data.csv": (
        ("speed", {"time": "millis", "precision": "ms"}, (1, None), 2, 12, millis)
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_a_real_file_gives_its_times_and_values(client, public_data, name):
    channel, params, lines, time, value, rule = FILES[name]
    body = (public_data / name).read_bytes()
    rows = csv.reader(body.decode().splitlines()[slice(*lines)], delimiter=",;"["semi" in name])
    expected = [
        (rule(row[time]), float(row[value].replace(",", ".")) if row[value] else None)
        for row in rows
    ]
    create(client, {**LEVEL, "channels": [channel]})

    answer = ok(upload(client, body, **params))

    assert answer.get("ignored_rows") == (1 if lines[1] else None)
    assert Counter(
        (utc(row["t"]) if isinstance(row["t"], str) else row["t"], row[channel])
        for row in paged(client, "measurements")
    ) == Counter(expected)
