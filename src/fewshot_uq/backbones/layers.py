"""Taking a model's features from one of its inner modules."""

from typing import Any, NoReturn

from torch import Tensor, nn

from fewshot_uq.runtime.errors import InputError, unknown


class _Reached(Exception):
    """Carries a module's output out of the forward pass, which it ends. No thread shares it."""


def _stop(module: nn.Module, inputs: Any, output: Any) -> NoReturn:
    raise _Reached(output)


class UpToLayer(nn.Module):
    """The mean, over positions or tokens, of what the module gives when it is first called."""

    def __init__(self, model: nn.Module, inner: nn.Module, layer: str) -> None:
        """`layer` is a name in `inner`, which is the model without any wrapper of ours."""
        super().__init__()
        modules = dict(list(inner.named_modules())[1:])
        if layer not in modules:
            raise unknown("layer", layer, sorted(modules, key=lambda name: name.count(".")))
        modules[layer].register_forward_hook(_stop)
        self.model = model
        self.layer = layer
        self.is_channels_last = getattr(inner, "output_fmt", "") == "NHWC"

    def extra_repr(self) -> str:
        return self.layer

    def forward(self, images: Tensor) -> Any:
        try:
            self.model(images)
        except _Reached as reached:
            (output,) = reached.args
        else:
            raise InputError(f"The model never calls '{self.layer}' itself. Name a part of it.")
        output = output[0] if isinstance(output, tuple | list) else output
        if isinstance(output, Tensor) and output.ndim > 1 and len(output) != len(images):
            raise InputError(f"The first axis of what '{self.layer}' gives is not the images.")
        if not isinstance(output, Tensor) or output.ndim not in (3, 4):
            return output
        # Images are square, so the two axes of equal length are the positions.
        ends_in_channels = output.ndim == 3 or output.shape[2] != output.shape[3]
        if ends_in_channels or (self.is_channels_last and output.shape[1] == output.shape[2]):
            return output.flatten(1, -2).mean(1)
        return output.mean((2, 3))
