"""Sums of vectors, and their products with a group's support rows."""

from typing import NamedTuple

import numpy as np

from fewshot_uq.compiled import allocating, inlined, loop, simd
from fewshot_uq.compiled.products import combine_rows, combine_tile, multiply_rows
from fewshot_uq.compiled.simd import TILE, load, multiply_add, store


@loop
def dot(a: np.ndarray, b: np.ndarray) -> float:
    """In float64."""
    sums = simd.zeros(0.0)
    for k in range(len(a)):
        for r in range(0, a.shape[1], TILE):
            sums = multiply_add(load(a, (k, r)), load(b, (k, r)), sums)
    return simd.total(sums)


@loop
def add_scaled(base: np.ndarray, scale: float, step: np.ndarray, out: np.ndarray) -> None:
    """out = base + scale step, in the wider of the two vectors' types."""
    for k in range(len(out)):
        for r in range(0, out.shape[1], TILE):
            store(out, (k, r), multiply_add(scale, load(step, (k, r)), load(base, (k, r))))


@loop
def copy(source: np.ndarray, out: np.ndarray, archive: np.ndarray) -> None:
    """To `out`, and past the cache to an aligned `archive`, lest that push out the history."""
    for k in range(len(out)):
        for r in range(0, out.shape[1], TILE):
            store(out, (k, r), load(source, (k, r)))
            simd.store_uncached(archive, (k, r), load(source, (k, r)))


@allocating
def weighted_sum(multiples: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Of vectors (n, N, R), in float64, a class at a time so that the sums stay in the cache."""
    sums = simd.aligned_zeros(vectors.shape[1:], np.float64)
    for k in range(len(sums)):
        for n in range(len(vectors)):
            for r in range(0, sums.shape[1], TILE):
                total = multiply_add(multiples[n], load(vectors, (n, k, r)), load(sums, (k, r)))
                store(sums, (k, r), total)
    return sums


@loop
def _place_of_largest(values: np.ndarray) -> tuple[int, int]:
    """By magnitude."""
    place, largest = (0, 0), 0.0
    for k in range(len(values)):
        for r in range(values.shape[1]):
            if abs(values[k, r]) > largest:
                place, largest = (k, r), abs(values[k, r])
    return place


@inlined
def largest_magnitude(values: np.ndarray) -> float:
    return abs(np.float64(values[_place_of_largest(values)]))


@loop
def moves(direction: np.ndarray, step: float, tolerance: float) -> bool:
    """Whether a step changes any logit by more than the tolerance. The first one usually does."""
    for k in range(len(direction)):
        for r in range(direction.shape[1]):
            if abs(direction[k, r] * step) > tolerance:
                return True
    return False


class Strips(NamedTuple):
    """A group's matrices (M, M) along one diagonal, cut into strips that are read front to back.

    Strip t holds the columns of tile t, and the rows of the episodes that this tile touches.
    """

    entries: np.ndarray  # (rows of all strips, TILE)
    starts: np.ndarray  # where each strip starts in `entries`, and where the last one ends
    size: int  # M


@allocating
def as_strips(matrices: np.ndarray) -> Strips:
    episodes, size, _ = matrices.shape
    rows = episodes * size
    starts = np.zeros(simd.whole_tiles(rows) // TILE + 1, np.int64)
    for t in range(len(starts) - 1):
        touched = (min((t + 1) * TILE, rows) - 1) // size - t * TILE // size + 1
        starts[t + 1] = starts[t] + touched * size
    entries = simd.aligned_zeros((starts[-1], TILE), matrices.dtype)
    for t in range(len(starts) - 1):
        for e, top in enumerate(range(starts[t], starts[t + 1], size), t * TILE // size):
            left, right = max(t * TILE, e * size), min((t + 1) * TILE, (e + 1) * size)
            for m in range(size):
                source, target = matrices[e, m, left - e * size :], entries[top + m, left % TILE :]
                for j in range(right - left):
                    target[j] = source[j]
    return Strips(entries, starts, size)


@loop
def multiply(strips: Strips, vector: np.ndarray, out: np.ndarray) -> None:
    """out = G vector, with each episode's own symmetric G."""
    for t in range(len(strips.starts) - 1):
        strip = strips.entries[strips.starts[t] : strips.starts[t + 1]]
        combine_tile(vector, t * TILE // strips.size * strips.size, strip, 0, out, t * TILE, False)


@allocating
def _weights(features: np.ndarray, vector: np.ndarray, e: int) -> np.ndarray:
    """Episode e's part of X^T vector, (N, D)."""
    weights = np.empty((len(vector), features.shape[2]), features.dtype)
    combine_rows(vector, e * features.shape[1], features[e], weights)
    return weights


@allocating
def _biases(vector: np.ndarray, e: int, size: int) -> np.ndarray:
    biases = np.zeros((len(vector), 1))
    for m in range(size):
        for k in range(len(vector)):
            biases[k, 0] += vector[k, e * size + m]
    return biases


@allocating
def multiply_rows_twice(features: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """out = X X^T vector for each episode, where G would be much larger than X."""
    episodes, size, _ = features.shape
    logits = np.empty((len(vector), size), features.dtype)
    for e in range(episodes):
        biases = _biases(vector, e, size)
        multiply_rows(_weights(features, vector, e), features[e], logits, False)
        for k in range(len(vector)):
            for m in range(size):
                out[k, e * size + m] = logits[k, m] + biases[k, 0]


@allocating
def weights_l1_norm(features: np.ndarray, vector: np.ndarray) -> float:
    norm = 0.0
    for e in range(len(features)):
        biases = _biases(vector, e, features.shape[1])
        of_biases = 0.0
        for k in range(len(biases)):
            of_biases += abs(biases[k, 0])
        norm += of_biases
        weights = _weights(features, vector, e)
        by_feature = np.zeros(weights.shape[1])
        for k in range(len(weights)):
            for d in range(len(by_feature)):
                by_feature[d] += abs(weights[k, d])
        norm += by_feature.sum()
    return norm


@loop
def _count_beyond(values: np.ndarray, tolerance: float) -> int:
    count = 0
    for k in range(len(values)):
        for r in range(values.shape[1]):
            count += not abs(values[k, r]) <= tolerance
    return count


@allocating
def weights_within(
    features: np.ndarray, vector: np.ndarray, tolerance: float, suspect: np.ndarray
) -> bool:
    """Whether every entry of the weights X^T vector is within the tolerance.

    The search starts at `suspect`: the episode and feature of a large entry of an earlier vector.
    """
    episodes, size, width = features.shape
    first = suspect[0]
    if width >= TILE:
        some = np.empty((len(vector), TILE), features.dtype)
        column = min(suspect[1] // TILE * TILE, width - TILE)
        combine_tile(vector, first * size, features[first], column, some, 0, False)
        if _count_beyond(some, tolerance):
            return False
    for n in range(episodes):
        e = suspect[0] = (first + n) % episodes
        if _count_beyond(_biases(vector, e, size), tolerance):
            return False
        weights = _weights(features, vector, e)
        if _count_beyond(weights, tolerance):
            suspect[1] = _place_of_largest(weights)[1]
            return False
    return True
