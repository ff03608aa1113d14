"""The compiled CPU solver: `solvers.batched` for the built-in losses, one group at a time."""

import numpy as np
import torch
from torch import Tensor

from fewshot_uq.solvers.kernel.lbfgs import fit_group
from fewshot_uq.solvers.problem import KernelLoss, Schedule
from fewshot_uq.solvers.span import Span


def fit(span: Span, labels: Tensor, n_way: int, loss: KernelLoss, schedule: Schedule) -> Tensor:
    """Coefficients (E, M, N) for labels (M,). Calls from several threads run in parallel."""
    features = span.features.contiguous().numpy()
    episodes, size, _ = features.shape
    gram = np.empty((episodes, 0, 0), features.dtype) if span.gram is None else span.gram.numpy()
    one_hot = np.eye(n_way)[:, labels.numpy()]
    # A tuple's length is part of its type: as an array, any schedule uses the same machine code.
    kl_weights, limits = np.array(schedule.kl_weights), schedule._replace(kl_weights=())
    fitted = []
    for start in range(0, episodes, schedule.group_size):
        group = slice(start, start + schedule.group_size)
        y = np.ascontiguousarray(np.tile(one_hot, len(features[group])))
        fitted.append(fit_group(features[group], gram[group], y, loss, limits, kl_weights))
    return torch.from_numpy(np.hstack(fitted)).reshape(n_way, episodes, size).permute(1, 2, 0)
