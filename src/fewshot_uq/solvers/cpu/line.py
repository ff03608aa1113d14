"""The loss along a line, tile by tile, so that all the work on a tile finds it in the cache."""

import math
from typing import NamedTuple

import numpy as np

from fewshot_uq.compiled import allocating, inlined, loop, simd
from fewshot_uq.compiled.formula import Compiled, Tile, new_tile, run_tile
from fewshot_uq.compiled.simd import TILE, load, multiply_add, store
from fewshot_uq.solvers.cpu.history import History, add_up_tile, see_tile, size_of

_CACHED_BYTES = 2**19  # a smaller history stays in the second-level cache
_FLUSH = 1e-14  # adding it and taking it away clears what would be a slow subnormal in float32


class Point(NamedTuple):
    step: float
    value: float
    slope: float


class Line(NamedTuple):
    """The mean loss at logits + step x direction."""

    loss: Tile  # perhaps in float32
    exact_loss: Tile
    numbers: np.ndarray  # the loss's
    labels: np.ndarray  # (R,)
    shares: np.ndarray  # (R,): each row's weight in the mean, 0 for padding
    logits: np.ndarray
    direction: np.ndarray
    gradient: np.ndarray  # d loss / d logits at the point last evaluated
    penalty: np.ndarray  # the penalty along the line, a quadratic: value, slope and curvature at 0
    history: History
    shows_gradient: bool  # whether the history is to see each gradient


@allocating
def new_line(
    loss: Compiled,
    numbers: np.ndarray,
    labels: np.ndarray,
    rows: int,
    direction: np.ndarray,
    history: History,
    shows_gradient: bool,
) -> Line:
    """At zero logits, for `rows` rows with one episode's `labels` over and over."""
    shape = direction.shape
    by_row = simd.aligned_zeros((2, shape[1]), np.float64)
    for r in range(shape[1]):
        by_row[0, r], by_row[1, r] = labels[r % len(labels)], 1 / rows if r < rows else 0
    tile = new_tile(loss)
    return Line(
        tile,
        tile,
        numbers,
        by_row[0],
        by_row[1],
        simd.aligned_zeros(shape, np.float64),
        direction,
        simd.aligned_zeros(shape, direction.dtype),
        np.zeros(3),
        history,
        shows_gradient,
    )


@allocating
def with_loss(line: Line, loss: Tile, numbers: np.ndarray) -> Line:
    return Line(loss, line.exact_loss, numbers, *line[3:])


@loop
def _sweep(
    line: Line, loss: Tile, step: float, of_ascent: float, ascent: np.ndarray
) -> tuple[Point, float]:
    """The point, and if `of_ascent` is not 0, first the direction and its slope at the start."""
    direction, gradient = line.direction, line.gradient
    moves, multiples = line.history.logits, line.history.multiples
    sums = line.history.partial_products
    held = 2 * size_of(line.history)
    bytes_ahead = held * moves.strides[1] if moves.nbytes > _CACHED_BYTES else 0
    sums.fill(0)
    values = slopes = simd.zeros(0.0)
    start_slopes = simd.zeros(direction)
    for r in range(0, direction.shape[1], TILE):
        if of_ascent:
            add_up_tile(moves, multiples, held, of_ascent, ascent, r, direction)
        for k in range(len(direction)):
            along = load(direction, (k, r))
            store(loss.arguments, (k, 0), multiply_add(step, along, load(line.logits, (k, r))))
            start_slopes = multiply_add(load(gradient, (k, r)), along, start_slopes)
        store(loss.labels, (0,), load(line.labels, (r,)))
        next_tile = moves.ctypes.data + np.uint64((r // TILE + 1) * moves.strides[0])
        run_tile(loss, line.numbers, next_tile, bytes_ahead)
        shares = load(line.shares, (r,))
        values = multiply_add(load(loss.outputs, (0, 0)), shares, values)
        for k in range(len(direction)):
            d_logits = load(loss.outputs, (1 + k, 0)) * shares
            slopes = multiply_add(d_logits, load(direction, (k, r)), slopes)
            store(gradient, (k, r), (d_logits + _FLUSH) - _FLUSH)
        if line.shows_gradient:
            see_tile(moves, held, gradient, r, sums)
    base, slope, curvature = line.penalty[0], line.penalty[1], line.penalty[2]
    value = simd.total(values) + base + step * (slope + 0.5 * step * curvature)
    return Point(step, value, simd.total(slopes) + slope + step * curvature), simd.total(
        start_slopes
    )


@loop
def turn_and_evaluate(
    line: Line, step: float, of_ascent: float, ascent: np.ndarray
) -> tuple[Point, float]:
    """Take the planned direction. Returns the point at `step` along it, and the start's slope.

    A whole step is nearly always accepted, and then the history was read once for the iteration.
    """
    point, start_slope = _sweep(line, line.loss, step, of_ascent, ascent)
    if not math.isfinite(point.value + point.slope):  # perhaps only past float32's range
        point, _ = _sweep(line, line.exact_loss, step, 0.0, ascent)
    return point, start_slope


@inlined
def evaluate(line: Line, step: float) -> Point:
    return turn_and_evaluate(line, step, 0.0, line.direction)[0]
