"""What a table's figures are, and the warnings without which they would be misread."""

from collections.abc import Iterator

from fewshot_uq.data import published
from fewshot_uq.metrics.catalogue import HEADLINE, METRICS
from fewshot_uq.report import captions
from fewshot_uq.report.fewshot.comparison import TRANSDUCTIVE_MARK, Comparison
from fewshot_uq.report.fewshot.series import Series
from fewshot_uq.results.provenance import Provenance
from fewshot_uq.results.statistics import INTERVALS, SIGNIFICANCE
from fewshot_uq.runtime.errors import listed

_LEAKED = ", so the figures are not comparable with those of a backbone trained on base classes"
_EPISODES = {
    "episodes": "episodes",
    "groups": "episodes in groups",
    "disjoint": "disjoint episodes",
}
_PUBLISHED = "‡ Published by Deng et al. (ICML 2023, Table 4)"


def are_published_files(provenance: Provenance) -> bool:
    sets = [provenance.data["id"], *provenance.data["ood"].values()]
    return [data["published_file"] for data in sets] == [published.ID_FILE, published.OOD_FILE]


def episode_counts(comparison: Comparison) -> str:
    is_disjoint = comparison.options.interval == "disjoint"
    counts = sorted(
        {s.estimate.n_episodes if is_disjoint else s.entry.n_episodes for s in comparison.series}
    )
    return f"{counts[0]:,}" + (f" to {counts[-1]:,}" if len(counts) > 1 else "")


def intervals(comparison: Comparison, n_episodes: str) -> str:
    """What the ± is. A difference has the interval over groups if either of its rows has."""
    kinds = {series.interval for series in comparison.series}
    if len(kinds) == 1:
        return INTERVALS[kinds.pop()].format(n=n_episodes)
    grouped = (x.title_along("head") for x in comparison.series if x.interval == "groups")
    return (
        f"{INTERVALS['episodes']}; for {{heads}} and their differences, {INTERVALS['groups']}"
    ).format(n=n_episodes, heads=captions.distinct(grouped))


def is_headline(comparison: Comparison) -> bool:
    """Then the caption says what the short headings of the I-EDL paper stand for."""
    return {series.asked[0] for series in comparison.series} == set(HEADLINE)


def _what(comparison: Comparison) -> str:
    """A single metric is named here, since the columns may not do so."""
    if is_headline(comparison):
        return "Accuracy and AUPR in %"
    (name, score), *others = {series.asked for series in comparison.series}
    metric, by = comparison.metric(name), f" by {score}" * bool(score)
    title = "Accuracy" if name == "accuracy" else metric.title
    if not others:
        return f"{title}{by}{metric.arrow}" + " in %" * metric.in_percent
    has_sizes = any(not METRICS[series.asked[0]].in_percent for series in comparison.series)
    return "Percent" + ", but set sizes in classes" * has_sizes


def summary(comparison: Comparison, marks: tuple[str, str]) -> str:
    oods = {x.title_along("ood") for x in comparison.series if x.column.ood}
    ood = f"OOD: {oods.pop()}. " if len(oods) == 1 else ""
    over = f"{episode_counts(comparison)} {_EPISODES[comparison.options.interval or 'episodes']}"
    ranks = " Best {}, second {}.".format(*marks) * any(comparison.standings.values())
    return f"{ood}{_what(comparison)}, with 95% intervals over {over}.{ranks}"


def leakage(series: Series) -> tuple[bool, str]:
    """Whether the backbone is known to have seen the test classes, and a sentence on that."""
    facts = series.entry.backbone_facts
    backbone, seen = series.title_along("backbone"), facts["saw_test_classes"]
    if "image_size" in facts and not backbone.endswith(" px"):
        backbone += f" at {facts['image_size']} px"
    sentence = f"{backbone}: pretraining saw the test classes: {seen}"
    return seen == "yes", f"{sentence}{_LEAKED * (seen == 'yes')}."


def _backbones(comparison: Comparison) -> Iterator[str]:
    for series in comparison.series:
        (has_seen, sentence), backbone = leakage(series), series.title_along("backbone")
        side = f"On {series.title_along('dataset')}, " * ("dataset" in comparison.options.columns)
        if has_seen:
            yield side + sentence
        if series.entry.backbone_facts["resolution_matched"] == "no":
            yield f"{side}{backbone}: the OOD images were sharper than the others, which is a cue."


def key(comparison: Comparison, has_published: bool) -> Iterator[str]:
    if any(x.is_tied for column in comparison.standings.values() for x in column.values()):
        yield "† Ties with the best."
    if any(series.is_flagged for series in comparison.series):
        yield "! Neither ranked nor tested, since fits collapsed or failed."
    if comparison.shows_differences:
        has_mark = any(x.p_holm >= SIGNIFICANCE for x in comparison.differences.values())
        mark = "; n.s.: not significant" * has_mark
        yield f"Δ: paired difference from {comparison.baseline}{mark}."
    if has_published and all(are_published_files(s.entry.provenance) for s in comparison.series):
        yield f"{_PUBLISHED} from the same feature files."
    elif has_published:
        yield (
            f"{_PUBLISHED} from another backbone, {published.BACKBONE}, with 1.96 s/sqrt(n) over "
            "10,000 episodes; not comparable, since the data here are not their feature files."
        )


def _collapses(comparison: Comparison) -> Iterator[str]:
    marked = [series for series in comparison.series if series.collapsed_share]
    if not marked:
        return
    shares = {comparison.where(series): series.collapsed_share for series in marked}
    counts = listed((f"{where} {share:.0%}" for where, share in shares.items()), 12)
    yield f"Collapsed fits, which have given up on some classes, are in the mean: {counts}."


def _joined_data(comparison: Comparison) -> Iterator[str]:
    """Numbers for classes do not show that two files hold the same images."""
    names = dict.fromkeys(x.title_along("dataset") for x in comparison.series)
    are_numbered = all(map(str.isdecimal, comparison.series[0].entry.data["classes"]))
    if len(names) > 1 and are_numbered and "dataset" not in comparison.options.columns:
        yield (
            f"{listed(names, joiner=' and ')} are taken as one data set, since their sizes agree. "
            "If they are, give them one title with --rename; if not, use --columns dataset."
        )


def _transduction(comparison: Comparison) -> Iterator[str]:
    if any(series.entry.is_transductive for series in comparison.series):
        mark = f"{TRANSDUCTIVE_MARK.strip()} " * (comparison.options.rows == "head")
        apart = ", and is ranked apart" * (len(comparison.leagues) > 1)
        yield f"{mark}Transductive: uses the other queries{apart}."


def _balance(series: Series) -> str:
    balance = series.entry.setting_facts.get("query_balance")
    if isinstance(balance, int | float):
        return f"drawn from a Dirichlet with concentration {balance:g}"
    return "unequal, as in the episode files" if balance else "equal"


def _shares(comparison: Comparison) -> Iterator[str]:
    """Of classes and of OOD images, unless they are the usual ones."""
    balances = [(comparison.row_of(x), _balance(x)) for x in comparison.series]
    if any(text != "equal" for _, text in balances):
        yield f"The queries' class shares are {captions.commonest(balances)}."
    shares = [
        (comparison.row_of(x), f"{x.ood_counts[1] / sum(x.ood_counts):.0%}")
        for x in comparison.series
        if x.column.ood
    ]
    if any(text != "50%" for _, text in shares):
        yield f"The share of OOD images, which sets AUPR's chance, is {captions.commonest(shares)}."


def warnings(comparison: Comparison) -> Iterator[str]:
    yield from _joined_data(comparison)
    yield from _transduction(comparison)
    yield from _shares(comparison)
    yield from captions.describe_steps(
        (s.title_along("head"), s.entry.steps) for s in comparison.series
    )
    yield from _backbones(comparison)
    yield from _collapses(comparison)


def troubles(comparison: Comparison) -> Iterator[str]:
    for series in comparison.series:
        yield from series.entry.provenance.cautions(series.entry.cell, series.column)
    for series in comparison.series:
        if failed := series.piece.n_failed:
            yield f"{comparison.where(series)}: {failed:,} non-finite fit(s) are left out"
        if unconverged := series.piece.count("converged", 0):
            yield f"{comparison.where(series)}: {unconverged:,} fit(s) did not converge"
