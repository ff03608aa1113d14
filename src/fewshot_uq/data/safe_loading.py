"""Opening pickles and torch files without running code from them."""

import argparse
import codecs
import collections
import io
import pickle
import re
import warnings
import zipfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import safetensors.torch
import torch

from fewshot_uq.runtime.errors import InputError, first_line


def _latin1(text: str, encoding: str) -> bytes:
    """How protocol 2 stores bytes. Any other codec name would import a module."""
    if encoding != "latin1":
        raise pickle.UnpicklingError(f"unexpected codec {encoding!r}")
    return codecs.encode(text, "latin1")


# The functions that NumPy's pickles call, as pickling itself hands them out, under NumPy 1's and
# NumPy 2's names.
_EXAMPLES: list[tuple[str, Any, int]] = [
    ("multiarray", np.zeros(1), 2),
    ("multiarray", np.float64(0), 2),
    ("numeric", np.zeros(1), 5),
]
_NUMPY_HELPERS = {
    (f"{core}.{module}", helper.__name__): helper
    for core in ("numpy.core", "numpy._core")
    for module, example, protocol in _EXAMPLES
    for helper in example.__reduce_ex__(protocol)[:1]
}
_ALLOWED = {
    ("collections", "defaultdict"): collections.defaultdict,
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("builtins", "dict"): dict,
    ("__builtin__", "dict"): dict,
    ("builtins", "list"): list,
    ("__builtin__", "list"): list,
    ("_codecs", "encode"): _latin1,
    ("numpy", "dtype"): np.dtype,
    ("numpy", "ndarray"): np.ndarray,
    **_NUMPY_HELPERS,
}


def _refusal(path: Path, name: str) -> InputError:
    return InputError(
        f"{path} asks for '{name}', and loading it could run code. If you trust the file, open it "
        "yourself and save its plain arrays or state_dict."
    )


class _Inert(dict[Any, Any]):
    """Stands in for a class or function that is not imported. It keeps only tensors."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*[x for x in arguments[:1] if isinstance(x, dict)])

    def __call__(self, *arguments: Any, **options: Any) -> "_Inert":
        return _Inert()

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):  # a whole module becomes its state dict
            for part in ("_parameters", "_buffers", "_modules"):
                self.update(state.get(part) or {})

    def append(self, item: Any) -> None:
        pass

    extend = add = append


_TENSOR_HELPERS = {
    ("torch._utils", "_rebuild_tensor_v2"): torch.zeros(1).__reduce_ex__(2)[0],
    ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
    ("torch._utils", "_rebuild_parameter_with_state"): lambda tensor, *_: tensor,
}


def _unpickler(path: Path, skips_unknown: bool) -> type[pickle.Unpickler]:
    def tensor_storage(content: bytes) -> Any:  # torch's own would unpickle these bytes freely
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)

    allowed = _ALLOWED | _TENSOR_HELPERS | {("torch.storage", "_load_from_bytes"): tensor_storage}

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) in allowed:
                return allowed[module, name]
            if skips_unknown or (module, name) == ("argparse", "Namespace"):
                return type(name, (_Inert,), {})
            raise _refusal(path, f"{module}.{name}")

    return Unpickler


def load_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        return _unpickler(path, False)(file, encoding="latin1").load()  # latin1: Python 2's arrays


def _is_of_torchs_zip_format(path: Path) -> bool:
    with path.open("rb") as file:
        if file.read(4) != b"PK\x03\x04":
            return False
    with zipfile.ZipFile(path) as archive:
        if any(name.casefold().endswith("constants.pkl") for name in archive.namelist()):
            raise InputError(f"{path} is TorchScript, which is code. Save its state_dict.")
    return True


def _load_old_format(path: Path) -> Any:
    """Before torch 1.6. Only torch's own restricted reader is safe with it."""
    harmless: list[Any] = [argparse.Namespace, np.dtype, np.ndarray]
    harmless += [getattr(np.dtypes, name) for name in np.dtypes.__all__ if name != "ObjectDType"]
    harmless += [(helper, ".".join(name)) for name, helper in _NUMPY_HELPERS.items()]
    try:
        with torch.serialization.safe_globals(harmless), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if name := re.search(r"GLOBAL (\S+)", str(error)):
            raise _refusal(path, name[1]) from error
        raise InputError(
            f"{path} is no torch file, or is in the format from before torch 1.6 with a pickle "
            "protocol above 2. Save it again with torch.save."
        ) from error


def load_torch(path: Path, skips_unknown: bool = False) -> Any:
    """A `.safetensors` file, or a `torch.save` file of tensors, arrays and plain values.

    With `skips_unknown`, other objects, such as a training script's arguments, come back empty.
    """
    if path.suffix.casefold() == ".safetensors":
        return safetensors.torch.load_file(path)
    try:
        if not _is_of_torchs_zip_format(path):
            return _load_old_format(path)
        module = SimpleNamespace(__name__="allow_list", Unpickler=_unpickler(path, skips_unknown))
        return torch.load(path, "cpu", module, weights_only=False, encoding="latin1")
    except (RuntimeError, zipfile.BadZipFile, pickle.UnpicklingError) as error:
        raise InputError(f"{path} is not a whole torch file ({first_line(error)}).") from error
