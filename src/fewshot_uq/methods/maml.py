from collections.abc import Callable
from typing import Any, ClassVar, Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from fewshot_uq.backbones.fewshot_networks import MetaLearned
from fewshot_uq.config.pretraining import CROSS_ENTROPY
from fewshot_uq.methods.adaptation import AdaptingHead, Weights, classified, weights_of
from fewshot_uq.methods.base import Task
from fewshot_uq.runtime.errors import InputError


class MAML(AdaptingHead):
    """Gradient steps from a meta-learned start (Finn et al. 2017)."""

    sets_statistics: ClassVar = True
    search_space: ClassVar = {"steps": [1, 3, 10], "rate": [0.01, 0.03, 0.1, 0.5]}

    statistics: Literal["support", "queries"] = "support"
    # By default, these three are as in meta-training.
    steps: PositiveInt | None = None
    rate: PositiveFloat | None = None
    anil: bool | None = None  # whether only the classifier adapts (Raghu et al. 2020)

    def adapted(
        self,
        start: MetaLearned,
        support: Tensor,
        labels: Tensor,
        n_way: int,
        first_order: bool = False,
    ) -> Weights:
        """Differentiable with respect to the start."""
        body = start.body
        steps = self.steps or start.inner.steps
        rate = self.rate or start.inner.rate
        anil = start.inner.anil if self.anil is None else self.anil
        weights = {
            "weight": start.classifier.weight.expand(n_way, -1),
            "bias": start.classifier.bias.expand(n_way),
        }
        if anil:
            statistics, fixed = self.with_statistics(body, {}, support)
        else:
            weights |= weights_of(body)

        def loss(weights: Weights) -> Tensor:
            features = fixed if anil else self.support_features(body, weights, support)
            return self.mean_loss(classified(weights, features), labels)

        rates = dict.fromkeys(weights, rate)
        if start.inner.ways:  # a class's gradient falls with the ways, and its step must not
            rates["weight"] = rates["bias"] = rate * n_way / start.inner.ways
        for _ in range(steps):
            with torch.set_grad_enabled(torch.is_grad_enabled() and not first_order):
                slopes = torch.func.grad(loss)(weights)
            weights = {name: x - rates[name] * slopes[name] for name, x in weights.items()}
        if anil:
            return weights | statistics
        return weights if self.transductive else self.with_statistics(body, weights, support)[0]

    def adaptation(self, task: Task) -> tuple[nn.Module, Callable[[Tensor], Weights]]:
        start: Any = getattr(task.backbone, "module", task.backbone)
        if not isinstance(start, MetaLearned):
            raise InputError(
                "maml needs a meta-learned backbone, and all of it: a folder of 'pretrain "
                "--objective maml', or conv4 with a checkpoint of learn2learn. Else use finetune."
            )
        if (ways := start.classifier.out_features) not in (1, task.n_way):
            raise InputError(
                f"The backbone was meta-trained for {ways} ways, not {task.n_way}. Set --ways "
                f"{ways}, or meta-train it with --shared-classifier."
            )
        if start.inner.loss != CROSS_ENTROPY and "loss" not in self.model_fields_set:
            raise InputError(
                f"The backbone was meta-trained with the inner loss {start.inner.loss}. Name the "
                f"one to test with, as in 'maml(loss={start.inner.loss})'."
            )
        return start.body, lambda support: self.adapted(start, support, task.labels, task.n_way)
