"""From a path to a pool: through archives, splits and wrapping folders, to a file or to images."""

import itertools
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fewshot_uq.config.source import Source
from fewshot_uq.data.archives import ARCHIVE_ENDINGS, unpack
from fewshot_uq.data.pool import Pool
from fewshot_uq.data.readers import files, folders
from fewshot_uq.data.readers.arrays import load_parquet
from fewshot_uq.data.readers.base import Place, is_image, split_in
from fewshot_uq.data.readers.columns import IMAGE_FILE
from fewshot_uq.data.readers.files import FORMATS, format_of
from fewshot_uq.data.readers.folders import Parts, by_layout, read_one, read_split
from fewshot_uq.data.readers.tables import table_pool
from fewshot_uq.data.splits import SPLIT_OF_WORD, parts_of_split, synsets
from fewshot_uq.runtime.errors import InputError, listed
from fewshot_uq.runtime.files import read_text

_ROWS = "features|feats|embeddings|images|x"
_PLAIN = re.compile(
    rf"(?:(?:{_ROWS}|miniImageNet_category_split|CIFAR_FS|FC100)_|mini-imagenet-cache-)?"
    rf"({'|'.join(SPLIT_OF_WORD)})(?:_(?:{_ROWS}|data|images_png|phase_train|classes|list))?"
    r"(?:-.*\.parquet|\.(?!pth)[\w.]+)",  # train.pth is likelier a checkpoint
    re.IGNORECASE,
)
_MOST_ILLUSTRATIONS = 9
_BESIDE_IMAGES = re.compile(
    r"(annotation|segmentation|mask|trimap|label|attribute|part|imageset|list|meta|split)\w*"
)


def _is_data(path: Path) -> bool:
    return format_of(path) not in (None, "txt")  # most text files are notes


def _subfolders(place: Place) -> list[Path]:
    """Those with an image or a data file somewhere below them."""
    inner = place.tree.entries(place.path).folders
    return [x for x in inner if any(is_image(y) or _is_data(y) for y in place.tree.files(x))]


def own_split(path: Path) -> str | None:
    """The split that a file or folder is plainly named after, as `test/` and `x_test.npy` are."""
    if path.is_dir():
        return SPLIT_OF_WORD.get(path.name.casefold())
    match = _PLAIN.fullmatch(path.name)
    return SPLIT_OF_WORD[match[1].casefold()] if match and format_of(path) else None


def _are_notes(place: Place, paths: Iterable[Path]) -> bool:
    """Whether they are text files that name no images, be those there or not."""
    for path in paths:
        if format_of(path) != "txt" or re.search(IMAGE_FILE, read_text(path)[:1000]):
            return False
        with suppress(InputError):
            if files.read_list(place.at(path, "all")):
                return False
    return True


def _split_parts(place: Place, form: str | None = None) -> Parts | None:
    """A file or a subfolder for each split. Lists in CSV come before folders, and others after."""
    own, inner = place.tree.entries(place.path)
    aside = [folder for folder in inner if folder.name.casefold() in ("split", "splits")]
    near = itertools.chain(own, *map(place.tree.files, aside))
    named = [path for path in near if format_of(path) and own_split(path)]
    layouts = {x: by_layout([path for path in named if format_of(path) == x]) for x in FORMATS}
    if form:
        return next(iter(layouts[form]), None)
    subfolders = [folder for folder in _subfolders(place) if folder not in aside]
    of_folders: list[Any] = []
    for parts in by_layout(subfolders):
        is_plain = own_split(next(iter(parts.values()))[0])
        # Among other class folders, one called "train" is the vehicle.
        are_most = 2 * len(parts) > len(subfolders)
        if (is_plain and (are_most or "test" in parts)) or (len(parts) > 1 and are_most):
            of_folders.append(parts)
    by_split = {split_in(folder.name): [folder] for folder in subfolders}
    is_each_a_split = None not in by_split and len(by_split) == len(subfolders)
    if is_each_a_split and any(map(own_split, subfolders)):  # as in Training and Final_Test
        of_folders.insert(0, by_split)
    candidates = layouts.pop("csv") + of_folders + [x for its in layouts.values() for x in its]
    return next(
        (x for x in candidates if not _are_notes(place, itertools.chain(*x.values()))), None
    )


def _shards(place: Place, paths: list[Path]) -> Pool:
    """Read together, since their images are ordered by name."""
    with files.reading(paths[0]):
        return table_pool(load_parquet(place.at(paths[0], "all"), *paths[1:]))


def _splits(place: Place, form: str | None = None) -> Pool:
    """A folder with a file or a subfolder for each of the base, val and test splits."""
    if not (parts := _split_parts(place, form)):
        raise InputError(f"{place.path} has no part of that form that is named after a split.")
    everything, _ = parts_of_split(parts, "all", place.path)
    if everything[0].suffix.casefold() != ".parquet":
        place = replace(place, lists=(*folders.lists_in(place), *place.lists))
        return read_split(place, parts, lambda path: read_place(place.at(path, "all")))
    with suppress(InputError):  # a test split may lack labels
        pool = _shards(place, everything)
        if pool.has_images and set(pool.classes) <= synsets("mini_imagenet"):
            return pool  # Hugging Face's copy is split by image, so its classes are split anew
    paths, about = parts_of_split(parts, place.split, place.path)
    return replace(_shards(place, paths), split=about)


def _data_file(place: Place, found: list[Path]) -> Pool:
    """The one that holds rows, and not their labels alone."""
    largest = max(found, key=lambda path: path.stat().st_size)

    def holds_rows(path: Path) -> bool:
        with suppress(InputError):
            return path == largest or len(files.vectors_in(place.at(path))) != 1
        return True

    rows = [path for path in found if not files.says_labels(path) and holds_rows(path)]
    return read_one(place, rows or found, lambda path: files.read_file(place.at(path)))


def _inner_folder(place: Place) -> Path | None:
    """The one that holds the data: the only one with images, or images/ beside annotations."""
    subfolders = _subfolders(place)
    inner = [folder for folder in subfolders if any(place.tree.images(folder))] or subfolders
    named = [folder for folder in inner if folder.name.casefold() in folders.IMAGE_FOLDERS]
    if len(named or inner) != 1:
        return None
    (folder,) = named or inner
    is_sorted = len(_subfolders(place.at(folder))) > 1
    if named:
        others = (other.name.casefold() for other in inner if other != folder)
        return folder if is_sorted or all(map(_BESIDE_IMAGES.fullmatch, others)) else None
    loose = sum(map(is_image, place.tree.entries(place.path).files))
    return folder if not loose or (is_sorted and loose <= _MOST_ILLUSTRATIONS) else None


def _folder(place: Place) -> Pool:
    """A folder round one data file or one folder, or with images/ beside annotations."""
    own, subfolders = place.tree.entries(place.path)
    if inner := _inner_folder(place):
        pool = read_place(
            replace(place, path=inner, lists=(*folders.lists_in(place), *place.lists))
        )
        left = [path.name for path in (*subfolders, *filter(is_image, own)) if path != inner]
        return pool.noted(f"no images from {listed(left)}") if left else pool
    if not any(place.tree.images(place.path)):
        texts = (x for x in own if format_of(x) == "txt" and not _are_notes(place, [x]))
        if found := list(filter(_is_data, own)) or list(texts):
            return _data_file(place, found)
    return folders.read_images(place)


def _archive(place: Place, form: str | None = None) -> Pool:
    """A zip or tar file of any other form."""
    if place.path.is_dir():
        raise InputError(f"{place.path} is a folder, not an archive.")
    files.refuse_web_page(place.path)
    pool = read_place(place.at(unpack(place.path)), form)
    return replace(pool, form=f"an archive of {pool.form}")


_CONTAINERS: dict[str, Callable[[Place], Pool]] = {
    "splits": _splits,
    "class-folders": folders.class_folders,
    "nested-folders": folders.nested_folders,
    "annotated": _folder,
    "wrapper": _folder,
}
FORMS = {"archive": _archive, **_CONTAINERS} | {name: its.load for name, its in FORMATS.items()}


def read_place(place: Place, form: str | None = None) -> Pool:
    if form == "archive":
        return _archive(place)
    if place.path.is_dir():
        if form in _CONTAINERS:
            return _CONTAINERS[form](place)
        return _splits(place, form) if form or _split_parts(place) else _folder(place)
    if form not in FORMATS and place.path.name.casefold().endswith(ARCHIVE_ENDINGS):
        return _archive(place, form)
    if form in _CONTAINERS:
        raise InputError(f"{place.path} is a file, but the form '{form}' is a folder.")
    return files.read_file(place, form)


def read_path(path: Path, split: str, form: str | None = None) -> Pool:
    """The pool at a path. Where that holds one file or folder a split, only `split` is read."""
    return read_place(Place(path.absolute(), Source(source=str(path)), split), form)
