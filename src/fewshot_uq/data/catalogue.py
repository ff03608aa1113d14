"""The data sets that are known by name, for lists and tables. `named.py` reads them."""

from typing import NamedTuple


class NamedSet(NamedTuple):
    title: str  # in tables and legends
    about: str  # or the source that the name stands for


NAMED_SETS = {
    "mini-imagenet": NamedSet("mini-ImageNet", "100 ImageNet classes at 84 px (downloaded)"),
    "cub": NamedSet("CUB", "CUB-200-2011, 200 bird species (downloaded, 1.1 GB)"),
    "tiered-imagenet": NamedSet("tiered-ImageNet", "608 ImageNet classes, from your own copy"),
    "cifar-fs": NamedSet("CIFAR-FS", "CIFAR-100, split at random"),
    "fc100": NamedSet("FC100", "CIFAR-100, split by superclass"),
    "digits": NamedSet("Digits", "scikit-learn's 1,797 digits at 8 px (no download)"),
    "mnist": NamedSet("MNIST", "torchvision:MNIST"),
    "fashion-mnist": NamedSet("Fashion-MNIST", "torchvision:FashionMNIST"),
    "kmnist": NamedSet("KMNIST", "torchvision:KMNIST"),
    "omniglot": NamedSet("Omniglot", "torchvision:Omniglot"),
    "cifar10": NamedSet("CIFAR-10", "torchvision:CIFAR10"),
    "cifar100": NamedSet("CIFAR-100", "torchvision:CIFAR100"),
    "svhn": NamedSet("SVHN", "torchvision:SVHN"),
}


def catalogue_name(name: str) -> str | None:
    """Whatever its letter case, hyphens and underscores."""
    letters = name.casefold().replace("-", "").replace("_", "")
    return next((key for key in NAMED_SETS if key.replace("-", "") == letters), None)
