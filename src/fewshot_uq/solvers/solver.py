"""Choosing between the two solvers and the two protocols."""

from dataclasses import dataclass
from types import ModuleType

from torch import Tensor

from fewshot_uq import compiled
from fewshot_uq.solvers.batched import fit as batched
from fewshot_uq.solvers.kernel import fit as kernel
from fewshot_uq.solvers.kernel.settings import CONVERGED, PAPER
from fewshot_uq.solvers.problem import LinearFit, Objective
from fewshot_uq.solvers.span import Span


@dataclass(frozen=True)
class Solver:
    """Fits heads to E support sets with labels (M,)."""

    protocol: str = "paper"
    prefers_kernel: bool = True  # it serves built-in losses on a CPU; torch serves the rest

    def _engine(self, span: Span, objective: Objective) -> ModuleType:
        can_compile = objective.kernel is not None and compiled.serves(span.features)
        return kernel if self.prefers_kernel and can_compile else batched

    def converge(
        self, span: Span, labels: Tensor, n_way: int, objective: Objective, penalty: float | Tensor
    ) -> LinearFit:
        """Minimise summed loss + penalty s |weights|^2 / 2, with s the mean squared row norm."""
        penalties = penalty * span.squared_norm / len(labels)
        engine = self._engine(span, objective)
        return engine.fit_converged(span, labels, n_way, objective, penalties, CONVERGED)

    def fit(
        self, span: Span, labels: Tensor, n_way: int, objective: Objective, penalty: float
    ) -> LinearFit:
        """By the protocol. `paper` has no penalty, and episode 0 starts a group."""
        if self.protocol == "converged":
            return self.converge(span, labels, n_way, objective, penalty)
        return self._engine(span, objective).fit_scheduled(span, labels, n_way, objective, PAPER)
