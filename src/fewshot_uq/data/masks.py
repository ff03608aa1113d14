"""Segmentation masks that lie beside their images, and would pass for more of the same class."""

import os
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from fewshot_uq.data.images import decode
from fewshot_uq.data.pool import Pool, StoredImage
from fewshot_uq.data.readers.base import ANNOTATIONS, is_image, words

_LEVELS = 8  # of grey: they cover a mask, but for its blurred edges
_MOST_DETAIL = 0.1  # of a mask, as a share of its image's
_MOST_TRIED = 16  # pairs of one kind
_IMAGE_WORD = re.compile("image|img", re.IGNORECASE)
_FOR_MASKS = re.compile(rf"{ANNOTATIONS.pattern}|truth|^(gt|seg|labels?)$", re.IGNORECASE)

_Index = dict[tuple[str, ...], list[int]]
"""Rows, by the words of their files' names."""


def _detail(image: StoredImage) -> float:
    """The share of pixels outside its commonest levels of grey. NaN if it cannot be read."""
    try:
        counts = np.sort(decode(image).convert("L").histogram())
    except Exception:  # screening reports it
        return np.nan
    return counts[:-_LEVELS].sum() / counts.sum()


def _kinds_of_pairs(paths: list[str]) -> list[list[tuple[int, int]]]:
    """Rows that may be masks, each with its image's: one list for each way of naming them."""
    folders, _, files = zip(*(path.rpartition(os.sep) for path in paths), strict=True)
    stems, _, endings = zip(*(file.rpartition(".") for file in files), strict=True)
    names = [tuple(words(_IMAGE_WORD.sub("", stem))) for stem in stems]
    rows_in: dict[str, _Index] = {folder: {} for folder in set(folders)}
    for row, (folder, name) in enumerate(zip(folders, names, strict=True)):
        rows_in[folder].setdefault(name, []).append(row)
    # The images of a folder of masks are in the folders beside it.
    apart = {folder for folder in rows_in if _FOR_MASKS.search(Path(folder).name)}
    beside: dict[Path, _Index] = {Path(folder).parent: {} for folder in apart}
    for folder in sorted(rows_in.keys() - apart):
        beside.get(Path(folder).parent, {}).update(rows_in[folder])
    searched = {folder: [own] for folder, own in rows_in.items()}
    for folder in apart:
        searched[folder].insert(0, beside[Path(folder).parent])

    by_kind = defaultdict(list)
    for row, (folder, name) in enumerate(zip(folders, names, strict=True)):
        parts = [name[:n] for n in range(1, len(name) + 1)] + [name[1:]]
        found = [x for index in searched[folder] for part in parts for x in index.get(part, ())]
        if others := [other for other in found if other != row]:
            image = others[0]
            added = tuple(word for word in name if word not in names[image] and word.isalpha())
            by_kind[added, endings[row], folders[image] == folder].append((row, image))
    return [pairs for pairs in by_kind.values() if len(pairs) > 1]


def without_masks(pool: Pool) -> Pool:
    """Names only pair the files, as `7.jpg` with `7_gt.png` or `masks/7.png`. Pixels decide."""
    if not pool.has_images or not is_image(Path(pool.items[0].name)):
        return pool
    is_mask = np.zeros(len(pool.items), bool)
    for pairs in _kinds_of_pairs([image.name for image in pool.items]):
        tried = pool.items[np.array(pairs[:: -(-len(pairs) // _MOST_TRIED)])]
        are_flat = [_detail(mask) < _MOST_DETAIL * _detail(image) for mask, image in tried]
        is_mask[[row for row, _ in pairs]] = np.mean(are_flat) > 0.5
    if not is_mask.any():
        return pool
    example = Path(pool.items[is_mask.argmax()].name).name
    kept = pool.take(np.flatnonzero(~is_mask))
    return kept.noted(f"without {is_mask.sum():,} masks such as {example}")
