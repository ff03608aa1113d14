"""Choosing the engine and the protocol."""

import threading
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from torch import Tensor

from fewshot_uq import compiled
from fewshot_uq.solvers.cpu.engine import CpuEngine
from fewshot_uq.solvers.cuda.engine import CudaEngine
from fewshot_uq.solvers.problem import Engine, LinearFit, Objective, Problem, Unsupported
from fewshot_uq.solvers.protocols import CONVERGED, PAPER
from fewshot_uq.solvers.torch.engine import TorchEngine

_choosing = threading.Lock()


class Choice(NamedTuple):
    engine: Engine
    reason: str = ""  # why it is not the quick one


@dataclass(frozen=True)
class Solver:
    """One run's fits. It traces each loss once, so a loss that is edited needs a new solver."""

    protocol: str = "converged"
    prefers_kernel: bool = True
    used: dict[str, str] = field(default_factory=dict)  # the engines that ran, with their reasons
    _choices: dict[Any, Choice] = field(default_factory=dict, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Solver, (self.protocol, self.prefers_kernel)  # machine code stays in its process

    def anew(self) -> Self:
        """With an empty record of the engines used."""
        return replace(self, used={})

    def choose(self, objective: Objective, n_way: int, like: Tensor, converges: bool) -> Choice:
        """The engine for features like these, (E, M, D)."""
        has_kernel = compiled.serves(like) or (CudaEngine.serves(like, n_way) and not converges)
        if not (self.prefers_kernel and has_kernel):
            return Choice(TorchEngine())
        key = objective, n_way, like.device, converges
        with _choosing:
            if key not in self._choices:
                self._choices[key] = _quickest(objective, n_way, like, converges)
            return self._choices[key]

    @property
    def kl_weights(self) -> tuple[float, ...]:
        """Those of the protocol's stages."""
        return (CONVERGED.kl_weight,) if self.protocol == "converged" else PAPER.kl_weights

    def _engine(self, problem: Problem, converges: bool) -> Engine:
        features = problem.span.features
        engine, reason = self.choose(problem.objective, problem.n_way, features, converges)
        self.used[engine.name] = reason
        return engine

    def converge(self, problem: Problem, penalty: float | Tensor) -> LinearFit:
        """Minimise summed loss + penalty s |weights|^2 / 2, with s the mean squared row norm."""
        conditioned = problem.span.conditioned
        problem = replace(problem, span=conditioned.span) if conditioned else problem
        penalties = penalty * problem.span.squared_norm / len(problem.labels)
        fit = self._engine(problem, True).fit_converged(problem, penalties, CONVERGED)
        if conditioned is None:
            return fit
        weight = fit.weight * conditioned.gain
        return LinearFit(weight, fit.bias - (weight * conditioned.shift).sum(2), fit.converged)

    def fit(self, problem: Problem, penalty: float) -> LinearFit:
        """By the protocol. `paper` has no penalty."""
        if self.protocol == "converged":
            return self.converge(problem, penalty)
        return self._engine(problem, False).fit_scheduled(problem, PAPER)


def _quickest(objective: Objective, n_way: int, like: Tensor, converges: bool) -> Choice:
    kl_weights = (CONVERGED.kl_weight,) if converges else PAPER.kl_weights
    try:
        if compiled.serves(like):
            return Choice(CpuEngine(objective, n_way, kl_weights))
        return Choice(CudaEngine(objective, n_way, kl_weights, like.device))
    except Unsupported as error:
        return Choice(TorchEngine(), str(error))
