"""Reading one file: its loader gives a table or arrays, and those give the pool."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewshot_uq.data.pool import Pool, class_name, flat_labels
from fewshot_uq.data.readers import arrays
from fewshot_uq.data.readers.base import Place, has_word, narrowed, plain, words
from fewshot_uq.data.readers.columns import NoLabelsError, Table
from fewshot_uq.data.readers.contents import ROW_KEYS, as_numpy, content_table, is_matrix
from fewshot_uq.data.readers.lists import ImageList
from fewshot_uq.data.readers.tables import listed_images, rows_pool, table_pool
from fewshot_uq.data.readers.text_tables import load_text
from fewshot_uq.runtime.errors import InputError, first_line, listed


class Format(NamedTuple):
    load: Callable[[Place], Any]  # its docstring is the line in `fewshot-uq list forms`
    endings: tuple[str, ...]


FORMATS = {  # where a folder has its splits in several, the first is taken
    "csv": Format(load_text, (".csv", ".tsv")),
    "pickle": Format(arrays.load_pickled, (".pkl", ".plk", ".pickle")),
    "json": Format(arrays.load_json, (".json", ".jsonl", ".ndjson")),
    "hdf5": Format(arrays.load_hdf5, (".hdf5", ".h5")),
    "parquet": Format(arrays.load_parquet, (".parquet", ".parquet.gzip")),
    "npz": Format(arrays.load_npz, (".npz", ".npy")),
    "torch": Format(arrays.load_tensors, (".pt", ".safetensors", ".pth")),
    "mat": Format(arrays.load_mat, (".mat",)),
    "txt": Format(load_text, (".txt", ".lst")),
}


def format_of(path: Path) -> str | None:
    return next((x for x in FORMATS if path.name.casefold().endswith(FORMATS[x].endings)), None)


def says_labels(path: Path) -> bool:
    return has_word(path.stem, "labels?|targets?|y")


def refuse_web_page(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(512).lstrip().lower().startswith((b"<!doctype html", b"<html")):
            raise InputError(f"{path} is a web page, not data. Download it again.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    refuse_web_page(path)
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each format's library has its own ways to fail
        fault = first_line(error)
        raise InputError(f"{path} cannot be read ({fault}). Copy or save it again.") from error


def _load(place: Place, form: str | None = None) -> Any:
    if not (form := form or format_of(place.path)):
        endings = listed((ending for its in FORMATS.values() for ending in its.endings), 30)
        raise InputError(
            f"{place.path} is not of a known form. Name one (csv:{place.path.name}), or give "
            f"a folder, an archive or a file that ends in {endings}."
        )
    return as_numpy(FORMATS[form].load(place))


def read_list(place: Place) -> ImageList | None:
    """None if the file names no images that exist."""
    with reading(place.path):
        content = _load(place)
        return listed_images(_as_table(content, place))


def vectors_in(place: Place) -> dict[str, Any]:
    """By name, which for a single one is the file's. Nothing if it holds a matrix too."""
    with reading(place.path):
        content = _load(place)
    if isinstance(content, Table):
        if sum(column.is_measure for column in content.columns) > 1:
            return {}
        content = {column.name: column.cells for column in content.columns}
    if not isinstance(content, Mapping):
        content = {"": content}
    vectors = {class_name(key): as_numpy(value) for key, value in content.items()}
    if any(map(is_matrix, vectors.values())):
        return {}
    return {place.path.stem: vectors.popitem()[1]} if len(vectors) == 1 else vectors


def _labels_beside(place: Place, count: int) -> dict[str, Any]:
    """From the files whose names have one word that this file's lacks, and the most that it has."""
    own = set(words(place.path.stem))
    splits = {"", *re.findall("train|test|val", place.path.stem.casefold())}
    near = [
        path
        for path in place.tree.entries(place.path.parent).files
        if path != place.path and format_of(path) and len(set(words(path.stem)) - own) <= 1
        if splits.issuperset(re.findall("train|test|val", path.stem.casefold()))
    ]
    if not place.source.column("label"):
        near = narrowed(near, says_labels)
    found = {}
    for path in near:
        with suppress(InputError):  # then it holds no labels
            found[path] = {
                name: flat_labels(values, count, path) if name == path.stem else values
                for name, values in vectors_in(place.at(path)).items()
            }
    near = [x for x in found if any(np.shape(y)[:1] == (count,) for y in found[x].values())]
    most = max((len(words(path.stem)) for path in near), default=0)
    near = narrowed(near, lambda path: len(words(path.stem)) == most or place.source.columns)
    return {name: values for path in near for name, values in found[path].items()}


def _is_pair(content: Any) -> bool:
    return isinstance(content, tuple | list) and len(content) == 2


def _as_table(content: Any, place: Place) -> Table:
    if isinstance(content, Table):
        return content
    if not isinstance(content, Mapping):
        return content_table(content, place)
    content = dict(content)
    for key, rows in content.items():
        is_of_rows = plain(key) in ROW_KEYS and isinstance(rows, list | np.ndarray) and len(rows)
        if is_of_rows and isinstance(rows[0], str) and Path(rows[0]).is_file():
            content[key] = list(map(Path, rows))  # opened as they stand, and in this order
    return content_table(content, place)


def content_pool(content: Any, place: Place) -> Pool:
    """From a (rows, labels) pair or any of the dictionaries that people save."""
    if _is_pair(content):
        return rows_pool(content[0], content[1], place.path.name, place.path)
    return table_pool(_as_table(content, place))


def read_file(place: Place, form: str | None = None) -> Pool:
    with reading(place.path):
        content = _load(place, form)
        if isinstance(content, dict) and arrays.HEADER in content:
            return arrays.stored_features(content, place)
        if _is_pair(content):
            return content_pool(content, place)
        table = _as_table(content, place)
        try:
            return table_pool(table)
        except NoLabelsError:
            if not (beside := _labels_beside(place, len(table.columns[0].cells))):
                raise
        own = {column.name: column.cells for column in table.columns}
        if "label_specific" in beside:  # Ren et al. unpack their PNGs with OpenCV, as BGR
            own = {key: x[..., ::-1] if x.ndim == 4 else x for key, x in own.items()}
        whole = content_table(own | beside, place)
        return table_pool(replace(table, columns=whole.columns, label_names=whole.label_names))
