"""What every engine is given, and what it gives back."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Protocol

from torch import Tensor

from fewshot_uq.compiled.products import combinations, inner_products
from fewshot_uq.solvers.protocols import Convergence, Schedule
from fewshot_uq.solvers.span import Span


@dataclass(frozen=True)
class Objective:
    """A loss of the support set's logits. Within a run, one key means one loss."""

    per_row: Callable[[Tensor, Tensor, float], Tensor] = field(compare=False)
    """(logits (..., M, N), labels (M,), KL weight) -> losses (..., M), differentiable."""
    key: Hashable = field(default_factory=object)
    has_outliers: bool = False  # whether a label may be `OOD_LABEL`
    support_size: int | None = None  # M, for a user's loss, which may count its rows


@dataclass(frozen=True)
class LinearFit:
    """One linear head per episode. A fit that left the finite numbers is all NaN."""

    weight: Tensor  # (E, N, D)
    bias: Tensor  # (E, N)
    converged: Tensor | None = None  # (E,) bool, where the fit was to be solved to a tolerance

    def logits(self, features: Tensor) -> Tensor:
        """(E, Q, D) -> (E, Q, N)."""
        return (inner_products(self.weight, features) + self.bias[..., None]).mT


@dataclass(frozen=True)
class Problem:
    """One linear head, starting at zero, for each of E support sets."""

    span: Span
    labels: Tensor  # (M,)
    n_way: int
    objective: Objective

    def fit_from(self, coefficients: Tensor, converged: Tensor | None = None) -> LinearFit:
        """Weights from coefficients (E, N, M)."""
        features = self.span.features
        coefficients = coefficients.to(features.dtype).contiguous()
        return LinearFit(combinations(coefficients, features), coefficients.sum(2), converged)


class Unsupported(Exception):
    """An engine cannot take a problem. The message says why, if a user would want to know."""


class Engine(Protocol):
    """L-BFGS for one loss on one device. Calls from several threads may run side by side."""

    name: str  # as results record it

    def fit_scheduled(self, problem: Problem, schedule: Schedule) -> LinearFit:
        """Episode 0 starts a group, and episodes left over form a smaller last one."""

    def fit_converged(self, problem: Problem, penalties: Tensor, rules: Convergence) -> LinearFit:
        """Minimise each episode's mean loss + its penalty (E,) x |weights|^2 / 2."""
