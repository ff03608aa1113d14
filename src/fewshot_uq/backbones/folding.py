"""Folding batch norm into the convolution before it, which saves a pass over every map."""

import weakref
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights


def _pairs(module: nn.Module, inputs: Tensor) -> dict[nn.Conv2d, nn.BatchNorm2d]:
    """Each convolution whose output is a batch norm's input. Any forward code can be watched."""
    outputs: dict[nn.Conv2d, weakref.ref[Tensor]] = {}
    pairs = {}

    def watch(layer: nn.Module, given: tuple[Any, ...], output: Tensor) -> None:
        if isinstance(layer, nn.Conv2d):
            outputs[layer] = weakref.ref(output)
        elif isinstance(layer, nn.BatchNorm2d) and layer.track_running_stats and given:
            pairs.update({conv: layer for conv, made in outputs.items() if made() is given[0]})

    hooks = [layer.register_forward_hook(watch) for layer in module.modules()]
    module(inputs)
    for hook in hooks:
        hook.remove()
    return pairs


@torch.no_grad()
def fold_batch_norm(module: nn.Module, inputs: Tensor) -> None:
    """In place. That is wrong if anything else reads such a convolution's output, so check it."""
    pairs = _pairs(module, inputs)
    for conv, norm in pairs.items():
        assert norm.running_mean is not None and norm.running_var is not None
        statistics = norm.running_mean, norm.running_var, norm.eps
        conv.weight, conv.bias = fuse_conv_bn_weights(
            conv.weight, conv.bias, *statistics, norm.weight, norm.bias
        )
    for parent in list(module.modules()):
        for name, child in list(parent.named_children()):
            if child in pairs.values():  # timm's hold their activation, which stays
                setattr(parent, name, nn.Sequential(*child.children()))
