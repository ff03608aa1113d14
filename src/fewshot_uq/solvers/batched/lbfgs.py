"""L-BFGS runs for B groups of equal size, in step. Masks stand in for each group's branches."""

import torch
from torch import Tensor

from fewshot_uq.dirichlet.special import widest_float
from fewshot_uq.solvers.batched.history import History
from fewshot_uq.solvers.batched.line_search import SLOPE, STEP, VALUE, choose, search
from fewshot_uq.solvers.problem import Objective, Schedule


class GroupRuns:
    """The state of B runs. A group's coefficients, logits and gradients are flat, (B, L).

    The history has the features' dtype. Losses and logits are float64, since the line search
    steers by their last digits.
    """

    def __init__(
        self,
        rows: Tensor,
        gram: Tensor | None,
        labels: Tensor,
        n_way: int,
        objective: Objective,
        schedule: Schedule,
    ) -> None:
        """`rows` is (B, episodes, M, D + 1), `gram` (B, episodes, M, M) and `labels` (M,)."""
        self.rows, self.gram, self.labels = rows, gram, labels
        self.objective, self.schedule = objective, schedule
        groups, episodes, size, _ = rows.shape
        self.shape = (-1, episodes, size, n_way)
        wide = widest_float(rows.device)
        self.coefficients = rows.new_zeros(groups, episodes * size * n_way, dtype=wide)
        self.logits = torch.zeros_like(self.coefficients)
        self.direction = rows.new_zeros(groups, 2, self.logits.shape[1])
        self.previous_gradient = torch.zeros_like(self.direction)
        self.step = rows.new_zeros(groups, dtype=wide)
        self.history = History(schedule.history, self.direction, wide)
        self.is_first = rows.new_ones(groups, dtype=torch.bool)
        self.has_failed = torch.zeros_like(self.is_first)
        self.kl_weight = 0.0

    def run(self) -> Tensor:
        """Coefficients (B, episodes, M, N), NaN for a group that left the finite numbers."""
        for self.kl_weight in self.schedule.kl_weights:  # noqa: B020
            self._run_stage()
        return self.coefficients.masked_fill(self.has_failed[:, None], torch.nan).view(self.shape)

    def _evaluate(self, step: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
        """The point `step` along the direction, and d loss / d logits, for groups in `which`."""
        chosen = which.nonzero()[:, 0]
        logits = self.logits[chosen] + step[chosen, None] * self.direction[chosen, 1]
        with torch.enable_grad():
            logits.requires_grad_()
            losses = self.objective.per_row(logits.view(self.shape), self.labels, self.kl_weight)
            means = losses.mean((1, 2))
            (d_logits,) = torch.autograd.grad(means.sum(), logits)
        value = torch.zeros_like(step).index_copy_(0, chosen, means.detach().to(step.dtype))
        gradient = torch.zeros_like(self.logits).index_copy_(0, chosen, d_logits)
        return torch.stack([step, value, (gradient * self.direction[:, 1]).sum(1)]), gradient

    def _as_pair(self, d_logits: Tensor) -> Tensor:
        coefficients = d_logits.to(self.rows.dtype).view(self.shape)
        if self.gram is None:
            logits = self.rows @ (self.rows.mT @ coefficients)
        else:
            logits = self.gram @ coefficients
        return torch.stack([coefficients, logits], 1).flatten(2)

    def _weights(self, vector: Tensor, chosen: Tensor | slice) -> Tensor:
        """The real weights behind the chosen groups' pairs, flat."""
        return (self.rows[chosen].mT @ vector[chosen, 0].view(self.shape)).flatten(1)

    def _is_stationary(self, gradient: Tensor, which: Tensor) -> Tensor:
        """Whether no entry of the weights' gradient exceeds the tolerance."""
        tolerance = self.schedule.gradient_tolerance
        entries = self.shape[1] * self.rows.shape[-1] * self.shape[3]
        # The largest entry is at least the root mean square, which needs no real weights.
        unsure = which & ((gradient[:, 0] * gradient[:, 1]).sum(1) <= entries * tolerance**2)
        chosen = unsure.nonzero()[:, 0]
        if len(chosen):
            unsure[chosen] = self._weights(gradient, chosen).abs().amax(1) <= tolerance
        return unsure

    def _choose_direction(self, gradient: Tensor, active: Tensor) -> None:
        last_move = self.step.to(gradient.dtype)[:, None, None] * self.direction
        self.history.remember(last_move, gradient - self.previous_gradient, active)
        self.direction = choose(active, self.history.direction(gradient), self.direction)
        self.previous_gradient = choose(active, gradient, self.previous_gradient)
        self.step = self.step.masked_fill(active, 1.0)
        if (starts := active & self.is_first).any():
            l1_norm = self._weights(gradient, slice(None)).abs().sum(1, dtype=self.step.dtype)
            self.step = (1 / l1_norm).clamp_max(1).where(starts, self.step)
            self.is_first &= ~starts

    def _run_stage(self) -> None:
        tolerance, max_evaluations = self.schedule.change_tolerance, self.schedule.max_evaluations
        active, zero = ~self.has_failed, torch.zeros_like(self.step)
        if not active.any():
            return
        point, d_logits = self._evaluate(zero, active)
        evaluations = torch.ones_like(active, dtype=torch.long)
        for _ in range(self.schedule.max_iterations):
            gradient = self._as_pair(d_logits)
            self.has_failed |= active & ~point[VALUE].isfinite()
            active &= ~self.has_failed & ~self._is_stationary(gradient, active)
            if not active.any():
                break
            self._choose_direction(gradient, active)
            start = torch.stack([zero, point[VALUE], (d_logits * self.direction[:, 1]).sum(1)])
            self.has_failed |= active & ~start[SLOPE].isfinite()
            active &= ~self.has_failed & (start[SLOPE] <= -tolerance)

            reach, budget = self.direction[:, 1].abs().amax(1), max_evaluations - evaluations
            point, d_logits, used = search(
                self._evaluate, start, d_logits, self.step, active, budget, tolerance / reach
            )
            self.step, evaluations = point[STEP].where(active, self.step), evaluations + used
            self.coefficients += point[STEP, :, None] * self.direction[:, 0]
            self.logits += point[STEP, :, None] * self.direction[:, 1]
            active &= evaluations < max_evaluations
            active &= (point[VALUE] - start[VALUE]).abs() >= tolerance
            active &= point[STEP] * reach > tolerance
