"""A labelled pool: images or features, in a form that no longer shows how they were stored."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any, Self

import numpy as np

from fewshot_uq.data.class_text import ClassText
from fewshot_uq.data.feature_origin import FeatureOrigin
from fewshot_uq.runtime.errors import InputError


@dataclass(frozen=True, slots=True)
class StoredImage:
    name: str  # for messages
    fetch: Callable[[], bytes | np.ndarray]  # an encoded file, or pixels (H, W[, C])


@dataclass(frozen=True)
class Pool:
    """Rows with a class each. Classes are in natural order of their names."""

    items: np.ndarray  # features (n, D) float32, or (n,) of StoredImage
    labels: np.ndarray  # (n,) positions in `classes`
    classes: tuple[str, ...]
    positions: np.ndarray  # (n,) where each row stood when it was read
    form: str  # what was found, in words
    split: str | None = None  # how the classes were chosen, once they have been
    origin: FeatureOrigin = field(default_factory=FeatureOrigin)
    # (n,) text. Rows with one value show one thing, such as a patient; "" stands alone.
    groups: np.ndarray | None = None
    text: ClassText | None = None  # from a features file. It may have further classes.

    @property
    def has_images(self) -> bool:
        return self.items.dtype == object

    @property
    def class_sizes(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.classes))

    @property
    def class_of_rows(self) -> np.ndarray:
        """(n,) names."""
        return np.array(self.classes)[self.labels]

    def noted(self, *facts: str) -> Self:
        """With more words on what was read."""
        return replace(self, form=", ".join([self.form, *facts]))

    def grouped(self, groups: Iterable[str] | None) -> Self:
        """With a group for each row, given in the order in which the rows were read."""
        if groups is None:
            return self
        return replace(self, groups=np.array(list(groups), str)[self.positions])

    def take(self, rows: np.ndarray) -> Self:
        """These rows, without the classes that are left empty."""
        present, labels = np.unique(self.labels[rows], return_inverse=True)
        classes = tuple(self.classes[label] for label in present)
        items, positions = self.items[rows], self.positions[rows]
        groups = None if self.groups is None else self.groups[rows]
        return replace(
            self, items=items, labels=labels, classes=classes, positions=positions, groups=groups
        )

    def with_classes(self, names: Iterable[str], split: str) -> Self:
        wanted = set(names)
        is_kept = np.array([name in wanted for name in self.classes])
        pool = self if is_kept.all() else self.take(np.flatnonzero(is_kept[self.labels]))
        return replace(pool, split=split)

    def first_rows(self, size: int) -> np.ndarray:
        """Of every class."""
        rows = [np.flatnonzero(self.labels == label)[:size] for label in range(len(self.classes))]
        return np.sort(np.concatenate(rows))

    def cut_to_smallest_class(self) -> Self:
        return self.take(self.first_rows(self.class_sizes.min()))


def natural_key(text: str) -> tuple[list[int | str], str]:
    """Sorts img2 before img10, and alike on every system."""
    text = unicodedata.normalize("NFC", text)
    parts = re.split(r"([0-9]{1,100})", text.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def class_name(label: object) -> str:
    value = label.item() if hasattr(label, "item") else label
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return unicodedata.normalize("NFC", str(value))


def distinct_names(names: Iterable[object]) -> list[str]:
    """For classes numbered from 0. Two with one name stay two, by their numbers."""
    texts = list(map(class_name, names))
    uses = Counter(texts)
    return [text if uses[text] == 1 else f"{text} ({n})" for n, text in enumerate(texts)]


def flat_labels(labels: Any, count: int, where: object) -> Any:
    """One for each row, from a column, a row or one-hot rows too."""
    if isinstance(labels, list) and labels and isinstance(labels[0], list | np.ndarray):
        labels = np.array(labels) if len(set(map(np.shape, labels))) == 1 else labels
    if len(shape := getattr(labels, "shape", [0])) == 1:
        return labels
    values = np.asarray(labels)
    if values.size == max(shape, default=0):
        return values.ravel()
    is_binary = len(shape) == 2 and values.dtype.kind in "biuf" and np.isin(values, (0, 1)).all()
    if is_binary and shape[0] == count and (values.sum(1) == 1).all():
        return values.argmax(1)
    raise InputError(f"{where}: labels have shape {tuple(shape)}. Give one class for each row.")


def _encode(labels: Any, count: int, where: object) -> tuple[np.ndarray, tuple[str, ...]]:
    labels = flat_labels(labels, count, where)
    values = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    if len(values) != count:
        raise InputError(f"{where} has {count} rows but {len(values)} labels.")
    if not count:
        raise InputError(f"{where} holds no images or features.")
    for row, value in enumerate(values):
        is_fraction = isinstance(value, float) and not value.is_integer()
        if value is None or is_fraction or getattr(value, "ndim", isinstance(value, list)):
            raise InputError(f"{where}: the label of row {row} is {value!s:.40}, not a class.")
    names = [class_name(value) for value in values]
    classes = tuple(sorted(set(names), key=natural_key))
    position = {name: index for index, name in enumerate(classes)}
    return np.array([position[name] for name in names]), classes


def image_pool(
    images: Sequence[StoredImage], labels: Iterable[object], form: str, where: object
) -> Pool:
    """Images ordered by class, and within a class as given."""
    items = np.fromiter(images, object, len(images))
    pool = Pool(items, *_encode(labels, len(items), where), np.arange(len(items)), form)
    return pool.take(np.argsort(pool.labels, kind="stable"))


def by_file_name(paths: Sequence[PurePath]) -> list[int]:
    """The order of named images in a class: the same however they were listed or encoded."""
    stems = [natural_key(path.stem) for path in paths]
    uses = Counter(text for _, text in stems)

    def key(row: int) -> tuple[object, object]:  # whole paths are costly, and only break ties
        return stems[row], natural_key(paths[row].as_posix()) if uses[stems[row][1]] > 1 else None

    return sorted(range(len(paths)), key=key)


def file_pool(files: Iterable[tuple[Path, object]], form: str, where: object) -> Pool:
    """Images from (file, label) pairs."""
    pairs = list(files)
    order = by_file_name([path for path, _ in pairs])
    ordered = [pairs[row] for row in order]
    images = [StoredImage(str(path), path.read_bytes) for path, _ in ordered]
    pool = image_pool(images, [label for _, label in ordered], form, where)
    return replace(pool, positions=np.array(order)[pool.positions])


def feature_pool(features: Any, labels: Iterable[object], form: str, where: object) -> Pool:
    """Features in the order given, so that row numbers keep their meaning."""
    try:
        with np.errstate(over="ignore"):
            rows = np.require(features, np.float32, ["C", "W"])
    except (TypeError, ValueError) as error:
        raise InputError(f"{where}: features must be rows of numbers, all of one width.") from error
    if rows.ndim < 2 or not all(rows.shape[1:]) or sum(size > 1 for size in rows.shape[1:]) > 1:
        raise InputError(f"{where}: features have shape {rows.shape}, not (n, width). Pool them.")
    rows = rows.reshape(len(rows), max(rows.shape[1:]))
    pool = Pool(rows, *_encode(labels, len(rows), where), np.arange(len(rows)), form)
    if len(bad := np.flatnonzero(~np.isfinite(rows).all(1))):
        raise InputError(
            f"{where}: {len(bad)} of {len(rows)} rows hold NaN or infinity; the first is row "
            f"{bad[0]}, of class '{pool.classes[pool.labels[bad[0]]]}'. Extract them again."
        )
    return pool


def joined(pools: list[Pool], where: object) -> Pool:
    if len(pools) == 1:
        return pools[0]
    items = [item for pool in pools for item in pool.items]
    labels = [pool.classes[label] for pool in pools for label in pool.labels]
    pool_of = image_pool if pools[0].has_images else feature_pool
    whole = pool_of(items, labels, " and ".join(dict.fromkeys(x.form for x in pools)), where)
    if any(pool.groups is not None for pool in pools):
        parts = [[""] * len(pool.labels) if pool.groups is None else pool.groups for pool in pools]
        whole = whole.grouped(group for part in parts for group in part)
    return whole
