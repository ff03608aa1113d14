"""Matrix products for a CPU whose result for one episode never depends on the others.

A BLAS picks its kernel by the batch's size and alignment, and the paper's protocol magnifies
the last digit. These are also faster on matrices with only N columns.
"""

import numpy as np
import torch
from torch import Tensor

from fewshot_uq import compiled
from fewshot_uq.compiled import entry, loop


@loop
def multiply_rows(
    few: np.ndarray, start: int, many: np.ndarray, out: np.ndarray, is_symmetric: bool = False
) -> None:
    """out[k, start + i] = <few[k, start:], many[i]>, in tiles of 5 by 2 that fill the registers.

    A tile that overhangs an edge repeats the last row. If symmetric, only i >= k is sure.
    """
    (count, width), last = many.shape, len(few) - 1
    stop = start + width
    for k0 in range(0, len(few), 5):
        k1, k2, k3, k4 = min(k0 + 1, last), min(k0 + 2, last), min(k0 + 3, last), min(k0 + 4, last)
        v0, v1, v2 = few[k0, start:stop], few[k1, start:stop], few[k2, start:stop]
        v3, v4 = few[k3, start:stop], few[k4, start:stop]
        for i in range(k0 if is_symmetric else 0, count, 2):
            h = min(i + 1, count - 1)
            a0 = a1 = a2 = a3 = a4 = b0 = b1 = b2 = b3 = b4 = many.dtype.type(0)
            for j in range(width):
                a, b = many[i, j], many[h, j]
                a0, a1, a2 = a0 + a * v0[j], a1 + a * v1[j], a2 + a * v2[j]
                a3, a4 = a3 + a * v3[j], a4 + a * v4[j]
                b0, b1, b2 = b0 + b * v0[j], b1 + b * v1[j], b2 + b * v2[j]
                b3, b4 = b3 + b * v3[j], b4 + b * v4[j]
            p, q = np.uint64(start + i), np.uint64(start + h)  # unsigned: no wrap-around checks
            out[k0, p], out[k1, p], out[k2, p], out[k3, p], out[k4, p] = a0, a1, a2, a3, a4
            out[k0, q], out[k1, q], out[k2, q], out[k3, q], out[k4, q] = b0, b1, b2, b3, b4


@loop
def combine_rows(multiples: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """out[:D] += multiples (M,) @ rows (M, D), four rows at a time."""
    count, width = rows.shape
    for i in range(0, count - 3, 4):
        a, b, c, d = multiples[i], multiples[i + 1], multiples[i + 2], multiples[i + 3]
        for j in range(width):
            out[j] += a * rows[i, j] + b * rows[i + 1, j] + c * rows[i + 2, j] + d * rows[i + 3, j]
    for i in range(count - count % 4, count):
        a = multiples[i]
        for j in range(width):
            out[j] += a * rows[i, j]


@entry
def _inner_products(few: np.ndarray, many: np.ndarray, is_symmetric: bool) -> np.ndarray:
    out = np.empty((len(few), few.shape[1], many.shape[1]), few.dtype)
    for e in range(len(few)):
        multiply_rows(few[e], 0, many[e], out[e], is_symmetric)
        for k in range(few.shape[1] if is_symmetric else 0):
            for i in range(k):
                out[e, k, i] = out[e, i, k]
    return out


@entry
def _combinations(multiples: np.ndarray, rows: np.ndarray) -> np.ndarray:
    out = np.zeros((len(rows), multiples.shape[1], rows.shape[2]), rows.dtype)
    for e in range(len(rows)):
        for k in range(multiples.shape[1]):
            combine_rows(multiples[e, k], rows[e], out[e, k])
    return out


def as_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def inner_products(few: Tensor, many: Tensor) -> Tensor:
    """(E, n, D) and (E, m, D) -> (E, n, m), on any device."""
    if not compiled.serves(few) or few.shape[::2] != many.shape[::2]:  # torch names a mismatch
        return few @ many.mT
    return torch.from_numpy(_inner_products(as_array(few), as_array(many), few is many))


def combinations(multiples: Tensor, rows: Tensor) -> Tensor:
    """(E, n, M) and (E, M, D) -> (E, n, D), on any device."""
    if not compiled.serves(rows):
        return multiples @ rows
    return torch.from_numpy(_combinations(as_array(multiples), as_array(rows)))
