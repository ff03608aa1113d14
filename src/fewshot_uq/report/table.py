"""A comparison laid out as the I-EDL paper does."""

import itertools
from dataclasses import dataclass

from fewshot_uq.data import published
from fewshot_uq.metrics.catalogue import HEADLINE, METRICS
from fewshot_uq.report.caption import are_published_files, caption
from fewshot_uq.report.comparison import Comparison, Place, Standing
from fewshot_uq.report.layout import Figure, Panel
from fewshot_uq.results.statistics import SIGNIFICANCE

_ROW_TITLES = {"head": "Head", "backbone": "Backbone", "ood": "OOD set"}


def _figure(
    mean: float, interval: float, standing: Standing | None = None, sign: str = ""
) -> Figure:
    rank, is_tied = standing or Standing()
    return Figure.of(mean, interval, sign)._replace(rank=rank, mark="†" * is_tied)


def place_title(place: Place, names_ood: bool) -> str:
    metric, score = place.asked
    details = ", ".join(filter(None, [score, place.ood * names_ood]))
    title = METRICS[metric].title
    title = title.removesuffix(" AUPR") if metric in HEADLINE else title
    return (
        title
        + (f" ({details})" if details else "")
        + ("" if METRICS[metric].higher_is_better else " ↓")
    )


@dataclass(frozen=True)
class ComparisonTable:
    comparison: Comparison

    @property
    def row_title(self) -> str:
        return _ROW_TITLES[self.comparison.options.rows]

    def _measured(self, row: str, place: Place) -> Figure:
        if (series := self.comparison.columns[place].get(row)) is None:
            return Figure()
        return _figure(
            series.estimate.mean, series.estimate.ci95, self.comparison.standings[place].get(row)
        )

    def _difference(self, row: str, place: Place) -> Figure:
        if (found := self.comparison.differences.get((row, place))) is None:
            return Figure()
        figure = _figure(found.estimate.mean, found.estimate.ci95, sign="+")
        return figure._replace(mark="n.s." * (found.p_holm >= SIGNIFICANCE))

    def _published(self, head: str, place: Place) -> Figure:
        (metric, score), figures = place.asked, published.TABLE.get((head, *place.setting))
        is_theirs = metric in HEADLINE and score in (
            "",
            {"conf_aupr": "max_alpha", "ood_aupr": "alpha0"}.get(metric),
        )
        if not figures or not is_theirs or (place.ood and not self._may_be_cub(place.ood)):
            return Figure()
        return _figure(*figures[HEADLINE.index(metric)])

    def _may_be_cub(self, ood: str) -> bool:
        """Their OOD figures stand beside the only OOD set, or among several beside CUB."""
        names = {place.ood for place in self.comparison.columns} - {""}
        return "cub" in ood.casefold() or (len(names) == 1 and ood != "held-out")

    @property
    def _published_heads(self) -> list[str]:
        provenances = [series.entry.experiment.provenance for series in self.comparison.series]
        is_wanted = self.comparison.options.published
        if is_wanted is None:
            is_wanted = any(
                are_published_files(p) or p.runs[-1]["config"]["show_published"]
                for p in provenances
            )
        places = (
            self.comparison.columns if is_wanted and self.comparison.options.rows != "ood" else {}
        )
        return [
            head
            for head in ("edl", "iedl")
            if any(self._published(head, p).interval for p in places)
        ]

    def _panel(self, places: list[Place]) -> Panel:
        comparison = self.comparison
        others = dict.fromkeys(
            row for row in comparison.rows for key, _ in comparison.differences if key == row
        )
        blocks = [
            [(row, [self._measured(row, place) for place in places]) for row in comparison.rows],
            [(f"Δ {row}", [self._difference(row, place) for place in places]) for row in others],
            [
                (f"{head} ‡", [self._published(head, place) for place in places])
                for head in self._published_heads
            ],
        ]
        names_ood = len({place.ood for place in comparison.columns} - {""}) > 1
        settings = itertools.groupby(place.setting for place in places)
        groups = [
            (f"{n_way}-way {n_shot}-shot", len(list(same))) for (n_way, n_shot), same in settings
        ]
        return Panel(
            groups, [place_title(place, names_ood) for place in places], list(filter(None, blocks))
        )

    def panels(self, most_columns: int = 12) -> list[Panel]:
        """A new one for each number of ways, and whenever the next setting would not fit."""
        rows: list[list[Place]] = []
        for setting, same in itertools.groupby(
            self.comparison.columns, lambda place: place.setting
        ):
            places = list(same)
            if (
                rows
                and rows[-1][0].setting[0] == setting[0]
                and len(rows[-1] + places) <= most_columns
            ):
                rows[-1] += places
            else:
                rows.append(places)
        return [self._panel(places) for places in rows]

    def caption(self, best: str = "Best in bold, runner-up underlined") -> str:
        return caption(self.comparison, bool(self._published_heads), best)
