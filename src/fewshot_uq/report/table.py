"""Measures in rows and columns, as the tables of both experiments have them."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from fewshot_uq.metrics.catalogue import METRICS, Metric
from fewshot_uq.report.entries import Asked, Measure
from fewshot_uq.report.layout import Block, Figure, Table
from fewshot_uq.report.names import distinct, method_title
from fewshot_uq.runtime.errors import InputError

if TYPE_CHECKING:  # whatever draws is imported late, since matplotlib is slow to load
    from fewshot_uq.report.figures.style import Plot

M = TypeVar("M", bound=Measure)
_MEANINGS = {
    "nll": "in nats times 100",
    "pooled_ece": "over all episodes' queries at once",
    "open_accuracy": "with the OOD images among the queries",
    "coverage": "how often a prediction set holds the true class",
    "mean_entropy": "of the class probabilities, as a share of its maximum",
    "shift_auroc": "against the shifted images",
}


class Place(NamedTuple):
    """A column of a table."""

    asked: Asked
    ood: str
    shift: str
    setting: tuple[int, ...] = ()  # ways and shots
    side: str = ""  # the data set or backbone, where several stand side by side

    @property
    def setting_title(self) -> str:
        return "{}-way {}-shot".format(*self.setting)


class Quote(NamedTuple):
    """A published figure."""

    method: str
    place: Place
    figure: Figure
    paper: str


def commonest(value_of: Sequence[tuple[str, str]]) -> str:
    """The value that most rows have, and the rows that have another."""
    rows: dict[str, dict[str, None]] = defaultdict(dict)
    for row, value in value_of:
        rows[value][row] = None
    common, *others = sorted(rows, key=lambda value: -len(rows[value]))
    exceptions = "; ".join(f"{distinct(rows[value])}: {value}" for value in others)
    return f"{common} ({exceptions})" if others else common


def describe_steps(steps_of: Sequence[tuple[str, list[str]]]) -> Iterator[str]:
    """From each row's name and steps."""
    if any(steps for _, steps in steps_of):
        texts = [(row, ", then ".join(steps) or "none") for row, steps in steps_of]
        yield f"Steps before the metrics: {commonest(texts)}."


@dataclass(eq=False, kw_only=True)
class ResultTable(Table, Generic[M]):
    title: str
    stem: str  # the title in stored names, which starts its figures' file names
    entries: list[Any]
    measures: list[M]
    options: Any
    shifts: Sequence[str] = ()  # those that stand beside the clean images

    @abstractmethod
    def row_of(self, measure: M) -> str: ...

    @abstractmethod
    def place_of(self, measure: M) -> Place: ...

    @abstractmethod
    def order(self, measure: M) -> tuple[int, ...]:
        """Of its column."""

    @abstractmethod
    def find_quotes(self) -> Iterator[Quote]: ...

    @abstractmethod
    def plots(self, kinds: Sequence[str]) -> "Iterator[Plot]": ...

    def identity(self, measure: M) -> Hashable:
        """Equal for two measures that may share a row and a column."""
        return measure.entry.label

    def pictured_episode(self) -> Any:
        return None

    def titled(self, name: str) -> str:
        return self.entries[0].titled(name)

    def shift_title(self, place: Place) -> str:
        return self.titled(place.shift) or "Clean" if self.shifts else ""

    def metric(self, name: str) -> Metric:
        return METRICS[name]

    def heading(self, place: Place, *details: str) -> str:
        title = self.metric(place.asked.metric).title
        return f"{title} ({', '.join(filter(None, details))})" if any(details) else title

    @cached_property
    def columns(self) -> dict[Place, dict[str, M]]:
        """Each by row."""
        found: dict[Place, dict[str, M]] = defaultdict(dict)
        for measure in sorted(self.measures, key=self.order):
            row = self.row_of(measure)
            first = found[self.place_of(measure)].setdefault(row, measure)
            if self.identity(first) != self.identity(measure):
                raise InputError(f"--rename gives two results one place, in the row '{row}'.")
        return dict(found)

    @cached_property
    def quotes(self) -> list[Quote]:
        is_wanted = self.options.published
        if is_wanted is None:
            is_wanted = any(entry.shows_published for entry in self.entries)
        return list(self.find_quotes()) if is_wanted else []

    def published_rows(self) -> Block:
        rows: Block = defaultdict(dict)
        for method, place, figure, _ in self.quotes:
            rows[f"{method_title(method, method)} ‡"][place] = figure
        return rows

    def describe_metric(self, measures: Sequence[M], scores: str) -> Iterator[str]:
        """A sentence on the one metric of these measures, if there is anything to say."""
        metric = self.metric(measures[0].asked.metric)
        parts = [scores, f"positive class {metric.positive}"] if metric.positive else []
        if metric.higher_is_better is False:
            parts.append("lower is better")
        parts.append(_MEANINGS.get(measures[0].column.metric, ""))
        if chance := distinct(filter(None, (x.entry.chance(x.column) for x in measures)), " and "):
            parts.append(f"chance is {chance}")
        if any(parts):
            yield f"{metric.title}: {', '.join(filter(None, parts))}."
