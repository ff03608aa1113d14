"""The span of the support set, where a linear head that starts at zero stays.

With X the support rows and a 1 appended for the bias, weights are X^T A for coefficients A
of shape (M, N), and the support set's logits are G A with G = X X^T. The inner product of two
weight vectors is <A1, G A2>, so the solvers never need the weights themselves.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fewshot_uq.compiled.products import inner_products
from fewshot_uq.dirichlet.special import widest_float
from fewshot_uq.runtime.devices import on_host_for_apple
from fewshot_uq.runtime.threads import unlocked_cached_property

_SHIFT = 0.05  # of the mean squared row norm; it changes the path to the minimum, not the minimum
_LARGEST_OFFSET = 30  # the rows' mean, squared, as a multiple of their variance


class Conditioned(NamedTuple):
    """The span of (features - shift) x gain."""

    span: "Span"
    shift: Tensor  # (E, 1, D)
    gain: Tensor  # (E, 1, 1)


def _mean_squared_norm(rows: Tensor) -> Tensor:
    return rows.square().sum(2, keepdim=True).mean(1, keepdim=True)


class Span:
    """The support sets of E episodes. Heads that share a `Span` share its matrices."""

    def __init__(self, features: Tensor) -> None:
        self.features = features  # (E, M, D)
        self.prefers_gram = features.shape[1] <= 2 * features.shape[2]  # else X twice is cheaper

    @unlocked_cached_property
    def rows(self) -> Tensor:
        """X, shape (E, M, D + 1)."""
        return torch.nn.functional.pad(self.features, (0, 1), value=1.0)

    @unlocked_cached_property
    def gram(self) -> Tensor:
        """G, shape (E, M, M)."""
        return inner_products(self.features, self.features).add_(1)

    @unlocked_cached_property
    def squared_norm(self) -> Tensor:
        """The mean squared norm of the rows of X, shape (E,)."""
        return self.gram.diagonal(dim1=1, dim2=2).to(widest_float(self.features.device)).mean(1)

    @unlocked_cached_property
    def conditioned(self) -> Conditioned | None:
        """None for ordinary features. Others would lose their differences to rounding and to a
        penalty that goes by their norm: rows far shorter than the bias's 1 are lengthened to it,
        and an offset that dwarfs the rows' spread is cut back.
        """
        overlap = self.gram.mean((1, 2)).to(self.squared_norm)
        is_offset = overlap - 1 > _LARGEST_OFFSET * (self.squared_norm - overlap)
        if not (is_odd := is_offset | (self.squared_norm < 1.99)).any():
            return None
        mean = self.features.mean(1, keepdim=True)
        variance = _mean_squared_norm(self.features - mean)
        is_odd = is_odd[:, None, None] & (variance > 0)
        kept = (_LARGEST_OFFSET * variance / mean.square().sum(2, keepdim=True)).sqrt().clamp_max(1)
        shift = (mean * (1 - kept)).where(is_odd, 0)
        rows = self.features - shift
        gain = _mean_squared_norm(rows).rsqrt().clamp_min(1).where(is_odd, 1)
        return Conditioned(Span(rows * gain), shift, gain)

    @property
    def shift(self) -> Tensor:
        return _SHIFT * self.squared_norm

    @unlocked_cached_property
    def inverse(self) -> Tensor:
        """B = (G + shift)^-1, shape (E, M, M), which undoes the rows' overlap.

        The preconditioner is B G B. B alone would do if G were never singular, but it lets
        coefficients that change no logit grow until their rounding errors do.
        """
        return shifted_inverse(self.gram, self.shift)


@on_host_for_apple
def shifted_inverse(gram: Tensor, shift: Tensor | float) -> Tensor:
    """(gram + shift I)^-1 for each episode, worked out in float64. NaN where that fails."""
    shifted = gram.to(widest_float(gram.device), copy=True)
    shifted.diagonal(dim1=1, dim2=2).add_(shift[:, None] if isinstance(shift, Tensor) else shift)
    factor, failure = torch.linalg.cholesky_ex(shifted)
    factor[failure != 0] = torch.nan
    return torch.cholesky_inverse(factor).to(gram.dtype).contiguous()
