"""Curves from per-image scores. Each episode has a score scale of its own, as in the tables,
so a curve is the mean of the episodes' curves.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from sklearn.metrics import precision_recall_curve, roc_curve

from fewshot_uq.metrics.catalogue import ECE_BINS
from fewshot_uq.report.figures.style import Plot, add_legend, look, new_figure
from fewshot_uq.report.names import setting_of, setting_title
from fewshot_uq.results.samples import Sample

GRID = np.linspace(0, 1, 201)
ROC_LABELS = {"xlabel": "False-positive rate, %", "ylabel": "True-positive rate, %"}
_FEWEST_IN_BIN = 10

Curve = tuple[np.ndarray, np.ndarray]


def _rankings(sample: Sample, ood: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for scores in sample.certainty("ood_aupr"):
        both = np.concatenate([scores[sample.beside(ood)], scores[sample.outside[ood]]])
        yield np.arange(len(both)) < sample.inside.stop, both


def precision_recall(sample: Sample, ood: str) -> Curve:
    curves = []
    for is_inside, scores in _rankings(sample, ood):
        precision, recall, _ = precision_recall_curve(is_inside, scores)
        curves.append(precision[::-1][np.searchsorted(recall[::-1], GRID[1:] - 1e-12)])
    return GRID[1:], np.mean(curves, 0)


def mean_roc(rankings: Iterable[tuple[np.ndarray, np.ndarray]]) -> Curve:
    """Each ranking is (is_positive, scores)."""
    curves = [np.interp(GRID, *roc_curve(*ranking)[:2]) for ranking in rankings]
    return np.r_[0, GRID], np.r_[0, np.mean(curves, 0)]


def receiver_operating(sample: Sample, ood: str) -> Curve:
    return mean_roc(_rankings(sample, ood))


def risk_coverage(sample: Sample) -> Curve:
    covered = np.arange(1, sample.inside.stop + 1)
    curves = []
    for scores, is_correct in zip(
        sample.certainty("aurc")[:, sample.inside], sample.is_correct, strict=True
    ):
        _, tie, sizes = np.unique(-scores, return_inverse=True, return_counts=True)
        errors = np.repeat(np.bincount(tie, ~is_correct) / sizes, sizes)  # shared within a tie
        curves.append(errors.cumsum() / covered)
    return covered / len(covered), np.mean(curves, 0)


def reliability(sample: Sample) -> Curve:
    confidence = sample.probabilities[:, sample.inside].max(-1).ravel()
    is_correct = sample.is_correct.ravel()
    bins = np.ceil(confidence * ECE_BINS).astype(int).clip(1, ECE_BINS)
    full = [bins == b for b in np.unique(bins) if (bins == b).sum() >= _FEWEST_IN_BIN]
    x, y = (np.array([values[b].mean() for b in full]) for values in (confidence, is_correct))
    return x, y


def curves_plot(
    name: str, about: str, curves: dict[str, Curve], order: list[str], **labels: str
) -> Plot:
    figure = new_figure(2.5)
    axes = figure.subplots()
    if name.startswith(("roc", "reliability")):
        axes.plot([0, 100], [0, 100], color="0.6", linewidth=0.6)
    lines = []
    for row, (x, y) in curves.items():
        marked = 1 if len(x) <= ECE_BINS else (0.02 * (order.index(row) % 9), 0.2)
        lines += axes.plot(100 * x, 100 * y, markevery=marked, **look(order.index(row)))
    axes.set(xlim=(-2, 102), **labels)
    add_legend(figure, lines, list(curves))
    return Plot(name, about, figure)


_OF_OOD = {  # by kind of figure: its curve, its words in a caption, and its axes
    "precision-recall": (
        precision_recall,
        "Precision and recall",
        {"xlabel": "Recall, %", "ylabel": "Precision, %"},
    ),
    "roc": (receiver_operating, "ROC", ROC_LABELS),
}
_OF_QUERIES = {
    "reliability": (
        reliability,
        f"Reliability, pooled, in bins of {_FEWEST_IN_BIN} queries or more",
        {"xlabel": "Top probability, %", "ylabel": "Accuracy, %"},
    ),
    "risk-coverage": (
        risk_coverage,
        "Error rate among the queries that each head is surest of",
        {"xlabel": "Coverage, %", "ylabel": "Risk, %"},
    ),
}
KINDS = (*_OF_OOD, *_OF_QUERIES)


def score_curves(
    kind: str, samples: dict[str, Sample], order: list[str], oods: dict[str, str]
) -> Iterator[Plot]:
    """`samples` are of one setting, by row; a row's place in `order` fixes its look."""
    first = next(iter(samples.values()))
    title = setting_title(*setting_of(first.provenance, first.cell))
    basis = f"{title}, first {len(first.probabilities)} episodes"
    if kind in _OF_QUERIES:
        curve, about, labels = _OF_QUERIES[kind]
        curves = {row: curve(sample) for row, sample in samples.items()}
        yield curves_plot(kind, f"{about}; {basis}.", curves, order, title=title, **labels)
        return
    against, words, labels = _OF_OOD[kind]
    for ood, shown in oods.items():
        about = (
            f"{words} against {shown} by each head's OOD score, in-distribution positive; {basis}."
        )
        if curves := {row: against(x, ood) for row, x in samples.items() if ood in x.outside}:
            yield curves_plot(
                f"{kind} {ood}", about, curves, order, title=f"{title}, {shown}", **labels
            )
