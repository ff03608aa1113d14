"""What every table is made of: a method's results on some data, and one metric of them."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

from fewshot_uq.metrics.catalogue import METRICS, Column, own_score


@dataclass(eq=False, kw_only=True)
class Entry(ABC):
    """A few-shot cell, or a whole network with all its seeds."""

    folder: Path
    label: str  # of its head or method, with the folder's name if another has the same label
    confidence_score: str
    ood_score: str
    oods: list[str]
    shifts: list[str]
    steps: list[str]
    shows_published: bool
    titles: Mapping[str, str] = field(default_factory=dict)  # what tables call each name

    @property
    @abstractmethod
    def columns(self) -> list[Column]: ...

    @abstractmethod
    def usual_titles(self) -> dict[str, str]:
        """By each name that `--rename` may give another."""

    @abstractmethod
    def ood_counts(self, ood: str) -> tuple[int, int]:
        """How many in-distribution and OOD images are ranked together."""

    def titled(self, name: str) -> str:
        return self.titles.get(name, name)

    def own_score(self, metric: str) -> str:
        return own_score(metric, self.confidence_score, self.ood_score)

    def chance(self, column: Column) -> str:
        """What a random ranking scores, where that can be said."""
        if not column.metric.startswith("ood_aupr"):
            return METRICS[column.metric].chance
        inside, outside = self.ood_counts(column.ood)
        positives = outside if METRICS[column.metric].positive == "OOD" else inside
        return f"{100 * positives / (inside + outside):.3g}"


E = TypeVar("E", bound=Entry)
T = TypeVar("T")


class Asked(NamedTuple):
    """An item of `--metrics`. An empty score stands for each method's own."""

    metric: str
    score: str

    @classmethod
    def parse(cls, text: str) -> "Asked":
        return cls(*text.partition(":")[::2])


class Point(NamedTuple):
    mean: float
    error: float
    is_flagged: bool = False


@dataclass(frozen=True, eq=False)
class Measure(ABC, Generic[E]):
    """One figure of a table. Each experiment has statistics of its own."""

    entry: E
    asked: Asked
    column: Column

    @property
    @abstractmethod
    def point(self) -> Point: ...


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """In the order in which their keys first appear."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


class Joinable(Protocol):
    """What one or more folders hold of the same work: its shards, its cells or its seeds."""

    def can_join(self, other: Self) -> bool: ...

    def joined(self, other: Self) -> Self: ...


J = TypeVar("J", bound=Joinable)


def join_folders(parts: Iterable[J]) -> list[J]:
    """Each part joins the first earlier one that it can. The others stand side by side."""
    found: list[J] = []
    for part in parts:
        for index, known in enumerate(found):
            if known.can_join(part):
                found[index] = known.joined(part)
                break
        else:
            found.append(part)
    return found


def told_apart(
    entries: Sequence[E],
    names: Sequence[str],
    scopes: Sequence[Hashable],
    differ: Callable[[list[E]], bool],
) -> list[str]:
    """Each entry's name, with its folder's added where namesakes within a scope differ."""
    keys = dict(zip(entries, zip(names, scopes, strict=True), strict=True))
    clashing = {entry for same in grouped(entries, keys.get) if differ(same) for entry in same}
    uses = Counter(folder.absolute().name for folder in {entry.folder for entry in entries})

    def tag(folder: Path) -> object:
        return folder.absolute().name if uses[folder.absolute().name] == 1 else folder

    return [
        f"{name} [{tag(entry.folder)}]" if entry in clashing else name
        for entry, name in zip(entries, names, strict=True)
    ]
