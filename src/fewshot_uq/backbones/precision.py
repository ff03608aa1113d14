"""Running a backbone's matrix products in 16 bits, and judging what that does to its features."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import llvmlite.binding as llvm
import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from fewshot_uq.config.backbone import Precision

LARGEST_DEPARTURE = 0.035  # results/studies shows how far the means then move
_PRODUCTS = {"conv2d", "convolution", "linear", "matmul", "mm", "addmm", "bmm"}


def quickest_precision(device: torch.device) -> Precision:
    if device.type == "cuda":
        return "float16"
    if device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512":
        return "bfloat16" if llvm.get_host_cpu_features().get("avx512bf16") else "float32"
    return "float32"


def sample_photographs() -> list[Image.Image]:
    """The same for any data, so that one backbone always gets one verdict."""
    parts = (np.array_split(photograph, 3, axis=1) for photograph in load_sample_images().images)
    return [Image.fromarray(part) for thirds in parts for part in thirds]


def departure(exact: Tensor, rounded: Tensor) -> float:
    """Of features (n, D), as a share of the spread between the images. It may be NaN."""
    return float((rounded - exact).norm() / (exact - exact.mean(0)).norm())


class _SummedInFloat32(TorchDispatchMode):
    """What 16-bit instructions compute. Without them, torch's own way is ten times as slow."""

    def __torch_dispatch__(
        self, operator: Any, _: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if operator.overloadpacket.__name__ not in _PRODUCTS or args[0].element_size() != 2:
            return operator(*args, **kwargs or {})
        widened = (x.float() if isinstance(x, Tensor) else x for x in args)
        return operator(*widened, **kwargs or {}).to(args[0].dtype)


@contextmanager
def computing_in(precision: Precision, device: torch.device) -> Iterator[None]:
    if precision == "float32":
        yield
        return
    is_native = device.type != "cpu" or precision == quickest_precision(device)
    emulation = nullcontext() if is_native else _SummedInFloat32()
    with emulation, torch.autocast(device.type, getattr(torch, precision)):
        yield
