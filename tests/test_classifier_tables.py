"""Tables that would mislead a classifier, were they taken at face value."""

import numpy as np

from tests.calls import refused, table
from tests.classifiers import C, classified, in_process, put, stored

__all__ = ["in_process"]


def test_an_input_keeps_its_form_as_dates_or_numbers(client):
    y, days = np.arange(20) // 10, [f"2026-01-{day:02}" for day in range(1, 21)]
    spec = {"kind": "lda", "inputs": ["made"]}
    stored(put(client, spec, table(made=days, y=y)))
    assert classified(client, {"made": "2026-01-01"}) == classified(client, {"made": 1767225600})
    for row in {"made": 2026}, {"made": 46023, "note": "a"}:
        assert "held dates" in refused(client.post(f"{C}/classify", json=row))
    stored(put(client, spec, table(made=2000 + np.arange(20) % 13, y=y)))
    assert "held numbers" in refused(client.post(f"{C}/classify", json={"made": "2006-01-01"}))
