"""The costly measures of `dirichlet.measures` in one pass, for scoring on a CPU."""

import numpy as np

from fewshot_uq.compiled import entry, loop, special


@loop
def _terms(alpha: np.ndarray, logs: np.ndarray, remainders: np.ndarray, rests: np.ndarray) -> None:
    """For each x: ln x, x (digamma(x) - ln x), and `entropy_term(x, 1)` - ln(x) / 2."""
    for i in range(alpha.size):
        logs[i] = special.log(alpha[i])
    for i in range(alpha.size):
        remainders[i], rests[i] = special.remainders_from_1(alpha[i])
    for i in range(alpha.size):
        x = alpha[i]
        if x < 1:
            remainders[i] = x * (special.digamma(x) - logs[i]) if x > 0 else np.nan
            rests[i] = special.entropy_term(x, 1.0) - 0.5 * logs[i]


@loop
def _episode(alpha: np.ndarray, terms: np.ndarray, scores: np.ndarray) -> None:
    n_way, images = alpha.shape
    logs, remainders, rests = terms[0], terms[1], terms[2]
    _terms(alpha.ravel(), logs.ravel(), remainders.ravel(), rests.ravel())
    sums = np.zeros((7, images))
    total, weighted_logs, remainder_sum, term_sum = sums[0], sums[1], sums[2], sums[3]
    for k in range(n_way):
        for i in range(images):
            total[i] += alpha[k, i]
            remainder_sum[i] += remainders[k, i]
            term_sum[i] += rests[k, i] + 0.5 * logs[k, i]
    log_total, remainder, rest = sums[4], sums[5], sums[6]
    _terms(total, log_total, remainder, rest)
    for k in range(n_way):
        for i in range(images):
            weighted_logs[i] += alpha[k, i] * (log_total[i] - logs[k, i])
    for i in range(images):
        digamma = log_total[i] + remainder[i] / total[i]
        scores[0, i] = weighted_logs[i] / total[i]
        scores[1, i] = (remainder_sum[i] + (n_way - 1) - remainder[i]) / total[i]
        scores[2, i] = term_sum[i] - rest[i] - 0.5 * log_total[i] - (n_way - 1) * digamma


@entry
def entropies(alpha: np.ndarray) -> np.ndarray:
    """Entropy, mutual information and differential entropy (E, 3, Q) of alpha (E, N, Q)."""
    episodes, n_way, images = alpha.shape
    scores, terms = np.empty((episodes, 3, images)), np.empty((3, n_way, images))
    for e in range(episodes):
        _episode(alpha[e], terms, scores[e])
    return scores
