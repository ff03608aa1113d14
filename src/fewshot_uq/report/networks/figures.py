"""Figures of whole networks. Those of per-image scores show each method's first seed."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from fewshot_uq.report.figures import style
from fewshot_uq.report.figures.curves import ROC_LABELS, Curve, curves_plot, mean_roc
from fewshot_uq.report.figures.dirichlet import MEASURES, density_figure, simplex_figure
from fewshot_uq.report.figures.learning import learning_curves
from fewshot_uq.report.figures.severity import severity_plots
from fewshot_uq.report.figures.style import COLOURS, Figure, Plot
from fewshot_uq.report.networks.rows import NetworkEntry
from fewshot_uq.report.networks.table import NetworkTable
from fewshot_uq.results.samples import ranking_score, stored_score

_MAPPED = {
    "entropy": "Entropy",
    "mutual_information": "Mutual information",
    "differential_entropy": "Differential entropy",
}
_EXAMPLES = ("A: in a class", "B: between", "C: far away")

Arrays = dict[str, np.ndarray]


def _parts(arrays: Arrays) -> dict[str, slice]:
    """Where each OOD set stands in the per-image arrays."""
    edges = np.cumsum([len(arrays["labels"]), *arrays["ood_sizes"]])
    return {str(name): slice(*edges[i : i + 2]) for i, name in enumerate(arrays["ood_names"])}


def _roc(arrays: Arrays, score: str, ood: str) -> Curve:
    count = len(arrays["labels"])
    certainty = ranking_score(arrays, score)
    both = np.concatenate([certainty[:count], certainty[_parts(arrays)[ood]]])
    return mean_roc([(np.arange(len(both)) < count, both)])


def _roc_plots(table: NetworkTable, stored: dict[NetworkEntry, Arrays], ood: str) -> Iterator[Plot]:
    """By the scores that the table shows: all in one plot if they are few, else one for each."""
    by_score = {
        asked: {
            f"{entry.title}: {score}": _roc(arrays, score, ood)
            for entry, arrays in stored.items()
            if stored_score(arrays, score := asked or entry.ood_score) is not None
        }
        for asked in dict.fromkeys(place.asked.score for place in table.columns if place.ood == ood)
    }
    if 0 < sum(map(len, by_score.values())) <= len(COLOURS):
        by_score = {"": {name: c for curves in by_score.values() for name, c in curves.items()}}
    titled = table.titled
    about = f"ROC against {titled(ood)}, in-distribution positive, for each method's first seed."
    labels = ROC_LABELS | {"title": f"{titled(table.entries[0].plan.data)}; {titled(ood)}"}
    for score, curves in by_score.items():
        order = [f"{entry.title}: {score}" for entry in stored] if score else list(curves)
        yield curves_plot(f"roc {ood} {score}", about, curves, order, **labels)


def _densities(title: str, arrays: Arrays, oods: dict[str, str]) -> Figure | None:
    scores = {name: x[None] for name in MEASURES if (x := stored_score(arrays, name)) is not None}
    parts = {shown: _parts(arrays)[ood] for ood, shown in oods.items()}
    inside = {"in-distribution": slice(len(arrays["labels"]))}
    return density_figure(title, scores, inside | parts) if scores else None


def _maps(title: str, arrays: Arrays) -> Figure:
    names = [name for name in _MAPPED if f"grid.uncertainty.{name}" in arrays]
    figure = style.new_figure(2.25, columns=(1 + len(names)) / 2)
    figure.suptitle(title, fontsize=8)
    first, *others = figure.subplots(1, 1 + len(names), sharex=True, sharey=True)
    grid = arrays["grid.inputs"]
    points = arrays["points.inputs"]
    labels = arrays["labels"]
    side = round(len(grid) ** 0.5)
    low, high = grid.min(), grid.max()
    for label in np.unique(labels):
        shown = points[labels == label][:300].T
        first.scatter(*shown, s=1.5, color=COLOURS[label], linewidths=0)
    halo = [withStroke(linewidth=2, foreground="white")]
    for name, place in zip(_EXAMPLES, arrays["examples.inputs"], strict=True):
        first.annotate(name[0], place, ha="center", va="center", weight="bold", path_effects=halo)
    first.set(title="Test points", aspect="equal")
    for axes, name in zip(others, names, strict=True):
        values = arrays[f"grid.uncertainty.{name}"].reshape(side, side)
        floor = np.quantile(values, 0.02)  # differential entropy has no lower bound
        image = axes.imshow(
            values, "cividis", vmin=floor, origin="lower", extent=(low, high, low, high)
        )
        axes.set_title(_MAPPED[name])
        figure.colorbar(image, location="bottom", shrink=0.9, ticks=MaxNLocator(4))
    return figure


def _of_one_method(
    entry: NetworkEntry, arrays: Arrays, oods: list[str], kinds: Sequence[str]
) -> Iterator[Plot]:
    title = f"{entry.title} on {entry.titled(entry.plan.data)}"
    whose = f"{entry.title}, seed {min(entry.trained)}"
    titles = {ood: entry.titled(ood) for ood in oods}
    if "densities" in kinds and (figure := _densities(title, arrays, titles)):
        yield Plot(f"densities {entry.label}", f"Scores of {whose}, over the test data.", figure)
    if "maps" in kinds and "grid.inputs" in arrays:
        about = f"Uncertainty of {whose}, over the plane, in nats."
        yield Plot(f"maps {entry.label}", about, _maps(title, arrays))
    if "simplex" in kinds and "examples.alpha" in arrays:
        alphas = dict(zip(_EXAMPLES, arrays["examples.alpha"][:, [1, 2, 0]], strict=True))
        about = (
            f"The Dirichlet of {whose}, at three points of the map: its density (fourth root), "
            "mean and alpha. Left, right and top are the classes there."
        )
        yield Plot(f"simplex {entry.label}", about, simplex_figure(title, alphas))


def network_plots(table: NetworkTable, kinds: Sequence[str]) -> Iterator[Plot]:
    entries = table.entries
    first = table.entries[0]
    if "shift" in kinds:
        labels = {place: f"{table.header(place)}, %" for place in table.columns}
        rows = [entry.title for entry in entries]
        for plot in severity_plots(table, labels, rows, table.titled(first.plan.data)):
            yield plot._replace(caption=f"{plot.caption} Bars: the standard deviation over seeds.")
    if "learning" in kinds:
        histories = {x.title: [each.result.history for each in x.trained.values()] for x in entries}
        about = "One line for each seed, marked at the epoch that is tested."
        figure = learning_curves(table.title, histories, first.plan.limits.stop_on)
        yield Plot("learning", about, figure)
    scores = {entry: entry.first.arrays() for entry in entries}
    if "roc" in kinds:
        for ood in table.options.ood:
            yield from _roc_plots(table, scores, ood)
    for entry, arrays in scores.items():
        yield from _of_one_method(entry, arrays, table.options.ood, kinds)
