"""Telling whether a user's code still gives what it gave: no fingerprint covers its imports."""

import numpy as np


def outline(outputs: np.ndarray) -> list[float]:
    """A few numbers that move with the outputs of the user's code, but hardly with rounding."""
    sizes = np.abs(outputs.astype(float)).ravel()
    return [float((sizes * (1 + np.cos(n * np.arange(sizes.size)))).mean()) for n in range(4)]


def rounded_outline(outputs: np.ndarray) -> list[float]:
    """For records that are compared exactly."""
    return [float(f"{x:.3g}") for x in outline(np.nan_to_num(outputs, posinf=0, neginf=0))]


def are_same_outlines(first: list[float], second: list[float]) -> bool:
    return len(first) == len(second) and np.allclose(first, second, 2e-3, 0, equal_nan=True)
