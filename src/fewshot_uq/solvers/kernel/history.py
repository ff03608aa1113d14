"""The L-BFGS memory and the direction that it gives.

A vector is flat. Its first L = N R entries are the logits that it adds, which is all that inner
products need (see `solvers.span`); what follows lets the caller recover its coefficients. The
two-loop recursion runs on inner products alone, so the history is read twice an iteration: once
for its products with the gradient and once to add up the direction.
"""

from typing import NamedTuple

import numpy as np

from fewshot_uq.compiled import loop
from fewshot_uq.compiled.products import combine_rows
from fewshot_uq.solvers.kernel.linear import add_scaled, copy_scaled


class History(NamedTuple):
    """A ring of steps s and gradient changes y. Entry n lies in slot n % capacity."""

    vectors: np.ndarray  # slot i's s in row 2 i, and its y in row 2 i + 1
    s_dot_y: np.ndarray  # [i, j] = <s_i, y_j>, for i no newer than j
    y_dot_y: np.ndarray
    s_dot_gradient: np.ndarray
    y_dot_gradient: np.ndarray
    entries: np.ndarray  # how many were ever made, shape (1,)


class Gradient(NamedTuple):
    by_logit: np.ndarray  # d objective / d logits, shape (L,)
    vector: np.ndarray  # the direction of steepest ascent


@loop
def new_history(capacity: int, like: np.ndarray) -> History:
    vectors, entries = np.empty((2 * capacity, like.size), like.dtype), np.zeros(1, np.int64)
    products, columns = np.zeros((2, capacity, capacity)), np.zeros((2, capacity))
    return History(vectors, products[0], products[1], columns[0], columns[1], entries)


@loop
def _two_products(s: np.ndarray, y: np.ndarray, by_logit: np.ndarray) -> tuple[float, float]:
    with_s = with_y = by_logit.dtype.type(0)
    for i in range(by_logit.size):
        with_s += s[i] * by_logit[i]
        with_y += y[i] * by_logit[i]
    return with_s, with_y


@loop
def remember(
    history: History,
    step: float,
    direction: np.ndarray,
    gradient: Gradient,
    previous: Gradient,
    least_curvature: float,
) -> None:
    """Add the last move, if it curved upwards, and take in the new gradient."""
    capacity, number = len(history.s_dot_y), direction.dtype.type
    curvature = change_squared = 0.0
    for i in range(gradient.by_logit.size):
        change = np.float64(gradient.by_logit[i] - previous.by_logit[i])
        curvature += change * direction[i]
        change_squared += change * (gradient.vector[i] - previous.vector[i])
    is_kept = step * curvature > least_curvature
    new = history.entries[0] % capacity
    if is_kept:
        copy_scaled(number(step), direction, history.vectors[2 * new])
        add_scaled(gradient.vector, number(-1), previous.vector, history.vectors[2 * new + 1])
        history.entries[0] += 1
    for i in range(min(history.entries[0], capacity)):
        s, y = history.vectors[2 * i], history.vectors[2 * i + 1]
        with_s, with_y = _two_products(s, y, gradient.by_logit)
        if is_kept:  # a product with y is the difference of the products with two gradients
            history.s_dot_y[i, new] = with_s - history.s_dot_gradient[i]
            history.y_dot_y[i, new] = history.y_dot_y[new, i] = with_y - history.y_dot_gradient[i]
        history.s_dot_gradient[i], history.y_dot_gradient[i] = with_s, with_y
    if is_kept:
        history.s_dot_y[new, new], history.y_dot_y[new, new] = step * curvature, change_squared


@loop
def _two_loop(history: History) -> tuple[float, np.ndarray, np.ndarray]:
    """The direction as multiples of the gradient, of each s and of each y."""
    capacity, count = len(history.s_dot_y), history.entries[0]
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
def find_direction(history: History, gradient: Gradient, direction: np.ndarray) -> None:
    """Write minus the estimated inverse Hessian times the gradient to `direction`."""
    of_gradient, of_s, of_y = _two_loop(history)
    multiples = np.empty(2 * len(of_s), direction.dtype)
    for i in range(len(of_s)):
        multiples[2 * i], multiples[2 * i + 1] = of_s[i], of_y[i]
    copy_scaled(direction.dtype.type(of_gradient), gradient.vector, direction)
    combine_rows(multiples, history.vectors[: len(multiples)], direction)
