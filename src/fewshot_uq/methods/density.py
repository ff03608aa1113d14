"""This project's own Dirichlet head. It answers "which class?" and "how sure?" separately.

Features are compared by correlation, after a power that tames the largest of them. Kernel ridge
regression on those correlations gives the class shares. The total evidence is a von Mises-Fisher
kernel around the nearest class mean. Then
alpha = 1 + total evidence x shares. The defaults were chosen on validation classes alone.
"""

from typing import Annotated, ClassVar

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from fewshot_uq.compiled.products import combinations, inner_products
from fewshot_uq.methods.base import Prediction, Predictor, Task, unit_length, widened
from fewshot_uq.methods.cholesky import cholesky, solved
from fewshot_uq.methods.scaling import Scale, ScaledHead


def embedded(features: Tensor, power: float) -> Tensor:
    """Inner products of the results are correlations."""
    # Not `pow`, which is ten times slower; the floor keeps the log of zero finite.
    gain = features.abs().clamp_min_(1e-30).log_().mul_(power - 1).exp_()
    tamed = gain.mul_(features)
    tamed -= tamed.mean(-1, keepdim=True)
    return tamed.div_(tamed.norm(dim=-1, keepdim=True).clamp_min(1e-30))


def _by_shots(one_hot: Tensor) -> float:
    """With more shots the regression shrinks its outputs less, so they need less scaling."""
    size, n_way = one_hot.shape
    return (size / n_way) ** -0.25


class Density(ScaledHead):
    """Class shares from kernel ridge, and evidence from closeness to the support set."""

    search_space: ClassVar = {
        "power": [0.5, 0.75, 1.0],
        "ridge": [0.3, 1.0, 3.0],
        "scale": [10.0, 15.0, 20.0, 30.0],
        "sharpness": [0.5, 1.0, 2.0, 4.0],
    }

    power: Annotated[float, Field(gt=0, le=2)] = 0.75
    ridge: PositiveFloat = 1.0
    scale: Scale = 22.0  # from regression outputs to logits, at one shot
    sharpness: PositiveFloat = 0.5  # how fast evidence falls with distance
    budget: PositiveFloat = 1000.0  # the total evidence at a class's mean

    def _regression(self, support: Tensor, one_hot: Tensor) -> Tensor:
        """Weights (E, N, D)."""
        gram = widened(inner_products(support, support))
        gram.diagonal(dim1=1, dim2=2).add_(self.ridge)
        targets = widened(one_hot).expand(len(support), -1, -1) - 1 / one_hot.shape[1]
        coefficients = solved(cholesky(gram), targets)
        return combinations(coefficients.mT.to(support), support)

    def _outputs(self, support: Tensor, one_hot: Tensor, images: Tensor) -> Tensor:
        return inner_products(self._regression(support, one_hot), images).mT * _by_shots(one_hot)

    def fit(self, task: Task) -> Predictor:
        support = embedded(task.support, self.power)
        n_way = task.n_way
        scale = self.scale_for(self._outputs, support, task.one_hot)
        scale = scale * _by_shots(task.one_hot)
        weights = (self._regression(support, task.one_hot) * scale).to(support)
        sums = combinations(task.one_hot.T.expand(len(support), -1, -1), support)
        directions = torch.cat([weights, unit_length(sums)], 1)

        def predict(query: Tensor) -> Prediction:
            logits, correlations = widened(
                inner_products(directions, embedded(query, self.power))
            ).split(n_way, 1)
            closeness = (self.sharpness * (correlations.amax(1, keepdim=True) - 1)).exp()
            return Prediction.from_alpha((1 + self.budget * closeness * logits.softmax(1)).mT)

        return predict
