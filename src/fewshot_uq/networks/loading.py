"""Decoding a data set into one tensor, in the form of the training images."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from fewshot_uq.config.networks import ImageSource, NetworkConfig
from fewshot_uq.data.data_set import DataSet
from fewshot_uq.data.images import content_digest, decode
from fewshot_uq.results import networks as stored
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.progress import progress_bar


@dataclass(frozen=True, eq=False)
class Loaded(DataSet):
    """Its digests are those of `inputs`, so they do not depend on how the images were stored."""

    source: ImageSource
    inputs: Tensor

    def take(self, rows: np.ndarray) -> Self:
        return replace(super().take(rows), inputs=self.inputs[rows])

    def is_also_in(self, other: DataSet) -> np.ndarray:
        """Images of two sizes may become the same input."""
        known = set(other.screened.digests)
        return super().is_also_in(other) | [digest in known for digest in self.screened.digests]

    def record(self) -> stored.DataSet:
        return stored.DataSet(
            **self.description(),
            fingerprint=self.screened.fingerprint,
            shape=list(self.inputs.shape[1:]),
            backbone=self.pool.origin.backbone,
            inverted=self.source.invert,
            resampling=self.source.resampling,
        )

    @property
    def background(self) -> float:
        """The median of the images' top rows, from 0 for black to 1 for white."""
        return int(self.inputs[..., 0, :].median()) / 255


@dataclass(frozen=True)
class ImageFormat:
    """How the training images look, and so how every other image is made to look."""

    size: int
    resolution: tuple[int, int]  # no image keeps more, or sharpness would give OOD images away
    is_grey: bool
    channels: int  # of the result

    def pixels(self, image: Image.Image, invert: bool, resampling: str) -> np.ndarray:
        """(C, S, S): the central square."""
        kernel = Image.Resampling[resampling.upper()]
        sharpness = min(self.size, *self.resolution)
        image = ImageOps.fit(image, (sharpness,) * 2, kernel).resize((self.size,) * 2, kernel)
        image = image.convert("L" if self.is_grey else "RGB")
        image = image.convert("L" if self.channels == 1 else "RGB")
        values = np.asarray(ImageOps.invert(image) if invert else image)
        return np.atleast_3d(values).transpose(2, 0, 1)


def format_of(train: DataSet, config: NetworkConfig) -> ImageFormat | None:
    resolution = train.screened.resolution
    if not train.pool.has_images or resolution is None:
        if config.augment or config.image_size or config.pixel_range != (0, 1):
            raise InputError("augment, image_size and pixel_range are for images, not features.")
        return None
    size = config.image_size or min(resolution)
    is_grey = train.screened.is_grey
    return ImageFormat(size, resolution, is_grey, 1 if is_grey and not config.pretrained else 3)


def load(data: DataSet, form: ImageFormat | None) -> Loaded:
    source, screened, pool = data.source, data.screened, data.pool
    assert isinstance(source, ImageSource)
    if pool.has_images != (form is not None):
        kinds = ("features", "images") if form else ("images", "features")
        raise InputError(f"{source.label} holds {kinds[0]}, but the training data are {kinds[1]}.")
    if form is None:
        if source.invert or source.resampling == "nearest":
            raise InputError(f"{source.label} holds features, which cannot be inverted or resized.")
        return Loaded(data.label, source, screened, torch.from_numpy(pool.items))
    shape = (len(pool.items), form.channels, form.size, form.size)
    try:
        pixels = np.empty(shape, np.uint8)
    except MemoryError:
        raise InputError(
            f"{source.label} takes {np.prod(shape) / 1e9:.0f} GB at {form.size} px, which is more "
            "than there is memory. Lower --image-size."
        ) from None
    images = progress_bar("Decoding", len(pixels), "image", iterable=pool.items)
    for row, image in enumerate(images):
        pixels[row] = form.pixels(decode(image), source.invert, source.resampling)
    screened = replace(screened, digests=[content_digest(row) for row in pixels])
    return Loaded(data.label, source, screened, torch.from_numpy(pixels))
