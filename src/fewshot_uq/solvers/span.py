"""The span of the support set, where a linear head that starts at zero stays.

With X the support rows and a 1 appended for the bias, weights are X^T A for coefficients A
of shape (M, N), and the support set's logits are G A with G = X X^T. Solvers hold every
vector as the pair (A, G A), so the inner product of two weight vectors is <A1, G A2>.
"""

from functools import cached_property

import torch
from torch import Tensor

from fewshot_uq.solvers.problem import LinearFit


class Span:
    """The support sets of E episodes. Heads that share a `Span` share its Gram matrices."""

    def __init__(self, features: Tensor) -> None:
        self.features = features  # (E, M, D)

    @cached_property
    def rows(self) -> Tensor:
        """X, shape (E, M, D + 1)."""
        return torch.nn.functional.pad(self.features, (0, 1), value=1.0)

    @cached_property
    def gram(self) -> Tensor | None:
        """G, shape (E, M, M), or None where multiplying by X twice is cheaper."""
        _, size, width = self.features.shape
        return (self.features @ self.features.mT).add_(1) if size <= 2 * width else None

    def fit_from(self, coefficients: Tensor) -> LinearFit:
        """Weights from coefficients (E, M, N)."""
        coefficients = coefficients.to(self.features.dtype)
        weight = (coefficients.mT @ self.features).mT
        return LinearFit(weight, coefficients.sum(1, keepdim=True))
