"""A data set's images at a network's size: decoded once, then read from the disk."""

import shutil

import numpy as np
import torch
from filelock import FileLock

from fewshot_uq.backbones.preprocessing import square_pixels
from fewshot_uq.data.data_set import DataSet
from fewshot_uq.data.images import decode
from fewshot_uq.data.pool import StoredImage
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.files import cache_folder, replacing, text_digest
from fewshot_uq.runtime.progress import progress_bar
from fewshot_uq.runtime.threads import ordered_map


def decoded_pixels(
    data: DataSet,
    side: int,
    interpolation: str,
    crop: float | None,
    squash: bool = False,
    resolution: tuple[int, int] | None = None,
) -> np.ndarray:
    """(n, S, S, 3) uint8, mapped from a file of which the system keeps in memory what fits."""
    items = list(data.pool.items)
    form = side, interpolation, crop, squash, resolution
    shape = len(items), side, side, 3
    path = cache_folder() / "decoded-1" / text_digest(data.screened.fingerprint, form)
    path.parent.mkdir(parents=True, exist_ok=True)

    def pixels(images: list[StoredImage]) -> bytes:
        return np.stack([square_pixels(decode(image), *form) for image in images]).tobytes()

    with FileLock(path.with_suffix(".lock")):
        if not path.exists() or path.stat().st_size != np.prod(shape):
            if np.prod(shape) > shutil.disk_usage(path.parent).free:
                raise InputError(
                    f"{data.label} takes {np.prod(shape) / 1e9:.0f} GB at {side} px, more than "
                    f"{path.parent} has free. Set FEWSHOT_UQ_CACHE, or lower --image-size."
                )
            blocks = [items[start : start + 64] for start in range(0, len(items), 64)]
            done = ordered_map(pixels, blocks, torch.get_num_threads())
            with replacing(path) as file:
                file.writelines(progress_bar("Decoding", len(blocks), "block", iterable=done))
    return np.memmap(path, np.uint8, "r", shape=shape)
