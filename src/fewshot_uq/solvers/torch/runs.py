"""The state that every kind of L-BFGS run keeps, for B runs in step."""

import torch
from torch import Tensor

from fewshot_uq.dirichlet.special import widest_float
from fewshot_uq.solvers.problem import Problem
from fewshot_uq.solvers.torch.history import History
from fewshot_uq.solvers.torch.line_search import choose


class Runs:
    """A run's coefficients, logits and gradients are flat, (B, L). Masks stand in for branches.

    The history has the features' dtype. Losses and logits are float64, since the line search
    steers by their last digits.
    """

    def __init__(self, problem: Problem, count: int, episodes_each: int, memory: int) -> None:
        like = problem.span.features
        shape = count, episodes_each, len(problem.labels), problem.n_way
        self.labels, self.objective = problem.labels, problem.objective
        self.shape = -1, *shape[1:]
        wide = widest_float(like.device)
        self.coefficients = like.new_zeros(shape, dtype=wide).flatten(1)
        self.logits = torch.zeros_like(self.coefficients)
        self.direction = like.new_zeros(shape[0], 2, self.logits.shape[1])  # (A, logits)
        self.previous_gradient = torch.zeros_like(self.direction)
        self.previous_by_logit = torch.zeros_like(self.direction[:, 0])
        self.step = like.new_zeros(shape[0], dtype=wide)
        self.history = History(memory, self.direction, wide)
        self.has_failed = like.new_zeros(shape[0], dtype=torch.bool)
        self.kl_weight = 0.0

    def evaluate(self, step: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
        """The point `step` along the direction, and d loss / d logits, for runs in `which`."""
        return self.evaluate_chosen(step, which.nonzero()[:, 0])

    def evaluate_chosen(self, step: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """The same for the runs with these numbers, which spares the host a wait for a GPU."""
        logits = self.logits[chosen] + step[chosen, None] * self.direction[chosen, 1]
        with torch.enable_grad():
            logits.requires_grad_()
            losses = self.objective.per_row(logits.view(self.shape), self.labels, self.kl_weight)
            means = losses.mean((1, 2))
            (d_logits,) = torch.autograd.grad(means.sum(), logits)
        value = torch.zeros_like(step).index_put_((chosen,), means.detach().to(step.dtype))
        gradient = torch.zeros_like(self.logits).index_put_((chosen,), d_logits)
        return torch.stack([step, value, (gradient * self.direction[:, 1]).sum(1)]), gradient

    def turn(
        self, by_logit: Tensor, gradient: Tensor, which: Tensor, least_curvature: float
    ) -> None:
        """Remember the last move and choose the next direction, for runs in `which`."""
        move = self.step.to(gradient.dtype)[:, None, None] * self.direction
        change = by_logit - self.previous_by_logit
        is_kept = which & ((move[:, 1] * change).sum(1) > least_curvature)
        self.history.remember(move, gradient - self.previous_gradient, change, is_kept)
        self.direction = choose(which, self.history.direction(by_logit, gradient), self.direction)
        self.previous_gradient = choose(which, gradient, self.previous_gradient)
        self.previous_by_logit = choose(which, by_logit, self.previous_by_logit)

    def advance(self, step: Tensor) -> None:
        self.coefficients += step[:, None] * self.direction[:, 0]
        self.logits += step[:, None] * self.direction[:, 1]

    def result(self) -> Tensor:
        """Coefficients (episodes, N, M), NaN for a run that left the finite numbers."""
        coefficients = self.coefficients.masked_fill(self.has_failed[:, None], torch.nan)
        return coefficients.view(self.shape).flatten(0, 1).mT
