"""Finding the images that a list names, though it was written on another machine."""

import itertools
import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from fewshot_uq.data.images import IMAGE_SUFFIXES
from fewshot_uq.data.readers.base import ANNOTATIONS, Place, is_image, narrowed, split_in

_IMAGENET = ("ILSVRC2015/Data/CLS-LOC/train", "ILSVRC/Data/CLS-LOC/train")
USUAL = ("images", "train", "CUB_200_2011/images", *_IMAGENET, "data", "JPEGImages")
_DEPTH, _DEPTH_AMONG_NEIGHBOURS = 6, 3

Search = Callable[[str, Sequence[str], str | None], list[Path]]
"""From a listed name, cells of its row that may name folders, and its split, to what fits best."""


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _parts(name: str) -> list[str]:
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]


def _bases(place: Place) -> list[Path]:
    """The data root, then the list's folder, then further and further above it."""
    return list(filter(None, [place.root, *place.path.absolute().parents[:3]]))


def _index(place: Place, top: Path, depth: int = _DEPTH) -> dict[tuple[str, str], list[Path]]:
    """A tree's images by (folder's name, stem), where "" stands for any. It is made once."""
    if (top, depth) not in place.tree.indexes:
        index = place.tree.indexes[top, depth] = defaultdict(list)
        for path in place.tree.near(top, depth):
            if is_image(path) or not path.suffix:
                folder, stem = _folded(path.parts[-2]), _folded(path.stem).lstrip("0") or "0"
                for key in (folder, stem), ("", stem), (folder, ""):
                    index[key].append(path)
    return place.tree.indexes[top, depth]


def _as_written(base: Path, name: str, hints: Sequence[str], split: str | None) -> list[Path]:
    paths = (os.path.join(base, x, name.replace("\\", "/")) for x in (*hints[:1], ""))  # noqa: PTH118
    return [Path(os.path.normpath(path)) for path in filter(os.path.isfile, paths)][:1]


def _in_tree(index: dict, name: str, hints: Sequence[str], split: str | None) -> list[Path]:
    *folders, file = _parts(_folded(name)) or [""]
    stem, dot, ending = file.rpartition(".")
    stem, ending = (stem, ending) if dot + ending in IMAGE_SUFFIXES else (file, "")
    hints = list(map(_folded, hints))
    has_own_folder = folders and (folders[-1], "") in index
    likely_folders = folders[-1:] if has_own_folder else [*hints, ""]
    for folder in likely_folders:
        found = index.get((folder, stem.lstrip("0") or "0"), []) if stem else []
        if found := [path for path in found if _folded(path.name).endswith(ending)]:
            break
    if len(found) < 2:
        return found
    for folder in (*reversed(folders), *hints):
        found = [path for path in found if folder in map(_folded, path.parts)] or found
    return narrowed(
        found,
        lambda path: _folded(path.stem) == stem,
        lambda path: split and split_in(path.parts[-2]) == split,
        lambda path: split and split_in(path.parent.parent.name) == split,
        lambda path: not any(map(ANNOTATIONS.search, path.parts[-3:-1])),
        lambda path: path.parts[-2] in USUAL,
    )


def searches(place: Place, is_thorough: bool = True, is_far: bool = True) -> Iterator[Search]:
    """From near to far. Only a list with no images in its own tree looks at its neighbours'."""
    here = place.path.absolute().parent
    for base in _bases(place):
        if base == here.parent and not is_far:
            return
        yield partial(_as_written, base)
        is_whole = is_thorough and base in (place.root, here)
        likely_folders = ("images",) if is_whole else (place.path.stem, *USUAL)
        for name in likely_folders:
            yield partial(_in_tree, _index(place, base / name))
        yield partial(_in_tree, _index(place, base, _DEPTH if is_whole else 0))
    if not _index(place, here):
        yield partial(_in_tree, _index(place, here.parent, _DEPTH_AMONG_NEIGHBOURS))


def find_folder(place: Place, name: str) -> Path | None:
    """The one whose path shares the longest ending with `name`."""
    parts = _parts(name)
    endings = [name, *("/".join(parts[start:]) for start in range(len(parts)))]
    roots = [base / x for base in _bases(place) for x in ("images", ".", *USUAL, place.path.stem)]
    roots += place.tree.entries(place.path.parent).folders
    with suppress(OSError, ValueError):  # for what cannot be a name
        found = (root / ending for ending in endings for root in roots if name.strip("./\\"))
        inner = (x for root in filter(Path.is_dir, roots) for x in place.tree.entries(root).folders)
        alike = (folder for folder in inner if _folded(folder.name) == _folded(name))
        return next(itertools.chain(filter(Path.is_dir, found), alike), None)
    return None
