"""The networks: a body that gives features, and dense layers on top of it."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fewshot_uq.backbones.convolution import ConvolutionBlock
from fewshot_uq.backbones.factory import Pooled, made_by, outputs_keyword
from fewshot_uq.backbones.fewshot_networks import FEWSHOT_NETWORKS
from fewshot_uq.config.backbone import is_code
from fewshot_uq.config.networks import OWN_NETWORKS
from fewshot_uq.runtime.errors import InputError, did_you_mean, first_line, listed
from fewshot_uq.runtime.plugins import load_object

_VGG16_STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # channels, convolutions
_VGG16_DROPOUT = 0.5
_SMALLEST_SIDE = {"mlp": 1, "convnet": 8, "conv4": 16, "resnet12": 16, "wrn28_10": 4}
_SMALLEST_SIDE |= {"vgg16": 32, "vgg16_dropout": 32}


class Network(nn.Module):
    """Dropout is confined to `top`, so sampling it runs the body once."""

    def __init__(
        self, body: nn.Module, widths: Sequence[int], dropout: float | list[float]
    ) -> None:
        super().__init__()
        rates = dropout if isinstance(dropout, list) else [dropout] * len(widths[1:])
        layers = [
            layer
            for rate, sizes in zip(rates, itertools.pairwise(widths), strict=True)
            for layer in (nn.Dropout(rate), nn.Linear(*sizes), nn.ReLU())
        ]
        self.body = body
        self.top = nn.Sequential(*layers[:-1])

    def forward(self, inputs: Tensor) -> Tensor:
        return self.top(self.body(inputs))


def _vgg16(channels: int) -> nn.Module:
    body = nn.Sequential()
    for outputs, count in _VGG16_STAGES:
        for _ in range(count):
            convolution = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
            nn.init.kaiming_normal_(convolution.weight, mode="fan_out")
            body.extend([convolution, nn.BatchNorm2d(outputs), nn.ReLU()])
            channels = outputs
        body.append(nn.MaxPool2d(2))
    return body.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten()])


@dataclass(frozen=True)
class Architecture:
    name: str
    shape: tuple[int, ...]  # of one input: (C, S, S), or (D,)
    pretrained: bool = False
    widths: tuple[int, ...] | None = None  # of a few-shot network's stages, if not its usual ones

    def __post_init__(self) -> None:
        if self.name != "mlp" and not is_code(self.name) and len(self.shape) == 1:
            raise InputError(f"The data are vectors, not images, so use mlp, not '{self.name}'.")
        if self.shape[-1] < (side := _SMALLEST_SIDE.get(self.name, 1)):
            raise InputError(f"{self.name} needs images of {side} px or more. Set --image-size.")
        if self.pretrained and (self.name in OWN_NETWORKS or is_code(self.name)):
            raise InputError(f"{self.name} has no pretrained weights. Name a timm model.")
        usual = getattr(FEWSHOT_NETWORKS.get(self.name), "widths", ())
        if self.widths and not usual:
            raise InputError(f"Only {listed(FEWSHOT_NETWORKS)} take widths, not '{self.name}'.")
        if self.widths and len(self.widths) != len(usual):
            raise InputError(f"{self.name} takes {len(usual)} widths, not {len(self.widths)}.")

    def build(self, outputs: int, dropout: float = 0.0) -> Network:
        if self.name == "mlp":
            body = nn.Sequential(nn.Flatten(), nn.Linear(math.prod(self.shape), 128), nn.ReLU())
            return Network(body, [128, 128, outputs], dropout)
        if self.name == "convnet":
            blocks = (ConvolutionBlock(channels, 64) for channels in (self.shape[0], 64, 64))
            width = 64 * (self.shape[-1] // 8) ** 2
            return Network(
                nn.Sequential(*blocks, nn.Flatten()), [width, 64, 64, 64, outputs], dropout
            )
        if self.name in ("vgg16", "vgg16_dropout"):
            rates = dropout if self.name == "vgg16" else [dropout or _VGG16_DROPOUT] * 2 + [0.0]
            return Network(_vgg16(self.shape[0]), [512, 512, 512, outputs], rates)
        if is_code(self.name):
            return self._from_code(outputs, dropout)
        features, width = self.body()
        return Network(features, [width, outputs], dropout)

    def _from_code(self, outputs: int, dropout: float) -> Network:
        keyword = outputs_keyword(factory := load_object(self.name))
        module = made_by(factory, self.name, **({keyword: outputs} if keyword else {}))
        body = Pooled(module, self.name).eval()
        try:
            with torch.no_grad():
                width = body(torch.zeros(2, *self.shape)).shape[1]
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{self.name} fails on inputs of shape {self.shape}: {first_line(error)}"
            ) from error
        if keyword and width != outputs:
            raise InputError(f"{self.name}({keyword}={outputs}) gives {width} outputs.")
        if keyword and dropout:
            raise InputError(f"dropout needs features. Give a factory without {keyword}.")
        return Network(body, [] if keyword else [width, outputs], dropout)

    def body(self) -> tuple[nn.Module, int]:
        """A few-shot network or a timm model, and the width of its features."""
        if (kind := FEWSHOT_NETWORKS.get(self.name)) is None:
            return self._from_timm()
        body = kind(self.widths or kind.widths, self.shape[0])
        with torch.no_grad():
            return body, body.eval()(torch.zeros(1, *self.shape)).shape[1]

    def _from_timm(self) -> tuple[nn.Sequential, int]:
        import timm
        from torchvision.transforms import Normalize

        name = self.name.removeprefix("timm/")
        if ":" not in name and not timm.is_model(name):
            hint = did_you_mean(name, [*OWN_NETWORKS, *timm.list_models()])
            hint = hint or f"Choose {listed(OWN_NETWORKS)} or timm's."
            raise InputError(f"There is no network '{name}'. {hint}")
        try:
            about = None if ":" in name else timm.models.get_pretrained_cfg(name)
            size = {"img_size": self.shape[-1]} if about and about.fixed_input_size else {}
            model = timm.create_model(
                name, self.pretrained, num_classes=0, in_chans=self.shape[0], **size
            )
            body = nn.Sequential(model)
            if self.pretrained:
                body.insert(0, Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"]))
            with torch.no_grad():
                return body, body.eval()(torch.zeros(2, *self.shape)).shape[1]
        except Exception as error:
            raise InputError(
                f"timm could not build '{name}' for images of {self.shape[-1]} px "
                f"({first_line(error)}). Check its name and --image-size"
                + (", and the connection to huggingface.co." if self.pretrained else ".")
            ) from error
