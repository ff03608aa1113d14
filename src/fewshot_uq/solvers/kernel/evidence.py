"""From logits to alpha, and the gradient back again.

Arrays have shape (N, R): classes by the R support rows of a whole group.
"""

from typing import NamedTuple

import numpy as np

from fewshot_uq.compiled import loop, special
from fewshot_uq.solvers.kernel.settings import DENSITY, EXP, LARGEST_EXPONENT, SOFTPLUS, KernelLoss


class Workspace(NamedTuple):
    alpha: np.ndarray
    slope: np.ndarray  # d alpha / d logit; for a density, d alpha / d log density
    trigamma: np.ndarray
    tetragamma: np.ndarray
    d_alpha: np.ndarray  # d loss / d alpha
    scratch: np.ndarray
    total: np.ndarray  # S, shape (R,)
    by_row: np.ndarray  # scratch, shape (3, R)


@loop
def new_workspace(n_way: int, rows: int) -> Workspace:
    a = np.zeros((6, n_way, rows))
    return Workspace(a[0], a[1], a[2], a[3], a[4], a[5], np.empty(rows), np.empty((3, rows)))


@loop
def sum_classes(values: np.ndarray, sums: np.ndarray) -> None:
    sums[:] = 0
    for k in range(len(values)):
        for r in range(len(sums)):
            sums[r] += values[k, r]


@loop
def _gaussian_densities(loss: KernelLoss, logits: np.ndarray, work: Workspace) -> None:
    n_way, rows = logits.shape
    shared = work.by_row[0]
    shared[:] = loss.log_peak - 0.5 * loss.separation**2
    for k in range(n_way):
        for r in range(rows):
            shared[r] -= 0.5 * logits[k, r] ** 2
    for k in range(n_way):
        for r in range(rows):
            work.slope[k, r] = special.exp(shared[r] + loss.separation * logits[k, r])
            work.alpha[k, r] = work.slope[k, r] + loss.prior_weight


@loop
def activate(loss: KernelLoss, logits: np.ndarray, work: Workspace) -> None:
    """Fill alpha, its slope and its total."""
    z, alpha, slope, prior = (
        logits.ravel(),
        work.alpha.ravel(),
        work.slope.ravel(),
        loss.prior_weight,
    )
    if loss.evidence == SOFTPLUS:
        for i in range(z.size):
            slope[i] = special.exp(-abs(z[i]))
        for i in range(z.size):
            decay = slope[i]
            alpha[i] = (z[i] if z[i] > 0 else 0.0) + special.log1p_to_1(decay) + prior
            slope[i] = (1.0 if z[i] > 0 else decay) / (1 + decay)
    elif loss.evidence == EXP:
        for i in range(z.size):
            capped = min(max(z[i], -LARGEST_EXPONENT), LARGEST_EXPONENT)
            evidence = special.exp(capped)
            alpha[i], slope[i] = evidence + prior, evidence if capped == z[i] else 0.0
    elif loss.evidence == DENSITY:
        _gaussian_densities(loss, logits, work)
    else:
        for i in range(z.size):
            alpha[i], slope[i] = (prior, 0.0) if z[i] < 0 else (z[i] + prior, 1.0)
    sum_classes(work.alpha, work.total)


@loop
def fill_polygammas(loss: KernelLoss, needs_tetragamma: bool, work: Workspace) -> None:
    alpha, trigamma, tetragamma = work.alpha.ravel(), work.trigamma.ravel(), work.tetragamma.ravel()
    if loss.prior_weight < 1:
        for i in range(alpha.size):
            trigamma[i], tetragamma[i] = special.trigamma(alpha[i]), special.tetragamma(alpha[i])
    elif needs_tetragamma:
        for i in range(alpha.size):
            x = alpha[i]
            trigamma[i], tetragamma[i] = special.trigamma_from_1(x), special.tetragamma_from_1(x)
    else:
        for i in range(alpha.size):
            trigamma[i] = special.trigamma_from_1(alpha[i])


@loop
def back_to_logits(
    loss: KernelLoss, logits: np.ndarray, scale: float, work: Workspace, gradient: np.ndarray
) -> None:
    """gradient = scale d loss / d logits, by the chain rule."""
    out, d_alpha, slope = gradient.ravel(), work.d_alpha.ravel(), work.slope.ravel()
    for i in range(out.size):
        out[i] = scale * d_alpha[i] * slope[i]
    if loss.evidence == DENSITY:  # every logit moves every class's density
        sums = work.by_row[0]
        sum_classes(gradient, sums)
        for k in range(len(logits)):
            for r in range(len(sums)):
                gradient[k, r] = loss.separation * gradient[k, r] - logits[k, r] * sums[r]
