"""CSV and TSV files: lists of images with their classes, and tables of features."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from fewshot_uq.data.pool import Pool, class_name
from fewshot_uq.data.readers.base import Place, Reader
from fewshot_uq.data.readers.locate import Finder, listed_pool
from fewshot_uq.data.readers.tables import CLASS_COLUMNS, numbered_columns, plain, table_pool
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.files import read_text

_FILE_COLUMNS = (
    "filename",
    "imagename",
    "filepath",
    "imagepath",
    "file",
    "path",
    "image",
    "imageid",
    "id",
)

Rows = list[tuple[int, list[str]]]
"""Each with its line."""


def _column(header: list[str], names: tuple[str, ...]) -> int | None:
    cells = list(map(plain, header))
    return next((cells.index(name) for name in names if name in cells), None)


def _is_header(row: list[str]) -> bool:
    return sum(map(bool, row)) > 1 and _column(row, CLASS_COLUMNS) is not None


def _table(path: Path) -> tuple[list[str], Rows, str]:
    """The header, the rows that follow it, and the delimiter."""
    text = read_text(path)
    for delimiter in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True
        )
        rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
        if header := next((row for _, row in itertools.islice(rows, 50) if _is_header(row)), None):
            return (
                header,
                [(line, row) for line, row in rows if any(row) and row != header],
                delimiter,
            )
    raise InputError(
        f"{path} needs a header row: filename,label for images, or f0,f1,...,label for features."
    )


def _cells(
    path: Path, header: list[str], rows: Rows, used: list[int]
) -> Iterator[tuple[int, list[str]]]:
    # FEAT's lists have one last heading for many cells. Elsewhere they come from a stray comma.
    is_regular = max(used) < len(header) - 1 and len({len(row) for _, row in rows}) == 1
    for line, row in rows:
        if any(row[len(header) :]) and not is_regular:
            raise InputError(f"{path}, line {line}: more cells than the header. Quote names.")
        yield line, [row[column] if column < len(row) else "" for column in used]


def _entries(
    path: Path, header: list[str], rows: Rows, used: list[int]
) -> Iterator[tuple[str, str]]:
    for line, (name, label) in _cells(path, header, rows, used):
        if not name or not label:
            missing = "class" if name else "file name"
            raise InputError(f"{path}, line {line}: the {missing} is missing. Fill or delete it.")
        yield name, label


def _class_of(text: str) -> str:
    """`3` for 3.0 and for 3.000e+00, as NumPy and pandas write a whole number."""
    is_float = re.fullmatch(r"-?[0-9]+[.,][0-9]+(e[-+][0-9]+)?", text)
    return class_name(float(text.replace(",", "."))) if is_float else " ".join(text.split())


class Csv(Reader):
    """A table of image files and their classes, or of features and their classes."""

    name, endings, layouts = "csv", (".csv", ".tsv"), (r"{split}\.[ct]sv",)

    def read(self, place: Place) -> Pool:
        path, (header, rows, delimiter) = place.path, _table(place.path)
        files, classes = _column(header, _FILE_COLUMNS), _column(header, CLASS_COLUMNS)
        assert classes is not None
        if files is not None:
            has_numbers = numbered_columns(header) or (
                plain(header[files]).endswith("id") and len(header) > 2
            )
            first = [cells for _, cells in _cells(path, header, rows[:1], [files, classes])]
            if (
                not has_numbers
                or not first
                or Finder(path, place.root).find(first[0][0], first[0][1])
            ):
                entries = _entries(path, header, rows, [files, classes])
                group = _column(header, ("patientid", "lesionid", "subjectid"))
                groups = None if group is None else [row[group] for _, row in rows]
                return listed_pool(entries, path, place.root, "a CSV list of images", groups)
        kept = [n for n in range(len(header)) if n != files]
        by_line = dict(_cells(path, header, rows, kept))
        frame = pd.DataFrame(
            by_line.values(), pd.Index(by_line, name="line"), [header[n] for n in kept]
        )
        labels = frame.iloc[:, kept.index(classes)]
        if (labels == "").any():
            raise InputError(f"{path}, line {(labels == '').idxmax()}: the class is missing.")
        frame.iloc[:, kept.index(classes)] = labels.map(_class_of)
        return table_pool(frame, path, place.split, "features in a CSV table", delimiter != ",")
