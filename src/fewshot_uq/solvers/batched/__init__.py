"""The torch solver: any device, any differentiable loss, every group at once."""

import torch
from torch import Tensor

from fewshot_uq.solvers.batched.lbfgs import GroupRuns
from fewshot_uq.solvers.problem import Objective, Schedule
from fewshot_uq.solvers.span import Span


def fit(span: Span, labels: Tensor, n_way: int, objective: Objective, schedule: Schedule) -> Tensor:
    """Coefficients (E, M, N) for labels (M,). Episodes left over form a smaller last group."""
    episodes = len(span.features)
    whole = episodes - episodes % schedule.group_size
    fitted = []
    for part, size in (slice(whole), schedule.group_size), (slice(whole, None), episodes - whole):
        if len(span.rows[part]):
            rows = span.rows[part].unflatten(0, (-1, size))
            gram = None if span.gram is None else span.gram[part].unflatten(0, (-1, size))
            runs = GroupRuns(rows, gram, labels, n_way, objective, schedule)
            fitted.append(runs.run().flatten(0, 1))
    return torch.cat(fitted)
