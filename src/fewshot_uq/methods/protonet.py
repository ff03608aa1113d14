from typing import ClassVar

from torch import Tensor

from fewshot_uq.compiled.products import inner_products
from fewshot_uq.methods.base import Prediction, Predictor, Task, class_means, widened
from fewshot_uq.methods.scaling import ScaledHead


def squared_distances(few: Tensor, many: Tensor) -> Tensor:
    """(E, n, D) and (E, m, D) -> (E, n, m), in float64."""
    lengths = widened(few.norm(dim=-1))[..., None] ** 2 + widened(many.norm(dim=-1))[:, None] ** 2
    return (lengths - 2 * widened(inner_products(few, many))).clamp_min(0)


def _closeness(support: Tensor, one_hot: Tensor, images: Tensor) -> Tensor:
    return -squared_distances(class_means(support, one_hot), images).mT


class ProtoNet(ScaledHead):
    """Euclidean distance to each class's mean feature (Snell et al. 2017)."""

    confidence_score: ClassVar[str] = "max_prob"
    ood_score: ClassVar[str] = "min_distance"
    takes_any_support: ClassVar[bool] = True
    search_space: ClassVar = {"scale": [0.1, 0.3, 1.0, 3.0, 10.0, 30.0]}

    squared: bool = False  # as in the paper; the plain distance is easyfsl's, and saturates less

    def fit(self, task: Task) -> Predictor:
        # About the support set's mean, or an offset would cancel the distances' digits.
        origin = task.support.mean(1, keepdim=True)
        support = task.support - origin
        prototypes = task.class_means(support)
        scale = self.scale_for(_closeness, support, task.one_hot)

        def predict(query: Tensor) -> Prediction:
            squares = squared_distances(prototypes, query - origin)
            distances = squares if self.squared else squares.sqrt()
            logits = -scale * (squares if self.scale == "auto" else distances)
            prediction = Prediction.from_probabilities(logits.softmax(1).mT)
            return prediction.with_scores(uncertainty={"min_distance": distances.amin(1)})

        return predict
