"""One L-BFGS run for one group of episodes."""

import math

import numpy as np

from fewshot_uq.compiled import entry, loop
from fewshot_uq.solvers.kernel import linear
from fewshot_uq.solvers.kernel.history import find_direction, new_history, remember
from fewshot_uq.solvers.kernel.line_search import Line, Point, evaluate, search
from fewshot_uq.solvers.kernel.losses import new_workspace
from fewshot_uq.solvers.problem import KernelLoss, Schedule


@loop
def _moves(direction: np.ndarray, step: float, tolerance: float) -> bool:
    for value in direction.ravel():  # noqa: SIM110 (numba has no generator expressions)
        if abs(value * step) > tolerance:
            return True
    return False


@entry
def fit_group(
    features: np.ndarray,
    gram: np.ndarray,
    y: np.ndarray,
    loss: KernelLoss,
    schedule: Schedule,
    kl_weights: np.ndarray,
) -> np.ndarray:
    """Coefficients (N, R) for features (E, M, D) and one-hot labels y (N, R), R = E M.

    `gram` is (E, M, M), or empty to multiply by the features instead. The history has the
    features' dtype. Losses and logits are float64, since the line search steers by their
    last digits.
    """
    n_way, rows = y.shape
    coefficients, logits = np.zeros((n_way, rows)), np.zeros((n_way, rows))
    trial, d_logits = np.empty((n_way, rows)), np.empty((n_way, rows))
    pairs = np.zeros((3, 2, n_way, rows), features.dtype)
    gradient, previous, direction = pairs[0], pairs[1], pairs[2]
    work, history = new_workspace(n_way, rows), new_history(schedule.history, gradient)
    suspect, step, is_first = np.zeros(1, np.int64), 0.0, True

    for kl_weight in kl_weights:
        line = Line(loss, kl_weight, y, logits, direction[1], trial, d_logits, work)
        value, evaluations = evaluate(line, 0.0).value, 1
        for _ in range(schedule.max_iterations):
            if not math.isfinite(value):
                break
            linear.copy_scaled(1.0, d_logits, gradient[0])
            if linear.weights_within(features, gradient[0], schedule.gradient_tolerance, suspect):
                break
            if gram.size:
                linear.multiply_gram(gram, gradient[0], gradient[1])
            else:
                linear.multiply_rows_twice(features, gradient[0], gradient[1])
            remember(history, step, direction, gradient, previous)
            find_direction(history, gradient, direction)
            step = min(1.0, 1 / linear.weights_l1_norm(features, gradient[0])) if is_first else 1.0
            gradient, previous, is_first = previous, gradient, False

            start = Point(0.0, value, linear.dot(d_logits, direction[1]))
            if not math.isfinite(start.slope):
                value = math.nan
            if not start.slope <= -schedule.change_tolerance:
                break
            budget = schedule.max_evaluations - evaluations
            reached, used = search(line, start, step, budget, schedule.change_tolerance)
            step, value, evaluations = reached.step, reached.value, evaluations + used
            linear.copy_scaled(1.0, trial, logits)
            linear.add_scaled(coefficients, step, direction[0], coefficients)
            if (
                evaluations >= schedule.max_evaluations
                or abs(value - start.value) < schedule.change_tolerance
                or not _moves(direction[1], step, schedule.change_tolerance)
            ):
                break
        if not math.isfinite(value):
            return np.full((n_way, rows), np.nan)
    return coefficients
