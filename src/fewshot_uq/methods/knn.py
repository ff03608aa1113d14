from typing import ClassVar

from pydantic import PositiveInt
from torch import Tensor

from fewshot_uq.methods.base import Prediction, Predictor, Task, cosines_to, unit_length, widened
from fewshot_uq.methods.prototype import cosines_to_means
from fewshot_uq.methods.scaling import Scale, ScaledHead

_MOST_NEIGHBORS = 3  # by default, as Boudiaf et al. (2023) have it at five shots


class NearestNeighbors(ScaledHead):
    """Cosine to each class's mean, and distance to the nearest support images as the OOD score.

    Features are scaled to length 1 first.
    """

    confidence_score: ClassVar[str] = "max_prob"
    ood_score: ClassVar[str] = "knn_distance"
    takes_any_support: ClassVar[bool] = True
    search_space: ClassVar = {"neighbors": [1, 3, 5, 10], "scale": [10.0, 20.0, 30.0, 50.0]}

    neighbors: PositiveInt | None = None  # by default the shots, up to 3
    scale: Scale = 20.0  # from cosines to logits

    def fit(self, task: Task) -> Predictor:
        support = unit_length(task.support)
        size = len(task.labels)
        scale = self.scale_for(cosines_to_means, support, task.one_hot)
        count = min(size, self.neighbors or min(_MOST_NEIGHBORS, size // task.n_way))
        mean_lengths = task.class_means(support).norm(dim=-1, keepdim=True).clamp_min(1e-12)

        def predict(query: Tensor) -> Prediction:
            cosines = cosines_to(support, query)  # (E, M, Q)
            logits = scale * widened(task.class_means(cosines) / mean_lengths)
            nearest = cosines.topk(count, 1).values if count > 1 else cosines.amax(1, keepdim=True)
            distances = (2 - 2 * widened(nearest)).clamp_min(0).sqrt()
            prediction = Prediction.from_probabilities(logits.softmax(1).mT)
            return prediction.with_scores(uncertainty={"knn_distance": distances.mean(1)})

        return predict
