"""Measures in rows and columns, as the tables of both experiments have them."""

import itertools
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

from fewshot_uq.metrics.catalogue import METRICS, Metric
from fewshot_uq.report.entries import Asked, Measure
from fewshot_uq.report.layout import Block, Table
from fewshot_uq.report.names import distinct, is_called, method_title, setting_title
from fewshot_uq.report.quoted import QuotedRow, published_rows
from fewshot_uq.runtime.errors import InputError, listed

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
        return setting_title(*self.setting)


class Quote(NamedTuple):
    """A paper's figure in a table."""

    row: QuotedRow
    place: Place
    beside: Measure  # in the same column

    @property
    def title(self) -> str:
        return f"{method_title(self.row.head, self.row.head)} ‡"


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
    noise: float = 0  # that was added to the images
    quoted: Sequence[QuotedRow] = ()  # the user's
    published: ClassVar[dict[str, str]]  # the built-in files of quoted figures, with their papers

    @abstractmethod
    def row_of(self, measure: M) -> str: ...

    @abstractmethod
    def place_of(self, measure: M) -> Place: ...

    @abstractmethod
    def order(self, measure: M) -> tuple[int, ...]:
        """Of its column."""

    @abstractmethod
    def names_of(self, measure: M) -> dict[str, str]:
        """Of its `dataset` and its `backbone`."""

    @abstractmethod
    def takes_published(self, row: QuotedRow, measure: M) -> bool:
        """Whether a built-in figure may stand beside it."""

    @abstractmethod
    def plots(self, kinds: Sequence[str]) -> "Iterator[Plot]": ...

    def identity(self, measure: M) -> Hashable:
        """Equal for two measures that may share a row and a column."""
        return measure.entry.label

    def settings_of(self, measure: M) -> list[tuple[int | None, int | None]]:
        """The ways and shots that a quoted row beside it may state."""
        return [(None, None)]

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

    def describe_column(self, place: Place) -> str:
        names = self.names_of(next(iter(self.columns[place].values()))).values()
        parts = [":".join(filter(None, place.asked)), place.setting_title if place.setting else ""]
        return ", ".join(filter(None, [*parts, *names, place.ood, place.shift]))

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

    def _fits(self, row: QuotedRow, place: Place, measure: M) -> bool:
        names = self.names_of(measure) | {"ood": place.ood, "shift": place.shift}
        for key, name in names.items():
            given = getattr(row, key)
            if given and not (is_called(name, given) or is_called(self.titled(name), given)):
                return False
        if row.is_built_in and not self.takes_published(row, measure):
            return False
        asked = Asked(row.metric, row.score)
        # A named score may also stand where each head has its own.
        may_be_own = row.is_built_in or all(asked != other.asked for other in self.columns)
        return (
            (place.asked == asked or (may_be_own and place.asked == Asked(row.metric, "")))
            and (row.n_way, row.n_shot) in self.settings_of(measure)
            and bool(row.shift) == bool(place.shift)
            and row.noise in (None, self.noise)
        )

    @cached_property
    def quotes(self) -> list[Quote]:
        """The built-in figures if they are wanted, and the user's, each where it fits."""
        shows_published = self.options.published
        if shows_published is None:
            shows_published = any(entry.shows_published for entry in self.entries)
        rows = list(self.quoted)
        if shows_published:
            rows[:0] = (row for file in self.published.items() for row in published_rows(*file))
        found = []
        for row, (place, column) in itertools.product(rows, self.columns.items()):
            if measure := next((x for x in column.values() if self._fits(row, place, x)), None):
                found.append(Quote(row, place, measure))
        return found

    def quoted_rows(self) -> Block:
        rows: Block = defaultdict(dict)
        for quote in self.quotes:
            row = quote.row
            if quote.place in rows[quote.title] and not row.is_built_in:
                raise InputError(
                    f"{row.where}: '{row.head}' already has a quoted figure in that column. "
                    "Drop one, or give it another name."
                )
            decimals = min(self.options.decimals, row.decimals)
            rows[quote.title][quote.place] = self.figure(row.mean, row.ci95, decimals=decimals)
        return rows

    def citation(self, row: str) -> str:
        return distinct((x.row.cite for x in self.quotes if x.title == row and x.row.cite), ",")

    def describe_quoted(self) -> Iterator[str]:
        """The user's."""
        if rows := [quote.row for quote in self.quotes if not quote.row.is_built_in]:
            named = distinct((f"{x.head} from {x.source}" for x in rows if x.source), "; ")
            sources = f" ({named})" if named else ""
            yield f"‡ Quoted with their own ±, and neither measured here nor ranked{sources}."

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


def require_placed(rows: Sequence[QuotedRow], tables: Sequence[ResultTable]) -> None:
    """Refuse a quoted row that fits no column, or columns of different data."""
    for row in rows:
        found = [(table, x) for table in tables for x in table.quotes if x.row is row]
        what = f"{row.where}: {row.metric} of '{row.head}'"
        if not found:
            columns = (table.describe_column(x) for table in tables for x in table.columns)
            raise InputError(
                f"{what} fits no column. Mend or drop it, or choose other --metrics. "
                f"The columns are: {listed(dict.fromkeys(columns), 12, '; ')}."
            )
        choices = {
            "dataset": [table.titled(table.names_of(x.beside)["dataset"]) for table, x in found],
            "ood": [x.place.ood for _, x in found],
            "backbone": [x.place.side for _, x in found],
            "noise": [f"{table.noise:g}" for table, _ in found],
        }
        for key, names in choices.items():
            if len(set(names)) > 1 and getattr(row, key) in ("", None):
                options = distinct(names, " or ")
                raise InputError(f"{what} may be of {options}. Say which in a column '{key}'.")
