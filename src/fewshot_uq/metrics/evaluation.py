"""From predictions to every metric of every episode."""

import torch
from torch import Tensor

from fewshot_uq.metrics import calibration
from fewshot_uq.metrics.catalogue import Column
from fewshot_uq.metrics.ranking import Ranking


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
    scores = torch.stack(list(certainty.values()))
    inside, *outsides = scores.split([len(labels), *ood_sizes.values()], -1)
    answers = probabilities[:, : len(labels)]
    confidence, predicted = answers.max(-1)
    is_correct = predicted == labels
    values = {
        Column("accuracy"): is_correct.to(answers.dtype).mean(-1),
        Column("ece"): calibration.expected_calibration_error(confidence, is_correct),
        Column("brier"): calibration.brier_score(answers, labels),
        Column("nll"): calibration.negative_log_likelihood(answers, labels),
    }

    def add(ood: str, **metrics: Tensor) -> None:
        for metric, by_score in metrics.items():
            values.update(
                zip((Column(metric, name, ood) for name in certainty), by_score, strict=True)
            )

    ranking = Ranking(inside, is_correct)
    add("", conf_aupr=ranking.aupr(), conf_auroc=ranking.auroc(), aurc=ranking.aurc())
    for ood, outside in zip(ood_sizes, outsides, strict=True):
        both = torch.cat([inside, outside], -1)
        ranking = Ranking(both, torch.arange(both.shape[-1], device=both.device) < len(labels))
        add(
            ood,
            ood_aupr=ranking.aupr(),
            ood_aupr_out=ranking.aupr_of_negatives(),
            ood_auroc=ranking.auroc(),
            ood_fpr95=ranking.fpr_at_95_tpr(),
        )
    is_finite = probabilities.sum((1, 2)).isfinite() & scores.isfinite().all(2).all(0)
    return list(values), torch.stack(list(values.values()), 1).where(is_finite[:, None], torch.nan)
