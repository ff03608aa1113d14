"""The terms of EDL, I-EDL and R-EDL, with analytic gradients.

Each returns its sum over rows. A risk sets `work.d_alpha`, and an `add_*` adds to it.
`y` is one-hot, shape (N, R).
"""

import math

import numpy as np

from fewshot_uq.compiled import loop, special
from fewshot_uq.solvers.kernel.evidence import Workspace
from fewshot_uq.solvers.kernel.settings import KernelLoss


@loop
def _add_to_every_class(by_row: np.ndarray, d_alpha: np.ndarray) -> None:
    for k in range(len(d_alpha)):
        for r in range(len(by_row)):
            d_alpha[k, r] += by_row[r]


@loop
def squared_error(y: np.ndarray, fisher_weights: bool, work: Workspace) -> float:
    """sum_k w_k ((y_k - p_k)^2 + p_k (1 - p_k) / (S + 1)), where w is trigamma(alpha) or 1."""
    n_way, rows = y.shape
    over_total, over_next, d_total = work.by_row[0], work.by_row[1], work.by_row[2]
    for r in range(rows):
        over_total[r], over_next[r], d_total[r] = 1 / work.total[r], 1 / (work.total[r] + 1), 0.0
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
            work.d_alpha[k, r] = through_p + d_weight * error
            d_total[r] -= through_p * p + weight * variance * over_next[r]
    _add_to_every_class(d_total, work.d_alpha)
    return loss


@loop
def relaxed_error(y: np.ndarray, settings: KernelLoss, work: Workspace) -> float:
    """sum_k trigamma(alpha_k) (y_k - q_k)^2, where the other classes count kappa times in q_k."""
    n_way, rows = y.shape
    kappa, others_prior, d_total = (
        settings.kappa,
        (n_way - 1) * settings.prior_weight,
        work.by_row[0],
    )
    d_total[:] = 0
    loss = 0.0
    for k in range(n_way):
        for r in range(rows):
            alpha = work.alpha[k, r]
            over = 1 / (alpha + kappa * (work.total[r] - alpha - others_prior) + others_prior)
            q = alpha * over
            miss = y[k, r] - q
            through_q = -2 * work.trigamma[k, r] * miss * over
            loss += work.trigamma[k, r] * miss * miss
            work.d_alpha[k, r] = through_q * (1 + (kappa - 1) * q) + work.tetragamma[k, r] * miss**2
            d_total[r] -= through_q * kappa * q
    _add_to_every_class(d_total, work.d_alpha)
    return loss


@loop
def add_log_determinant(weight: float, work: Workspace) -> float:
    """weight (sum_k ln trigamma(alpha_k) + ln(1 - sum_k trigamma(S) / trigamma(alpha_k)))."""
    n_way, rows = work.alpha.shape
    inverse, bracket, d_total, d_inverse = (
        work.scratch,
        work.by_row[0],
        work.by_row[1],
        work.by_row[2],
    )
    bracket[:] = 0
    for k in range(n_way):
        for r in range(rows):
            inverse[k, r] = 1 / work.trigamma[k, r]
            bracket[r] += inverse[k, r]
    for r in range(rows):
        trigamma, inverse_sum = special.trigamma(work.total[r]), bracket[r]
        bracket[r] = 1 - trigamma * inverse_sum
        d_total[r] = -special.tetragamma(work.total[r]) * inverse_sum / bracket[r]
        d_inverse[r] = -trigamma / bracket[r]
    for k in range(n_way):
        for r in range(rows):
            own = work.tetragamma[k, r] * inverse[k, r] * (1 - d_inverse[r] * inverse[k, r])
            work.d_alpha[k, r] += weight * (own + d_total[r])
    return weight * (special.sum_of_logs(work.trigamma) + special.sum_of_logs(bracket))


@loop
def _sum_wrong_entropy_terms(y: np.ndarray, prior: float, work: Workspace) -> float:
    is_true, alpha, shifted = y.ravel(), work.alpha.ravel(), work.scratch.ravel()
    total = 0.0
    if prior != 1:
        for i in range(alpha.size):
            total += (1 - is_true[i]) * special.entropy_term(alpha[i], prior)
        return total
    for i in range(alpha.size):
        total += (1 - is_true[i]) * special.entropy_rest_from_1(alpha[i])
        shifted[i] = 1.0 if is_true[i] else alpha[i] + 0.5
    return total + 0.5 * special.sum_of_logs(shifted)


@loop
def add_kl_regularizer(y: np.ndarray, prior: float, weight: float, work: Workspace) -> float:
    """weight KL(Dir(y prior + (1 - y) alpha) || Dir(prior))."""
    n_way, rows = y.shape
    wrong_total, d_total = work.by_row[0], work.by_row[1]
    loss = (
        n_way * math.lgamma(prior) - math.lgamma(n_way * prior) - special.entropy_term(prior, prior)
    )
    loss = rows * loss - _sum_wrong_entropy_terms(y, prior, work)
    wrong_total[:] = prior
    for k in range(n_way):
        for r in range(rows):
            wrong_total[r] += (1 - y[k, r]) * work.alpha[k, r]
    for r in range(rows):
        loss += special.entropy_term(wrong_total[r], n_way * prior)
    for r in range(rows):
        d_total[r] = (n_way * prior - wrong_total[r]) * special.trigamma(wrong_total[r])
    for k in range(n_way):
        for r in range(rows):
            own = (work.alpha[k, r] - prior) * work.trigamma[k, r]
            work.d_alpha[k, r] += weight * (1 - y[k, r]) * (own + d_total[r])
    return weight * loss
