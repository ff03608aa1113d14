"""Prior Networks: alpha = exp(logits), fitted on labelled examples and on outliers."""

from abc import abstractmethod
from typing import Annotated, ClassVar

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from fewshot_uq.config.options import Options
from fewshot_uq.dirichlet.losses import OOD_LABEL, kl_pn_loss, rkl_pn_loss
from fewshot_uq.methods.base import Head, Prediction, Predictor, Task, widened
from fewshot_uq.methods.evidential import PENALTIES, capped
from fewshot_uq.methods.network import DirichletNetwork
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.solvers.problem import Objective, Problem
from fewshot_uq.solvers.span import Span

_LARGEST_LOGIT = 200.0  # every measure is still finite there


class PriorNetwork(Head):
    needs_outliers: ClassVar[bool] = True

    penalty: PositiveFloat

    @abstractmethod
    def loss(self, alpha: Tensor, labels: Tensor) -> Tensor: ...

    def objective(self) -> Objective:
        return Objective(lambda z, y, _: self.loss(capped(z).exp(), y), id(self), has_outliers=True)

    def fit(self, task: Task) -> Predictor:
        assert task.outliers is not None
        self.check_ways(task.n_way)
        span = Span(torch.cat([task.support, task.outliers], 1))
        labels = torch.cat([task.labels, task.labels.new_full([task.outliers.shape[1]], OOD_LABEL)])
        problem = Problem(span, labels, task.n_way, self.objective())
        fit = task.solver.converge(problem, self.penalty)
        return lambda query: Prediction.from_alpha(widened(fit.logits(query)).exp(), fit.converged)


class WholePriorNetwork(DirichletNetwork):
    def concentration(self, outputs: Tensor) -> Tensor:
        return outputs.clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT).exp()

    def dirichlet_loss(self, alpha: Tensor, labels: Tensor, epoch: float) -> Tensor:
        return self.head.loss(alpha, labels)

    def loss(self, outputs: Tensor, labels: Tensor, epoch: float) -> Tensor:
        return super().loss(capped(outputs), labels, epoch)


class _ForwardOptions(Options):
    target_precision: PositiveFloat = 1000.0
    smoothing: Annotated[float, Field(gt=0, lt=0.5)] = 0.01


class ForwardPriorNetwork(_ForwardOptions, PriorNetwork):
    """Prior Network with the forward KL loss (Malinin and Gales 2018)."""

    search_space: ClassVar = {"penalty": [0.01, 0.03, 0.1, 0.3, 1.0, 3.0]}

    penalty: PositiveFloat = 0.1

    def check_ways(self, n_way: int) -> None:
        if n_way * self.smoothing >= 1:
            raise InputError(f"With {n_way} classes kl-pn needs a smoothing below {1 / n_way:.3g}.")

    def loss(self, alpha: Tensor, labels: Tensor) -> Tensor:
        return kl_pn_loss(alpha, labels, precision=self.target_precision, smoothing=self.smoothing)


class WholeForwardPriorNetwork(_ForwardOptions, WholePriorNetwork):
    """Prior Network with the forward KL loss (Malinin and Gales 2018)."""


class _ReverseOptions(Options):
    beta: PositiveFloat = 100.0
    gamma: PositiveFloat = 1.0


class ReversePriorNetwork(_ReverseOptions, PriorNetwork):
    """Prior Network with the reverse KL loss (Malinin and Gales 2019)."""

    search_space: ClassVar = {"penalty": PENALTIES, "gamma": [1.0, 3.0, 10.0]}

    penalty: PositiveFloat = 3e-3

    def loss(self, alpha: Tensor, labels: Tensor) -> Tensor:
        return rkl_pn_loss(alpha, labels, beta=self.beta, gamma=self.gamma)


class WholeReversePriorNetwork(_ReverseOptions, WholePriorNetwork):
    """Prior Network with the reverse KL loss (Malinin and Gales 2019)."""
