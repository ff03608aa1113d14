"""Positive definite matrices (..., M, M), on any device and without a wait for its verdict."""

import torch
from torch import Tensor

from fewshot_uq.runtime.devices import on_host_for_apple


@on_host_for_apple
def cholesky(matrices: Tensor) -> Tensor:
    """L, where L L^T is the matrix."""
    return torch.linalg.cholesky_ex(matrices).L


@on_host_for_apple
def solved(factor: Tensor, right: Tensor) -> Tensor:
    """(L L^T)^-1 right, for `right` (..., M, any)."""
    return torch.cholesky_solve(right, factor)
