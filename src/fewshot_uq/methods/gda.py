from collections.abc import Callable, Iterator
from typing import ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from fewshot_uq.methods.base import Task, widened
from fewshot_uq.methods.cholesky import cholesky, solved
from fewshot_uq.methods.zero_shot import ZeroShot, best_candidate, neutral_without_images

_ALPHAS = [1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0]  # the authors'
_UNSEARCHED_ALPHA = 0.01  # the least log loss at one shot, on Caltech-101's validation images
_ROUNDING = 1e-12


def _solved(scatter: Tensor, ridge: Tensor, means: Tensor) -> Tensor:
    """means (Z^T Z + ridge I)^-1, for Z (E, M, D), through whichever of M and D is smaller."""

    def solve(gram: Tensor, rows: Tensor) -> Tensor:
        shifted = gram + ridge * torch.eye(gram.shape[1], dtype=gram.dtype, device=gram.device)
        return solved(cholesky(shifted), rows.mT).mT

    if scatter.shape[1] >= scatter.shape[2]:
        return solve(scatter.mT @ scatter, means)
    return (means - solve(scatter @ scatter.mT, means @ scatter.mT) @ scatter) / ridge


def _discriminant(task: Task) -> Callable[[Tensor], Tensor]:
    """Linear discriminant analysis, with the precision D ((M - 1) C + trace(C) I)^-1."""
    support, one_hot = widened(task.support), widened(task.one_hot)
    _, size, width = support.shape
    sizes = one_hot.sum(0)
    means = (one_hot / sizes.clamp_min(1)).T @ support
    scatter = support - means[:, task.labels]
    trace = scatter.square().sum((1, 2), keepdim=True) / max(1, size - 1)
    # At one shot C is zero, where the authors have augmented views. The variance of all images
    # stands in, spread evenly over the directions.
    variance = (support - support.mean(1, keepdim=True)).square().sum((1, 2), keepdim=True) / size
    stand_in = variance.where(variance > _ROUNDING, 1) * (1 + (size - 1) / width)
    weights = width * _solved(scatter, trace.where(trace > _ROUNDING, stand_in), means)
    biases = -(weights * means).sum(2)[:, None] / 2
    weights, biases, sizes = (x.to(task.support) for x in (weights, biases, sizes))
    return lambda images: neutral_without_images(images @ weights.mT + biases, sizes)


class GDA(ZeroShot):
    """The text's logits, plus those of Gaussian discriminant analysis (Wang et al. 2024)."""

    search_space: ClassVar = {"alpha": _ALPHAS}

    alpha: NonNegativeFloat | None = None  # the discriminant's weight; by default searched for

    def _chosen(self, task: Task) -> Tensor | float:
        if self.alpha is not None:
            return self.alpha

        def candidates(rest: Task, images: Tensor) -> Iterator[Tensor]:
            logits = _discriminant(rest)(images)
            return (alpha * logits for alpha in _ALPHAS)

        best = best_candidate(task, candidates, len(_ALPHAS))
        alphas = torch.tensor(_ALPHAS, dtype=torch.float64).to(task.support)
        return _UNSEARCHED_ALPHA if best is None else alphas[best, None, None]

    def support_logits(self, task: Task) -> Callable[[Tensor], Tensor]:
        alpha, discriminant = self._chosen(task), _discriminant(task)
        return lambda images: alpha * discriminant(images)
