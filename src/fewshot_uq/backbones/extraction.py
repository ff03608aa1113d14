"""Extracting features in blocks, each cached under the content that it came from."""

import hashlib
import zipfile
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fewshot_uq.backbones.backbone import Backbone, are_alike
from fewshot_uq.backbones.precision import computing_in
from fewshot_uq.data.images import open_image, to_rgb
from fewshot_uq.data.pool import Pool, StoredImage
from fewshot_uq.data.screening import Screened
from fewshot_uq.runtime.devices import pinned, sent
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.executors import Executor, Workers, exact_arithmetic
from fewshot_uq.runtime.files import cache_folder, replacing, text_digest
from fewshot_uq.runtime.progress import progress_bar
from fewshot_uq.runtime.threads import ordered_map

BLOCK = 256  # images a cache file, and so the most that an interruption loses
_CACHE_FORMAT = 1
_CPU_BATCH_PIXELS = 5 * 224**2  # small enough for the activations to stay in the processor's cache


def batch_size(backbone: Backbone, device: torch.device) -> int:
    """A power of two, so that batches never straddle blocks."""
    pixels = _CPU_BATCH_PIXELS * (1 if device.type == "cpu" else 16)
    return min(BLOCK, 1 << max(0, (pixels // backbone.image_size**2).bit_length() - 1))


def _forward(backbone: Backbone, pixels: Tensor, device: torch.device) -> np.ndarray:
    batch = sent(pixels, device)
    with computing_in(backbone.precision, device):
        features = backbone.features(batch).cpu().numpy()
    if backbone.precision == "float16" and not np.isfinite(features).all():  # past its range
        return backbone.features(batch).cpu().numpy()
    return features


@dataclass(frozen=True)
class _Extraction:
    """From a batch of images, as they are stored, to its features."""

    backbone: Backbone
    resolution: tuple[int, int] | None
    device: torch.device

    def to(self, device: torch.device) -> Self:
        self.backbone.module.to(device, memory_format=self.backbone.memory_format)  # type: ignore[call-overload]
        return replace(self, device=device)

    def pixels(self, contents: list[bytes | np.ndarray]) -> Tensor:
        images = (to_rgb(open_image(content)) for content in contents)
        batch = np.stack([self.backbone.resized(x, self.resolution) for x in images])
        return pinned(torch.from_numpy(batch), self.device)

    def __call__(self, contents: list[bytes | np.ndarray]) -> np.ndarray:
        return _forward(self.backbone, self.pixels(contents), self.device)


def _computed_blocks(
    backbone: Backbone,
    resolution: tuple[int, int] | None,
    blocks: list[list[StoredImage]],
    workers: Workers,
) -> Generator[np.ndarray, None, None]:
    executor, device = workers
    backbone = backbone.for_extraction
    work = _Extraction(backbone, resolution, device)
    size = batch_size(backbone, device)
    batches = (
        [image.fetch() for image in b[i : i + size]] for b in blocks for i in range(0, len(b), size)
    )
    if executor.is_local and not (device.type == "cpu" and backbone.is_library_code):
        # One batch at a time, on a thread of its own so that it does not wait for the disk. A GPU
        # needs many threads to feed it, and a user's own module may not be safe to call from two.
        prepared = ordered_map(work.to(device).pixels, batches, torch.get_num_threads())
        features = ordered_map(lambda pixels: _forward(backbone, pixels, device), prepared, 1)
    else:
        features = executor.map(work, batches, device)
    with closing(features):
        for block in blocks:
            yield np.concatenate([next(features) for _ in range(0, len(block), size)])


def _cached(path: Path, backbone: Backbone) -> np.ndarray | None:
    damage = OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile
    with suppress(*damage), np.load(path) as file:
        return file["features"] if are_alike(file["probe"], backbone.probe) else None
    return None


def extract(
    backbone: Backbone,
    screened: Screened,
    device: torch.device,
    resolution: tuple[int, int] | None = None,
    executor: Executor | None = None,
) -> Pool:
    """The pool's features. Images sharper than `resolution` are first brought down to it."""
    pool = screened.pool
    images = list(pool.items)
    assert screened.resolution is not None
    sharpness = np.minimum(screened.resolution, resolution or screened.resolution).tolist()
    resolution = backbone.needed_limit(screened, resolution)
    key = text_digest(backbone.fingerprint, resolution, device.type, backbone.precision)
    folder = cache_folder() / f"features-{_CACHE_FORMAT}" / key
    features = np.empty((len(images), backbone.probe.shape[1]), np.float32)
    missing: list[tuple[slice, Path]] = []
    for start in range(0, len(images), BLOCK):
        rows = slice(start, start + BLOCK)
        path = folder / f"{hashlib.sha256(b''.join(screened.digests[rows])).hexdigest()[:32]}.npz"
        if (block := _cached(path, backbone)) is None:
            missing.append((rows, path))
        else:
            features[rows] = block

    blocks = [images[rows] for rows, _ in missing]
    computed = _computed_blocks(
        backbone, resolution, blocks, Workers(executor or Executor(), device)
    )
    bar = progress_bar("Extracting features", sum(map(len, blocks)), "image")
    with bar, exact_arithmetic(), closing(computed):
        for (rows, path), block in zip(missing, computed, strict=True):
            if len(bad := np.flatnonzero(~np.isfinite(block).all(1))):
                name = images[rows][bad[0]].name
                raise InputError(f"'{backbone.spec.label}' gives NaN or infinity for {name}.")
            with replacing(path) as file:
                np.savez(file, features=block, probe=backbone.probe)
            features[rows] = block
            bar.update(len(block))

    origin = backbone.origin(screened)
    origin.resolution = sharpness
    origin.skipped = screened.skipped
    return replace(pool, items=features, origin=origin)
