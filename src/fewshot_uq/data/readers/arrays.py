"""A loader for each kind of file that holds arrays or records, and our own features file."""

import io
import json
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from pydantic import BaseModel

from fewshot_uq.data.class_text import ClassText, Wording
from fewshot_uq.data.feature_origin import FeatureOrigin
from fewshot_uq.data.pool import Pool, StoredImage, by_file_name, distinct_names
from fewshot_uq.data.readers.base import Place
from fewshot_uq.data.readers.columns import LABEL_NAMES, Column, Table
from fewshot_uq.data.readers.contents import content_table, is_matrix
from fewshot_uq.data.readers.tables import table_pool
from fewshot_uq.runtime.errors import InputError, import_extra
from fewshot_uq.runtime.files import read_text, replacing

FEATURES_FORMAT = 2  # which adds `groups` and `text`, and is written only with them
HEADER = "fewshot_uq"


def load_pickled(place: Place) -> Any:
    """A pickle of features or images, with their labels or by class."""
    from fewshot_uq.data.safe_loading import load_pickle  # late, since it loads torch

    return load_pickle(place.path)


def load_tensors(place: Place) -> Any:
    """Features or images from torch.save, or as safetensors."""
    from fewshot_uq.data.safe_loading import load_torch

    return load_torch(place.path)


def load_npz(place: Place) -> Any:
    """Features or images from numpy.save or savez, and our own features files."""
    with place.path.open("rb") as file:
        try:
            content: Any = np.load(file, allow_pickle=False)
            content = content if isinstance(content, np.ndarray) else dict(content)
        except ValueError as error:
            raise InputError(
                f"{place.path} holds Python objects, which could run code, or is damaged. Save "
                "plain arrays, such as labels.astype(str)."
            ) from error
    is_unnamed_pair = isinstance(content, dict) and list(content) == ["arr_0", "arr_1"]
    return tuple(content.values()) if is_unnamed_pair else content


def load_mat(place: Place) -> Any:
    """A MATLAB file of listed images, or with one example in each row or each column."""
    import scipy.io

    try:
        stored = scipy.io.loadmat(place.path, simplify_cells=True)
    except NotImplementedError:
        raise InputError(f"{place.path} is of MATLAB's v7.3. Save it with -v7.") from None
    content = {key: x for key, x in stored.items() if not key.startswith("__")}
    arrays = {key: x for key, x in content.items() if isinstance(x, np.ndarray)}
    lengths = {len(x) for x in arrays.values() if x.ndim == 1}
    for key, array in arrays.items():
        if array.dtype.kind == "U":
            content[key] = np.char.rstrip(array)
        elif is_matrix(array) and len(array) not in lengths and array.shape[-1] in lengths:
            content[key] = np.moveaxis(array, -1, 0)
    return content


def _hdf5_arrays(group: Any) -> dict[str, Any]:
    return {key: _hdf5_arrays(x) if hasattr(x, "items") else x[()] for key, x in group.items()}


def load_hdf5(place: Place) -> Any:
    """Features or images in HDF5: plain, torchmeta's, S2M2's or CloserLookFewShot's."""
    with import_extra("h5py", f"Reading {place.path}").File(place.path, "r") as file:
        content = _hdf5_arrays(file)
    if "all_feats" not in content or "all_labels" not in content:
        return content.get("datasets", content)
    stored = len(content["all_feats"])
    count = int(np.ravel(content.get("count", stored))[0])  # the rest is padding
    if not 0 <= count <= stored:
        raise InputError(f"{place.path}: count is {count}, but all_feats has {stored} rows.")
    return {"features": content["all_feats"][:count], "labels": content["all_labels"][:count]}


def load_json(place: Place) -> Table:
    """JSON or JSON Lines: records, lists of one length, or lists by split or by class."""
    text = read_text(place.path)
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            where = f"{place.path}, line {error.lineno}"
            raise InputError(f"{where}: not valid JSON: {error.msg}.") from None
        content = [json.loads(line) for line in io.StringIO(text, None) if line.strip()]
    return content_table(content, place)


def _embedded(cell: Any) -> bytes:
    value = cell.as_py()
    return (value.get("bytes") if isinstance(value, dict) else value) or b""


def load_parquet(place: Place, *further_shards: Path) -> Table:
    """A Hugging Face image data set, or any table of images or features."""
    parquet = import_extra("pyarrow.parquet", f"Reading {place.path}")
    cells: dict[str, list[Any]] = {}
    file_names = []
    for path in (place.path, *further_shards):
        table = parquet.ParquetFile(path).read()
        about = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
        features = about.get("info", {}).get("features", {})
        for name, column in zip(table.column_names, table.columns, strict=True):
            if isinstance(features.get(name), dict) and (names := features[name].get("names")):
                values: Any = map(dict(enumerate(distinct_names(names))).get, column.to_pylist())
            elif "binary" in str(column.type):
                each = enumerate(column)
                values = (StoredImage(f"{path}, row {n}", partial(_embedded, x)) for n, x in each)
                if "path" in str(column.type) and name in ("image", "img"):
                    file_names += [cell["path"].as_py() for cell in column]
            else:
                values = column.to_numpy()
            cells.setdefault(name, []).extend(values)
    columns = list(map(Column, cells, cells.values()))
    if len(file_names) == len(columns[0].cells) and all(file_names):
        order = by_file_name(list(map(PurePosixPath, file_names)))
        columns = [column.take(order) for column in columns]
    return Table(place, columns, label_names=("label", "classname", "finelabel", *LABEL_NAMES))


class _Header(BaseModel):
    format_version: int = FEATURES_FORMAT
    split: str | None = None
    facts: FeatureOrigin = FeatureOrigin()
    wording: Wording | None = None  # this and the next go with the array `text`
    text_scale: float = 0


def stored_features(content: dict[str, Any], place: Place) -> Pool:
    """From a file that `write_features` wrote."""
    header = _Header.model_validate_json(str(content.pop(HEADER)))
    if header.format_version > FEATURES_FORMAT:
        raise InputError(f"{place.path} was written by a newer fewshot-uq. Upgrade to read it.")
    groups = content.pop("groups", None)
    text = None
    if header.wording:
        text = ClassText(header.wording, content.pop("text"), header.text_scale)
    pool = table_pool(content_table(content, place)).grouped(groups)
    return replace(pool, split=header.split, origin=header.facts, text=text)


def write_features(path: Path, pool: Pool) -> None:
    arrays: dict[str, Any] = {"features": pool.items, "labels": pool.labels}
    if pool.groups is not None and any(pool.groups):
        arrays["groups"] = np.asarray(pool.groups, str)
    version = FEATURES_FORMAT if "groups" in arrays or pool.text else 1
    header = _Header(format_version=version, split=pool.split, facts=pool.origin)
    if pool.text:
        arrays["text"] = pool.text.embeddings
        header.wording = pool.text.wording
        header.text_scale = pool.text.scale
    arrays[HEADER] = header.model_dump_json(exclude_unset=True, exclude_none=True)
    with replacing(path) as file:
        np.savez(file, **arrays, classes=np.array(pool.classes))
