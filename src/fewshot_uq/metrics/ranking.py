"""Metrics of a ranking. Tied scores count as one threshold, as in scikit-learn."""

import torch
from torch import Tensor

from fewshot_uq.dirichlet.special import widest_float
from fewshot_uq.runtime.devices import on_host_for_apple

_cummax = on_host_for_apple(torch.cummax)
_cummin = on_host_for_apple(torch.cummin)


class Ranking:
    """Rows (..., n) of raw scores, higher for positives, sorted once for every metric.

    Each metric has shape (...). It is NaN where a score is NaN or a class that it needs is absent.
    """

    def __init__(self, scores: Tensor, is_positive: Tensor) -> None:
        scores, is_positive = torch.broadcast_tensors(scores, is_positive)
        ranked, order = scores.sort(descending=True)
        size = scores.shape[-1]
        wide = widest_float(scores.device)
        self.hits = is_positive.gather(-1, order).to(wide)
        self.size = size
        self.positives = self.hits.sum(-1).masked_fill(scores.isnan().any(-1), torch.nan)
        self.negatives = size - self.positives

        # Each item's tie spans the positions from `above` up to, but without, `through`.
        position = torch.arange(size, device=scores.device).expand_as(order)
        found = torch.nn.functional.pad(self.hits.cumsum(-1), (1, 0))
        is_tied = ranked[..., 1:] == ranked[..., :-1]
        above = _cummax(position.masked_fill(torch.nn.functional.pad(is_tied, (1, 0)), 0), -1)[0]
        ends = (position + 1).masked_fill(torch.nn.functional.pad(is_tied, (0, 1)), size)
        through = _cummin(ends.flip(-1), -1)[0].flip(-1)
        self.above, self.hits_above = above.to(wide), found.gather(-1, above)
        self.through, self.hits_through = through.to(wide), found.gather(-1, through)

    def aupr(self) -> Tensor:
        """Average precision."""
        return (self.hits * self.hits_through / self.through).sum(-1) / self.positives

    def aupr_of_negatives(self) -> Tensor:
        """Average precision with the classes swapped and the ranking reversed."""
        misses_from_here = self.negatives[..., None] - (self.above - self.hits_above)
        precision = misses_from_here / (self.size - self.above)
        return ((1 - self.hits) * precision).sum(-1) / self.negatives

    def auroc(self) -> Tensor:
        """The chance that a positive outranks a negative, a tie counting half."""
        outranked_by = (self.hits_above + self.hits_through) / 2
        return ((1 - self.hits) * outranked_by).sum(-1) / (self.positives * self.negatives)

    def fpr_at_95_tpr(self) -> Tensor:
        """The false-positive rate at the first threshold that admits 95% of the positives."""
        falls_short = 20 * self.hits_through < 19 * self.positives[..., None]
        admitted = (self.through - self.hits_through).masked_fill(falls_short, self.size).amin(-1)
        return (admitted / self.negatives).where(self.positives > 0, torch.nan)

    def aurc(self) -> Tensor:
        """The share of negatives among the top k, averaged over k and over the orders of ties."""
        k = torch.arange(1, self.size + 1, device=self.hits.device)
        rate_in_tie = (self.hits_through - self.hits_above) / (self.through - self.above)
        risk = 1 - (self.hits_above + (k - self.above) * rate_in_tie) / k
        return risk.mean(-1).where(~self.positives.isnan(), torch.nan)


def aupr(scores: Tensor, is_positive: Tensor) -> Tensor:
    """Average precision of each row: (..., n) -> (...). NaN without positives."""
    return Ranking(scores, is_positive).aupr()


def auroc(scores: Tensor, is_positive: Tensor) -> Tensor:
    """Area under the ROC curve of each row: (..., n) -> (...). NaN unless both classes occur."""
    return Ranking(scores, is_positive).auroc()
