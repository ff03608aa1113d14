"""The built-in losses with analytic gradients, term by term.

Arrays have shape (N, R): classes by the R support rows of a whole group, so inner loops run
over rows. Each `_add_*` returns its term summed over rows and adds to `work.d_alpha`.
"""

import math
from typing import NamedTuple

import numpy as np

from fewshot_uq.compiled import loop
from fewshot_uq.solvers.kernel.special import entropy_term, exp, flat_entropy_term, log, polygammas
from fewshot_uq.solvers.problem import KernelLoss


class Workspace(NamedTuple):
    alpha: np.ndarray
    slope: np.ndarray  # d alpha / d logit
    trigamma: np.ndarray
    tetragamma: np.ndarray
    d_alpha: np.ndarray  # d loss / d alpha
    total: np.ndarray  # S, shape (R,)


@loop
def new_workspace(n_way: int, rows: int) -> Workspace:
    block = np.empty((5, n_way, rows))
    return Workspace(block[0], block[1], block[2], block[3], block[4], np.empty(rows))


@loop
def _activate(logits: np.ndarray, work: Workspace) -> None:
    """alpha = softplus(logit) + 1, with all that the terms share."""
    alpha, slope, total = work.alpha, work.slope, work.total
    n_way, rows = logits.shape
    total[:] = 0
    for k in range(n_way):
        for r in range(rows):
            slope[k, r] = exp(-abs(logits[k, r]))
        for r in range(rows):
            z, decay = logits[k, r], slope[k, r]
            alpha[k, r] = (z if z > 0 else 0.0) + log(1 + decay) + 1
            slope[k, r] = (1.0 if z > 0 else decay) / (1 + decay)
        for r in range(rows):
            work.trigamma[k, r], work.tetragamma[k, r] = polygammas(alpha[k, r])
        for r in range(rows):
            total[r] += alpha[k, r]
            work.d_alpha[k, r] = 0


@loop
def _add_squared_error(y: np.ndarray, fisher_weights: bool, work: Workspace) -> float:
    """sum_k w_k ((y_k - p_k)^2 + p_k (1 - p_k) / (S + 1)), where w is trigamma(alpha) or 1."""
    n_way, rows = y.shape
    over_total, over_next = 1 / work.total, 1 / (work.total + 1)
    d_total = np.zeros(rows)
    loss = 0.0
    for k in range(n_way):
        for r in range(rows):
            weight = work.trigamma[k, r] if fisher_weights else 1.0
            d_weight = work.tetragamma[k, r] if fisher_weights else 0.0
            p = work.alpha[k, r] * over_total[r]
            miss, variance = y[k, r] - p, p * (1 - p) * over_next[r]
            error = miss * miss + variance
            through_p = weight * ((1 - 2 * p) * over_next[r] - 2 * miss) * over_total[r]
            loss += weight * error
            work.d_alpha[k, r] += through_p + d_weight * error
            d_total[r] -= through_p * p + weight * variance * over_next[r]
    for k in range(n_way):
        for r in range(rows):
            work.d_alpha[k, r] += d_total[r]
    return loss


@loop
def _add_log_determinant(weight: float, work: Workspace) -> float:
    """weight (sum_k ln trigamma(alpha_k) + ln(1 - sum_k trigamma(S) / trigamma(alpha_k)))."""
    n_way, rows = work.alpha.shape
    inverse_sum, d_total, d_inverse = np.zeros(rows), np.empty(rows), np.empty(rows)
    loss = 0.0
    for k in range(n_way):
        for r in range(rows):
            loss += log(work.trigamma[k, r])
            inverse_sum[r] += 1 / work.trigamma[k, r]
    for r in range(rows):
        trigamma, tetragamma = polygammas(work.total[r])
        bracket = 1 - trigamma * inverse_sum[r]
        loss += log(bracket)
        d_total[r], d_inverse[r] = -tetragamma * inverse_sum[r] / bracket, -trigamma / bracket
    for k in range(n_way):
        for r in range(rows):
            inverse = 1 / work.trigamma[k, r]
            own = work.tetragamma[k, r] * inverse * (1 - d_inverse[r] * inverse)
            work.d_alpha[k, r] += weight * (own + d_total[r])
    return weight * loss


@loop
def _add_kl_regularizer(y: np.ndarray, weight: float, work: Workspace) -> float:
    """weight KL(Dir(y + (1 - y) alpha) || Dir(1))."""
    n_way, rows = y.shape
    wrong_total, d_total = np.ones(rows), np.empty(rows)
    loss = -rows * (math.lgamma(n_way) + 1)
    for k in range(n_way):
        for r in range(rows):
            loss -= (1 - y[k, r]) * flat_entropy_term(work.alpha[k, r])
            wrong_total[r] += (1 - y[k, r]) * work.alpha[k, r]
    for r in range(rows):
        loss += entropy_term(wrong_total[r], float(n_way))
        d_total[r] = (n_way - wrong_total[r]) * polygammas(wrong_total[r])[0]
    for k in range(n_way):
        for r in range(rows):
            own = (work.alpha[k, r] - 1) * work.trigamma[k, r]
            work.d_alpha[k, r] += weight * (1 - y[k, r]) * (own + d_total[r])
    return weight * loss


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
    n_way, rows = logits.shape
    _activate(logits, work)
    total = _add_squared_error(y, loss.fisher_weights, work)
    if loss.lambda1 != 0:
        total += _add_log_determinant(-loss.lambda1, work)
    if kl_weight != 0:
        total += _add_kl_regularizer(y, kl_weight, work)
    share = 1 / rows
    for k in range(n_way):
        for r in range(rows):
            gradient[k, r] = work.d_alpha[k, r] * work.slope[k, r] * share
    return total * share
