from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import torch
from pydantic import PositiveFloat
from torch import Tensor

from fewshot_uq.methods.base import Prediction, Predictor, Task, widened
from fewshot_uq.methods.low_rank import LowRank
from fewshot_uq.methods.scaling import Scale, ScaledHead


def _shrunk_directions(centred: Tensor, gram: Tensor, weight: float) -> Tensor:
    """R (E, M, D), such that (I + weight centred^T centred)^-1 = I - R^T R."""
    whitening = LowRank.of(weight * gram[:, None]).whitening[:, 0]
    return (whitening * weight**0.5).to(centred) @ centred


def _class_rows(task: Task, support: Tensor, means: Tensor) -> Tensor:
    """U (E, N, K, D), such that U^T U is a class's covariance times its weight n / (n + 1)."""
    sizes = task.one_hot.sum(0)[task.labels, None]
    deviations = (support - means[:, task.labels]) / (sizes - 1).clamp_min(1).sqrt()
    # For a lone image, the authors' code adds the variance of its features to every entry.
    lone = task.support.std(2, keepdim=True).nan_to_num().expand_as(deviations)
    return task.by_class(deviations.where(sizes > 1, lone) * (sizes / (sizes + 1)).sqrt())


def _distances_under(shrunk: Tensor, rows: Tensor, means: Tensor) -> Callable[[Tensor], Tensor]:
    """For classes of one size: images (E, Q, D) -> squared distances (E, N, Q)."""
    own = torch.cat([rows, means[:, :, None]], 2)
    flat = own.flatten(1, 2)
    weighted = flat - flat @ shrunk.mT @ shrunk  # times the common precision
    gram = widened(weighted.view_as(own) @ own.mT)
    classes = LowRank.of(gram[..., :-1, :-1])

    def distances(images: Tensor) -> Tensor:
        products = widened(weighted @ images.mT).unflatten(1, own.shape[1:3])
        squares = widened(images.norm(dim=2)) ** 2 - widened(images @ shrunk.mT).square().sum(2)
        common = squares[:, None] - 2 * products[:, :, -1] + gram[..., -1, -1:]
        return classes.squared_distances(common, products[:, :, :-1] - gram[..., :-1, -1:])

    return distances


class Mahalanobis(ScaledHead):
    """Simple CNAPS's head (Bateni et al. 2020), on frozen features.

    A class's covariance is w its own + (1 - w) the task's + `ridge`, with w = n / (n + 1). The
    relative distance (Ren et al. 2021) is the least, less that from the whole support set.
    """

    confidence_score: ClassVar[str] = "max_prob"
    ood_score: ClassVar[str] = "relative_distance"
    search_space: ClassVar = {"ridge": [0.01, 0.1, 1.0, 10.0], "scale": [0.01, 0.1, 1.0]}

    ridge: PositiveFloat = 1.0
    scale: Scale = 1.0  # from squared distances to logits

    def _distances(self, task: Task) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        """Images -> squared distances from each class (E, N, Q) and from the task (E, Q)."""
        task = replace(task, support=task.support / self.ridge**0.5)
        origin = task.support.mean(1, keepdim=True)
        support = task.support - origin
        gram = support @ support.mT
        freedom = len(task.labels) - 1
        means = task.class_means(support)
        rows = _class_rows(task, support, means)
        whole = _shrunk_directions(support, gram, 1 / freedom)

        # The task's part of a covariance depends on the class's size.
        sizes = task.one_hot.sum(0).long().cpu()
        by_size = []
        for size in sizes.unique().tolist():
            classes = (sizes == size).nonzero()[:, 0].to(support.device)
            shrunk = _shrunk_directions(support, gram, 1 / ((size + 1) * freedom))
            by_size.append(_distances_under(shrunk, rows[:, classes], means[:, classes]))
        places = sizes.argsort(stable=True).argsort().to(support.device)

        def distances(images: Tensor) -> tuple[Tensor, Tensor]:
            images = images / self.ridge**0.5 - origin
            from_classes = torch.cat([of_size(images) for of_size in by_size], 1)[:, places]
            shrinkage = widened(images @ whole.mT).square().sum(2)
            return from_classes, widened(images.norm(dim=2)) ** 2 - shrinkage

        return distances

    def _closeness(self, support: Tensor, one_hot: Tensor, images: Tensor) -> Tensor:
        task = Task(support, one_hot.argmax(1), one_hot.shape[1])
        return -self._distances(task)(images)[0].mT

    def fit(self, task: Task) -> Predictor:
        distances = self._distances(task)
        scale = self.scale_for(self._closeness, task.support, task.one_hot)

        def predict(query: Tensor) -> Prediction:
            from_classes, from_task = distances(query)
            least = from_classes.amin(1)
            prediction = Prediction.from_probabilities((-scale * from_classes).softmax(1).mT)
            scores = {"min_distance": least, "relative_distance": least - from_task}
            return prediction.with_scores(uncertainty=scores)

        return predict
