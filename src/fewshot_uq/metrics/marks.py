"""All that the metrics need of the queries' probabilities, so that those need not be kept."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from fewshot_uq.dirichlet.special import widest_float
from fewshot_uq.metrics import calibration
from fewshot_uq.metrics.catalogue import METRICS
from fewshot_uq.metrics.collapse import shows_collapse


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

    def _counts(self, classes: Tensor) -> Tensor:
        """(E, Q) -> (E, N)."""
        zeros = classes.new_zeros(self.highest.shape)
        return zeros.scatter_add(1, classes, torch.ones_like(classes))

    def collapsed(self) -> Tensor:
        """(E,) bool."""
        asked = self._counts(self.labels)
        return shows_collapse(asked, self._counts(self.answers), self.highest, self.confidence)

    def followed_by(self, other: "Marks") -> "Marks":
        """With the other's queries too. All metrics but ECE are means over queries."""
        labels = torch.cat([self.labels, other.labels], 1)
        share = other.labels.shape[1] / labels.shape[1]
        gaps = (1 - share) * self.gaps + share * other.gaps
        means = {x: (1 - share) * self.means[x] + share * other.means[x] for x in self.means}
        return Marks(
            labels=labels,
            answers=torch.cat([self.answers, other.answers], 1),
            confidence=torch.cat([self.confidence, other.confidence], 1),
            highest=self.highest.maximum(other.highest),
            gaps=gaps,
            means=means | {"ece": gaps.abs().sum(1)},
        )
