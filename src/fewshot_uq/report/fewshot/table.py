"""A comparison laid out as the I-EDL paper does."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar

from fewshot_uq.report.fewshot import caption
from fewshot_uq.report.fewshot.comparison import Comparison, Standing
from fewshot_uq.report.fewshot.notes import notes
from fewshot_uq.report.fewshot.series import AVERAGE, Series
from fewshot_uq.report.layout import UNDEFINED, Block, Figure, Group
from fewshot_uq.report.quoted import QuotedRow
from fewshot_uq.report.table import Place
from fewshot_uq.results.statistics import SIGNIFICANCE

_ROW_TITLES = {"head": "Head", "backbone": "Backbone", "ood": "OOD set"}


class ComparisonTable(Comparison):
    published: ClassVar = {"iedl-few-shot.csv": "Deng et al. (ICML 2023, Table 4)"}

    @cached_property
    def row_title(self) -> str:  # type: ignore[override]
        if self.sweep:
            return ", ".join(map(self.titled, self.sweep.options))
        return _ROW_TITLES[self.options.rows]

    @cached_property
    def _oods(self) -> set[str]:
        return {place.ood for place in self.columns} - {""}

    def _measured(self, row: str) -> Iterator[tuple[Place, Figure]]:
        for place in filter(lambda place: row in self.columns[place], self.columns):
            mean, interval, is_flagged = self.columns[place][row].point
            rank, is_tied = self.standings.get((row, place), Standing())
            mark = "!" if is_flagged else ""
            if is_tied:  # a flagged figure has no standing
                mark = "†"
            yield place, self.figure(mean, interval)._replace(rank=rank, mark=mark)

    def _difference_rows(self) -> Block:
        rows: Block = {f"Δ {row}": {} for row in self.rows}
        for (row, place), found in self.differences.items():
            figure = self.figure(found.estimate.mean, found.estimate.ci95, sign="+")
            if found.is_flagged:
                figure = figure._replace(mark="!")
            elif found.p_holm >= SIGNIFICANCE and figure.mean != UNDEFINED:
                figure = figure._replace(mark="n.s.")
            rows[f"Δ {row}"][place] = figure
        return rows

    def names_of(self, series: Series) -> dict[str, str]:
        return {key: series.entry.names[key] for key in ("dataset", "backbone")}

    def settings_of(self, series: Series) -> list[tuple[int | None, int | None]]:
        """With a fixed test set, the ways go without saying."""
        cell = series.entry.cell
        return [(cell.n_way, cell.n_shot), (series.setting[0] or None, cell.n_shot)]

    def takes_published(self, row: QuotedRow, series: Series) -> bool:
        """Their OOD figures stand beside the only OOD set, or among several beside CUB."""
        if self.options.rows == "ood" or self.shifts or (self.sweep and not self.options.published):
            return False
        data = series.entry.data
        ood = series.column.ood
        is_mini = data.published_file or "mini" in f"{data.name} {data.split}".casefold()
        is_theirs = is_mini and series.entry.names["dataset"] != AVERAGE
        if series.entry.test or ("dataset" in self.options.columns and not is_theirs):
            return False
        is_only_ood = len(self._oods) == 1 and ood != "held-out"
        return not ood or "cub" in ood.casefold() or is_only_ood

    def _group_title(self, place: Place) -> tuple[str, int]:
        parts = [*filter(None, [place.side, place.setting_title, self.shift_title(place)])]
        return ", ".join(parts[:-1] if self._heads_itself(place) else parts), place.setting[0]

    def _heads_itself(self, place: Place) -> bool:
        """With one metric, a column is named by its shift, or by its setting under a side."""
        is_of_one_metric = len({(x.asked, x.ood) for x in self.columns}) == 1
        return is_of_one_metric and bool(place.side or self.shifts)

    def groups(self) -> Iterator[Group]:
        """Each number of ways has panels of its own, unless all fit a narrow one."""
        is_narrow = len(self.columns) <= 6
        for (title, n_way), same in itertools.groupby(self.columns, self._group_title):
            yield Group(title, list(same), band=None if is_narrow else n_way)

    def header(self, column: Place) -> str:
        if self._heads_itself(column):
            return self.shift_title(column) or column.setting_title
        ood = self.titled(column.ood) if len(self._oods) > 1 else ""
        heading = self.heading(column, column.asked.score, ood)
        if caption.is_headline(self):
            heading = heading.replace(" AUPR", "", 1)
        return heading + self.metric(column.asked.metric).arrow

    def blocks(self) -> list[Block]:
        blocks = [{row: dict(self._measured(row)) for row in rows} for rows in self.rows_by_kind]
        if self.shows_differences:
            blocks.append(self._difference_rows())
        return [*blocks, self.quoted_rows()]

    summary = caption.summary
    key = caption.key
    warnings = caption.warnings
    troubles = caption.troubles
    notes = notes

    def plots(self, kinds: Sequence[str]) -> Iterator[Any]:
        from fewshot_uq.report.fewshot.figures import comparison_plots

        return comparison_plots(self, kinds)

    def pictured_episode(self) -> Any:
        from fewshot_uq.report.fewshot.figures import pictured_episode

        return None if self.shifts else pictured_episode(self)
