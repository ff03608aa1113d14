"""Finding and opening the data that a source names."""

import itertools
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fewshot_uq.config.experiment import CommandConfig, source_paths
from fewshot_uq.config.source import FOLDER, HELD_OUT, NO_COLUMN, Source
from fewshot_uq.data import published
from fewshot_uq.data.catalogue import NAMED_SETS
from fewshot_uq.data.masks import without_masks
from fewshot_uq.data.named import named_reader
from fewshot_uq.data.objects import is_taskset, object_pool
from fewshot_uq.data.pool import Pool
from fewshot_uq.data.readers.base import Place
from fewshot_uq.data.readers.registry import FORMS, own_split, read_place
from fewshot_uq.data.splits import choose_classes, named_split
from fewshot_uq.runtime.errors import InputError, did_you_mean, suggestion

UNLABELLED = "-1"  # as in scikit-learn and OpenOOD
Settings = TypeVar("Settings", bound=CommandConfig)


def _found(source: Source, root: Path | None) -> Source | None:
    """With its path absolute, if it names one that exists."""
    if source.data is not None or source.is_held_out:
        return None
    if source.form and source.form not in FORMS:  # then the colon is a part of the name
        whole = f"{source.form}:{source.source}"
        source = source.model_copy(update={"source": whole, "form": None})
    is_a_name = named_reader(source.source) is not None  # `--out mnist` must not hide MNIST
    places = source_paths(source, root, may_be_output=not is_a_name)
    found = itertools.chain(
        filter(Path.exists, places), published.published_copies(source.source, root)
    )
    path = next((place.absolute() for place in found), None)
    is_torchvisions = path and is_a_name and (path / "raw").is_dir()
    return source.model_copy(update={"source": str(path)}) if path and not is_torchvisions else None


def located(config: Settings) -> Settings:
    """With every path absolute, so that it means the same from any folder."""

    def absolute(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(absolute, value))
        if isinstance(value, Source):
            return _found(value, config.data_root) or value
        return value.absolute() if hasattr(value, "absolute") else value  # a path, or a spec

    return config.model_copy(update={key: absolute(value) for key, value in config})


def _open_to_choice(pool: Pool, source: Source) -> Pool:
    """Features of ours record how their classes were chosen, but may be narrowed further."""
    return replace(pool, split=None) if source.classes and pool.origin.fingerprint else pool


def _read(place: Place) -> Pool:
    source = place.source
    path = place.path
    pool = without_masks(read_place(place, source.form))
    if not pool.has_images and path.is_file():
        pool = replace(pool, origin=published.with_published_origin(pool.origin, path))
    if own_split(path) is not None and (not source.classes or own_split(path) == place.split):
        return replace(pool, split=pool.split or f"the classes in {path.name}")
    return _open_to_choice(pool, source)


def _why_missing(source: Source) -> str:
    path = Path(source.source).expanduser()
    if source.form and source.form not in FORMS:
        hint = suggestion(source.form, FORMS)
        return f"{source.form}:{source.source} does not exist, nor a form '{source.form}'. {hint}"
    if path.name in published.FILE_OF_MD5.values():
        return f"{path} was not found. {published.WHERE_FROM} Pass that as --data-root."
    if len(path.parts) > 1 or path.suffix or source.form:
        near = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = did_you_mean(path.name, near)
        return f"{path} does not exist." + (f" {hint}" if hint else "")
    hint = suggestion(source.source, [*NAMED_SETS, HELD_OUT])
    return f"'{source.source}' is neither a path nor a known data set. {hint}"


def _with_chosen_columns(pool: Pool, source: Source) -> Pool:
    """A column that the user names is used, or refused."""
    for role, name in source.chosen_columns.items():
        if name == NO_COLUMN and role == "group":  # every row stands alone, whatever its name shows
            pool = replace(pool, groups=np.full(len(pool.labels), "")).noted("group=none")
        elif name not in (NO_COLUMN, FOLDER) and f"{role}=" not in pool.form:
            raise InputError(
                f"{source.source} was read as {pool.form}, with no column '{name}' for the {role}. "
                "Give the file that has this column."
            )
    return pool


def _with_one_class_each(pool: Pool) -> Pool:
    """Without rows of none, or of several as in `Mass|Nodule`. Beside 1 alone, -1 is a class."""
    classes = set(pool.classes)
    left_out = {"with several labels": {x for x in classes if classes & set(x.split("|")) - {x}}}
    if len(classes) > 2:
        left_out["labelled -1"] = classes & {UNLABELLED}
    for why, names in left_out.items():
        if names and (is_out := np.isin(pool.class_of_rows, list(names))).any():
            pool = pool.take(np.flatnonzero(~is_out)).noted(f"without {is_out.sum():,} rows {why}")
    return pool


def open_source(source: Source, root: Path | None = None, part: str | None = None) -> Pool:
    """The chosen classes. `root` is the user's data folder, if they named one.

    With `part`, that split is read if the source has several and names none, and
    every class of it is kept unless some are listed.
    """
    split = named_split(source.classes) or part or ("test" if source.classes is None else "all")
    is_split_named = bool(source.classes or part or source.column("split"))
    place = Place(Path(source.label), source, split, is_split_named, root=root and root.absolute())
    if source.data is not None:
        pool = _open_to_choice(object_pool(source.data, place), source)
    elif found := _found(source, root):
        pool = _read(replace(place, path=Path(found.source), source=found))
    elif not source.form and (read_named := named_reader(source.source)):
        pool = read_named(split, root)
    else:
        raise InputError(_why_missing(source))
    pool = _with_chosen_columns(pool, source)
    if named_split(source.classes or "all"):
        pool = _with_one_class_each(pool)
    if part and source.classes is None:  # split by image, so no split of the classes applies
        return replace(pool, split=pool.split or "all classes")
    classes = "all" if is_taskset(source.data) and source.classes is None else source.classes
    return choose_classes(pool, classes, source.source)
