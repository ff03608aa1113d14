"""Each episode alone, with a weight penalty, solved to a tolerance by preconditioned L-BFGS."""

from functools import partial

import torch
from torch import Tensor

from fewshot_uq.compiled.products import inner_products
from fewshot_uq.solvers.problem import Problem
from fewshot_uq.solvers.protocols import Convergence
from fewshot_uq.solvers.torch.line_search import SLOPE, STEP, VALUE, search
from fewshot_uq.solvers.torch.runs import Runs


def _penalised(runs: Runs, along: Tensor, step: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
    """Along a line the penalty is a quadratic, with this value, slope and curvature at 0."""
    (_, value, slope), d_logits = runs.evaluate(step, which)
    value = value + along[0] + step * (along[1] + 0.5 * step * along[2])
    return torch.stack([step, value, slope + along[1] + step * along[2]]), d_logits


def fit_episodes(problem: Problem, penalties: Tensor, rules: Convergence) -> tuple[Tensor, Tensor]:
    """Coefficients (E, N, M), and which converged."""
    inverses, shifts, n_way = problem.span.inverse, problem.span.shift, problem.n_way
    episodes, size, _ = inverses.shape

    def times_inverse(flat: Tensor) -> Tensor:
        return inner_products(flat.to(inverses.dtype).view(episodes, size, n_way).mT, inverses)

    runs = Runs(problem, episodes, 1, rules.history)
    runs.kl_weight = rules.kl_weight
    active, converged = ~runs.has_failed, runs.has_failed.clone()
    zero = paid = torch.zeros_like(runs.step)
    budget = torch.full_like(active, rules.max_evaluations, dtype=torch.long)
    point, d_logits = runs.evaluate(zero, active)
    for _ in range(rules.max_iterations):
        residual = (d_logits + penalties[:, None] * runs.coefficients).to(inverses.dtype)
        logits = residual
        for _ in range(2):  # coefficients B G B residual, where G B = 1 - shift B
            coefficients = times_inverse(logits).mT.flatten(1)
            logits = (logits - shifts[:, None] * coefficients).to(inverses.dtype)
        remaining = (residual * logits).sum(1, dtype=zero.dtype)
        runs.has_failed |= active & ~(point[VALUE] + remaining).isfinite()
        active &= ~runs.has_failed
        movable = times_inverse(runs.logits).square().sum((1, 2))
        is_small = remaining <= rules.tolerance**2 * d_logits.square().sum(1)
        is_small &= remaining <= (rules.span_tolerance * penalties) ** 2 * movable
        converged |= active & is_small
        active &= ~converged
        if not active.any():
            break
        runs.turn(residual, torch.stack([coefficients, logits], 1), active, 0.0)

        d_coefficients, reach = runs.direction.to(zero.dtype).unbind(1)
        slope, curvature = (
            (x * reach).sum(1) * penalties for x in (runs.coefficients, d_coefficients)
        )
        start = torch.stack([zero, point[VALUE], (d_logits * reach).sum(1) + slope])
        active &= start[SLOPE] < 0
        step = (1 / reach.abs().amax(1)).where(runs.history.count == 0, 1)
        evaluate = partial(_penalised, runs, torch.stack([paid, slope, curvature]))
        point, d_logits, _ = search(evaluate, start, d_logits, step, active, budget, zero)
        runs.step = point[STEP]
        runs.advance(runs.step)
        paid = paid + runs.step * (slope + 0.5 * runs.step * curvature)
        active &= runs.step > 0
    return runs.result(), converged
