from collections.abc import Callable
from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat
from torch import Tensor

from fewshot_uq.methods.base import (
    Classes,
    Head,
    Learned,
    Prediction,
    Predictor,
    Task,
    unit_length,
    widened,
)
from fewshot_uq.methods.low_rank import LowRank
from fewshot_uq.methods.tasks import TaskBuilder
from fewshot_uq.runtime.progress import progress_bar

_WAYS, _SHOTS, _QUERIES = 5, (1, 5), 15  # of the episodes that the prior is learned on


def _squares(means: Tensor, images: Tensor) -> Tensor:
    """Squared distances (E, N, Q)."""
    lengths = widened(means.square().sum(2))[..., None] + widened(images.square().sum(2))[:, None]
    return lengths - 2 * widened(means @ images.mT)


def _factor(prior: Learned) -> Tensor:
    """L (D, D), where L L^T is the prior's scale matrix."""
    return prior["lower"].tril(-1) + prior["diagonal"].abs().diag()


class MetaQDA(Head):
    """Quadratic discriminants under a meta-learned prior (Zhang et al. 2021).

    All classes share one Normal-inverse-Wishart prior, which is learned on base classes' episodes.
    Features are centred on those classes and scaled to length 1.
    """

    needs_base: ClassVar[bool] = True
    confidence_score: ClassVar[str] = "max_prob"
    ood_score: ClassVar[str] = "max_logit"
    search_space: ClassVar = {"learning_rate": [1e-4, 3e-4, 1e-3], "blend": [0.0, 0.5]}

    strategy: Literal["bayes", "map"] = "bayes"  # Student's t, or the likeliest Gaussian
    blend: Annotated[float, Field(ge=0, le=1)] = 0.5  # the identity's share of each precision
    episodes: NonNegativeInt = 500
    learning_rate: PositiveFloat = 3e-4

    def learn(self, base: Classes | None, calibration: Classes | None) -> Learned:
        assert base is not None
        width = base.features.shape[1]
        like = base.features
        prior = {
            "mean": like.new_zeros(width),
            "kappa": like.new_tensor(0.1),
            "nu": like.new_tensor(width),
            "diagonal": like.new_ones(width),
            "lower": like.new_zeros(width, width),
        }
        weights = [x.requires_grad_() for x in prior.values()]
        optimizer = torch.optim.Adam(weights, self.learning_rate, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, max(1, self.episodes))
        prior["centre"] = base.features.mean(0)
        n_way = min(_WAYS, len(base.layout.classes))
        smallest = max(2, int(base.layout.sizes.min()))
        for step in progress_bar(
            "Learning", self.episodes, "episode", iterable=range(self.episodes)
        ):
            n_shot = min(_SHOTS[step % len(_SHOTS)], smallest // 2)
            n_query = min(_QUERIES, smallest - n_shot)
            rows = torch.cat(base.episodes(n_way, n_shot, n_query, 1), 2)[0]
            embedded = TaskBuilder(self.embed(base.features[rows.flatten()], prior), learned=prior)
            support, query = (
                torch.arange(rows.numel()).view(1, n_way, -1).split([n_shot, n_query], 2)
            )
            logits = self._logits(embedded.task(support.numpy()))(embedded.take(query))
            labels = torch.arange(n_way).repeat_interleave(n_query)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits[0].T, labels).backward()
            optimizer.step()
            schedule.step()
        return prior

    def embed(self, features: Tensor, learned: Learned) -> Tensor:
        """(n, 2 D): less the prior's mean, and beside that whitened by its scale matrix."""
        plain = unit_length(features - learned["centre"]) - learned["mean"]
        whitened = torch.linalg.solve_triangular(_factor(learned), plain.T, upper=False).T
        return torch.cat([plain, whitened], 1)

    def _logits(self, task: Task) -> Callable[[Tensor], Tensor]:
        """Embedded images (E, Q, 2 D) -> (E, N, Q)."""
        prior = task.learned
        width = task.support.shape[2] // 2
        sizes = task.one_hot.sum(0)[:, None]
        kappa = prior["kappa"].abs() + 1e-6
        nu = widened(prior["nu"]).clamp_min(width - 1 + 1e-6)
        averages = task.class_means(task.support)
        plain_means, means = (averages * sizes / (kappa + sizes)).chunk(2, 2)

        # The posterior's scale matrix is the prior's, the scatter, and a term for the mean's move.
        whitened = averages[..., width:]
        scatter = task.by_class(task.support[..., width:] - whitened[:, task.labels])
        moves = whitened * (kappa * sizes / (kappa + sizes)).sqrt()
        rows = torch.cat([scatter, moves[:, :, None]], 2)
        classes = LowRank.of(rows @ rows.mT)
        along_means = rows @ means[..., None]

        freedom = nu + sizes - width + 1
        factor = (kappa + sizes + 1) / (freedom * (kappa + sizes))  # from that to the covariance
        if self.strategy == "map":
            factor = 1 / (nu + sizes + width + 2)
        log_determinant = classes.log_determinant[..., None] + width * factor.log()
        log_determinant = log_determinant + 2 * widened(prior["diagonal"]).abs().log().sum()
        constant = ((freedom + width) / 2).lgamma() - (freedom / 2).lgamma()
        constant = constant - width / 2 * freedom.log() - log_determinant / 2

        def logits(images: Tensor) -> Tensor:
            plain, own = images.chunk(2, 2)
            along_rows = (rows.flatten(1, 2) @ own.mT).unflatten(1, rows.shape[1:3]) - along_means
            squares = classes.squared_distances(_squares(means, own), along_rows) / factor
            squares = (1 - self.blend) * squares + self.blend * _squares(plain_means, plain)
            if self.strategy == "map":
                return -squares
            return constant - (freedom + width) / 2 * (squares / freedom).log1p()

        return logits

    def fit(self, task: Task) -> Predictor:
        logits_of = self._logits(task)

        def predict(query: Tensor) -> Prediction:
            logits = logits_of(query)
            prediction = Prediction.from_probabilities(logits.softmax(1).mT)
            return prediction.with_scores({"max_logit": logits.amax(1)})

        return predict
