"""A source once it is opened and screened, and the checks that several go together."""

import itertools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from fewshot_uq.config.experiment import source_paths
from fewshot_uq.config.source import Source
from fewshot_uq.data.feature_origin import BackboneIdentity
from fewshot_uq.data.groups import MOST_REPEATS, find_groups, group_numbers
from fewshot_uq.data.opening import open_source
from fewshot_uq.data.pool import Pool
from fewshot_uq.data.readers.registry import own_split
from fewshot_uq.data.screening import Screened, screen
from fewshot_uq.runtime.errors import InputError, listed
from fewshot_uq.runtime.progress import log

# Unrelated data sets often share names such as "cat", but not ImageNet's or CUB's.
_IDENTIFYING_NAME = re.compile(r"n[0-9]{8}|[0-9]{3}\..+")
COUNTER = re.compile(r"(?:c|cls|class|label|category|cluster)?[-_ ]?[0-9]+", re.IGNORECASE)
Kind = TypeVar("Kind", bound="DataSet")


def origin_of(source: Source, root: Path | None) -> str | None:
    """The same for every split of one file, folder or named set. None for a Python object."""
    if source.data is not None:
        return None
    if path := next(filter(Path.exists, source_paths(source, root)), None):
        return str(path.resolve().parent if own_split(path) else path.resolve())
    return None if source.source.startswith("<") else source.source


@dataclass(frozen=True, eq=False)
class DataSet:
    label: str
    source: Source
    screened: Screened

    @classmethod
    def open(
        cls,
        source: Source,
        root: Path | None,
        skip_corrupt: bool,
        equal_class_sizes: bool = False,
        part: str | None = None,
    ) -> Self:
        pool = open_source(source, root, part)
        pool = pool.cut_to_smallest_class() if equal_class_sizes else pool
        screened = screen(pool, skip_corrupt)
        pool = replace(screened.pool, groups=find_groups(screened))
        return cls(
            source.label, source, replace(screened, pool=pool, origin=origin_of(source, root))
        )

    def __str__(self) -> str:
        size = f"{len(self.pool.labels):,} rows in {len(self.pool.classes)} classes"
        if self.groups is not None:
            size += f" and {self.groups.max() + 1:,} groups"
        return f"{self.label}: {self.pool.form}; {self.pool.split}; {size}."

    @property
    def pool(self) -> Pool:
        return self.screened.pool

    @cached_property
    def groups(self) -> np.ndarray | None:
        """(n,) numbers from 0, or None if no two rows show one thing."""
        return group_numbers(self.pool)

    @property
    def group_of_rows(self) -> np.ndarray:
        """As `groups`, but never None."""
        return np.arange(len(self.pool.labels)) if self.groups is None else self.groups

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, screened=self.screened.take(rows))

    def without(self, is_left_out: np.ndarray, what: str) -> Self:
        """Captions then say so. `what` follows the count, as in "that are also in CUB"."""
        if not is_left_out.any():
            return self
        left_out = f"{is_left_out.sum():,} image(s) {what}"
        log.info("%s: leaving out %s.", self.label, left_out)
        kept = self.take(np.flatnonzero(~is_left_out))
        screened = replace(kept.screened, left_out=(*self.screened.left_out, left_out))
        return replace(kept, screened=screened)

    def at_most(self, size: int) -> Self:
        """The first rows of every class."""
        return self.take(self.pool.first_rows(size))

    def is_also_in(self, other: "DataSet") -> np.ndarray:
        """For each row, whether the other set has one with the same pixels or features."""
        known = set(other.screened.identities)
        return np.array([identity in known for identity in self.screened.identities])

    def shares_many_with(self, other: "DataSet") -> bool:
        """More images than ImageNet's classes have in common."""
        smaller = min(len(self.pool.labels), len(other.pool.labels))
        return bool(self.is_also_in(other).sum() > MOST_REPEATS * smaller)

    def description(self) -> dict[str, Any]:
        return {
            "name": self.label,
            "form": self.pool.form,
            "split": ", less ".join([str(self.pool.split), *self.screened.left_out]),
            "rows": len(self.pool.labels),
            "classes": list(self.pool.classes),
            "resolution": self.screened.resolution,
            "skipped": self.screened.skipped,
            "published_file": self.pool.origin.published_file,
        }


def _spelling(name: str) -> str:
    return name.casefold().replace("_", " ") if len(name) > 1 else name


def shared_names(first: DataSet, second: DataSet) -> set[str]:
    """Numbers say nothing, since each file counts from 0; nor does an unsorted folder's name."""
    names = {name for name in second.pool.classes if not name.isdecimal()}
    if first.source.source == second.source.source and first.source.data is second.source.data:
        return names.intersection(first.pool.classes)
    if min(len(first.pool.classes), len(second.pool.classes)) == 1:
        return set()
    known = set(map(_spelling, first.pool.classes))
    return {name for name in names if _spelling(name) in known and not COUNTER.fullmatch(name)}


def refuse_overlap(first: DataSet, second: DataSet, remedy: str) -> None:
    """Refuse if `second` has one of `first`'s classes, by name or by most of its images."""
    shared = np.bincount(second.pool.labels, second.is_also_in(first))
    classes = {second.pool.classes[c] for c in np.flatnonzero(2 * shared > second.pool.class_sizes)}
    if classes := classes | shared_names(first, second):
        names = listed(sorted(classes))
        raise InputError(f"{first.label} and {second.label} share the class(es) {names}. {remedy}")


def unseen_part(data: DataSet, tested: DataSet, remedy: str) -> DataSet:
    """What may be learnt from, or may choose an epoch."""
    refuse_overlap(tested, data, remedy)
    if not data.shares_many_with(tested):
        return data
    return data.without(data.is_also_in(tested), f"that are also in {tested.label}")


def ood_part(outside: Kind, inside: DataSet) -> Kind:
    """Without in-distribution images, nor the classes that another source also happens to have."""
    names = shared_names(inside, outside)
    origin = inside.screened.origin
    is_same_source = origin is not None and origin == outside.screened.origin
    is_by_chance = not is_same_source and not any(map(_IDENTIFYING_NAME.fullmatch, names))
    if is_by_chance and len(names) < len(outside.pool.classes):
        is_named = np.isin(outside.pool.class_of_rows, list(names))
        outside = outside.without(is_named, f"of the in-distribution {listed(sorted(names), 3)}")
    remedy = "Choose other classes (SOURCE@a,b,c). For the same ones in another style, use --shift."
    refuse_overlap(inside, outside, remedy)
    return outside.without(outside.is_also_in(inside), f"that are also in {inside.label}")


def refuse_mixed_features(
    stored: Iterable[DataSet], backbones: Mapping[str, tuple[int, BackboneIdentity]] | None = None
) -> None:
    """Features must come from one backbone. `backbones` are further (width, identity)."""
    makers: dict[str, tuple[int, BackboneIdentity]] = {
        data.label: (data.pool.items.shape[1], data.pool.origin) for data in stored
    }
    makers |= backbones or {}
    if len({width for width, _ in makers.values()}) > 1:
        widths = ", ".join(f"{name} {width}" for name, (width, _) in makers.items())
        raise InputError(f"The features' widths differ: {widths}. Use one backbone for all.")
    known = {name: identity for name, (_, identity) in makers.items() if identity.fingerprint}
    if len({identity.extraction_precision for identity in known.values()}) > 1:
        precisions = ", ".join(f"{name} in {x.extraction_precision}" for name, x in known.items())
        raise InputError(
            f"The features' precisions differ: {precisions}. "
            "Use one --extraction-precision for all the data."
        )
    if not all(a.is_same_backbone(b) for a, b in itertools.pairwise(known.values())):
        raise InputError(
            f"The features of {' and '.join(known)} come from different weights or image sizes. "
            "Use one backbone and one --image-size for all the data."
        )
