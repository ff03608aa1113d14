"""The L-BFGS memory and the direction that it gives.

Inner products need only the logits that a move adds (see `solvers.span`), and the two-loop
recursion needs only inner products. The logits are stored tile by tile, so that one visit to a
tile can add up the direction and take the products with the gradient that follows it.
"""

from typing import NamedTuple

import numpy as np

from fewshot_uq.compiled import allocating, inlined, loop, simd
from fewshot_uq.compiled.products import five_from
from fewshot_uq.compiled.simd import TILE, load, multiply_add, store


class Move(NamedTuple):
    """A change of the weights."""

    logits: np.ndarray  # what it adds to them, (N, R)
    recipe: np.ndarray  # (1, whole tiles), from which the caller can recover the coefficients


class Gradient(NamedTuple):
    by_logit: np.ndarray  # d objective / d logits, (N, R)
    ascent: Move  # the steepest


class History(NamedTuple):
    """A ring of steps s and gradient changes y. Slot i has its s at 2 i, and its y at 2 i + 1."""

    logits: np.ndarray  # (tiles, 2 x capacity, N, TILE)
    recipes: np.ndarray  # (2 x capacity, any)
    s_dot_y: np.ndarray  # [i, j] = <s_i, y_j>, for i no newer than j
    y_dot_y: np.ndarray
    products: np.ndarray  # of each s and y with the gradient last remembered
    partial_products: np.ndarray  # with the one last seen, not yet summed: (2 x capacity, TILE)
    multiples: np.ndarray  # of each s and y in the direction, (2 x capacity,)
    scratch: np.ndarray  # (3, capacity)
    entries: np.ndarray  # how many were ever made, shape (1,)


@allocating
def new_move(like: np.ndarray, recipe_length: int) -> Move:
    recipe = simd.aligned_zeros((1, simd.whole_tiles(recipe_length)), like.dtype)
    return Move(simd.aligned_zeros(like.shape, like.dtype), recipe)


@allocating
def new_history(capacity: int, like: Move) -> History:
    (n_way, rows), dtype = like.logits.shape, like.logits.dtype
    return History(
        simd.aligned_empty((rows // TILE, 2 * capacity, n_way, TILE), dtype),
        simd.aligned_empty((2 * capacity, like.recipe.size), dtype),
        np.zeros((capacity, capacity)),
        np.zeros((capacity, capacity)),
        np.zeros(2 * capacity),
        simd.aligned_zeros((2 * capacity, TILE), dtype),
        np.zeros(2 * capacity, dtype),
        np.zeros((3, capacity)),
        np.zeros(1, np.int64),
    )


@inlined
def size_of(history: History) -> int:
    return min(history.entries[0], len(history.s_dot_y))


@inlined
def see_tile(
    logits: np.ndarray, count: int, by_logit: np.ndarray, r: int, sums: np.ndarray
) -> None:
    """Add the first `count` moves' products with a gradient's tile at row r to `sums`."""
    t = r // TILE
    for j in range(0, count, 2):
        with_s, with_y = load(sums, (j, 0)), load(sums, (j + 1, 0))
        for k in range(len(by_logit)):
            part = load(by_logit, (k, r))
            with_s = multiply_add(load(logits, (t, j, k, 0)), part, with_s)
            with_y = multiply_add(load(logits, (t, j + 1, k, 0)), part, with_y)
        store(sums, (j, 0), with_s)
        store(sums, (j + 1, 0), with_y)


@loop
def _measure_move(
    direction: np.ndarray, gradient: Gradient, previous: Gradient
) -> tuple[float, float, float, float]:
    """The direction d and the gradient's change y give <d, y>, <y, y>, <d, g> and <y, g>."""
    d_y = y_y = d_g = y_g = simd.zeros(direction)
    for k in range(len(direction)):
        for r in range(0, direction.shape[1], TILE):
            d, g = load(direction, (k, r)), load(gradient.by_logit, (k, r))
            change = g - load(previous.by_logit, (k, r))
            y = load(gradient.ascent.logits, (k, r)) - load(previous.ascent.logits, (k, r))
            d_y, y_y = multiply_add(d, change, d_y), multiply_add(y, change, y_y)
            d_g, y_g = multiply_add(d, g, d_g), multiply_add(y, g, y_g)
    return simd.total(d_y), simd.total(y_y), simd.total(d_g), simd.total(y_g)


@loop
def _store_move(
    history: History, j: int, step: float, direction: Move, now: Move, then: Move
) -> None:
    for r in range(0, now.logits.shape[1], TILE):
        for k in range(len(now.logits)):
            change = load(now.logits, (k, r)) - load(then.logits, (k, r))
            store(history.logits, (r // TILE, j, k, 0), step * load(direction.logits, (k, r)))
            store(history.logits, (r // TILE, j + 1, k, 0), change)
    for r in range(0, now.recipe.size, TILE):
        store(history.recipes, (j, r), step * load(direction.recipe, (0, r)))
        store(history.recipes, (j + 1, r), load(now.recipe, (0, r)) - load(then.recipe, (0, r)))


@loop
def remember(
    history: History,
    step: float,
    direction: Move,
    gradient: Gradient,
    previous: Gradient,
    least_curvature: float,
) -> None:
    """Add the last move, if it curved upwards. Every tile of `gradient` must have been seen."""
    d_y, y_y, d_g, y_g = _measure_move(direction.logits, gradient, previous)
    is_kept, new = step * d_y > least_curvature, history.entries[0] % len(history.s_dot_y)
    products = history.products
    for i in range(size_of(history)):
        with_s = simd.total(load(history.partial_products, (2 * i, 0)))
        with_y = simd.total(load(history.partial_products, (2 * i + 1, 0)))
        if is_kept:  # a product with y is the difference of the products with two gradients
            history.s_dot_y[i, new] = with_s - products[2 * i]
            history.y_dot_y[i, new] = history.y_dot_y[new, i] = with_y - products[2 * i + 1]
        products[2 * i], products[2 * i + 1] = with_s, with_y
    if is_kept:
        _store_move(history, 2 * new, step, direction, gradient.ascent, previous.ascent)
        history.s_dot_y[new, new], history.y_dot_y[new, new] = step * d_y, y_y
        products[2 * new], products[2 * new + 1] = step * d_g, y_g
        history.entries[0] += 1


@loop
def _two_loop(history: History) -> float:
    """Fill in the direction's `multiples`, and return its multiple of the ascent."""
    capacity, size, s_dot_y = len(history.s_dot_y), size_of(history), history.s_dot_y
    if not size:
        return -1.0
    oldest, newest = (history.entries[0] - size) % capacity, (history.entries[0] - 1) % capacity
    scale = s_dot_y[newest, newest] / history.y_dot_y[newest, newest]
    of_s, left, over = history.scratch[0], history.scratch[1], history.scratch[2]
    for i in range(size):
        left[i], over[i] = -history.products[2 * i], 1 / s_dot_y[i, i]
    for n in range(size):  # entries of `left` that were used are written to, but not read again
        i = newest - n + (capacity if n > newest else 0)
        of_s[i] = multiple = left[i] * over[i]
        for j in range(size):
            left[j] -= multiple * s_dot_y[j, i]
    for i in range(size):
        left[i] = -scale * history.products[2 * i + 1]
    for i in range(size):
        history.multiples[2 * i + 1] = multiple = -scale * of_s[i]
        for j in range(size):
            left[j] += multiple * history.y_dot_y[i, j]
    for n in range(size):
        i = oldest + n - (capacity if oldest + n >= capacity else 0)
        history.multiples[2 * i] = multiple = of_s[i] - left[i] * over[i]
        for j in range(size):
            left[j] += multiple * s_dot_y[i, j]
    return -scale


@loop
def plan_direction(history: History, ascent: Move, direction: Move) -> float:
    """Minus the estimated inverse Hessian times the gradient: all but its logits.

    Returns the multiple of the ascent, which `add_up_tile` needs for those.
    """
    of_ascent = _two_loop(history)
    for r in range(0, direction.recipe.size, TILE):
        total = simd.zeros(history.recipes)
        for j in range(2 * size_of(history)):
            total = multiply_add(history.multiples[j], load(history.recipes, (j, r)), total)
        store(direction.recipe, (0, r), multiply_add(of_ascent, load(ascent.recipe, (0, r)), total))
    return of_ascent


@inlined
def add_up_tile(
    logits: np.ndarray,
    multiples: np.ndarray,
    count: int,
    of_ascent: float,
    ascent: np.ndarray,
    r: int,
    direction: np.ndarray,
) -> None:
    """The planned direction's logits, in the tile at row r."""
    t = r // TILE
    for first in range(0, len(direction), 5):
        k0, k1, k2, k3, k4 = five_from(first, len(direction))
        a0 = a1 = a2 = a3 = a4 = simd.zeros(logits)
        for j in range(count):
            multiple = multiples[j]
            a0 = multiply_add(multiple, load(logits, (t, j, k0, 0)), a0)
            a1 = multiply_add(multiple, load(logits, (t, j, k1, 0)), a1)
            a2 = multiply_add(multiple, load(logits, (t, j, k2, 0)), a2)
            a3 = multiply_add(multiple, load(logits, (t, j, k3, 0)), a3)
            a4 = multiply_add(multiple, load(logits, (t, j, k4, 0)), a4)
        for k, total in (k0, a0), (k1, a1), (k2, a2), (k3, a3), (k4, a4):
            store(direction, (k, r), multiply_add(of_ascent, load(ascent, (k, r)), total))
