"""The published protocol: one L-BFGS run, stopped by its schedule, for a group of episodes."""

import math

import numpy as np

from fewshot_uq.compiled import entry
from fewshot_uq.compiled.products import combine_rows
from fewshot_uq.solvers.kernel import linear
from fewshot_uq.solvers.kernel.evidence import new_workspace
from fewshot_uq.solvers.kernel.history import Gradient, find_direction, new_history, remember
from fewshot_uq.solvers.kernel.line_search import Line, Point, evaluate, search
from fewshot_uq.solvers.kernel.settings import SMALLEST_CURVATURE, KernelLoss, Schedule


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
    last digits. Coefficients are needed only at the end, so a vector carries just its recipe:
    the multiple of each gradient so far that it is made of.
    """
    size, most = y.size, len(kl_weights) * schedule.max_iterations
    logits, trial, d_logits = np.zeros(y.shape), np.empty(y.shape), np.empty(y.shape)
    gradients, recipe = np.empty((most, size), features.dtype), np.zeros(most)
    vectors = np.zeros((3, size + most), features.dtype)
    direction, direction_logits = vectors[2], vectors[2, :size].reshape(y.shape)
    work, history = new_workspace(*y.shape), new_history(schedule.history, direction)
    suspect, no_penalty, step, count = np.zeros(1, np.int64), np.zeros(3), 0.0, 0

    for kl_weight in kl_weights:
        line = Line(loss, kl_weight, y, logits, direction_logits, trial, d_logits, work, no_penalty)
        value, evaluations = evaluate(line, 0.0).value, 1
        for _ in range(schedule.max_iterations):
            if not math.isfinite(value):
                break
            gradient = Gradient(gradients[count], vectors[count % 2])
            by_logit, its_logits = (
                gradients[count].reshape(y.shape),
                gradient.vector[:size].reshape(y.shape),
            )
            linear.copy_scaled(1.0, d_logits, by_logit)
            if linear.weights_within(features, by_logit, schedule.gradient_tolerance, suspect):
                break
            if gram.size:
                linear.multiply_gram(gram, by_logit, its_logits)
            else:
                linear.multiply_rows_twice(features, by_logit, its_logits)
            gradient.vector[size:] = 0
            gradient.vector[size + count] = 1
            if count:
                previous = Gradient(gradients[count - 1], vectors[1 - count % 2])
                remember(history, step, direction, gradient, previous, SMALLEST_CURVATURE)
            find_direction(history, gradient, direction)
            step = 1.0 if count else min(1.0, 1 / linear.weights_l1_norm(features, by_logit))
            count += 1

            start = Point(0.0, value, linear.dot(d_logits, direction_logits))
            if not math.isfinite(start.slope):
                value = math.nan
            if not start.slope <= -schedule.change_tolerance:
                break
            budget = schedule.max_evaluations - evaluations
            reached, used = search(line, start, step, budget, schedule.change_tolerance)
            step, value, evaluations = reached.step, reached.value, evaluations + used
            linear.copy_scaled(1.0, trial, logits)
            linear.add_scaled(recipe, step, direction[size:], recipe)
            if (
                evaluations >= schedule.max_evaluations
                or abs(value - start.value) < schedule.change_tolerance
                or not linear.moves(direction_logits, step, schedule.change_tolerance)
            ):
                break
        if not math.isfinite(value):
            return np.full(y.shape, np.nan)
    coefficients = np.zeros(y.shape)
    combine_rows(recipe, gradients[:count], coefficients.ravel())
    return coefficients
