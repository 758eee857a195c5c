"""How kernels are compiled, and where the machine code is kept.

Only `contract` is taken from fast-math, since NaN means "not measured". Kernels that do not
allocate are compiled without reference counting, which costs more than a small filter step.
An `entry` or `allocator` must therefore never take an array from the result of a `kernel` or
`inline` function: it would release a reference that nobody counted.
"""

import hashlib
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from llvmlite import binding
from numba.core import event

from estimators.linking import Callee

ENTRIES: list[Any] = []
_CALLEE = {"no_cpython_wrapper": True, "pipeline_class": Callee}
_config: Any = numba.config

# A filter's loops run a few times each. Unrolling or vectorising them costs more in set-up than it
# saves, and kernels that gain from vectors use lanes.
_config.LOOP_VECTORIZE = 0
binding.set_option("", "-unroll-runtime=false")


def _compile[Function: Callable[..., Any]](function: Function, **options: object) -> Function:
    decorate: Any = numba.njit
    options["no_cfunc_wrapper"] = True
    return cast(Function, decorate(fastmath={"contract"}, error_model="numpy", **options)(function))


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """A step of the inner loop: allocates nothing, and is merged into its callers."""
    return _compile(function, _nrt=False, **_CALLEE, forceinline=True)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A function that only other kernels call, and that allocates nothing."""
    # Left out, `forceinline` would be inherited from whichever caller is compiled first.
    return _compile(function, _nrt=False, **_CALLEE, forceinline=False)


def apart[Function: Callable[..., Any]](function: Function) -> Function:
    """An `inline` function as a `kernel`."""
    return kernel(cast(Function, inspect.unwrap(function)))


def allocator[Function: Callable[..., Any]](function: Function) -> Function:
    """A function that only other kernels call, and that allocates."""
    return _compile(function, _nrt=True, **_CALLEE, forceinline=False)


def entry[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that Python calls. It runs without the GIL, and its code can be cached."""
    compiled = _compile(function, _nrt=True, nogil=True)
    ENTRIES.append(compiled)
    return compiled


@cache
def fingerprint() -> str:
    """A hash of the estimators' source, which names everything derived from it."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def cache_in(folder: Path) -> None:
    """Keep the machine code of every entry imported so far under a writable folder.

    Numba notices an edit to a kernel's own file but not to its callees', hence the fingerprint.
    """
    _config.CACHE_DIR = str(folder / fingerprint())
    for compiled in ENTRIES:
        compiled.enable_caching()


def on_compile(notify: Callable[[], None]) -> AbstractContextManager[None]:
    """Within this context, call `notify` once if a kernel has to be compiled."""
    events: Any = event
    pending = [notify]

    class Listener(events.Listener):  # type: ignore[misc]
        def on_start(self, happening: Any) -> None:
            if pending and happening.data["dispatcher"] in ENTRIES:
                pending.pop()()

        def on_end(self, happening: Any) -> None:
            pass

    listening: AbstractContextManager[None] = events.install_listener("numba:compile", Listener())
    return listening
