"""Tables that name images: which column does, and the pool that they make."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from fewshot_uq.config.source import FOLDER
from fewshot_uq.data.pool import Pool, file_pool, natural_key
from fewshot_uq.data.readers import columns
from fewshot_uq.data.readers.base import ANNOTATIONS, has_word, is_image, narrowed, plain, split_in
from fewshot_uq.data.readers.columns import IMAGE_FILE, ChoiceError, Column, Table
from fewshot_uq.data.readers.locate import USUAL, Search, find_folder, searches
from fewshot_uq.data.splits import SPLIT_OF_WORD
from fewshot_uq.runtime.errors import InputError, listed

IMAGE_NAMES = ("filename", "imagename", "filepath", "imagepath", "file", "path", "image", "imageid")
_PART = rf"{columns.THING}|part|batch|shard|chunk|fold|set|day|session|seq|im(age|g)s?"
_PROBED_ROWS = 24
_PROBED_COLUMNS = 20
_MOST_HINTS = 4


def is_part(folder_name: str) -> bool:
    """Whether a folder is named like `part_2` or `train`, and not like a class."""
    is_numbered = has_word(folder_name, r"\d+") and has_word(folder_name, _PART)
    return is_numbered or folder_name.casefold() in SPLIT_OF_WORD


def looks_like_images(column: Column) -> bool:
    is_likely = column.holds(IMAGE_FILE, 0.5) or plain(column.name) in IMAGE_NAMES
    return is_likely and column.is_scalar and not ANNOTATIONS.search(column.name)


@dataclass(frozen=True, eq=False)
class ImageList:
    table: Table
    image: Column
    found: list[list[Path]]  # for each row, the files that fit it
    is_of_folders: bool = False

    @cached_property
    def files(self) -> list[Path | None]:
        return [paths[0] if len(paths) == 1 else None for paths in self.found]

    @cached_property
    def folder(self) -> Column:
        """Of each image, as it is listed or else as it was found."""
        if self.is_of_folders:
            return self.image
        listed_in = (re.split(r"[/\\]+", name)[-2:-1] for name in self.image.text)
        found_in = (paths[0].parts[-2] if paths else "" for paths in self.found)
        return Column(FOLDER, [x[0] if x else y for x, y in zip(listed_in, found_in, strict=True)])

    @cached_property
    def label(self) -> Column | None:
        """None if no column holds classes. The images' folders rival one that is not called so."""
        table = self.table
        if table.place.source.column("label") == FOLDER and not table.named([FOLDER]):
            return self.folder
        folders = self.folder.take(are_found := self.folder.text != "")
        is_sorted = folders.repeats and not all(map(is_part, set(folders.text)))
        label = columns.label_column(table, self.folder if is_sorted else None)
        if not label or table.chosen("label") or plain(label.name) in table.label_names:
            return label
        if label.take(are_found).is_like(folders) or has_word(label.name, columns.LABEL_WORD):
            return label
        if is_sorted and columns.is_called_a_group(label):
            return None
        if is_sorted or columns.is_called_a_group(label):
            raise ChoiceError(table.place, "label", [label, self.folder])
        return label

    def not_found(self, row: int) -> InputError:
        name = self.image.text[row]
        place = self.table.place
        if re.fullmatch(r"n[0-9]{16}\.jpg", name) and find_folder(place, name[:9]):
            return InputError(
                f"{place.path} has Ravi and Larochelle's names, such as {name}, but ImageNet's "
                f"files have other names, such as {name[:9]}_42.JPEG. Make mini-ImageNet from them "
                "first, or use --id mini-imagenet."
            )
        fault = f"is not in or near {place.root or place.path.parent}"
        if self.found[row]:
            fault = f"could be {listed(self.found[row], 3, ' or ')}"
        return InputError(
            f"{self.table.where(row)}: '{name}' {fault}. Pass the folder that holds the images as "
            "--data-root."
        )

    def pool(self, within: set[Path] | None = None) -> Pool:
        """With `within`, a list that also names other images gives only those."""
        table = self.table
        path = table.place.path
        label = self.label or self.folder
        others = [column for column in table.columns if column.sample and column.count > 1]
        if not self.label and others and label.count == 1:
            raise ChoiceError(table.place, "label", [*others, self.folder])
        has_bare_names = not self.is_of_folders and not self.image.holds(r".*[/\\].*")
        if not self.label and label.count == 1 and has_bare_names:  # one class, named by the list
            label = Column(FOLDER, [path.stem] * len(self.found))
        rows = columns.wanted_rows(table, self.label or self.image)
        if within and not within.issuperset(filter(None, self.files)):
            rows = rows[[self.files[row] in within for row in rows]]
        label_of: dict[Path, str] = {}
        for row in rows.tolist():
            if (file := self.files[row]) is None:
                raise self.not_found(row)
            if file in label_of:
                raise InputError(f"{path} names {file} twice. Each image may appear once.")
            label_of[file] = label.text[row]
        pool = file_pool(label_of.items(), f"images in {path.name}, image={self.image.name}", path)
        return columns.with_columns_said(pool, table, label, rows)


def _look_up(search: Search, column: Column, table: Table, rows: np.ndarray) -> list[list[Path]]:
    """For each row, the files that fit. Its label, or another of its cells, may name a folder."""
    label = table.named(table.label_names)
    others = [x for x in table.without(column, label).columns[:_PROBED_COLUMNS] if x.repeats]
    hints = [x.text for x in (label, *others) if x and x.is_scalar][:_MOST_HINTS]
    names = column.cells if isinstance(column.cells[0], str) else column.text
    own_split = split_in(table.place.path.stem)
    splits = table.split.text if table.split else np.full(len(names), own_split)
    return [search(str(names[row]), [x[row] for x in hints], splits[row]) for row in rows.tolist()]


def _naming_files(table: Table, candidates: list[Column], is_thorough: bool) -> ImageList | None:
    """By the candidate whose values resolve to the most files, in the nearest search."""
    rows = wanted = np.arange(len(table.columns[0].cells))
    if table.split and table.place.split in table.split.text:  # the others may not be downloaded
        wanted = rows[table.split.text == table.place.split]
    probed = np.random.default_rng(0).permutation(wanted)[:_PROBED_ROWS]
    is_likely = looks_like_images(candidates[0]) or bool(table.chosen("image"))
    best: dict[Column, tuple[list[Path], Search]] = {}
    is_alone = not any(map(is_image, table.place.tree.near(table.place.path.parent, 2)))
    is_far = is_thorough and (is_likely or is_alone)
    own_tree = table.place.root or table.place.path.absolute().parent
    for search in searches(table.place, is_thorough, is_far):
        for column in candidates:
            found = (x[0] for x in _look_up(search, column, table, probed) if x)
            files = list(dict.fromkeys(file for file in found if is_likely or is_image(file)))
            if not is_likely and column.holds(r"\d{1,4}"):  # the neighbours' may be numbered too
                files = [x for x in files if x.is_relative_to(own_tree) or x.parts[-2] in USUAL]
            if column not in best or len(files) > len(best[column][0]):
                best[column] = files, search
        if (most := max(len(files) for files, _ in best.values())) == len(probed):
            break
    if most <= (0 if is_likely else len(probed) / 2):
        return None
    tied = narrowed(
        [column for column in candidates if len(best[column][0]) == most],
        lambda column: column is table.named(IMAGE_NAMES),
        lambda column: has_word(column.name, "im(age|g)|file|photo"),
    )
    if any(best[column][0] != best[tied[0]][0] for column in tied):
        raise ChoiceError(table.place, "image", tied)
    image = tied[0]
    return ImageList(table.without(*tied), image, _look_up(best[image][1], image, table, rows))


def _naming_folders(table: Table) -> ImageList | None:
    """Each row becomes one for every image in its folder."""
    place = table.place
    for column in table.columns[:3]:
        if not column.repeats and any(find_folder(place, name) for name in column.sample[:3]):
            rows, found = [], []
            for name, row in {name: row for row, name in enumerate(column.text)}.items():
                folder = find_folder(place, name)
                its = [[image] for image in place.tree.images(folder)] if folder else []
                found += its or [[]]
                rows += [row] * (len(its) or 1)
            each = [x.take(rows) for x in table.columns]
            split = table.split and table.split.take(rows)
            lines = table.lines and [table.lines[row] for row in rows]
            whole = replace(table, columns=each, lines=lines, split=split)
            return ImageList(whole, column.take(rows), found, is_of_folders=True)
    return None


def _in_numbered_order(table: Table) -> ImageList | None:
    """Labels alone, for as many images as are numbered from 0 or 1."""
    if len(table.columns) > 1 or not table.columns[0].repeats:
        return None
    place = table.place
    count = len(table.columns[0].cells)
    images = [x for x in place.tree.near(place.root or place.path.parent, 2) if is_image(x)]
    images = narrowed(images, lambda path: not re.search("seg|mask", path.parts[-2]))
    images.sort(key=lambda path: natural_key(path.stem))
    numbers = [int(match[1]) for x in images if (match := re.search(r"(\d+)\D*$", x.stem))]
    if len(images) != count or numbers not in (list(range(count)), list(range(1, count + 1))):
        return None
    return ImageList(table, Column("row-number", [x.name for x in images]), [[x] for x in images])


def image_list(table: Table, is_thorough: bool) -> ImageList | None:
    """None if the table names no images that exist."""
    own = table.chosen("image")
    label = table.named(table.label_names)
    if table.lines and label and table.named((*IMAGE_NAMES, "id")):
        table = replace(table, is_split_on_request=True)  # as results for such lists were stored
    likely = [own] if own else list(filter(looks_like_images, table.columns))
    others = [x for x in table.without(*likely, label).columns if x.sample and not x.is_measure]
    if own or not is_thorough:
        others = [column for column in others if not own and plain(column.name) == "id"]
    for candidates in filter(None, [likely, others[:_PROBED_COLUMNS]]):
        if found := _naming_files(table, candidates, is_thorough):
            return found
    if likely or not is_thorough:
        return None
    return _naming_folders(table) or _in_numbered_order(table)
