"""Any table becomes a pool: of listed images, of one column of rows, or of many of numbers."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from fewshot_uq.data.images import array_pool, stored_image
from fewshot_uq.data.pool import (
    Pool,
    StoredImage,
    class_name,
    feature_pool,
    image_pool,
    natural_key,
)
from fewshot_uq.data.readers import columns
from fewshot_uq.data.readers.base import has_word, narrowed, plain
from fewshot_uq.data.readers.columns import NUMBER, Column, Table
from fewshot_uq.data.readers.contents import (
    FEATURE_KEYS,
    ROW_KEYS,
    ROW_WORD,
    as_numpy,
    encoded_image,
    is_matrix,
)
from fewshot_uq.data.readers.lists import ImageList, image_list, looks_like_images
from fewshot_uq.runtime.errors import InputError, listed

_NO_FEATURE = r"|unnamed.*|index(level[0-9])?|idx|row|(image|img|sample|row)?id|fold"
_WIDE = 8  # numbers: more than a box and a few measures


def rows_pool(rows: Any, labels: Any, kind: str, where: object) -> Pool:
    """Images or features, whichever the rows' shape shows them to be."""
    if not (hasattr(rows, "__len__") and hasattr(labels, "__len__")):
        raise InputError(f"{where} must be a pair of sequences: rows, and a label for each.")
    rows, labels = as_numpy(rows), as_numpy(labels)
    first: Any = rows[0] if len(rows) else None
    if isinstance(first, str | Path | Image.Image | StoredImage):
        images = [stored_image(image, f"{where}, image {n}") for n, image in enumerate(rows)]
        return image_pool(images, labels, f"images in {kind}", where)
    if encoded_image(first):
        images = [StoredImage(f"{where}, image {n}", partial(bytes, x)) for n, x in enumerate(rows)]
        return image_pool(images, labels, f"encoded images in {kind}", where)
    shape = np.shape(first)
    if len(shape) == 3 and min(shape) > 1 and not {shape[0], shape[2]} & {3, 4}:
        raise InputError(f"{where}: rows of shape {shape} look like feature maps. Pool them.")
    if sum(size > 1 for size in shape) > 1:
        return array_pool(rows, labels, f"images in {kind}", where)
    return feature_pool(rows, labels, f"features in {kind}", where)


def _label(table: Table) -> Column:
    if label := columns.label_column(table):
        if columns.is_called_a_group(label) and not table.chosen("label"):
            raise columns.ChoiceError(table.place, "label", [label])
        return label
    raise columns.NoLabelsError(
        f"{table.place.path} has no 'labels', nor a column of a few repeated values, only "
        f"{listed(table.columns, 12, '; ') or 'rows'}. Add them to it under that header or key, or "
        "in a file beside it."
    )


def _rows_column(table: Table) -> Column | None:
    """The column whose cells are images or vectors."""
    if own := table.chosen("image"):
        return None if own.is_scalar and not is_matrix(own.cells) else own
    for name in ("image", "img", *ROW_KEYS):
        if (column := table.named([name])) and (not column.is_scalar or is_matrix(column.cells)):
            return column
    found = [column for column in table.columns if is_matrix(column.cells)]
    if any(map(looks_like_images, table.columns)):
        # Beside images, rows of four are boxes, and lists in records are outlines and the like.
        found = [
            x for x in found if has_word(x.name, ROW_WORD) or x.cells.shape[1:] not in ((), (4,))
        ]
    return table.only("image", narrowed(found, lambda column: has_word(column.name, ROW_WORD)))


def _of_whole_rows(column: Column, table: Table) -> Pool:
    path = table.place.path
    table = table.without(column)
    label = _label(table)
    if plain(label.name) in table.label_names:
        table = replace(table, is_split_on_request=True)  # as results for such files were stored
    rows = columns.wanted_rows(table, label)
    cells = column.cells if len(rows) == len(column.cells) else column.cells[rows]
    cells = list(cells) if cells.dtype == object else cells
    if plain(column.name) in FEATURE_KEYS:  # never images, whatever their shape
        pool = feature_pool(cells, label.cells[rows], f"features in {path.name}", path)
    else:
        pool = rows_pool(cells, label.cells[rows], path.name, path)
    return columns.with_columns_said(pool.noted(f"image={column.name}"), table, label, rows)


def _numeric(table: Table) -> list[Column]:
    no_feature = "|".join([_NO_FEATURE, columns.GROUP_NAME, *columns.LABEL_NAMES])
    kept = (column for column in table.columns if not re.fullmatch(no_feature, plain(column.name)))
    # Numbers in other spellings count, so that they are refused and not left out as text.
    number = rf"{NUMBER}|(?i:nan|-?inf)|\W*\d[\d.,' ]*\W*"
    if not table.lines:
        number += "|True|False"
    return [column for column in kept if column.holds(number, 0.5)]


def _family(table: Table) -> list[Column]:
    """Columns such as f0, f1, ..., by their numbers, if they are most of the numeric ones."""
    families = defaultdict(list)
    for column in table.columns:
        if match := re.fullmatch(r"(.*?)[0-9]+", plain(column.name)):
            families[match[1]].append(column)
    family = max(families.values(), key=len, default=[])
    numeric = _numeric(table)
    has_header = table.columns[0].name != "1"
    if not has_header or len(family) < 2 or 2 * len(set(family) & set(numeric)) <= len(numeric):
        return []
    return sorted(family, key=lambda column: natural_key(plain(column.name)))


def _numbers(column: Column, table: Table, rows: np.ndarray) -> np.ndarray:
    cells = pd.Series(column.cells[rows], rows)
    cells = cells.str.replace(",", ".") if table.lines else cells
    try:
        return cells.to_numpy(float)
    except (ValueError, TypeError):
        row = pd.to_numeric(cells, errors="coerce").isna().idxmax()
        where = f"{table.where(row)}, column '{column.name}'"
        raise InputError(f"{where}: '{column.cells[row]!s:.30}' is no number.") from None


def _class_of(text: str) -> str:
    """`3` for 3.0 and for 3.000e+00, as NumPy and pandas write a whole number."""
    is_float = re.fullmatch(r"-?[0-9]+[.,][0-9]+(e[-+][0-9]+)?", text)
    return class_name(float(text.replace(",", "."))) if is_float else text


def _of_columns(table: Table) -> Pool:
    """A family of numbered columns is the features, or else every number that has no other role."""
    path = table.place.path
    family = _family(table)
    others = table.without(*family)
    label = _label(others)
    used = {column.name for column in (label, columns.group_column(others, label)) if column}
    features = family or [column for column in _numeric(table) if column.name not in used]
    left = [x.name for x in table.without(*features).columns if x.name not in used | {""}]
    text = [name for name in left if not re.fullmatch(_NO_FEATURE, plain(name))]
    if not family and len(features) < (min(max(2, len(text)), _WIDE) if text else 1):
        raise InputError(
            f"{path} has no column of features, nor of images that are near it, only "
            f"{listed(table.columns, 12, '; ')}. Pass the folder of the images as --data-root."
        )
    rows = columns.wanted_rows(table, label)
    matrix = np.stack([_numbers(column, table, rows) for column in features], 1)
    labels = list(map(_class_of, label.text[rows])) if table.lines else label.cells[rows]
    pool = feature_pool(matrix, labels, f"{len(features)} columns of features in {path.name}", path)
    pool = columns.with_columns_said(pool, others, label, rows)
    return pool.noted(f"without the column(s) {listed(left)}") if left else pool


def _prepared(table: Table) -> Table:
    if not table.columns or not len(table.columns[0].cells):
        raise InputError(f"{table.place.path} holds no images or features.")
    if not table.named(table.label_names) or table.place.source.column("label"):
        table = columns.with_one_hot_joined(table)
    return columns.with_split_apart(table)


def listed_images(table: Table) -> ImageList | None:
    return image_list(_prepared(table), is_thorough=True)


def table_pool(table: Table) -> Pool:
    table = _prepared(table)
    if column := _rows_column(table):
        return _of_whole_rows(column, table)
    family = _family(table)
    measures = [column for column in table.columns if column.is_measure]
    is_wide = len(family or measures) >= _WIDE or any(column.is_measure for column in family)
    if images := image_list(table, is_thorough=not is_wide):
        return images.pool()
    names = [x for x in table.columns if looks_like_images(x) and not has_word(x.name, "id")]
    if (names or len(table.columns) == 1) and not is_wide and not family:
        raise ImageList(table, (names or table.columns)[0], [[]]).not_found(0)
    return _of_columns(table)
