"""Tables from the dictionaries and lists that people save, in any kind of file."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from fewshot_uq.data.pool import StoredImage, class_name, distinct_names, flat_labels
from fewshot_uq.data.readers.base import Place, has_word, plain, split_in, words
from fewshot_uq.data.readers.columns import (
    LABEL_NAMES,
    LABEL_WORD,
    WHOLE,
    Column,
    Table,
    told_apart,
)
from fewshot_uq.data.splits import SPLIT_OF_WORD, require_split
from fewshot_uq.runtime.errors import InputError, listed

FEATURE_KEYS = ("features", "feats", "embeddings", "feature", "feat", "embedding", "fea", "fts")
ROW_KEYS = (*FEATURE_KEYS, "images", "data", "x")
ROW_WORD = "|".join([*ROW_KEYS, "embs?", "im(age|gs?)"])
_LABEL_KEYS = ("labels", "targets", "y", "label", "target", "labelspecific", "finelabels", "gnd")
_NAME_KEYS = ("catname2label", "classes", "classnames", "labelspecificstr")
_NAME_KEYS_OF_LISTS = (*_NAME_KEYS, "labelnames", "categories")
_TAKEN = "<split>"  # an empty column that marks the rows as those of one split

Cells = dict[str, Any]
"""The sequence of each column, by its name."""


def as_numpy(value: Any) -> Any:
    """Tensors, alone or in a list, and pandas' objects as arrays. Anything else stays as it is."""
    torch = sys.modules.get("torch")  # slow to load, and there is no tensor until it is loaded
    if torch and isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    if torch and isinstance(value, list | tuple) and value and isinstance(value[0], torch.Tensor):
        return [as_numpy(item) for item in value]
    return value.to_numpy() if isinstance(value, pd.Series | pd.DataFrame) else value


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def encoded_image(row: Any) -> bytes:
    """The content of an image file, if the row is one."""
    if isinstance(row, np.ndarray) and row.dtype == np.uint8 and row.size == max(row.shape or [0]):
        row = row.tobytes()
    return row if isinstance(row, bytes) and row.startswith((b"\x89PNG", b"\xff\xd8\xff")) else b""


def is_matrix(value: Any) -> bool:
    """Whether each row is an image or several numbers, which are not one-hot labels."""
    if not _is_sequence(value) or not len(value) or isinstance(value, pd.DataFrame):
        return False
    if isinstance(value[0], Image.Image | StoredImage | Path) or encoded_image(value[0]):
        return True
    try:
        rows = [np.ravel(row) for row in value[:20] if _is_sequence(row)]
    except ValueError:  # records of unlike parts
        return False
    is_numeric = bool(rows) and rows[0].dtype.kind in "biuf" and len(rows[0]) > 1
    return is_numeric and not all(np.isin(row, (0, 1)).all() and row.sum() == 1 for row in rows)


def _with_class_names(cells: Cells, key: str, names: Any, place: Place) -> Cells:
    """In place of the classes' numbers. Without numbers, the names are a column themselves."""
    table = _table(cells, place)
    hinted = [x for x in table.columns if has_word(x.name, LABEL_WORD) and x.holds(WHOLE)]
    label = table.named(table.label_names) or table.only("label", hinted)
    if label is None and "class_roots" in cells:  # easyfsl's, in which each row is a class
        return cells | {"label": distinct_names(names)}
    if label is None or not label.holds(WHOLE) or label.cells.dtype.kind == "f":
        return cells if label else cells | {key: names}
    numbers = label.text.astype(float).astype(int)
    if isinstance(names, Mapping):
        name_of = {int(number): name for name, number in names.items()}
    elif len(names := np.ravel(names)) == len(numbers) > len(set(names)):
        if (apart := told_apart(Column(key, names), label)) is None:
            raise InputError(f"{place.path}: '{key}' names each row, but not as the labels do.")
        return cells | {label.name: apart.cells}
    else:
        is_from_one = numbers.min() == 1 and numbers.max() == len(names)
        name_of = dict(enumerate(distinct_names(names), int(is_from_one))) | {-1: "-1"}
    if name_of.keys() >= set(numbers.tolist()):
        return cells | {label.name: [name_of[number] for number in numbers.tolist()]}
    # S2M2 numbers the classes of all splits, but names only one split's. Folders may name them.
    for paths in (column for column in table.columns if column.holds(r".+[/\\].+")):
        folders = Column("", [PureWindowsPath(path).parent.name for path in paths.text])
        if folders.is_like(label):
            return cells | {label.name: folders.cells}
    return cells


def _split_contents(content: Mapping[str, Any]) -> dict[str, Any]:
    """By split, if its keys are such as `test`, `x_test` or `test_labels`. Else nothing."""
    found: dict[str, Any] = {}
    for key, value in content.items():
        rest = "_".join(word for word in words(key) if word not in SPLIT_OF_WORD)
        if (split := split_in(key)) and not rest:
            found[split] = value
        elif split and isinstance(part := found.setdefault(split, {}), dict):
            found[split] = part | {rest: value}
    # Among other classes, one called "train" is the vehicle.
    others = [key for key, x in content.items() if not split_in(key) and _is_sequence(x)]
    are_whole = all(isinstance(part, Mapping | tuple) and len(part) > 1 for part in found.values())
    return found if are_whole or not others else {}


def _of_split(parts: dict[str, Any], place: Place) -> Cells:
    if any(map(is_matrix, parts.values())):
        raise InputError(
            f"{place.path} holds the splits {listed(parts)}, without labels. Save 'features' and "
            "'labels', or such as 'test_features' and 'test_labels'."
        )
    parts = {split: part for split, part in parts.items() if len(part)}
    require_split(parts, place.split, place.path)
    wanted = [_cells(part, place) for split, part in parts.items() if place.split in (split, "all")]
    if len(wanted) == 1:
        return wanted[0]
    return {key: [cell for cells in wanted for cell in cells[key]] for key in wanted[0]}


def _joined(records: dict[str, list[Any]]) -> pd.DataFrame:
    """As in COCO: annotations with an `image_id` take in the record of `images` with that `id`."""
    singular = (name.replace("ies", "y").removesuffix("s") for name in records)
    by_key = dict(zip(singular, map(pd.json_normalize, records.values()), strict=True))
    main = max(by_key.values(), key=lambda x: (sum(f"{key}_id" in x for key in by_key), len(x)))
    for key, frame in by_key.items():
        if f"{key}_id" in main and "id" in frame:
            main = main.merge(frame.add_prefix(f"{key}_"), "left", f"{key}_id")
    return main


def _is_one_feature(rows: Any) -> bool:
    """Whether it is (n, 1) and of fractions, which a column of labels is not."""
    is_column = isinstance(rows, np.ndarray) and rows.shape[1:] == (1,)
    return is_column and rows.dtype.kind == "f" and bool((rows % 1).any())


def _are_by_class(content: Mapping[str, Any]) -> bool:
    """Whether each key has rows or file names of its own. An alphabet has the classes x and y."""
    if not all(map(_is_sequence, content.values())):
        return False
    filled = [rows for rows in content.values() if len(rows)]
    if all(map(is_matrix, filled)) or all(map(_is_one_feature, filled)):
        keys = set(map(plain, content))
        if any(has_word(key, "feat(ure)?s?|emb(edding)?s?|arr") for key in content):
            return False
        return keys != {"x", "y"} and keys.isdisjoint(set(ROW_KEYS) - {"x"})
    are_names = all(isinstance(rows[0], str) and len(set(rows)) == len(rows) for rows in filled)
    return are_names and len(content) > 1 and not any(has_word(x, LABEL_WORD) for x in content)


def _of_class_dict(content: Cells, place: Place) -> Cells:
    """Ren et al. store the images, and the rows of each class."""
    entries = sorted((row, name) for name, rows in content["class_dict"].items() for row in rows)
    rows = [row for row, _ in entries]
    images = content["image_data"]
    if len(set(rows)) < len(rows) or not set(rows) <= set(range(len(images))):
        raise InputError(f"{place.path}: class_dict repeats a row or points outside image_data.")
    if len(rows) < len(images):
        images = np.asarray(images)[rows]
    return {"images": images, "labels": [name for _, name in entries]}


def _of_mapping(content: Cells, place: Place) -> Cells:
    """Its keys may be splits, tables, images, classes or columns."""
    lists = {key: value for key, value in content.items() if _is_sequence(value) and len(value)}
    records = {key: list(value) for key, value in lists.items() if isinstance(value[0], Mapping)}
    has_rows = any(map(is_matrix, lists.values()))
    known = _NAME_KEYS if has_rows else _NAME_KEYS_OF_LISTS
    names = [key for name in known for key in content if plain(key) == name and key not in records]
    if names and len(names) < len(content):
        rest = {key: value for key, value in content.items() if key not in names}
        return _with_class_names(_of_mapping(rest, place), names[0], content[names[0]], place)
    if "image_data" in content and "class_dict" in content:
        return _of_class_dict(content, place)
    if set(map(plain, content)).isdisjoint(_LABEL_KEYS) and (parts := _split_contents(content)):
        return _of_split(parts, place) | {_TAKEN: []}
    if records:
        return _cells(_joined(records), place)
    if len(content) == 1 and not has_rows:
        (inner,) = content.values()
        if isinstance(inner, Mapping) or (lists and _is_sequence(inner[0])):
            return _cells(inner, place)
    if not lists:
        values = [x if isinstance(x, Mapping) else {"2": x} for x in content.values()]
        return {"1": list(content)} | _cells(values, place)
    if not _are_by_class(content):
        return lists
    rows = [row for rows in content.values() for row in rows]
    labels = [name for name, rows in content.items() for _ in rows]
    has_rows = has_rows or any(map(_is_one_feature, lists.values()))
    return {"data" if has_rows else "image": rows, "labels": labels}


def _cells(content: Any, place: Place) -> Cells:
    if isinstance(content, tuple) and len(content) == 2:
        content = {"data": content[0], "labels": content[1]}
    elif isinstance(content, tuple | list) and len(set(map(is_matrix, content[:3]))) == 2:
        content = dict(enumerate(content, 1))  # rows, labels and more
    elif is_matrix(content):
        content = {"data": content}
    if isinstance(content, Mapping):
        return _of_mapping({class_name(key): as_numpy(x) for key, x in content.items()}, place)
    if not _is_sequence(content):
        raise InputError(f"{place.path} holds a {type(content).__name__}, not rows with labels.")
    are_records = isinstance(content, list) and content and isinstance(content[0], Mapping)
    frame = pd.json_normalize(content) if are_records else pd.DataFrame(content, dtype=object)
    return {str(key + 1) if isinstance(key, int) else key: frame[key].to_numpy() for key in frame}


def _table(cells: Cells, place: Place) -> Table:
    """Of the sequences that are as long as the rows."""
    named = [cells[key] for name in ROW_KEYS for key in cells if plain(key) == name]
    matrices = named or list(filter(is_matrix, cells.values()))
    count = len(named[0]) if named else max(map(len, matrices or cells.values()), default=0)
    label = next((key for name in _LABEL_KEYS for key in cells if plain(key) == name), None)
    columns = []
    for key, values in cells.items():
        is_vector = len(values) == count and plain(key) not in ROW_KEYS and not is_matrix(values)
        if key == label:
            values = flat_labels(values, count, place.path)
        elif is_vector:
            with suppress(InputError):  # it may be a column, or one-hot rows
                values = flat_labels(values, count, place.path)
        if len(values) == count:
            columns.append(Column(key, values))
        elif key == label:
            raise InputError(f"{place.path} has {count} rows but {len(values)} labels.")
    is_plain_list = not matrices and list(cells) in (["1", "2"], ["1", "2", "3"])
    if is_plain_list:  # as in CoOp: the image first, the class last
        return Table(place, columns, label_names=list(cells)[-1:])
    return Table(place, columns, label_names=_LABEL_KEYS + LABEL_NAMES)


def content_table(content: Any, place: Place) -> Table:
    cells = _cells(content, place)
    is_one_split = cells.pop(_TAKEN, None) is not None
    return replace(_table(cells, place), is_one_split=is_one_split)
