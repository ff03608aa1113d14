"""A linear head whose logits become a Dirichlet's evidence: the part that such methods share."""

from abc import abstractmethod
from typing import Any, ClassVar, Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor

from fewshot_uq.heads.base import Head, Prediction, Predictor, Task, widened
from fewshot_uq.solvers.kernel import settings
from fewshot_uq.solvers.kernel.settings import LARGEST_EXPONENT, KernelLoss
from fewshot_uq.solvers.problem import Objective

PENALTIES = [1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3]
_KERNEL_EVIDENCE = {"softplus": settings.SOFTPLUS, "exp": settings.EXP, "relu": settings.RELU}


def capped(logits: Tensor) -> Tensor:
    return logits.clamp(-LARGEST_EXPONENT, LARGEST_EXPONENT)


class EvidentialHead(Head):
    search_space: ClassVar[dict[str, list[Any]]] = {"penalty": PENALTIES}

    evidence: Literal["softplus", "exp", "relu"] = "softplus"
    penalty: PositiveFloat = 1e-3  # under the converged protocol only

    @abstractmethod
    def loss(self, alpha: Tensor, labels: Tensor, kl_weight: float) -> Tensor:
        """Losses (..., M) of alpha (..., M, N) and labels (M,)."""

    def kernel_loss(self, n_way: int) -> KernelLoss | None:
        """The same loss for the compiled kernel."""
        return None

    def for_setting(self, n_way: int, n_shot: int) -> "EvidentialHead":
        """With the options filled in whose defaults depend on the setting."""
        return self

    def objective(self, n_way: int) -> Objective:
        def per_row(logits: Tensor, labels: Tensor, kl_weight: float) -> Tensor:
            alpha = self.concentration(capped(logits) if self.evidence == "exp" else logits)
            return self.loss(alpha, labels, kl_weight)

        kernel = self.kernel_loss(n_way)
        return Objective(
            per_row, kernel and kernel._replace(evidence=_KERNEL_EVIDENCE[self.evidence])
        )

    def prior(self) -> float:
        return 1.0

    def concentration(self, logits: Tensor) -> Tensor:
        if self.evidence == "softplus":
            return torch.nn.functional.softplus(logits, threshold=50) + self.prior()
        if self.evidence == "exp":
            return logits.exp() + self.prior()
        # torch.relu has slope 0 at 0, where the head starts, so it would never move.
        return logits.where(~(logits < 0), 0) + self.prior()

    def fit(self, task: Task) -> Predictor:
        head = self.for_setting(task.n_way, len(task.labels) // task.n_way)
        objective = head.objective(task.n_way)
        fit = task.solver.fit(task.span, task.labels, task.n_way, objective, self.penalty)
        return lambda query: Prediction.from_alpha(
            head.concentration(widened(fit.logits(query))), fit.converged
        )
