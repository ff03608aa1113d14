from typing import ClassVar

import torch
from pydantic import PositiveFloat
from torch import Tensor

from fewshot_uq.compiled.products import inner_products
from fewshot_uq.methods.base import Prediction, Predictor, Task, cosines_to, unit_length, widened
from fewshot_uq.methods.cholesky import cholesky, solved
from fewshot_uq.methods.scaling import ScaledHead


def _coefficients(factor: Tensor, one_hot: Tensor) -> Tensor:
    """(E, M, N): the posterior means are the cosines times these."""
    return solved(factor, widened(2 * one_hot - 1).expand(len(factor), -1, -1))


class GaussianProcess(ScaledHead):
    """Deep Kernel Transfer's head (Patacchiola et al. 2020), on frozen features.

    A Gaussian process with a cosine kernel regresses each class against the rest, on 1 and -1.
    """

    confidence_score: ClassVar[str] = "max_prob"
    ood_score: ClassVar[str] = "variance"
    search_space: ClassVar = {"noise": [0.03, 0.1, 0.3, 1.0]}

    noise: PositiveFloat = 0.1  # the targets' variance, where the kernel's is 1

    def _factor(self, support: Tensor) -> Tensor:
        """(E, M, M): the Cholesky factor of the noisy kernel."""
        kernel = widened(inner_products(support, support))
        kernel.diagonal(dim1=1, dim2=2).add_(self.noise)
        return cholesky(kernel)

    def _means(self, support: Tensor, one_hot: Tensor, images: Tensor) -> Tensor:
        cosines = widened(cosines_to(support, images))
        return cosines.mT @ _coefficients(self._factor(support), one_hot)

    def fit(self, task: Task) -> Predictor:
        support = unit_length(task.support)
        factor = self._factor(support)
        coefficients = _coefficients(factor, task.one_hot)
        scale = self.scale_for(self._means, support, task.one_hot)

        def predict(query: Tensor) -> Prediction:
            cosines = widened(cosines_to(support, query))
            means = cosines.mT @ coefficients
            explained = torch.linalg.solve_triangular(factor, cosines, upper=False).square_().sum(1)
            prediction = Prediction.from_probabilities((scale * means).softmax(2))
            return prediction.with_scores(uncertainty={"variance": 1 + self.noise - explained})

        return predict
