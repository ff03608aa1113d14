"""Products with a group's support rows. Vectors have shape (N, R), R = episodes x M."""

import numpy as np

from fewshot_uq.compiled import loop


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
def multiply_gram(gram: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """out = G vector for each episode, in tiles of 2 rows by 5 classes that fill the registers.

    A tile that overhangs an edge repeats the last row or class.
    """
    episodes, size, _ = gram.shape
    last = len(vector) - 1
    for e in range(episodes):
        start, stop = e * size, (e + 1) * size
        for k0 in range(0, last + 1, 5):
            k1, k2, k3, k4 = (
                min(k0 + 1, last),
                min(k0 + 2, last),
                min(k0 + 3, last),
                min(k0 + 4, last),
            )
            v0, v1, v2 = vector[k0, start:stop], vector[k1, start:stop], vector[k2, start:stop]
            v3, v4 = vector[k3, start:stop], vector[k4, start:stop]
            for i in range(0, size, 2):
                h = min(i + 1, size - 1)
                a0 = a1 = a2 = a3 = a4 = b0 = b1 = b2 = b3 = b4 = gram.dtype.type(0)
                for j in range(size):
                    a, b = gram[e, i, j], gram[e, h, j]
                    a0, a1, a2 = a0 + a * v0[j], a1 + a * v1[j], a2 + a * v2[j]
                    a3, a4 = a3 + a * v3[j], a4 + a * v4[j]
                    b0, b1, b2 = b0 + b * v0[j], b1 + b * v1[j], b2 + b * v2[j]
                    b3, b4 = b3 + b * v3[j], b4 + b * v4[j]
                for k, upper, lower in (
                    (k0, a0, b0),
                    (k1, a1, b1),
                    (k2, a2, b2),
                    (k3, a3, b3),
                    (k4, a4, b4),
                ):
                    out[k, start + i], out[k, start + h] = upper, lower


@loop
def class_weights(features: np.ndarray, coefficients: np.ndarray, weights: np.ndarray) -> None:
    """One class's weights (D + 1,), bias last, from features (M, D) and coefficients (M,)."""
    size, width = features.shape
    weights[:] = 0
    for i in range(size):
        coefficient = coefficients[i]
        for d in range(width):
            weights[d] += coefficient * features[i, d]
        weights[width] += coefficient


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
