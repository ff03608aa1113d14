"""From predictions to every metric of every episode."""

from typing import NamedTuple

import torch
from torch import Tensor

from fewshot_uq import compiled
from fewshot_uq.dirichlet.special import widest_float
from fewshot_uq.metrics import calibration
from fewshot_uq.metrics.catalogue import Column
from fewshot_uq.metrics.merged import merged_metrics
from fewshot_uq.metrics.ranking import Ranking


class _Areas(NamedTuple):
    aupr: Tensor
    aupr_of_negatives: Tensor
    auroc: Tensor
    fpr_at_95_tpr: Tensor
    aurc: Tensor


def _by_ranking(scores: Tensor, is_positive: Tensor) -> _Areas:
    ranking = Ranking(scores, is_positive)
    return _Areas(*(getattr(ranking, name)() for name in _Areas._fields))


def _by_merging(positives: Tensor, negatives: Tensor) -> _Areas:
    return _Areas(*torch.from_numpy(merged_metrics(positives.numpy(), negatives.numpy())))


def _correct_against_wrong(scores: Tensor, is_correct: Tensor) -> _Areas:
    if compiled.serves(scores):
        return _by_merging(
            scores.where(is_correct, torch.nan), scores.where(~is_correct, torch.nan)
        )
    return _by_ranking(scores, is_correct)


def _inside_against_outside(inside: Tensor, outside: Tensor) -> _Areas:
    if compiled.serves(inside):
        return _by_merging(inside, outside)
    both = torch.cat([inside, outside], -1)
    return _by_ranking(both, torch.arange(both.shape[-1], device=both.device) < inside.shape[-1])


def evaluate(
    probabilities: Tensor,
    certainty: dict[str, Tensor],
    labels: Tensor,
    ood_sizes: dict[str, int],
) -> tuple[list[Column], Tensor]:
    """The columns and their values (E, columns), as fractions.

    `probabilities` is (E, images, N) and each score (E, images). The images are the queries,
    with `labels`, then each OOD set in turn. An episode with a non-finite prediction is all NaN.
    """
    wide = widest_float(probabilities.device)
    scores = torch.stack([score.detach().to(wide) for score in certainty.values()])
    inside, *outsides = scores.split([len(labels), *ood_sizes.values()], -1)
    answers = probabilities[:, : len(labels)].detach().to(wide)
    confidence, predicted = answers.max(-1)
    is_correct = predicted == labels
    columns = [Column("accuracy"), Column("ece"), Column("brier"), Column("nll")]
    values = [
        is_correct.to(answers.dtype).mean(-1)[None],
        calibration.expected_calibration_error(confidence, is_correct)[None],
        calibration.brier_score(answers, labels)[None],
        calibration.negative_log_likelihood(answers, labels)[None],
    ]

    def add(ood: str, **by_score: Tensor) -> None:
        columns.extend(Column(metric, name, ood) for metric in by_score for name in certainty)
        values.extend(by_score.values())

    areas = _correct_against_wrong(inside, is_correct)
    add("", conf_aupr=areas.aupr, conf_auroc=areas.auroc, aurc=areas.aurc)
    for ood, outside in zip(ood_sizes, outsides, strict=True):
        areas = _inside_against_outside(inside, outside)
        add(
            ood,
            ood_aupr=areas.aupr,
            ood_aupr_out=areas.aupr_of_negatives,
            ood_auroc=areas.auroc,
            ood_fpr95=areas.fpr_at_95_tpr,
        )
    # Times zero, a finite number is 0 and anything else NaN.
    is_finite = (probabilities.sum((1, 2)) * 0 + (scores * 0).sum((0, 2))) == 0
    return columns, torch.cat(values).where(is_finite, torch.nan).T
