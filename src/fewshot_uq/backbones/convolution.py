"""The small network's block: convolution, ReLU and max-pooling.

On a CPU, small maps with many channels are convolved as products of spectra. That is the same
function as `nn.Conv2d`, up to rounding, for a third of the arithmetic. Every step is a real matrix
product, so autograd needs no help. A complex product (a + ib)(c + id) takes three real ones
(Gauss): with u = (a + b) c, v = a (d - c) and w = b (c + d), it is (u - w) + i (u + v).
"""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

KERNEL = 5
_LARGEST_SIDE = 16
_FEWEST_CHANNELS = 16


class _Transforms(NamedTuple):
    """For maps of side S, taken as periodic with period P, which has F = P // 2 + 1 frequencies."""

    rows: Tensor  # (2F, S): to real and imaginary parts
    columns: Tensor  # (3P, 2S): to a + b, a and b
    kernel: Tensor  # (3FP, KERNEL^2): to c, d - c and c + d
    columns_back: Tensor  # (2S, 3P): from u, v and w
    rows_back: Tensor  # (S, 2F)


@functools.cache
def _transforms(side: int, dtype: torch.dtype) -> _Transforms:
    period = side + KERNEL // 2  # what wraps round falls on the zero padding
    half = period // 2 + 1

    def waves(count: int, positions: Tensor) -> Tensor:
        turns = torch.outer(torch.arange(count).double(), positions.double()) / period
        return torch.exp(-2j * math.pi * turns)

    down, across = waves(half, torch.arange(side)), waves(period, torch.arange(side))
    rows = torch.stack([down.real, down.imag], 1).flatten(0, 1)
    real = torch.cat([across.real, -across.imag], 1)
    imaginary = torch.cat([across.imag, across.real], 1)
    offsets = KERNEL // 2 - torch.arange(KERNEL)
    taps = torch.kron(waves(half, offsets), waves(period, offsets))
    # The frequencies left out mirror those between zero and the highest.
    copies = torch.where(2 * torch.arange(half) % period == 0, 1, 2).repeat_interleave(2)
    matrices = (
        rows,
        torch.stack([real + imaginary, real, imaginary], 1).flatten(0, 1),
        torch.stack([taps.real, taps.imag - taps.real, taps.real + taps.imag], 1).flatten(0, 1),
        torch.stack([real + imaginary, imaginary, -real], 1).flatten(0, 1).T,
        rows.T * copies / period**2,
    )
    return _Transforms(*(matrix.to(dtype).contiguous() for matrix in matrices))


def spectral_convolution(maps: Tensor, weight: Tensor) -> Tensor:
    """(S, S, B, C) and (O, C, KERNEL, KERNEL) -> (S, S, B, O), with zero padding."""
    side, _, batch, channels = maps.shape
    outputs = len(weight)
    to = _transforms(side, maps.dtype)
    spectra = (to.rows @ maps.reshape(side, -1)).view(-1, 2 * side, batch * channels)
    half = len(spectra)
    spectra = to.columns.expand(half, -1, -1).bmm(spectra).view(-1, batch, channels)
    kernels = (to.kernel @ weight.reshape(outputs * channels, -1).T).view(-1, outputs, channels)
    products = spectra.bmm(kernels.mT).view(half, -1, batch * outputs)
    products = to.columns_back.expand(half, -1, -1).bmm(products)
    return (to.rows_back @ products.view(2 * half, -1)).view(side, side, batch, outputs)


class ConvolutionBlock(nn.Conv2d):
    """(B, C, S, S) -> (B, O, S // 2, S // 2). Pooling precedes ReLU, which gives the same."""

    def __init__(self, channels: int, outputs: int) -> None:
        super().__init__(channels, outputs, KERNEL, padding=KERNEL // 2)

    def forward(self, input: Tensor) -> Tensor:
        batch, channels, side, _ = input.shape
        if input.device.type != "cpu" or side > _LARGEST_SIDE or channels < _FEWEST_CHANNELS:
            weight = self.weight.to(memory_format=torch.channels_last)  # pools far faster
            maps = self._conv_forward(input, weight, self.bias)
            return nn.functional.max_pool2d(maps, 2).relu()
        assert self.bias is not None
        maps = spectral_convolution(input.permute(2, 3, 0, 1), self.weight)
        # As one image with B x O channels, the maps are pooled without being moved.
        pooled = nn.functional.max_pool2d(maps.view(1, side, side, -1).permute(0, 3, 1, 2), 2)
        pooled = pooled.permute(0, 2, 3, 1).view(side // 2, side // 2, batch, -1)
        return (pooled + self.bias).relu().permute(2, 3, 0, 1)
