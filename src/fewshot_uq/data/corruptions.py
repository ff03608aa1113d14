"""Corrupted copies of images, at ImageNet-C's severities (Hendrycks and Dietterich 2019)."""

import io
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from fewshot_uq.config.shift import Corruption
from fewshot_uq.data.data_set import DataSet
from fewshot_uq.data.images import content_digest, decode
from fewshot_uq.data.pool import StoredImage
from fewshot_uq.runtime.errors import InputError

REVISION = 1  # raised with any change to the pixels, since features are cached under it
_SIDE = 224  # that the strengths were chosen for


def _noise(pixels: np.ndarray, deviation: float) -> np.ndarray:
    # RandomState, unlike Generator, promises the same numbers in every version.
    random = np.random.RandomState(np.frombuffer(content_digest(pixels), "<u4"))
    return pixels + 255 * deviation * random.standard_normal(pixels.shape)


def _blur(pixels: np.ndarray, deviation: float) -> np.ndarray:
    in_pixels = deviation * min(pixels.shape[:2]) / _SIDE
    return gaussian_filter(pixels.astype(float), in_pixels, mode="nearest", axes=(0, 1))


def _jpeg(pixels: np.ndarray, quality: float) -> np.ndarray:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def _contrast(pixels: np.ndarray, kept: float) -> np.ndarray:
    return kept * pixels + (1 - kept) * pixels.mean((0, 1))


_KINDS: dict[str, tuple[Callable[[np.ndarray, float], np.ndarray], tuple[float, ...]]] = {
    "gaussian-noise": (_noise, (0.08, 0.12, 0.18, 0.26, 0.38)),
    "gaussian-blur": (_blur, (1, 2, 3, 4, 6)),
    "jpeg": (_jpeg, (25, 18, 15, 10, 7)),
    "contrast": (_contrast, (0.4, 0.3, 0.2, 0.1, 0.05)),
}


def corrupted_pixels(
    stored: StoredImage, corruption: Corruption, is_grey: bool = False
) -> np.ndarray:
    """uint8 (H, W[, 3]). A large image is first brought down, or resizing would undo the damage."""
    image = decode(stored)
    change, strengths = _KINDS[corruption.corruption]
    if (scale := _SIDE / min(image.size)) < 1:
        size = round(scale * image.width), round(scale * image.height)
        image = image.resize(size, Image.Resampling.BICUBIC)
    changed = change(
        np.asarray(image.convert("L") if is_grey else image), strengths[corruption.severity - 1]
    )
    return np.rint(changed).clip(0, 255).astype(np.uint8)


def corrupted(data: DataSet, corruption: Corruption, is_grey: bool = False) -> DataSet:
    """Row for row. Nothing is computed until an image is fetched.

    `is_grey` is for images that will be made grey, which would weaken the noise of each colour.
    """
    if not data.pool.has_images:
        raise InputError(f"{corruption.label} corrupts images, but {data.label} holds features.")
    images = (
        StoredImage(x.name, partial(corrupted_pixels, x, corruption, is_grey))
        for x in data.pool.items
    )
    tag = f"{corruption.label} {REVISION}".encode()
    if is_grey:
        tag += b" grey"
    screened = replace(
        data.screened,
        pool=replace(data.pool, items=np.fromiter(images, object)),
        digests=[content_digest(digest + tag) for digest in data.screened.digests],
    )
    return replace(data, label=corruption.label, screened=screened)
