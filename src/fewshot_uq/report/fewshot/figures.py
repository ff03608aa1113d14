"""Every figure of a comparison, and its pictured episode."""

from collections.abc import Iterator, Sequence

from fewshot_uq.report.entries import grouped
from fewshot_uq.report.fewshot import means
from fewshot_uq.report.fewshot.caption import has_runs
from fewshot_uq.report.fewshot.comparison import Comparison
from fewshot_uq.report.fewshot.series import AVERAGE, CellEntry
from fewshot_uq.report.figures import curves, dirichlet
from fewshot_uq.report.figures.style import Plot
from fewshot_uq.results.samples import PICTURES_NAME, Picture, Pictures

_OF_MEANS = {
    "shots": means.against_shots,
    "shift": means.against_severity,
    "differences": means.paired_differences,
}
_OF_ONE_ROW = {"densities": dirichlet.score_densities, "simplex": dirichlet.simplex}


def _first_entries(comparison: Comparison) -> dict[str, CellEntry]:
    """Of the first setting, by row; with OOD sets as rows, of the one head."""
    setting = min(series.setting for series in comparison.measures)
    is_by_ood = comparison.options.rows == "ood"
    first = (series for series in comparison.measures if series.setting == setting)
    return {s.title_along("head") if is_by_ood else comparison.row_of(s): s.entry for s in first}


def _of_samples(comparison: Comparison, kinds: Sequence[str]) -> Iterator[Plot]:
    entries = _first_entries(comparison)
    samples = {row: sample for row, entry in entries.items() if (sample := entry.sample())}
    if not samples or comparison.measures[0].title_along("dataset") == AVERAGE:
        return
    names = comparison.options.ood or [name for x in samples.values() for name in x.outside]
    oods = {name: comparison.titled(name) for name in names}
    order = list(dict.fromkeys([*comparison.rows, *samples]))
    for kind in kinds:
        if kind in curves.KINDS:
            yield from curves.score_curves(kind, samples, order, oods)
            continue
        for row, sample in samples.items():
            entry = entries[row]
            stored = entry.backbone if comparison.options.rows == "backbone" else entry.label
            yield from _OF_ONE_ROW[kind](sample, row, stored, oods)


def comparison_plots(comparison: Comparison, kinds: Sequence[str]) -> Iterator[Plot]:
    """Each data set or backbone alone. A sweep gets only its own kind, unless others are named."""
    if comparison.sweep and not comparison.options.figure:
        kinds = [kind for kind in kinds if kind in ("sweep", "shift")]
    options = comparison.options.model_copy(update={"columns": ()})
    for own in grouped(comparison.measures, comparison.side_of):
        title = comparison.side_of(own[0])
        side = comparison.of_only(own, options=options)
        plots = list(means.against_swept_options(side)) if "sweep" in kinds else []
        by_head = side.with_heads_as_rows()  # bare values would say nothing in a legend
        plots += (plot for kind in kinds if kind in _OF_MEANS for plot in _OF_MEANS[kind](by_head))
        if others := [kind for kind in kinds if kind not in (*_OF_MEANS, "sweep", "confusions")]:
            of_run = " Of the first run." if has_runs(side) else ""
            plots += (x._replace(caption=x.caption + of_run) for x in _of_samples(by_head, others))
        prefix = f"{title}: " if title else ""
        for name, caption, figure in plots:
            suffix = f" of {side.sweep.of}" if side.sweep and not name.startswith("sweep") else ""
            yield Plot(prefix + name + suffix, prefix + caption, figure)


def pictured_episode(comparison: Comparison) -> tuple[str, dict[str, list[Picture]]]:
    """Its cell, and its pictures by heading: `iedl`'s, or else the first row's that has any."""
    entries = _first_entries(comparison)
    oods = comparison.options.ood
    for entry in sorted(entries.values(), key=lambda entry: entry.label != "iedl"):
        for folder in entry.experiment.folders:
            if stored := Pictures.read(entry.cell.folder_in(folder) / PICTURES_NAME):
                return str(entry.cell), stored.by_heading | {
                    f"OOD images with the most evidence: {comparison.titled(ood)}": pictures
                    for ood, pictures in stored.by_ood.items()
                    if not oods or ood in oods
                }
    return "", {}
