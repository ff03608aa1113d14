"""Telling a fit that has given up from one whose task is hard."""

from typing import Any

import numpy as np

FEWEST_QUERIES = 5  # of a class, to tell a collapse from bad luck
_TOLERANCE = 1e-4  # relative, within which a probability is 1 / N


def has_collapsed(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Stored answers (E, Q, N) and labels ([E,] Q) -> (E,) bool."""
    wide = np.asarray(probabilities, np.float64)
    classes = np.arange(wide.shape[2])
    asked = (np.asarray(labels)[..., None] == classes).sum(-2)
    answered = (wide.argmax(2)[..., None] == classes).sum(1)
    return shows_collapse(asked, answered, wide.max(1), wide.max(2))


def shows_collapse(asked: Any, answered: Any, highest: Any, confidence: Any) -> Any:
    """(E,) bool, from tensors or arrays.

    `asked` ([E,] N) and `answered` (E, N) count each class among the labels and the answers.
    `highest` (E, N) is each class's highest probability, and `confidence` (E, Q) each answer's.

    A fit has collapsed if half of the classes are no query's answer; if it has no preference for
    any query; or if it has none for some, and a fifth of the classes never get more than 1 / N.
    Only classes with enough queries count, which even guessing would name now and then.
    """
    uniform = (1 + _TOLERANCE) / highest.shape[1]
    is_counted = asked >= FEWEST_QUERIES
    n_counted = is_counted.sum(-1).clip(min=1)
    n_unanswered = (is_counted & (answered == 0)).sum(1)
    n_without_evidence = (is_counted & (highest <= uniform)).sum(1)
    is_blank = confidence <= uniform
    has_lost_classes = is_blank.any(1) & (5 * n_without_evidence >= n_counted)
    return (2 * n_unanswered >= n_counted) | is_blank.all(1) | has_lost_classes
