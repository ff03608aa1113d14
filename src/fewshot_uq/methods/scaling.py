"""The scale from a head's class scores to logits, as far as a support set can tell it.

It changes no answer, only how sure the head is. The constants were fitted on validation classes
of a Conv-4, a ResNet-18 and DINOv2, on CIFAR-10's training images and on digits.
"""

import math
from collections.abc import Callable
from typing import Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor

from fewshot_uq.methods.base import Head, ranks_in_class, widened

Scale = PositiveFloat | Literal["auto"]
Scorer = Callable[[Tensor, Tensor, Tensor], Tensor]
"""(support (E, M, D), one-hot labels (M, N), images (E, Q, D)) -> class scores (E, Q, N)."""

_FOLDS = 5
_NEWTON_STEPS = 6
_USUAL_NOISE = 0.18  # of wrong classes' scores, as a share of a support image's lead
_GUESS = 2.7
_GUESS_WEIGHT = 2.0  # the precision of the guess's logarithm
_MISSING_SHOT = 0.15  # what cross-validation loses with the shot that it leaves out
_TINY = 1e-30


class ScaledHead(Head):
    """A head whose probabilities are a softmax of its class scores times `scale`."""

    scale: Scale = "auto"

    def scale_for(self, scorer: Scorer, support: Tensor, one_hot: Tensor) -> Tensor | float:
        """The option's value, or else one for each episode, (E, 1, 1)."""
        return _fitted_scale(scorer, support, one_hot) if self.scale == "auto" else self.scale


def likeliest_factor(logits: Tensor, one_hot: Tensor, prior_weight: float) -> Tensor:
    """(E, 1, 1): for the logits (E, M, N), under a log-normal prior around 1. By Fisher scoring."""
    log_factor = torch.zeros_like(logits[:, :1, :1])
    for _ in range(_NEWTON_STEPS):
        scaled = logits * log_factor.exp()
        shares = scaled.softmax(2)
        scaled = scaled - (shares * scaled).sum(2, keepdim=True)
        slope = (one_hot * scaled).sum((1, 2), keepdim=True) - prior_weight * log_factor
        curvature = (shares * scaled.square()).sum((1, 2), keepdim=True) + prior_weight
        log_factor = log_factor + (slope / curvature).clamp(-0.5, 0.5)
    return log_factor.exp()


def has_company(one_hot: Tensor) -> Tensor:
    """(M, N) -> (M,): whether each image's class has another, so that it can be left out."""
    return one_hot @ one_hot.sum(0) > 1


def left_out_of_folds(one_hot: Tensor, count: int) -> Tensor:
    """(M, N) -> (count, M) bool. Each class's images are dealt to the folds in turn."""
    folds = torch.arange(count, device=one_hot.device)[:, None]
    return has_company(one_hot) & (ranks_in_class(one_hot) % count == folds)


def _cross_validated(scorer: Scorer, support: Tensor, one_hot: Tensor, own: Tensor) -> Tensor:
    """Each support image's scores from a fit without it, or `own` if it is alone in its class."""
    scores = own.clone()
    for is_out in left_out_of_folds(one_hot, min(_FOLDS, int(one_hot.sum(0).max()))):
        if is_out.any():
            left_out = scorer(support[:, ~is_out], one_hot[~is_out], support[:, is_out])
            scores[:, is_out] = widened(left_out)
    return scores


def _fitted_scale(scorer: Scorer, support: Tensor, one_hot: Tensor) -> Tensor:
    """A guess from how the wrong classes' scores scatter, which cross-validation then corrects."""
    size, n_way = one_hot.shape
    own = widened(scorer(support, one_hot, support))
    held_out = _cross_validated(scorer, support, one_hot, own)
    is_true = widened(one_hot)
    is_wrong = 1 - is_true

    def above_the_wrong(scores: Tensor) -> Tensor:
        return scores - (scores * is_wrong).sum(2, keepdim=True) / (n_way - 1)

    lead = (above_the_wrong(own) * is_true).sum((1, 2), keepdim=True) / size
    squares = (above_the_wrong(held_out).square() * is_wrong).sum((1, 2), keepdim=True)
    noise = ((squares + (_USUAL_NOISE * lead) ** 2) / (size * (n_way - 2) + 1)).sqrt()
    guess = _GUESS / (noise * lead).clamp_min(_TINY).sqrt()

    is_tested = has_company(is_true)
    if not is_tested.any():
        return guess
    factor = likeliest_factor(guess * held_out[:, is_tested], is_true[is_tested], _GUESS_WEIGHT)
    return guess * factor * math.exp(_MISSING_SHOT * n_way / size)
