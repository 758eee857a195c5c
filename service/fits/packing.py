"""Fitted models as plain arrays by name, which any later release and library can read."""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from estimators.arrays import Floats


class Fitted(NamedTuple):
    """All that is kept of one target's fit."""

    model: Any  # of the spec's `stored` type
    spans: Floats  # the lowest and the highest of each column that was read
    held_out: Floats  # as `held_out_variances` gives them; empty if the model has its own
    recent: Floats  # the last rows of those columns, as far back as lags look
    dated: Floats  # by column, 1 if it held dates
    t_is_seconds: bool  # as in `Numbers`
    zone: str = ""  # as in `Job`


def _flat(prefix: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not hasattr(value, "_fields"):
        yield prefix, np.asarray(value)
        return
    for name, part in zip(value._fields, value, strict=True):
        yield from _flat(f"{prefix}.{name}", part)


def pack(fitted: Sequence[Any]) -> bytes:
    """Arrays are named by the target's place and their fields, as `0.model.basis.centre`."""
    arrays = dict(pair for place, own in enumerate(fitted) for pair in _flat(str(place), own))
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def _built(prefix: str, kind: Any, arrays: Mapping[str, Any], model: type) -> Any:
    kind = model if kind is Any else kind
    if not hasattr(kind, "_fields"):
        return array.item() if (array := arrays[prefix]).ndim == 0 else array
    # A field with a default may be newer than the stored fit.
    fields = {
        name: _built(f"{prefix}.{name}", own, arrays, model)
        for name, own in kind.__annotations__.items()
        if name not in kind._field_defaults
        or any(f"{key}.".startswith(f"{prefix}.{name}.") for key in arrays)
    }
    return kind(**fields)


def unpack[Kept](kind: type[Kept], packed: bytes, model: type, count: int) -> list[Kept]:
    """`model` is the type of the field, at any depth, that is declared as `Any`."""
    with np.load(io.BytesIO(packed), allow_pickle=False) as arrays:
        return [_built(str(place), kind, arrays, model) for place in range(count)]
