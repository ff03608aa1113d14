"""The Average columns: means over OOD sets, shifts or data sets, each of which counts alike."""

from collections.abc import Hashable, Iterator, Sequence
from copy import copy

from fewshot_uq.config.report import EpisodeSelection
from fewshot_uq.report.entries import grouped
from fewshot_uq.report.fewshot.series import AVERAGE, Mean, Series
from fewshot_uq.runtime.errors import InputError

OVER = {"ood": "OOD sets", "shift": "shifts", "dataset": "data sets"}  # in the order taken


def _figure(series: Series, over: str) -> Hashable:
    """Equal for those that are averaged. Data sets may each have one OOD set of their own."""
    ood = series.column.ood
    if over == "ood" or (over == "dataset" and len(series.entry.oods) == 1):
        ood = ""
    shift = "" if over == "shift" else series.column.shift
    return *map(series.title_along, ("head", "backbone")), series.setting, series.asked, ood, shift


def _average(members: list[Series], over: str) -> Mean:
    first = members[0]
    if len({len(runs) for x in members for _, runs in x.terms}) > 1:
        raise InputError(
            f"{first.entry.cell.head} has more runs on some {OVER[over]} than on others. "
            "For their average, name as many for each."
        )
    entry = copy(first.entry)
    if over == "dataset":
        entry.names = entry.names | {"dataset": AVERAGE}
    varying = (key for key in ("ood", "shift") if len({x.stored_along(key) for x in members}) > 1)
    column = first.column._replace(**dict.fromkeys(varying, AVERAGE))
    terms = [(weight / len(members), runs) for x in members for weight, runs in x.terms]
    return Mean(entry, first.asked, column, terms)


def _averages(series: list[Series], over: str, options: EpisodeSelection) -> Iterator[Mean]:
    """A row that lacks one of the members has no average."""
    members = [x for x in series if x.stored_along(over)]
    if any(x.title_along(over) == AVERAGE for x in members):
        raise InputError(f"One of the {OVER[over]} is called {AVERAGE}. --rename it.")
    is_by_data = over != "dataset" and "dataset" in options.columns
    for scope in grouped(members, lambda x: is_by_data and x.title_along("dataset")):
        count = len({x.title_along(over) for x in scope})
        for alike in grouped(scope, lambda x: _figure(x, over)):
            each = [first for first, *_ in grouped(alike, lambda x: x.title_along(over))]
            if len(each) == count and count > 1:
                yield _average(each, over)


def with_averages(series: list[Series], options: EpisodeSelection) -> list[Series]:
    """Those of one table, and then their averages."""
    for over in OVER:
        if over in options.mean_over:
            series = [*series, *_averages(series, over, options)]
    return series


def require_averages(series: Sequence[Series], mean_over: Sequence[str]) -> None:
    for over in OVER:
        if over in mean_over and not any(x.title_along(over) == AVERAGE for x in series):
            raise InputError(
                f"--mean-over {over} needs two {OVER[over]} or more, and a row with a metric on "
                "all of them. Name more results, or select others."
            )
