from typing import ClassVar

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor

from fewshot_uq.compiled.products import combinations, inner_products
from fewshot_uq.methods.base import (
    Head,
    Prediction,
    Predictor,
    Task,
    Transform,
    unit_length,
    widened,
)


class TIM(Head):
    """Transductive information maximisation (Boudiaf et al. 2020), as in easyfsl.

    Adam moves the class means, so that the queries' answers become sure and evenly spread.
    """

    transductive: ClassVar[bool] = True
    confidence_score: ClassVar[str] = "max_prob"
    ood_score: ClassVar[str] = "max_prob"
    search_space: ClassVar = {
        "learning_rate": [1e-4, 1e-3],
        "steps": [50, 100, 200],
        "conditional_weight": [0.1, 0.5, 1.0],
    }

    transform: Transform = "unit"
    steps: NonNegativeInt = 50
    learning_rate: PositiveFloat = 1e-4
    scale: PositiveFloat = 10.0  # from cosines to logits
    support_weight: NonNegativeFloat = 1.0  # of the support set's cross-entropy
    marginal_weight: NonNegativeFloat = 1.0  # of the entropy of the queries' mean answer
    conditional_weight: NonNegativeFloat = 0.1  # of the mean entropy of their answers

    def _slopes(self, logits: Tensor, one_hot: Tensor, marginal_weight: float) -> Tensor:
        """The loss's gradient in the logits (E, N, M + Q). `one_hot` is (N, M)."""
        size = one_hot.shape[1]
        logs = logits.log_softmax(1)
        support, query = logs.exp().split([size, logits.shape[2] - size], 2)
        marginal = query.mean(2, keepdim=True).clamp_min(torch.finfo(query.dtype).tiny).log()
        costs = marginal_weight * marginal - self.conditional_weight * logs[..., size:]
        costs -= (query * costs).sum(1, keepdim=True)
        parts = (support - one_hot) * (self.support_weight / size), query * costs / query.shape[2]
        return torch.cat(parts, 2)

    def fit(self, task: Task) -> Predictor:
        one_hot = task.one_hot.T
        marginal_weight = self.marginal_weight if task.may_assume_balance else 0.0

        def predict(query: Tensor) -> Prediction:
            rows = unit_length(torch.cat([task.support, query], 1))
            means = task.class_means(task.support)
            optimizer = torch.optim.Adam([means], self.learning_rate, fused=means.is_cpu or None)
            for _ in range(self.steps):
                lengths = means.norm(dim=-1, keepdim=True).clamp_min(1e-12)
                cosines = inner_products(means, rows) / lengths
                slopes = self._slopes(self.scale * cosines, one_hot, marginal_weight)
                slopes = slopes * (self.scale / lengths)
                along = (slopes * cosines).sum(2, keepdim=True) / lengths
                means.grad = combinations(slopes, rows).addcmul_(along, means, value=-1)
                optimizer.step()
            cosines = widened(inner_products(unit_length(means), rows)[..., len(task.labels) :])
            return Prediction.from_probabilities((self.scale * cosines).softmax(1).mT)

        return predict
