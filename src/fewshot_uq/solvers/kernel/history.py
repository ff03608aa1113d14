"""The L-BFGS memory and the direction that it gives.

Vectors are pairs, shape (2, N, R): coefficients, then logits (see `solvers.span`). The two-loop
recursion runs on inner products alone, so the history is read twice an iteration: once for
its products with the gradient and once to add up the direction.
"""

from typing import NamedTuple

import numpy as np

from fewshot_uq.compiled import loop
from fewshot_uq.solvers.kernel.linear import add_scaled, copy_scaled, dot
from fewshot_uq.solvers.problem import SMALLEST_CURVATURE


class History(NamedTuple):
    """A ring of steps s and gradient changes y. Entry n lies in slot n % capacity."""

    s: np.ndarray  # (capacity, 2, N, R)
    y: np.ndarray
    s_dot_y: np.ndarray  # [i, j] = <s_i, y_j>, for i no newer than j
    y_dot_y: np.ndarray
    s_dot_gradient: np.ndarray
    y_dot_gradient: np.ndarray
    count: np.ndarray  # entries ever made, shape (1,)


@loop
def new_history(capacity: int, like: np.ndarray) -> History:
    vectors = np.empty((2, capacity, 2, like.shape[1], like.shape[2]), like.dtype)
    products, columns = np.zeros((2, capacity, capacity)), np.zeros((2, capacity))
    count = np.zeros(1, np.int64)
    return History(vectors[0], vectors[1], products[0], products[1], columns[0], columns[1], count)


@loop
def _two_products(s: np.ndarray, y: np.ndarray, gradient: np.ndarray) -> tuple[float, float]:
    flat_s, flat_y, flat_gradient = s.ravel(), y.ravel(), gradient.ravel()
    with_s = with_y = gradient.dtype.type(0)
    for i in range(flat_gradient.size):
        with_s += flat_s[i] * flat_gradient[i]
        with_y += flat_y[i] * flat_gradient[i]
    return with_s, with_y


@loop
def remember(
    history: History,
    step: float,
    direction: np.ndarray,
    gradient: np.ndarray,
    previous: np.ndarray,
) -> None:
    """Add the last move, if it curved upwards, and take in the new gradient."""
    capacity, count = len(history.s), history.count[0]
    change = np.empty_like(gradient)
    add_scaled(gradient, gradient.dtype.type(-1), previous, change)
    curvature = step * dot(direction[1], change[0])
    is_kept = curvature > SMALLEST_CURVATURE
    new = count % capacity if is_kept else -1
    if is_kept:
        copy_scaled(gradient.dtype.type(step), direction, history.s[new])
        copy_scaled(gradient.dtype.type(1), change, history.y[new])
        history.count[0] += 1
    for i in range(min(history.count[0], capacity)):
        with_s, with_y = _two_products(history.s[i, 1], history.y[i, 1], gradient[0])
        if is_kept:  # a product with y is the difference of the products with two gradients
            history.s_dot_y[i, new] = with_s - history.s_dot_gradient[i]
            history.y_dot_y[i, new] = history.y_dot_y[new, i] = with_y - history.y_dot_gradient[i]
        history.s_dot_gradient[i], history.y_dot_gradient[i] = with_s, with_y
    if is_kept:
        history.s_dot_y[new, new] = curvature
        history.y_dot_y[new, new] = dot(change[1], change[0])


@loop
def _two_loop(history: History) -> tuple[float, np.ndarray, np.ndarray]:
    """The direction as multiples of the gradient, of each s and of each y."""
    capacity, count = len(history.s), history.count[0]
    size = min(count, capacity)
    slots = np.arange(count - size, count) % capacity  # oldest first
    of_s, of_y = np.zeros(size), np.zeros(size)
    for n in range(size - 1, -1, -1):
        i = slots[n]
        product = -history.s_dot_gradient[i]
        for j in slots[n + 1 :]:
            product -= of_s[j] * history.s_dot_y[i, j]
        of_s[i] = product / history.s_dot_y[i, i]
    newest = (count - 1) % capacity
    scale = history.s_dot_y[newest, newest] / history.y_dot_y[newest, newest] if size else 1.0
    for i in range(size):
        of_y[i] = -scale * of_s[i]
    for n in range(size):
        i = slots[n]
        product = -scale * history.y_dot_gradient[i]
        for j in range(size):
            product += of_y[j] * history.y_dot_y[i, j]
        for j in slots[:n]:
            product += of_s[j] * history.s_dot_y[j, i]
        of_s[i] -= product / history.s_dot_y[i, i]
    return -scale, of_s, of_y


@loop
def find_direction(history: History, gradient: np.ndarray, direction: np.ndarray) -> None:
    """Write minus the estimated inverse Hessian times the gradient to `direction`."""
    of_gradient, of_s, of_y = _two_loop(history)
    number, out = gradient.dtype.type, direction.ravel()
    copy_scaled(number(of_gradient), gradient, direction)
    for i in range(len(of_s)):
        a, s, b, y = number(of_s[i]), history.s[i].ravel(), number(of_y[i]), history.y[i].ravel()
        for n in range(out.size):
            out[n] += a * s[n] + b * y[n]
