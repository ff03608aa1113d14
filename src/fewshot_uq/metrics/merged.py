"""The metrics of `ranking.Ranking` for a CPU: sort each class by itself, then merge once."""

import numpy as np

from fewshot_uq.compiled import entry, loop


@loop
def _present(ascending: np.ndarray) -> int:
    count = len(ascending)
    while count and np.isnan(ascending[count - 1]):
        count -= 1
    return count


@loop
def _merge(positives: np.ndarray, negatives: np.ndarray, out: np.ndarray) -> None:
    """Walks down through the thresholds; i and j count the items still below."""
    i = all_hits = _present(positives)
    j = all_misses = _present(negatives)
    aupr = aupr_of_negatives = outranked = risk = 0.0
    admitted = -1
    while i or j:
        threshold = max(positives[i - 1] if i else -np.inf, negatives[j - 1] if j else -np.inf)
        was_i, was_j = i, j
        while i and positives[i - 1] == threshold:
            i -= 1
        while j and negatives[j - 1] == threshold:
            j -= 1
        hits, misses, new_hits, new_misses = all_hits - i, all_misses - j, was_i - i, was_j - j
        share = 1 / (hits + misses)
        aupr += new_hits * hits * share
        aupr_of_negatives += new_misses * was_j / (was_i + was_j)
        outranked += new_misses * (2 * hits - new_hits)
        risk += misses * share
        for back in range(1, new_hits + new_misses):  # inside a tie, misses are spread evenly
            risk += (misses - back * new_misses / (new_hits + new_misses)) / (hits + misses - back)
        if admitted < 0 and 20 * hits >= 19 * all_hits:
            admitted = misses
    out[0], out[1] = aupr / all_hits, aupr_of_negatives / all_misses
    out[2] = outranked / (2.0 * all_hits * all_misses)
    out[3] = admitted / all_misses if all_hits else np.nan
    out[4] = risk / (all_hits + all_misses)


@entry
def _merge_rows(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    out = np.empty((len(positives), 5))
    for row in range(len(positives)):
        _merge(positives[row], negatives[row], out[row])
    return out


def merged_metrics(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """AUPR, AUPR of the negatives, AUROC, FPR at 95% TPR and AURC, shape (5, ...).

    The scores of the two classes have shapes (..., n) and (..., m); NaN marks an empty place.
    """
    rows = [
        np.sort(np.ascontiguousarray(x.reshape(-1, x.shape[-1]), np.float64))
        for x in (positives, negatives)
    ]
    return _merge_rows(*rows).T.reshape(5, *positives.shape[:-1])
