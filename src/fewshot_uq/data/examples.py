"""What a classifier is given: labelled examples, and queries that need no labels."""

from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from PIL import Image
from torch import Tensor

from fewshot_uq.config.source import Source
from fewshot_uq.data.images import stored_image
from fewshot_uq.data.opening import open_source
from fewshot_uq.data.pool import Pool, StoredImage, feature_pool, image_pool, natural_key
from fewshot_uq.data.readers.base import Tree, is_image, other_files
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.progress import log


def open_support(text: str, root: Path | None = None) -> Pool:
    source = Source.checked(text, text)
    pool = open_source(source.model_copy(update={"classes": source.classes or "all"}), root)
    size = f"{len(pool.labels):,} rows in {len(pool.classes)} classes"
    log.info("%s: %s; %s.", source.label, pool.form, size)
    return pool


def open_queries(text: str, root: Path | None = None) -> Pool:
    """Every image in and below a folder, however it is arranged, or else any other source."""
    path = Path(text).expanduser()
    if path.is_dir() or (path.is_file() and is_image(path)):
        files = list(Tree().files(path)) if path.is_dir() else [path]
        paths = sorted(filter(is_image, files), key=lambda image: natural_key(str(image)))
        images = [stored_image(image, "") for image in paths]
        pool = image_pool(images, [""] * len(paths), "images", path).noted(*other_files(files))
        log.info("%s: %s %s.", path.name, f"{len(paths):,}", pool.form)
        return pool
    if path.suffix.casefold() == ".npz" and path.is_file():
        with suppress(ValueError, BadZipFile), np.load(path) as file:
            if file.files == ["features"]:  # queries need no labels
                return feature_pool(file["features"], [0] * len(file["features"]), "features", path)
    return open_support(text, root)


def are_images(X: Any) -> bool:
    is_one_array = isinstance(X, np.ndarray | Tensor) and X.ndim == 3 and X.shape[2] in (1, 3, 4)
    if is_one_array or isinstance(X, str | Path | Image.Image):
        raise InputError("This looks like a single image. Put it in a list: [image].")
    if isinstance(X, np.ndarray | Tensor) and X.ndim != 1:
        return X.ndim > 2
    if not isinstance(X, list | tuple | np.ndarray | pd.Series) or not len(X):
        return False
    first = next(iter(X))
    return isinstance(first, str | Path | Image.Image | StoredImage) or np.ndim(first) > 1


def with_classes(X: Any, y: Any) -> tuple[Any, Any]:
    """A source's pool and classes, if it is given alone."""
    if y is not None:
        return X, y
    if not isinstance(X, str | Path):  # scikit-learn's own words come first
        raise InputError(
            "This requires y to be passed, but the target y is None. Or give a folder."
        )
    pool = open_support(str(X))
    return pool, pool.class_of_rows


def as_rows(X: Any) -> Any:
    """A folder's images, in the order of their paths."""
    if not isinstance(X, str | Path) or Path(X).expanduser().is_file():
        return X
    pool = open_queries(str(X))
    return list(pool.items) if pool.has_images else pool.items


def names_of(rows: Any, X: Any) -> list[Any] | None:
    """The paths of the images, if `as_rows(X)` found them in a folder."""
    return None if rows is X else [getattr(row, "name", n) for n, row in enumerate(rows)]
