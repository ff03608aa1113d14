"""Figures of one head's Dirichlet distributions."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.tri import Triangulation

from fewshot_uq.report.figures.style import DASHES, Figure, Plot, add_legend, look, new_figure
from fewshot_uq.report.names import setting_of, setting_title
from fewshot_uq.results.samples import Sample

MEASURES = {
    "alpha0": ("log10 alpha0", True),
    "differential_entropy": ("Differential entropy", False),
    "mutual_information": ("log10 mutual information", True),
}
_CORNERS = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])


def _title(sample: Sample, row: str) -> str:
    return f"{row}, {setting_title(*setting_of(sample.provenance, sample.cell))}"


def density_figure(title: str, scores: dict[str, np.ndarray], parts: dict[str, slice]) -> Figure:
    """Scores are (episodes, images), and `parts` says which images belong to which set."""
    figure = new_figure(0.3 + 0.95 * len(scores))
    figure.suptitle(title, fontsize=8)
    for axes, (name, score) in zip(
        figure.subplots(len(scores), squeeze=False).flat, scores.items(), strict=True
    ):
        label, is_logarithmic = MEASURES[name]
        values = np.log10(score.clip(1e-30), dtype=float) if is_logarithmic else score.astype(float)
        edges = np.histogram_bin_edges(values, 50, tuple(np.quantile(values, [0.002, 0.998])))
        shapes = []
        for index, part in enumerate(parts.values()):
            own = values[:, part]
            density = np.histogram(own, edges)[0] / own.size / np.diff(edges)
            colour = look(index)["color"]
            dashes = DASHES[index % len(DASHES)]
            axes.stairs(density, edges, fill=True, color=colour, alpha=0.15)
            shapes.append(axes.stairs(density, edges, color=colour, linestyle=dashes))
        axes.set(xlabel=label, ylabel="Density")
        if np.histogram(values, edges)[0].max() > values.size / 4:  # a spike would hide the rest
            axes.set(yscale="log", ylabel="Log density")
        axes.locator_params(axis="x", nbins=5)  # long numbers would run into each other
        axes.tick_params(axis="y", which="both", left=False, labelleft=False)
    add_legend(figure, shapes, list(parts))
    return figure


def score_densities(sample: Sample, row: str, name: str, oods: dict[str, str]) -> Iterator[Plot]:
    """`row` is the title of the stored `name`, and `oods` has the titles of OOD sets."""
    if scores := {x: score for x in MEASURES if (score := sample.score(x)) is not None}:
        outside = {oods[ood]: sample.outside[ood] for ood in oods if ood in sample.outside}
        title = _title(sample, row)
        parts = {"in-distribution": sample.inside}
        if sample.is_transductive and outside:
            parts = {
                f"queries with {oods[x]}": sample.beside(x) for x in oods if x in sample.outside
            }
        figure = density_figure(title, scores, parts | outside)
        about = f"{title}: scores over the first {len(sample.probabilities)} episodes."
        yield Plot(f"densities {name}", about, figure)


def draw_simplex(axes: Axes, alpha: np.ndarray, steps: int = 90) -> None:
    """The density of Dir(alpha), shape (3,), on a fourth-root scale so that its tails show."""
    counts = np.array(
        [(i, j, steps - i - j) for i in range(steps + 1) for j in range(steps + 1 - i)]
    )
    log_density = np.log((counts + 1 / 3) / (steps + 1)) @ (alpha - 1)
    mesh = Triangulation(*(counts / steps @ _CORNERS).T)
    density = np.exp((log_density - log_density.max()) / 4)
    axes.tricontourf(mesh, density, np.linspace(0, 1 + 1e-9, 21), cmap="cividis")
    x, y = alpha / alpha.sum() @ _CORNERS
    axes.plot(x, y, "wo", markeredgecolor="black", markeredgewidth=0.5, clip_on=False)
    axes.set(aspect="equal", xticks=[], yticks=[], frame_on=False)


def simplex_figure(title: str, alphas: dict[str, np.ndarray]) -> Figure:
    figure = new_figure(1.55)
    figure.suptitle(title, fontsize=8)
    for axes, (name, alpha) in zip(figure.subplots(1, len(alphas)), alphas.items(), strict=True):
        draw_simplex(axes, alpha)
        axes.set_title(name)
        axes.set_xlabel(
            ", ".join(f"{x:.0f}" if 100 <= x < 1e4 else f"{x:.3g}" for x in alpha), fontsize=7
        )
    return figure


def simplex(sample: Sample, row: str, name: str, oods: dict[str, str]) -> Iterator[Plot]:
    """The shares of three classes among themselves are Dirichlet too, with the same alphas."""
    total = sample.score("alpha0")
    ood = next((x for x in oods if x in sample.outside), None)
    has_steps = sample.provenance.experiment.steps  # then the probabilities are not alpha's
    if total is None or has_steps or sample.cell.n_way < 3:
        return
    alpha = (sample.probabilities[0] * total[0, :, None])[:, :3].astype(float)
    if not len(own := alpha[sample.inside][sample.labels[0] < 3]):
        return
    shown = {"Confident": own[own.max(1).argmax()], "Ambiguous": own[np.sort(own)[:, 1].argmax()]}
    about = (
        f"{_title(sample, row)}: the Dirichlet's density (fourth root), mean and alpha over the "
        "first episode's first three classes (left, right, top), for the query with the largest "
        "alpha and the one with the largest second alpha"
    )
    if ood:
        foreign = alpha[sample.outside[ood]]
        shown["OOD"] = foreign[np.argsort(total[0, sample.outside[ood]])[len(foreign) // 2]]
        about += f", and for the {oods[ood]} image of median alpha0"
    yield Plot(f"simplex {name}", f"{about}.", simplex_figure(_title(sample, row), shown))
