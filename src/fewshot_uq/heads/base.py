"""What a head is given, and what it gives back."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Self

from torch import Tensor

from fewshot_uq.dirichlet import measures
from fewshot_uq.options import Options
from fewshot_uq.solvers import Solver
from fewshot_uq.solvers.span import Span


@dataclass(frozen=True)
class Task:
    """The support sets of E episodes, with M images of D features each."""

    support: Tensor  # (E, M, D)
    labels: Tensor  # (M,), from 0 to n_way - 1, the same in every episode
    n_way: int
    solver: Solver = field(default_factory=Solver)

    @cached_property
    def span(self) -> Span:
        return Span(self.support)


@dataclass(frozen=True)
class Prediction:
    """A head's answers for Q images in each of E episodes. Scores have shape (E, Q)."""

    probabilities: Tensor  # (E, Q, N)
    certainty: dict[str, Tensor] = field(default_factory=dict)  # higher means more certain
    uncertainty: dict[str, Tensor] = field(default_factory=dict)  # higher means less certain
    alpha: Tensor | None = None  # (E, Q, N), if the head gives a Dirichlet

    @classmethod
    def from_alpha(cls, alpha: Tensor) -> Self:
        """With every measure of a Dirichlet as a score."""
        probabilities = measures.mean_probabilities(alpha)
        total, distributional = measures.entropy(alpha), measures.mutual_information(alpha)
        certainty = {
            "max_alpha": measures.max_alpha(alpha),
            "alpha0": measures.alpha0(alpha),
            "max_prob": probabilities.amax(-1),
        }
        uncertainty = {
            "entropy": total,
            "expected_entropy": total - distributional,
            "mutual_information": distributional,
            "differential_entropy": measures.differential_entropy(alpha),
        }
        return cls(probabilities, certainty, uncertainty, alpha)


Predictor = Callable[[Tensor], Prediction]
"""From features (E, Q, D). An image's answer must not depend on the other images."""


class Head(Options):
    """A few-shot method. Its fields are its options, and it holds no fitted state."""

    confidence_score: ClassVar[str] = "max_alpha"  # the two scores that tables show
    ood_score: ClassVar[str] = "alpha0"

    @abstractmethod
    def fit(self, task: Task) -> Predictor:
        """Fit every episode of the task."""
