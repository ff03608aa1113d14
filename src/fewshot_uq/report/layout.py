"""A table as plain text that no format has touched yet."""

import math
from typing import NamedTuple, Protocol, Self


class Figure(NamedTuple):
    mean: str = "-"
    interval: str = ""
    rank: int = 0
    mark: str = ""

    @classmethod
    def of(cls, mean: float, interval: float, sign: str = "") -> Self:
        text = "undefined" if math.isnan(mean) else f"{mean:{sign}z.2f}"
        return cls(text, "" if math.isnan(interval) else f"{interval:.2f}")


class Panel(NamedTuple):
    """Some groups of columns side by side."""

    groups: list[tuple[str, int]]  # each group's title, and how many columns it has
    header: list[str]
    blocks: list[list[tuple[str, list[Figure]]]]  # measured rows, differences, published rows


class Table(Protocol):
    @property
    def row_title(self) -> str: ...

    def panels(self, most_columns: int = 12) -> list[Panel]: ...

    def caption(self, best: str = ...) -> str:
        """`best` says how the format marks the best and the runner-up."""
