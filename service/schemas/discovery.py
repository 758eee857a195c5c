"""Finding the kinds of model and of fit, so that a new one has to be listed nowhere."""

import pkgutil
from collections.abc import Container, Iterable, Iterator
from importlib import import_module
from typing import get_args

from pydantic import BaseModel


def literals(spec: type[BaseModel], key: str) -> tuple[str, ...]:
    """The values that a key may take, if it is a `Literal`."""
    return get_args(spec.model_fields[key].annotation)


def specs_in[Schema: BaseModel](
    package: str, base: type[Schema], but: Container[str]
) -> Iterator[type[Schema]]:
    """The specs that have an example. `but` are the modules that themselves need the kinds."""
    for _, name, folder in pkgutil.iter_modules(import_module(package).__path__):
        if folder or name in but:
            continue
        module = import_module(f"{package}.{name}")
        for spec in vars(module).values():
            own = isinstance(spec, type) and spec.__module__ == module.__name__
            if own and issubclass(spec, base) and "json_schema_extra" in spec.model_config:
                yield spec


def by_kind[Schema: BaseModel](
    specs: Iterable[type[Schema]], first: Container[str] = ()
) -> dict[str, type[Schema]]:
    """Messages and the reference show them in this order: the `first`, and then by name."""
    found: dict[str, type[Schema]] = {}
    for spec in specs:
        (kind,) = literals(spec, "kind")
        if (other := found.setdefault(kind, spec)) is not spec:
            raise TypeError(f"{other.__name__} and {spec.__name__} are both of kind {kind!r}.")
    return dict(sorted(found.items(), key=lambda pair: (pair[0] not in first, pair[0])))
