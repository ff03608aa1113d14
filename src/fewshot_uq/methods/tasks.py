"""The one place that builds a `Task`, from row numbers and whatever the heads need."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fewshot_uq.methods.base import Task
from fewshot_uq.solvers.solver import Solver


@dataclass(frozen=True)
class TaskBuilder:
    features: Tensor  # (n, D): the rows of every data set, one after another
    solver: Solver = field(default_factory=Solver)
    base_mean: Tensor | None = None  # (D,)
    may_assume_balance: bool = True

    def to(self, device: torch.device) -> Self:
        mean = None if self.base_mean is None else self.base_mean.to(device)
        return replace(self, features=self.features.to(device), base_mean=mean)

    def on_device(self, numbers: np.ndarray | Tensor) -> Tensor:
        return torch.as_tensor(numbers, device=self.features.device)

    def take(self, rows: np.ndarray | Tensor) -> Tensor:
        """Row numbers (E, ...) -> features (E, m, D), which are the caller's to change."""
        chosen = self.features.index_select(0, self.on_device(rows).flatten())
        return chosen.view(len(rows), -1, self.features.shape[1])

    def task(
        self,
        support: np.ndarray,
        labels: np.ndarray | None = None,
        outliers: np.ndarray | None = None,
    ) -> Task:
        """`support` is row numbers (E, N, K), or (E, M) with the `labels` (M,)."""
        if labels is None:
            _, n_way, n_shot = support.shape
            labels = np.repeat(np.arange(n_way), n_shot)
        return Task(
            support=self.take(support),
            labels=self.on_device(labels.copy()),
            n_way=int(labels.max()) + 1,
            outliers=None if outliers is None else self.take(outliers),
            solver=self.solver.anew(),
            base_mean=self.base_mean,
            may_assume_balance=self.may_assume_balance,
        )
