"""The interval of a weighted sum of means: an average, a mean over runs, or their difference."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtridf

from fewshot_uq.config.report import Interval
from fewshot_uq.report.entries import grouped
from fewshot_uq.results.statistics import Estimate, estimate


class Term(NamedTuple):
    """A mean over runs. Terms with equally many runs have them in the same order."""

    weight: float
    runs: list[np.ndarray]  # each with a value for each episode
    shares_episodes: bool = True  # false if each of several runs drew its own


def _summed(weights: Sequence[float], values: Sequence[np.ndarray]) -> np.ndarray:
    """A value for each episode number, with the sum's mean and standard error (the delta method).

    So whatever the terms share in an episode, such as its queries, is counted.
    """
    shares = np.full((len(values), max(map(len, values))), np.nan)
    mean = 0.0
    for share, weight, own in zip(shares, weights, values, strict=True):
        found = estimate(own)
        mean += weight * found.mean
        share[: len(own)] = weight * (own - found.mean) / max(1, found.n_episodes)
    is_defined = ~np.isnan(shares).all(0)
    return np.where(is_defined, mean + is_defined.sum() * np.nansum(shares, 0), np.nan)


def _over_runs(runs: list[np.ndarray], interval: Interval) -> tuple[Estimate, float]:
    """Student's interval, and how much of the episodes' variance is already in it."""
    each = [estimate(run, interval) for run in runs]
    together = estimate(_summed([1 / len(runs)] * len(runs), runs), interval)
    counted = (np.mean([x.error**2 for x in each]) - together.error**2) / (len(runs) - 1)
    error = np.std([x.mean for x in each], ddof=1) / np.sqrt(len(runs))
    return Estimate(together.mean, error, len(runs) - 1, together.n_episodes), float(counted)


def combined(terms: Sequence[Term], interval: Interval) -> Estimate:
    """Runs differ, and so would new episodes. Where runs share theirs, no spread shows that."""
    each = [estimate(run, interval) for term in terms for run in term.runs]
    mean = sum(x.weight * np.mean([estimate(run).mean for run in x.runs]) for x in terms)
    n_episodes = max(x.n_episodes for x in each)
    parts = []
    shared = []
    counted = 0.0
    for alike in grouped(terms, lambda term: len(term.runs)):
        weights = [term.weight for term in alike]
        runs = [_summed(weights, own) for own in zip(*(x.runs for x in alike), strict=True)]
        own_share = 0.0
        if len(runs) > 1:
            spread, own_share = _over_runs(runs, interval)
            parts.append(spread)
        if n_episodes > 1 and any(term.shares_episodes for term in alike):
            shared.append(_summed([1 / len(runs)] * len(runs), runs))
            counted += own_share
    if shared:
        variance = estimate(_summed([1] * len(shared), shared), interval).error ** 2 - counted
        error = np.nan if any(np.isnan(x.error) for x in each) else np.sqrt(max(0, variance))
        parts.append(Estimate(mean, error, min(x.freedom for x in each), n_episodes))
    error = float(np.linalg.norm([x.error for x in parts])) if parts else np.nan
    freedom = min((x.freedom for x in parts), default=np.inf)
    if len(parts) > 1 and error > 0:
        # Half-widths add in squares (Banerjee, 1961), which holds its level with few runs too.
        freedom = stdtridf(0.975, np.linalg.norm([x.ci95 for x in parts]) / error)
    return Estimate(float(mean), error, float(freedom), n_episodes)
