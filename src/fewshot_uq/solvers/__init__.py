"""Fitting one linear head an episode by L-BFGS, with a compiled CPU kernel or with torch."""

from dataclasses import dataclass

from torch import Tensor

from fewshot_uq.solvers import batched, kernel
from fewshot_uq.solvers.problem import PAPER, LinearFit, Objective
from fewshot_uq.solvers.span import Span


@dataclass(frozen=True)
class Solver:
    protocol: str = "paper"
    prefers_kernel: bool = True  # it serves built-in losses on a CPU; torch serves the rest

    def fit(self, span: Span, labels: Tensor, n_way: int, objective: Objective) -> LinearFit:
        """Heads for E support sets with labels (M,). Episode 0 starts a group."""
        if self.prefers_kernel and objective.kernel is not None and span.features.is_cpu:
            coefficients = kernel.fit(span, labels, n_way, objective.kernel, PAPER)
        else:
            coefficients = batched.fit(span, labels, n_way, objective, PAPER)
        return span.fit_from(coefficients)
