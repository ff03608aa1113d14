"""Losses of a Dirichlet prediction.

`alpha` has shape (..., N). `labels` holds integer classes, in a shape that broadcasts to (...).
Each loss is returned per example, shape (...): take the mean yourself.
"""

import math

import torch
from torch import Tensor

from fewshot_uq.dirichlet.measures import (
    differential_entropy,
    fisher_log_determinant,
    mean_probabilities,
)
from fewshot_uq.dirichlet.special import in_double, trigamma


def _one_hot(labels: Tensor, alpha: Tensor) -> Tensor:
    if labels.is_floating_point() or labels.ndim >= alpha.ndim:
        raise ValueError(
            f"labels must be integer classes with one axis fewer than alpha {tuple(alpha.shape)}, "
            f"not {labels.dtype} of shape {tuple(labels.shape)}"
        )
    return torch.nn.functional.one_hot(labels.long(), alpha.shape[-1]).to(alpha.dtype)


def _squared_error(alpha: Tensor, y: Tensor) -> Tensor:
    """The expected squared error of each class's probability, shape (..., N)."""
    p = mean_probabilities(alpha)
    return (y - p) ** 2 + p * (1 - p) / (alpha.sum(-1, keepdim=True) + 1)


@in_double
def kl_regularizer(alpha: Tensor, labels: Tensor) -> Tensor:
    """KL to the flat Dirichlet once the true class's evidence is removed."""
    y = _one_hot(labels, alpha)
    return -differential_entropy(y + (1 - y) * alpha) - math.lgamma(alpha.shape[-1])


@in_double
def edl_loss(alpha: Tensor, labels: Tensor, *, kl_weight: float = 1.0) -> Tensor:
    """Evidential deep learning (Sensoy et al., NeurIPS 2018)."""
    risk = _squared_error(alpha, _one_hot(labels, alpha)).sum(-1)
    return risk + kl_weight * kl_regularizer(alpha, labels)


@in_double
def iedl_loss(
    alpha: Tensor,
    labels: Tensor,
    *,
    lambda1: float,
    kl_weight: float = 1.0,
    fisher_weights: bool = True,
) -> Tensor:
    """Fisher-information-based EDL (Deng et al., ICML 2023). It can be negative.

    The paper's two ablations are `lambda1=0` and `fisher_weights=False`.
    """
    weights = trigamma(alpha) if fisher_weights else 1.0
    risk = (weights * _squared_error(alpha, _one_hot(labels, alpha))).sum(-1)
    log_determinant = fisher_log_determinant(alpha)
    return risk - lambda1 * log_determinant + kl_weight * kl_regularizer(alpha, labels)
