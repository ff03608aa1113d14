from collections.abc import Callable, Iterator
from typing import ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from fewshot_uq.methods.base import Task
from fewshot_uq.methods.zero_shot import ZeroShot, best_candidate, neutral_without_images

_PAPERS_ALPHA, _PAPERS_BETA = 1.0, 5.5
_ALPHAS, _BETAS = 20, 200  # values that the authors try


def _grid(given: float | None, limit: float, steps: int) -> list[float]:
    return [0.1 + n * (limit - 0.1) / steps for n in range(steps)] if given is None else [given]


class _Cache:
    def __init__(self, task: Task) -> None:
        self.sizes = task.one_hot.sum(0)
        self.keys = task.by_class(task.support)  # (E, N, K, D)

    def distances(self, images: Tensor) -> Tensor:
        """(E, N, K, Q). They are infinite where a class has no such key."""
        _, n_way, n_shot, _ = self.keys.shape
        is_missing = torch.arange(n_shot, device=images.device) >= self.sizes[:, None]
        distances = (1 - self.keys.flatten(1, 2) @ images.mT).unflatten(1, (n_way, n_shot))
        return distances.masked_fill_(is_missing[..., None], torch.inf)

    def logits(self, distances: Tensor, beta: Tensor | float) -> Tensor:
        """(E, Q, N). Each class counts as one of the mean size, or the largest would win."""
        shares = self.sizes.sum() / (self.sizes > 0).sum() / self.sizes.clamp_min(1)
        return neutral_without_images((-beta * distances).exp_().sum(2).mT * shares, self.sizes)


class TipAdapter(ZeroShot):
    """The text's logits, plus those of a cache of the support set (Zhang et al. 2022)."""

    search_space: ClassVar = {"alpha": [0.3, 1.0, 3.0, 10.0], "beta": [1.0, 3.0, 5.5, 10.0]}

    alpha: NonNegativeFloat | None = None  # the cache's weight; by default it is searched for
    beta: PositiveFloat | None = None  # its sharpness, likewise
    alpha_limit: PositiveFloat = 5.0  # of the search: the authors' for Caltech-101
    beta_limit: PositiveFloat = 12.0

    def _chosen(self, task: Task) -> Tensor:
        """([1 or E], 2): alpha and beta. Among equals the first wins, in the authors' order."""
        alphas = _grid(self.alpha, self.alpha_limit, _ALPHAS)
        betas = _grid(self.beta, self.beta_limit, _BETAS)

        def candidates(rest: Task, images: Tensor) -> Iterator[Tensor]:
            cache = _Cache(rest)
            distances = cache.distances(images)
            for beta in betas:
                logits = cache.logits(distances, beta)
                yield from (alpha * logits for alpha in alphas)

        pairs = [[alpha, beta] for beta in betas for alpha in alphas]
        best = best_candidate(task, candidates, len(pairs)) if len(pairs) > 1 else None
        if best is None:
            alpha = _PAPERS_ALPHA if self.alpha is None else self.alpha
            pairs = [[alpha, self.beta or _PAPERS_BETA]]
        values = torch.tensor(pairs, dtype=torch.float64).to(task.support)
        return values if best is None else values[best]

    def support_logits(self, task: Task) -> Callable[[Tensor], Tensor]:
        alpha, beta = self._chosen(task)[..., None, None].unbind(1)
        cache = _Cache(task)
        return lambda images: alpha * cache.logits(cache.distances(images), beta[..., None])
