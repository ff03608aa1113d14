"""Methods on the same data as one table: means and standard deviations over seeds."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from fewshot_uq.metrics.catalogue import METRICS, Column
from fewshot_uq.report.layout import Figure, Panel
from fewshot_uq.report.networks import caption
from fewshot_uq.report.networks.published import published_figure
from fewshot_uq.report.networks.rows import MethodRow

_SHORT_SCORES = {
    "mutual_information": "mutual inf.",
    "differential_entropy": "diff. entropy",
    "expected_entropy": "exp. entropy",
}

Group = tuple[str, list[Column]]


def _resolved(row: MethodRow, column: Column) -> Column:
    """An empty score stands for the method's own."""
    return column._replace(score=column.score or row.own_score(column.metric))


def _measured(row: MethodRow, column: Column) -> Figure:
    if (column := _resolved(row, column)) not in row.columns:
        return Figure()
    return Figure.of(*row.spread(column)[:2])


def _training(row: MethodRow) -> list[Figure]:
    epochs = sorted({len(each.result.history) for each in row.trained.values()})
    span = f"{epochs[0]}" + (f" to {epochs[-1]}" if len(epochs) > 1 else "")
    return [Figure(str(len(row.trained))), Figure(span)]


def _group_title(column: Column) -> str:
    metric = METRICS[column.metric]
    title = ", ".join(filter(None, [metric.title, column.ood]))
    return title + " ↓" * (not metric.higher_is_better) if metric.positive else ""


def _header(column: Column) -> str:
    metric = METRICS[column.metric]
    if metric.positive:
        return _SHORT_SCORES.get(column.score, column.score) or "own score"
    return metric.title + " ↓" * (not metric.higher_is_better)


@dataclass(frozen=True)
class NetworkTable:
    rows: list[MethodRow]  # of one set-up and one data set
    metrics: tuple[str, ...]
    ood: tuple[str, ...]
    shows_published: bool

    @property
    def row_title(self) -> str:
        return "Method"

    @property
    def title(self) -> str:
        return self.rows[0].title

    @cached_property
    def columns(self) -> list[Column]:
        """Those that some method has: by metric, then by OOD set, then by score."""
        asked = [metric.partition(":")[::2] for metric in dict.fromkeys(self.metrics)]
        columns = (
            Column(metric, score, ood)
            for metric in dict.fromkeys(metric for metric, _ in asked)
            for ood in (self.ood if metric.startswith("ood_") else [""])
            for score in (score for other, score in asked if other == metric)
        )
        return [c for c in columns if any(_resolved(row, c) in row.columns for row in self.rows)]

    def _published(self, row: MethodRow, column: Column) -> tuple[str, str] | None:
        return published_figure(row, _resolved(row, column)) if self.shows_published else None

    def _panel(self, groups: list[Group], is_first: bool) -> Panel:
        columns = [column for _, members in groups for column in members]
        measured = [
            (row.label, _training(row) * is_first + [_measured(row, c) for c in columns])
            for row in self.rows
        ]
        published = {}
        for row in self.rows:
            if any(found := [self._published(row, column) for column in columns]):
                figures = [Figure(figure[0]) if figure else Figure() for figure in found]
                published[f"{row.plan.training['method']} ‡"] = [Figure()] * 2 * is_first + figures
        return Panel(
            [("Training", 2)] * is_first + [(title, len(members)) for title, members in groups],
            ["Seeds", "Epochs"] * is_first + list(map(_header, columns)),
            list(filter(None, [measured, list(published.items())])),
        )

    def _groups(self) -> Iterator[Group]:
        for title, members in itertools.groupby(self.columns, _group_title):
            yield title or "Test", list(members)

    def panels(self, most_columns: int = 12) -> list[Panel]:
        """A new one whenever the next group would not fit."""
        parts: list[list[Group]] = [[]]
        for group in self._groups():
            taken = sum(len(members) for _, members in parts[-1]) + (len(parts) == 1)
            if parts[-1] and taken + len(group[1]) > most_columns:
                parts.append([])
            parts[-1].append(group)
        return [self._panel(groups, index == 0) for index, groups in enumerate(parts)]

    def caption(self, best: str = "") -> str:
        """Nothing is marked as best: a few seeds cannot tell."""
        found = (self._published(row, column) for row in self.rows for column in self.columns)
        papers = [paper for _, paper in filter(None, found)]
        shown = {f"{column.metric}:{column.score}".rstrip(":") for column in self.columns}
        absent = [metric for metric in self.metrics if metric not in shown]
        return caption.caption(self.title, self.rows, self.columns, papers, absent)
