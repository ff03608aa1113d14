"""The kernel's face to torch. Calls from several threads run in parallel."""

import numpy as np
import torch
from torch import Tensor

from fewshot_uq.compiled.products import as_array
from fewshot_uq.solvers.kernel.converged import fit_episodes
from fewshot_uq.solvers.kernel.scheduled import fit_group
from fewshot_uq.solvers.kernel.settings import Convergence, Schedule
from fewshot_uq.solvers.problem import LinearFit, Objective
from fewshot_uq.solvers.span import Span


def _one_hot(labels: Tensor, n_way: int) -> np.ndarray:
    """(N, M), all zero for an OOD row."""
    return (np.arange(n_way)[:, None] == labels.numpy()).astype(np.float64)


def fit_scheduled(
    span: Span, labels: Tensor, n_way: int, objective: Objective, schedule: Schedule
) -> LinearFit:
    assert objective.kernel is not None
    features, one_hot = as_array(span.features), _one_hot(labels, n_way)
    episodes, size, _ = features.shape
    gram = as_array(span.gram) if span.prefers_gram else np.empty((episodes, 0, 0), features.dtype)
    # A tuple's length is part of its type: as an array, any schedule uses the same machine code.
    kl_weights, limits = np.array(schedule.kl_weights), schedule._replace(kl_weights=())
    fitted = []
    for start in range(0, episodes, schedule.group_size):
        group = slice(start, start + schedule.group_size)
        y = np.tile(one_hot, len(features[group]))
        fitted.append(
            fit_group(features[group], gram[group], y, objective.kernel, limits, kl_weights)
        )
    coefficients = torch.from_numpy(np.hstack(fitted)).reshape(n_way, episodes, size)
    return span.fit_from(coefficients.transpose(0, 1))


def fit_converged(
    span: Span,
    labels: Tensor,
    n_way: int,
    objective: Objective,
    penalties: Tensor,
    rules: Convergence,
) -> LinearFit:
    assert objective.kernel is not None
    arrays = as_array(span.inverse), as_array(span.shift.double()), as_array(penalties.double())
    coefficients, converged = fit_episodes(
        *arrays, _one_hot(labels, n_way), objective.kernel, rules
    )
    return span.fit_from(torch.from_numpy(coefficients), torch.from_numpy(converged))
