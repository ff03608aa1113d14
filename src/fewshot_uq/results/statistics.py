"""Spreads over seeds, and intervals and tests over episodes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtr, stdtrit

from fewshot_uq.config.report import Interval
from fewshot_uq.results.pieces import GROUP

INTERVALS: dict[Interval, str] = {
    "episodes": "1.96 s/sqrt(n) over {n} episodes, which covers new draws of the same images",
    "groups": "a 95% Student-t interval over groups of ten episodes, which share a solver run "
    "under the paper protocol ({n} episodes)",
    "disjoint": "a 95% Student-t interval over {n} episodes that share no image, "
    "which covers new images of the same classes",
    "draws": "a 95% Student-t interval over {n} draws of the support set, which covers new draws "
    "but not new test images",
}
SIGNIFICANCE = 0.05


class Estimate(NamedTuple):
    mean: float
    error: float  # standard error
    freedom: float  # degrees of freedom; infinite for the conventional normal interval
    n_episodes: int

    @property
    def ci95(self) -> float:
        return self.error * (1.96 if self.freedom == np.inf else stdtrit(self.freedom, 0.975))

    @property
    def p_value(self) -> float:
        """Two-sided, against a mean of zero. It is 1 where there is no way to tell."""
        if self.mean == 0 or np.isnan(self.error):
            return 1.0
        below = -abs(self.mean) / self.error if self.error else -np.inf
        return float(2 * (ndtr(below) if np.isinf(self.freedom) else stdtr(self.freedom, below)))


def estimate(values: np.ndarray, interval: Interval = "episodes") -> Estimate:
    """From one value an episode, in order. NaN values are left out."""
    is_defined = ~np.isnan(values)
    kept = values[is_defined]
    count = int(is_defined.sum())
    mean = float(kept.mean()) if count else np.nan
    units = np.flatnonzero(is_defined) // (GROUP if interval == "groups" else 1)
    n_units = int(np.count_nonzero(np.diff(units, prepend=-1)))
    if n_units < 2 or not np.isfinite(mean):
        return Estimate(mean, np.nan, np.inf, count)
    # The cluster-robust standard error, which is s / sqrt(n) when each unit is one episode.
    squares = np.square(np.bincount(units, kept - mean)).sum()
    error = float(np.sqrt(squares * n_units / (n_units - 1)) / count)
    return Estimate(mean, error, np.inf if interval == "episodes" else n_units - 1, count)


def unpaired_difference(a: Estimate, b: Estimate) -> Estimate:
    error = float(np.hypot(a.error, b.error))
    freedom = min(a.freedom, b.freedom)
    return Estimate(a.mean - b.mean, error, freedom, min(a.n_episodes, b.n_episodes))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding in the family is the level compared to."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()


class Spread(NamedTuple):
    """Over the seeds where a metric is defined, in percent."""

    mean: float
    std: float  # with n - 1 in the denominator, so NaN for one seed
    n_seeds: int


def spread(values: Sequence[float]) -> Spread:
    kept = np.array(values)[~np.isnan(values)]
    mean = float(kept.mean()) if len(kept) else np.nan
    return Spread(mean, float(kept.std(ddof=1)) if len(kept) > 1 else np.nan, len(kept))
