"""A comparison laid out as the I-EDL paper does."""

import itertools
from collections.abc import Iterator
from functools import partial

from fewshot_uq.data import published
from fewshot_uq.metrics.catalogue import HEADLINE
from fewshot_uq.report.fewshot import caption
from fewshot_uq.report.fewshot.caption import are_published_files
from fewshot_uq.report.fewshot.comparison import Comparison, Place, Standing
from fewshot_uq.report.fewshot.notes import notes
from fewshot_uq.report.layout import UNDEFINED, Block, Figure, Group, Table
from fewshot_uq.report.names import method_title
from fewshot_uq.results.statistics import SIGNIFICANCE

_ROW_TITLES = {"head": "Head", "backbone": "Backbone", "ood": "OOD set"}


class ComparisonTable(Table):
    def __init__(self, comparison: Comparison) -> None:
        self.comparison, self.options = comparison, comparison.options
        self.title, self.stem = comparison.title, comparison.stem
        swept = map(comparison.titled, comparison.sweep.options if comparison.sweep else ())
        self.row_title = ", ".join(swept) or _ROW_TITLES[comparison.options.rows]
        self._oods = {place.ood for place in comparison.columns} - {""}
        self._is_of_one_metric = len({(x.asked, x.ood) for x in comparison.columns}) == 1

    def _measured(self, row: str, place: Place) -> Figure:
        if (series := self.comparison.columns[place].get(row)) is None:
            return Figure()
        rank, is_tied = self.comparison.standings[place].get(row, Standing())
        mark = "!" if series.is_flagged else "†" if is_tied else ""
        return self.figure(series.estimate.mean, series.estimate.ci95)._replace(
            rank=rank, mark=mark
        )

    def _difference(self, row: str, place: Place) -> Figure:
        if (found := self.comparison.differences.get((row, place))) is None:
            return Figure()
        figure = self.figure(found.estimate.mean, found.estimate.ci95, sign="+")
        if not found.is_tested:
            return figure._replace(mark="!")
        if found.p_holm >= SIGNIFICANCE and figure.mean != UNDEFINED:
            return figure._replace(mark="n.s.")
        return figure

    def _published(self, head: str, place: Place) -> Figure:
        (metric, score), figures = place.asked, published.TABLE.get((head, *place.setting))
        their_score = {"conf_aupr": "max_alpha", "ood_aupr": "alpha0"}.get(metric)
        is_theirs = metric in HEADLINE and score in ("", their_score)
        data = next(iter(self.comparison.columns[place].values())).entry.data
        is_mini = data["published_file"] or "mini" in f"{data['name']} {data['split']}".casefold()
        if "dataset" in self.comparison.options.columns and not is_mini:
            return Figure()
        if not figures or not is_theirs or (place.ood and not self._may_be_cub(place.ood)):
            return Figure()
        mean, interval = figures[HEADLINE.index(metric)]
        return (
            self.figure(mean, interval)
            if self.options.decimals < 2
            else Figure(f"{mean:.2f}", f"{interval:.2f}")
        )

    def _may_be_cub(self, ood: str) -> bool:
        """Their OOD figures stand beside the only OOD set, or among several beside CUB."""
        return "cub" in ood.casefold() or (len(self._oods) == 1 and ood != "held-out")

    @property
    def _published_heads(self) -> list[str]:
        provenances = [series.entry.provenance for series in self.comparison.series]
        is_wanted = self.comparison.options.published
        if is_wanted is None:
            is_wanted = any(
                are_published_files(p) or p.runs[-1]["config"]["show_published"]
                for p in provenances
                if not self.comparison.sweep
            )
        is_comparable = self.comparison.options.rows != "ood" and not self.comparison.shifts
        places = self.comparison.columns if is_wanted and is_comparable else {}
        heads = ("edl", "iedl")
        return [head for head in heads if any(self._published(head, p).interval for p in places)]

    def _group_title(self, place: Place) -> tuple[str, int]:
        parts = [*filter(None, [place.side, place.setting_title, place.shift])]
        return ", ".join(parts[:-1] if self._heads_itself(place) else parts), place.setting[0]

    def _heads_itself(self, place: Place) -> bool:
        """With one metric, a column is named by its shift, or by its setting under a side."""
        return self._is_of_one_metric and bool(place.side or place.shift)

    def groups(self) -> Iterator[Group]:
        """Each number of ways has panels of its own, unless all fit a narrow one."""
        is_narrow = len(self.comparison.columns) <= 6
        for (title, n_way), same in itertools.groupby(self.comparison.columns, self._group_title):
            yield Group(title, list(same), band=None if is_narrow else n_way)

    def header(self, column: Place) -> str:
        if self._heads_itself(column):
            return column.shift or column.setting_title
        metric, score = self.comparison.metric(column.asked[0]), column.asked[1]
        ood = self.comparison.titled(column.ood) * (len(self._oods) > 1)
        details = ", ".join(filter(None, [score, ood]))
        title = metric.title.removesuffix(" AUPR" * caption.is_headline(self.comparison))
        return title + f" ({details})" * bool(details) + metric.arrow

    def blocks(self) -> list[Block]:
        rows, their = self.comparison.rows, self._published_heads
        measured: list[Block] = [
            {row: partial(self._measured, row) for row in x} for x in self.comparison.leagues
        ]
        return [
            *measured,
            {
                f"Δ {row}": partial(self._difference, row)
                for row in rows
                if self.comparison.shows_differences
            },
            {f"{method_title(head, head)} ‡": partial(self._published, head) for head in their},
        ]

    def summary(self, marks: tuple[str, str]) -> str:
        return caption.summary(self.comparison, marks)

    def key(self) -> Iterator[str]:
        return caption.key(self.comparison, bool(self._published_heads))

    def warnings(self) -> Iterator[str]:
        return caption.warnings(self.comparison)

    def notes(self) -> Iterator[str]:
        return notes(self.comparison)

    def troubles(self) -> Iterator[str]:
        return caption.troubles(self.comparison)
