"""A table as plain text that no format has touched yet."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from fewshot_uq.config.report import Selection
from fewshot_uq.runtime.errors import listed

UNDEFINED = "undefined"


class Figure(NamedTuple):
    mean: str = "-"
    interval: str = ""
    rank: int = 0
    mark: str = ""
    is_text: bool = False  # then `mean` holds a user's words


class Caption(NamedTuple):
    text: str  # two or three lines
    warnings: str  # what changes how a figure must be read
    notes: str  # the rest, unless it is left out


class Panel(NamedTuple):
    """Some groups of columns side by side."""

    groups: list[tuple[str, int]]  # each group's title, and how many columns it has
    header: list[str]
    blocks: list[list[tuple[str, list[Figure]]]]  # measured rows, differences, quoted rows


class Group(NamedTuple):
    """Columns under one title."""

    title: str
    columns: list[Any]
    band: object = None  # groups of different bands never share a panel
    room: int | None = None  # how many columns it counts as, if its own are narrow
    is_aside: bool = False  # then it never has a panel to itself


Block = dict[str, dict[Any, Figure]]
"""By row, then by column."""


def _paragraph(sentences: Iterable[str]) -> str:
    return " ".join(dict.fromkeys(filter(None, sentences)))


class Table(ABC):
    """An experiment says what its rows, columns and sentences are."""

    title: str
    row_title: str
    options: Selection

    @abstractmethod
    def groups(self) -> Iterable[Group]: ...

    @abstractmethod
    def header(self, column: Any) -> str: ...

    @abstractmethod
    def blocks(self) -> list[Block]:
        """The measured rows first. A panel leaves out other rows where they are empty."""

    @abstractmethod
    def summary(self, marks: tuple[str, str]) -> str:
        """What the figures are. `marks` say how the format shows the best and the runner-up."""

    @abstractmethod
    def warnings(self) -> Iterable[str]:
        """Sentences without which a figure would be misread."""

    @abstractmethod
    def notes(self) -> Iterable[str]:
        """Sentences that say how the figures were made."""

    def key(self) -> Iterable[str]:
        """Sentences that explain the table's marks."""
        return ()

    def troubles(self) -> Iterable[str]:
        """Phrases, of which there may be many: what went wrong, or may flatter a figure."""
        return ()

    def pages(self) -> Sequence["Table"]:
        """Its parts, if it may be too long for a sheet of paper."""
        return [self]

    def citation(self, row: str) -> str:
        """Its keys for LaTeX, if it has any."""
        return ""

    def figure(
        self, mean: float, interval: float = math.nan, sign: str = "", decimals: int | None = None
    ) -> Figure:
        digits = f".{self.options.decimals if decimals is None else decimals}f"
        text = UNDEFINED if math.isnan(mean) else f"{mean:{sign}z{digits}}"
        return Figure(text, "" if math.isnan(interval) else f"{interval:{digits}}")

    def _panel(self, groups: list[Group], blocks: Sequence[Block]) -> Panel:
        columns = [column for group in groups for column in group.columns]
        measured, *others = (
            [(name, [row.get(x, Figure()) for x in columns]) for name, row in block.items()]
            for block in blocks
        )
        others = [[row for row in block if set(row[1]) != {Figure()}] for block in others]
        spans = [(group.title, len(group.columns)) for group in groups]
        return Panel(spans, list(map(self.header, columns)), [measured, *filter(None, others)])

    def panels(self, most_columns: int = 12) -> list[Panel]:
        """A new one for each band, and whenever the next group would not fit."""
        most_columns = self.options.wrap or most_columns
        parts: list[list[Group]] = []
        for group in self.groups():
            last = parts[-1] if parts else []
            fits = sum(g.room or len(g.columns) for g in [*last, group]) <= most_columns
            if last and last[0].band == group.band and (fits or last[-1].is_aside):
                last.append(group)
            else:
                parts.append([group])
        blocks = self.blocks()
        return [self._panel(part, blocks) for part in parts]

    def all_warnings(self) -> str:
        """They hold for its figures too."""
        troubles = listed(dict.fromkeys(self.troubles()), 12, "; ")
        return _paragraph([*self.warnings(), f"Note: {troubles}." if troubles else ""])

    def caption(self, marks: tuple[str, str] = ("in bold", "underlined")) -> Caption:
        ours = f"{self.title}. {self.summary(marks)}"
        notes = [ours, *self.notes()] if self.options.caption else self.notes()
        warnings = _paragraph([*self.key(), self.all_warnings()])
        shown = _paragraph(notes) if self.options.notes else ""
        return Caption(self.options.caption or ours, warnings, shown)

    def tell_apart(self, number: int) -> None:
        """From the report's other tables, which were given the same caption and label."""
        caption, label = self.options.caption, self.options.label
        own = {
            "caption": caption and f"{caption} ({self.title})",
            "label": f"{label}-{number}" if label and number > 1 else label,
        }
        self.options = self.options.model_copy(update=own)
