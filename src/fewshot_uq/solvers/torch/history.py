"""The L-BFGS memory of B problems, in compact form (Byrd, Nocedal and Schnabel 1994).

Vectors are pairs, shape (B, 2, L): coefficients, then logits (see `solvers.span`).
"""

import torch
from torch import Tensor

from fewshot_uq.compiled.products import combinations, inner_products


class History:
    """A ring of steps s and gradient changes y for each problem. Unused slots hold zeros."""

    def __init__(self, capacity: int, like: Tensor, wide: torch.dtype) -> None:
        problems, _, length = like.shape
        self.capacity = capacity
        # The s fill the first `capacity` slots and the y the rest. One more takes what is dropped.
        self.vectors = like.new_zeros(2, problems, 2 * capacity + 1, length)
        self.with_y = like.new_zeros(problems, 2 * capacity + 1, capacity + 1, dtype=wide)
        self.count = like.new_zeros(problems, dtype=torch.long)
        self.problem = torch.arange(problems, device=like.device)

    def _products(self, by_logit: Tensor) -> Tensor:
        """The inner products of a gradient (B, L) with every slot, shape (B, 2 capacity + 1)."""
        return inner_products(self.vectors[1], by_logit[:, None])[..., 0].to(self.with_y.dtype)

    def remember(self, step: Tensor, change: Tensor, by_logit: Tensor, is_kept: Tensor) -> None:
        """Add a move and the gradient's change, as a vector and by logit, where `is_kept`."""
        slot, spare = self.count % self.capacity, 2 * self.capacity
        y_slot = (slot + self.capacity).where(is_kept, spare)
        self.vectors[:, self.problem, slot.where(is_kept, spare)] = step.transpose(0, 1)
        self.vectors[:, self.problem, y_slot] = change.transpose(0, 1)
        self.vectors[:, :, spare] = 0
        products = self._products(by_logit)
        self.with_y[self.problem, :, slot.where(is_kept, self.capacity)] = products
        self.with_y[self.problem, y_slot] = products[:, self.capacity :]
        self.count += is_kept

    def direction(self, by_logit: Tensor, gradient: Tensor) -> Tensor:
        """Minus the estimated inverse Hessian times the gradient."""
        size = self.capacity
        slots = (
            self.count[:, None] + torch.arange(size, device=gradient.device)
        ) % size  # oldest first
        problem, rows, columns = self.problem[:, None, None], slots[:, :, None], slots[:, None]
        s_dot_y = self.with_y[problem, rows, columns].triu()
        y_dot_y = self.with_y[problem, rows + size, columns]
        products = self._products(by_logit)
        s_dot_gradient = products.gather(1, slots)[..., None]
        y_dot_gradient = products.gather(1, slots + size)[..., None]

        curvature = s_dot_y.diagonal(dim1=1, dim2=2)
        scale = (curvature[:, -1] / y_dot_y[:, -1, -1]).where(self.count > 0, 1)[:, None, None]
        triangle = s_dot_y + torch.diag_embed(curvature == 0)
        first = torch.linalg.solve_triangular(triangle, s_dot_gradient, upper=True)
        right_side = scale * (y_dot_gradient - y_dot_y @ first) - curvature[..., None] * first
        of_s = torch.linalg.solve_triangular(triangle.mT, right_side, upper=False)

        multiples = torch.zeros_like(products)
        multiples.scatter_(1, slots, of_s[..., 0]).scatter_(
            1, slots + size, (scale * first)[..., 0]
        )
        mixed = [combinations(multiples[:, None].to(gradient.dtype), part) for part in self.vectors]
        return torch.cat(mixed, 1) - scale.to(gradient.dtype) * gradient
