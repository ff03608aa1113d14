"""Methods on the same data as one table: means and standard deviations over seeds."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

from fewshot_uq.config.report import Selection
from fewshot_uq.metrics.catalogue import METRICS, Column
from fewshot_uq.report.captions import distinct
from fewshot_uq.report.layout import Block, Figure, Group, Table
from fewshot_uq.report.names import method_title
from fewshot_uq.report.networks import caption
from fewshot_uq.report.networks.published import (
    RATIO_CAVEAT,
    may_have_another_ratio,
    published_figure,
)
from fewshot_uq.report.networks.rows import MethodRow
from fewshot_uq.results.statistics import Spread
from fewshot_uq.runtime.errors import InputError

_SHORT_SCORES = {
    "mutual_information": "mutual inf.",
    "differential_entropy": "diff. entropy",
    "expected_entropy": "exp. entropy",
}

_TRAINING = Group("Training", ["Seeds", "Epochs"], room=1, is_aside=True)


def _resolved(row: MethodRow, column: Column) -> Column:
    """An empty score stands for the method's own."""
    return column._replace(score=column.score or row.own_score(column.metric))


@dataclass
class NetworkTable(Table):
    """Nothing is marked as best: a few seeds cannot tell."""

    rows: list[MethodRow]  # of one set-up and one data set
    metrics: tuple[str, ...]
    ood: tuple[str, ...]
    shows_published: bool
    options: Selection
    shifts: tuple[str, ...] = ()  # those that stand beside the clean test images

    def __post_init__(self) -> None:
        first = self.rows[0]
        self.title = " on ".join(
            map(first.titled, [first.plan.training["network"], first.plan.data])
        )
        self.title += ", under shift" * bool(self.shifts)
        self.stem, self.row_title = first.title, "Method"
        if len({row.shown for row in self.rows}) < len(self.rows):
            raise InputError("--rename gives two methods one title.")

    @cached_property
    def columns(self) -> list[Column]:
        """Those that some method has: by shift, metric, OOD set and then score."""
        asked = [metric.partition(":")[::2] for metric in dict.fromkeys(self.metrics)]
        columns = (
            Column(metric, score, ood, shift)
            for shift in ("", *self.shifts)
            for metric in dict.fromkeys(metric for metric, _ in asked)
            for ood in (self.ood if METRICS[metric].is_ood else [""])
            for score in (score for other, score in asked if other == metric)
        )
        return [c for c in columns if any(_resolved(row, c) in row.columns for row in self.rows)]

    def spread(self, row: MethodRow, column: Column) -> Spread | None:
        return row.spread(own) if (own := _resolved(row, column)) in row.columns else None

    def _measured(self, row: MethodRow, column: Column | str) -> Figure:
        if isinstance(column, Column):
            return self.figure(*found[:2]) if (found := self.spread(row, column)) else Figure()
        epochs = sorted({len(each.result.history) for each in row.trained.values()})
        span = f"{epochs[0]}" + f" to {epochs[-1]}" * (len(epochs) > 1)
        return Figure(str(len(row.trained)) if column == "Seeds" else span)

    def _group_title(self, column: Column) -> str:
        if self.shifts:
            return self.rows[0].titled(column.shift) if column.shift else "Clean"
        metric = METRICS[column.metric]
        title = (
            ", ".join(filter(None, [metric.title, self.rows[0].titled(column.ood)])) + metric.arrow
        )
        return title if metric.positive else "Test"

    def _published(self, row: MethodRow, column: Column | str) -> tuple[str, str] | None:
        if isinstance(column, str) or not self.shows_published:
            return None
        return published_figure(row, _resolved(row, column))

    def _published_figure(self, row: MethodRow, column: Column | str) -> Figure:
        return Figure(found[0]) if (found := self._published(row, column)) else Figure()

    def groups(self) -> list[Group]:
        by_title = itertools.groupby(self.columns, self._group_title)
        groups = [Group(title, list(members)) for title, members in by_title]
        return groups if self.shifts else [_TRAINING, *groups]

    def header(self, column: Column | str) -> str:
        if isinstance(column, str):
            return column
        metric, score = METRICS[column.metric], _SHORT_SCORES.get(column.score, column.score)
        if self.shifts:
            return metric.title + f" ({score})" * bool(score) + metric.arrow
        return (score or "own score") if metric.positive else metric.title + metric.arrow

    def blocks(self) -> list[Block]:
        by_method = {row.plan.training["method"]: row for row in self.rows}
        return [
            {row.shown: partial(self._measured, row) for row in self.rows},
            {
                f"{method_title(name, name)} ‡": partial(self._published_figure, row)
                for name, row in by_method.items()
            },
        ]

    def summary(self, marks: tuple[str, str]) -> str:
        return "Percent; mean ± standard deviation over seeds, which is no confidence interval."

    def notes(self) -> Iterator[str]:
        return caption.notes(self.rows, self.columns)

    def warnings(self) -> Iterator[str]:
        yield from caption.warnings(self.rows)
        shown = {f"{column.metric}:{column.score}".rstrip(":") for column in self.columns}
        if absent := distinct(metric for metric in self.metrics if metric not in shown):
            yield f"No method here has {absent}."
        cells = itertools.product(self.rows, self.columns)
        cited = [(row, found[1]) for row, c in cells if (found := self._published(row, c))]
        if papers := distinct((paper for _, paper in cited), " and "):
            yield f"‡ Published by {papers}, from their own training."
        if any(may_have_another_ratio(row, paper) for row, paper in cited):
            yield RATIO_CAVEAT

    def troubles(self) -> Iterator[str]:
        yield from self.rows[0].data.get("cautions", ())
        for row in self.rows:
            yield from caption.troubles(row, self.columns)
