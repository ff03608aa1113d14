from collections.abc import Callable
from typing import ClassVar, Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from fewshot_uq.methods.adaptation import AdaptingHead, Weights, classified, weights_of
from fewshot_uq.methods.base import Task
from fewshot_uq.runtime.errors import InputError, first_line

_BETAS, _EPSILON = (0.9, 0.999), 1e-8  # Adam's usual ones
_FIRST_LOGIT = 5  # of a class's own mean, roughly


def _last_block(body: nn.Module, used: Weights) -> Weights:
    """The last of a run of like blocks, or else the last layer with a matrix, and what follows."""
    place = {id(x): n for n, x in enumerate(used.values())}
    starts = []
    for module in body.modules():
        if isinstance(module, nn.Sequential | nn.ModuleList) and len(set(map(type, module))) == 1:
            for block in module:
                own = [x for x in block.parameters() if id(x) in place]
                if any(x.ndim > 1 for x in own):
                    starts.append(place[id(own[0])])
    matrices = [n for n, x in enumerate(used.values()) if x.ndim > 1]
    return dict(list(used.items())[max(starts or matrices, default=0) :])


def _used_weights(body: nn.Module, images: Tensor) -> Weights:
    """Those that the features depend on, which with `--layer` are not all."""
    weights = weights_of(body)
    try:
        with torch.enable_grad():
            total = body(images).sum()
            slopes = torch.autograd.grad(total, list(weights.values()), allow_unused=True)
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"finetune needs a backbone that gradients pass through: {first_line(error)}"
        ) from error
    pairs = zip(weights.items(), slopes, strict=True)
    return {name: x for (name, x), slope in pairs if slope is not None}


class FineTune(AdaptingHead):
    """Adam on the support set, from a classifier of class means (after Dhillon et al. 2020)."""

    search_space: ClassVar = {"rate": [1e-5, 1e-4, 1e-3], "steps": [10, 25, 50]}

    statistics: Literal["stored", "support", "queries"] = "stored"
    layers: Literal["last", "all"] = "last"
    steps: PositiveInt = 25
    rate: PositiveFloat = 1e-4
    classifier_rate: PositiveFloat = 1e-2

    def _adapted(self, body: nn.Module, start: Weights, support: Tensor, task: Task) -> Weights:
        # The classifier's features start centred and of about unit length, whatever the backbone.
        features = self.support_features(body, {}, support).detach()
        center = features.mean(0)
        scale = (features - center).square().sum(1).mean().clamp_min(1e-12).rsqrt()
        means = (task.one_hot / task.one_hot.sum(0)).T @ (features - center) * scale
        weights = start | {"weight": _FIRST_LOGIT * means, "bias": torch.zeros_like(means[:, 0])}

        def loss(weights: Weights) -> Tensor:
            features = (self.support_features(body, weights, support) - center) * scale
            return self.mean_loss(classified(weights, features), task.labels)

        # torch.optim changes tensors in place, which vmap does not allow.
        first = {name: torch.zeros_like(x) for name, x in weights.items()}
        second = dict(first)
        for step in range(1, self.steps + 1):
            for name, slope in torch.func.grad(loss)(weights).items():
                first[name] = slope.lerp(first[name], _BETAS[0])
                second[name] = slope.square().lerp(second[name], _BETAS[1])
                spread = (second[name] / (1 - _BETAS[1] ** step)).sqrt_().add_(_EPSILON)
                rate = self.rate if name in start else self.classifier_rate
                size = rate / (1 - _BETAS[0] ** step)
                weights[name] = weights[name].addcdiv(first[name], spread, value=-size)
        weights["weight"] = weights["weight"] * scale
        weights["bias"] = weights["bias"] - weights["weight"] @ center
        if self.statistics != "support":
            return weights
        return self.with_statistics(body, weights, support)[0]

    def adaptation(self, task: Task) -> tuple[nn.Module, Callable[[Tensor], Weights]]:
        body = task.backbone
        assert body is not None
        used = _used_weights(body, task.support[0, :1])
        start = used if self.layers == "all" else _last_block(body, used)
        body.requires_grad_(False)  # no gradient is then followed into the frozen layers
        return body, lambda support: self._adapted(body, start, support, task)
