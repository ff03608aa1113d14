"""Random flips, crops, rotations, zooms and colour changes, drawn for each image of a batch.

torchvision's transforms draw once for a whole batch, and are slow an image at a time. Draws are
made on the CPU, so that every device trains on the same images.
"""

import math
from collections.abc import Collection

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from fewshot_uq.runtime.devices import is_apple

_PADDING_SHARE = 1 / 8  # 4 px at 32 px
_LARGEST_ANGLE = math.radians(15)
_LEAST_AREA, _WIDEST_ASPECT = 0.3, 4 / 3  # of a zoom
_JITTER = 0.4  # of brightness, contrast and saturation


def _zoomed(maps: Tensor) -> Tensor:
    """Affine maps (B, 2, 3) that go on to a random rectangle inside the image."""
    area, aspect, *place = torch.rand(4, len(maps))
    side = (_LEAST_AREA + (1 - _LEAST_AREA) * area).sqrt()
    stretch = _WIDEST_ASPECT ** (aspect - 0.5)
    sides = torch.stack([side * stretch, side / stretch], 1).clamp_max(1)
    maps = maps * sides[..., None]
    maps[..., 2] += (1 - sides) * (2 * torch.stack(place, 1) - 1)
    return maps


def _recoloured(images: Tensor) -> Tensor:
    factors = 1 + _JITTER * (2 * torch.rand(3, len(images), 1, 1, 1) - 1)
    brightness, contrast, saturation = factors.to(images)
    images = (images * brightness).clamp_(0, 1)
    images = images.mean((1, 2, 3), keepdim=True).lerp(images, contrast).clamp_(0, 1)
    return images.mean(1, keepdim=True).lerp(images, saturation).clamp_(0, 1)


def augmented(images: Tensor, kinds: Collection[str], size: int | None = None) -> Tensor:
    """Floats (B, C, S, S) from 0 to 1, at `size` if given; black where nothing is left to show."""
    side = images.shape[-1]
    size = size or side
    if not kinds and size == side:
        return images  # vectors too
    count, channels = images.shape[:2]
    padding = max(1, round(side * _PADDING_SHARE)) if "crop" in kinds else 0
    x, y = torch.randint(-padding, padding + 1, (2, count)) * 2 / side
    # Drawn even if unused, so that one kind does not change another's draws.
    mirror = 1 - torch.randint(2, (count,)) * (2 if "flip" in kinds else 0)
    angle = (2 * torch.rand(count) - 1) * (_LARGEST_ANGLE if "rotate" in kinds else 0)
    cos, sin = angle.cos(), angle.sin()
    maps = torch.stack([mirror * cos, -mirror * sin, x, sin, cos, y], 1).view(count, 2, 3)
    maps = _zoomed(maps) if "zoom" in kinds else maps
    grid = affine_grid(maps.to(images), [count, channels, size, size], align_corners=False)
    mode = "bilinear" if "zoom" in kinds or size != side else "nearest"
    beyond = "zeros" if {"crop", "rotate"} & set(kinds) else "border"
    if beyond == "border" and is_apple(images.device):  # older torch has no such padding there
        grid.clamp_(1 / side - 1, 1 - 1 / side)  # the centres of the outermost pixels
        beyond = "zeros"
    images = grid_sample(images, grid, mode, beyond, align_corners=False)
    return _recoloured(images) if "colour" in kinds else images
