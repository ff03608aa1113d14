"""The built-in losses, put together from their terms. Arrays have shape (N, R)."""

import numpy as np

from fewshot_uq.compiled import loop, special
from fewshot_uq.solvers.kernel import evidence, evidential_terms, settings, target_terms
from fewshot_uq.solvers.kernel.evidence import Workspace
from fewshot_uq.solvers.kernel.settings import KernelLoss


@loop
def _cross_entropy(
    logits: np.ndarray, y: np.ndarray, work: Workspace, gradient: np.ndarray
) -> float:
    n_way, rows = logits.shape
    largest, exps = work.by_row[0], work.scratch
    largest[:] = -np.inf
    for k in range(n_way):
        for r in range(rows):
            largest[r] = max(largest[r], logits[k, r])
    loss = 0.0
    for k in range(n_way):
        for r in range(rows):
            exps[k, r] = special.exp(logits[k, r] - largest[r])
            loss += y[k, r] * (largest[r] - logits[k, r])
    evidence.sum_classes(exps, work.total)
    for k in range(n_way):
        for r in range(rows):
            gradient[k, r] = (exps[k, r] / work.total[r] - y[k, r]) / rows
    return (loss + special.sum_of_logs(work.total)) / rows


@loop
def _evidential_loss(loss: KernelLoss, kl_weight: float, y: np.ndarray, work: Workspace) -> float:
    has_kl = loss.has_kl_regularizer and kl_weight != 0
    has_fisher = loss.fisher_weights or loss.lambda1 != 0
    if has_kl or has_fisher:
        evidence.fill_polygammas(loss, has_fisher, work)
    if loss.risk == settings.RELAXED_ERROR:
        total = evidential_terms.relaxed_error(y, loss, work)
    else:
        total = evidential_terms.squared_error(y, loss.fisher_weights, work)
    if loss.lambda1 != 0:
        total += evidential_terms.add_log_determinant(-loss.lambda1, work)
    if has_kl:
        total += evidential_terms.add_kl_regularizer(y, loss.prior_weight, kl_weight, work)
    return total


@loop
def mean_loss(
    loss: KernelLoss,
    kl_weight: float,
    logits: np.ndarray,
    y: np.ndarray,
    work: Workspace,
    gradient: np.ndarray,
) -> float:
    """The mean loss over rows. Writes its derivative by each logit to `gradient`."""
    if loss.risk == settings.CROSS_ENTROPY:
        return _cross_entropy(logits, y, work, gradient)
    evidence.activate(loss, logits, work)
    if loss.risk == settings.FORWARD_KL:
        total = target_terms.forward_kl(y, loss, work)
    elif loss.risk == settings.REVERSE_KL:
        total = target_terms.reverse_kl(y, loss, work)
    else:
        total = _evidential_loss(loss, kl_weight, y, work)
    share = 1 / logits.shape[1]
    evidence.back_to_logits(loss, logits, share, work, gradient)
    return total * share
