"""Choosing the device, and describing the machine for the record."""

import ctypes
import functools
import importlib.metadata
import platform
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from fewshot_uq.runtime.errors import InputError, first_line
from fewshot_uq.runtime.progress import log
from fewshot_uq.version import __version__

Function = TypeVar("Function", bound=Callable[..., Any])

_APPLE = "mps"
_RECORDED_PACKAGES = ("torch", "timm", "numpy", "numba", "pillow", "transformers", "learn2learn")


def is_apple(device: torch.device) -> bool:
    """Apple's GPUs lack float64, and in older torch many operators."""
    return device.type == _APPLE


def on_host_for_apple(function: Function) -> Function:
    """For a function of tensors that older torch lacks there. It gives one, or a tuple of them."""

    @functools.wraps(function)
    def wrapper(first: Tensor, *others: Any) -> Any:
        if not is_apple(first.device):
            return function(first, *others)
        found = function(*(x.cpu() if isinstance(x, Tensor) else x for x in (first, *others)))
        if isinstance(found, Tensor):
            return found.to(first.device)
        return tuple(x.to(first.device) for x in found)

    return cast(Function, wrapper)


def wants_cuda(name: str) -> bool:
    """`auto` takes a CUDA GPU where there is one. Apple's lack float64, so they must be named."""
    if name == "auto":
        return torch.cuda.device_count() > 0  # it opens no context, and needs no working driver
    return name.partition(":")[0] == "cuda"


def fault_of(name: str) -> str | None:
    """Why the device cannot compute. Allocating alone works on a card that has no kernels."""
    try:
        ones = torch.ones(2, 2, device=torch.device(name))
        (ones @ ones).sum().item()
    except Exception as error:
        return first_line(error)
    return None


@functools.cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def cpu_instead(name: str, fault: str) -> torch.device:
    """`auto` goes on with the CPU, and a device that was named is refused."""
    if name != "auto":
        raise InputError(
            f"The device '{name}' is not available ({fault}). Use --device auto or cpu."
        )
    _warn_once(f"Using the CPU, since the GPU cannot be used ({fault}).")
    return torch.device("cpu")


def choose_device(name: str, precision: str = "float32") -> torch.device:
    wanted = name
    if name == "auto":
        wanted = "cuda" if wants_cuda(name) else "cpu"
    if fault := fault_of(wanted):
        return cpu_instead(name, fault)
    device = torch.device(wanted)
    if precision == "float64" and is_apple(device):
        raise InputError(
            f"The device '{name}' has no float64. Use --precision float32, or --device cpu."
        )
    return device


def pinned(tensor: Tensor, device: torch.device) -> Tensor:
    """A tensor on the host, made ready for `sent`. It may be called ahead, on another thread."""
    return tensor.pin_memory() if device.type == "cuda" else tensor


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """From the host. Only pinned memory goes unawaited: other may be freed before it is read."""
    if device.type == "cuda":
        return pinned(tensor, device).to(device, non_blocking=True)
    return tensor.to(device)


def keep_freed_memory() -> None:
    """Ask glibc not to hand each batch's tensors back to the system, only to fault them in again.

    It lasts for the process, so it is for the command line to call, not the library.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)  # the most that it accepts


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    with suppress(OSError):
        if match := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return match[1]
    return platform.processor() or platform.machine()


def free_gpu_memory(device: torch.device) -> int:
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


def environment(device: torch.device, name: str | None = None) -> dict[str, Any]:
    """`name` is that of a device on another machine."""
    versions = {"fewshot-uq": __version__, "python": platform.python_version()}
    for package in _RECORDED_PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return {
        "versions": versions,
        "system": f"{platform.system()} {platform.machine()}",
        "device": str(device),
        "device_name": name or device_name(device),
        "threads": torch.get_num_threads(),
    }
