"""torchvision's data sets, whose ways of naming a split differ."""

import inspect
from dataclasses import replace
from pathlib import Path
from typing import Any

from fewshot_uq.config.options import parse_call
from fewshot_uq.data.objects import dataset_pool
from fewshot_uq.data.pool import Pool, joined
from fewshot_uq.data.readers.registry import read_path
from fewshot_uq.runtime.errors import InputError, MissingSplitError, first_line, unknown
from fewshot_uq.runtime.files import cache_folder

_WORDS = {  # for each of our splits, in order of preference
    "base": ("train", "trainval", "train-standard"),
    "val": ("val", "valid"),
    "test": ("test", "val"),  # ImageNet, Imagenette and Places365 are tested on val
}


def _keywords(kind: Any) -> set[str]:
    return {name for base in kind.__mro__ for name in inspect.signature(base.__init__).parameters}


def _ways_to_ask(kind: Any, split: str, given: dict[str, Any]) -> list[tuple[dict[str, Any], str]]:
    """Arguments that may give the split, each with the word for those images."""
    own = inspect.signature(kind.__init__).parameters
    switches = [name for name in ("train", "background") if name in _keywords(kind)]
    keyword = next(iter(switches + [name for name in ("split", "classes") if name in own]), None)
    if keyword is None or keyword in given:  # there is no choice, so it is tested whole
        word = f"{keyword}={given[keyword]}" if keyword else split
        return [(given, word)] if split == "test" else []
    if switches:
        return [] if split == "val" else [(given | {keyword: split == "base"}, split)]
    # As a value of `classes`, "test" is one heap of images whose classes are withheld.
    words = [word for word in _WORDS[split] if (keyword, word) != ("classes", "test")]
    return [(given | {keyword: word}, word) for word in words]


def _opened(kind: Any, folder: Path, arguments: dict[str, Any]) -> Any:
    try:
        return kind(str(folder), **arguments)
    except (RuntimeError, OSError):
        if "download" not in _keywords(kind):
            raise
        return kind(str(folder), **arguments | {"download": True})


def _has_labels(dataset: Any) -> bool:
    """torchvision gives None or -1 where a label is withheld. Such images come last."""
    label = dataset.targets[-1] if hasattr(dataset, "targets") else dataset[len(dataset) - 1][1]
    return str(label) not in ("None", "-1")


def _dataset(name: str, given: dict[str, Any], split: str, folder: Path) -> tuple[Any, str]:
    """With the word for its split."""
    from torchvision import datasets

    if name not in datasets.__all__:
        raise unknown("torchvision data set", name, datasets.__all__)
    kind = getattr(datasets, name)
    if name in ("MNIST", "FashionMNIST", "KMNIST"):  # they would insist on both splits' files
        wanted = [r for r in kind.resources if r[0].startswith("train") == (split == "base")]
        kind = type(name, (kind,), {"resources": wanted})
    for arguments, word in _ways_to_ask(kind, split, given):
        try:
            dataset = _opened(kind, folder, arguments)
            if _has_labels(dataset):
                return dataset, word
        except TypeError as error:
            hint = f"Give its arguments as in 'torchvision:{name}(split=letters)'."
            raise InputError(f"torchvision's {name}: {first_line(error)}. {hint}") from error
        except Exception as error:
            is_our_word = word in (arguments[key] for key in arguments.keys() - given)
            if is_our_word and "Unknown value" in str(error):
                continue
            raise InputError(
                f"torchvision could not find or download {name} ({first_line(error)}). Put its "
                f"files in {folder}, or pass the folder that has them as --data-root."
            ) from error
    fact = f"torchvision's {name} has no {split} split with labels."
    raise MissingSplitError(fact, "Name another split, or list classes: @a,b,c.")


def _omniglot(split: str, folder: Path) -> Pool:
    """Split by class, and read from its folders: torchvision numbers them in no fixed order."""
    parts = ("base", "test") if split == "all" else (split,)
    places = [Path(_dataset("Omniglot", {}, part, folder)[0].target_folder) for part in parts]
    pool = joined([read_path(place, "all", form="nested-folders") for place in places], "Omniglot")
    about = f"the characters in {' and '.join(place.name for place in places)}"
    return replace(pool, form="torchvision's Omniglot", split=about)


def from_torchvision(call: str, split: str, root: Path | None) -> Pool:
    """`call` is a class's name, perhaps with arguments: `EMNIST(split=letters)`."""
    try:
        given = parse_call(call, "class")
    except ValueError as error:
        raise InputError(str(error)) from error
    name = given.pop("class")
    folder = root or cache_folder() / "torchvision"
    if name == "Omniglot":
        return _omniglot(split, folder)
    # The others are split by image, so every class is in the test split.
    dataset, word = _dataset(name, given, "test" if split == "all" else split, folder)
    images = "training" if split == "base" else word
    if name == "LSUN":  # a class must have one name in every split
        dataset.classes = [x.removesuffix(f"_{word}") for x in dataset.classes]
    pool = dataset_pool(dataset, f"torchvision's {name}")
    return replace(pool, form=f"torchvision's {name}", split=f"all classes, {images} images")
