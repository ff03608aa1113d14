"""Choosing classes: a named split, or a list."""

import functools
import importlib.util
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fewshot_uq.data.pool import Pool, class_name
from fewshot_uq.runtime.errors import InputError, MissingSplitError, listed, suggestion

_LISTS = Path(__file__).with_name("class_lists")
_CREDITS = {
    "cifar-fs": ("CIFAR-FS", "Bertinetto et al. 2019"),
    "fc100": ("FC100", "Oreshkin et al. 2018"),
    "tiered-imagenet": ("tiered-ImageNet", "Ren et al. 2018"),
}
SPLIT_OF_WORD = {
    **dict.fromkeys(["test", "testing", "novel"], "test"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["base", "train", "training"], "base"),
}

# The class split of Ravi and Larochelle (2017). The other 64 classes are the base split.
MINI_IMAGENET_TEST = frozenset({
    "n01930112", "n01981276", "n02099601", "n02110063", "n02110341", "n02116738", "n02129165",
    "n02219486", "n02443484", "n02871525", "n03127925", "n03146219", "n03272010", "n03544143",
    "n03775546", "n04146614", "n04149813", "n04418357", "n04522168", "n07613480",
})  # fmt: skip
MINI_IMAGENET_VAL = frozenset({
    "n01855672", "n02091244", "n02114548", "n02138441", "n02174001", "n02950826", "n02971356",
    "n02981792", "n03075370", "n03417042", "n03535780", "n03584254", "n03770439", "n03773504",
    "n03980874", "n09256479",
})  # fmt: skip


class KnownSplit(NamedTuple):
    data_set: str
    credit: str
    sizes: dict[str, int]
    split_of: dict[str, str]  # for each class in the pool


@functools.cache
def _timm_lines(name: str) -> list[str]:
    """One of timm's lists of classes, read directly: importing timm takes seconds."""
    timm = importlib.util.find_spec("timm")
    assert timm is not None and timm.origin is not None
    return (Path(timm.origin).parent / "data" / "_info" / name).read_text("utf-8").splitlines()


def synsets(name: str) -> frozenset[str]:
    """The wnids of `imagenet` or `mini_imagenet`."""
    return frozenset(_timm_lines(f"{name}_synsets.txt"))


@functools.cache
def _lemmas() -> dict[str, str]:
    lines = (re.split("[\t,]", line) for line in _timm_lines("imagenet_synset_to_lemma.txt"))
    return {wnid: lemma for wnid, lemma, *_ in lines}


def readable_name(name: str) -> str:
    """An ImageNet wnid in words. Any other name stays as it is."""
    return _lemmas().get(name, name)


def _mini_imagenet_split(classes: tuple[str, ...]) -> KnownSplit | None:
    if not set(classes) <= synsets("mini_imagenet"):
        return None
    chosen = dict.fromkeys(MINI_IMAGENET_TEST, "test") | dict.fromkeys(MINI_IMAGENET_VAL, "val")
    split_of = {name: chosen.get(name, "base") for name in classes}
    sizes = {"base": 64, "val": 16, "test": 20}
    return KnownSplit("mini-ImageNet", "Ravi and Larochelle 2017", sizes, split_of)


def _cub_split(classes: tuple[str, ...]) -> KnownSplit | None:
    """Goes by the number in each name. Names are checked too: Caltech-256 is numbered alike."""
    species = (_LISTS / "cub.txt").read_text().casefold().split()
    official = {f"{number:03}.{name}" for number, name in enumerate(species, 1)}
    if 2 * sum(name.casefold() in official for name in classes) <= len(classes):
        return None
    numbered = (name for name in classes if re.match(r"[0-9]{3}\.", name))
    split_of = {name: ("test", "base", "val", "base")[int(name[:3]) % 4] for name in numbered}
    return KnownSplit("CUB", "Chen et al. 2019", {"base": 100, "val": 50, "test": 50}, split_of)


@functools.cache
def listed_split(name: str) -> KnownSplit:
    """Of `cifar-fs`, `fc100` or `tiered-imagenet`."""
    parts = re.findall(r"\[(\w+)\]([^[]*)", (_LISTS / f"{name}.txt").read_text())
    sizes = {split: len(names.split()) for split, names in parts}
    split_of = {x: split for split, names in parts for x in names.split()}
    return KnownSplit(*_CREDITS[name], sizes, split_of)


def _known_split(classes: tuple[str, ...]) -> KnownSplit | None:
    tiered = listed_split("tiered-imagenet")
    is_tiered = set(classes) == tiered.split_of.keys()
    return tiered if is_tiered else _mini_imagenet_split(classes) or _cub_split(classes)


def known_test_classes(classes: tuple[str, ...]) -> list[str]:
    """Those that belong to mini-ImageNet's or CUB's test split."""
    known = _known_split(classes)
    return [name for name in classes if known and known.split_of.get(name) == "test"]


def named_split(choice: str | tuple[str, ...] | None) -> str | None:
    """`test`, `val`, `base` or `all` if the choice is a word for one of them."""
    if not isinstance(choice, str):
        return None
    return "all" if choice.casefold() == "all" else SPLIT_OF_WORD.get(choice.casefold())


def _find_class(wanted: str, classes: tuple[str, ...], where: object) -> str:
    if class_name(wanted) in classes:
        return class_name(wanted)
    if wanted.isdecimal():
        numbered = [name for name in classes if re.match(rf"0*{int(wanted)}(?![0-9])", name)]
        if len(numbered) == 1:
            return numbered[0]
    raise InputError(f"{where} has no class or split '{wanted}'. {suggestion(wanted, classes)}")


def known_classes(pool: Pool, known: KnownSplit, split: str, where: object) -> Pool:
    names = [name for name in pool.classes if known.split_of.get(name) == split]
    if not names:
        present = listed(sorted(set(known.split_of.values())))
        raise MissingSplitError(
            f"{where} holds none of {known.data_set}'s {split} classes, only {present} classes.",
            "Add @all, or one of those splits, to its name.",
        )
    size = known.sizes[split]
    count = f"all {size}" if len(names) == size else f"{len(names)} of the {size}"
    return pool.with_classes(names, f"{count} {split} classes of {known.data_set} ({known.credit})")


def choose_classes(pool: Pool, choice: str | tuple[str, ...] | None, where: object) -> Pool:
    """The chosen classes. By default: the test split where there is one, else every class.

    `pool.split` is set if the source is itself one split, such as `test.csv`.
    """
    split = named_split(choice)
    if choice is not None and split is None:
        wanted = [choice] if isinstance(choice, str) else choice
        names = [_find_class(name, pool.classes, where) for name in wanted]
        return pool.with_classes(names, f"classes {listed(names)}")
    if split == "all":
        return replace(pool, split="all classes")

    known = _known_split(pool.classes)
    if known is None:
        if split is not None and pool.split is None:
            raise MissingSplitError(
                f"{where} has no '{choice}' split.", "List classes: @a,b,c.", has_others=False
            )
        return replace(pool, split=pool.split or "all classes")
    present = set(known.split_of.values())
    if len(present) == 1 and (split is None or pool.split is None):
        return known_classes(pool, known, split or present.pop(), where)
    is_whole = len(pool.classes) == sum(known.sizes.values())
    if is_whole or (pool.split is None and (pool.has_images or split is not None)):
        return known_classes(pool, known, split or "test", where)
    if present == {split}:
        return known_classes(pool, known, present.pop(), where)
    # Someone has already chosen these classes, by a split other than the standard one.
    return replace(pool, split=f"{pool.split or 'all classes'}, not the split of {known.credit}")


def require_split(present: Collection[str], split: str, where: object) -> None:
    if split != "all" and split not in present:
        raise MissingSplitError(
            f"{where} has no {split} split, only {listed(present)}.",
            f"Add @{next(iter(present))} or @all to its name.",
        )


def parts_of_split(
    parts: dict[str, list[Path]], split: str, where: object
) -> tuple[list[Path], str]:
    """Those of a folder's files or subfolders that hold the split, and that in words."""
    require_split(parts, split, where)
    paths = [path for name, its in parts.items() if split in (name, "all") for path in its]
    return paths, f"the classes in {listed(path.name for path in paths)}"
