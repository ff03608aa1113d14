"""Results that belong in one table, ranked and compared."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from fewshot_uq.metrics.catalogue import METRICS, Metric
from fewshot_uq.report.entries import Asked
from fewshot_uq.report.fewshot.series import AVERAGE, CellEntry, Series
from fewshot_uq.report.table import Place, ResultTable
from fewshot_uq.results.provenance import Sweep
from fewshot_uq.results.statistics import SIGNIFICANCE, Estimate, holm, unpaired_difference

TRANSDUCTIVE_MARK = " §"


class Standing(NamedTuple):
    rank: int = 0  # 1 for the best, 2 for the runner-up, else 0
    is_tied: bool = False  # with the best, or the best with another


class Difference(NamedTuple):
    estimate: Estimate
    p_holm: float  # NaN where either figure is flagged, or neither leaves anything to chance
    is_flagged: bool


def entries_of(measures: list[Series]) -> list[CellEntry]:
    return list(dict.fromkeys(part.entry for series in measures for part in series.parts))


def _lead(best: Series, other: Series) -> Estimate:
    if best.can_pair_with(other):
        return best.minus(other)
    return unpaired_difference(best.estimate, other.estimate)


@dataclass(eq=False, kw_only=True)
class Comparison(ResultTable[Series]):
    sweep: Sweep | None = None

    def of_only(self, measures: list[Series], **changes: Any) -> Self:
        return replace(self, entries=entries_of(measures), measures=measures, **changes)

    @cached_property
    def parts(self) -> list[Series]:
        """The single cells' series that its figures are made of."""
        return list(dict.fromkeys(part for series in self.measures for part in series.parts))

    def metric(self, name: str) -> Metric:
        """As it is shown. Results that were stored without pooled ECE have only each episode's."""
        if name == "ece" and any(series.column.metric == name for series in self.measures):
            return METRICS[name]._replace(title="Per-episode ECE")
        return METRICS[name]

    def swept_values(self, series: Series) -> dict[str, str]:
        """By option. Nothing for a head that is no member of the sweep."""
        return self.sweep.values.get(series.entry.cell.head, {}) if self.sweep else {}

    def row_of(self, series: Series) -> str:
        row = series.title_along(self.options.rows)
        if values := self.swept_values(series):
            row = ", ".join(values.values()) + series.entry.folder_suffix
        is_marked = series.entry.is_transductive and self.options.rows == "head"
        return row + TRANSDUCTIVE_MARK if is_marked else row

    def place_of(self, series: Series) -> Place:
        ood = "" if self.options.rows == "ood" else series.column.ood
        return Place(series.asked, ood, series.column.shift, series.setting, self.side_of(series))

    def order(self, series: Series) -> tuple[int, ...]:
        n_way, n_shot = series.setting
        side = self._sides.index(self.side_of(series))
        shift = ["", *self.shifts, AVERAGE].index(series.column.shift)
        metric = list(map(Asked.parse, self.options.metrics)).index(series.asked)
        return n_way, side, n_shot, shift, metric

    def with_heads_as_rows(self) -> Self:
        if not self.sweep:
            return self
        stored = {self.row_of(x): x.entry.label for x in self.measures}
        options = self.options.model_copy(
            update={"baseline": stored.get(self.baseline or "", "none")}
        )
        return replace(self, options=options, sweep=None)

    def row_named(self, name: str) -> str | None:
        """By its stored name, or else by its title."""
        stored = {s.stored_along(self.options.rows): self.row_of(s) for s in self.measures}
        titled = (row for row in (name, f"{name}{TRANSDUCTIVE_MARK}") if row in self.rows)
        return stored.get(name, next(titled, None))

    def identity(self, series: Series) -> Hashable:
        names = (series.entry.names[x] for x in ("head", "backbone", *self.options.columns))
        return *names, series.column.ood

    def side_of(self, series: Series) -> str:
        return ", ".join(map(series.title_along, self.options.columns))

    @cached_property
    def _sides(self) -> list[str]:
        return list(dict.fromkeys(map(self.side_of, self.measures)))

    @cached_property
    def rows(self) -> list[str]:
        return [row for rows in self.rows_by_kind for row in rows]

    @cached_property
    def rows_by_kind(self) -> list[list[str]]:
        """The inductive rows, and then the transductive. Each kind is ranked by itself."""
        is_apart = {self.row_of(series): series.entry.is_transductive for series in self.measures}
        found = ([row for row in is_apart if is_apart[row] == kind] for kind in (False, True))
        return list(filter(None, found))

    @cached_property
    def _p_holm(self) -> dict[tuple[Place, frozenset[str]], float]:
        """Every test against the best or the baseline, as one family: so † and n.s. agree."""
        tests = {}
        for place, column in self.columns.items():
            pairs = [(best, row) for best, *others in self._rankings(place) for row in others]
            if self.baseline is not None and self.baseline in column:
                pairs += [(self.baseline, row) for row in column if row != self.baseline]
            for a, b in pairs:
                is_exact = all(column[x].entry.is_undrawn and column[x].n_runs == 1 for x in (a, b))
                if not (column[a].is_flagged or column[b].is_flagged or is_exact):
                    tests[place, frozenset((a, b))] = _lead(column[a], column[b]).p_value
        return dict(zip(tests, holm(list(tests.values())), strict=True))

    def _rankings(self, place: Place) -> list[list[str]]:
        """The rows that are not flagged, best first, of each kind with two figures or more."""
        column = self.columns[place]
        higher_is_better = METRICS[place.asked.metric].higher_is_better
        means = {row: x.estimate.mean for row, x in column.items() if not np.isnan(x.estimate.mean)}
        rankings = []
        for rows in self.rows_by_kind:
            defined = [row for row in rows if row in means]
            sound = [row for row in defined if not column[row].is_flagged]
            if higher_is_better is not None and sound and len(defined) > 1:
                rankings.append(sorted(sound, key=means.__getitem__, reverse=higher_is_better))
        return rankings

    @cached_property
    def standings(self) -> dict[tuple[str, Place], Standing]:
        found = {}
        for place, column in self.columns.items():
            for best, *others in self._rankings(place):
                p_values = {
                    row: self._p_holm.get((place, frozenset((best, row))), 0) for row in others
                }
                tied = {row for row in others if p_values[row] >= SIGNIFICANCE}
                means = {row: column[row].estimate.mean for row in (best, *others)}
                rank_of = dict(zip(dict.fromkeys(means.values()), (1, 2), strict=False))
                for row, mean in means.items():
                    is_tied = bool(tied) if row == best else row in tied
                    found[row, place] = Standing(rank_of.get(mean, 0), is_tied)
        return found

    @cached_property
    def is_paired(self) -> bool:
        firsts = ((next(iter(column.values())), column) for column in self.columns.values())
        return all(first.can_pair_with(s) for first, column in firsts for s in column.values())

    @cached_property
    def baseline(self) -> str | None:
        """Unless one is named: `edl`, or else the first row, if all rows share their episodes."""
        if self.options.baseline is not None:
            return self.row_named(self.options.baseline)
        if len(self.rows) < 2 or not self.is_paired:
            return None
        return self.row_named("edl") or self.rows[0]

    @property
    def shows_differences(self) -> bool:
        """A sweep's table stays compact, unless a baseline is named."""
        return bool(self.differences) and (not self.sweep or self.options.baseline is not None)

    def where(self, series: Series) -> str:
        """A cell, in a caption's words."""
        row = series.title_along("backbone" if self.options.rows == "backbone" else "head")
        on = f" on {side}" if (side := self.side_of(series)) else ""
        run = f" in run {series.entry.run_number}" if series.entry.run_number else ""
        return f"{row} at {series.entry.cell.setting}{on}{run}"

    @cached_property
    def differences(self) -> dict[tuple[str, Place], Difference]:
        """Each row less the baseline."""
        return {
            (row, place): Difference(
                series.minus(column[self.baseline]),
                self._p_holm.get((place, frozenset((row, self.baseline))), np.nan),
                series.is_flagged or column[self.baseline].is_flagged,
            )
            for place, column in self.columns.items()
            if self.baseline is not None and self.baseline in column
            for row, series in column.items()
            if row != self.baseline
        }
