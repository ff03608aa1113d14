"""Compiling an inner function only as a part of its callers.

Numba optimises every function and makes machine code of it, each time with all that it calls. In
kernels six calls deep, that was half of the time that compiling took.
"""

from typing import Any

import llvmlite.binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Unfinished(JITCodeLibrary):
    _final_module: Any

    def _optimize_final_module(self) -> None:
        """The entry that links it in does that."""

    def _finalize_final_module(self) -> None:
        """Numba only needs an address for each function's environment, so it gets no code."""
        whole = self._final_module
        environments = (str(x) for x in whole.global_variables if "NumbaEnv" in x.name[:16])
        self._final_module = llvm.parse_assembly("\n".join(environments))
        super()._finalize_final_module()
        self._final_module = whole


class ForLinking(Compiler):
    def __init__(self, typing: Any, target: Any, _: Any, *others: Any) -> None:
        super().__init__(typing, target, _Unfinished(target.codegen(), "inner"), *others)
