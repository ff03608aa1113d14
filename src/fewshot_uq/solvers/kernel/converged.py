"""Each episode alone, with a weight penalty, solved to a tolerance by preconditioned L-BFGS."""

import math

import numpy as np

from fewshot_uq.compiled import entry, loop
from fewshot_uq.solvers.kernel import linear
from fewshot_uq.solvers.kernel.evidence import new_workspace
from fewshot_uq.solvers.kernel.history import Gradient, find_direction, new_history, remember
from fewshot_uq.solvers.kernel.line_search import Line, Point, evaluate, search
from fewshot_uq.solvers.kernel.settings import Convergence, KernelLoss


@loop
def _precondition(
    inverse: np.ndarray, shift: float, residual: np.ndarray, pair: np.ndarray
) -> None:
    """Coefficients B G B residual and their logits, with B = `inverse`, so G B = 1 - shift B."""
    logits, coefficients = pair[0], pair[1]
    linear.multiply_gram(inverse, residual, coefficients)
    linear.add_scaled(residual, -shift, coefficients, logits)
    linear.multiply_gram(inverse, logits, coefficients)
    linear.add_scaled(logits, -shift, coefficients, logits)


@loop
def _solve(
    inverse: np.ndarray,
    shift: float,
    penalty: float,
    y: np.ndarray,
    loss: KernelLoss,
    rules: Convergence,
    coefficients: np.ndarray,
) -> bool:
    """Fill `coefficients` (N, M), and say whether they converged. Vectors are (logits, A)."""
    size = y.size
    logits, trial, d_logits = np.zeros(y.shape), np.empty(y.shape), np.empty(y.shape)
    pairs, residuals = (
        np.zeros((3, 2, *y.shape), inverse.dtype),
        np.empty((2, *y.shape), inverse.dtype),
    )
    direction, along = pairs[2], np.zeros(3)
    work, history = new_workspace(*y.shape), new_history(rules.history, direction)
    line = Line(loss, rules.kl_weight, y, logits, direction[0], trial, d_logits, work, along)
    value, step = evaluate(line, 0.0).value, 0.0

    for count in range(rules.max_iterations):
        residual, pair = residuals[count % 2], pairs[count % 2]
        linear.add_scaled(d_logits, penalty, coefficients, residual)
        _precondition(inverse, shift, residual, pair)
        remaining = linear.dot(residual, pair[0])
        if not math.isfinite(value + remaining):
            linear.copy_scaled(math.nan, coefficients, coefficients)
            return False
        if remaining <= rules.tolerance**2 * linear.dot(d_logits, d_logits):
            return True
        gradient = Gradient(residual.reshape(size), pair.ravel())
        if count:
            previous = Gradient(
                residuals[1 - count % 2].reshape(size), pairs[1 - count % 2].ravel()
            )
            remember(history, step, direction.ravel(), gradient, previous, 0.0)
        find_direction(history, gradient, direction.ravel())

        along[1] = penalty * linear.dot(coefficients, direction[0])
        along[2] = penalty * linear.dot(direction[1], direction[0])
        start = Point(0.0, value, linear.dot(d_logits, direction[0]) + along[1])
        if not start.slope < 0:
            break
        step = 1.0 if history.entries[0] else 1 / linear.largest_magnitude(direction[0])
        reached, _ = search(line, start, step, rules.max_evaluations, 0.0)
        if reached.step == 0:
            break
        step, value = reached.step, reached.value
        along[0] += step * (along[1] + 0.5 * step * along[2])
        linear.copy_scaled(1.0, trial, logits)
        linear.add_scaled(coefficients, step, direction[1], coefficients)
    return False


@entry
def fit_episodes(
    inverses: np.ndarray,
    shifts: np.ndarray,
    penalties: np.ndarray,
    y: np.ndarray,
    loss: KernelLoss,
    rules: Convergence,
) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients (E, N, M) that minimise mean loss + penalty |weights|^2 / 2, and which did.

    `inverses` (E, M, M) holds (G + shift)^-1, and `y` (N, M) the one-hot labels.
    """
    coefficients, converged = np.zeros((len(inverses), *y.shape)), np.empty(len(inverses), np.bool_)
    for e in range(len(inverses)):
        converged[e] = _solve(
            inverses[e : e + 1], shifts[e], penalties[e], y, loss, rules, coefficients[e]
        )
    return coefficients, converged
