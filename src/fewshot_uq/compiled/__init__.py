"""What the CPU kernels share: numba decorators, special functions and matrix products."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.compiler import Compiler
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

# Division by zero must give inf, not raise: the check would stop loops from vectorising.
_COMMON = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def serves(tensor: Tensor) -> bool:
    """Whether a kernel can take it. Everything compiled has a torch twin for the other devices."""
    return tensor.is_cpu


def scalar(function: Function) -> Function:
    """A function of numbers, inlined into its callers, with its order of operations kept."""
    return cast(Function, numba.njit(function, forceinline=True, fastmath={"contract"}, **_COMMON))


def loop(function: Function) -> Function:
    """A function over arrays whose sums may be reordered, so that they vectorise.

    NaN and infinity keep their meaning, which `fastmath=True` would take away.
    """
    return cast(Function, numba.njit(function, fastmath={"contract", "reassoc", "nsz"}, **_COMMON))


@functools.cache
def _digest_of_sources(folder: Path) -> str:
    # Kernels call into their own folder and this one, and read constants from nowhere else.
    sources = sorted({*Path(__file__).parent.glob("*.py"), *folder.glob("*.py")})
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


class _SelfContained(Compiler):
    """Binds an entry to its own copies of the functions that it calls.

    Numba leaves those copies weak, so a call goes to whichever copy the process met first. The
    copies round differently, and the run that compiled would not match those that use the cache.
    """

    def define_pipelines(self) -> Any:
        library = self.state.targetctx.codegen().create_library(self.state.func_id.func_qualname)
        library.enable_object_caching()
        optimize = library._optimize_final_module

        def bind_and_optimize() -> None:
            for function in library._final_module.functions:
                if function.linkage.name == "linkonce_odr" and function.name.startswith("_ZN"):
                    # Renamed, or other code's weak calls would find it with its arguments changed.
                    function.name, function.linkage = f"own.{function.name}", "internal"
            optimize()

        library._optimize_final_module, self.state.library = bind_and_optimize, library
        return super().define_pipelines()


def entry(function: Function) -> Function:
    """A function that Python calls. It releases the GIL and is compiled once, to disk."""
    # Numba checks only the entry's own file for changes. Its cache files are named after the
    # function, so a digest in that name retires them when a callee's file changes too.
    function.__qualname__ += "_" + _digest_of_sources(Path(function.__code__.co_filename).parent)
    options = {
        "cache": True,
        "nogil": True,
        "error_model": "numpy",
        "pipeline_class": _SelfContained,
    }
    return cast(Function, numba.njit(function, **options))
