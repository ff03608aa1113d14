"""What the methods share whose logits become a Dirichlet's evidence."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from fewshot_uq.methods.base import Prediction, Predictor, Task, widened
from fewshot_uq.methods.network import DirichletNetwork
from fewshot_uq.methods.text_prior import TextPrior
from fewshot_uq.solvers.problem import Objective

PENALTIES = [1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3]
Evidence = Literal["softplus", "exp", "relu"]
_LARGEST_EXPONENT = 25  # while fitting, so that a line search's wildest trial stays finite
ACTIVATIONS: dict[Evidence, Callable[[Tensor], Tensor]] = {
    "softplus": lambda logits: torch.nn.functional.softplus(logits, 1, 50),
    "exp": torch.exp,
    # torch.relu has slope 0 at 0, where the head starts, so it would never move.
    "relu": lambda logits: logits.where(~(logits < 0), 0),
}


def capped(logits: Tensor) -> Tensor:
    return logits.clamp(-_LARGEST_EXPONENT, _LARGEST_EXPONENT)


class EvidentialHead(TextPrior):
    search_space: ClassVar = {"penalty": PENALTIES}

    evidence: Evidence = "softplus"
    penalty: PositiveFloat = 1e-3  # under the converged protocol only

    @abstractmethod
    def loss(self, alpha: Tensor, labels: Tensor, kl_weight: float) -> Tensor:
        """Losses (rows,) of alpha (rows, N) and labels (rows,)."""

    def for_setting(self, n_way: int, n_shot: int) -> "EvidentialHead":
        """With the options filled in whose defaults depend on the setting."""
        return self

    def objective(self, n_way: int, n_shot: int) -> Objective:
        head = self.for_setting(n_way, n_shot)
        return Objective(head.loss_of_logits, (id(self), repr(head)))

    def loss_of_logits(self, logits: Tensor, labels: Tensor, kl_weight: float) -> Tensor:
        """(..., M, N) and (M,) -> (..., M)."""
        alpha = self.concentration(capped(logits) if self.evidence == "exp" else logits)
        row_labels = labels.expand(alpha.shape[:-1]).flatten()
        return self.loss(alpha.flatten(0, -2), row_labels, kl_weight).view(alpha.shape[:-1])

    def prior(self) -> float:
        return 1  # an integer is compiled in, and the gamma family is cheaper from 1 on

    def concentration(self, logits: Tensor) -> Tensor:
        return ACTIVATIONS[self.evidence](logits) + self.prior()

    def fit(self, task: Task) -> Predictor:
        setting = task.n_way, len(task.labels) // task.n_way
        head = self.for_setting(*setting)
        fit = task.solver.fit(task.problem(self.objective(*setting)), self.penalty)
        return lambda query: Prediction.from_alpha(
            head.concentration(widened(fit.logits(query))), fit.converged
        )


class Annealed(DirichletNetwork):
    """With softplus evidence, and a KL term whose weight rises to 1."""

    annealing_epochs: PositiveInt = 10

    def kl_weight(self, epoch: float) -> float:
        return min(1.0, epoch / self.annealing_epochs)

    def concentration(self, outputs: Tensor) -> Tensor:
        return torch.nn.functional.softplus(outputs) + 1

    def dirichlet_loss(self, alpha: Tensor, labels: Tensor, epoch: float) -> Tensor:
        return self.head.loss(alpha, labels, self.kl_weight(epoch))
