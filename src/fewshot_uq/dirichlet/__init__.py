"""Losses and uncertainty measures: differentiable torch functions for any training loop."""

from fewshot_uq.dirichlet.losses import edl_loss, iedl_loss, kl_regularizer
from fewshot_uq.dirichlet.measures import (
    alpha0,
    belief,
    categorical_entropy,
    differential_entropy,
    ensemble_mutual_information,
    entropy,
    expected_entropy,
    fisher_log_determinant,
    kl_divergence,
    max_alpha,
    max_prob,
    mean_probabilities,
    mutual_information,
    vacuity,
)

__all__ = [
    "alpha0",
    "belief",
    "categorical_entropy",
    "differential_entropy",
    "edl_loss",
    "ensemble_mutual_information",
    "entropy",
    "expected_entropy",
    "fisher_log_determinant",
    "iedl_loss",
    "kl_divergence",
    "kl_regularizer",
    "max_alpha",
    "max_prob",
    "mean_probabilities",
    "mutual_information",
    "vacuity",
]
