"""How a table's figures were made, in sentences that a paper may leave out."""

from collections.abc import Iterator

import numpy as np

from fewshot_uq.metrics.catalogue import Column
from fewshot_uq.report.entries import Asked, grouped
from fewshot_uq.report.fewshot.caption import episode_counts, has_intervals, intervals, leakage
from fewshot_uq.report.fewshot.comparison import Comparison
from fewshot_uq.report.fewshot.series import Series
from fewshot_uq.report.names import distinct
from fewshot_uq.report.table import commonest
from fewshot_uq.runtime.errors import listed


def _metrics(comparison: Comparison) -> Iterator[str]:
    for asked in map(Asked.parse, comparison.options.metrics):
        if series := [item for item in comparison.parts if item.asked == asked]:
            scores = commonest([(item.title_along("head"), item.column.score) for item in series])
            yield from comparison.describe_metric(series, f"ranked by {scores}")


def _fixed_test(series: Series) -> Iterator[str]:
    entry = series.entry
    val = series.entry.provenance.data.val
    if not entry.test:
        return
    yield (
        f"The queries of {series.title_along('dataset')} are the {entry.test.rows:,} images of "
        f"{entry.test.name}, in all {entry.cell.n_way} classes."
    )
    if series.column.ood:
        count = entry.ood_counts(series.column.ood)[1]
        yield f"All {count:,} images of {series.title_along('ood')} are used."
    if val and entry.provenance.planned[entry.cell].steps:
        yield f"Steps are fitted on {val.name}."
    elif val:
        yield f"Heads that choose a weight do so on {val.name}."
    elif entry.head_record.wording and entry.cell.n_shot:
        yield "Heads that choose a weight do so by leave-one-out on the support set."


def _prompts(comparison: Comparison) -> Iterator[str]:
    found = []
    for entry in comparison.entries:
        if wording := entry.head_record.wording:
            first, *more = wording.prompts
            text = f"the mean of {1 + len(more)} prompts" if more else f"the prompt “{first}”"
            found.append((entry.title_of("head"), text))
    if found:
        yield f"Class names are embedded in {commonest(found)}."


def _data(series: Series) -> Iterator[str]:
    inside = series.entry.data
    outside = series.entry.provenance.data.ood.get(series.column.ood)
    yield f"In-distribution: {series.title_along('dataset')}, {inside.split}."
    has_seen, sentence = leakage(series)
    if not has_seen:  # else it is among the warnings
        yield sentence
    if outside:
        classes = "classes outside the episode" if outside == inside else outside.split
        yield f"OOD: {series.title_along('ood')}, {classes}."
    yield from _fixed_test(series)
    fitted_on = series.entry.provenance.data.calibration
    count = series.entry.provenance.experiment.calibration_episodes
    if fitted_on and count:
        yield (
            f"Steps were fitted for each cell on {count:,} episodes of {fitted_on.name}, "
            f"{fitted_on.split}."
        )
    if "kept apart" in series.entry.setting_record.origin:
        yield "No group of images, such as a patient's, is both support and query."
    if series.column.shift:
        yield "Under a shift the support set stays clean."
    for data in filter(None, [inside, series.entry.test, outside]):
        if data.skipped:
            yield f"{data.name}: {len(data.skipped)} unreadable image(s) were skipped."


def _protocol(comparison: Comparison) -> str:
    protocols = distinct((entry.protocol for entry in comparison.entries), " and ")
    exempt = distinct(
        series.title_along("head")
        for series in comparison.measures
        if series.entry.protocol != "converged" and Column("converged") in series.entry.columns
    )
    aside = f" ({exempt}: solved to convergence)" if exempt else ""
    return f"{protocols} protocol{aside}"


def _varying_options(comparison: Comparison) -> Iterator[str]:
    """Of a row that is not one choice of options throughout."""
    for own in grouped(comparison.measures, lambda series: series.title_along("head")):
        head = own[0].title_along("head")
        options = {}
        for series in own:
            cell = series.entry.cell
            spec = series.entry.head_spec.at(cell.n_way, cell.n_shot)
            options[comparison.where(series)] = spec.options
        first, *others = options.values()
        names = {name for x in others for name in first if x.get(name) != first[name]}
        names.update(*(series.entry.head_spec.varying for series in own))
        for name in sorted(names):
            values = (
                f"{'its default' if x.get(name) is None else x[name]}{where.removeprefix(head)}"
                for where, x in options.items()
            )
            yield f"{comparison.titled(name)} of {head}: {listed(values, 24)}."


def _tests(comparison: Comparison) -> Iterator[str]:
    if comparison.standings:
        test = "paired" if comparison.is_paired else "paired where the episodes are the same"
        yield f"† and n.s. mean p ≥ 0.05, {test}, Holm-corrected over the table."
    if not comparison.differences and not comparison.is_paired:
        yield "The rows' episode fingerprints differ, so no paired differences are given."


def _undefined(comparison: Comparison) -> Iterator[str]:
    for series in comparison.parts:
        count = int(np.isnan(series.values).sum()) - series.entry.piece.n_failed
        if count and not (series.entry.interval == "disjoint" and series.column.ood):
            title = comparison.metric(series.asked.metric).title
            yield f"{title} of {comparison.where(series)} in {count:,}"


def notes(comparison: Comparison) -> Iterator[str]:
    interval = intervals(comparison, episode_counts(comparison))
    explained = f"; ± is {interval}" if has_intervals(comparison) else ""
    yield f"Fitted under the {_protocol(comparison)}{explained}."
    if any(entry.collapsed_share for entry in comparison.entries):
        yield (
            "A collapse likely comes from large or uncentred features, or too large a penalty or "
            "lambda1; try transform=center-unit, under the converged protocol."
        )
    yield from _metrics(comparison)
    yield from _tests(comparison)
    yield from _varying_options(comparison)
    yield from _prompts(comparison)
    yield from (text for series in comparison.parts for text in _data(series))
    if undefined := listed(dict.fromkeys(_undefined(comparison)), 12, "; "):
        yield f"Left out where undefined: {undefined} episode(s)."
