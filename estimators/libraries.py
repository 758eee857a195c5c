"""Libraries that take a second or two to import, and that no reading needs."""

import threading
from importlib import import_module
from typing import Any, Literal, get_args

Library = Literal[
    "scipy.stats.qmc",
    "sklearn.cluster",
    "sklearn.cross_decomposition",
    "sklearn.decomposition",
    "sklearn.mixture",
    "sklearn.neural_network",
    "sklearn.svm",
]
# Their modules import each other, so two threads at once could each be left with half of one.
_IMPORTING = threading.Lock()


def library(name: Library) -> Any:
    with _IMPORTING:
        return import_module(name)


def load_libraries() -> None:
    for name in get_args(Library):
        library(name)
