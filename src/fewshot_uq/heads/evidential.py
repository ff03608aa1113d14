"""A linear head whose logits become a Dirichlet's evidence: the part that such methods share."""

from abc import abstractmethod

import torch
from torch import Tensor

from fewshot_uq.dirichlet.special import widest_float
from fewshot_uq.heads.base import Head, Prediction, Predictor, Task
from fewshot_uq.solvers.problem import KernelLoss, Objective


class EvidentialHead(Head):
    @abstractmethod
    def loss(self, alpha: Tensor, labels: Tensor, kl_weight: float) -> Tensor:
        """Losses (..., M) of alpha (..., M, N) and labels (M,)."""

    def kernel_loss(self, n_way: int) -> KernelLoss | None:
        return None

    def concentration(self, logits: Tensor) -> Tensor:
        return torch.nn.functional.softplus(logits, threshold=50) + 1

    def fit(self, task: Task) -> Predictor:
        objective = Objective(
            lambda logits, labels, weight: self.loss(self.concentration(logits), labels, weight),
            self.kernel_loss(task.n_way),
        )
        fitted = task.solver.fit(task.span, task.labels, task.n_way, objective)
        wide = widest_float(task.support.device)
        return lambda query: Prediction.from_alpha(
            self.concentration(fitted.logits(query).to(wide))
        )
