"""From predictions to every metric of every episode."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fewshot_uq import compiled
from fewshot_uq.dirichlet.special import widest_float
from fewshot_uq.metrics.catalogue import METRICS, Column
from fewshot_uq.metrics.marks import Marks
from fewshot_uq.metrics.merged import merged_metrics
from fewshot_uq.metrics.ranking import Ranking

Measure = Callable[[Any], Tensor]
"""From a metric's function to its values, (scores, E)."""


def _measure(merged: dict[Any, Tensor], ranking: Callable[[], Ranking]) -> Measure:
    """The ranking is sorted only for a metric that the CPU's kernel has not given."""
    ranking = functools.cache(ranking)
    return lambda function: merged[function] if function in merged else function(ranking())


def _correct_against_wrong(scores: Tensor, is_correct: Tensor) -> Measure:
    classes = (scores.where(mask, torch.nan) for mask in (is_correct, ~is_correct))
    merged = merged_metrics(*classes) if compiled.serves(scores) else {}
    return _measure(merged, lambda: Ranking(scores, is_correct))


def _inside_against_outside(inside: Tensor, outside: Tensor) -> Measure:
    def ranking() -> Ranking:
        both = torch.cat([inside, outside], -1)
        return Ranking(both, torch.arange(both.shape[-1], device=both.device) < inside.shape[-1])

    return _measure(merged_metrics(inside, outside) if compiled.serves(inside) else {}, ranking)


def against_shifted(
    clean: dict[str, Tensor], shifted: dict[str, Tensor]
) -> tuple[list[Column], Tensor]:
    """`shift_auroc` (E, scores), from the certainty (E, any) of clean and of shifted images."""
    stacks = (torch.stack(list(x.values())).detach() for x in (clean, shifted))
    measure = _inside_against_outside(*(x.to(widest_float(x.device)) for x in stacks))
    return [Column("shift_auroc", score) for score in clean], measure(Ranking.auroc).T


def evaluate(
    probabilities: Tensor,
    certainty: dict[str, Tensor],
    labels: Tensor,
    ood_sizes: dict[str, int],
) -> tuple[list[Column], Tensor]:
    """The columns and their values (E, columns), as fractions.

    `probabilities` is (E, images, N) and each score (E, images). The images are the queries,
    with `labels` ([E,] Q), then each OOD set in turn. An episode with a non-finite prediction is
    all NaN.
    """
    marks = Marks.of(probabilities[:, : labels.shape[-1]], labels)
    return evaluate_marks(marks, certainty, ood_sizes, probabilities.sum((1, 2)))


def evaluate_marks(
    marks: Marks, certainty: dict[str, Tensor], ood_sizes: dict[str, int], total: Tensor
) -> tuple[list[Column], Tensor]:
    """As `evaluate`. `total` (E,) sums all images' probabilities, to show if they are finite."""
    scores = torch.stack([score.detach().to(marks.confidence) for score in certainty.values()])
    inside, *outsides = scores.split([marks.labels.shape[1], *ood_sizes.values()], -1)
    columns = [Column(name) for name in marks.means if METRICS[name].function]
    values = [marks.means[column.metric][None] for column in columns]
    measures = {"": _correct_against_wrong(inside, marks.answers == marks.labels)}
    for ood, outside in zip(ood_sizes, outsides, strict=True):
        measures[ood] = _inside_against_outside(inside, outside)
    for ood, measure in measures.items():
        for name, metric in METRICS.items():
            if metric.function and metric.positive and metric.is_ood == bool(ood):
                columns += [Column(name, score, ood) for score in certainty]
                values.append(measure(metric.function))
    # Times zero, a finite number is 0 and anything else NaN.
    is_finite = (total * 0 + (scores * 0).sum((0, 2))) == 0
    return columns, torch.cat(values).where(is_finite, torch.nan).T
