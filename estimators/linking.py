"""Compiling a function that only kernels call no further than its callers need.

Numba optimises every function with all its callees and makes machine code of it, and does so again
for each caller up the chain. Leaving that to the entry cuts the first start to a third. It takes
two of Numba's private methods, so other releases of Numba compile in their own way.
"""

from typing import Any

import numba
from llvmlite import binding
from numba.core import codegen, compiler

_CHECKED_RELEASE = "0.68."


class _Library(codegen.JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self: Any) -> None:
        # Numba goes on to write to each function's environment, which must therefore exist.
        names = [g.name for g in self._final_module.global_variables if "NumbaEnv" in g.name]
        stub = "\n".join(f'@"{name}" = common global ptr null' for name in names)
        self._finalize_dynamic_globals()
        self._codegen._add_module(binding.parse_assembly(stub))
        self._codegen._engine.finalize_object()
        self._finalized = True


class Callee(compiler.Compiler):
    """A compiler for `pipeline_class`."""

    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        if numba.__version__.startswith(_CHECKED_RELEASE):
            library = _Library(target.codegen(), "callee")  # type: ignore[no-untyped-call]
        super().__init__(typing, target, library, *rest)  # type: ignore[no-untyped-call]
