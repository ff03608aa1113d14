"""Extracting features in blocks, each cached under the content that it came from."""

import hashlib
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from fewshot_uq.backbones.backbone import Backbone, are_alike
from fewshot_uq.data.images import decode
from fewshot_uq.data.pool import Pool, StoredImage
from fewshot_uq.data.screening import Screened
from fewshot_uq.errors import InputError
from fewshot_uq.files import cache_folder, replacing, text_digest
from fewshot_uq.progress import progress_bar
from fewshot_uq.threads import ordered_map

BLOCK = 256  # images a cache file, and so the most that an interruption loses
_CACHE_FORMAT = 1
_CPU_BATCH_PIXELS = 10 * 224**2  # small enough for the activations to stay in the processor's cache


def _batch_size(backbone: Backbone, device: torch.device) -> int:
    """A power of two, so that batches never straddle blocks."""
    pixels = _CPU_BATCH_PIXELS * (1 if device.type == "cpu" else 16)
    return min(BLOCK, 1 << max(0, (pixels // backbone.image_size**2).bit_length() - 1))


def _forward(backbone: Backbone, pixels: np.ndarray, device: torch.device) -> np.ndarray:
    batch = torch.from_numpy(pixels).to(device)
    if device.type == "cuda":
        with torch.autocast("cuda", torch.float16):
            features = backbone.features(batch).cpu().numpy()
        if np.isfinite(features).all():  # else float16 overflowed
            return features
    return backbone.features(batch).cpu().numpy()


def _computed_blocks(
    backbone: Backbone,
    blocks: list[Sequence[StoredImage]],
    resolution: tuple[int, int] | None,
    device: torch.device,
) -> Iterator[np.ndarray]:
    def prepare(images: Sequence[StoredImage]) -> np.ndarray:
        return np.stack([backbone.resized(decode(image), resolution) for image in images])

    size = _batch_size(backbone, device)
    batches = [[block[i : i + size] for i in range(0, len(block), size)] for block in blocks]
    prepared = ordered_map(
        prepare, (b for block in batches for b in block), torch.get_num_threads()
    )
    backbone.module.to(device, memory_format=backbone.memory_format)  # type: ignore[call-overload]
    with closing(prepared):  # type: ignore[type-var]
        for block in batches:
            yield np.concatenate([_forward(backbone, next(prepared), device) for _ in block])


def _cached(path: Path, backbone: Backbone) -> np.ndarray | None:
    with (
        suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
        np.load(path) as file,
    ):
        return file["features"] if are_alike(file["probe"], backbone.probe) else None
    return None


def extract(
    backbone: Backbone,
    screened: Screened,
    device: torch.device,
    resolution: tuple[int, int] | None = None,
) -> Pool:
    """The pool's features. Images sharper than `resolution` are first brought down to it."""
    pool, images = screened.pool, list(screened.pool.items)
    assert screened.resolution is not None
    sharpness = np.minimum(screened.resolution, resolution or screened.resolution).tolist()
    if resolution is not None and min(resolution) >= backbone.image_size:
        resolution = None  # the backbone's own resizing takes away at least as much
    key = text_digest(backbone.fingerprint, resolution, device.type)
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

    blocks: list[Sequence[StoredImage]] = [images[rows] for rows, _ in missing]
    computed = _computed_blocks(backbone, blocks, resolution, device)
    with progress_bar("Extracting features", sum(map(len, blocks)), "image") as bar:
        for (rows, path), block in zip(missing, computed, strict=True):
            if len(bad := np.flatnonzero(~np.isfinite(block).all(1))):
                name = images[rows][bad[0]].name
                raise InputError(f"'{backbone.spec.label}' gives NaN or infinity for {name}.")
            with replacing(path) as file:
                np.savez(file, features=block, probe=backbone.probe)
            features[rows] = block
            bar.update(len(block))

    facts = {"resolution": sharpness, "skipped": screened.skipped}
    return replace(pool, items=features, facts=backbone.facts(pool.classes) | facts)
