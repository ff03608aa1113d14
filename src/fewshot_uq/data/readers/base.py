"""The place that is being read, and the files round it."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from fewshot_uq.config.source import Source
from fewshot_uq.data.images import IMAGE_SUFFIXES
from fewshot_uq.data.splits import SPLIT_OF_WORD
from fewshot_uq.runtime.errors import listed

T = TypeVar("T")
_CLUTTER = {"$recycle.bin", "thumbs.db", "desktop.ini"}  # of Windows,
_CLUTTER |= {"__macosx", "icon\r", "@eadir", "__pycache__"}  # macOS, Synology and Python
ANNOTATIONS = re.compile(r"annotation|segmentation|mask|trimap|thumb", re.IGNORECASE)


def words(name: str) -> list[str]:
    """`test`, `x` and `2` for `testX_2`."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def plain(name: object) -> str:
    """A name without its letter case, spaces and punctuation."""
    return "".join(words(str(name)))


def has_word(name: str, pattern: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in words(name))


def split_in(name: str) -> str | None:
    """The split that a name mentions, if it mentions one alone."""
    splits = {SPLIT_OF_WORD[word] for word in words(name) if word in SPLIT_OF_WORD}
    return splits.pop() if len(splits) == 1 else None


def narrowed(candidates: list[T], *preferences: Callable[[T], object]) -> list[T]:
    """Applies each preference in turn, unless it would leave no candidate."""
    for is_preferred in preferences:
        if len(candidates) > 1:
            candidates = list(filter(is_preferred, candidates)) or candidates
    return candidates


def is_image(path: Path) -> bool:
    return path.suffix.casefold() in IMAGE_SUFFIXES


def other_files(files: Iterable[Path]) -> list[str]:
    """In words, those that are no images."""
    others = Counter(path.suffix.casefold() or path.name for path in files if not is_image(path))
    kinds = listed(f"{count} {kind}" for kind, count in others.most_common())
    return [f"without files that are no images ({kinds})"] if others else []


class Entries(NamedTuple):
    files: list[Path]
    folders: list[Path]


class Tree:
    """The file system, less what systems and editors leave behind. Each folder is listed once."""

    def __init__(self) -> None:
        self._entries: dict[Path, Entries] = {}
        self.indexes: dict[tuple[Path, int], Any] = {}  # of `locate`, by top folder and depth

    def entries(self, folder: Path) -> Entries:
        if folder not in self._entries:
            found = Entries([], [])
            for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
                if entry.name[0] != "." and entry.name.lower() not in _CLUTTER:
                    (found.folders if entry.is_dir() else found.files).append(folder / entry.name)
            self._entries[folder] = found
        return self._entries[folder]

    def files(self, folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
        """In and below a folder, following links but not in circles."""
        if (real := folder.resolve()) not in above:
            yield from self.entries(folder).files
            for inner in self.entries(folder).folders:
                yield from self.files(inner, above | {real})

    def near(self, folder: Path, depth: int) -> Iterator[Path]:
        """The files down to that depth, in a folder that may be missing or someone else's."""
        with suppress(OSError):
            yield from self.entries(folder).files
            if depth:
                for inner in self.entries(folder).folders:
                    yield from self.near(inner, depth - 1)

    def images(self, folder: Path) -> Iterator[Path]:
        return filter(is_image, self.files(folder))


@dataclass(frozen=True)
class Place:
    path: Path
    source: Source  # as the user gave it, with any columns that they chose
    split: str  # the one that is wanted, where the path holds several
    is_split_named: bool = True  # False where `split` is only the default
    root: Path | None = None  # one more folder to look in for the images that a list names
    lists: tuple[Path, ...] = ()  # files that were passed on the way here, and may hold labels
    tree: Tree = field(default_factory=Tree)

    def at(self, path: Path, split: str | None = None) -> Self:
        return replace(self, path=path, split=split or self.split)
