"""Telling a fit that has given up from one whose task is hard."""

import torch
from torch import Tensor

from fewshot_uq.metrics.marks import Marks

FEWEST_QUERIES = 5  # of a class, to tell a collapse from bad luck
_TOLERANCE = 1e-4  # relative, within which a probability is 1 / N


def _counts(classes: Tensor, n_way: int) -> Tensor:
    """(E, Q) -> (E, N)."""
    return classes.new_zeros(len(classes), n_way).scatter_add(1, classes, torch.ones_like(classes))


def has_collapsed(probabilities: Tensor, labels: Tensor) -> Tensor:
    """(E, Q, N) and ([E,] Q) -> (E,) bool."""
    return shows_collapse(Marks.of(probabilities, labels))


def shows_collapse(marks: Marks) -> Tensor:
    """(E,) bool.

    A fit has collapsed if half of the classes are no query's answer; if it has no preference for
    any query; or if it has none for some, and a fifth of the classes never get more than 1 / N.
    Only classes with enough queries count, which even guessing would name now and then.
    """
    n_way = marks.highest.shape[1]
    uniform = (1 + _TOLERANCE) / n_way
    is_counted = _counts(marks.labels, n_way) >= FEWEST_QUERIES
    n_counted = is_counted.sum(1).clamp_min(1)
    n_unanswered = (is_counted & (_counts(marks.answers, n_way) == 0)).sum(1)
    n_without_evidence = (is_counted & (marks.highest <= uniform)).sum(1)
    is_blank = marks.confidence <= uniform
    has_lost_classes = is_blank.any(1) & (5 * n_without_evidence >= n_counted)
    return (2 * n_unanswered >= n_counted) | is_blank.all(1) | has_lost_classes
