"""The few-shot literature's networks. Each maps images (B, C, S, S) to features (B, D)."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from torch import Tensor, nn
from torch.nn.functional import leaky_relu, max_pool2d

from fewshot_uq.config.pretraining import CROSS_ENTROPY

Pooling = Literal["average", "max", "flatten"]


def _vectors(maps: Tensor, pooling: Pooling) -> Tensor:
    if pooling == "flatten":
        return maps.flatten(1)
    return maps.mean((2, 3)) if pooling == "average" else maps.amax((2, 3))


def _convolution(
    inputs: int, outputs: int, size: int = 3, stride: int = 1, bias: bool = False
) -> nn.Conv2d:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=bias)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out")
    return convolution


class _Pooling(nn.Module):
    pooling: Pooling

    def extra_repr(self) -> str:
        return self.pooling  # no weight shows it, and a backbone's fingerprint must


class Conv4(_Pooling):
    """Vinyals et al. (2016). Pooling precedes ReLU, which gives the same for less work."""

    widths = (64, 64, 64, 64)

    def __init__(
        self,
        widths: Sequence[int] = widths,
        channels: int = 3,
        pooling: Pooling = "flatten",
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.pooling = pooling
        self.blocks = nn.Sequential()
        for inputs, outputs in itertools.pairwise([channels, *widths]):
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=bias)
            self.blocks.append(
                nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.MaxPool2d(2), nn.ReLU())
            )

    def forward(self, images: Tensor) -> Tensor:
        return _vectors(self.blocks(images), self.pooling)


class _ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1 = _convolution(inputs, outputs)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = _convolution(outputs, outputs)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.conv3 = _convolution(outputs, outputs)
        self.bn3 = nn.BatchNorm2d(outputs)
        self.shortcut = nn.Sequential(_convolution(inputs, outputs, 1), nn.BatchNorm2d(outputs))

    def forward(self, maps: Tensor) -> Tensor:
        inner = leaky_relu(self.bn1(self.conv1(maps)), 0.1, inplace=True)
        inner = leaky_relu(self.bn2(self.conv2(inner)), 0.1, inplace=True)
        return leaky_relu(max_pool2d(self.bn3(self.conv3(inner)) + self.shortcut(maps), 2), 0.1)


class ResNet12(_Pooling):
    """Oreshkin et al. (2018), at the widths of Lee et al. (2019)."""

    widths = (64, 160, 320, 640)

    def __init__(
        self, widths: Sequence[int] = widths, channels: int = 3, pooling: Pooling = "average"
    ) -> None:
        super().__init__()
        sizes = itertools.pairwise([channels, *widths])
        self.pooling = pooling
        self.blocks = nn.Sequential(*itertools.starmap(_ResidualBlock, sizes))

    def forward(self, images: Tensor) -> Tensor:
        return _vectors(self.blocks(images), self.pooling)


class _WideBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, strides_late: bool) -> None:
        super().__init__()
        first, second = (1, stride) if strides_late else (stride, 1)
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = _convolution(inputs, outputs, 3, first, strides_late)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.conv2 = _convolution(outputs, outputs, 3, second, strides_late)
        is_same = inputs == outputs and stride == 1
        self.shortcut = None if is_same else _convolution(inputs, outputs, 1, stride, strides_late)
        self.strides_late = strides_late

    def forward(self, maps: Tensor) -> Tensor:
        active = self.bn1(maps).relu()
        if self.shortcut is not None:
            maps = self.shortcut(maps if self.strides_late else active)
        return maps + self.conv2(self.bn2(self.conv1(active)).relu())


class WideResNet(_Pooling):
    """WRN-28 (Zagoruyko and Komodakis 2016).

    `strides_late` is FEAT's variant: it strides in a block's second convolution, has biases, and
    takes a shortcut from before the activation.
    """

    widths = (160, 320, 640)

    def __init__(
        self,
        widths: Sequence[int] = widths,
        channels: int = 3,
        pooling: Pooling = "average",
        strides_late: bool = False,
    ) -> None:
        super().__init__()
        self.pooling = pooling
        self.conv1 = _convolution(channels, 16, bias=strides_late)
        self.blocks = nn.Sequential()
        for n, (inputs, outputs) in enumerate(itertools.pairwise([16, *widths])):
            first = _WideBlock(inputs, outputs, 2 if n else 1, strides_late)
            rest = (_WideBlock(outputs, outputs, 1, strides_late) for _ in range(3))
            self.blocks.append(nn.Sequential(first, *rest))
        self.bn1 = nn.BatchNorm2d(widths[-1])

    def forward(self, images: Tensor) -> Tensor:
        return _vectors(self.bn1(self.blocks(self.conv1(images))).relu(), self.pooling)


class InnerLoop(NamedTuple):
    steps: int
    rate: float
    anil: bool = False
    loss: str = CROSS_ENTROPY
    ways: int | None = None  # that the rate was learned for, if it is known


class MetaLearned(nn.Module):
    """MAML's start. It gives the body's features. A classifier of one row serves every class."""

    def __init__(self, body: nn.Module, width: int, rows: int, inner: InnerLoop) -> None:
        super().__init__()
        self.body = body
        self.classifier = nn.Linear(width, rows)
        self.inner = inner

    def forward(self, images: Tensor) -> Tensor:
        return self.body(images)


FEWSHOT_NETWORKS: dict[str, Any] = {"conv4": Conv4, "resnet12": ResNet12, "wrn28_10": WideResNet}
