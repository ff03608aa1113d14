"""The published protocol: one L-BFGS run, stopped by its schedule, for each group of episodes."""

import math

import numpy as np

from fewshot_uq.compiled import allocating, entry, simd
from fewshot_uq.compiled.formula import Compiled, new_tile
from fewshot_uq.solvers.cpu import linear
from fewshot_uq.solvers.cpu.history import Gradient, new_history, new_move, plan_direction, remember
from fewshot_uq.solvers.cpu.line import Point, evaluate, new_line, turn_and_evaluate, with_loss
from fewshot_uq.solvers.cpu.line_search import search
from fewshot_uq.solvers.protocols import Schedule, Wolfe

_EXACT_SEARCHES = 3  # the first ones interpolate nearly equal losses, so every digit steers them


@allocating
def _fit_group(
    features: np.ndarray,
    gram: np.ndarray,
    labels: np.ndarray,
    loss: Compiled,
    quick_loss: Compiled,
    stages: np.ndarray,
    schedule: Schedule,
    wolfe: Wolfe,
) -> np.ndarray:
    """Coefficients (N, R). A move's recipe is its multiple of each gradient so far."""
    rows, most = len(features) * len(labels), len(stages) * schedule.max_iterations
    shape, tolerance = (loss.n_way, simd.whole_tiles(rows)), schedule.change_tolerance
    gradients, strips = simd.aligned_empty((most, *shape), features.dtype), linear.as_strips(gram)
    direction, ascent = new_move(gradients[0], most), new_move(gradients[0], most)
    history, previous = new_history(schedule.history, direction), new_move(gradients[0], most)
    line = new_line(loss, stages[0], labels, rows, direction.logits, history, True)
    quick, recent = new_tile(quick_loss), simd.aligned_empty((2, *shape), features.dtype)
    recipe, suspect, step, count = np.zeros(direction.recipe.shape), np.zeros(2, np.int64), 0.0, 0

    for stage in range(len(stages)):
        line = with_loss(line, line.loss, stages[stage])
        value, evaluations = evaluate(line, 0.0).value, 1
        for _ in range(schedule.max_iterations):
            if not math.isfinite(value):
                break
            if linear.weights_within(features, line.gradient, schedule.gradient_tolerance, suspect):
                break
            ascent, previous, by_logit = previous, ascent, recent[count % 2]
            linear.copy(line.gradient, by_logit, gradients[count])
            if gram.size:
                linear.multiply(strips, by_logit, ascent.logits)
            else:
                linear.multiply_rows_twice(features, by_logit, ascent.logits)
            ascent.recipe.fill(0)
            ascent.recipe[0, count] = 1
            if count:
                now, then = Gradient(by_logit, ascent), Gradient(recent[1 - count % 2], previous)
                remember(history, step, direction, now, then, schedule.least_curvature)
            if count == _EXACT_SEARCHES:
                line = with_loss(line, quick, line.numbers)
            of_ascent = plan_direction(history, ascent, direction)
            first, slope = turn_and_evaluate(line, 1.0, of_ascent, ascent.logits)
            if not count:  # this search's points nearly tie, so the slope needs all its digits
                slope = evaluate(line, 0.0).slope
                first = evaluate(line, min(1.0, 1 / linear.weights_l1_norm(features, by_logit)))
            start, step, count = Point(0.0, value, slope), first.step, count + 1

            if not math.isfinite(slope):
                value = math.nan
            if not slope <= -tolerance:
                break
            budget = schedule.max_evaluations - evaluations
            reached, used = search(line, start, first, budget, tolerance, wolfe)
            step, value, evaluations = reached.step, reached.value, evaluations + used
            linear.add_scaled(line.logits, step, direction.logits, line.logits)
            linear.add_scaled(recipe, step, direction.recipe, recipe)
            if (
                evaluations >= schedule.max_evaluations
                or abs(value - start.value) < tolerance
                or not linear.moves(direction.logits, step, tolerance)
            ):
                break
        if not math.isfinite(value):
            return np.full(shape, np.nan)
    return linear.weighted_sum(recipe[0], gradients[:count])


@entry
def fit_groups(
    features: np.ndarray,
    gram: np.ndarray,
    labels: np.ndarray,
    loss: Compiled,
    quick_loss: Compiled,
    stages: np.ndarray,
    schedule: Schedule,
    wolfe: Wolfe,
) -> np.ndarray:
    """Coefficients (E, N, M) for features (E, M, D) and labels (M,).

    `gram` is (E, M, M), or empty to multiply by the features instead. `stages` has the loss's
    numbers for each stage. `quick_loss` takes over after the first line searches.
    """
    episodes, size, _ = features.shape
    coefficients = np.empty((episodes, loss.n_way, size), features.dtype)
    for first in range(0, episodes, schedule.group_size):
        last = min(first + schedule.group_size, episodes)
        group = features[first:last], gram[first:last]
        fitted = _fit_group(*group, labels, loss, quick_loss, stages, schedule, wolfe)
        for e in range(first, last):
            for k in range(loss.n_way):
                for m in range(size):
                    coefficients[e, k, m] = fitted[k, (e - first) * size + m]
    return coefficients
