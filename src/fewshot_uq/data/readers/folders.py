"""Folders of images: the level that holds the classes, and the file of labels that outranks it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from fewshot_uq.data.pool import Pool, file_pool, joined
from fewshot_uq.data.readers.base import (
    Place,
    has_word,
    is_image,
    narrowed,
    other_files,
    split_in,
    words,
)
from fewshot_uq.data.readers.columns import (
    LABEL_NAMES,
    THING,
    ChoiceError,
    Column,
    NoLabelsError,
    group_column,
)
from fewshot_uq.data.readers.files import format_of, read_list
from fewshot_uq.data.readers.lists import ImageList, is_part
from fewshot_uq.data.splits import SPLIT_OF_WORD, parts_of_split
from fewshot_uq.runtime.errors import InputError, listed

_LIST_FORMATS = ("csv", "json", "txt", "mat", "parquet")
_NOTES = re.compile(r"^(readme|licen[cs]e|copying|citation|notes?)\b|submission", re.IGNORECASE)
_SHARD = re.compile(rf"({'|'.join(SPLIT_OF_WORD)})-.*(?=\.parquet)", re.IGNORECASE)
IMAGE_FOLDERS = {"images", "jpegimages", "imgs", "img"}
_MOST_LISTS = 50  # in one folder: more are one for each image
_COVERED = 0.9
_PROBED_BYTES = 2**20

Parts = dict[str, list[Path]]
"""The files or folders of each split."""
Levels = dict[Path, tuple[str, ...]]
"""For each image, the folders above it."""


def by_layout(paths: list[Path]) -> list[Parts]:
    """Sets of paths whose names differ only in the word for a split, and a shard's number."""
    layouts: dict[object, Parts] = {}
    for path in paths:
        name = _SHARD.sub(r"\1", path.name).replace("_phase_train", "")
        if split := split_in(name):
            rest = tuple(word for word in words(name) if word not in SPLIT_OF_WORD)
            layouts.setdefault(rest, {}).setdefault(split, []).append(path)
    return list(layouts.values())


def _is_unlabelled(pool: Pool, split: Path) -> bool:
    name, *others = pool.classes
    return not others and (name == split.stem or name.casefold() in IMAGE_FOLDERS)


def read_split(place: Place, parts: Parts, read: Callable[[Path], Pool]) -> Pool:
    paths, about = parts_of_split(parts, place.split, place.path)
    if len({path.parent for path in paths}) > 1:
        raise InputError(f"{place.path} has several splits: {listed(paths)}. Name one of them.")
    pools = {path: read(path) for path in paths}
    # Unlabelled images go by the name of their folder, which is no class beside real ones.
    labelled = narrowed(paths, lambda path: not _is_unlabelled(pools[path], path))
    pool = joined([pools[path] for path in labelled], place.path)
    unlabelled = [f"without the unlabelled {path.name}" for path in paths if path not in labelled]
    return replace(pool.noted(*unlabelled), split=about)


def read_one(place: Place, paths: list[Path], read: Callable[[Path], Pool]) -> Pool:
    """The only file, or the wanted one of a file for each split."""
    for parts in by_layout(paths):
        if len(paths) > 1 and len(parts) == len(paths):
            return read_split(place, parts, read)
    if len(paths := narrowed(paths, lambda path: split_in(path.stem) == place.split)) > 1:
        raise InputError(f"{place.path} has its data in {listed(paths)}. Name one of them.")
    return read(paths[0])


def _levels(place: Place) -> Levels:
    depth = len(place.path.parts)
    if not (levels := {path: path.parts[depth:-1] for path in place.tree.images(place.path)}):
        raise InputError(
            f"{place.path} holds no images, and no data file of a known form. "
            "Give a folder with one subfolder of images for each class."
        )
    return levels


def _pool(place: Place, class_of: dict[Path, str], form: str) -> Pool:
    """Says what it leaves out."""
    pool = file_pool(class_of.items(), form, place.path)
    files = list(place.tree.files(place.path))
    if loose := sum(map(is_image, files)) - len(class_of):
        pool = pool.noted(f"without {loose} image(s) at another level")
    folders = place.tree.entries(place.path).folders
    if empty := [folder.name for folder in folders if not any(place.tree.images(folder))]:
        pool = pool.noted(f"without the folder(s) {listed(empty)}, which hold no images")
    return pool.noted(*other_files(files))


def class_folders(place: Place) -> Pool:
    """A subfolder of images for each class, or one folder of images, whatever lists there are."""
    levels = _levels(place)
    if not (levels_in_classes := {path: names for path, names in levels.items() if names}):
        return _pool(place, dict.fromkeys(levels, place.path.name), "one folder of images")
    pool = _pool(place, {path: x[0] for path, x in levels_in_classes.items()}, "class folders")
    inner = ["".join(names[1:2]) for names in levels_in_classes.values()]
    if all(has_word(name, THING) and is_part(name) for name in set(inner)):
        return pool.grouped(inner).noted("each subfolder a group")
    return pool.noted("each with its subfolders") if any(inner) else pool


def nested_folders(place: Place) -> Pool:
    """Groups of class folders, such as Omniglot's alphabets of characters."""
    levels = _levels(place)
    if shallow := [path for path, names in levels.items() if len(names) < 2]:
        raise InputError(f"{shallow[0]} is in no class folder inside a group's folder.")
    return _pool(place, {x: "/".join(levels[x][:2]) for x in levels}, "nested class folders")


def _typed(place: Place, form: str = "class-folders") -> str:
    return place.source.typed(form=form, source=str(place.path))


def _by_level(place: Place, levels: Levels) -> Pool:
    """Classes are the highest folders in which images lie, unless those are parts of a class."""
    folders = set(levels.values()) - {()}
    loose = [path for path, names in levels.items() if not names]
    tops = {names[0] for names in folders}
    if len(tops) < 2 and 2 * len(loose) > len(levels):
        return _pool(place, dict.fromkeys(loose, place.path.name), "one folder of images")
    class_of = {x: next(x[:n] for n in range(1, len(x) + 1) if x[:n] in folders) for x in folders}
    classes = set(class_of.values())
    inner = [names[1] for names in {names[:2] for names in classes} if names[1:]]
    if len(classes) == len(tops) or min(map(len, classes)) == 1 or all(map(is_part, inner)):
        return class_folders(place)
    # Names that recur, or are only numbered, may be those of classes or of views and sittings.
    stems = {re.sub(r"[\W\d_]", "", names[-1]).casefold() for names in classes}
    are_own_names = len(stems) > 1 and len(set(inner)) > 0.75 * len(inner)
    are_classes = are_own_names or stems <= {"character", "class", "n"}
    if not are_classes or any(map(split_in, tops)):
        raise InputError(
            f"The classes of {place.path} could be its folders ({listed(sorted(tops), 3)}) or "
            f"theirs ({listed(sorted(map('/'.join, classes)), 3)}). Give one of its folders, or "
            f"{_typed(place)} or {_typed(place, 'nested-folders')}"
        )
    named = {path: "/".join(class_of[names]) for path, names in levels.items() if names}
    return _pool(place, named, "nested class folders")


def _promises_labels(path: Path) -> bool:
    is_called_so = has_word(path.stem, r"\w*labels?|annot\w*|truth|gt")
    return path.suffix in (".xls", ".xlsx") or (is_called_so and not is_image(path))


def lists_in(place: Place) -> Iterator[Path]:
    """Files that may hold labels: in the folder, and in those of its folders without images."""
    for folder in (place.path, *place.tree.entries(place.path).folders):
        files = place.tree.entries(folder).files
        if folder == place.path or not any(map(is_image, files)):
            lists = [x for x in files if format_of(x) in _LIST_FORMATS or _promises_labels(x)]
            if len(lists) <= _MOST_LISTS:
                yield from (path for path in lists if not _NOTES.search(path.name))


def _list_at(place: Place, levels: Levels) -> ImageList | None:
    """A large text in whose beginning no image's name stands is not parsed."""
    if format_of(place.path) == "txt" and place.path.stat().st_size > _PROBED_BYTES:
        with place.path.open("rb") as file:
            tokens = set(re.findall(r"\w+", file.read(_PROBED_BYTES).decode(errors="ignore")))
        if not any(tokens.issuperset(re.findall(r"\w+", image.stem)) for image in levels):
            return None
    return read_list(place)


def _differs(its: ImageList, levels: Levels, is_sorted: bool) -> bool:
    """Whether a list has classes, and other ones than the folders."""
    try:
        if its.label is None or its.label is its.folder:
            return False
    except ChoiceError:
        return True
    except NoLabelsError:  # the user's column is in another list
        return False
    if its.table.chosen("label"):
        return True
    top_of = {row: levels[path][:1] for row, path in enumerate(its.files) if path in levels}
    labels = its.label.take(list(top_of))
    agrees = is_sorted and labels.is_like(Column("", list(map(str, top_of.values()))))
    return labels.count > 1 and not agrees


def _with_listed_groups(pool: Pool, its: ImageList) -> Pool:
    if (group := group_column(its.table, its.folder)) is None:
        return pool
    group_of = dict(zip(map(str, its.files), group.text, strict=True))
    pool = replace(pool, groups=np.array([group_of.get(image.name, "") for image in pool.items]))
    return pool.noted(f"group={group.name} in {its.table.place.path.name}")


def read_images(place: Place) -> Pool:
    """By the file that labels them, or else by their folders."""
    levels = _levels(place)
    tops = {names[0] for names in levels.values() if names}
    is_sorted = len(tops) > 1 and not all(map(is_part, tops))
    regardless = f"To go by the folders alone, give {_typed(place)}"
    lists, unread = {}, []
    for path in dict.fromkeys([*lists_in(place), *place.lists]):
        try:
            its = _list_at(place.at(path), levels)
        except InputError as error:
            if not is_sorted and next(iter(levels)).name.encode() in path.read_bytes():
                raise InputError(f"{error} {regardless}") from error
            its = None
        if its is None and not is_sorted:
            unread.append(path)
        elif its and levels.keys() & its.files and not (is_sorted and its.is_of_folders):
            lists[path] = its
    covering = [x for x in lists if len(levels.keys() & lists[x].files) >= _COVERED * len(levels)]
    differing = [path for path in lists if _differs(lists[path], levels, is_sorted)]
    if outranking := [path for path in differing if path in covering or not is_sorted]:
        outranking = narrowed(
            outranking,
            lambda path: lists[path].table.split or lists[path].table.is_one_split,
            lambda path: lists[path].table.named(LABEL_NAMES),
        )
        return read_one(place, outranking, lambda path: lists[path].pool(set(levels)))
    for path in unread:
        is_ours = split_in(path.stem) in (None, split_in(place.path.name))
        has_room = path.stat().st_size >= 2 * len(levels) - 1  # which a list of classes lacks
        if is_ours and has_room and _promises_labels(path):
            raise InputError(f"No label for each image can be read from {path}. {regardless}")
    pool = _by_level(place, levels)
    for path in covering:
        pool = _with_listed_groups(pool, lists[path])
    unused = [path.name for path in (*lists, *unread)]
    return pool.noted(f"classes not from {listed(unused, 3)}") if unused else pool
