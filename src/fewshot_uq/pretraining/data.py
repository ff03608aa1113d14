"""The images that a backbone is trained and judged on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fewshot_uq.backbones.pixels import decoded_pixels
from fewshot_uq.backbones.pretrained import BackboneRecord
from fewshot_uq.config.pretraining import PretrainConfig
from fewshot_uq.config.source import Source
from fewshot_uq.data.data_set import DataSet, unseen_part
from fewshot_uq.data.groups import rows_of_each, rows_of_same_group
from fewshot_uq.data.splits import known_test_classes
from fewshot_uq.runtime.devices import pinned
from fewshot_uq.runtime.errors import InputError, MissingSplitError, listed
from fewshot_uq.runtime.progress import log
from fewshot_uq.sampling.sampler import Layout

_MOST_VALIDATION_IMAGES = 200  # of each class


def _open(source: Source, config: PretrainConfig) -> DataSet:
    data = DataSet.open(source, config.data_root, config.skip_corrupt)
    if not data.pool.has_images:
        raise InputError(f"{data.label} holds features. A backbone is trained on images.")
    if len(data.pool.classes) < 2:
        raise InputError(f"{data.label} has one class. Give a folder for each class.")
    log.info("%s", data)
    return data


def _open_base(config: PretrainConfig) -> DataSet:
    """The classes that are named; else the base split; else all of a source without splits."""
    if config.id.classes:
        return _open(config.id, config)
    try:
        return _open(config.id.at_split("base"), config)
    except MissingSplitError as error:
        if error.has_others:
            raise
    return _open(config.id, config)


def _apart_from(base: DataSet, val: DataSet) -> DataSet:
    """One image of each group that is not trained on, so that any episode keeps groups apart."""
    is_trained_on = rows_of_same_group(base.pool, val.pool) >= 0
    if len(np.unique(val.pool.labels[~is_trained_on])) < len(val.pool.classes):
        raise InputError(
            f"A class of {val.label} shows only groups, such as patients, that {base.label} has "
            "too. The epoch is chosen on other groups: set --val."
        )
    val = val.without(is_trained_on, f"of the groups of {base.label}")
    if val.groups is None:
        return val
    kept = []
    sizes = np.zeros(len(val.pool.classes), int)
    for rows in rows_of_each(val.groups):
        kept.append(rows[sizes[val.pool.labels[rows]].argmin()])  # of the class that has fewest
        sizes[val.pool.labels[kept[-1]]] += 1
    return val.take(np.sort(kept))


def open_data(config: PretrainConfig) -> tuple[DataSet, DataSet]:
    """Those for training and for validation."""
    base = _open_base(config)
    try:
        val = _open(config.val or config.id.at_split("val"), config)
    except MissingSplitError as error:
        raise InputError(
            f"{error.fact} The epoch is chosen on classes that are not trained on: name them "
            "with --val."
        ) from error
    val = _apart_from(
        base, unseen_part(val, base, "The epoch is chosen on other classes: set --val.")
    )
    for data in (base, val):
        if seen := known_test_classes(data.pool.classes):
            log.info(
                "%s holds test classes (%s), so tables will say it saw them.",
                data.label,
                listed(seen, 3),
            )
    return base, val.at_most(_MOST_VALIDATION_IMAGES)


@dataclass(frozen=True)
class Images:
    data: DataSet
    pixels: np.ndarray  # (n, S, S, 3) uint8, mapped from a file

    @cached_property
    def layout(self) -> Layout:
        pool = self.data.pool
        return Layout(self.data.label, pool.labels, pool.classes, self.data.groups)

    def take(self, rows: Tensor, device: torch.device) -> Tensor:
        """On the host, ready to be sent to the device."""
        return pinned(torch.from_numpy(self.pixels[rows.numpy()]), device)


def decoded(data: DataSet, record: BackboneRecord) -> Images:
    return Images(data, decoded_pixels(data, record.image_size, record.interpolation, record.crop))
