"""What a table's figures are, and the warnings without which they would be misread."""

from collections.abc import Iterator

from fewshot_uq.data import published
from fewshot_uq.metrics.catalogue import HEADLINE, METRICS
from fewshot_uq.report.fewshot.averages import OVER
from fewshot_uq.report.fewshot.comparison import TRANSDUCTIVE_MARK, Comparison
from fewshot_uq.report.fewshot.series import AVERAGE, Series
from fewshot_uq.report.names import distinct
from fewshot_uq.report.table import commonest, describe_steps
from fewshot_uq.results.statistics import INTERVALS, SIGNIFICANCE
from fewshot_uq.runtime.errors import InputError, listed

_LEAKED = ", so the figures are not comparable with those of a backbone trained on base classes"
_EPISODES = {
    "episodes": "episodes",
    "groups": "episodes in groups",
    "disjoint": "disjoint episodes",
    "draws": "draws of the support set",
}


def episode_counts(comparison: Comparison) -> str:
    is_disjoint = comparison.options.interval == "disjoint"
    drawn = [x for x in comparison.parts if not x.entry.is_undrawn] or comparison.parts
    counts = [(x.estimate if is_disjoint else x.entry).n_episodes for x in drawn]
    return distinct([f"{min(counts):,}", f"{max(counts):,}"], " to ")


def has_runs(comparison: Comparison) -> bool:
    return any(series.n_runs > 1 for series in comparison.measures)


def has_intervals(comparison: Comparison) -> bool:
    return has_runs(comparison) or not all(entry.is_undrawn for entry in comparison.entries)


def intervals(comparison: Comparison, n_episodes: str) -> str:
    """What the ± is. A difference has the interval over groups if either of its rows has."""
    kinds = {entry.interval for entry in comparison.entries}
    kind = next(x for x in INTERVALS if x in kinds)
    text = INTERVALS[kind].format(n=n_episodes)
    if kind != "draws" and "draws" in kinds:
        text += f"; with a fixed test set, {INTERVALS['draws'].format(n='its')}"
    grouped = (x.title_of("head") for x in comparison.entries if x.estimated_as == "groups")
    if kind != "groups" and (heads := distinct(grouped)):
        text += f"; for {heads} and their differences, {INTERVALS['groups'].format(n=n_episodes)}"
        if kind == "disjoint":
            text += ", and none if they fill only one group"
    if not has_runs(comparison):
        return text
    return (
        "a 95% Student-t interval over the runs' means, which covers new runs, widened where "
        f"runs share their episodes by what those add ({text})"
    )


def is_headline(comparison: Comparison) -> bool:
    """Then the caption says what the short headings of the I-EDL paper stand for."""
    return {series.asked.metric for series in comparison.measures} == set(HEADLINE)


def _what(comparison: Comparison) -> str:
    """A single metric is named here, since the columns may not do so."""
    if is_headline(comparison):
        return "Accuracy and AUPR in %"
    (name, score), *others = {series.asked for series in comparison.measures}
    metric = comparison.metric(name)
    title = "Accuracy" if name == "accuracy" else metric.title
    if not others:
        by = f" by {score}" if score else ""
        return f"{title}{by}{metric.arrow}{' in %' if metric.in_percent else ''}"
    has_sizes = any(not METRICS[series.asked.metric].in_percent for series in comparison.measures)
    return "Percent, but set sizes in classes" if has_sizes else "Percent"


def summary(comparison: Comparison, marks: tuple[str, str]) -> str:
    oods = {x.title_along("ood") for x in comparison.measures} - {"", AVERAGE}
    ood = f"OOD: {oods.pop()}. " if len(oods) == 1 else ""
    is_fixed = all(entry.test for entry in comparison.entries)
    unit = _EPISODES["draws" if is_fixed else comparison.options.interval or "episodes"]
    over = f"{episode_counts(comparison)} {unit}"
    kind = "95% Student-t" if is_fixed or has_runs(comparison) else "95%"
    if has_runs(comparison):
        counts = [series.n_runs for series in comparison.measures]
        over = f"{distinct([min(counts), max(counts)], ' to ')} runs of {over}"
    ranks = " Best {}, second {}.".format(*marks) if comparison.standings else ""
    spread = f", with {kind} intervals over {over}" if has_intervals(comparison) else ""
    classes = "All classes, on a fixed test set. " if is_fixed else ""
    return f"{classes}{ood}{_what(comparison)}{spread}.{ranks}"


def leakage(series: Series) -> tuple[bool, str]:
    """Whether the backbone is known to have seen the test classes, and a sentence on that."""
    facts = series.entry.backbone_record
    backbone = series.title_along("backbone")
    seen = facts.saw_test_classes
    if facts.image_size and not backbone.endswith(" px"):
        backbone += f" at {facts.image_size} px"
    sentence = f"{backbone}: pretraining saw the test classes: {seen}"
    return (True, f"{sentence}{_LEAKED}.") if seen == "yes" else (False, f"{sentence}.")


def _backbones(comparison: Comparison) -> Iterator[str]:
    for series in comparison.parts:
        has_seen, sentence = leakage(series)
        backbone = series.title_along("backbone")
        dataset = series.title_along("dataset")
        side = f"On {dataset}, " if "dataset" in comparison.options.columns else ""
        if has_seen:
            yield side + sentence
        record = series.entry.backbone_record
        if record.resolution_matched == "no":
            yield f"{side}{backbone}: the OOD images were sharper than the others, which is a cue."
        if record.extraction_precision not in (None, "float32"):
            yield f"{side}{backbone}: features were extracted in {record.extraction_precision}."


def key(comparison: Comparison) -> Iterator[str]:
    if any(x.is_tied for x in comparison.standings.values()):
        yield "† Ties with the best."
    if any(entry.is_flagged for entry in comparison.entries):
        yield "! Neither ranked nor tested, since fits collapsed or failed."
    if comparison.shows_differences:
        has_mark = any(x.p_holm >= SIGNIFICANCE for x in comparison.differences.values())
        mark = "; n.s.: not significant" if has_mark else ""
        yield f"Δ: paired difference from {comparison.baseline}{mark}."
    if any(entry.is_undrawn for entry in comparison.entries):
        yield "Zero-shot has one result, and no spread over draws."
    averaged = (x for x in OVER if any(s.title_along(x) == AVERAGE for s in comparison.measures))
    if sets := distinct((OVER[x] for x in averaged if x in comparison.options.mean_over), " and "):
        yield f"{AVERAGE}: over the {sets} shown, which count alike."
    yield from comparison.describe_quoted()
    if not (papers := distinct(x.row.source for x in comparison.quotes if x.row.is_built_in)):
        return
    source = f"‡ Published by {papers}"
    if all(entry.has_published_files for entry in comparison.entries):
        yield f"{source} from the same feature files."
    else:
        yield (
            f"{source} from another backbone, {published.BACKBONE}, with 1.96 s/sqrt(n) over "
            "10,000 episodes; not comparable, since the data here are not their feature files."
        )


def _collapses(comparison: Comparison) -> Iterator[str]:
    shares = {comparison.where(x): x.entry.collapsed_share for x in comparison.parts}
    if counts := listed((f"{where} {share:.0%}" for where, share in shares.items() if share), 12):
        yield f"Collapsed fits, which have given up on some classes, are in the mean: {counts}."


def _refuse_unproven_join(comparison: Comparison) -> None:
    """Numbers for classes do not show that two files hold the same images."""
    names = dict.fromkeys(x.title_along("dataset") for x in comparison.parts)
    are_numbered = all(map(str.isdecimal, comparison.entries[0].data.classes))
    if len(names) > 1 and are_numbered and "dataset" not in comparison.options.columns:
        raise InputError(
            f"{listed(names, joiner=' and ')} have the same sizes, but may be other data. If they "
            "are one data set, give them one title with --rename; if not, use --columns dataset."
        )


def _transduction(comparison: Comparison) -> Iterator[str]:
    if any(entry.is_transductive for entry in comparison.entries):
        mark = f"{TRANSDUCTIVE_MARK.strip()} " if comparison.options.rows == "head" else ""
        apart = ", and is ranked apart" if len(comparison.rows_by_kind) > 1 else ""
        yield f"{mark}Transductive: uses the other queries{apart}."


def _further_data(comparison: Comparison) -> Iterator[str]:
    """Which heads had more than the support set."""
    kinds = {"base": "base classes", "calibration": "calibration classes", "outliers": "outliers"}
    kinds["wording"] = "the classes' names"
    for key, what in kinds.items():
        given = (x for x in comparison.parts if getattr(x.entry.head_record, key))
        if heads := distinct(series.title_along("head") for series in given):
            yield f"Given {what}: {heads}."


def _balance(series: Series) -> str:
    balance = series.entry.setting_record.query_balance
    if isinstance(balance, int | float):
        return f"drawn from a Dirichlet with concentration {balance:g}"
    return "unequal, as in the episode files" if balance else "equal"


def _shares(comparison: Comparison) -> Iterator[str]:
    """Of classes and of OOD images, unless they are the usual ones."""
    balances = [(comparison.row_of(x), _balance(x)) for x in comparison.parts]
    if any(text != "equal" for _, text in balances):
        yield f"The queries' class shares are {commonest(balances)}."
    counts = {x: x.entry.ood_counts(x.column.ood) for x in comparison.parts if x.column.ood}
    shares = []
    for series, (inside, outside) in counts.items():
        sets = f"{series.title_along('dataset')} against {series.title_along('ood')}"
        whose = sets if series.entry.test else comparison.row_of(series)  # those are used whole
        shares.append((whose, f"{outside / (inside + outside):.0%}"))
    if any(text != "50%" for _, text in shares):
        yield f"The share of OOD images, which sets AUPR's chance, is {commonest(shares)}."


def _runs(comparison: Comparison) -> Iterator[str]:
    """If the figures have different numbers of them."""
    counts = [(comparison.where(x), str(x.n_runs)) for x in comparison.measures]
    if len({count for _, count in counts}) > 1:
        yield f"Runs: {commonest(counts)}."
        if any(count == "1" for _, count in counts):
            yield "A single run's ± covers its episodes alone."


def warnings(comparison: Comparison) -> Iterator[str]:
    _refuse_unproven_join(comparison)
    yield from _runs(comparison)
    yield from _transduction(comparison)
    yield from _further_data(comparison)
    yield from _shares(comparison)
    yield from describe_steps([(s.title_along("head"), s.entry.steps) for s in comparison.parts])
    yield from _backbones(comparison)
    yield from _collapses(comparison)


def troubles(comparison: Comparison) -> Iterator[str]:
    for series in comparison.parts:
        yield from series.entry.provenance.cautions(series.entry.cell, series.column)
    for series in comparison.parts:
        if failed := series.entry.piece.n_failed:
            yield f"{comparison.where(series)}: {failed:,} non-finite fit(s) are left out"
        if unconverged := series.entry.piece.count("converged", 0):
            yield f"{comparison.where(series)}: {unconverged:,} fit(s) did not converge"
