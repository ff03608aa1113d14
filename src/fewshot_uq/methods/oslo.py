from typing import ClassVar

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from fewshot_uq.compiled.products import combinations, inner_products
from fewshot_uq.methods.base import Prediction, Predictor, Task, unit_length, widened
from fewshot_uq.methods.prototype import cosines_to_means
from fewshot_uq.methods.scaling import ScaledHead

_UNEARNED = 0.75  # of the spread that transduction adds, the share that is no gain in accuracy


def _spread(cosines: Tensor) -> Tensor:
    """Between the classes: (E, N, Q) -> (E, 1, 1)."""
    return cosines.var(1, keepdim=True).mean(2, keepdim=True).sqrt().clamp_min(1e-12)


class OSLO(ScaledHead):
    """Open-set likelihood optimisation (Boudiaf et al. 2023). Transductive.

    Each image joins the class means as far as it seems to be an inlier.
    """

    transductive: ClassVar[bool] = True
    confidence_score: ClassVar[str] = "max_prob"
    ood_score: ClassVar[str] = "inlier"
    search_space: ClassVar = {
        "steps": [2, 3, 5],
        "lambda_s": [0.01, 0.05, 0.1, 0.5],
        "lambda_z": [0.01, 0.05, 0.1, 0.5],
    }

    steps: PositiveInt = 2
    lambda_s: PositiveFloat = 0.05  # the temperature of inlierness
    lambda_z: PositiveFloat = 0.1  # and of the assignments to classes

    def fit(self, task: Task) -> Predictor:
        size = len(task.labels)
        one_hot = task.one_hot.T.expand(len(task.support), -1, -1)

        def predict(query: Tensor) -> Prediction:
            rows = torch.cat([task.support, query], 1)
            # Among images of one class, their mean would be that class's.
            rows -= (rows if task.may_assume_balance else task.support).mean(1, keepdim=True)
            rows /= rows.norm(dim=-1, keepdim=True).clamp_min(1e-12)

            def cosines_to(means: Tensor) -> Tensor:
                """(E, N, Q)."""
                return widened(inner_products(unit_length(means), rows)[..., size:])

            inductive = cosines = cosines_to(task.class_means(rows[:, :size]))
            assignments = torch.full_like(cosines, 1 / task.n_way)
            for _ in range(self.steps):
                inlier = ((assignments * cosines).sum(1, keepdim=True) / self.lambda_s).sigmoid()
                assignments = (inlier * cosines / self.lambda_z).softmax(1)
                weights = torch.cat([one_hot, (inlier * assignments).to(rows)], 2)
                cosines = cosines_to(combinations(weights, rows))
            scale = self.scale_for(cosines_to_means, rows[:, :size], task.one_hot)
            if self.scale == "auto":  # the means have moved towards the images that they score
                scale = scale * (_spread(inductive) / _spread(cosines)) ** _UNEARNED
            prediction = Prediction.from_probabilities((scale * cosines).softmax(1).mT)
            return prediction.with_scores({"inlier": inlier[:, 0]})

        return predict
