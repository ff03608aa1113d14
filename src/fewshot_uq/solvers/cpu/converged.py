"""Each episode alone, with a weight penalty, solved to a tolerance by preconditioned L-BFGS."""

import math

import numpy as np

from fewshot_uq.compiled import allocating, entry, loop, simd
from fewshot_uq.compiled.formula import Compiled, new_tile
from fewshot_uq.compiled.simd import TILE
from fewshot_uq.solvers.cpu import linear
from fewshot_uq.solvers.cpu.history import (
    Gradient,
    add_up_tile,
    new_history,
    new_move,
    plan_direction,
    remember,
    see_tile,
    size_of,
)
from fewshot_uq.solvers.cpu.line import Point, evaluate, new_line, with_loss
from fewshot_uq.solvers.cpu.line_search import search
from fewshot_uq.solvers.protocols import FLOAT32_ROUNDING, Convergence, Wolfe


@loop
def _precondition(inverse: linear.Strips, shift: float, gradient: Gradient) -> None:
    """The ascent has coefficients B G B residual, with B = `inverse`, so G B = 1 - shift B."""
    residual, logits = gradient.by_logit, gradient.ascent.logits
    coefficients = gradient.ascent.recipe.reshape(logits.shape)
    linear.multiply(inverse, residual, coefficients)
    linear.add_scaled(residual, -shift, coefficients, logits)
    linear.multiply(inverse, logits, coefficients)
    linear.add_scaled(logits, -shift, coefficients, logits)


@allocating
def _solve(
    inverse: linear.Strips,
    shift: float,
    penalty: float,
    labels: np.ndarray,
    loss: Compiled,
    quick_loss: Compiled,
    numbers: np.ndarray,
    rules: Convergence,
    wolfe: Wolfe,
    coefficients: np.ndarray,
) -> bool:
    """Fill `coefficients` (N, R), and say whether they converged. A recipe is coefficients."""
    shape, size = coefficients.shape, coefficients.size
    residuals = simd.aligned_zeros((2, *shape), inverse.entries.dtype)
    gradient = Gradient(residuals[0], new_move(residuals[0], size))
    previous = Gradient(residuals[1], new_move(residuals[0], size))
    direction = new_move(residuals[0], size)
    history, d_coefficients = new_history(rules.history, direction), direction.recipe.reshape(shape)
    line = new_line(loss, numbers, labels, len(labels), direction.logits, history, False)
    both = simd.aligned_zeros((2, *shape), inverse.entries.dtype)
    logits, movable = both[0], both[1]
    moves, sums = history.logits, history.partial_products
    line = with_loss(line, new_tile(quick_loss), numbers)
    along, value, step = line.penalty, evaluate(line, 0.0).value, 0.0
    is_exact = quick_loss.address == loss.address
    has_ended = False

    for count in range(rules.max_iterations):
        if has_ended:  # the exact loss confirms a minimum, or goes on where the quick one stalled
            if is_exact:
                break
            line = with_loss(line, line.exact_loss, numbers)
            value, step = evaluate(line, 0.0).value, 0.0
            is_exact, has_ended = True, False
        gradient, previous = previous, gradient
        linear.add_scaled(line.gradient, penalty, coefficients, gradient.by_logit)
        _precondition(inverse, shift, gradient)
        remaining = linear.dot(gradient.by_logit, gradient.ascent.logits)
        if not math.isfinite(value + remaining):
            coefficients.fill(math.nan)
            return False
        if remaining <= rules.tolerance**2 * linear.dot(line.gradient, line.gradient):
            linear.add_scaled(line.logits, 0.0, line.logits, logits)
            # B G A, which the penalty turns into a gradient.
            linear.multiply(inverse, logits, movable)
            if remaining <= (rules.span_tolerance * penalty) ** 2 * linear.dot(movable, movable):
                if is_exact:
                    return True
                has_ended = True
        if count:
            sums.fill(0)
            for r in range(0, shape[1], TILE):
                see_tile(moves, 2 * size_of(history), gradient.by_logit, r, sums)
            remember(history, step, direction, gradient, previous, 0.0)
        if has_ended:
            continue
        of_ascent = plan_direction(history, gradient.ascent, direction)
        held, ascent = 2 * size_of(history), gradient.ascent.logits
        for r in range(0, shape[1], TILE):
            add_up_tile(moves, history.multiples, held, of_ascent, ascent, r, direction.logits)

        along[1] = penalty * linear.dot(coefficients, direction.logits)
        along[2] = penalty * linear.dot(d_coefficients, direction.logits)
        noise = 0.0 if is_exact else FLOAT32_ROUNDING * (1 + abs(value))
        start = Point(0.0, value + noise, linear.dot(line.gradient, direction.logits) + along[1])
        if not start.slope < 0:
            has_ended = True
            continue
        step = 1.0 if history.entries[0] else 1 / linear.largest_magnitude(direction.logits)
        reached, _ = search(line, start, evaluate(line, step), rules.max_evaluations, 0.0, wolfe)
        has_ended = reached.step == 0
        step, value = reached.step, reached.value
        along[0] += step * (along[1] + 0.5 * step * along[2])
        linear.add_scaled(line.logits, step, direction.logits, line.logits)
        linear.add_scaled(coefficients, step, d_coefficients, coefficients)
    return False


@entry
def fit_episodes(
    inverses: np.ndarray,
    shifts: np.ndarray,
    penalties: np.ndarray,
    labels: np.ndarray,
    loss: Compiled,
    quick_loss: Compiled,
    numbers: np.ndarray,
    rules: Convergence,
    wolfe: Wolfe,
) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients (E, N, M), and which converged. `inverses` (E, M, M) holds (G + shift)^-1.

    `quick_loss` does the work, and `loss` has the last word.
    """
    episodes, size, _ = inverses.shape
    coefficients = simd.aligned_zeros((episodes, loss.n_way, simd.whole_tiles(size)), np.float64)
    converged = np.empty(episodes, np.bool_)
    for e in range(episodes):
        inverse = linear.as_strips(inverses[e : e + 1])
        episode = inverse, shifts[e], penalties[e], labels
        converged[e] = _solve(*episode, loss, quick_loss, numbers, rules, wolfe, coefficients[e])
    return coefficients[:, :, :size], converged
