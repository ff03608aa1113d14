"""Pools from Python objects: arrays, dictionaries and torch data sets."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from fewshot_uq.data.images import array_pool, as_pixels, pixels_of, stored_image, white_level
from fewshot_uq.data.pool import Pool, StoredImage, class_name, feature_pool, image_pool
from fewshot_uq.data.readers.base import Place
from fewshot_uq.data.readers.contents import as_numpy
from fewshot_uq.data.readers.files import content_pool
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.progress import progress_bar

_WRAPPERS_THAT_KEEP_LABELS = ("Subset", "MetaDataset", "FilteredMetaDataset")


class Extracted(tuple[np.ndarray, np.ndarray]):
    """A pair (features, class names) that remembers how it was made."""

    pool: Pool
    source_name: str

    @classmethod
    def of(cls, pool: Pool, source_name: str) -> "Extracted":
        pair = cls((pool.items, pool.class_of_rows))
        pair.pool, pair.source_name = pool, source_name
        return pair


def is_taskset(data: Any) -> bool:
    """Whether it is learn2learn's Taskset, told without importing that package."""
    return hasattr(data, "sample_task_description")


def _as_array(item: Any) -> np.ndarray:
    return np.asarray(pixels_of(item) if isinstance(item, Image.Image) else as_numpy(item))


def dataset_labels(dataset: Any) -> list[str]:
    """The class of every item, by name where the data set has names."""
    label_of = getattr(dataset, "indices_to_labels", None)  # learn2learn's MetaDataset
    indices = progress_bar("Reading labels", len(dataset), "image", iterable=range(len(dataset)))
    labels = [class_name(label_of[n] if label_of else dataset[n][1]) for n in indices]
    while type(dataset).__name__ in _WRAPPERS_THAT_KEEP_LABELS:
        dataset = dataset.dataset
    names = getattr(dataset, "classes", None)
    if names is None or getattr(dataset, "target_transform", None) is not None:
        return labels
    name_of = {str(label): class_name(name) for label, name in enumerate(names)}
    are_names_sound = len(set(name_of.values())) == len(name_of) and set(labels) <= set(name_of)
    return [name_of[label] for label in labels] if are_names_sound else labels


def dataset_pool(dataset: Any, where: str) -> Pool:
    """A pool from anything with a length whose items are (image or feature vector, label)."""
    if not len(dataset) or not isinstance(dataset[0], tuple | list) or len(dataset[0]) < 2:
        raise InputError(f"{where} must have items, each a pair (image, label).")
    probed = range(0, len(dataset), max(1, len(dataset) // 64))
    sample = [_as_array(dataset[index][0]) for index in probed]
    for index, first in zip(probed, sample, strict=True):
        if not np.array_equal(first, _as_array(dataset[index][0]), equal_nan=True):
            raise InputError(f"{where} changes its items on each access. Remove random transforms.")
    labels = dataset_labels(dataset)
    if sample[0].ndim == 1:
        rows = [_as_array(dataset[index][0]) for index in range(len(dataset))]
        return feature_pool(rows, labels, "features in a torch data set", where)
    white = max(white_level(image, where) for image in sample)
    lock = threading.Lock()

    def pixels(index: int) -> np.ndarray:
        with lock:  # data sets are written for worker processes, and need not be thread-safe
            item = dataset[index][0]
        return as_pixels(_as_array(item), white, f"{where}, item {index}")

    images = [StoredImage(f"{where}, item {i}", partial(pixels, i)) for i in range(len(dataset))]
    return image_pool(images, labels, "images in a torch data set", where)


def object_pool(data: Any, place: Place) -> Pool:
    where = str(place.path)
    if is_taskset(data):
        return dataset_pool(data.dataset, where)
    if isinstance(data, Extracted):
        pool = content_pool(data, place)
        return replace(
            pool, split=data.pool.split, origin=data.pool.origin, groups=data.pool.groups
        )
    if isinstance(data, Mapping) or (isinstance(data, tuple) and len(data) == 2):
        return content_pool(data, place)
    if hasattr(data, "shape") or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise InputError(
            f"A {type(data).__name__} alone is no source. Give a path, a name, (rows, labels) "
            "or a data set of (image, label) items."
        )
    return dataset_pool(data, where)


def unlabelled_images(images: Any) -> Pool:
    """Paths, PIL images or arrays as a pool of one class, in the order given."""
    if getattr(images, "ndim", 1) > 2:
        return array_pool(as_numpy(images), [0] * len(images), "images", "The images")
    stored = [stored_image(as_numpy(image), f"Image {index}") for index, image in enumerate(images)]
    return image_pool(stored, [0] * len(stored), "images", "The images")
