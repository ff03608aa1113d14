"""What the heads share that adapt the backbone: weights as values, statistics, and the loss."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat, PrivateAttr
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import batch_norm, cross_entropy
from torch.overrides import TorchFunctionMode

from fewshot_uq.config.pretraining import CROSS_ENTROPY, Loss
from fewshot_uq.config.specs import HeadSpec
from fewshot_uq.methods.base import Head, Prediction, Predictor, Task, widened
from fewshot_uq.methods.evidential import EvidentialHead
from fewshot_uq.methods.text_prior import TextPrior
from fewshot_uq.runtime.errors import InputError

Weights = dict[str, Tensor]
"""One episode's: `weight` and `bias` of its classifier, and by name what it has of the body."""

_BODY, _STATISTICS = "body.", "statistics."
_BLOCK_PIXELS = 3 * 2 * 224**2  # of the queries answered at once, whose maps then stay in the cache


class _BatchNorm(TorchFunctionMode):
    """Within it, every batch norm takes the statistics `given`, or else its batch's own."""

    def __init__(self, given: Weights | None = None, records: bool = False) -> None:
        super().__init__()
        self.given = given
        self.records = records
        self.used: Weights = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is batch_norm:
            return self._normalised(args[0], kwargs["weight"], kwargs["bias"], kwargs["eps"])
        return func(*args, **kwargs or {})

    def _normalised(self, maps: Tensor, weight: Any, bias: Any, eps: float) -> Tensor:
        # Under vmap, torch's own has wrong second derivatives.
        if self.given is None and not self.records and not are_batched(maps.device):
            return batch_norm(maps, None, None, weight, bias, training=True, eps=eps)
        name = f"{_STATISTICS}{len(self.used)}"
        axes = 0, *range(2, maps.ndim)
        if self.given is None:
            mean = maps.mean(axes, keepdim=True)
            variance = (maps - mean).square().mean(axes, keepdim=True)
            self.used[name] = torch.stack([mean, variance])
        else:
            self.used[name] = self.given[name]
        mean, variance = self.used[name]
        scale = (variance + eps).rsqrt() * (1 if weight is None else weight.view_as(mean))
        shift = (0 if bias is None else bias.view_as(mean)) - mean * scale
        return torch.addcmul(shift, maps, scale)


def weights_of(body: nn.Module) -> Weights:
    return {_BODY + name: x for name, x in body.named_parameters()}


def _features(body: nn.Module, weights: Weights, images: Tensor) -> Tensor:
    own = {name.removeprefix(_BODY): x for name, x in weights.items() if name.startswith(_BODY)}
    return functional_call(body, own, images)


def classified(weights: Weights, features: Tensor) -> Tensor:
    return features @ weights["weight"].T + weights["bias"]


def are_batched(device: torch.device) -> bool:
    """A CPU is quicker at one episode after another, and then no figure depends on the chunk."""
    return device.type != "cpu"


def over_episodes(function: Callable[..., Weights], images: Tensor, weights: Weights) -> Weights:
    """`function(images, weights)` of each episode. All tensors have the episodes first."""
    if are_batched(images.device):
        return torch.vmap(function, randomness="different")(images, weights)
    found = [
        function(own, {name: x[n] for name, x in weights.items()}) for n, own in enumerate(images)
    ]
    return {name: torch.stack([own[name] for own in found]) for name in found[0]}


class AdaptingHead(Head):
    """Its methods take one episode, with images (M, C, S, S)."""

    needs_images: ClassVar = True

    loss: Loss = CROSS_ENTROPY  # or an evidential head, such as iedl or file.py:function
    kl_weight: NonNegativeFloat = 0.1  # of an evidential loss
    statistics: str  # of batch norm: the `stored` ones, the `support` set's, or the `queries`' own

    _evidential: EvidentialHead | None = PrivateAttr(None)

    def model_post_init(self, context: Any) -> None:
        from fewshot_uq.methods.registry import build_head  # which lists this head

        if self.loss == CROSS_ENTROPY:
            return
        head = build_head(HeadSpec.checked(self.loss, "loss"))
        is_a_loss = isinstance(head, EvidentialHead) and type(head).fit is EvidentialHead.fit
        if not is_a_loss or head.needs_outliers:
            raise InputError(
                f"'{self.loss}' is no loss of alpha and the labels. Choose {CROSS_ENTROPY}, an "
                "evidential one such as iedl, or file.py:function."
            )
        if unused := head.model_fields_set & {"penalty", *TextPrior.model_fields}:
            raise InputError(f"The loss '{self.loss}': '{unused.pop()}' is for frozen features.")
        assert isinstance(head, EvidentialHead)
        self._evidential = head

    @property
    def evidential(self) -> EvidentialHead | None:
        return self._evidential

    @property
    def transductive(self) -> bool:  # type: ignore[override]
        return self.statistics == "queries"

    @property
    def confidence_score(self) -> str:  # type: ignore[override]
        return self.evidential.confidence_score if self.evidential else "max_prob"

    @property
    def ood_score(self) -> str:  # type: ignore[override]
        return self.evidential.ood_score if self.evidential else "max_prob"

    def inner_loss(self) -> tuple[EvidentialHead, float] | None:
        return (self.evidential, self.kl_weight) if self.evidential else None

    def check_ways(self, n_way: int) -> None:
        if self.evidential:
            self.evidential.check_ways(n_way)

    def mean_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """(M, N) and (M,) -> ()."""
        if not self.evidential:
            return cross_entropy(logits, labels)
        objective = self.evidential.objective(logits.shape[1], len(labels) // logits.shape[1])
        return objective.per_row(widened(logits), labels, self.kl_weight).mean().to(logits.dtype)

    def prediction(self, logits: Tensor, n_shot: int) -> Prediction:
        logits = widened(logits)
        if self.evidential:
            head = self.evidential.for_setting(logits.shape[-1], n_shot)
            return Prediction.from_alpha(head.concentration(logits))
        prediction = Prediction.from_probabilities(logits.softmax(-1))
        return prediction.with_scores(certainty={"max_logit": logits.amax(-1)})

    def support_features(self, body: nn.Module, weights: Weights, support: Tensor) -> Tensor:
        with nullcontext() if self.statistics == "stored" else _BatchNorm():
            return _features(body, weights, support)

    def with_statistics(
        self, body: nn.Module, weights: Weights, support: Tensor
    ) -> tuple[Weights, Tensor]:
        """The weights with the statistics that the queries will need, and the features."""
        with _BatchNorm(records=True) as mode:
            features = _features(body, weights, support)
        return weights | mode.used, features

    def query_logits(self, body: nn.Module, weights: Weights, query: Tensor) -> Tensor:
        def features(block: Tensor) -> Tensor:
            if self.statistics != "support":
                return self.support_features(body, weights, block)
            with _BatchNorm(weights):
                return _features(body, weights, block)

        size = len(query) if self.transductive else max(1, _BLOCK_PIXELS // query[0].numel())
        return classified(weights, torch.cat(list(map(features, query.split(size)))))

    @abstractmethod
    def adaptation(self, task: Task) -> tuple[nn.Module, Callable[[Tensor], Weights]]:
        """The body, and a function from an episode's support set to its weights."""

    def fit(self, task: Task) -> Predictor:
        body, adapted = self.adaptation(task)
        weights = over_episodes(lambda support, _: adapted(support), task.support, {})

        def answer(query: Tensor, own: Weights) -> Weights:
            return {"logits": self.query_logits(body, own, query)}

        n_shot = len(task.labels) // task.n_way
        return lambda x: self.prediction(over_episodes(answer, x, weights)["logits"], n_shot)
