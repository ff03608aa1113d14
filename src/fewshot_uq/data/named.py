"""Reading the data sets that are known by name."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from fewshot_uq.config.source import TORCHVISION_PREFIX
from fewshot_uq.data.catalogue import NAMED_SETS, catalogue_name
from fewshot_uq.data.download import Remote, fetch
from fewshot_uq.data.from_torchvision import from_torchvision
from fewshot_uq.data.images import array_pool
from fewshot_uq.data.pool import Pool, file_pool, joined
from fewshot_uq.data.readers.base import Tree
from fewshot_uq.data.readers.registry import read_path
from fewshot_uq.data.splits import (
    MINI_IMAGENET_TEST,
    MINI_IMAGENET_VAL,
    known_classes,
    listed_split,
    synsets,
)
from fewshot_uq.runtime.errors import InputError, first_line
from fewshot_uq.runtime.files import file_digest

CUB_MD5 = "97eceeb196236b17998738112f37df78"
MINI_IMAGENET_CLASS_SIZE = 600


def _cub_fault(path: Path) -> str | None:
    found = file_digest(path, "md5")
    return None if found == CUB_MD5 else f"its md5 checksum is {found}, not {CUB_MD5}"


def _cub(split: str, root: Path | None) -> Pool:
    addresses = (
        "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
        "https://zenodo.org/record/8000562/files/CUB_200_2011.tgz",
    )
    return read_path(fetch(Remote("CUB_200_2011.tgz", addresses, _cub_fault), root), split)


def _mini_imagenet_fault(classes: frozenset[str], path: Path) -> str | None:
    """No checksum is published for these files, so their content is checked."""
    try:
        pool = read_path(path, "all", form="pickle")
    except Exception as error:
        return f"it is not mini-ImageNet's pickle ({first_line(error)})"
    if set(pool.classes) != classes or set(pool.class_sizes) != {MINI_IMAGENET_CLASS_SIZE}:
        return f"it does not hold the split's {len(classes)} classes of {MINI_IMAGENET_CLASS_SIZE}"
    is_84_px = pool.has_images and pool.items[0].fetch().shape == (84, 84, 3)
    return None if is_84_px else "its images are not 84 x 84 RGB"


def _mini_imagenet(split: str, root: Path | None) -> Pool:
    base = synsets("mini_imagenet") - MINI_IMAGENET_TEST - MINI_IMAGENET_VAL
    parts = {
        "base": ("train", base),
        "val": ("validation", MINI_IMAGENET_VAL),
        "test": ("test", MINI_IMAGENET_TEST),
    }
    pools = []
    wanted = list(parts.values()) if split == "all" else [parts[split]]
    for word, classes in wanted:
        name = f"mini-imagenet-cache-{word}.pkl"
        address = f"https://zenodo.org/record/7978538/files/{name}"
        remote = Remote(name, (address,), partial(_mini_imagenet_fault, classes))
        pools.append(read_path(fetch(remote, root), "all"))
    return joined(pools, "mini-imagenet")


def _digits(split: str, root: Path | None) -> Pool:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return array_pool(digits.images / 16, digits.target, "scikit-learn's 8 x 8 digits", "digits")


def _of_split(pool: Pool, name: str, split: str) -> Pool:
    return pool if split == "all" else known_classes(pool, listed_split(name), split, name)


def _from_cifar_100(name: str, split: str, root: Path | None) -> Pool:
    """All 600 images of each class: these sets are split by class."""
    parts = [from_torchvision("CIFAR100", part, root) for part in ("base", "test")]
    return _of_split(joined(parts, name), name, split)


def _tiered_imagenet(split: str, root: Path | None) -> Pool:
    """From the user's ImageNet, of whose folders only the split's own are opened."""
    wanted = [
        x for x, its in listed_split("tiered-imagenet").split_of.items() if split in (its, "all")
    ]
    inner = ("ILSVRC/Data/CLS-LOC/train", "train", ".", "images")
    places = [root / name for name in inner if root]
    if not (folder := next((p for p in places if any((p / x).is_dir() for x in wanted)), None)):
        raise InputError(
            "tiered-imagenet is a split of your own copy of ImageNet, and is not downloaded. Pass "
            f"the folder that has its class folders, such as {wanted[0]}, as --data-root."
        )
    files = [
        (path, x) for x in wanted if (folder / x).is_dir() for path in Tree().images(folder / x)
    ]
    return _of_split(file_pool(files, "ImageNet's class folders", folder), "tiered-imagenet", split)


_Reader = Callable[[str, Path | None], Pool]  # from a split and the user's data folder
_READERS: dict[str, _Reader] = {  # the others of the catalogue are torchvision's
    "mini-imagenet": _mini_imagenet,
    "cub": _cub,
    "tiered-imagenet": _tiered_imagenet,
    "cifar-fs": partial(_from_cifar_100, "cifar-fs"),
    "fc100": partial(_from_cifar_100, "fc100"),
    "digits": _digits,
}


def named_reader(name: str) -> _Reader | None:
    if name.startswith(TORCHVISION_PREFIX):
        return partial(from_torchvision, name.removeprefix(TORCHVISION_PREFIX))
    key = catalogue_name(name)
    return (_READERS.get(key) or named_reader(NAMED_SETS[key].about)) if key else None
