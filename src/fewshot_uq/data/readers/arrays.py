"""Files that hold arrays: pickles, NumPy's, torch's and MATLAB's."""

import json
import re
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fewshot_uq.data.pool import Pool
from fewshot_uq.data.readers.base import Place, Reader, is_labels_file
from fewshot_uq.data.readers.contents import (
    LABEL_KEYS,
    ROW_KEYS,
    as_numpy,
    by_plain_keys,
    content_pool,
)
from fewshot_uq.data.safe_loading import load_pickle, load_torch
from fewshot_uq.runtime.errors import InputError, listed
from fewshot_uq.runtime.files import replacing

FEATURES_FORMAT = 2  # which adds `groups`, and is written only with them
_HEADER = "fewshot_uq"
_NO_OBJECTS = "holds Python objects, which could run code, or is damaged. Save plain arrays"


def _rest_of_name(path: Path) -> list[str]:
    """Without what says that it holds rows or labels: `test` for `test_images_png`."""
    words = re.split(r"[-_. ]+", path.stem.casefold())
    return [word for word in words if word not in (*ROW_KEYS, *LABEL_KEYS, "png")]


class ArrayFile(Reader):
    """Rows that come without labels take them from a file beside them."""

    @abstractmethod
    def load(self, path: Path) -> Any: ...

    def _labels_beside(self, place: Place) -> dict[str, Any]:
        readers = {
            path: reader
            for path in filter(is_labels_file, place.at(place.path.parent).files)
            for reader in place.readers
            if isinstance(reader, ArrayFile)
            and reader.recognises(place.at(path))
            and path != place.path
        }
        own = [path for path in readers if _rest_of_name(path) == _rest_of_name(place.path)]
        if len(found := own or [path for path in readers if not _rest_of_name(path)]) != 1:
            beside = (
                f"{listed(path.name for path in found)} both fit" if found else "none is beside it"
            )
            raise InputError(
                f"{place.path} has no 'labels', and needs one file of them, such as labels"
                f"{place.path.suffix}, but {beside}."
            )
        labels = readers[found[0]].load(found[0])
        if not isinstance(labels, Mapping):
            return {"labels": labels}
        return (
            {"labels": next(iter(labels.values()))} if len(labels) == 1 else by_plain_keys(labels)
        )

    def _with_labels(self, content: Any, place: Place) -> Any:
        content = as_numpy(content)
        if isinstance(content, np.ndarray) or (isinstance(content, list) and len(content) != 2):
            content = {"data": content}
        elif not (isinstance(content, Mapping) and len(content) == 1):
            return content
        if (key := str(next(iter(content))).casefold()) not in (*ROW_KEYS, "arr_0"):
            return content
        (rows,), beside = content.values(), self._labels_beside(place)
        if "label_specific" in beside and np.ndim(rows[0]) == 3:
            rows = np.asarray(rows)[..., ::-1]  # Ren et al. unpack their PNGs with OpenCV, as BGR
        return beside | {"data" if key == "arr_0" else key: rows}

    def read(self, place: Place) -> Pool:
        content, header = self.load(place.path), {}
        if isinstance(content, dict) and _HEADER in content:
            header = json.loads(str(content.pop(_HEADER)))
        if header.get("format_version", FEATURES_FORMAT) > FEATURES_FORMAT:
            raise InputError(f"{place.path} was written by a newer fewshot-uq. Upgrade to read it.")
        kind = "a pickle" if self.name == "pickle" else f"a {place.path.suffix} file"
        pool = content_pool(self._with_labels(content, place), kind, place.path, place.split)
        pool = pool.grouped(content.get("groups")) if header else pool
        return (
            replace(pool, split=header.get("split"), facts=header.get("facts", {}))
            if header
            else pool
        )


class Pickle(ArrayFile):
    """A pickle of features or images, with their labels or by class."""

    name = "pickle"
    endings = split_endings = (".pkl", ".plk", ".pickle")
    layouts = (
        r"mini-imagenet-cache-{split}\.pkl",
        r"miniImageNet_category_split_{split}(?:_phase_train)?\.pickle",
        r"(?:CIFAR_FS|FC100)_{split}\.pickle",
        r"{split}_images_png\.pkl",
    )

    def load(self, path: Path) -> Any:
        return load_pickle(path)


class Torch(ArrayFile):
    """Features or images from torch.save, or as safetensors."""

    name, split_endings = "torch", (".pt", ".safetensors")  # train.pth is likelier a checkpoint
    endings = (*split_endings, ".pth")

    def load(self, path: Path) -> Any:
        return load_torch(path)


class Npz(ArrayFile):
    """Features or images from numpy.save or savez, and our own features files."""

    name = "npz"
    endings = split_endings = (".npz", ".npy")

    def load(self, path: Path) -> Any:
        with path.open("rb") as file:
            try:
                content: Any = np.load(file, allow_pickle=False)
                content = content if isinstance(content, np.ndarray) else dict(content)
            except ValueError as error:
                raise InputError(f"{path} {_NO_OBJECTS}, such as labels.astype(str).") from error
        is_unnamed_pair = isinstance(content, dict) and list(content) == ["arr_0", "arr_1"]
        return tuple(content.values()) if is_unnamed_pair else content


class Mat(ArrayFile):
    """Features or images in a MATLAB file, with one example in each row or each column."""

    name = "mat"
    endings = split_endings = (".mat",)

    def load(self, path: Path) -> Any:
        import scipy.io

        try:
            content = scipy.io.loadmat(path, squeeze_me=True)
        except NotImplementedError:
            raise InputError(f"{path} is of MATLAB's v7.3. Save it with -v7.") from None
        content = {key: x for key, x in content.items() if not key.startswith("__")}
        content |= {
            key: np.char.rstrip(x)
            for key, x in content.items()
            if getattr(x, "dtype", np.dtype(int)).kind == "U"
        }
        count = next(
            (np.size(x) for key, x in content.items() if key.casefold() in LABEL_KEYS), None
        )
        for key, rows in content.items():
            if key.casefold() in ROW_KEYS and len(rows) != count == rows.shape[-1]:
                content[key] = np.moveaxis(rows, -1, 0)
        return content


def write_features(path: Path, pool: Pool) -> None:
    arrays: dict[str, Any] = {"features": pool.items, "labels": pool.labels}
    if pool.groups is not None:
        arrays["groups"] = np.asarray(pool.groups, str)
    version = 1 if pool.groups is None else FEATURES_FORMAT
    header = {"format_version": version, "split": pool.split, "facts": pool.facts}
    with replacing(path) as file:
        np.savez(file, **arrays, classes=np.array(pool.classes), fewshot_uq=json.dumps(header))
