"""The KL risks of Prior and Posterior Networks, less what does not depend on alpha.

Each returns its sum over rows and sets `work.d_alpha`. `y` is one-hot, shape (N, R), and all
zero on an OOD row, whose target is the flat Dirichlet.
"""

import numpy as np

from fewshot_uq.compiled import loop, scalar, special
from fewshot_uq.solvers.kernel.evidence import Workspace, sum_classes
from fewshot_uq.solvers.kernel.settings import KernelLoss


@scalar
def _pick(y: float, is_inside: float, true: float, other: float, outside: float) -> float:
    return true if y else other if is_inside else outside


@loop
def forward_kl(y: np.ndarray, settings: KernelLoss, work: Workspace) -> float:
    """KL(target || alpha) = ln B(alpha) - sum_k alpha_k E_target[ln p_k] + constant."""
    n_way, rows = y.shape
    is_inside, weight, d_total = work.by_row[0], work.by_row[1], work.by_row[2]
    sum_classes(y, is_inside)
    of_total = special.digamma(settings.true_target + (n_way - 1) * settings.other_target)
    true = special.digamma(settings.true_target) - of_total
    other = special.digamma(settings.other_target) - of_total
    outside = special.digamma(1.0) - special.digamma(float(n_way))
    loss = 0.0
    for r in range(rows):
        weight[r] = settings.inside_weight if is_inside[r] else settings.outside_weight
        loss -= weight[r] * special.entropy_term(work.total[r], work.total[r])
        d_total[r] = -special.digamma(work.total[r])
    for k in range(n_way):
        for r in range(rows):
            alpha, mean_log = work.alpha[k, r], _pick(y[k, r], is_inside[r], true, other, outside)
            loss += weight[r] * (special.entropy_term(alpha, alpha) - alpha * mean_log)
            work.d_alpha[k, r] = weight[r] * (special.digamma(alpha) + d_total[r] - mean_log)
    return loss


@loop
def reverse_kl(y: np.ndarray, settings: KernelLoss, work: Workspace) -> float:
    """KL(alpha || target), as the target's terms of S less those of each alpha_k."""
    n_way, rows = y.shape
    is_inside, weight, d_total = work.by_row[0], work.by_row[1], work.by_row[2]
    sum_classes(y, is_inside)
    true, other = settings.true_target, settings.other_target
    loss = 0.0
    for r in range(rows):
        weight[r] = settings.inside_weight if is_inside[r] else settings.outside_weight
        target = true + (n_way - 1) * other if is_inside[r] else float(n_way)
        loss += weight[r] * special.entropy_term(work.total[r], target)
        d_total[r] = (target - work.total[r]) * special.trigamma(work.total[r])
    for k in range(n_way):
        for r in range(rows):
            alpha, target = work.alpha[k, r], _pick(y[k, r], is_inside[r], true, other, 1.0)
            loss -= weight[r] * special.entropy_term(alpha, target)
            work.d_alpha[k, r] = weight[r] * (
                (alpha - target) * special.trigamma(alpha) + d_total[r]
            )
    return loss
