"""One small data set, and the check that a pool holds it."""

import pickle
import re
import shlex
import struct

import numpy as np
import pytest
from helpers import encoded, pictures

from fewshot_uq import InputError
from fewshot_uq.config.source import Source
from fewshot_uq.data.images import decode
from fewshot_uq.data.opening import open_source

SPLITS = {
    "train": pictures(["n01532829", "n01558993"], 11, seed=1),
    "val": pictures(["n01855672", "n02091244"], 11, seed=2),
    "test": pictures(["n01930112", "n01981276", "n02099601"], 11, seed=3),
}


def opened(source, root=None):
    return open_source(Source.model_validate(source), root)


def assert_holds(pool, by_class):
    assert pool.classes == tuple(by_class)
    assert pool.class_sizes.tolist() == [len(images) for images in by_class.values()]
    np.testing.assert_array_equal(
        [decode(x) for x in pool.items], np.concatenate(list(by_class.values()))
    )


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def unsorted(folder, by_class):
    """Writes the images into one folder, and returns (file name, class) for each."""
    entries = [
        (f"{name}_{n}.png", name, x) for name in by_class for n, x in enumerate(by_class[name])
    ]
    for file, _, image in entries:
        write(folder / file, encoded(image))
    return [entry[:2] for entry in entries]


def offered(source):
    """The sources that the refusal of this one says to type."""
    with pytest.raises(InputError) as refusal:
        opened(source)
    choices = re.split(r" [Gg]ive (?:one of its folders, or )?", str(refusal.value))[-1]
    return shlex.split(choices)[::2]


def stacked(by_class):
    names = list(by_class)[::-1]
    return names, np.concatenate([by_class[n] for n in names]), np.repeat(range(len(names)), 11)


class Python2Pickler(pickle._Pickler):
    """Writes bytes as Python 2's str, which only latin1 can read back."""

    dispatch = pickle._Pickler.dispatch | {
        bytes: lambda self, x: self.write(pickle.BINSTRING + struct.pack("<i", len(x)) + x)
    }


def metaoptnet(root):
    files = {
        "train_phase_train": "train",
        "train_phase_test": "train",
        "val": "val",
        "test": "test",
    }
    for word, split in files.items():
        names, images, labels = stacked(SPLITS[split])
        content = {
            "data": images,
            "labels": list(labels + 80),
            "catname2label": {n: 80 + i for i, n in enumerate(names)},
        }
        with (root / f"miniImageNet_category_split_{word}.pickle").open("wb") as file:
            Python2Pickler(file, 2).dump(content)
