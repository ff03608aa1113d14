"""What the two solvers have in common: the protocol, the objective and the result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

# torch.optim.LBFGS's constants, which the published protocol inherits.
SUFFICIENT_DECREASE = 1e-4
CURVATURE = 0.9
SMALLEST_CURVATURE = 1e-10


class Schedule(NamedTuple):
    """How L-BFGS runs: one stage per KL weight, with the history kept between stages."""

    group_size: int  # consecutive episodes that share one run; it changes the figures
    kl_weights: tuple[float, ...]
    max_iterations: int  # per stage
    max_evaluations: int  # per stage
    history: int
    gradient_tolerance: float  # on the largest entry of the weights' gradient
    change_tolerance: float  # on the change of the loss, and of the logits


PAPER = Schedule(
    group_size=10,
    kl_weights=tuple(stage / 10 for stage in range(10)),
    max_iterations=10,
    max_evaluations=12,
    history=20,
    gradient_tolerance=1e-5,
    change_tolerance=1e-9,
)


class KernelLoss(NamedTuple):
    """A built-in loss, as the numbers that the compiled kernel reads."""

    fisher_weights: bool = False
    lambda1: float = 0.0


@dataclass(frozen=True)
class Objective:
    """A loss of the support set's logits."""

    per_row: Callable[[Tensor, Tensor, float], Tensor]
    """(logits (..., M, N), labels (M,), KL weight) -> losses (..., M), differentiable."""
    kernel: KernelLoss | None = None
    """The same loss for the compiled kernel, if it is a built-in one."""


@dataclass(frozen=True)
class LinearFit:
    """One linear head per episode. A fit that left the finite numbers is all NaN."""

    weight: Tensor  # (E, D, N)
    bias: Tensor  # (E, 1, N)

    def logits(self, features: Tensor) -> Tensor:
        """(E, Q, D) -> (E, Q, N)."""
        return self.bias.baddbmm(features, self.weight)
