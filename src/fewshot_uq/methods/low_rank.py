"""Gaussians whose covariance is a common one plus a few rows of each class's own.

The Woodbury identity then gives distances from inner products, with no D x D matrix.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from fewshot_uq.methods.base import widened
from fewshot_uq.methods.cholesky import cholesky


class LowRank(NamedTuple):
    """For each class, the covariance C + U^T U. Inner products are those of the inverse of C."""

    whitening: Tensor  # (E, N, R, R): the inverse of the Cholesky factor of I + <U, U>
    log_determinant: Tensor  # (E, N), less that of C

    @classmethod
    def of(cls, gram: Tensor) -> Self:
        """From <U, U>, (E, N, R, R)."""
        gram = widened(gram)
        identity = torch.eye(gram.shape[-1], dtype=gram.dtype, device=gram.device)
        factor = cholesky(gram + identity)
        whitening = torch.linalg.solve_triangular(factor, identity.expand_as(factor), upper=False)
        return cls(whitening, 2 * factor.diagonal(dim1=-2, dim2=-1).log().sum(-1))

    def squared_distances(self, under_common: Tensor, along_rows: Tensor) -> Tensor:
        """(E, N, Q), from <d, d> (E, N, Q) and <U, d> (E, N, R, Q) for each difference d."""
        return (under_common - (self.whitening @ widened(along_rows)).square().sum(2)).clamp_min(0)
