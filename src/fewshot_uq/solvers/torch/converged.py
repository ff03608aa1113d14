"""Each episode alone, with a weight penalty, solved to a tolerance by preconditioned L-BFGS.

A round evaluates every episode's loss once. An episode whose line search has ended turns, while
the others search on. So all rounds are the same work, and the host queues them without waiting.
"""

import torch
from torch import Tensor

from fewshot_uq.compiled.products import inner_products
from fewshot_uq.solvers.problem import Problem
from fewshot_uq.solvers.protocols import FLOAT32_ROUNDING, Convergence
from fewshot_uq.solvers.torch.line_search import STEP, VALUE, Searches
from fewshot_uq.solvers.torch.runs import Runs

_ROUNDS_A_LOOK = 16  # at which episodes are left, which makes the host wait for a GPU


class _Episodes:
    def __init__(self, problem: Problem, penalties: Tensor, rules: Convergence) -> None:
        self.span = problem.span
        self.penalties = penalties
        self.rules = rules
        self.runs = Runs(problem, len(penalties), 1, rules.history)
        self.runs.kl_weight = rules.kl_weight
        self.active = ~self.runs.has_failed
        self.converged = torch.zeros_like(self.active)
        self.iterations = torch.zeros_like(self.active, dtype=torch.long)
        self.paid = torch.zeros_like(self.runs.step)  # the penalty on the present weights
        self.searches = Searches(*self.runs.evaluate(self.runs.step, self.active))

    def _times_inverse(self, flat: Tensor) -> Tensor:
        """(E, M N) -> (E, N, M)."""
        inverse = self.span.inverse
        return inner_products(flat.to(inverse.dtype).view(*inverse.shape[:2], -1).mT, inverse)

    def _ascent(self, residual: Tensor) -> Tensor:
        """The pair with coefficients B G B residual, where G B = 1 - shift B."""
        logits = residual
        for _ in range(2):
            coefficients = self._times_inverse(logits).mT.flatten(1)
            logits = (logits - self.span.shift[:, None] * coefficients).to(residual.dtype)
        return torch.stack([coefficients, logits], 1)

    def _is_solved(self, remaining: Tensor) -> Tensor:
        by_loss = self.searches.low_gradient.square().sum(1)
        movable = self._times_inverse(self.runs.logits).square().sum((1, 2))
        is_small = remaining <= self.rules.tolerance**2 * by_loss
        return is_small & (remaining <= (self.rules.span_tolerance * self.penalties) ** 2 * movable)

    def _turn(self) -> Tensor:
        """Episodes between two searches stop, or take a new direction. Returns those that did."""
        runs, searches = self.runs, self.searches
        residual = searches.low_gradient + self.penalties[:, None] * runs.coefficients
        residual = residual.to(runs.direction.dtype)
        ascent = self._ascent(residual)
        remaining = (residual * ascent[:, 1]).sum(1, dtype=runs.step.dtype)
        is_due = self.active & ~searches.is_running
        runs.has_failed |= is_due & ~(searches.low[VALUE] + remaining).isfinite()
        self.converged |= is_due & ~runs.has_failed & self._is_solved(remaining)
        turns = is_due & ~runs.has_failed & ~self.converged
        runs.turn(residual, ascent, turns, 0.0)
        return turns

    def play_round(self, chosen: Tensor) -> None:
        """`chosen` holds the numbers of the active episodes, and may hold others."""
        runs, searches = self.runs, self.searches
        turns = self._turn()

        # Along a line the penalty is a quadratic, with this slope and curvature at 0.
        d_coefficients, d_logits = runs.direction.to(runs.step.dtype).unbind(1)
        slope = (runs.coefficients * d_logits).sum(1) * self.penalties
        curvature = (d_coefficients * d_logits).sum(1) * self.penalties

        def rise(step: Tensor) -> Tensor:
            return step * (slope + 0.5 * step * curvature)

        whole_slope = (searches.low_gradient * d_logits).sum(1) + slope
        first_step = (1 / d_logits.abs().amax(1)).where(runs.history.count == 0, 1)
        rounding = FLOAT32_ROUNDING if runs.step.dtype == torch.float32 else 0.0
        noise = rounding * (1 + searches.low[VALUE].abs())
        searches.begin(turns & (whole_slope < 0), whole_slope, first_step, noise)
        was_running = searches.is_running
        step = searches.step.where(was_running, 0)  # a loss is tried nowhere that no search leads
        (_, loss, loss_slope), gradient = runs.evaluate_chosen(step, chosen)
        value = loss + self.paid + rise(step)
        latest = torch.stack([step, value, loss_slope + slope + step * curvature])
        searches.take(latest, gradient, self.rules.max_evaluations, 0.0)

        has_ended = was_running & ~searches.is_running
        runs.step = searches.low[STEP].where(has_ended, 0)
        runs.advance(runs.step)
        self.paid += rise(runs.step)
        self.iterations += has_ended
        goes_on = (runs.step > 0) & (self.iterations < self.rules.max_iterations)
        self.active = searches.is_running | goes_on


def fit_episodes(problem: Problem, penalties: Tensor, rules: Convergence) -> tuple[Tensor, Tensor]:
    """Coefficients (E, N, M), and which converged."""
    episodes = _Episodes(problem, penalties, rules)
    while len(chosen := episodes.active.nonzero()[:, 0]):
        for _ in range(1 if chosen.is_cpu else _ROUNDS_A_LOOK):
            episodes.play_round(chosen)
    return episodes.runs.result(), episodes.converged
