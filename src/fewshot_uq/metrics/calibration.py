"""Metrics of class probabilities (..., Q, N) and labels ([...,] Q), of shape (...)."""

import math

import torch
from torch import Tensor

from fewshot_uq.dirichlet.measures import categorical_entropy
from fewshot_uq.metrics.catalogue import ECE_BINS


def of_true_class(probabilities: Tensor, labels: Tensor) -> Tensor:
    return probabilities.gather(-1, labels.expand(probabilities.shape[:-1])[..., None])[..., 0]


def accuracy(probabilities: Tensor, labels: Tensor) -> Tensor:
    return (probabilities.max(-1).indices == labels).to(probabilities.dtype).mean(-1)


def negative_log_likelihood(probabilities: Tensor, labels: Tensor) -> Tensor:
    return -of_true_class(probabilities, labels).log().mean(-1)


def brier_score(probabilities: Tensor, labels: Tensor) -> Tensor:
    """The squared distance to the one-hot label, summed over classes: from 0 to 2."""
    squares = probabilities.square().sum(-1)
    return (squares - 2 * of_true_class(probabilities, labels) + 1).mean(-1)


def confidence_gaps(probabilities: Tensor, labels: Tensor) -> Tensor:
    """(..., bins): top probability less accuracy, times the bin's share of the queries.

    The bins are equal, and hold their upper edge.
    """
    confidence, predicted = probabilities.max(-1)
    bins = ((confidence.nan_to_num() * ECE_BINS).ceil().long() - 1).clamp(0, ECE_BINS - 1)
    gaps = confidence.new_zeros(*confidence.shape[:-1], ECE_BINS)
    gaps = torch.scatter_add(gaps, -1, bins, confidence - (predicted == labels).to(confidence))
    return gaps / confidence.shape[-1]


def expected_calibration_error(probabilities: Tensor, labels: Tensor) -> Tensor:
    return confidence_gaps(probabilities, labels).abs().sum(-1)


def mean_entropy(probabilities: Tensor) -> Tensor:
    """As a share of the most that N classes allow."""
    return categorical_entropy(probabilities).mean(-1) / math.log(probabilities.shape[-1])


def coverage(sets: Tensor, labels: Tensor) -> Tensor:
    """`sets` are (..., Q, N), 1 for a class that is in a query's set and else 0."""
    return of_true_class(sets, labels).mean(-1)


def set_size(sets: Tensor) -> Tensor:
    return sets.sum(-1).mean(-1)
