"""Modules from the user's own code, and what they return."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from fewshot_uq.runtime.errors import InputError, first_line

_NAMES_OF_OUTPUTS = ("num_classes", "n_classes")


def made_by(factory: Any, reference: str, **keywords: int) -> nn.Module:
    try:
        module = copy.deepcopy(factory) if isinstance(factory, nn.Module) else factory(**keywords)
    except Exception as error:
        raise InputError(f"Calling {reference}() failed with {first_line(error)}") from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{reference} gave a {type(module).__name__}, not a torch.nn.Module.")
    return module


def outputs_keyword(factory: Any) -> str | None:
    """The parameter that says how many outputs to give, if it makes a whole classifier."""
    is_called = callable(factory) and not isinstance(factory, nn.Module)
    parameters = inspect.signature(factory).parameters if is_called else {}
    return next((name for name in _NAMES_OF_OUTPUTS if name in parameters), None)


def pooled(output: Any, label: str) -> Tensor:
    """(B, D) from a model's output: a vector an image, or a map (B, D, H, W) that is averaged."""
    if isinstance(output, Tensor) and output.ndim in (2, 4):
        return output if output.ndim == 2 else output.mean((2, 3))
    if isinstance(output, Tensor):
        found = f"shape {tuple(output.shape)}"
    else:
        found = "a dictionary" if isinstance(output, Mapping) else f"a {type(output).__name__}"
    raise InputError(
        f"The backbone '{label}' returns {found}. Make it return one tensor of features, "
        "(images, width) or (images, width, H, W)."
    )


class Pooled(nn.Module):
    def __init__(self, module: nn.Module, label: str) -> None:
        super().__init__()
        self.module = module
        self.label = label

    def forward(self, inputs: Tensor) -> Tensor:
        return pooled(self.module(inputs), self.label)
