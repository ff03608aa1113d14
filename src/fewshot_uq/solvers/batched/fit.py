"""The torch solver, with the same face as `solvers.kernel.fit`."""

import torch
from torch import Tensor

from fewshot_uq.solvers.batched.converged import fit_episodes
from fewshot_uq.solvers.batched.scheduled import fit_groups
from fewshot_uq.solvers.kernel.settings import Convergence, Schedule
from fewshot_uq.solvers.problem import LinearFit, Objective
from fewshot_uq.solvers.span import Span


def fit_scheduled(
    span: Span, labels: Tensor, n_way: int, objective: Objective, schedule: Schedule
) -> LinearFit:
    """Episodes left over form a smaller last group."""
    episodes = len(span.features)
    whole = episodes - episodes % schedule.group_size
    fitted = []
    for part, size in (slice(whole), schedule.group_size), (slice(whole, None), episodes - whole):
        if len(span.rows[part]):
            rows = span.rows[part].unflatten(0, (-1, size))
            gram = span.gram[part].unflatten(0, (-1, size)) if span.prefers_gram else None
            fitted.append(fit_groups(rows, gram, labels, n_way, objective, schedule))
    return span.fit_from(torch.cat(fitted))


def fit_converged(
    span: Span,
    labels: Tensor,
    n_way: int,
    objective: Objective,
    penalties: Tensor,
    rules: Convergence,
) -> LinearFit:
    return span.fit_from(
        *fit_episodes(span.inverse, span.shift, penalties, labels, n_way, objective, rules)
    )
