"""How a table's figures were made, in sentences that a paper may leave out."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from fewshot_uq.metrics.catalogue import METRICS
from fewshot_uq.report import captions
from fewshot_uq.report.captions import distinct
from fewshot_uq.report.fewshot.caption import episode_counts, intervals, leakage
from fewshot_uq.report.fewshot.comparison import Comparison
from fewshot_uq.report.fewshot.selection import asked_columns
from fewshot_uq.report.fewshot.series import Series
from fewshot_uq.runtime.errors import listed


def _chance(series: Series) -> str:
    metric, n_way = series.column.metric, series.entry.cell.n_way
    if metric.endswith("accuracy"):
        return f"{100 / n_way:.3g} at {n_way}-way"
    if series.column.ood:
        return captions.ood_chance(metric, *series.ood_counts)
    return METRICS[metric].chance


def _metrics(comparison: Comparison) -> Iterator[str]:
    for asked in asked_columns(comparison.options):
        if series := [item for item in comparison.series if item.asked == asked]:
            scores = captions.commonest(
                (item.title_along("head"), item.column.score) for item in series
            )
            chance = distinct(filter(None, map(_chance, series)), " and ")
            title, stored = comparison.metric(asked[0]).title, series[0].column.metric
            yield from captions.describe_metric(stored, f"ranked by {scores}", chance, title)


def _data(series: Series) -> Iterator[str]:
    inside, outside = series.entry.data, series.entry.provenance.data["ood"].get(series.column.ood)
    yield f"In-distribution: {series.title_along('dataset')}, {inside['split']}."
    has_seen, sentence = leakage(series)
    yield "" if has_seen else sentence
    if outside:
        classes = "classes outside the episode" if outside == inside else outside["split"]
        yield f"OOD: {series.title_along('ood')}, {classes}."
    if fitted_on := series.entry.provenance.data.get("calibration"):
        count = series.entry.provenance.experiment["calibration_episodes"]
        yield (
            f"Steps were fitted for each cell on {count:,} episodes of {fitted_on['name']}, "
            f"{fitted_on['split']}."
        )
    if series.column.shift:
        yield "Under a shift the support set stays clean."
    for data in filter(None, [inside, outside]):
        if data["skipped"]:
            yield f"{data['name']}: {len(data['skipped'])} unreadable image(s) were skipped."


def _protocol(comparison: Comparison) -> str:
    entries = [series.entry for series in comparison.series]
    protocols = distinct((e.protocol for e in entries), " and ")
    exempt = distinct(s.title_along("head") for s in comparison.series if s.is_converged_anyway)
    aside = f" ({exempt}: solved to convergence)" if exempt else ""
    return f"{protocols} protocol{aside}"


def _varying_options(comparison: Comparison) -> Iterator[str]:
    """Of a row that is not one choice of options throughout."""
    by_head: dict[str, list[Series]] = defaultdict(list)
    for series in comparison.series:
        by_head[series.title_along("head")].append(series)
    for head, own in by_head.items():
        options = {comparison.where(x): x.entry.head_spec.at(*x.setting).options for x in own}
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
    if any(comparison.standings.values()):
        test = "paired" if comparison.is_paired else "paired where the episodes are the same"
        yield f"† and n.s. mean p ≥ 0.05, {test}, Holm-corrected over the table."
    if not comparison.differences and not comparison.is_paired:
        yield "The rows' episode fingerprints differ, so no paired differences are given."


def _remedies(comparison: Comparison) -> Iterator[str]:
    marked = [series for series in comparison.series if series.collapsed_share]
    if any(series.is_stopped for series in marked):
        yield (
            "The likely cause of a collapse is that large or uncentred features, or too large a "
            "lambda1, kill the evidence early in an unpenalised fit; transform=center-unit or the "
            "converged protocol helps."
        )
    if not all(series.is_stopped for series in marked):
        yield (
            "A head that is not stopped early likely collapses from an offset in the features or "
            "too large a penalty; try transform=center-unit."
        )


def _undefined(comparison: Comparison) -> Iterator[str]:
    for series in comparison.series:
        count = int(np.isnan(series.values).sum()) - series.piece.n_failed
        if count and not (series.interval == "disjoint" and series.column.ood):
            title = comparison.metric(series.asked[0]).title
            yield f"{title} of {comparison.where(series)} in {count:,}"


def notes(comparison: Comparison) -> Iterator[str]:
    interval = intervals(comparison, episode_counts(comparison))
    yield f"Fitted under the {_protocol(comparison)}; ± is {interval}."
    yield from _remedies(comparison)
    yield from _metrics(comparison)
    yield from _tests(comparison)
    yield from _varying_options(comparison)
    yield from (text for series in comparison.series for text in _data(series))
    if undefined := listed(dict.fromkeys(_undefined(comparison)), 12, "; "):
        yield f"Left out where undefined: {undefined} episode(s)."
