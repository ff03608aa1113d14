from typing import Annotated, ClassVar

from pydantic import Field, NonNegativeInt, PositiveFloat
from torch import Tensor

from fewshot_uq.compiled.products import combinations
from fewshot_uq.compiled.transport import balanced
from fewshot_uq.methods.base import Head, Prediction, Predictor, Task, Transform
from fewshot_uq.methods.protonet import squared_distances


class PTMAP(Head):
    """Power transform and optimal transport (Hu et al. 2021), as in easyfsl. Transductive.

    In a benchmark it gives every class an equal share of the images, as published, whatever
    their true shares are. Elsewhere each image is assigned by itself.
    """

    transductive: ClassVar[bool] = True
    confidence_score: ClassVar[str] = "max_prob"
    ood_score: ClassVar[str] = "max_prob"
    search_space: ClassVar = {
        "steps": [10, 20, 30],
        "rate": [0.2, 0.3, 0.5],
        "scale": [1.0, 3.0, 10.0],
    }

    transform: Transform = "unit"
    steps: NonNegativeInt = 10
    rate: Annotated[float, Field(gt=0, le=1)] = 0.2  # at which the class means move
    scale: PositiveFloat = 10.0  # from squared distances to logits
    power: Annotated[float, Field(gt=0, le=2)] = 0.5

    def fit(self, task: Task) -> Predictor:
        one_hot = task.one_hot.T.expand(len(task.support), -1, -1)

        def assigned(means: Tensor, query: Tensor) -> Tensor:
            """(E, N, Q)."""
            logits = -self.scale * squared_distances(means, query)
            return balanced(logits) if task.may_assume_balance else logits.softmax(1)

        def predict(query: Tensor) -> Prediction:
            support, query = ((x.relu() + 1e-6) ** self.power for x in (task.support, query))
            origin = support.mean(1, keepdim=True)  # or an offset would cancel digits
            support, query = support - origin, query - origin
            means = task.class_means(support)
            sums = combinations(one_hot, support)
            plan = assigned(means, query)
            for _ in range(self.steps):
                counts = (one_hot.sum(2) + plan.sum(2)).to(means)[..., None]
                means = means.lerp((sums + combinations(plan.to(query), query)) / counts, self.rate)
                plan = assigned(means, query)
            return Prediction.from_probabilities((plan / plan.sum(1, keepdim=True)).mT)

        return predict
