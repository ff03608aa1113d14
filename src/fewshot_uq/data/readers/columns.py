"""Tables, and which of their columns hold the label, the split and the group."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from fewshot_uq.config.source import NO_COLUMN
from fewshot_uq.data.images import IMAGE_SUFFIXES
from fewshot_uq.data.pool import Pool, class_name
from fewshot_uq.data.readers.base import Place, has_word, narrowed, plain, split_in, words
from fewshot_uq.data.splits import SPLIT_OF_WORD, require_split
from fewshot_uq.runtime.errors import InputError, listed

NUMBER = r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?"
WHOLE = r"-?\d+([.,]0+)?|\d\.\d+e\+\d+"  # the last as numpy.savetxt writes it
IMAGE_FILE = rf"(?i:.+?(?:{'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))}))"
_FLAG = r"(?i:[01]([.,]0+)?(e[-+]0+)?|true|false)"
_SAMPLED = 100
_MOST_CLASSES = 1000  # that a column without a telling name is taken to have
_FEW = 0.6  # different values, as a share of the rows

# Names decide between columns whose values would all do. Those for labels are in order of rank.
LABEL_NAMES = ("label", "classname", "class", "labels", "target", "category", "classid", "y")
LABEL_WORD = r"(image)?labels?|class(es|name)?|category|targets?|gt|truth"
THING = r"patient|lesion|subject|participant|person|case|study|specimen|slide|individual|video"
GROUP_NAME = rf"({THING}|group)s?(ids?|uid|no|nr|num|number|name|code|key)?"
_ASIDE = r"width|height|size|[xy](min|max)|k?fold|date|licen[cs]e|remarks?|notes?|comments?|pred\w*"
_TRAIT = rf"{LABEL_WORD}|{_ASIDE}|age|sex|site|hospital|cent(er|re)|species|breed|type"


class Column:
    def __init__(self, name: object, cells: Any) -> None:
        self.name = str(name)
        is_array = isinstance(cells, np.ndarray)
        self.cells = cells if is_array else np.fromiter(cells, object, len(cells))

    @cached_property
    def is_scalar(self) -> bool:
        return all(map(pd.api.types.is_scalar, self.cells[:_SAMPLED]))

    @cached_property
    def text(self) -> np.ndarray:
        """(n,), with "" where a cell is empty. A stray no-break space would split a class."""
        try:
            codes, values = pd.factorize(self.cells.astype(object))
        except TypeError:  # lists of labels
            return Column("", ["|".join(map(class_name, np.ravel(x))) for x in self.cells]).text
        return np.array([*(" ".join(class_name(x).split()) for x in values), ""], object)[codes]

    @cached_property
    def codes(self) -> np.ndarray:
        return pd.factorize(self.text)[0]

    @cached_property
    def count(self) -> int:
        """Of different values."""
        return int(self.codes.max(initial=-1)) + 1

    @cached_property
    def sample(self) -> list[str]:
        """The filled cells of some rows from all over the table."""
        size = min(len(self.cells), _SAMPLED)
        rows = np.random.default_rng(0).choice(len(self.cells), size, replace=False)
        return list(filter(None, Column("", self.cells[rows]).text)) if self.is_scalar else []

    def holds(self, pattern: str, share: float = 1) -> bool:
        matches = sum(bool(re.fullmatch(pattern, cell)) for cell in self.sample)
        return bool(self.sample) and matches >= share * len(self.sample)

    @cached_property
    def is_measure(self) -> bool:
        """Whether it holds numbers, of which some are fractions."""
        return self.holds(NUMBER, 0.9) and not self.holds(rf"{WHOLE}|(?!{NUMBER}$).*")

    @property
    def repeats(self) -> bool:
        """Whether it has a few values, each on several rows, as labels do."""
        is_filled = 2 * len(self.sample) > min(len(self.cells), _SAMPLED)
        return is_filled and not self.is_measure and 1 < self.count <= _FEW * len(self.cells)

    def determines(self, other: "Column") -> bool:
        return len(pd.unique(self.codes * other.count + other.codes)) == self.count

    def is_like(self, other: "Column") -> bool:
        """Whether the two divide the rows in the same way."""
        return self.count == other.count and self.determines(other)

    def take(self, rows: Any) -> "Column":
        return Column(self.name, self.cells[rows])

    def __str__(self) -> str:
        examples = list(dict.fromkeys(f"{cell:.24}" for cell in self.sample))[:3]
        return f"{self.name} ({listed(examples)})" if examples else self.name


class NoLabelsError(InputError):
    """A file has rows, but not their labels, which may be beside it."""


class ChoiceError(InputError):
    """The values and names of the columns leave several readings."""

    def __init__(self, place: Place, role: str, candidates: Sequence[Column]) -> None:
        names = [x.name if re.fullmatch(r"[-+.\w]+", x.name) else plain(x.name) for x in candidates]
        if role in ("split", "group"):
            names.append(NO_COLUMN)
        choices = listed((place.source.typed(**{role: name}) for name in names), 6, " or ")
        super().__init__(
            f"{place.path}: neither values nor header show which column is the {role}: "
            f"{listed(candidates, 12, '; ')}. To choose, give {choices}"
        )


@dataclass(frozen=True)
class Table:
    place: Place
    columns: list[Column]
    lines: Sequence[int] | None = None  # of the rows, in a text file
    label_names: Sequence[str] = LABEL_NAMES  # or the usual position, without a header
    split: Column | None = None  # `base`, `val` or `test` for each row
    is_one_split: bool = False  # where the wanted one was taken from several in the file
    is_split_on_request: bool = False  # unless the split divides the classes

    def without(self, *columns: Column | None) -> Self:
        left_out = set(columns)
        return replace(self, columns=[x for x in self.columns if x not in left_out])

    def where(self, row: int) -> str:
        position = f"row {row}" if self.lines is None else f"line {self.lines[row]}"
        return f"{self.place.path}, {position}"

    def named(self, names: Sequence[str]) -> Column | None:
        return next((x for name in names for x in self.columns if plain(x.name) == name), None)

    def chosen(self, role: str) -> Column | None:
        """The column that the user named for this role."""
        if (name := self.place.source.column(role)) in (None, NO_COLUMN):
            return None
        if found := [column for column in self.columns if plain(column.name) == plain(name)]:
            return narrowed(found, lambda column: column.name == name)[0]
        known = listed((column.name for column in self.columns), 20)
        kind = NoLabelsError if role == "label" else InputError
        raise kind(f"{self.place.path} has no column '{name}' for the {role}, only {known}.")

    def only(self, role: str, candidates: list[Column]) -> Column | None:
        if len(candidates) > 1:
            raise ChoiceError(self.place, role, candidates)
        return candidates[0] if candidates else None


def _is_on(flags: Column) -> np.ndarray:
    return np.isin(flags.text.astype("U1"), ("1", "t", "T"))


def with_one_hot_joined(table: Table) -> Table:
    """Columns of 0 and 1, with a single 1 in most rows, become one column of their names."""
    is_on: dict[Any, Any] = {
        column: _is_on(column) for column in table.columns if column.holds(_FLAG, 0.9)
    }
    total = sum(is_on.values(), np.zeros(1, int))
    # One more flag may stand beside them.
    share = {other: np.mean(total - is_on.get(other, 0) == 1) for other in (None, *is_on)}
    other = max(share, key=share.__getitem__)
    if len(block := [column for column in is_on if column is not other]) < 2 or share[other] < 0.8:
        return table
    names = np.array([column.name for column in block], object)
    rows = np.stack([is_on[column] for column in block], 1)
    joined = Column("one-hot", ["|".join(names[row]) for row in rows])
    return replace(table, columns=[*table.without(*block).columns, joined])


def _as_splits(column: Column) -> Column | None:
    """If it holds words for splits, or flags one as `is_train` does."""
    if (flagged := split_in(column.name)) and column.holds(_FLAG):
        others = "test" if flagged == "base" else "base"
        return Column(column.name, np.where(_is_on(column), flagged, others))
    if not column.holds(f"(?i:{'|'.join(SPLIT_OF_WORD)})", 0.6):
        return None
    splits = Column(column.name, [SPLIT_OF_WORD.get(cell.casefold(), cell) for cell in column.text])
    values = set(splits.text) - {""}  # among other classes, "train" is the vehicle
    return splits if 2 * len(values & SPLIT_OF_WORD.keys()) > len(values) else None


def with_split_apart(table: Table) -> Table:
    own = table.chosen("split")
    label = table.named([plain(table.place.source.column("label")), "label", "labels"])
    candidates = [own] if own else table.without(label).columns
    if not own and sum(column.is_measure for column in candidates) > 1:
        # Among measurements, a flag called `test` may be one more.
        candidates = [column for column in candidates if plain(column.name) not in SPLIT_OF_WORD]
    splits = {column: split for column in candidates if (split := _as_splits(column))}
    if own and not splits:
        raise InputError(f"{table.place.path}: the column {own} holds no train, val or test.")
    if table.place.source.column("split") == NO_COLUMN:
        return table.without(*splits)
    found = narrowed(list(splits.values()), lambda column: plain(column.name) == "split")
    return replace(table.without(*splits), split=table.only("split", found))


def told_apart(names: Column, numbers: Column) -> Column | None:
    """The names, with the number added where two classes share one. None if they do not fit."""
    if numbers.count > names.count + max(1, names.count // 2) or not numbers.determines(names):
        return None
    is_shared = pd.Series(numbers.codes).groupby(names.codes).transform("nunique") > 1
    numbered = names.text + " (" + numbers.text + ")"
    return Column(names.name, np.where(is_shared, numbered, names.text))


def _with_namesakes_apart(names: Column, table: Table) -> Column:
    for numbers in table.without(names).columns:
        is_related = has_word(numbers.name, "|".join([LABEL_WORD, r"\d+", *words(names.name)]))
        if is_related and numbers.holds(r"n?\d+") and names.sample and not names.holds(NUMBER):
            names = told_apart(names, numbers) or names
    return names


def is_called_a_group(column: Column) -> bool:
    return bool(re.fullmatch(GROUP_NAME, plain(column.name)))


def _is_group(column: Column, label: Column) -> bool:
    """Many values of a few rows each. A name such as `patient` allows fewer, of more rows."""
    if not column.sample or column.is_measure or label.determines(column):
        return False
    sizes = pd.Series(column.text[column.text != ""]).value_counts()
    are_many = len(sizes) >= max(4, 2 * label.count)
    if is_called_a_group(column):
        return sizes.max() > 1 and (are_many or not has_word(column.name, "groups?"))
    if not are_many or not 1.2 < sizes.mean() <= 20 or has_word(column.name, _TRAIT):
        return False
    if has_word(column.name, "id"):
        return sizes.mean() <= 10 or column.determines(label)
    return column.holds(rf"(?!{NUMBER}$).*\d.*") and column.determines(label)  # such as P017


def _may_count_things(column: Column) -> bool:
    """Otherwise, codes within a coarser column may as well be classes within a super-class."""
    return has_word(column.name, "id") or column.count > _MOST_CLASSES


def group_column(table: Table, label: Column) -> Column | None:
    """Of patients and their lesions, the patients."""
    if table.place.source.column("group"):
        return table.chosen("group")
    found = [column for column in table.columns if _is_group(column, label)]
    found = narrowed(found, is_called_a_group)
    for outer in found:
        if all(x.take(x.text != "").determines(outer.take(x.text != "")) for x in found):
            return outer
    return table.only("group", found)


def label_column(table: Table, folder: Column | None = None) -> Column | None:
    """The column of a few repeated values. Of several, one that agrees with the class folders."""
    if own := table.chosen("label"):
        return _with_namesakes_apart(own, table)
    named = table.named(table.label_names)
    is_sound = named and (named.count == 1 or named.count <= _FEW * len(named.cells))
    is_coordinate = named and plain(named.name) == "y" and table.named(["x"])
    if named and (named.is_measure or is_coordinate):
        return label_column(table.without(named), folder) or (named if is_sound else None)
    named = named and _with_namesakes_apart(named, table)
    if named and is_sound and not named.name.isdecimal():
        return named
    repeating = [x for x in table.columns if x.repeats and not has_word(x.name, _ASIDE)]
    repeating = narrowed(
        [_with_namesakes_apart(column, table) for column in repeating],
        lambda x: not is_called_a_group(x),
        lambda x: has_word(x.name, LABEL_WORD) and not has_word(x.name, "super|coarse|parent"),
        lambda x: not (_may_count_things(x) and any(_is_group(x, y) for y in repeating)),
        lambda x: folder and x.is_like(folder),
    )
    found = [named] if named else []
    for column in sorted(repeating, key=lambda x: x.holds(NUMBER)):  # words before their numbers
        is_a_box = is_sound and column.holds(NUMBER)
        if not is_a_box and not any(map(column.is_like, found)):
            found.append(column)
    return table.only("label", found)


def wanted_rows(table: Table, label: Column) -> np.ndarray:
    split = table.split
    place = table.place
    rows = np.arange(len(label.cells))
    if split and place.split != "all":
        is_by_class = split.count > 1 and label.determines(split)
        if is_by_class or place.is_split_named or not table.is_split_on_request:
            require_split(list(pd.unique(split.text)), place.split, place.path)
            rows = rows[split.text == place.split]
    if len(empty := rows[label.text[rows] == ""]):
        raise InputError(f"{table.where(empty[0])}: the class is missing. Fill or delete it.")
    return rows


def with_columns_said(pool: Pool, table: Table, label: Column, rows: np.ndarray) -> Pool:
    """The pool of these rows of a table, with their groups, and the columns used in its form."""
    group = group_column(table, label)
    is_part = table.split is not None and len(rows) < len(label.cells)
    is_split_used = is_part or table.place.source.column("split")
    used = {"label": label, "split": table.split if is_split_used else None, "group": group}
    pool = pool.noted(*(f"{role}={column.name}" for role, column in used.items() if column))
    if table.is_one_split or is_part:
        pool = replace(pool, split=f"its {table.place.split} rows")
    return pool.grouped(group.text[rows]) if group else pool
