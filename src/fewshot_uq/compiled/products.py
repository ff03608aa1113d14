"""Matrix products for a CPU whose result for one episode never depends on the others.

A BLAS picks its kernel by the batch's size and alignment, and the paper's protocol magnifies
the last digit. These are also faster on matrices with only N columns.
"""

import numpy as np
import torch
from torch import Tensor

from fewshot_uq import compiled
from fewshot_uq.compiled import entry, inlined, loop, simd
from fewshot_uq.compiled.simd import REGISTER, TILE, load, load_register, multiply_add, store

_ROWS_AT_ONCE = 10  # are read side by side: more than the processor would fetch ahead, and it waits


@inlined
def five_from(first: int, count: int) -> tuple[int, int, int, int, int]:
    """Five rows' sums fill the registers. Past the end, the last row is done again."""
    last = count - 1
    second, third = min(first + 1, last), min(first + 2, last)
    return first, second, third, min(first + 3, last), min(first + 4, last)


@inlined
def _finished(sums: object, a: np.ndarray, k: int, b: np.ndarray, i: int, done: int) -> float:
    result = simd.total(sums)
    for j in range(done, a.shape[1]):
        result += a[k, j] * b[i, j]
    return result


@loop
def multiply_rows(few: np.ndarray, many: np.ndarray, out: np.ndarray, is_symmetric: bool) -> None:
    """out[k, i] = <few[k], many[i]>, five by two at a time. If symmetric, only i >= k is sure."""
    count, width = many.shape
    done = width - width % REGISTER
    for first in range(0, len(few), 5):
        k0, k1, k2, k3, k4 = ks = five_from(first, len(few))
        for i in range(first if is_symmetric else 0, count, 2):
            h = min(i + 1, count - 1)
            a0 = a1 = a2 = a3 = a4 = b0 = b1 = b2 = b3 = b4 = simd.zeros_register(many)
            for j in range(0, done, REGISTER):
                a, b = load_register(many, (i, j)), load_register(many, (h, j))
                v = load_register(few, (k0, j))
                a0, b0 = multiply_add(a, v, a0), multiply_add(b, v, b0)
                v = load_register(few, (k1, j))
                a1, b1 = multiply_add(a, v, a1), multiply_add(b, v, b1)
                v = load_register(few, (k2, j))
                a2, b2 = multiply_add(a, v, a2), multiply_add(b, v, b2)
                v = load_register(few, (k3, j))
                a3, b3 = multiply_add(a, v, a3), multiply_add(b, v, b3)
                v = load_register(few, (k4, j))
                a4, b4 = multiply_add(a, v, a4), multiply_add(b, v, b4)
            for k, with_a, with_b in zip(ks, (a0, a1, a2, a3, a4), (b0, b1, b2, b3, b4)):  # noqa: B905
                out[k, i] = _finished(with_a, few, k, many, i, done)
                out[k, h] = _finished(with_b, few, k, many, h, done)


@inlined
def combine_tile(
    multiples: np.ndarray,
    start: int,
    rows: np.ndarray,
    column: int,
    out: np.ndarray,
    place: int,
    adds: bool,
) -> None:
    """out[k, place:][:TILE] = multiples[k, start:][:len(rows)] @ rows[:, column:][:, :TILE].

    If it `adds`, the sums go on from what `out` holds.
    """
    for first in range(0, len(multiples), 5):
        k0, k1, k2, k3, k4 = five_from(first, len(multiples))
        a0 = a1 = a2 = a3 = a4 = simd.zeros(rows)
        if adds:
            a0, a1, a2 = load(out, (k0, place)), load(out, (k1, place)), load(out, (k2, place))
            a3, a4 = load(out, (k3, place)), load(out, (k4, place))
        for m in range(len(rows)):
            row, i = load(rows, (m, column)), np.uint64(start + m)  # unsigned: no wrap-around
            a0 = multiply_add(multiples[np.uint64(k0), i], row, a0)
            a1 = multiply_add(multiples[np.uint64(k1), i], row, a1)
            a2 = multiply_add(multiples[np.uint64(k2), i], row, a2)
            a3 = multiply_add(multiples[np.uint64(k3), i], row, a3)
            a4 = multiply_add(multiples[np.uint64(k4), i], row, a4)
        store(out, (k0, place), a0)
        store(out, (k1, place), a1)
        store(out, (k2, place), a2)
        store(out, (k3, place), a3)
        store(out, (k4, place), a4)


@loop
def combine_rows(multiples: np.ndarray, start: int, rows: np.ndarray, out: np.ndarray) -> None:
    """out (n, D) = multiples[:, start : start + M] @ rows (M, D)."""
    count, width = rows.shape
    done = width - width % TILE
    out.fill(0)
    for top in range(0, count, _ROWS_AT_ONCE):
        some = rows[top : top + _ROWS_AT_ONCE]
        for column in range(0, done, TILE):
            combine_tile(multiples, start + top, some, column, out, column, True)
    if done == 0:
        for k in range(len(multiples)):
            for m in range(count):
                for j in range(width):
                    out[k, j] += multiples[k, start + m] * rows[m, j]
    elif done < width:  # the last tile overlaps the one before
        combine_tile(multiples, start, rows, width - TILE, out, width - TILE, False)


@entry
def _inner_products(few: np.ndarray, many: np.ndarray, is_symmetric: bool) -> np.ndarray:
    out = np.empty((len(few), few.shape[1], many.shape[1]), few.dtype)
    for e in range(len(few)):
        multiply_rows(few[e], many[e], out[e], is_symmetric)
        if is_symmetric:
            for k in range(few.shape[1]):
                for i in range(k):
                    out[e, k, i] = out[e, i, k]
    return out


@entry
def _combinations(multiples: np.ndarray, rows: np.ndarray) -> np.ndarray:
    out = np.empty((len(rows), multiples.shape[1], rows.shape[2]), rows.dtype)
    for e in range(len(rows)):
        combine_rows(multiples[e], 0, rows[e], out[e])
    return out


def as_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def _has_kernel(first: Tensor, second: Tensor) -> bool:
    """The kernels round alike for any number of episodes, but have no gradient."""
    return compiled.serves(first) and not (first.requires_grad or second.requires_grad)


def inner_products(few: Tensor, many: Tensor) -> Tensor:
    """(E, n, D) and (E, m, D) -> (E, n, m), on any device."""
    if not _has_kernel(few, many) or few.shape[::2] != many.shape[::2]:  # torch names a mismatch
        return few @ many.mT
    return torch.from_numpy(_inner_products(as_array(few), as_array(many), few is many))


def combinations(multiples: Tensor, rows: Tensor) -> Tensor:
    """(E, n, M) and (E, M, D) -> (E, n, D), on any device."""
    if not _has_kernel(multiples, rows):
        return multiples @ rows
    return torch.from_numpy(_combinations(as_array(multiples), as_array(rows)))
