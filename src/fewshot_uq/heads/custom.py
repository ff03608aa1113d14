"""A user's own loss as a head."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from pydantic import create_model
from torch import Tensor

from fewshot_uq.errors import InputError
from fewshot_uq.heads.evidential import EvidentialHead
from fewshot_uq.heads.spec import HeadSpec
from fewshot_uq.solvers.solver import Solver


class CustomLoss(EvidentialHead):
    function: ClassVar[Callable[..., Tensor]]

    def uses_torch_solver(self, solver: Solver) -> bool:
        return True

    def loss(self, alpha: Tensor, labels: Tensor, kl_weight: float) -> Tensor:
        function = type(self).function
        known = dict(self) | {"kl_weight": kl_weight}
        names = list(inspect.signature(function).parameters)[2:]
        rows, row_labels = alpha.flatten(0, -2), labels.expand(alpha.shape[:-1]).flatten()
        losses = function(
            rows, row_labels, **{name: known[name] for name in names if name in known}
        )
        if not isinstance(losses, Tensor) or losses.shape != row_labels.shape:
            raise InputError(
                f"The loss '{function.__name__}' must return one value for each row of alpha, "
                "shape (rows,). Do not take the mean."
            )
        return losses.view(alpha.shape[:-1])


def _option_type(parameter: inspect.Parameter) -> Any:
    """Its annotation, unless that is text other than a plain type's name; else a guess."""
    plain = {kind.__name__: kind for kind in (bool, int, float, str)}
    annotation = parameter.annotation
    annotation = (
        plain.get(annotation, parameter.empty) if isinstance(annotation, str) else annotation
    )
    if annotation is not parameter.empty:
        return annotation
    return type(parameter.default) if isinstance(parameter.default, bool | str) else float


def head_of_loss(function: Callable[..., Tensor]) -> type[CustomLoss]:
    """The head for `function(alpha, labels, ...)`, whose further parameters become options."""
    fields: dict[str, Any] = {}
    for name, parameter in list(inspect.signature(function).parameters.items())[2:]:
        if name in {*CustomLoss.model_fields, *dir(CustomLoss), *HeadSpec.model_fields}:
            raise InputError(
                f"The loss '{function.__name__}' must rename its parameter '{name}': it is taken."
            )
        is_variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if name != "kl_weight" and not is_variadic:
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[name] = _option_type(parameter), default
    about = inspect.getdoc(function) or "A loss of your own."
    head = create_model(function.__name__, __base__=CustomLoss, __doc__=about, **fields)
    head.function = function
    return head
