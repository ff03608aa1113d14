"""Which results share a table."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from fewshot_uq.config.report import EpisodeSelection
from fewshot_uq.report.entries import grouped
from fewshot_uq.report.fewshot.averages import with_averages
from fewshot_uq.report.fewshot.comparison import entries_of
from fewshot_uq.report.fewshot.labels import data_identity
from fewshot_uq.report.fewshot.selection import in_order
from fewshot_uq.report.fewshot.series import Series
from fewshot_uq.report.fewshot.table import ComparisonTable
from fewshot_uq.report.names import distinct
from fewshot_uq.results.provenance import Sweep
from fewshot_uq.runtime.errors import InputError, suggestion


def _sweeps(series: list[Series]) -> list[Sweep]:
    """Joined over commands and folders. A value that was spelt in two ways counts once."""
    heads = {x.entry.cell.head for x in series}
    joined: dict[Any, dict[Any, str]] = defaultdict(dict)
    for experiment in dict.fromkeys(x.entry.experiment for x in series):
        for sweep in experiment.provenance.sweeps:
            for head, by_option in sweep.values.items():
                if head in heads:
                    values = tuple(by_option[option] for option in sweep.options)
                    joined[sweep.of, sweep.options].setdefault(values, head)
    return [
        Sweep(
            of=of,
            options=options,
            values={x[k]: dict(zip(options, k, strict=True)) for k in in_order(x)},
        )
        for (of, options), x in joined.items()
    ]


def _with_sweeps_apart(whole: ComparisonTable) -> Iterator[ComparisonTable]:
    """A named baseline stands in every table, and so does a head wherever it was asked for."""
    baseline = whole.row_named(whole.options.baseline)
    parts = []
    for sweep in _sweeps(whole.measures):
        rows = [x for x in whole.measures if whole.row_of(x) == baseline]
        rows = [x for x in rows if x.entry.cell.head not in sweep.values]
        rows += [x for head in sweep.values for x in whole.measures if x.entry.cell.head == head]
        against = " and ".join(map(whole.titled, sweep.options))
        title = f"{whole.titled(sweep.of)} by {against}, {whole.title}"
        parts.append(whole.of_only(rows, title=title, sweep=sweep))
    provenances = [x.provenance for x in dict.fromkeys(x.experiment for x in whole.entries)]
    swept = {head for p in provenances for sweep in p.sweeps for head in sweep.values}
    if swept:
        swept -= {head for p in provenances for head in p.heads_named_alone}
    plain = [
        x for x in whole.measures if x.entry.cell.head not in swept or whole.row_of(x) == baseline
    ]
    is_shown_anyway = all(any(x in part.measures for part in parts) for x in plain)
    if len(set(map(whole.row_of, plain))) > 1 or not is_shown_anyway:
        yield whole.of_only(plain)
    yield from parts


def _fixed(options: EpisodeSelection) -> list[str]:
    return [x for x in ("head", "backbone") if x not in (options.rows, *options.columns)]


def by_table(series: Sequence[Series], options: EpisodeSelection) -> list[list[Series]]:
    """For each data set, backbone and head that is neither a row nor a column, with averages."""

    def common(item: Series) -> Hashable:
        data = None if "dataset" in options.columns else data_identity(item.entry)
        return data, *map(item.title_along, _fixed(options))

    return [with_averages(members, options) for members in grouped(series, common)]


def _comparison(
    members: list[Series], options: EpisodeSelection, shifts: Sequence[str]
) -> ComparisonTable:
    first = members[0]
    fixed = _fixed(options)
    data = distinct((x.title_of("dataset") for x in entries_of(members)), " and ")
    models = " with ".join(map(first.title_along, fixed))
    stem = f"{' with '.join(map(first.stored_along, fixed))} on {first.entry.data.name}"
    title = f"{models} on {data}" if models else data
    return ComparisonTable(
        title=f"{title}, under shift" if shifts else title,
        stem=stem,
        entries=entries_of(members),
        measures=members,
        options=options,
        shifts=shifts,
    )


def tables_of(
    series: Sequence[Series], options: EpisodeSelection, shifts: Sequence[str] = ()
) -> list[ComparisonTable]:
    if options.rows == "ood" and not all(item.column.ood for item in series):
        raise InputError("With OOD sets as rows, choose OOD metrics only, such as ood_aupr.")
    found = []
    for members in by_table(series, options):
        # In a table of shifts, clean queries stand beside shifted ones and never alone.
        asked = {x.asked for x in members if x.column.shift or not shifts}
        if members := [x for x in members if x.asked in asked]:
            found.append(_comparison(members, options, shifts))
    if options.sweeps and options.rows == "head":
        found = [part for whole in found for part in _with_sweeps_apart(whole)]
    if found and options.baseline not in (None, "none") and not any(x.baseline for x in found):
        rows = [item.stored_along(options.rows) for item in series]
        raise InputError(
            f"No row is named '{options.baseline}'. {suggestion(options.baseline, rows)}"
        )
    return found
