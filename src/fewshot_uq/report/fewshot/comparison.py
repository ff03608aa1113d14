"""Results that belong in one table, ranked and compared."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fewshot_uq.config.report import EpisodeSelection
from fewshot_uq.metrics.catalogue import METRICS, Metric
from fewshot_uq.report.fewshot.selection import asked_columns
from fewshot_uq.report.fewshot.series import Series
from fewshot_uq.results.provenance import Sweep
from fewshot_uq.results.statistics import SIGNIFICANCE, Estimate, holm, unpaired_difference
from fewshot_uq.runtime.errors import InputError

TRANSDUCTIVE_MARK = " §"


class Place(NamedTuple):
    """A column of a table."""

    setting: tuple[int, int]
    asked: tuple[str, str]
    ood: str
    side: str = ""  # the data set or backbone, where several stand side by side
    shift: str = ""  # its title, in a table of shifts

    @property
    def setting_title(self) -> str:
        return "{}-way {}-shot".format(*self.setting)


class Standing(NamedTuple):
    rank: int = 0  # 1 for the best, 2 for the runner-up, else 0
    is_tied: bool = False  # with the best, or the best with another


class Difference(NamedTuple):
    estimate: Estimate
    p_holm: float  # NaN where either figure is flagged

    @property
    def is_tested(self) -> bool:
        return not np.isnan(self.p_holm)


def _lead(best: Series, other: Series) -> Estimate:
    if best.can_pair_with(other):
        return best.minus(other)
    return unpaired_difference(best.estimate, other.estimate)


def _ranked(column: dict[str, Series]) -> dict[str, float]:
    """The rows, the best first, each with a key that rises from there."""
    sign = -1 if METRICS[next(iter(column.values())).column.metric].higher_is_better else 1
    keys = [(r, sign * s.estimate.mean) for r, s in column.items()]
    return dict(sorted(keys, key=lambda pair: pair[1]))


@dataclass(frozen=True)
class Comparison:
    title: str  # what its rows have in common
    stem: str  # the same in stored names, for its figures' files
    series: list[Series]
    options: EpisodeSelection
    sweep: Sweep | None = None
    shifts: Sequence[str] = ()  # those that stand beside the clean queries

    def titled(self, name: str) -> str:
        return self.series[0].entry.titles.get(name, name)

    def metric(self, name: str) -> Metric:
        """As it is shown. Results that were stored without pooled ECE have only each episode's."""
        if name == "ece" and any(series.column.metric == name for series in self.series):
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
        return row + TRANSDUCTIVE_MARK * is_marked

    def with_heads_as_rows(self) -> "Comparison":
        if not self.sweep:
            return self
        stored = {self.row_of(x): x.entry.head for x in self.series}
        options = self.options.model_copy(
            update={"baseline": stored.get(self.baseline or "", "none")}
        )
        return replace(self, options=options, sweep=None)

    def row_named(self, name: str) -> str | None:
        """By its stored name, or else by its title."""
        stored = {s.stored_along(self.options.rows): self.row_of(s) for s in self.series}
        titled = (row for row in (name, f"{name}{TRANSDUCTIVE_MARK}") if row in self.rows)
        return stored.get(name, next(titled, None))

    def _identity(self, series: Series) -> list[str]:
        names = map(series.entry.names.__getitem__, ("head", "backbone", *self.options.columns))
        return [*names, series.column.ood, series.column.shift]

    def side_of(self, series: Series) -> str:
        return ", ".join(map(series.title_along, self.options.columns))

    @cached_property
    def rows(self) -> list[str]:
        return [row for rows in self.leagues for row in rows]

    @cached_property
    def leagues(self) -> list[list[str]]:
        """The rows that are ranked together: the inductive ones, and then the transductive."""
        is_apart = {self.row_of(series): series.entry.is_transductive for series in self.series}
        found = ([row for row in is_apart if is_apart[row] == kind] for kind in (False, True))
        return list(filter(None, found))

    @cached_property
    def columns(self) -> dict[Place, dict[str, Series]]:
        found: dict[Place, dict[str, Series]] = defaultdict(dict)
        sides, asked = list(map(self.side_of, self.series)), asked_columns(self.options)
        along = self.options.rows

        def order(s: Series) -> tuple[int, ...]:
            side, shift = sides.index(self.side_of(s)), ["", *self.shifts].index(s.column.shift)
            return s.setting[0], side, s.setting[1], shift, asked.index(s.asked)

        for s in sorted(self.series, key=order):
            ood, shift = s.column.ood * (along != "ood"), s.shift_title * bool(self.shifts)
            place = Place(s.setting, s.asked, ood, self.side_of(s), shift)
            first = found[place].setdefault(self.row_of(s), s)
            if self._identity(first) != self._identity(s):
                raise InputError(
                    f"--rename gives two results one place, in the row '{self.row_of(s)}'."
                )
        return dict(found)

    @cached_property
    def _p_holm(self) -> dict[tuple[Place, frozenset[str]], float]:
        """Every test against the best or the baseline, as one family: so † and n.s. agree."""
        tests = {}
        for place, column in self.columns.items():
            pairs = [(best, row) for best, *others in self._rankings(place) for row in others]
            if self.baseline is not None and self.baseline in column:
                pairs += [(self.baseline, row) for row in column if row != self.baseline]
            for a, b in pairs:
                if not (column[a].is_flagged or column[b].is_flagged):
                    tests[place, frozenset((a, b))] = _lead(column[a], column[b]).p_value
        return dict(zip(tests, holm(list(tests.values())), strict=True))

    def _rankings(self, place: Place) -> list[dict[str, float]]:
        """One for each league with two figures or more."""
        column = self.columns[place]
        if METRICS[place.asked[0]].higher_is_better is None:
            return []
        rankings = []
        for rows in self.leagues:
            defined = [x for x in rows if x in column and not np.isnan(column[x].estimate.mean)]
            sound = {row: column[row] for row in defined if not column[row].is_flagged}
            if sound and len(defined) > 1:
                rankings.append(_ranked(sound))
        return rankings

    def _standings(self, place: Place, keys: dict[str, float]) -> dict[str, Standing]:
        best, *others = keys
        tied = {r for r in others if self._p_holm[place, frozenset((best, r))] >= SIGNIFICANCE}
        rank_of = dict(zip(sorted(set(keys.values())), (1, 2), strict=False))
        return {
            row: Standing(rank_of.get(key, 0), row in tied or (row == best and bool(tied)))
            for row, key in keys.items()
        }

    @cached_property
    def standings(self) -> dict[Place, dict[str, Standing]]:
        found: dict[Place, dict[str, Standing]] = {place: {} for place in self.columns}
        for place in self.columns:
            for keys in self._rankings(place):
                found[place] |= self._standings(place, keys)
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
        side = self.side_of(series)
        return f"{row} at {series.entry.cell.setting}" + f" on {side}" * bool(side)

    @cached_property
    def differences(self) -> dict[tuple[str, Place], Difference]:
        """Each row less the baseline."""
        return {
            (row, place): Difference(
                series.minus(column[self.baseline]),
                self._p_holm.get((place, frozenset((row, self.baseline))), np.nan),
            )
            for place, column in self.columns.items()
            if self.baseline is not None and self.baseline in column
            for row, series in column.items()
            if row != self.baseline
        }
