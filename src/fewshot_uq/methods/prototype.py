from typing import ClassVar

from torch import Tensor

from fewshot_uq.compiled.products import combinations
from fewshot_uq.methods.base import Prediction, Predictor, Task, cosines_to, unit_length, widened
from fewshot_uq.methods.scaling import Scale, ScaledHead


def cosines_to_means(support: Tensor, one_hot: Tensor, images: Tensor) -> Tensor:
    """(E, M, D), (M, N) and (E, Q, D) -> (E, Q, N)."""
    membership = one_hot.T.expand(len(support), -1, -1)
    prototypes = unit_length(combinations(membership, support))
    return widened(cosines_to(prototypes, images)).mT


class Prototype(ScaledHead):
    """Cosine to each class's mean feature."""

    confidence_score: ClassVar[str] = "max_prob"
    ood_score: ClassVar[str] = "max_cosine"
    takes_any_support: ClassVar[bool] = True
    search_space: ClassVar = {"scale": [5.0, 10.0, 15.0, 20.0, 30.0, 50.0]}

    scale: Scale = 20.0  # from cosines to logits

    def fit(self, task: Task) -> Predictor:
        scale = self.scale_for(cosines_to_means, task.support, task.one_hot)

        def predict(query: Tensor) -> Prediction:
            cosines = cosines_to_means(task.support, task.one_hot, query).mT
            prediction = Prediction.from_probabilities((scale * cosines).softmax(1).mT)
            return prediction.with_scores({"max_cosine": cosines.amax(1)})

        return predict
