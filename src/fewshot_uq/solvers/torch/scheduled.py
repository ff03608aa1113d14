"""The published protocol: L-BFGS runs, stopped by their schedule, for groups of equal size."""

import torch
from torch import Tensor

from fewshot_uq.compiled.products import combinations, inner_products
from fewshot_uq.solvers.problem import Problem
from fewshot_uq.solvers.protocols import Schedule
from fewshot_uq.solvers.torch.line_search import STEP, VALUE, Searches
from fewshot_uq.solvers.torch.runs import Runs


class _Groups:
    def __init__(self, runs: Runs, rows: Tensor, gram: Tensor | None, schedule: Schedule) -> None:
        self.runs = runs
        self.rows = rows
        self.gram = gram
        self.schedule = schedule
        self.is_first = torch.ones_like(runs.has_failed)

    def _by_class(self, flat: Tensor) -> Tensor:
        """(B, L) -> (B episodes, N, M)."""
        return flat.to(self.rows.dtype).reshape(-1, *self.runs.shape[2:]).mT

    def _as_pair(self, d_logits: Tensor) -> Tensor:
        coefficients, rows = self._by_class(d_logits), self.rows.flatten(0, 1)
        if self.gram is None:
            logits = inner_products(combinations(coefficients, rows), rows)
        else:
            logits = inner_products(coefficients, self.gram.flatten(0, 1))
        return torch.stack([x.mT.reshape(d_logits.shape) for x in (coefficients, logits)], 1)

    def _weights(self, vector: Tensor, chosen: Tensor | slice) -> Tensor:
        """The real weights behind the chosen groups' pairs, flat."""
        rows = self.rows[chosen]
        return combinations(self._by_class(vector[chosen, 0]), rows.flatten(0, 1)).view(
            len(rows), -1
        )

    def _is_stationary(self, gradient: Tensor, which: Tensor) -> Tensor:
        """Whether no entry of the weights' gradient exceeds the tolerance."""
        tolerance = self.schedule.gradient_tolerance
        _, episodes, _, n_way = self.runs.shape
        entries = episodes * self.rows.shape[-1] * n_way
        # The largest entry is at least the root mean square, which needs no real weights.
        unsure = which & ((gradient[:, 0] * gradient[:, 1]).sum(1) <= entries * tolerance**2)
        chosen = unsure.nonzero()[:, 0]
        if len(chosen):
            unsure[chosen] = self._weights(gradient, chosen).abs().amax(1) <= tolerance
        return unsure

    def _first_trial(self, gradient: Tensor, active: Tensor) -> Tensor:
        step = self.runs.step.masked_fill(active, 1.0)
        if (starts := active & self.is_first).any():
            l1_norm = self._weights(gradient, slice(None)).abs().sum(1, dtype=step.dtype)
            step = (1 / l1_norm).clamp_max(1).where(starts, step)
            self.is_first &= ~starts
        return step

    def run_stage(self) -> None:
        runs = self.runs
        tolerance = self.schedule.change_tolerance
        active = ~runs.has_failed
        if not active.any():
            return
        searches = Searches(*runs.evaluate(torch.zeros_like(runs.step), active))
        budget = torch.full_like(searches.used, self.schedule.max_evaluations - 1)
        for _ in range(self.schedule.max_iterations):
            value, d_logits = searches.low[VALUE], searches.low_gradient
            gradient = self._as_pair(d_logits)
            runs.has_failed |= active & ~value.isfinite()
            active &= ~runs.has_failed & ~self._is_stationary(gradient, active)
            if not active.any():
                break
            runs.turn(gradient[:, 0], gradient, active, self.schedule.least_curvature)
            step = self._first_trial(gradient, active)
            slope = (d_logits * runs.direction[:, 1]).sum(1)
            runs.has_failed |= active & ~slope.isfinite()
            active &= ~runs.has_failed & (slope <= -tolerance)

            reach = runs.direction[:, 1].abs().amax(1)
            searches.begin(active, slope, step)
            while searches.is_running.any():
                latest = runs.evaluate(searches.step, searches.is_running)
                searches.take(*latest, budget, tolerance / reach)
            runs.step = searches.low[STEP].where(active, step)
            runs.advance(runs.step.where(active, 0))
            budget = budget - searches.used
            active &= (budget > 0) & ((searches.low[VALUE] - value).abs() >= tolerance)
            active &= runs.step * reach > tolerance


def fit_groups(rows: Tensor, gram: Tensor | None, problem: Problem, schedule: Schedule) -> Tensor:
    """Coefficients (B episodes, N, M) for rows (B, episodes, M, D + 1) and their Gram matrices."""
    runs = Runs(problem, len(rows), rows.shape[1], schedule.history)
    groups = _Groups(runs, rows, gram, schedule)
    for kl_weight in schedule.kl_weights:
        runs.kl_weight = kl_weight
        groups.run_stage()
    return runs.result()
