"""A caller's lower precision does not reach the figures, and is handed back."""

import pytest
import torch
from extracting import extracted

from fewshot_uq.runtime.executors import exact_arithmetic

BACKENDS = torch.backends
KERNELS = [BACKENDS.cuda.matmul, BACKENDS.cudnn.conv, BACKENDS.mkldnn.matmul, BACKENDS.mkldnn.conv]


def precisions():
    return [kernel.fp32_precision for kernel in KERNELS]


@pytest.fixture(autouse=True)
def restored():
    with exact_arithmetic():
        BACKENDS.cudnn.allow_tf32 = True  # torch's default
        yield


@pytest.mark.parametrize(
    "lower",
    [
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(BACKENDS.cuda.matmul, "allow_tf32", True),
        lambda: setattr(BACKENDS.cuda.matmul, "fp32_precision", "tf32"),
        lambda: setattr(BACKENDS.mkldnn.conv, "fp32_precision", "bf16"),
    ],
)
def test_every_kernel_is_exact_inside_and_as_it_was_afterwards(lower):
    lower()
    before = precisions()
    with exact_arithmetic():
        assert precisions() == ["ieee"] * 4
        assert torch.get_float32_matmul_precision() == "highest"
        assert not BACKENDS.cudnn.allow_tf32
    assert precisions() == before


def test_a_users_backbone_is_probed_and_run_exactly(cache):
    model, seen = torch.nn.Conv2d(3, 2, 1), set()
    model.register_forward_hook(lambda *_: seen.update(precisions()))
    torch.set_float32_matmul_precision("medium")
    extracted(model)
    assert seen == {"ieee"}
    assert torch.get_float32_matmul_precision() == "medium"
