"""What the two solvers have in common: the objective and the result."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from fewshot_uq.compiled.products import inner_products
from fewshot_uq.solvers.kernel.settings import KernelLoss


@dataclass(frozen=True)
class Objective:
    """A loss of the support set's logits."""

    per_row: Callable[[Tensor, Tensor, float], Tensor]
    """(logits (..., M, N), labels (M,), KL weight) -> losses (..., M), differentiable."""
    kernel: KernelLoss | None = None
    """The same loss, up to a constant, for the compiled kernel, if it is a built-in one."""


@dataclass(frozen=True)
class LinearFit:
    """One linear head per episode. A fit that left the finite numbers is all NaN."""

    weight: Tensor  # (E, N, D)
    bias: Tensor  # (E, N)
    converged: Tensor | None = None  # (E,) bool, where the fit was to be solved to a tolerance

    def logits(self, features: Tensor) -> Tensor:
        """(E, Q, D) -> (E, Q, N)."""
        return (inner_products(self.weight, features) + self.bias[..., None]).mT
