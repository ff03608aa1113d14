"""A user's own loss, as a head or as a whole network's method."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import PrivateAttr, create_model
from torch import Tensor, nn

from fewshot_uq.config.specs import HeadSpec
from fewshot_uq.methods.base import widened
from fewshot_uq.methods.conventions import Convention, convention_of
from fewshot_uq.methods.evidential import ACTIVATIONS, Annealed, Evidence, EvidentialHead, capped
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.plugins import bound_options, code_name, definition
from fewshot_uq.runtime.threads import seeded_alone
from fewshot_uq.solvers.problem import Objective

_FEW_SHOT_ONLY = {"penalty", "transform", "text_prior"}
_COUNTS_CLASSES = re.compile(r"(n|nb|num|number)_?(of_)?(class(es)?|cls|ways?|labels)", re.I)
_OFF_THE_KINK = 1e-12  # a loss's own relu has slope 0 at 0, where the head starts


def _signature(function: Callable[..., Tensor]) -> list[inspect.Parameter]:
    signature = inspect.signature(function.forward if isinstance(function, nn.Module) else function)
    return [
        parameter
        for parameter in signature.parameters.values()
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    ]


def _is_code(default: Any) -> bool:
    """Such as `func=torch.digamma`, which no option could hold."""
    return callable(default) and default is not inspect.Parameter.empty


def _parameters(function: Callable[..., Tensor]) -> dict[str, inspect.Parameter]:
    """Those after alpha and the labels, less what a partial has fixed and is no option."""
    bound = function.keywords if isinstance(function, functools.partial) else {}
    fixed = bound.keys() - (bound_options(function).keys() - {"kl_weight"})
    return {
        x.name: x
        for x in _signature(function)[2:]
        if x.name not in fixed and not _is_code(x.default)
    }


class CustomLoss(EvidentialHead):
    function: ClassVar[Callable[..., Tensor]]
    keywords: ClassVar[list[str]]  # its parameters after the first two

    _by_ways: dict[int, Convention] = PrivateAttr(default_factory=dict)
    _convention: Convention = Convention()  # at the setting that this copy is for

    def _bound(self, n_way: int, kl_weight: float) -> Callable[[Tensor, Tensor], Tensor]:
        known = dict(self) | {"kl_weight": kl_weight}
        keywords = {
            name: n_way if _COUNTS_CLASSES.fullmatch(name) else known[name]
            for name in self.keywords
        }
        return functools.partial(type(self).function, **keywords)

    def check_ways(self, n_way: int) -> None:
        name = type(self).__name__
        for option in filter(_COUNTS_CLASSES.fullmatch, self.model_fields_set):
            if getattr(self, option) != n_way:
                raise InputError(
                    f"The loss '{name}' has {option}={getattr(self, option)}, but the number of "
                    f"classes is {n_way}. Leave the option out, and it gets that number."
                )
        if n_way not in self._by_ways:
            first_two = [parameter.name for parameter in _signature(type(self).function)[:2]]
            self._by_ways[n_way] = convention_of(self._bound(n_way, 0.5), first_two, n_way, name)
        own = self._by_ways[n_way].activation
        if own and own != self.evidence and "evidence" in self.model_fields_set:
            raise InputError(f"The loss '{name}' applies {own} itself. Drop the option evidence.")

    def for_setting(self, n_way: int, n_shot: int) -> Self:
        self.check_ways(n_way)
        convention = self._by_ways[n_way]
        head = self.model_copy(update={"evidence": convention.activation or self.evidence})
        head._convention = convention
        return head

    def prior(self) -> float:
        return 1 if self._convention.prior == 1 else self._convention.prior

    def objective(self, n_way: int, n_shot: int) -> Objective:
        return replace(super().objective(n_way, n_shot), support_size=n_way * n_shot)

    def loss(self, alpha: Tensor, labels: Tensor, kl_weight: float) -> Tensor:
        """`alpha` is evidence or logits, if those are what the function takes."""
        losses = self._convention.call(self._bound(alpha.shape[1], kl_weight), alpha, labels)
        return losses.squeeze(1) if losses.ndim == 2 else losses

    def _argument(self, logits: Tensor) -> Tensor:
        logits = capped(logits) if self.evidence == "exp" else logits
        if self._convention.takes == "alpha":
            return self.concentration(logits)
        if self._convention.takes == "evidence":
            return ACTIVATIONS[self.evidence](logits)
        return logits + _OFF_THE_KINK

    def loss_of_logits(self, logits: Tensor, labels: Tensor, kl_weight: float) -> Tensor:
        """The function sees one episode at a time, since it may look across its rows."""

        def of_episode(argument: Tensor) -> Tensor:
            return self.loss(argument, labels.clone(), kl_weight)

        argument = self._argument(logits)
        if argument.ndim == 2:
            return of_episode(argument)
        episodes = argument.flatten(0, -3)
        try:
            losses = torch.vmap(of_episode, randomness="different")(episodes)
        except RuntimeError:  # it reads values in Python, say
            losses = torch.stack([of_episode(episode.clone()) for episode in episodes])
        return losses.view(logits.shape[:-1])


def _option_type(parameter: inspect.Parameter) -> Any:
    """Its annotation, unless that is text other than a plain type's name; else a guess."""
    plain = {kind.__name__: kind for kind in (bool, int, float, str)}
    annotation = parameter.annotation
    annotation = (
        plain.get(annotation, parameter.empty) if isinstance(annotation, str) else annotation
    )
    if annotation is not parameter.empty:
        return annotation
    if isinstance(parameter.default, bool | str):
        return type(parameter.default)
    return float if isinstance(parameter.default, float) else int | float


def head_of_loss(function: Callable[..., Tensor]) -> type[CustomLoss]:
    """The head for `function(alpha, labels, ...)`, whose further parameters become options."""
    fields: dict[str, Any] = {}
    for name, parameter in _parameters(function).items():
        if name in {*CustomLoss.model_fields, *dir(CustomLoss), *HeadSpec.model_fields}:
            raise InputError(
                f"The loss '{code_name(function)}' must rename its parameter '{name}': it is taken."
            )
        if _COUNTS_CLASSES.fullmatch(name):
            fields[name] = int | None, None
        elif name != "kl_weight":
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[name] = _option_type(parameter), default
    about = inspect.getdoc(definition(function)) or "A loss of your own."
    head = create_model(code_name(function), __base__=CustomLoss, __doc__=about, **fields)
    head.function = staticmethod(function)
    head.keywords = list(_parameters(function))
    return head


class OwnLossNetwork(Annealed):
    """The same loss for a whole network. Its own options stay with the head."""

    evidence: Evidence = "softplus"

    @classmethod
    def of(cls, kind: type[CustomLoss], options: dict[str, Any], where: str) -> Self:
        if unused := options.keys() & _FEW_SHOT_ONLY:
            raise InputError(f"{where}: '{unused.pop()}' is for few-shot heads only.")
        method = cls.checked({k: x for k, x in options.items() if k in cls.model_fields}, where)
        ours = cls.model_fields.keys() - kind.model_fields.keys()
        method._head = kind.checked({k: x for k, x in options.items() if k not in ours}, where)
        return method

    def option_facts(self) -> dict[str, Any]:
        return self.head.model_dump(mode="json", exclude=_FEW_SHOT_ONLY) | dict(self)

    def concentration(self, outputs: Tensor) -> Tensor:
        return self.head.for_setting(outputs.shape[1], 1).concentration(outputs)

    def loss(self, outputs: Tensor, labels: Tensor, epoch: float) -> Tensor:
        return self.head.objective(outputs.shape[1], 1).per_row(
            widened(outputs), labels, self.kl_weight(epoch)
        )

    def probe(self, n_classes: int, epoch: float) -> np.ndarray:
        """For some rows of logits, the loss and then its gradient, (rows, 1 + N)."""
        logits = torch.arange(16.0 * n_classes).cos().view(16, -1) * torch.arange(16)[:, None]
        with seeded_alone():
            losses = self.loss(logits.requires_grad_(), torch.arange(16) % n_classes, epoch)
            (gradient,) = torch.autograd.grad(losses.sum(), logits)
        return np.column_stack([losses.detach(), gradient])
