"""Products with a group's support rows. Vectors have shape (N, R), R = episodes x M."""

import numpy as np

from fewshot_uq.compiled import loop
from fewshot_uq.compiled.products import combine_rows, multiply_rows


@loop
def dot(a: np.ndarray, b: np.ndarray) -> float:
    """The sum of a b over two contiguous arrays of one size, in float64."""
    flat_a, flat_b = a.ravel(), b.ravel()
    total = 0.0
    for i in range(flat_a.size):
        total += np.float64(flat_a[i]) * flat_b[i]
    return total


@loop
def add_scaled(base: np.ndarray, scale: float, step: np.ndarray, out: np.ndarray) -> None:
    """out = base + scale step, without a temporary."""
    flat_base, flat_step, flat_out = base.ravel(), step.ravel(), out.ravel()
    for i in range(flat_out.size):
        flat_out[i] = flat_base[i] + scale * flat_step[i]


@loop
def copy_scaled(scale: float, source: np.ndarray, out: np.ndarray) -> None:
    """out = scale source. Numba's `out[:] = source` is ten times slower."""
    flat_source, flat_out = source.ravel(), out.ravel()
    for i in range(flat_out.size):
        flat_out[i] = scale * flat_source[i]


@loop
def largest_magnitude(values: np.ndarray) -> float:
    largest = 0.0
    for value in values.ravel():
        largest = max(largest, abs(value))
    return largest


@loop
def moves(direction: np.ndarray, step: float, tolerance: float) -> bool:
    """Whether a step changes any logit by more than the tolerance. The first one usually does."""
    for value in direction.ravel():  # noqa: SIM110 (numba has no generator expressions)
        if abs(value * step) > tolerance:
            return True
    return False


@loop
def multiply_gram(gram: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """out = G vector for each episode's symmetric G (M, M)."""
    for e in range(len(gram)):
        multiply_rows(vector, e * gram.shape[1], gram[e], out)


@loop
def class_weights(features: np.ndarray, coefficients: np.ndarray, weights: np.ndarray) -> None:
    """One class's weights (D + 1,), bias last, from features (M, D) and coefficients (M,)."""
    weights[:] = 0
    combine_rows(coefficients, features, weights)
    weights[-1] = coefficients.sum()


@loop
def multiply_rows_twice(features: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """out = X X^T vector for each episode, where G would be much larger than X."""
    episodes, size, width = features.shape
    weights = np.empty(width + 1, features.dtype)
    for e in range(episodes):
        for k in range(len(vector)):
            class_weights(features[e], vector[k, e * size : (e + 1) * size], weights)
            for i in range(size):
                out[k, e * size + i] = dot(features[e, i], weights[:width]) + weights[width]


@loop
def weights_l1_norm(features: np.ndarray, vector: np.ndarray) -> float:
    """The L1 norm of the weights X^T vector."""
    episodes, size, width = features.shape
    weights = np.empty(width + 1, features.dtype)
    norm = 0.0
    for e in range(episodes):
        for k in range(len(vector)):
            class_weights(features[e], vector[k, e * size : (e + 1) * size], weights)
            for d in range(width + 1):
                norm += abs(weights[d])
    return norm


@loop
def weights_within(
    features: np.ndarray, vector: np.ndarray, tolerance: float, suspect: np.ndarray
) -> bool:
    """Whether every entry of the weights X^T vector is within the tolerance.

    The search starts at `suspect[0]`, the (episode, class) that failed last time, and
    nearly always ends there.
    """
    episodes, size, width = features.shape
    n_way = len(vector)
    weights = np.empty(width + 1, features.dtype)
    for _ in range(episodes * n_way):
        e, k = divmod(suspect[0], n_way)
        class_weights(features[e], vector[k, e * size : (e + 1) * size], weights)
        for d in range(width + 1):
            if not abs(weights[d]) <= tolerance:
                return False
        suspect[0] = (suspect[0] + 1) % (episodes * n_way)
    return True
