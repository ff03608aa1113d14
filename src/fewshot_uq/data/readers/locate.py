"""Finding the images that a list names, though it was written on another machine."""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path

from fewshot_uq.data.images import IMAGE_SUFFIXES
from fewshot_uq.data.pool import Pool, class_name, file_pool
from fewshot_uq.data.readers.base import images_below, visible
from fewshot_uq.runtime.errors import InputError

_IMAGENET = ("ILSVRC2015/Data/CLS-LOC/train", "ILSVRC/Data/CLS-LOC/train")
_IMAGE_FOLDERS = ("images", ".", "train", "CUB_200_2011/images", *_IMAGENET, "data", "JPEGImages")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _listing(folder: Path) -> dict[str, Path]:
    """Entries by name. Where it is unambiguous, also in any letter case and without a suffix."""
    try:
        entries = visible(folder)
    except OSError:
        return {}
    loose: dict[str, list[Path]] = {}
    for path in entries:
        loose.setdefault(_folded(path.name), []).append(path)
        if path.suffix.casefold() in IMAGE_SUFFIXES:
            loose.setdefault(_folded(path.stem), []).append(path)
    unique = {name: paths[0] for name, paths in loose.items() if len(paths) == 1}
    return unique | {path.name: path for path in entries}


class Finder:
    """Looks under the data root, then beside the list, then further and further above it."""

    def __init__(self, listing: Path, root: Path | None) -> None:
        bases = [*([root] if root else []), *listing.absolute().parents[:3]]
        folders = [base / name for base in bases for name in (*_IMAGE_FOLDERS, listing.stem)]
        self.roots = [folder for folder in folders if folder.is_dir()]
        self.listing = functools.cache(_listing)

    def _follow(
        self, path: Path, parts: list[str], is_wanted: Callable[[Path], bool]
    ) -> Path | None:
        for part in parts:
            entries = self.listing(path)
            found = path.parent if part == ".." else entries.get(part) or entries.get(_folded(part))
            if found is None:
                return None
            path = found
        return path if is_wanted(path) else None

    def find(
        self, name: str, label: str, is_wanted: Callable[[Path], bool] = Path.is_file
    ) -> Path | None:
        """The file whose path shares the longest ending with `name`."""
        if Path(name).is_absolute() and is_wanted(Path(name)):
            return Path(name)
        parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
        endings = [parts[start:] for start in range(len(parts))]
        for ending in [*endings[:-1], [label, *parts[-1:]], *endings[-1:]]:
            for root in self.roots:
                if path := self._follow(root, ending, is_wanted):
                    return path
        return None

    def find_folder(self, name: str) -> Path | None:
        return self.find(name, "", Path.is_dir) if name.strip("./\\") and len(name) < 200 else None


def listed_classes(entries: Iterable[tuple[str, str]], listing: Path, root: Path | None) -> Pool:
    """The images of the (folder, label) entries of the file `listing`."""
    finder, files, seen = Finder(listing, root), [], set()
    for name, label in entries:
        if (folder := finder.find_folder(name)) is None or not (images := images_below(folder)):
            raise InputError(
                f"{listing} names the class '{name}', but no folder of that name has images. Pass "
                "the folder that holds the class folders as --data-root."
            )
        files += [(image, class_name(label)) for image in images if folder not in seen]
        seen.add(folder)
    return file_pool(files, "a list of class folders", listing)


def listed_pool(
    entries: Iterable[tuple[str, str]],
    listing: Path,
    root: Path | None,
    form: str,
    groups: list[str] | None = None,
) -> Pool:
    """Images from the (file name, label) entries of the file `listing`."""
    here = listing.absolute().parent
    finder = Finder(listing, root)
    files: dict[Path, str] = {}
    for name, label in entries:
        if (
            (path := finder.find(name, label)) is None
            and re.fullmatch(r"n[0-9]{16}\.jpg", name)
            and finder.find_folder(name[:9])
        ):
            raise InputError(
                f"{listing} has Ravi and Larochelle's names, such as {name}, but ImageNet's files "
                f"have other names, such as {name[:9]}_42.JPEG. Make mini-ImageNet from them "
                "first, or use --id mini-imagenet."
            )
        if path is None:
            raise InputError(
                f"{listing} names the image '{name}', which is not in {root or here} or its "
                "images/ folder. Pass the folder that holds the images as --data-root."
            )
        if path in files:
            raise InputError(f"{listing} names {path} twice. Each image may appear once.")
        files[path] = " ".join(label.split())  # a stray no-break space would split a class
    return file_pool(files.items(), form, listing, dict(zip(files, groups or (), strict=False)))
