"""What the CPU kernels share: numba decorators, SIMD, matrix products and compiled formulas.

No kernel lets the compiler reorder or fuse arithmetic. Numba keeps several copies of a function,
and they must round alike, or a run that compiles would not match one that uses the cache.
"""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from torch import Tensor

from fewshot_uq.compiled.linking import ForLinking

Function = TypeVar("Function", bound=Callable[..., Any])

# Division by zero must give inf, not raise: the check would stop loops from vectorising.
_COMMON = {
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": ForLinking,
}


def serves(tensor: Tensor) -> bool:
    """Whether a kernel can take it. Everything compiled has a torch twin for the other devices."""
    return tensor.is_cpu


def inlined(function: Function) -> Function:
    """A small function that becomes a part of its callers."""
    return cast(Function, numba.njit(function, forceinline=True, _nrt=False, **_COMMON))


def loop(function: Function) -> Function:
    """A function that only other kernels call. It makes no arrays, so it counts no references."""
    return cast(Function, numba.njit(function, _nrt=False, **_COMMON))


def allocating(function: Function) -> Function:
    """A `loop` that makes arrays, or is given new ones by another."""
    return cast(Function, numba.njit(function, _nrt=True, **_COMMON))


@functools.cache
def _digest_of_sources(folder: Path) -> str:
    # Kernels call into their own folder and this one, and read constants from nowhere else.
    sources = sorted({*Path(__file__).parent.glob("*.py"), *folder.glob("*.py")})
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


def entry(function: Function) -> Function:
    """A function that Python calls. It releases the GIL and is compiled once, to disk."""
    # Numba checks only the entry's own file for changes. Its cache files are named after the
    # function, so a digest in that name retires them when a callee's file changes too.
    function.__qualname__ += "_" + _digest_of_sources(Path(function.__code__.co_filename).parent)
    compile_it = functools.partial(numba.njit, function, nogil=True, error_model="numpy")
    try:
        return cast(Function, compile_it(cache=True))
    except RuntimeError:  # no folder is writable
        return cast(Function, compile_it())
