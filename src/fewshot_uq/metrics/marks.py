"""All that the metrics need of the queries' probabilities, so that those need not be kept."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from fewshot_uq.dirichlet.special import widest_float
from fewshot_uq.metrics import calibration
from fewshot_uq.metrics.catalogue import METRICS


class Marks(NamedTuple):
    labels: Tensor  # (E, Q)
    answers: Tensor  # (E, Q)
    confidence: Tensor  # (E, Q): the answer's probability
    highest: Tensor  # (E, N): each class's highest probability
    gaps: Tensor  # (E, bins): see `confidence_gaps`
    means: dict[str, Tensor]  # (E,), by metric

    @classmethod
    def of(cls, probabilities: Tensor, labels: Tensor, **further: Tensor) -> Self:
        """(E, Q, N) and ([E,] Q). `further` means join those of the catalogue."""
        probabilities = probabilities.detach().to(widest_float(probabilities.device))
        confidence, answers = probabilities.max(-1)
        means = {
            name: metric.function(probabilities, labels)
            for name, metric in METRICS.items()
            if metric.function and not metric.positive
        }
        gaps = calibration.confidence_gaps(probabilities, labels)
        highest = probabilities.amax(1)
        return cls(labels.expand_as(answers), answers, confidence, highest, gaps, means | further)

    @classmethod
    def joined(cls, parts: Sequence["Marks"]) -> "Marks":
        """The queries of one after another's. All metrics but ECE are means over queries."""
        if len(parts) == 1:
            return parts[0]
        sizes = [part.labels.shape[1] for part in parts]
        gaps = _mean([part.gaps for part in parts], sizes)
        means = {x: _mean([part.means[x] for part in parts], sizes) for x in parts[0].means}
        return cls(
            labels=torch.cat([part.labels for part in parts], 1),
            answers=torch.cat([part.answers for part in parts], 1),
            confidence=torch.cat([part.confidence for part in parts], 1),
            highest=torch.stack([part.highest for part in parts]).amax(0),
            gaps=gaps,
            means=means | {"ece": gaps.abs().sum(1)},
        )


def _mean(values: Sequence[Tensor], sizes: Sequence[int]) -> Tensor:
    return torch.stack([x * size for x, size in zip(values, sizes, strict=True)]).sum(0) / sum(
        sizes
    )
